//! The promise: the only way to a [`Clean`], and so the only way to an `upgrade` step.

use std::collections::HashSet;

use super::inventory::Inventory;
use super::scene::Scene;
use super::{damage, fence};
use crate::model::event::Evidence;
use crate::model::finding::{Finding, ObjectRef};
use crate::model::pod::Role;
use crate::model::record::Record;
use crate::model::rule::Rule;
use crate::model::text::{quote, some_of};
use crate::upstream::paths::Place;

/// Proof that a node was clean when it was last looked at.
#[derive(Debug, PartialEq, Eq)]
pub struct Clean {
    evidence: Evidence,
    uncounted: Vec<String>,
    warnings: Vec<Finding>,
}

impl Clean {
    pub fn evidence(&self) -> &Evidence {
        &self.evidence
    }

    /// What was seen that is worth knowing and does not break the promise.
    pub fn warnings(&self) -> &[Finding] {
        &self.warnings
    }

    /// The pod volumes that the node's own check must let through.
    pub fn uncounted(&self) -> &[String] {
        &self.uncounted
    }
}

/// The proof, or at least one blocker.
pub fn prove(scene: &Scene, record: Option<&Record>) -> Result<Clean, Vec<Finding>> {
    let mut found = scene
        .inventory
        .as_ref()
        .map_or_else(Vec::new, |inventory| on_the_host(scene, inventory, record));
    found.extend(in_the_api(scene, &found));
    found.extend(unfenced(scene, record));
    let Some(inventory) = scene.inventory.as_ref().filter(|_| found.is_empty()) else {
        found.extend(scene.inventory.is_none().then(|| scene.unreachable()));
        return Err(found
            .into_iter()
            .map(|finding| finding.on(&scene.node.name))
            .collect());
    };
    let host = inventory.host;
    let evidence = Evidence {
        boot_id: host.boot_id.clone(),
        kubelet_root: host.root.to_string(),
        mount_namespaces: host.tables().count(),
        mounts: host.tables().map(|table| table.mounts.len()).sum(),
        processes: host.processes.len(),
        pods: scene.pods().count(),
        fences: scene
            .own_pods(Role::Fence)
            .map(|fence| fence.object().to_string())
            .collect(),
    };
    Ok(Clean {
        evidence,
        warnings: damage::idle_mappings(inventory).collect(),
        uncounted: inventory
            .uncounted
            .iter()
            .map(|&key| key.to_owned())
            .collect(),
    })
}

fn drain_command(scene: &Scene) -> String {
    format!("unmoor drain {}", quote(&scene.node.name))
}

fn on_the_host(scene: &Scene, inventory: &Inventory, record: Option<&Record>) -> Vec<Finding> {
    let host = inventory.host;
    let mut found: Vec<Finding> = inventory
        .mounts
        .iter()
        .filter_map(|mount| damage::busy(inventory, mount))
        .collect();
    found.extend(inventory.mounts.iter().map(|mount| {
        let state = match mount.at.place {
            Place::Pod { .. } | Place::SubPath { .. } => "mounted",
            Place::Block { uid: Some(_), .. } => "mapped",
            _ => "staged",
        };
        let finding = Finding::new(
            Rule::VolumeMounted,
            format!("{} still {state}", mount.label()),
        );
        finding
            .about(mount.object())
            .at(mount.path())
            .remedy(drain_command(scene))
    }));
    found.extend(
        damage::strays(inventory)
            .into_iter()
            .map(|damage| damage.finding)
            .filter(Finding::is_blocker),
    );
    found.extend(damage::leaked_loops(inventory));
    if found.is_empty() {
        found.extend(host.loops.iter().map(|device| {
            Finding::new(
                Rule::VolumeMounted,
                format!("/dev/{} is still backed by a pod's file", device.name),
            )
            .at(&device.backing)
            .remedy(format!(
                "If no process has it open, on the node: losetup -d /dev/{}",
                device.name
            ))
        }));
        // Once the kubelet's own mounts are gone, only the record tells a volume from one of the host's disks.
        let disks = record
            .and_then(|record| record.disks.as_ref())
            .filter(|disks| disks.boot_id == host.boot_id);
        let mounts = host.tables().flat_map(|table| &table.mounts);
        found.extend(
            mounts
                .filter(|mount| disks.is_some_and(|disks| disks.devices.contains(&mount.device)))
                .take(1)
                .map(|mount| {
                    Finding::new(
                        Rule::VolumeMounted,
                        format!("a volume's disk is still mounted at {}", mount.point),
                    )
                    .at(&mount.point)
                    .remedy(format!("On the node: umount {}", mount.point.pasteable()))
                }),
        );
    }
    found.extend(inventory.forgotten_pods().into_iter().filter_map(|uid| {
        let pid = *host
            .processes
            .keys()
            .find(|&&pid| host.pod_of(pid) == Some(uid))?;
        let finding = Finding::new(
            Rule::PodTerminating,
            format!("{} still runs", inventory.describe_process(Some(pid))),
        );
        Some(finding.remedy(format!(
            "Wait for the kubelet, or on the node: crictl pods --label io.kubernetes.pod.uid={uid}"
        )))
    }));
    if !host.steady {
        found.push(
            Finding::new(
                Rule::HostUnreachable,
                "the mount table changed while it was read",
            )
            .remedy("Try again."),
        );
    }
    found
}

fn in_the_api(scene: &Scene, on_host: &[Finding]) -> Vec<Finding> {
    let (cluster, node) = (scene.cluster, scene.node);
    let mut found = Vec::new();
    for pod in scene.pods() {
        let finding = if pod.is_terminating() {
            let remedy = format!(
                "Wait for it. If it stays: unmoor scan {}",
                quote(&node.name)
            );
            Finding::new(
                Rule::PodTerminating,
                format!("{} still terminating", pod.object()),
            )
            .remedy(remedy)
        } else if pod.has_counted_volume() && !pod.is_finished() {
            Finding::new(
                Rule::VolumeMounted,
                format!("{} has a counted volume", pod.object()),
            )
            .remedy(drain_command(scene))
        } else {
            continue;
        };
        found.push(finding.about(pod.object()));
    }
    let remedy = if on_host.is_empty() {
        "Wait for the detach. If it does not come, read the CSI attacher's log.".into()
    } else {
        drain_command(scene)
    };
    let attached = |name: &str, object: ObjectRef| {
        Finding::new(Rule::VolumeAttached, format!("{name} still attached"))
            .about(object)
            .remedy(&remedy)
    };
    let mut named: HashSet<&String> = HashSet::new();
    let listed = || node.volumes_in_use.iter().chain(&node.volumes_attached);
    for attachment in cluster.attachments.of(&node.name) {
        let volume = cluster
            .volumes
            .get(&attachment.volume)
            .map(super::volumes::Volume::from);
        let object = volume.map_or_else(
            || ObjectRef::new("VolumeAttachment", "", &attachment.name),
            |volume| volume.object(),
        );
        let mut finding = attached(&object.to_string(), object.clone());
        finding.message.extend(
            attachment
                .detach_error
                .iter()
                .map(|error| format!(": {error}")),
        );
        found.push(finding);
        named.extend(listed().filter(|name| volume.is_some_and(|volume| volume.is_named_by(name))));
    }
    found.extend(
        listed()
            .filter(|name| named.insert(name))
            .map(|name| attached(name, node.object())),
    );
    found
}

/// A node that someone else drained needs no fence unless a DaemonSet could bring a volume back.
fn unfenced(scene: &Scene, record: Option<&Record>) -> Option<Finding> {
    let missing = fence::missing_terms(scene);
    let returning: Vec<&ObjectRef> = missing
        .iter()
        .filter_map(|term| term.daemon_set.as_ref())
        .collect();
    let message = if !returning.is_empty() {
        format!("no fence keeps {} off the node", some_of(returning))
    } else if record.is_some() && !missing.is_empty() {
        "the fence is gone".into()
    } else if record.is_some() && !scene.node.cordoned {
        "the node has been uncordoned".into()
    } else {
        return None;
    };
    Some(
        Finding::new(Rule::FenceMissing, message)
            .about(scene.node.object())
            .remedy(drain_command(scene)),
    )
}
