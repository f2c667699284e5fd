//! `drain`, `verify` and `release`, and how each kind of pod is treated.

use unmoor_lab::keeper::Component;
use unmoor_lab::prelude::*;

pub fn scenarios() -> Vec<Scenario> {
    scenarios![
        works_on_1_20.long,
        keeps_an_earlier_cordon,
        commands_follow_each_other_through_a_pod.long,
        treats_each_kind_of_pod_with_care
    ]
}

/// Deploys the DaemonSet `agent`, which only a fence can keep off a node.
fn deploy_agent(cluster: &Cluster, volume: &Volume) {
    cluster.deploy(&[
        volume,
        &Workload::daemon_set("agent")
            .mounts(volume)
            .tolerates_everything(),
    ]);
}

#[track_caller]
fn assert_drained(node: &Node) {
    assert_eq!(node.mounts(), []);
    assert_eq!(node.attachments(), Vec::<String>::new());
    assert!(
        node.is_cordoned() && !node.fences().is_empty(),
        "{} is not held",
        node.name
    );
}

fn works_on_1_20() {
    let cluster = ClusterSpec::new("1.20.3").nodes(2, "1.20.3").start();
    let (node, disk) = (cluster.node("n1"), Volume::disk("db"));
    let db = Workload::stateful_set("db", 1)
        .mounts(&disk)
        .only_on("n1")
        .tolerates_everything();
    let web = Workload::deployment("web", 2).prefers("n1");
    cluster.apply(&[&disk, &db, &web, &Budget::max_unavailable("web", 1)]);
    deploy_agent(&cluster, &Volume::share("agent"));
    cluster.deploy(&[&db, &web]);
    let neighbour = cluster.node("n2").pod("agent").expect("it is deployed");

    // This release serves budgets only as policy/v1beta1.
    cluster.apply(&[&Budget::min_available("db", 1)]);
    wait_until("the budget's status", || {
        cluster.get("PodDisruptionBudget", "db")["status"]["expectedPods"] == 1
    });
    cluster
        .unmoor_via(Via::Pod, &["drain", "n1", "--yes", "-o", "json"])
        .exits(1)
        .finds("budget-impossible");
    cluster.assert_untouched();
    cluster.delete("PodDisruptionBudget", "db");

    cluster
        .unmoor_via(Via::Pod, &["drain", "n1", "--yes"])
        .exits(0);
    assert_drained(&node);
    assert!(
        cluster.pods("web").iter().any(Pod::is_ready),
        "the budget of web was broken"
    );
    holds_for(seconds(3), "the node is empty", || {
        ["agent", "db", "web"]
            .iter()
            .all(|app| node.pod(app).is_none())
    });

    cluster.unmoor_via(Via::Pod, &["release", "n1"]).exits(0);
    assert!(!node.is_cordoned());
    cluster.assert_nothing_left();
    cluster.wait_ready("DaemonSet", "agent");
    cluster.wait_ready("StatefulSet", "db");
    assert_eq!(
        cluster.node("n2").pod("agent").map(|pod| pod.uid),
        Some(neighbour.uid),
        "another node was disturbed"
    );
    cluster.truth().assert_harmless();
}

/// This kubelet keeps a deleted pod's container for up to 2 seconds, and the next host pod has the same name.
fn commands_follow_each_other_through_a_pod() {
    let cluster = ClusterSpec::new("1.24.3").nodes(1, "1.24.3").start();
    for _ in 0..15 {
        cluster
            .unmoor_via(Via::Pod, &["repair", "n1", "--yes"])
            .exits(0);
    }
    cluster.assert_nothing_left();
}

fn keeps_an_earlier_cordon() {
    let cluster = ClusterSpec::new("1.34.3").nodes(1, "1.33.4").start();
    let (node, disk) = (cluster.node("n1"), Volume::disk("db"));
    cluster.apply(&[&disk, &Workload::stateful_set("db", 1).mounts(&disk)]);
    deploy_agent(&cluster, &Volume::disk("agent"));
    cluster.wait_ready("StatefulSet", "db");
    node.set_cordoned(true);
    let verify_locally = || node.unmoor(&["verify", "n1", "--via", "local", "-o", "json"]);
    verify_locally().exits(1).finds("volume-mounted");

    cluster
        .unmoor_via(Via::Command, &["drain", "n1", "--yes"])
        .exits(0);
    assert_drained(&node);
    verify_locally().exits(0);
    cluster.unmoor(&["status"]).says("n1");
    wait_until("a held replacement", || {
        cluster.pods("agent").iter().any(|pod| pod.node.is_empty())
    });

    cluster
        .unmoor_via(Via::Command, &["release", "n1"])
        .exits(0);
    // Left alone, the scheduler of this release would not look at the held pod again for minutes.
    wait_within(seconds(20), "the DaemonSet's pod to return", || {
        node.pod("agent").is_some()
    });
    assert!(node.is_cordoned());
    cluster.assert_nothing_left();
    cluster.wait_ready("DaemonSet", "agent");

    cluster.undeploy(&[&Workload::stateful_set("db", 1)]);
    let waiver = json!({"accept": [{"rule": "single-node-cluster", "reason": "a test"}]});
    Plan::upgrade(&cluster, "1.34.3", Via::Command)
        .with(waiver)
        .apply()
        .exits(0);
    assert_eq!(cluster.truth().versions_started("n1"), ["1.34.3"]);
    cluster.truth().assert_harmless();
    assert!(node.is_cordoned() && node.has_mounted("agent"));
    cluster.assert_nothing_left();
}

fn treats_each_kind_of_pod_with_care() {
    let cluster = ClusterSpec::new("1.34.3").nodes(1, "1.34.3").start();
    let node = cluster.node("n1");
    cluster.create_namespace("ending");
    node.add_static_pod(
        &Workload::pod("static")
            .pod_spec(json!({"hostNetwork": true}))
            .object(),
    );
    let finished = Workload::pod("finished")
        .mounts_source(json!({"emptyDir": {}}))
        .script("true");
    cluster.apply(&[&finished.pod_spec(json!({"restartPolicy": "Never"}))]);
    cluster.deploy(&[
        &Workload::pod("unmanaged"),
        &Workload::deployment("scratch", 1).mounts_source(json!({"emptyDir": {}})),
        &Workload::deployment("doomed", 1).namespace("ending"),
    ]);
    wait_until("a finished pod", || {
        node.pod("finished")
            .is_some_and(|pod| pod.phase() == "Succeeded")
    });
    let mirror = wait_for("the mirror pod", || {
        node.pod("static").filter(Pod::is_ready)
    });

    let refusal = cluster
        .unmoor_via(Via::Ssh, &["drain", "n1", "--yes", "-o", "json"])
        .exits(1);
    let blamed = |rule| {
        refusal
            .findings(rule)
            .iter()
            .map(|found| found["object"]["name"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(blamed("unmanaged-pod"), ["unmanaged"]);
    assert_eq!(
        blamed("empty-dir-data"),
        [cluster.pods("scratch")[0].name.as_str()]
    );
    cluster.assert_untouched();

    // With no controllers the namespace stays terminating, where evictions are forbidden, and its pod stays running.
    cluster.stop_component(Component::ControllerManager);
    cluster.delete("Namespace", "ending");
    let before = node.pods();
    let mut run = cluster.spawn_unmoor_via(
        Via::Ssh,
        &[&["drain", "n1", "--yes"], &ALLOW_BOTH[..]].concat(),
    );
    run.runs_until("the others are evicted", || {
        cluster.pods("unmanaged").is_empty() && cluster.pods("scratch").is_empty()
    });
    let late = Workload::pod("late").pod_spec(json!({"nodeName": "n1"}));
    cluster.apply(&[&late]);
    run.runs_until("the late arrival is evicted", || {
        cluster.pods("late").is_empty()
    });
    assert!(
        run.is_running() && node.pod("doomed").is_some(),
        "the drain did not wait for the namespace's pod"
    );
    cluster.start_component(Component::ControllerManager);
    run.wait().exits(0);

    assert!(cluster.pods("doomed").is_empty());
    let now = node.pod("static").expect("the mirror pod is left alone");
    assert_eq!(
        (&now.uid, now.container_id()),
        (&mirror.uid, mirror.container_id())
    );
    assert_removed_only_by_eviction_with_uid(&cluster, &before);
}

const ALLOW_BOTH: [&str; 2] = ["--evict-unmanaged-pods", "--delete-emptydir-data"];

/// The audit log shows each request as the server understood it, so a misspelt key would be missing.
fn assert_removed_only_by_eviction_with_uid(cluster: &Cluster, pods: &[Pod]) {
    let mut evictions = 0;
    for request in cluster.unmoor_changes() {
        let Some(pod) = pods.iter().find(|pod| pod.name == request.name) else {
            continue;
        };
        assert_eq!(request.resource, "pods/eviction", "{request:#?}");
        assert_eq!(
            request.body["deleteOptions"]["preconditions"]["uid"], pod.uid,
            "{request:#?}"
        );
        assert!(
            request.body["deleteOptions"]["gracePeriodSeconds"].is_null(),
            "{request:#?}"
        );
        evictions += 1;
    }
    assert!(
        evictions >= 2,
        "the audit log has only {evictions} evictions"
    );
}
