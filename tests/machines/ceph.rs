//! A volume that the kubelet's own RBD plugin mounted before CSI migration, on real Ceph and the kernel's RBD.

use unmoor_lab::prelude::*;

use crate::guest::GUEST;
use crate::harm::{
    assert_rbd_mounted, assert_scans_clean, assert_signed, brief, exists, names, only_pod,
    paths_of, repair, scan, sign,
};

pub fn scenarios() -> Vec<Scenario> {
    scenarios![a_mount_from_before_migration_is_found_and_repaired]
}

const MIGRATE: &str = "CSIMigrationRBD=true";
/// The workload and its image.
const DB: &str = "db";

fn a_mount_from_before_migration_is_found_and_repaired() {
    let cluster = ClusterSpec::new("1.24.3")
        .gates(MIGRATE)
        .node(NodeSpec::new("1.23.6").vm())
        .ceph()
        .start();
    let node = cluster.node(GUEST);
    let volume = cluster.ceph_volume(DB);
    let workload = |replicas| brief(Workload::stateful_set(DB, replicas)).mounts(&volume);
    cluster.deploy(&[&volume, &workload(1)]);
    sign(&cluster, DB);
    assert_rbd_mounted(&node, DB, false);
    assert_eq!(cluster.ceph_watchers(DB), 1);
    assert_scans_clean(&node);

    let stuck = only_pod(&cluster, DB);
    node.set_kubelet("1.24.3", MIGRATE);
    let has = |part| paths_of(&node, DB).iter().any(|path| path.contains(part));
    wait_until("the mount by CSI", || has("kubernetes.io~csi"));
    cluster.apply(&[&workload(0)]);
    wait_until("the kubelet to undo only that", || {
        !has("kubernetes.io~csi")
    });
    cluster.clear_records();

    let report = scan(&node).exits(1);
    let in_pod = format!("{}/volumes/kubernetes.io~rbd/{DB}", stuck.uid);
    for path in [in_pod.as_str(), "kubernetes.io/rbd/mounts/"] {
        names(&report, "blocker", "pre-migration-mount", &[path, "pv/db"]);
    }
    assert!(
        exists(&cluster, &stuck) && has("kubernetes.io~rbd"),
        "the damage ended by itself"
    );

    repair(&node, &["--yes"]).exits(0).finds("mended");

    assert!(!exists(&cluster, &stuck));
    assert_eq!(node.mounts(), []);
    assert_eq!(cluster.ceph_watchers(DB), 0, "no other node could take it");
    cluster.deploy(&[&workload(1)]);
    assert_signed(&cluster, DB);
    assert_rbd_mounted(&node, DB, true);
    assert_scans_clean(&node);
    cluster.truth().assert_harmless();
    assert!(cluster.truth().kubelet_starts(GUEST).is_empty());
    cluster.assert_nothing_left();
}
