//! Pods that stay Terminating because a restarted kubelet finds their Secrets "not registered".

use unmoor_lab::prelude::*;

use crate::harm::{brief, exists, names, only_pod, repair, scan};

pub fn scenarios() -> Vec<Scenario> {
    scenarios![pods_are_named_and_force_deleted.long]
}

const FLAG: &str = "--force-delete-stuck-pods";

fn pods_are_named_and_force_deleted() {
    let cluster = ClusterSpec::new("1.24.3").nodes(1, "1.24.3").start();
    let node = cluster.node("n1");
    cluster.deploy(&[&Workload::deployment("bystander", 1)]);
    let bystander = only_pod(&cluster, "bystander");
    let stuck = strand(&node, "web");
    cluster.clear_records();

    // Until a pod is well past its grace period, `scan` takes it for one that is ending.
    holds_for(seconds(30), "the pods stay", || {
        stuck.iter().all(|pod| exists(&cluster, pod))
    });
    let report = wait_for("scan to name every pod", || {
        let report = scan(&node);
        (report.findings("pod-stuck-terminating").len() == stuck.len()).then_some(report)
    });
    let report = report.exits(1);
    for pod in &stuck {
        let words = [&pod.name, "not registered", FLAG];
        names(&report, "blocker", "pod-stuck-terminating", &words);
        assert!(exists(&cluster, pod), "{pod:?} ended by itself");
    }
    cluster.assert_untouched();

    repair(&node, &[FLAG, "--yes"]).exits(0);

    let changes = cluster.unmoor_changes();
    for pod in &stuck {
        assert!(!exists(&cluster, pod), "{pod:?} is still there");
        let deleted_it = changes
            .iter()
            .any(|change| change.verb == "delete" && change.name == pod.name);
        assert!(deleted_it, "{pod:?} went, but not by unmoor");
    }
    assert_eq!(only_pod(&cluster, "bystander").uid, bystander.uid);
    assert!(cluster.truth().kubelet_starts("n1").is_empty() && !node.is_cordoned());
    cluster.assert_nothing_left();
}

/// Deletes pods after a new kubelet has noted their Secret and before it has set it up. That gap is short, so the
/// Secret is taken away to keep it open. Once the pods' containers have ended, the kubelet no longer looks for it.
fn strand(node: &Node, app: &str) -> Vec<Pod> {
    let cluster = node.cluster();
    let secret = json!({"kind": "Secret", "metadata": {"name": app}, "stringData": {"key": "lab"}});
    let workload = brief(Workload::deployment(app, 2))
        .mounts_source(json!({"secret": {"secretName": app}}))
        .only_on(&node.name);
    cluster.deploy(&[&secret, &workload]);
    let pods = cluster.pods(app);
    let logs_for_each = |words: &str| {
        let log = node.kubelet_log();
        pods.iter().all(|pod| {
            log.lines()
                .any(|line| line.contains(&pod.uid) && line.contains(words))
        })
    };

    node.sh("stop-kubelet");
    cluster.delete("Secret", app);
    node.sh("restart-kubelet");
    let missing = format!("secret \"{app}\" not found");
    wait_until("the kubelet to miss the Secret", || logs_for_each(&missing));
    cluster.delete("Deployment", app);
    // It waits two minutes for the volume before it ends the pods, and tries again up to two minutes after that.
    wait_within(seconds(480), "the kubelet to give up the Secret", || {
        logs_for_each("not registered")
    });
    cluster.apply(&[&secret]);
    pods
}
