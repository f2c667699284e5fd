//! Keeps our own evictions from doing harm: anchors against a force detach, holds against one disk on two nodes.

use std::collections::BTreeMap;

use super::{Action, OwnPod, Situation};
use crate::model::finding::ObjectRef;
use crate::model::pod::{Pod, Role};
use crate::model::record::Record;
use crate::rules::fence;
use crate::rules::inventory::{Stale, VolumeMount};
use crate::rules::scene::Scene;
use crate::rules::volumes::{self, Volume};

/// An unmount that takes this long counts as stuck. The controller manager waits six minutes.
const STUCK_SECONDS: i64 = 30;

/// The attached volumes that are mounted with no container left, so that the controller's clock runs.
pub(super) fn on_the_clock<'a>(
    scene: &'a Scene<'a>,
) -> BTreeMap<&'a str, (Volume<'a>, Vec<&'a VolumeMount<'a>>)> {
    let mut volumes: BTreeMap<&str, (Volume, Vec<&VolumeMount>)> = BTreeMap::new();
    for (mount, volume) in scene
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
            && volume.attaches(scene.cluster)
            && volume.is_attached(scene.cluster, scene.node)
    });
    volumes
}

pub(super) fn stuck<'a>(situation: Situation<'a>) -> Vec<Volume<'a>> {
    let is_stuck = |mount: &&VolumeMount| {
        !mount.holders.is_empty()
            || situation.recent.idle_seconds(mount.path().as_str()) >= STUCK_SECONDS
    };
    on_the_clock(situation.scene)
        .into_values()
        .filter(|(_, mounts)| mounts.iter().any(is_stuck))
        .map(|(volume, _)| volume)
        .collect()
}

fn is_held_by(scene: &Scene, role: Role, volume: &str) -> bool {
    scene
        .own_pods(role)
        .any(|pod| pod.is_live() && pod.holds.iter().any(|held| held == volume))
}

/// None if it has an anchor, or cannot have one.
pub(super) fn anchor(scene: &Scene, volume: Volume) -> Option<Action> {
    let claim = volume
        .persistent?
        .claim
        .clone()
        .filter(|(namespace, name)| scene.cluster.claims.get(namespace, name).is_some())?;
    // An anchor for a volume that is detached already would attach it again.
    let detached = volume.driver(scene.cluster, scene.node).is_some()
        && !volume.has_attachment(scene.cluster, scene.node);
    let pod = OwnPod {
        holds: vec![volume.name.to_owned()],
        claim: Some(claim),
        ..OwnPod::new(Role::Anchor, scene.node, volume.name)
    };
    (!detached && !is_held_by(scene, Role::Anchor, volume.name) && fence::free_slots(scene, 0) > 0)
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

pub fn parting(scene: &Scene) -> Parting {
    let is_leaving = |volume: &Volume| {
        volume.attaches(scene.cluster)
            && volume.is_attached(scene.cluster, scene.node)
            && !scene.users_of(volume.name).any(Pod::is_live)
    };
    let leaving = || {
        scene
            .mounts()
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
    let is_anchored = |volume: &Volume| is_held_by(scene, Role::Anchor, volume.name);
    let in_flight =
        leaving().any(|(_, volume)| !volumes.contains_key(volume.name) && !is_anchored(&volume));
    volumes.extend(
        on_the_clock(scene)
            .into_iter()
            .map(|(name, (volume, _))| (name, volume)),
    );

    // A hold whose pod was not evicted would keep its workload from being scheduled anywhere.
    let is_unused = |hold: &&Pod| {
        hold.holds
            .iter()
            .all(|name| scene.users_of(name).any(Pod::is_live))
    };
    let actions = scene
        .own_pods(Role::Hold)
        .filter(is_unused)
        .map(|hold| Action::Remove(hold.into()))
        .collect();
    let mut parting = Parting {
        in_flight,
        actions,
        exposed: Vec::new(),
    };
    for volume in volumes.into_values().filter(|volume| !is_anchored(volume)) {
        match anchor(scene, volume) {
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
    let Situation { scene, .. } = situation;
    let has_two_names = |volume: &Volume| {
        let Some(plugin) = volume.plugin().filter(|_| volume.attaches(scene.cluster)) else {
            return false;
        };
        let here = volumes::is_migrated(scene.cluster, scene.node, plugin);
        record.migrating.contains(&volume.object())
            || scene
                .mounts()
                .iter()
                .any(|mount| mount.is_volume(volume.name) && mount.stale.is_some())
            || scene
                .cluster
                .nodes
                .values()
                .any(|node| volumes::is_migrated(scene.cluster, node, plugin) != here)
    };
    let holds: Vec<String> = scene
        .volumes_of(pod)
        .filter(has_two_names)
        .map(|volume| volume.name.to_owned())
        .collect();
    let hold = OwnPod {
        holds,
        terms: vec![fence::replacement_term(pod)],
        ..OwnPod::new(Role::Hold, scene.node, &pod.uid)
    };
    // A DaemonSet pod is replaced on its own node, which the fence holds.
    let replaced = pod.is_live() && pod.owner.is_some() && !pod.is_owned_by("DaemonSet");
    let stands = scene
        .own_pods(Role::Hold)
        .any(|own| own.name == hold.name && own.is_live());
    (replaced && !hold.holds.is_empty() && !stands).then_some(hold)
}

/// Anchors and holds whose volumes this node has let go, or uses again. `releasing` also ends a hold whose pod was never evicted.
pub(super) fn needless<'a>(situation: Situation<'a>, releasing: bool) -> Vec<&'a Pod> {
    let Situation { scene, .. } = situation;
    let seen_whole = scene.inventory.as_ref().is_some_and(|inventory| {
        inventory.host.steady && inventory.strays.iter().all(|stray| stray.copy)
    });
    // A mount whose volume is unknown could be any volume's.
    let unmounted = |name: &str| {
        seen_whole
            && scene
                .mounts()
                .iter()
                .all(|mount| mount.volume.is_some() && !mount.is_volume(name))
    };
    let used = |name: &str| scene.users_of(name).any(Pod::is_live);
    let detached = |name: &str| match scene.cluster.volumes.get(name) {
        Some(volume) => !Volume::from(volume).is_attached(scene.cluster, scene.node),
        None => scene.node.volumes_attached.is_empty(),
    };
    let is_needless = |pod: &&Pod| match pod.role() {
        Some(Role::Anchor | Role::Hold) if !pod.is_live() => true,
        Some(Role::Anchor) => pod
            .holds
            .iter()
            .all(|name| unmounted(name) || (releasing && used(name))),
        Some(Role::Hold) => pod.holds.iter().all(|name| {
            (releasing && used(name))
                || (scene.users_of(name).next().is_none() && unmounted(name) && detached(name))
        }),
        _ => false,
    };
    scene.pods().filter(is_needless).collect()
}
