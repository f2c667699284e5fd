//! What the change does to in-tree volumes: plugins that go, and migration that flips.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use super::Transition;
use crate::model::cluster::Cluster;
use crate::model::finding::{Finding, ObjectRef};
use crate::model::node::affinity_allows;
use crate::model::rule::{Reason, Rule};
use crate::model::text::some_of;
use crate::model::version::Version;
use crate::model::volume::VolumeKind;
use crate::upstream::gates;
use crate::upstream::migration::{self, Plugin, UMBRELLA_GATE};
use crate::upstream::releases::{GIT_REPO_OFF, volume_type_removed_in};

/// The PersistentVolumes, and pods with inline volumes, that are in use on a node, by their volume's field.
type InUse<'a> = BTreeMap<&'a str, Vec<ObjectRef>>;

const MOVE_THE_DATA: &str = "Move the data to a volume of a CSI driver before this upgrade.";

pub(super) fn check(change: &Transition) -> Vec<Finding> {
    let in_use = in_use(change);
    let mut findings: Vec<Finding> = in_use
        .iter()
        .flat_map(|(field, users)| removed_type(change, field, users))
        .collect();
    findings.extend(removed_elsewhere(change, &in_use));
    let in_cluster = LazyCell::new(|| in_tree_fields(change.cluster));
    // Where the plugin goes together with its migration, `removed-volume-type` says it all.
    for (plugin, on) in change
        .flips()
        .into_iter()
        .filter(|(plugin, _)| plugin.can_migrate(change.to))
    {
        let here = in_use.get(plugin.field).map_or(&[][..], Vec::as_slice);
        // A volume that is elsewhere now may come here once the node is back.
        let used = !here.is_empty() || in_cluster.contains(plugin.field);
        if used {
            findings.push(flip(plugin, on, here));
            if on {
                findings.extend(driver_missing(change, plugin, here));
            }
        }
        if used || is_asked_for(change, plugin) {
            findings.extend(order(change.cluster, change.server, plugin, on));
        }
    }
    findings
}

/// A pass over every PersistentVolume, so it is made only for a node where something flips.
fn in_tree_fields(cluster: &Cluster) -> BTreeSet<&str> {
    let mut fields = BTreeSet::new();
    fields.extend(
        cluster
            .volumes
            .values()
            .map(|volume| volume.source.field.as_str())
            .filter(|&field| field != "csi"),
    );
    fields
}

fn in_use<'a>(change: &Transition<'a>) -> InUse<'a> {
    let mut in_use = InUse::new();
    for pod in change
        .cluster
        .pods_on(&change.node.name)
        .filter(|pod| !pod.is_finished())
    {
        for volume in &pod.volumes {
            let (field, user) = match &volume.kind {
                VolumeKind::GitRepo => ("gitRepo", pod.object()),
                VolumeKind::Inline(source) => (source.field.as_str(), pod.object()),
                VolumeKind::Claim(claim) => {
                    match change.cluster.volume_of_claim(&pod.namespace, claim) {
                        Some(volume) => (
                            volume.source.field.as_str(),
                            ObjectRef::new("PersistentVolume", "", &volume.name),
                        ),
                        None => continue,
                    }
                }
                _ => continue,
            };
            in_use.entry(field).or_default().push(user);
        }
    }
    for users in in_use.values_mut() {
        users.sort();
        users.dedup();
    }
    in_use
}

fn removed_type(change: &Transition, field: &str, users: &[ObjectRef]) -> Vec<Finding> {
    let unregistered = migration::by_field(field).filter(|plugin| {
        change.gates.get(plugin.unregister_gate) == Some(&true)
            && !plugin.is_migrated(change.to, &change.gates)
    });
    let (message, remedy) = if let Some(minor) =
        volume_type_removed_in(field).filter(|&minor| change.crosses(minor))
    {
        (removal(field, minor), MOVE_THE_DATA.to_owned())
    } else if field == "gitRepo" && loses_git_repo(change) {
        let (off, gone) = GIT_REPO_OFF;
        (
            format!("gitRepo volumes are off by default from 1.{off}, and for good from 1.{gone}"),
            format!(
                "Clone into an emptyDir with an init container. Before 1.{gone}, `GitRepoVolumeDriver: true` in target.featureGates keeps them."
            ),
        )
    } else if let Some(Plugin {
        unregister_gate, ..
    }) = unregistered
    {
        (
            format!(
                "{field} volumes cannot be mounted with {unregister_gate} on and their migration off"
            ),
            format!("Put `{unregister_gate}: null` in target.featureGates."),
        )
    } else {
        return Vec::new();
    };
    let finding = Finding::new(Rule::RemovedVolumeType, message).remedy(remedy);
    users
        .iter()
        .map(|user| finding.clone().about(user.clone()))
        .collect()
}

/// A claim whose pod is on another node, or does not run just now, may need this node later.
fn removed_elsewhere(change: &Transition, in_use: &InUse) -> Vec<Finding> {
    if change.from.minor == change.to.minor {
        return Vec::new();
    }
    let mut lost: BTreeMap<(&str, u32), BTreeSet<ObjectRef>> = BTreeMap::new();
    for volume in change.cluster.volumes.values() {
        let field = volume.source.field.as_str();
        let Some(minor) = volume_type_removed_in(field).filter(|&minor| change.crosses(minor))
        else {
            continue;
        };
        let object = ObjectRef::new("PersistentVolume", "", &volume.name);
        let is_bound = volume.claim.as_ref().is_some_and(|(namespace, claim)| {
            let bound = change.cluster.volume_of_claim(namespace, claim);
            bound.is_some_and(|bound| bound.name == volume.name)
        });
        let is_here = in_use
            .get(field)
            .is_some_and(|here| here.binary_search(&object).is_ok());
        if is_bound && !is_here && affinity_allows(&volume.node_affinity, change.node) {
            lost.entry((field, minor)).or_default().insert(object);
        }
    }
    let finding = |((field, minor), volumes): ((&str, u32), BTreeSet<ObjectRef>)| {
        let message = format!(
            "{}, so no pod could use {} on this node",
            removal(field, minor),
            some_of(volumes)
        );
        Finding::new(Rule::RemovedVolumeType, message)
            .about(change.node.object())
            .remedy(format!(
                "{MOVE_THE_DATA} If no pod will need it here, waive the rule for this node."
            ))
    };
    lost.into_iter().map(finding).collect()
}

fn removal(field: &str, minor: u32) -> String {
    format!("{field} volumes cannot be mounted from 1.{minor}, where their plugin was removed")
}

fn loses_git_repo(change: &Transition) -> bool {
    let (off, gone) = GIT_REPO_OFF;
    change.crosses(gone)
        || (change.crosses(off) && change.gates.get("GitRepoVolumeDriver") != Some(&true))
}

fn is_asked_for(change: &Transition, plugin: &Plugin) -> bool {
    change
        .target
        .feature_gates
        .keys()
        .any(|gate| gate == UMBRELLA_GATE || migration::by_gate(gate) == Some(plugin))
}

fn flip(plugin: &Plugin, on: bool, here: &[ObjectRef]) -> Finding {
    let (state, handler) = if on {
        ("on", plugin.driver)
    } else {
        ("off", plugin.name)
    };
    let volumes = if here.is_empty() {
        String::new()
    } else {
        format!(" (here: {})", some_of(here))
    };
    let message = format!(
        "CSI migration turns {state}: {handler} will mount {} volumes{volumes}",
        plugin.field
    );
    Finding::new(Rule::MigrationFlips, message)
        .remedy("If that is not meant, set the plugin's migration gate in target.featureGates.")
}

fn driver_missing(change: &Transition, plugin: &Plugin, here: &[ObjectRef]) -> Option<Finding> {
    let registered = change
        .cluster
        .csi_nodes
        .get(&change.node.name)
        .map_or(&[][..], |csi| &csi.drivers);
    if registered.iter().any(|driver| driver == plugin.driver) {
        return None;
    }
    let message = format!(
        "{} volumes will need {}, which is not registered on the node",
        plugin.field, plugin.driver
    );
    let finding = match here.first() {
        Some(user) => Finding::new(Rule::CsiDriverMissing, message).about(user.clone()),
        None => Finding::new(
            Reason::UnusedCsiDriverMissing,
            message + "; none is in use here now",
        ),
    };
    Some(finding.remedy(format!(
        "Run the node plugin of {} on this node first.",
        plugin.driver
    )))
}

/// Whichever way a node flips, the controller manager must migrate meanwhile, and must follow each node's own state.
fn order(cluster: &Cluster, server: Version, plugin: &Plugin, on: bool) -> Vec<Finding> {
    let field = plugin.field;
    let gate = plugin.gate(server);
    let blocker = |message: String, remedy: String| {
        Finding::new(Rule::MigrationOrder, message).remedy(remedy)
    };
    if !plugin.can_migrate(server) {
        let message = format!("a controller manager of {server} cannot migrate {field} volumes");
        return vec![blocker(
            message,
            "Move the data to a volume of a CSI driver instead.".to_owned(),
        )];
    }
    if on && plugin.is_locked(server) {
        return Vec::new();
    }
    let enable = format!(
        "Set {gate}=true on every kube-controller-manager and kube-scheduler{}.",
        if on {
            " first"
        } else {
            " until the last node has migration off"
        }
    );
    let control_plane = cluster
        .nodes
        .values()
        .filter(|node| node.is_control_plane());
    let managers: Vec<_> = control_plane
        .flat_map(|node| cluster.pods_on(&node.name))
        .filter(|pod| !pod.is_finished())
        .filter_map(|pod| Some((pod, gates::parse(pod.feature_gates.as_deref()?))))
        .collect();
    if managers.is_empty() && !plugin.is_migrated(server, &BTreeMap::new()) {
        let message = format!(
            "the controller manager's gates cannot be seen, and {gate} is off by default in {server}"
        );
        return vec![Finding::new(Reason::Possible(Rule::MigrationOrder), message).remedy(enable)];
    }
    let fault = |gates: &BTreeMap<String, bool>| {
        if !plugin.is_migrated(server, gates) {
            let when = if on {
                "does not yet migrate"
            } else {
                "has already stopped migrating"
            };
            Some(blocker(
                format!("the controller manager {when} {field} volumes"),
                enable.clone(),
            ))
        } else if !on && gates.get(plugin.unregister_gate) == Some(&true) {
            let message = format!(
                "the controller manager has no in-tree plugin to attach {field} volumes with"
            );
            Some(blocker(
                message,
                format!(
                    "Take {} off every kube-controller-manager first.",
                    plugin.unregister_gate
                ),
            ))
        } else {
            None
        }
    };
    managers
        .iter()
        .filter_map(|(pod, gates)| Some(fault(gates)?.about(pod.object())))
        .collect()
}
