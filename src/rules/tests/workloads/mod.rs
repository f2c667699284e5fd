//! When each pod may be evicted, and what the forecast says of it.

mod scene;

use std::time::Duration;

use jiff::SignedDuration;

use self::scene::Scene;
use super::*;
use crate::model::admission::{DryRun, Webhook};
use crate::model::forecast::Impact;
use crate::model::peers::Peers;
use crate::model::pod::{HASH_LABEL, Owner, Pod, PodPhase, Separation};
use crate::model::record::Evicted;
use crate::model::rule::Rule;
use crate::model::state::{DrainPhase, NodeState, Run};
use crate::model::workload::Workload;
use crate::plan::Waiver;
use crate::rules::{budgets, forecast, surge};
use crate::safety::eviction::{Going, Verdict};

type Edit = fn(&mut Scene);

fn pin(pod: &mut Pod) {
    pod.placement
        .node_selector
        .insert("host".into(), NODE.into());
}

fn rival(scene: &mut Scene, since_ours: i64) {
    scene.hold(NODE, 3, 1);
    scene.hold("n2", 3, 1);
    scene.world.node().record.since = scene.world.now - SignedDuration::from_secs(since_ours);
}

fn check(kind: &str, cases: &[(&str, &str, Edit, &str)]) {
    for (name, places, edit, expected) in cases {
        let mut scene = Scene::new(kind, places);
        edit(&mut scene);
        assert_eq!(scene.verdicts(), *expected, "{kind}: {name}");
    }
}

#[test]
fn a_member_goes_only_while_every_other_is_available() {
    #[rustfmt::skip]
    let cases: &[(&str, &str, Edit, &str)] = &[
        ("healthy", "n1 n2 n3", |_| {}, "evict"),
        ("alone", "n1", |_| {}, "evict"),
        ("alone and tied", "n1", |s| s.each_pod(pin), "evict"),
        ("another is sick", "n1 n2 n3!", |_| {}, "short"),
        ("another is pending", "n1 n2 -", |_| {}, "short"),
        ("another is terminating", "n1 n2 n3", |s| { let now = s.world.now; s.pod(2, |pod| pod.deleted = Some(now)) }, "short"),
        ("another's node is down", "n1 n2 n3", |s| s.world.cluster.nodes.get_mut("n3").unwrap().ready = false, "short"),
        ("sick itself", "n1! n2 n3!", |_| {}, "evict"),
        ("two here that a kubelet's restart has just made unready", "n1! n1! n2", |s| { let now = s.world.now; s.each_pod(|pod| (pod.started, pod.ready_since) = (Some(jiff::Timestamp::UNIX_EPOCH), Some(now))) }, "short short"),
        ("two here that have stayed so", "n1! n1! n2", |s| s.each_pod(|pod| pod.started = Some(jiff::Timestamp::UNIX_EPOCH)), "evict evict"),
        ("two here", "n1 n1 n2", |_| {}, "evict short"),
        ("two here in a scale-down", "n1 n1 n2 n3", |s| s.workload(|it| it.desired = 3), "evict short"),
        ("a scale-down is removing another", "n1 n2 n3 n3", |s| { let now = s.world.now; s.workload(|it| it.desired = 3); s.pod(3, |pod| pod.deleted = Some(now)) }, "short"),
        ("another's node is held", "n1 n2 n3", |s| s.hold("n2", 3, 1), "short"),
        ("another was evicted and not replaced", "n1 n3", |s| { s.workload(|it| it.desired = 3); s.hold("n2", 3, 1) }, "short"),
        ("two drains have just begun", "n1 n2 n3", |s| rival(s, 1), "short"),
        ("the first by name then goes on", "n1 n2 n3", |s| rival(s, 4), "evict"),
        ("two tied here", "n1 n1 n2", |s| s.each_pod(pin), "members-tied members-tied"),
        ("two tied, waived", "n1 n1 n2", |s| { s.each_pod(pin); s.waive(Rule::MembersTied, "*/default/web") }, "evict evict"),
        ("the tied one goes last", "n1 n1 n2", |s| s.pod(0, pin), "othermember evict"),
        ("short, waived", "n1 n2 n3!", |s| s.waive(Rule::WorkloadShort, "*/default/web"), "evict"),
        ("another workload is waived", "n1 n2 n3!", |s| s.waive(Rule::WorkloadShort, "*/default/db"), "short"),
        ("a budget replaces the limit", "n1 n1 n2 n3!", |s| s.budget("app=web", 2), "evict evict"),
    ];
    check("StatefulSet", cases);
    check("Database", cases);
}

#[test]
fn a_repair_takes_one_of_two_tied_members() {
    let mut scene = Scene::new("StatefulSet", "n1 n1");
    scene.each_pod(pin);
    let pod = scene.on_first_node()[0];
    let workloads =
        Workloads::new(&scene.world.cluster, &scene.work, scene.world.now).evicting_only(vec![pod]);
    assert!(matches!(
        workloads.judge(pod, &Going::default(), false),
        Verdict::Evict(_)
    ));
}

#[test]
fn min_ready_seconds_count_with_a_budget_and_without() {
    fn wait(scene: &mut Scene, seconds: u32) {
        scene.workload(|it| it.min_ready_seconds = seconds);
        (0..2).for_each(|index| {
            scene.pod(index, |pod| {
                pod.ready_since = Some(jiff::Timestamp::UNIX_EPOCH)
            })
        });
    }
    #[rustfmt::skip]
    let cases: &[(&str, &str, Edit, &str)] = &[
        ("young", "n1 n2 n3", |s| wait(s, 30), "short"),
        ("old enough", "n1 n2 n3", |s| wait(s, 29), "evict"),
        ("young under a budget", "n1 n2 n3", |s| { wait(s, 40); s.budget("app=web", 1) }, "short"),
        ("young under a wider budget", "n1 n2 n3", |s| { wait(s, 40); s.budget("app=web", 2) }, "evict"),
    ];
    check("StatefulSet", cases);
    check("Deployment", cases);
}

#[test]
fn a_deployment_keeps_to_its_max_unavailable_unless_nothing_can_take_it() {
    #[rustfmt::skip]
    check("Deployment", &[
        ("spread", "n1 n2", |_| {}, "evict"),
        ("both here", "n1 n1", |_| {}, "evict short"),
        ("it owns pods that are no replicas", "n1 n2", |s| { s.workload(|it| it.desired = 1); s.hand_over(1..2, "Deployment", "deployment-web") }, "surge"),
        ("a blue-green preview", "n1 n1 n2 n2", |s| {
            s.workload(|it| { it.desired = 2; it.owner.iter_mut().for_each(|owner| (owner.kind, owner.uid) = ("Rollout".into(), "r".into())) });
            let preview = Workload { uid: "preview".into(), ..s.world.cluster.workloads.get("ReplicaSet", "uid-web").unwrap().clone() };
            s.world.cluster.workloads.insert("ReplicaSet", "preview", preview);
            s.hand_over(2..4, "ReplicaSet", "preview");
        }, "evict short"),
        ("two may go", "n1 n1 n1 n2", |s| s.workload(|it| it.max_unavailable = 2), "evict evict short"),
        ("all may go, and one remains", "n1 n1 n1", |s| s.workload(|it| it.max_unavailable = 3), "evict evict short"),
        ("one is sick", "n1 n2 n3!", |_| {}, "short"),
        ("one is sick, and two may be", "n1 n2 n3!", |s| s.workload(|it| it.max_unavailable = 2), "evict"),
        ("tied", "n1 n1 n1", |s| s.each_pod(pin), "evict evict evict"),
        ("tied, and one has gone", "n1 n1 -", |s| { s.each_pod(pin); s.hold(NODE, 3, 3) }, "evict evict"),
        ("no room elsewhere", "n1 n1", |s| s.each_pod(|pod| pod.requests.cpu = 2000), "evict evict"),
        ("the only GPU", "n1 n1", |s| s.each_pod(|pod| pod.devices = vec![("a/gpu".into(), 1)]), "evict evict"),
        ("they share a disk", "n1 n1", |s| s.claim(true), "evict evict"),
        ("more replicas than nodes", "n1 n2 n3 -", |s| s.separate("host", None), "evict"),
        ("one waits for a held node", "n1 n2 -", |s| { s.separate("host", None); s.hold("n3", 3, 1) }, "short"),
        ("one waits for a cordoned node", "n1 n2 -", |s| { s.separate("host", None); s.world.cluster.nodes.get_mut("n3").unwrap().cordoned = true }, "short"),
        ("one is starting, with no place for this", "n1 n2 n3!", |s| s.separate("host", None), "short"),
        ("the other node is cordoned for good", "n1 n1", |s| { s.world.cluster.nodes.remove("n3"); s.hold("n2", 0, 0) }, "evict evict"),
        ("the other node will return", "n1 n1", |s| {
            s.world.cluster.nodes.remove("n3");
            s.hold("n2", 0, 0);
            s.world.cluster.nodes.get_mut("n2").unwrap().record.state = NodeState::Clearing(Run::default(), DrainPhase::Verify);
        }, "evict short"),
    ]);
}

#[test]
fn a_pod_is_surged_only_where_that_is_needed_and_harmless() {
    #[rustfmt::skip]
    check("Deployment", &[
        ("alone", "n1", |_| {}, "surge"),
        ("turned off", "n1", |s| s.work.drain.surge = Some(false), "evict"),
        ("not ready", "n1!", |_| {}, "evict"),
        ("a sick replica", "n1 n2!", |_| {}, "surge"),
        ("a sick replica, and no surge", "n1 n2!", |s| s.workload(|it| it.may_surge = false), "short"),
        ("a replica on a node in progress", "n1 n2", |s| s.hold("n2", 2, 1), "surge"),
        ("a budget that needs both", "n1 n2", |s| s.budget("app=web", 0), "surge"),
        ("the same, with a pod that has failed", "n1 n2 n3!", |s| {
            s.workload(|it| it.desired = 2);
            s.pod(2, |pod| pod.phase = PodPhase::Failed);
            s.budget("app=web", 0);
            s.edit_budget(|it| (it.counts_finished, it.healthy, it.desired_healthy) = (true, 2, 2));
        }, "surge"),
        ("another drain is about to evict its surged pod", "n1 n2 n3", |s| { rival(s, 4); s.pod(1, |pod| pod.is_surged = true) }, "short"),
        ("one surge at a time", "n1 n1", |s| { s.budget("app=web", 0); s.pod(0, |pod| pod.is_surged = true) }, "replacement othersurge"),
        ("a budget that needs none", "n1 n1", |s| s.budget("app=web", 2), "evict surge"),
        ("a budget that others can satisfy", "n1 n1", |s| { s.budget("app=web", 3); s.edit_budget(|it| (it.expected, it.desired_healthy) = (4, 1)) }, "evict surge"),
        ("a replacement that the budget counts too soon", "n1 n2 n3", |s| {
            let now = s.world.now;
            s.workload(|it| (it.desired, it.min_ready_seconds) = (2, 10));
            s.budget("app=web", 1);
            s.hold(NODE, 2, 1);
            s.pod(0, |pod| pod.is_surged = true);
            s.pod(2, |pod| pod.ready_since = Some(now));
        }, "replacement"),
        ("a budget by hash", "n1", |s| s.budget(&format!("{HASH_LABEL}=1"), 0), "evict"),
        ("a Service by hash", "n1", |s| drop(s.world.cluster.admission.revision_services.insert("default".into(), vec![format!("{HASH_LABEL}=1").parse().unwrap()])), "evict"),
        ("Recreate", "n1", |s| s.workload(|it| it.may_surge = false), "evict"),
        ("a disk", "n1", |s| s.claim(true), "evict"),
        ("a share", "n1", |s| s.claim(false), "surge"),
        ("one to a host", "n1", |s| s.separate("host", None), "surge"),
        ("one to the only zone", "n1", |s| s.separate("zone", None), "evict"),
        ("beside a pod that is nowhere else", "n1", |s| { s.separate("host", None); s.each_pod(|pod| pod.placement.separations[0].attracts = true) }, "evict"),
        ("tied to the node", "n1", |s| s.each_pod(pin), "evict"),
        ("no room", "n1", |s| s.each_pod(|pod| pod.requests.cpu = 2000), "evict"),
        ("no room, and the plan insists", "n1", |s| { s.each_pod(|pod| pod.requests.cpu = 2000); s.work.drain.surge = Some(true) }, "surge"),
        ("no new pod is admitted, waived", "n1", |s| { s.admission(Some("no"), None); s.waive(Rule::ReplacementRefused, "*") }, "evict"),
        ("a policy", "n1", |s| s.admission(None, Some("no")), "evict"),
        ("a policy, and the plan insists", "n1", |s| { s.admission(None, Some("no")); s.work.drain.surge = Some(true) }, "surge-stalled"),
    ]);
}

#[test]
fn a_surged_pod_goes_only_once_another_can_serve() {
    #[rustfmt::skip]
    let cases: [(&str, Edit, Option<&str>); 8] = [
        ("n1", |_| {}, Some("has made none")),
        ("n1 n2!", |_| {}, Some("not ready: pod/default/web-")),
        ("n1 n2", |_| {}, None),
        ("n1 n2", |s| s.hold("n2", 1, 0), Some("being drained")),
        ("n1 n2", |s| s.workload(|it| it.min_ready_seconds = 50), Some("minReadySeconds")),
        ("n1 n2", |s| s.budget("app=web", 0), Some("its budget")),
        ("n1", |s| s.workload(|it| it.desired = 0), None),
        // A rollout has removed its ReplicaSet.
        ("n1", |s| drop(s.world.cluster.workloads.remove("ReplicaSet", "uid-web")), Some("has made none")),
    ];
    for (index, (places, edit, expected)) in cases.into_iter().enumerate() {
        let mut scene = Scene::new("Deployment", places);
        scene.workload(|it| it.desired = 1);
        scene.hold(NODE, 1, 1);
        edit(&mut scene);
        let deployment = Owner {
            kind: "Deployment".into(),
            name: "web".into(),
            uid: "deployment-web".into(),
        };
        scene.pod(0, |pod| {
            (pod.is_surged, pod.surged_for) = (true, Some(deployment))
        });
        assert_eq!(
            scene.verdicts(),
            if expected.is_some() {
                "replacement"
            } else {
                "evict"
            },
            "case {index}"
        );
        let workloads = Workloads::new(&scene.world.cluster, &scene.work, scene.world.now);
        let message = surge::stalled(&workloads, scene.on_first_node()[0])
            .unwrap()
            .message;
        assert!(
            message.contains(expected.unwrap_or_default()),
            "case {index}: {message}"
        );
    }
}

#[test]
fn no_eviction_slips_past_a_budget_that_lets_work_finish() {
    #[rustfmt::skip]
    let cases: &[(&str, &str, &str, Edit, bool)] = &[
        ("closed", "Job", "n1", |_| {}, true),
        ("closed, and an operator may act", "Workflow", "n1", |_| {}, false),
        ("open", "Job", "n1 n2", |s| s.edit_budget(|it| (it.allowed, it.desired_healthy) = (1, 1)), false),
        ("still counted as ready", "Job", "n1!", |_| {}, true),
        ("still counted as ready", "Workflow", "n1!", |_| {}, true),
        ("enough others are ready", "Job", "n1! n2", |s| s.edit_budget(|it| (it.healthy, it.desired_healthy) = (1, 1)), false),
        ("AlwaysAllow", "Job", "n1!", |s| s.edit_budget(|it| it.frees_unready = true), false),
        ("a server", "StatefulSet", "n1!", |_| {}, false),
    ];
    for (name, kind, places, edit, expected) in cases {
        let mut scene = Scene::new(kind, places);
        scene.each_pod(|pod| pod.can_finish = *kind != "StatefulSet");
        scene.budget("app=web", 0);
        scene.edit_budget(|budget| budget.counts_finished = true);
        edit(&mut scene);
        let cluster = &scene.world.cluster;
        let (budget, pod) = (
            cluster.budgets.all().next().unwrap(),
            scene.on_first_node()[0],
        );
        assert_eq!(
            budgets::could_be_bypassed(&Peers::new(cluster), budget, pod),
            *expected,
            "{kind}: {name}"
        );
    }
}

#[test]
fn work_finishes_first_and_a_server_is_not_waited_for() {
    fn once(scene: &mut Scene) {
        scene.each_pod(|pod| pod.can_finish = true);
    }
    fn done(scene: &mut Scene) {
        once(scene);
        scene.work.drain.wait_for_jobs = Some(Duration::ZERO);
        scene.each_pod(|pod| pod.has_done_its_work = true);
    }
    fn scratch(scene: &mut Scene) {
        once(scene);
        scene.each_pod(|pod| pod.volumes.push(PodVolume::default()));
    }
    #[rustfmt::skip]
    let of_work: &[(&str, &str, Edit, &str)] = &[
        ("running", "n1 n1 n2!", once, "unfinished unfinished"),
        ("not waited for", "n1 n1 n2!", |s| { once(s); s.work.drain.wait_for_jobs = Some(Duration::ZERO) }, "evict evict"),
        ("about to succeed", "n1!", done, "succeeding"),
        ("no kubelet will say so", "n1!", |s| { done(s); s.world.node().ready = false }, "evict"),
        ("waived", "n1", |s| { once(s); s.waive(Rule::JobUnfinished, "pod/default/web-*") }, "evict"),
        ("cannot start", "n1!", |s| { scratch(s); s.each_pod(|pod| (pod.phase, pod.running, pod.problem) = (PodPhase::Pending, false, Some("ImagePullBackOff".into()))) }, "evict"),
        ("its scratch space ends with it", "n1", scratch, "unfinished"),
        ("unless it may be cut short", "n1", |s| { scratch(s); s.work.drain.evict_unfinished_jobs = true }, "empty-dir-data"),
    ];
    check(
        "EphemeralRunner",
        &[("a runner's scratch space", "n1", scratch, "unfinished")],
    );
    check("Job", of_work);
    check("Workflow", of_work);
    check(
        "VirtualMachineInstance",
        &[("never finishes", "n1", once, "evict")],
    );
    #[rustfmt::skip]
    check("Deployment", &[
        ("asks to stay", "n1 n2", |s| s.each_pod(|pod| pod.asks_to_finish = true), "evict"),
        ("and the plan waits", "n1 n2", |s| { s.each_pod(|pod| pod.asks_to_finish = true); s.work.drain.wait_for_jobs = Some(Duration::from_secs(1)) }, "unfinished"),
        ("a CI job with no owner", "n1", |s| { scratch(s); s.each_pod(|pod| (pod.owner, pod.asks_to_finish) = (None, true)) }, "unfinished"),
        ("any other pod with no owner", "n1", |s| { once(s); s.each_pod(|pod| pod.owner = None) }, "unmanaged-pod"),
    ]);
    for (kind, is_evicted) in [("Job", false), ("EphemeralRunner", true)] {
        let mut scene = Scene::new(kind, "n1");
        once(&mut scene);
        let workloads = Workloads::new(&scene.world.cluster, &scene.work, scene.world.now);
        let overdue = workloads.judge(scene.on_first_node()[0], &Going::default(), true);
        assert_eq!(matches!(overdue, Verdict::Evict(_)), is_evicted, "{kind}");
    }
}

#[test]
fn no_eviction_loses_data_or_a_pod_that_cannot_come_back() {
    fn delete_claim(scene: &mut Scene) {
        scene.claim(true);
        scene
            .world
            .cluster
            .deleted_claims
            .insert(("default".into(), "data".into()));
    }
    fn ephemeral(scene: &mut Scene) {
        scene.each_pod(|pod| {
            pod.volumes = vec![PodVolume {
                name: "v".into(),
                kind: VolumeKind::Claim(format!("{}-v", pod.name)),
            }]
        });
    }
    #[rustfmt::skip]
    check("Deployment", &[
        ("a deleted claim", "n1", delete_claim, "claim-deleted"),
        ("under a pod that is not ready", "n1!", delete_claim, "claim-deleted"),
        ("waived", "n1", |s| { delete_claim(s); s.waive(Rule::ClaimDeleted, "pod/*") }, "evict"),
        ("a claim that is gone", "n1", |s| { s.claim(true); s.world.cluster.claims.clear("default") }, "claim-deleted"),
        ("a deleted volume", "n1", |s| { s.claim(true); s.world.cluster.volumes.get_mut("data").unwrap().is_deleted = true }, "claim-deleted"),
        ("an ephemeral volume, as kubectl would", "n1 n2", ephemeral, "evict"),
        ("admission", "n1 n2", |s| s.admission(Some("no"), None), "replacement-refused"),
        ("a webhook is surged", "n1", |s| s.webhook(true, false), "surge"),
        ("or refused", "n1", |s| { s.webhook(true, false); s.work.drain.surge = Some(false) }, "webhook-needed"),
        ("unless it exempts itself", "n1", |s| { s.webhook(false, true); s.work.drain.surge = Some(false) }, "evict"),
        ("or has a pod elsewhere", "n1 n2", |s| { s.webhook(true, true); s.work.drain.surge = Some(false) }, "evict"),
        ("two that cannot move", "n1 n1", |s| { s.webhook(true, false); s.each_pod(pin) }, "webhook-needed webhook-needed"),
        ("it must admit the uncordon", "n1", |s| { s.webhook(false, true); s.each_pod(pin) }, "webhook-needed"),
    ]);
    #[rustfmt::skip]
    check("DaemonSet", &[
        ("an ephemeral volume", "n1", ephemeral, "empty-dir-data"),
        ("allowed", "n1", |s| { ephemeral(s); s.work.drain.delete_empty_dir_data = true }, "evict"),
        ("broken on another node", "n1 n2!", |s| s.claim(false), "evict"),
    ]);
}

#[test]
fn a_budget_that_lacks_a_pod_still_to_be_made_is_not_impossible() {
    for (desired, is_impossible) in [(1, true), (2, false)] {
        let mut scene = Scene::new("Deployment", "n1");
        scene.budget("app=web", 0);
        scene.workload(|it| it.desired = desired);
        let workloads = Workloads::new(&scene.world.cluster, &scene.work, scene.world.now);
        let pod = scene.on_first_node()[0];
        let opener = budgets::opener(
            workloads.peers(),
            budgets::closed(workloads.cluster, pod).unwrap(),
            pod,
        );
        assert_eq!(matches!(opener, budgets::Opener::Nobody(_)), is_impossible);
    }
}

#[test]
fn the_forecast_gives_the_numbers_that_the_drain_keeps_to() {
    use Impact::*;
    #[rustfmt::skip]
    let cases: [(&str, &str, Edit, Impact, &str); 16] = [
        ("StatefulSet", "n1 n2 n3", |_| {}, StaysUp, "3 of 3 ready, no budget; at least 2 stay up"),
        ("StatefulSet", "n1 n1 n2", |_| {}, StaysUp, "at least 2 stay up"),
        ("StatefulSet", "n1 n2 n3!", |_| {}, Waits, "2 of 3 ready, no budget; not ready: pod/default/web-103 on n3"),
        ("StatefulSet", "n1 n2 n3", |s| s.hold("n2", 3, 1), Waits, "out of service: node n2"),
        ("StatefulSet", "n1 n1", |s| s.each_pod(pin), Blocks, "would be down together"),
        ("StatefulSet", "n1", |_| {}, DownUntilReplaced, "it is a StatefulSet"),
        ("Deployment", "n1", |_| {}, Surged, "1 of 1 ready"),
        ("Deployment", "n1", |s| s.admission(None, Some("a policy")), DownUntilReplaced, "a policy"),
        ("Deployment", "n1 n1", |_| {}, StaysUp, "at least 1 stays up"),
        ("Deployment", "n1 n1", |s| s.each_pod(pin), DownUntilNodeReturns, "no other node fits"),
        ("Deployment", "n1 n2 n3 n3", |s| s.budget("app=web", 2), StaysUp, "under pdb/default/web; at least 2 stay up"),
        ("Deployment", "n1 n2 n3", |s| s.separate("host", None), StaysUp, "at least 2 stay up, with a pod fewer"),
        ("Deployment", "n1 n2 n3", |s| s.separate("host", Some(1)), StaysUp, "with a pod fewer"),
        ("Deployment", "n1 n1 n1 n1", |s| s.each_pod(|pod| pod.requests.cpu = 600), StaysUp, "at least 2 stay up, with a pod fewer"),
        ("Deployment", "n1", |s| s.each_pod(|pod| pod.owner = None), Lost, "no controller"),
        ("Job", "n1", |_| {}, Finishes, "within 3600 s"),
    ];
    for (index, (kind, places, edit, impact, reason)) in cases.into_iter().enumerate() {
        let mut scene = Scene::new(kind, places);
        edit(&mut scene);
        let workloads = Workloads::new(&scene.world.cluster, &scene.work, scene.world.now);
        let [forecast] = &forecast::of(&workloads, &[scene.on_first_node()])[..] else {
            panic!("case {index} has one workload")
        };
        assert!(
            forecast.impact == impact && forecast.reason.contains(reason),
            "case {index}: {forecast:?}"
        );
    }
}

#[test]
fn the_last_room_is_promised_to_neither_of_two_workloads() {
    let mut scene = Scene::new("Deployment", "n1 n1 n1");
    scene.world.cluster.nodes.remove("n3");
    scene.workload(|it| it.desired = 2);
    scene.hand_over(2..3, "Database", "other");
    scene.each_pod(|pod| pod.requests.cpu = 600);
    let workloads = Workloads::new(&scene.world.cluster, &scene.work, scene.world.now);
    let forecasts = forecast::of(&workloads, &[scene.on_first_node()]);
    assert_eq!(
        forecasts
            .iter()
            .map(|forecast| forecast.impact)
            .collect::<Vec<_>>(),
        [Impact::DownUntilNodeReturns; 2]
    );
}
