//! Volumes that stay writable after the kubelet's own mounts of them have gone.

use unmoor_lab::prelude::*;

use crate::harm::{Outsider, assert_scans_clean, csi_directory, names, only_pod, paths_of, scan};

pub fn scenarios() -> Vec<Scenario> {
    scenarios![no_live_volume_is_called_clean]
}

fn no_live_volume_is_called_clean() {
    let cluster = ClusterSpec::new("1.34.3").nodes(1, "1.34.3").start();
    let node = cluster.node("n1");
    for (name, hold, file) in [
        ("open", "exec 3>$POD/log", "fd/3"),
        ("inside", "cd $POD", "cwd/log"),
    ] {
        let mount = run_pod(&node, name);
        let holder = Outsider::start(&node, "", &hold.replace("$POD", &mount));
        node.sh(&format!("umount -l {mount}"));
        end_pod(&node, name);
        node.sh(&format!("echo live >>/proc/{}/{file}", holder.pid));
        is_named_until_it_ends(&node, holder);
    }
    a_descriptor_keeps_a_namespace(&node);
    a_volume_that_is_never_staged_is_bound_elsewhere(&node);
}

/// Gives the pod's mount of its volume.
fn run_pod(node: &Node, name: &str) -> String {
    let (cluster, volume) = (node.cluster(), Volume::disk(name));
    cluster.deploy(&[&volume, &Workload::pod(name).mounts(&volume)]);
    format!("{}/mount", csi_directory(&only_pod(cluster, name), name))
}

fn end_pod(node: &Node, name: &str) {
    node.cluster().delete("Pod", name);
    wait_until("the pod and its mounts to go", || {
        node.cluster().pods(name).is_empty() && paths_of(node, name).is_empty()
    });
}

fn verify(node: &Node, via: Via) -> Output {
    node.cluster()
        .unmoor_via(via, &["verify", "n1", "-o", "json"])
}

fn is_named_until_it_ends(node: &Node, holder: Outsider) {
    for output in [scan(node), verify(node, Via::Ssh), verify(node, Via::Pod)] {
        names(
            &output.exits(1),
            "blocker",
            "volume-still-live",
            &[&holder.name()],
        );
    }
    drop(holder);
    wait_until("the node to be clean", || {
        verify(node, Via::Ssh).code == Some(0)
    });
    assert_scans_clean(node);
}

fn a_descriptor_keeps_a_namespace(node: &Node) {
    let mount = run_pod(node, "kept");
    let inside = Outsider::start(
        node,
        "unshare --mount",
        &format!("mount --bind {mount} /mnt"),
    );
    let holder = Outsider::start(node, "", &format!("exec 9</proc/{}/ns/mnt", inside.pid));
    drop(inside);
    end_pod(node, "kept");
    node.sh(&format!(
        "nsenter --mount=/proc/{}/fd/9 sh -c 'mountpoint /mnt && echo live >/mnt/log'",
        holder.pid
    ));
    is_named_until_it_ends(node, holder);
}

fn a_volume_that_is_never_staged_is_bound_elsewhere(node: &Node) {
    let (cluster, volume) = (node.cluster(), Volume::new("direct", Driver::Direct));
    let waits = "trap 'until [ -e /data/stop ]; do sleep 0.2; done; exit 0' TERM; sleep 1d & wait";
    let workload = Workload::deployment("direct", 1)
        .mounts(&volume)
        .script(waits)
        .pod_spec(json!({"terminationGracePeriodSeconds": 120}));
    cluster.deploy(&[&volume, &workload]);
    let pod = only_pod(cluster, "direct");
    let waiver = json!({"accept": [{"rule": "single-node-cluster", "reason": "There is one."}], "timeouts": {"unmount": "15s"}});
    let plan = Plan::new(cluster, "direct", Via::Ssh).with(waiver).write();

    let mut run = cluster.spawn_unmoor(&["drain", "n1", "-f", &plan, "--yes", "-o", "json"]);
    run.runs_until("the pod is evicted", || {
        cluster.pods("direct").iter().any(Pod::is_terminating)
    });
    let mount = format!("{}/mount", csi_directory(&pod, "direct"));
    node.sh(&format!(
        "mkdir /mnt/backup; mount --bind {mount} /mnt/backup; : >/mnt/backup/stop"
    ));
    names(
        &run.wait().exits(4),
        "blocker",
        "volume-mounted",
        &["/mnt/backup"],
    );

    node.sh("umount /mnt/backup");
    cluster
        .unmoor(&["drain", "n1", "-f", &plan, "--yes"])
        .exits(0);
}
