//! Work that should finish, data that may be lost, and the taint on nodes that are still to do.

use unmoor_lab::api::items;
use unmoor_lab::prelude::*;

use super::{NEW, check, drain, impact, owned_by, release, spawn_drain};
use crate::harm::{exists, names, only_pod};
use crate::trial::{Trial, apply, spawn_apply};

pub fn scenarios() -> Vec<Scenario> {
    scenarios![jobs_scratch_space_and_taints]
}

fn jobs_scratch_space_and_taints() {
    let cluster = ClusterSpec::new(NEW).nodes(3, "1.33.4").start();
    a_job_finishes_before_anything_is_evicted(&cluster);
    a_job_that_is_stopping_its_sidecar_succeeds(&cluster);
    no_job_follows_one_that_tolerates_the_cordon(&cluster);
    a_marked_pod_is_evicted_at_the_deadline_only_by_choice(&cluster);
    only_some_pods_may_lose_their_data(&cluster);
    no_taint_outlives_its_run(&cluster);
}

/// It runs on n1 until that node has the file `/mnt/NAME/done`.
pub fn start_job(cluster: &Cluster, name: &str) -> (Workload, Pod) {
    let job = Workload::job(name)
        .spec(json!({"backoffLimit": 0}))
        .only_on("n1")
        .mounts_source(
            json!({"hostPath": {"path": format!("/mnt/{name}"), "type": "DirectoryOrCreate"}}),
        )
        .script("trap 'exit 1' TERM; until [ -e /data/done ]; do sleep 0.2; done");
    cluster.apply(&[&job]);
    (
        job,
        wait_for("the Job to run", || {
            cluster.pods(name).into_iter().find(Pod::is_ready)
        }),
    )
}

#[track_caller]
pub fn assert_ran_once(cluster: &Cluster, name: &str) {
    wait_until("the Job to succeed", || {
        let status = &cluster.get("Job", name)["status"];
        assert!(status["failed"].is_null(), "{status:#}");
        status["succeeded"] == 1
    });
}

fn a_job_finishes_before_anything_is_evicted(cluster: &Cluster) {
    let web = Workload::deployment("web", 1);
    cluster.deploy_on("n1", &[&web]);
    let (job, pod) = start_job(cluster, "report");
    let task = Workload::pod("task")
        .pod_metadata(owned_by("Workflow", "task"))
        .pod_spec(json!({"restartPolicy": "Never"}))
        .only_on("n1")
        .mounts_source(json!({"hostPath": {"path": "/mnt/report"}}))
        .mounts_source(json!({"emptyDir": {}}))
        .script("trap 'exit 1' TERM; until [ -e /data/done ]; do sleep 0.2; done; sleep 1; touch /data/task");
    let warned = check(cluster, &["--wait-for-jobs=0s"]).exits(0);
    names(
        &warned,
        "warning",
        "job-unfinished",
        &[&pod.name, "waitForJobs"],
    );
    assert_eq!(impact(&warned, "report"), "killed");
    let patient = check(cluster, &[]).exits(0);
    assert!(
        patient.findings("job-unfinished").is_empty() && impact(&patient, "report") == "finishes"
    );

    cluster.deploy(&[&task]);
    cluster.clear_records();
    let stopped = drain(cluster, &["--wait-for-jobs=3s"]).exits(4);
    names(
        &stopped,
        "blocker",
        "job-unfinished",
        &[&pod.name, "job/default/report"],
    );
    assert!(cluster.node("n1").is_cordoned() && cluster.evictions().is_empty());

    let mut run = spawn_drain(cluster, &[]);
    holds_for(seconds(3), "the drain waits", || {
        run.is_running() && cluster.evictions().is_empty()
    });
    cluster.node("n1").sh("touch /mnt/report/done");
    run.wait().exits(0);
    assert_ran_once(cluster, "report");
    cluster.node("n1").sh("test -e /mnt/report/task");
    release(cluster);
    cluster.undeploy(&[&web, &job]);
}

/// The sidecar prolongs the time between a container's exit and the pod's last phase, which every pod has.
fn a_job_that_is_stopping_its_sidecar_succeeds(cluster: &Cluster) {
    let sidecar = json!({
        "name": "sidecar", "image": IMAGE, "restartPolicy": "Always",
        "command": ["sh", "-c", "until [ -e /data/done ]; do sleep 0.2; done"],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    });
    let job = Workload::job("ending")
        .spec(json!({"backoffLimit": 0}))
        .pod_spec(json!({"initContainers": [sidecar], "terminationGracePeriodSeconds": 300}))
        .only_on("n1")
        .mounts_source(json!({"hostPath": {"path": "/mnt/ending", "type": "DirectoryOrCreate"}}))
        .script("true");
    cluster.apply(&[&job]);
    wait_until("its work to end", || {
        cluster.pods("ending").iter().any(|pod| {
            pod.object["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 0
        })
    });
    let stopped = drain(cluster, &["--wait-for-jobs=0s", "--timeout=3s"]).exits(4);
    cluster.node("n1").sh("touch /mnt/ending/done");
    drain(cluster, &["--wait-for-jobs=0s"]).exits(0);
    assert_ran_once(cluster, "ending");
    names(
        &stopped,
        "blocker",
        "job-unfinished",
        &["ending-", "sidecars"],
    );
    release(cluster);
    cluster.undeploy(&[&job]);
}

fn no_job_follows_one_that_tolerates_the_cordon(cluster: &Cluster) {
    let web = Workload::deployment("web", 1);
    cluster.deploy_on("n1", &[&web]);
    let queue = Workload::job("queue")
        .spec(json!({"completions": 2}))
        .pod_spec(json!({"tolerations": [{"operator": "Exists"}]}))
        .only_on("n1")
        .mounts_source(json!({"hostPath": {"path": "/mnt/queue", "type": "DirectoryOrCreate"}}))
        .script("trap 'exit 1' TERM; until rm /data/done; do sleep 0.2; done");
    cluster.apply(&[&queue]);
    wait_until("the Job to run", || {
        cluster.pods("queue").iter().any(Pod::is_ready)
    });
    drain(cluster, &["--wait-for-jobs=2s"])
        .exits(4)
        .finds("job-unfinished");
    cluster.node("n1").sh("touch /mnt/queue/done");
    wait_until("its next pod to find no node", || {
        let pods = cluster.pods("queue");
        pods.iter()
            .any(|pod| pod.object["status"]["conditions"][0]["reason"] == "Unschedulable")
    });
    drain(cluster, &[]).exits(0);
    cluster.undeploy(&[&queue]);
    release(cluster);
    cluster.undeploy(&[&web]);
}

fn a_marked_pod_is_evicted_at_the_deadline_only_by_choice(cluster: &Cluster) {
    let marks = [
        ("karpenter", "karpenter.sh/do-not-disrupt", "true"),
        (
            "autoscaler",
            "cluster-autoscaler.kubernetes.io/safe-to-evict",
            "false",
        ),
    ];
    let workloads = marks.map(|(name, key, value)| {
        Workload::deployment(name, 1).pod_metadata(json!({"annotations": {key: value}}))
    });
    let manifests = workloads.each_ref().map(|workload| workload as _);
    cluster.deploy_on("n1", &manifests);
    let pods = marks.map(|(name, ..)| only_pod(cluster, name));

    // They never end by themselves, so only a plan that asks for it waits.
    assert_eq!(impact(&check(cluster, &[]).exits(0), "karpenter"), "surged");
    let stopped = drain(cluster, &["--wait-for-jobs=2s"]).exits(4);
    for pod in &pods {
        names(&stopped, "blocker", "job-unfinished", &[&pod.name]);
    }
    let keys = json!({"drain": {"waitForJobs": "6s", "evictUnfinishedJobs": true}});
    let run = spawn_drain(
        cluster,
        &[
            "-f",
            &Plan::new(cluster, "firm", Via::Ssh).with(keys).write(),
        ],
    );
    holds_for(seconds(4), "they run on", || {
        marks.iter().all(|(name, ..)| cluster.pods(name).len() == 1)
    });
    run.wait().exits(0);
    assert!(!pods.iter().any(|pod| exists(cluster, pod)));
    release(cluster);
    cluster.undeploy(&manifests);
}

fn only_some_pods_may_lose_their_data(cluster: &Cluster) {
    let scratch = |name| Workload::deployment(name, 1).mounts_source(json!({"emptyDir": {}}));
    let safe = json!({"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes": "other, data"}});
    let partly = scratch("partly")
        .mounts_source(json!({"emptyDir": {}}))
        .pod_metadata(safe.clone());
    let slow = scratch("marked")
        .pod_metadata(safe)
        .pod_spec(json!({"terminationGracePeriodSeconds": 3600}));
    let metrics = scratch("metrics-server").namespace("kube-system");
    cluster.deploy_on("n1", &[&partly, &slow, &metrics]);

    for shipped in ["k3s", "rke2"] {
        let plan = unmoor_lab::home::repository().join(format!("plans/{shipped}.yaml"));
        // Only its waivers fit this cluster.
        let text = std::fs::read_to_string(plan).unwrap();
        let [head, waivers] = [
            text.split("  installer:").next(),
            text.split("  accept:").nth(1),
        ]
        .map(Option::unwrap);
        let plan = cluster.write_file(
            "shipped.yaml",
            &format!("{head}  nodes: {{all: true}}\n  accept:{waivers}"),
        );
        let report = cluster.unmoor(&["check", "-f", &plan, "--via=none", "-o", "json"]);
        let mut blockers = report.findings("empty-dir-data");
        blockers.retain(|finding| finding["severity"] == "blocker");
        assert_eq!(
            blockers,
            [names(&report, "blocker", "empty-dir-data", &["partly-"])],
            "{report}"
        );
        names(
            &report,
            "warning",
            "grace-period-too-long",
            &["marked-", "3600 s"],
        );
    }

    cluster.undeploy(&[&partly]);
    let waiver = json!({"rule": "empty-dir-data", "object": "pod/kube-system/metrics-server-*", "reason": "A cache."});
    let plan = Plan::new(cluster, "narrow", Via::Ssh).with(json!({"accept": [waiver]}));
    drain(cluster, &[]).exits(1).finds("empty-dir-data");
    drain(cluster, &["-f", &plan.write()]).exits(0);
    release(cluster);
    cluster.undeploy(&[&slow, &metrics]);
}

fn no_taint_outlives_its_run(cluster: &Cluster) {
    let theirs = json!({"key": "theirs", "value": "x", "effect": "NoSchedule", "timeAdded": "2020-01-01T00:00:00Z"});
    cluster.patch("Node", "n3", &json!({"spec": {"taints": [theirs]}}));
    let taints = |node: &str| items(&cluster.node(node).object(), "/spec/taints").to_vec();
    let pending = || {
        ["n1", "n2", "n3"].map(|node| {
            taints(node)
                .iter()
                .any(|taint| taint["key"] == "unmoor/pending")
        })
    };
    let trial = Trial::begin(cluster, "tainted");
    let plan = trial
        .plan(Via::Ssh)
        .step_with("prepare", trial.pause("download"))
        .step("upgrade", "restart", "restart-kubelet");

    for (signal, left) in [(Signal::TERM, false), (Signal::KILL, true)] {
        let mut run = spawn_apply(cluster, &plan, &[]);
        trial.reach(&mut run, "n1 download");
        run.runs_until("the others are tainted", || {
            pending() == [false, true, true]
        });
        run.signal(signal);
        run.wait();
        assert_eq!(pending(), [false, left, left]);
    }
    release(cluster);

    trial.resume("n1 download");
    apply(cluster, &plan, &["--max-nodes=1"])
        .exits(1)
        .finds("rollout-paused");
    assert_eq!(taints("n3"), [theirs]);
    trial.assert_clean();
}
