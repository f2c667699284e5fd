//! The objects that install the drivers.

use serde_json::{Value, json};

use super::Driver;
use crate::cluster::{KubeletRoot, NodeSpec};
use crate::image::IMAGE;

/// Marks the nodes that need the plugin with other host paths.
pub const MOVED_ROOT_LABEL: &str = "lab.test/moved-root";

pub fn manifests(nodes: &[NodeSpec]) -> Vec<Value> {
    let mut objects: Vec<_> = Driver::ALL
        .into_iter()
        .flat_map(|driver| [csi_driver(driver), class(driver)])
        .collect();
    objects.push(plugin("csi-node", KubeletRoot::Standard, "DoesNotExist"));
    if nodes.iter().any(|node| node.root == KubeletRoot::Moved) {
        objects.push(plugin("csi-node-moved", KubeletRoot::Moved, "Exists"));
    }
    objects
}

fn csi_driver(driver: Driver) -> Value {
    let lifecycle = if driver == Driver::Inline {
        "Ephemeral"
    } else {
        "Persistent"
    };
    json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "CSIDriver",
        "metadata": {"name": driver.name()},
        "spec": {"attachRequired": driver.attaches(), "volumeLifecycleModes": [lifecycle]},
    })
}

fn class(driver: Driver) -> Value {
    json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": driver.name()},
        "provisioner": driver.name(),
    })
}

fn plugin(name: &str, root: KubeletRoot, moved_label: &str) -> Value {
    let root = root.flag_value();
    // The program is the node's, not the image's. The shell stays behind, so that the container's mount namespace
    // lives on with its view of every volume, as a real plugin's does.
    let script = format!("nsenter -t 1 -m -- /usr/local/libexec/lab internal csi {root} & wait");
    let pod = json!({
        "priorityClassName": "system-node-critical",
        "hostPID": true,
        "hostNetwork": true,
        "automountServiceAccountToken": false,
        "terminationGracePeriodSeconds": 1,
        "tolerations": [{"operator": "Exists"}],
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {
            "nodeSelectorTerms": [{"matchExpressions": [{"key": MOVED_ROOT_LABEL, "operator": moved_label}]}],
        }}},
        "containers": [{
            "name": "plugin",
            "image": IMAGE,
            "securityContext": {"privileged": true},
            "command": ["sh", "-c", script],
            "volumeMounts": [
                {"name": "kubelet", "mountPath": root, "mountPropagation": "Bidirectional"},
                {"name": "registry", "mountPath": "/registration"},
            ],
        }],
        "volumes": [
            {"name": "kubelet", "hostPath": {"path": root}},
            {"name": "registry", "hostPath": {"path": format!("{root}/plugins_registry")}},
        ],
    });
    let labels = json!({"app": "csi-node", "daemonset": name});
    json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": name, "namespace": "kube-system"},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    })
}
