//! Keeps our own evictions from doing harm: anchors against a force detach, holds against one disk on two nodes.

use std::collections::BTreeMap;

use super::{Action, OwnPod, Situation};
use crate::model::finding::ObjectRef;
use crate::model::pod::{Pod, Role};
use crate::model::record::Record;
use crate::rules::fencing;
use crate::upstream::volumes::{self, Volume};
use crate::view::NodeView;
use crate::view::inventory::{Stale, VolumeMount};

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

pub(super) fn stuck<'a>(situation: Situation<'a>) -> Vec<Volume<'a>> {
    let is_stuck = |mount: &&VolumeMount| {
        !mount.holders.is_empty()
            || situation.recent.idle_seconds(mount.path().as_str()) >= STUCK_SECONDS
    };
    on_the_clock(situation.view)
        .into_values()
        .filter(|(_, mounts)| mounts.iter().any(is_stuck))
        .map(|(volume, _)| volume)
        .collect()
}

fn is_held_by(view: &NodeView, role: Role, volume: &str) -> bool {
    view.own_pods(role)
        .any(|pod| pod.is_live() && pod.covers.iter().any(|held| held == volume))
}

/// None if it has an anchor, or cannot have one.
pub(super) fn anchor(view: &NodeView, volume: Volume) -> Option<Action> {
    let claim = volume
        .persistent?
        .claim
        .clone()
        .filter(|(namespace, name)| view.cluster.claims.get(namespace, name).is_some())?;
    // An anchor for a volume that is detached already would attach it again.
    let detached = volume.driver(view.cluster, view.node).is_some()
        && !volume.has_attachment(view.cluster, view.node);
    let pod = OwnPod {
        covers: vec![volume.name.to_owned()],
        claim: Some(claim),
        ..OwnPod::new(Role::Anchor, view.node, volume.name)
    };
    (!detached && !is_held_by(view, Role::Anchor, volume.name) && fencing::free_slots(view, 0) > 0)
        .then_some(Action::Create(pod))
}

/// What to do before leaving a node in mid-drain.
pub struct Parting {
    /// Some volume may still unmount by itself in a moment.
    pub in_flight: bool,
    pub actions: Vec<Action>,
    /// Volumes that need an anchor and cannot have one.
    pub exposed: Vec<ObjectRef>,
}

pub fn parting(view: &NodeView) -> Parting {
    let is_leaving = |volume: &Volume| {
        volume.attaches(view.cluster)
            && volume.is_attached(view.cluster, view.node)
            && !view.users_of(volume.name).any(Pod::is_live)
    };
    let leaving = || {
        view.mounts()
            .iter()
            .filter_map(|mount| Some((mount, mount.volume.filter(is_leaving)?)))
    };
    // These stick for certain, even if their pods' containers have yet to stop.
    let will_stick = |mount: &VolumeMount| {
        !mount.holders.is_empty()
            || matches!(mount.stale, Some(Stale::Legacy | Stale::PreMigration))
    };
    let mut volumes: BTreeMap<&str, Volume> = leaving()
        .filter(|(mount, _)| will_stick(mount))
        .map(|(_, volume)| (volume.name, volume))
        .collect();
    let is_anchored = |volume: &Volume| is_held_by(view, Role::Anchor, volume.name);
    let in_flight =
        leaving().any(|(_, volume)| !volumes.contains_key(volume.name) && !is_anchored(&volume));
    volumes.extend(
        on_the_clock(view)
            .into_iter()
            .map(|(name, (volume, _))| (name, volume)),
    );

    // A hold whose pod was not evicted would keep its workload from being scheduled anywhere.
    let is_unused = |hold: &&Pod| {
        hold.covers
            .iter()
            .all(|name| view.users_of(name).any(Pod::is_live))
    };
    let actions = view
        .own_pods(Role::Interlock)
        .filter(is_unused)
        .map(|hold| Action::Remove(hold.into()))
        .collect();
    let mut parting = Parting {
        in_flight,
        actions,
        exposed: Vec::new(),
    };
    for volume in volumes.into_values().filter(|volume| !is_anchored(volume)) {
        match anchor(view, volume) {
            Some(action) => parting.actions.push(action),
            None => parting.exposed.push(volume.object()),
        }
    }
    parting
}

/// The pod that must stand before `pod` is evicted: between a migrated and an unmigrated node, Kubernetes does not
/// know that two names are one disk.
pub(super) fn missing_hold<'a>(
    situation: Situation<'a>,
    record: &Record,
    pod: &'a Pod,
) -> Option<OwnPod> {
    let Situation { view, .. } = situation;
    let has_two_names = |volume: &Volume| {
        let Some(plugin) = volume.plugin().filter(|_| volume.attaches(view.cluster)) else {
            return false;
        };
        let here = volumes::is_migrated(view.cluster, view.node, plugin);
        record.migrating.contains(&volume.object())
            || view
                .mounts()
                .iter()
                .any(|mount| mount.is_volume(volume.name) && mount.stale.is_some())
            || view
                .cluster
                .nodes
                .values()
                .any(|node| volumes::is_migrated(view.cluster, node, plugin) != here)
    };
    let covers: Vec<String> = view
        .volumes_of(pod)
        .filter(has_two_names)
        .map(|volume| volume.name.to_owned())
        .collect();
    let hold = OwnPod {
        covers,
        terms: vec![fencing::replacement_term(pod)],
        ..OwnPod::new(Role::Interlock, view.node, &pod.uid)
    };
    // A DaemonSet pod is replaced on its own node, which the fence holds.
    let replaced = pod.is_live() && pod.owner.is_some() && !pod.is_owned_by("DaemonSet");
    let stands = view
        .own_pods(Role::Interlock)
        .any(|own| own.name == hold.name && own.is_live());
    (replaced && !hold.covers.is_empty() && !stands).then_some(hold)
}

/// Anchors and holds whose volumes this node has let go, or uses again. `releasing` also ends a hold whose pod was never evicted.
pub(super) fn needless<'a>(situation: Situation<'a>, releasing: bool) -> Vec<&'a Pod> {
    let Situation { view, .. } = situation;
    let seen_whole = view.inventory.as_ref().is_some_and(|inventory| {
        inventory.host.steady && inventory.strays.iter().all(|stray| stray.copy)
    });
    // A mount whose volume is unknown could be any volume's.
    let unmounted = |name: &str| {
        seen_whole
            && view
                .mounts()
                .iter()
                .all(|mount| mount.volume.is_some() && !mount.is_volume(name))
    };
    let used = |name: &str| view.users_of(name).any(Pod::is_live);
    let detached = |name: &str| match view.cluster.volumes.get(name) {
        Some(volume) => !Volume::from(volume).is_attached(view.cluster, view.node),
        None => view.node.volumes_attached.is_empty(),
    };
    let is_needless = |pod: &&Pod| match pod.role() {
        Some(Role::Anchor | Role::Interlock) if !pod.is_live() => true,
        Some(Role::Anchor) => pod
            .covers
            .iter()
            .all(|name| unmounted(name) || (releasing && used(name))),
        Some(Role::Interlock) => pod.covers.iter().all(|name| {
            (releasing && used(name))
                || (view.users_of(name).next().is_none() && unmounted(name) && detached(name))
        }),
        _ => false,
    };
    view.pods().filter(is_needless).collect()
}
