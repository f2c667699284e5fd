//! Anchors keep the controller manager from detaching a disk that one of our evictions has left mounted.

use std::collections::BTreeMap;

use super::memory::Memory;
use crate::model::own_pod::OwnPod;
use crate::model::pod::Role;
use crate::rules::fencing;
use crate::upstream::volumes::Volume;
use crate::view::NodeView;
use crate::view::inventory::VolumeMount;

/// An unmount that takes this long counts as stuck. The controller manager waits six minutes.
const STUCK_SECONDS: i64 = 30;

/// The attached volumes that are mounted with no container left, so that the controller's clock runs.
pub(super) fn on_the_clock<'a>(
    view: &'a NodeView<'a>,
) -> BTreeMap<&'a str, (Volume<'a>, Vec<&'a VolumeMount<'a>>)> {
    let mut volumes: BTreeMap<&str, (Volume, Vec<&VolumeMount>)> = BTreeMap::new();
    for (mount, volume) in view
        .mounts()
        .iter()
        .filter_map(|mount| Some((mount, mount.volume?)))
    {
        volumes
            .entry(volume.name)
            .or_insert((volume, Vec::new()))
            .1
            .push(mount);
    }
    volumes.retain(|_, (volume, mounts)| {
        mounts.iter().all(|mount| !mount.in_use)
            && volume.attaches(view.cluster)
            && volume.is_attached(view.cluster, view.node)
    });
    volumes
}

pub(super) fn stuck<'a>(view: &'a NodeView<'a>, memory: &Memory) -> Vec<Volume<'a>> {
    let is_stuck = |mount: &&VolumeMount| {
        !mount.holders.is_empty() || memory.idle_seconds(mount.path().as_str()) >= STUCK_SECONDS
    };
    on_the_clock(view)
        .into_values()
        .filter(|(_, mounts)| mounts.iter().any(is_stuck))
        .map(|(volume, _)| volume)
        .collect()
}

pub(super) fn is_anchored(view: &NodeView, volume: &Volume) -> bool {
    let mut anchors = view.own_pods(Role::Anchor).filter(|pod| pod.is_live());
    anchors.any(|pod| pod.covers.iter().any(|name| name == volume.name))
}

/// None if it has an anchor, or cannot have one.
pub(super) fn missing_anchor(view: &NodeView, volume: Volume) -> Option<OwnPod> {
    let (namespace, claim) = volume.persistent?.claim.clone()?;
    view.cluster.claims.get(&namespace, &claim)?;
    // An anchor for a volume that is detached already would attach it again.
    let is_detached = volume.driver(view.cluster, view.node).is_some()
        && !volume.has_attachment(view.cluster, view.node);
    if is_detached || is_anchored(view, &volume) || fencing::free_slots(view, 0) == 0 {
        return None;
    }
    Some(OwnPod {
        covers: vec![volume.name.to_owned()],
        claim: Some((namespace, claim)),
        ..OwnPod::new(Role::Anchor, view.node, volume.name)
    })
}
