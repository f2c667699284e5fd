//! Whether the host that answered is the Node that was asked for.

use crate::model::cluster::Cluster;
use crate::model::host::Host;
use crate::model::node::Node;

/// Containers share a boot ID and clones share a name, so neither is enough alone.
pub fn check(cluster: &Cluster, node: &Node, host: &Host) -> Result<(), String> {
    let given = host
        .kubelet
        .as_ref()
        .and_then(|kubelet| kubelet.flags.get("hostname-override")?.as_deref());
    let name = given
        .filter(|name| !name.is_empty())
        .unwrap_or(&host.hostname);
    let named = [Some(node.name.as_str()), node.address("Hostname")]
        .into_iter()
        .flatten()
        .any(|own| own.eq_ignore_ascii_case(name));
    // A static pod's UID is left out: it can be the same on every node.
    let has_its_pods = cluster
        .pods_on(&node.name)
        .any(|pod| host.pod_uids.contains(&pod.uid));
    // After a reboot the Node keeps the old boot ID until its kubelet is back.
    let same = if host.boot_id == node.boot_id {
        named || has_its_pods
    } else {
        has_its_pods && host.machine_id == node.machine_id
    };
    if same {
        return Ok(());
    }
    Err(format!(
        "the wrong host answered: it is {name} with boot ID {}, and node {} has boot ID {}",
        host.boot_id, node.name, node.boot_id
    ))
}
