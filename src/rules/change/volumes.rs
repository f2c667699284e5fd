//! What the change does to in-tree volumes: plugins that go, and migration that flips.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use super::Hop;
use crate::model::cluster::Cluster;
use crate::model::finding::{Finding, ObjectRef};
use crate::model::rule::{Rule, Severity};
use crate::model::text::some_of;
use crate::model::volume::VolumeKind;
use crate::upstream::gates;
use crate::upstream::migration::{self, Plugin, UMBRELLA_GATE};
use crate::upstream::releases::volume_type_removed_in;

/// The PersistentVolumes, and pods with inline volumes, that are in use on a node, by their volume's field.
type InUse<'a> = BTreeMap<&'a str, Vec<ObjectRef>>;

pub(super) fn check(hop: &Hop) -> Vec<Finding> {
    let in_use = in_use(hop);
    let mut findings: Vec<Finding> = in_use
        .iter()
        .flat_map(|(field, users)| removed_type(hop, field, users))
        .collect();
    let in_cluster = LazyCell::new(|| in_tree_fields(hop.cluster));
    // Where the plugin goes together with its migration, `removed-volume-type` says it all.
    for (plugin, on) in hop
        .flips()
        .into_iter()
        .filter(|(plugin, _)| plugin.can_migrate(hop.to))
    {
        let here = in_use.get(plugin.field).map_or(&[][..], Vec::as_slice);
        // A volume that is elsewhere now may come here once the node is back.
        let used = !here.is_empty() || in_cluster.contains(plugin.field);
        if used {
            findings.push(flip(plugin, on, here));
            if on {
                findings.extend(driver_missing(hop, plugin, here));
            }
        }
        if used || is_asked_for(hop, plugin) {
            findings.extend(order(hop.cluster, plugin, on));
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

fn in_use<'a>(hop: &Hop<'a>) -> InUse<'a> {
    let mut in_use = InUse::new();
    for pod in hop
        .cluster
        .pods_on(&hop.node.name)
        .filter(|pod| !pod.is_finished())
    {
        for volume in &pod.volumes {
            let (source, user) = match &volume.kind {
                VolumeKind::Inline(source) => (source, pod.object()),
                VolumeKind::Claim(claim) => {
                    match hop.cluster.volume_of_claim(&pod.namespace, claim) {
                        Some(volume) => (
                            &volume.source,
                            ObjectRef::new("PersistentVolume", "", &volume.name),
                        ),
                        None => continue,
                    }
                }
                _ => continue,
            };
            in_use.entry(&source.field).or_default().push(user);
        }
    }
    for users in in_use.values_mut() {
        users.sort();
        users.dedup();
    }
    in_use
}

fn removed_type(hop: &Hop, field: &str, users: &[ObjectRef]) -> Vec<Finding> {
    let unregistered = migration::by_field(field).filter(|plugin| {
        hop.gates.get(plugin.unregister_gate) == Some(&true)
            && !plugin.is_migrated(hop.to, &hop.gates)
    });
    let (message, remedy) = if let Some(minor) =
        volume_type_removed_in(field).filter(|&minor| hop.crosses(minor))
    {
        (
            format!(
                "{field} volumes cannot be mounted from 1.{minor}, where their plugin was removed"
            ),
            "Move the data to a volume of a CSI driver before this upgrade.".to_owned(),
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

fn is_asked_for(hop: &Hop, plugin: &Plugin) -> bool {
    hop.target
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

fn driver_missing(hop: &Hop, plugin: &Plugin, here: &[ObjectRef]) -> Option<Finding> {
    let registered = hop
        .cluster
        .csi_nodes
        .get(&hop.node.name)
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
            Rule::CsiDriverMissing,
            message + "; none is in use here now",
        )
        .graded(Severity::Warning),
    };
    Some(finding.remedy(format!(
        "Run the node plugin of {} on this node first.",
        plugin.driver
    )))
}

/// Whichever way a node flips, the controller manager must migrate meanwhile, and must follow each node's own state.
fn order(cluster: &Cluster, plugin: &Plugin, on: bool) -> Vec<Finding> {
    let (server, field) = (cluster.server, plugin.field);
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
    if plugin.is_locked(server) {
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
        return vec![
            Finding::new(Rule::MigrationOrder, message)
                .graded(Severity::Warning)
                .remedy(enable),
        ];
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
