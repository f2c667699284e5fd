//! One check for each clause of the promise. Each gives the breaches that it finds.

use super::census::Census;
use super::fence;
use crate::model::cluster::Cluster;
use crate::model::host::{Device, LoopDevice, Mount};
use crate::model::node::Node;
use crate::model::own_pod::Term;
use crate::model::pod::Pod;
use crate::model::volume::Attachment;

/// One reason why a node is not clean.
#[derive(Debug, PartialEq)]
pub enum Breach<'a> {
    /// The kubelet's table changed while it was read, so lines may be missing.
    TableChanged,
    /// See [`Census::mounted`].
    Mounted,
    /// See [`Census::strays`].
    MountedElsewhere,
    RecordedDiskMounted(&'a Mount),
    /// A process, and the file system that it keeps alive outside every mount table.
    StillLive(u32, Device),
    Mapped(&'a LoopDevice),
    /// The UID of a pod that the API has dropped.
    ContainerRuns(&'a str),
    PodTerminating(&'a Pod),
    PodHasVolume(&'a Pod),
    Attached(&'a Attachment),
    /// An entry of the Node's `volumesInUse` or `volumesAttached`.
    ListedOnNode(&'a str),
    Unfenced(Vec<Term>),
    Uncordoned,
}

pub(super) fn breaches_on_host<'a>(census: &Census<'a>) -> Vec<Breach<'a>> {
    let mut breaches = Vec::new();
    breaches.extend(no_volume_is_mounted(census));
    breaches.extend(no_other_namespace_has_a_volume(census));
    breaches.extend(no_recorded_disk_is_mounted(census));
    breaches.extend(no_file_system_outlives_its_mounts(census));
    breaches.extend(no_volume_is_mapped(census));
    breaches.extend(no_container_outlives_its_pod(census));
    breaches.extend(the_table_was_read_whole(census));
    breaches
}

/// The half of the promise that can be told without the host. Finding none proves nothing.
pub fn breaches_in_api<'a>(cluster: &'a Cluster, node: &'a Node) -> Vec<Breach<'a>> {
    let mut breaches = Vec::new();
    breaches.extend(no_pod_is_terminating(cluster, node));
    breaches.extend(no_pod_has_a_volume(cluster, node));
    breaches.extend(no_volume_is_attached(cluster, node));
    breaches.extend(the_node_lists_no_volume(node));
    breaches.extend(the_fence_stands(cluster, node));
    breaches.extend(the_cordon_stands(node));
    breaches
}

fn no_volume_is_mounted<'a>(census: &Census) -> Option<Breach<'a>> {
    (!census.mounted.is_empty()).then_some(Breach::Mounted)
}

fn no_other_namespace_has_a_volume<'a>(census: &Census) -> Option<Breach<'a>> {
    let has_stray = census.strays.iter().any(|stray| !stray.copy);
    has_stray.then_some(Breach::MountedElsewhere)
}

/// Once the kubelet's own mounts are gone, only the record tells a volume's disk from one of the host's.
fn no_recorded_disk_is_mounted<'a>(census: &Census<'a>) -> Option<Breach<'a>> {
    let disks = census.node.record.disks.as_ref()?;
    if disks.boot_id != census.host.boot_id {
        return None;
    }
    let mut mounts = census.host.tables().flat_map(|table| &table.mounts);
    mounts
        .find(|mount| disks.devices.contains(&mount.device))
        .map(Breach::RecordedDiskMounted)
}

/// Nothing tells any more whether it was a volume, so it counts.
fn no_file_system_outlives_its_mounts<'a>(census: &Census<'a>) -> impl Iterator<Item = Breach<'a>> {
    let uses = census.host.unlisted_in_use.iter();
    uses.map(|&(pid, device)| Breach::StillLive(pid, device))
}

/// The kubelet keeps each raw block volume open with a loop device.
fn no_volume_is_mapped<'a>(census: &Census<'a>) -> impl Iterator<Item = Breach<'a>> {
    census.host.loops.iter().map(Breach::Mapped)
}

fn no_container_outlives_its_pod<'a>(census: &Census<'a>) -> impl Iterator<Item = Breach<'a>> {
    census
        .forgotten_pods()
        .into_iter()
        .map(Breach::ContainerRuns)
}

fn the_table_was_read_whole<'a>(census: &Census) -> Option<Breach<'a>> {
    (!census.host.steady).then_some(Breach::TableChanged)
}

fn no_pod_is_terminating<'a>(
    cluster: &'a Cluster,
    node: &Node,
) -> impl Iterator<Item = Breach<'a>> {
    let pods = cluster.pods_on(&node.name);
    pods.filter(|pod| pod.is_terminating())
        .map(Breach::PodTerminating)
}

/// Such a pod may mount its volume at any moment.
fn no_pod_has_a_volume<'a>(cluster: &'a Cluster, node: &Node) -> impl Iterator<Item = Breach<'a>> {
    let pods = cluster.pods_on(&node.name);
    pods.filter(|pod| pod.is_live() && pod.has_counted_volume())
        .map(Breach::PodHasVolume)
}

fn no_volume_is_attached<'a>(
    cluster: &'a Cluster,
    node: &Node,
) -> impl Iterator<Item = Breach<'a>> {
    cluster.attachments.of(&node.name).map(Breach::Attached)
}

/// In-tree plugins attach with no VolumeAttachment.
fn the_node_lists_no_volume(node: &Node) -> impl Iterator<Item = Breach<'_>> {
    let listed = node.volumes_in_use.iter().chain(&node.volumes_attached);
    listed.map(|name| Breach::ListedOnNode(name))
}

/// A node that someone else drained needs no fence unless a DaemonSet could bring a volume back.
fn the_fence_stands<'a>(cluster: &Cluster, node: &Node) -> Option<Breach<'a>> {
    let mut missing = fence::missing_terms(cluster, node);
    missing.retain(|term| node.is_held() || term.daemon_set.is_some());
    (!missing.is_empty()).then_some(Breach::Unfenced(missing))
}

fn the_cordon_stands<'a>(node: &Node) -> Option<Breach<'a>> {
    (node.is_held() && !node.cordoned).then_some(Breach::Uncordoned)
}
