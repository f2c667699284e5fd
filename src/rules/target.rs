//! Whether a node is what a plan wants it to be.

use super::change;
use crate::model::journal::{Closed, StepState};
use crate::plan::Work;
use crate::safety::confirm;
use crate::upstream::volumes::Volume;
use crate::view::inventory::Stale;
use crate::view::{NodeView, control_plane};

/// Whether the plan's steps have nothing left to do here. With no target, only the node's journal can tell.
pub fn is_reached(view: &NodeView, work: &Work) -> bool {
    let target = &work.target;
    if is_past_control_plane_release(view, work) {
        return true;
    }
    if target.is_empty() {
        // The node's answer replaces the journal. A node that has said no gets no turn.
        if work.when.is_some() {
            return false;
        }
        // A control plane that was restored from a backup needs its upgrade again.
        let server = work
            .control_plane_version()
            .zip(control_plane::server_of(view.cluster, view.node));
        return server.is_none_or(|(wanted, server)| server.version >= wanted.version)
            && view
                .host()
                .is_some_and(|host| host.journal.closed == Some(Closed::Confirmed));
    }
    confirm::target_gap(
        view.cluster,
        view.node,
        view.host(),
        target.kubelet_version.as_ref(),
        &target.feature_gates,
    )
    .or_else(|| control_plane_gap(view, work))
    .is_none()
        && !has_gate_without_effect(view, work)
}

fn has_gate_without_effect(view: &NodeView, work: &Work) -> bool {
    let gates = view
        .host()
        .and_then(|host| host.kubelet.as_ref()?.gates.as_ref());
    view.node
        .version()
        .zip(gates)
        .is_some_and(|(version, gates)| {
            change::without_effect(&work.target, version, gates).is_some()
        })
}

/// Steps that upgrade the control plane must change more than the kubelet.
pub fn control_plane_gap(view: &NodeView, work: &Work) -> Option<String> {
    control_plane::outdated_pod(
        view.cluster,
        view.node,
        work.control_plane_version()?.version,
    )
}

/// Someone has given the node a later release. A step of ours may have done that, and then its later steps must still run.
pub fn is_past_control_plane_release(view: &NodeView, work: &Work) -> bool {
    let Some(release) = work.control_plane_version() else {
        return false;
    };
    let is_under_way = view.host().is_some_and(|host| {
        let mut entries = host.journal.entries(host.journal.open_attempt());
        entries.any(|(_, entry)| matches!(entry.state, StepState::Running | StepState::Exited(0)))
    });
    !is_under_way
        && control_plane::server_of(view.cluster, view.node)
            .is_some_and(|server| server.version > release.version)
}

pub fn has_stale_mounts(view: &NodeView) -> bool {
    view.mounts()
        .iter()
        .any(|mount| matches!(mount.stale, Some(Stale::Legacy | Stale::PreMigration)))
}

/// The volumes that will come back on the other side of CSI migration. Their mounts tell, not their age.
pub fn migrating<'a>(view: &NodeView<'a>, work: &Work) -> Vec<Volume<'a>> {
    let flips = change::flips(work, view.cluster, view.node, view.host());
    let flipped = |volume: &Volume| {
        volume
            .plugin()
            .is_some_and(|plugin| flips.iter().any(|(flipped, _)| *flipped == plugin))
    };
    let mut found: Vec<Volume> = if view.inventory.is_some() {
        let moves = |mount: &&crate::view::inventory::VolumeMount| {
            mount.stale == Some(Stale::PreMigration) || mount.volume.as_ref().is_some_and(flipped)
        };
        view.mounts()
            .iter()
            .filter(moves)
            .filter_map(|mount| mount.volume)
            .collect()
    } else {
        view.pods()
            .flat_map(|pod| view.volumes_of(pod))
            .filter(flipped)
            .collect()
    };
    found.sort_by_key(|volume| volume.name);
    found.dedup_by_key(|volume| volume.name);
    found
}
