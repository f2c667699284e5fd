//! Today's practice, and what it leaves on a node that goes from 1.23 to 1.24.

use crate::cluster::Node;

/// Where kubelets before 1.24 stage CSI volumes.
pub const LEGACY_STAGING: &str = "/var/lib/kubelet/plugins/kubernetes.io/csi/pv";

/// What a kubelet logs when it finds a volume staged twice.
pub const REFUSAL: &str = "is still mounted by other references";

#[track_caller]
pub fn upgrade_after_kubectl_drain(node: &Node, version: &str) {
    node.cluster()
        .kubectl(&["drain", &node.name, "--ignore-daemonsets", "--force"]);
    node.set_kubelet(version, "");
    node.set_cordoned(false);
}

/// The paths at which a disk is staged.
#[track_caller]
pub fn staging_mounts(node: &Node, disk: &str) -> Vec<String> {
    let mounts = node.mounts().into_iter();
    mounts
        .filter(|mount| mount.disk == disk && mount.path.ends_with("/globalmount"))
        .map(|mount| mount.path)
        .collect()
}
