//! When the new kubelet is known to run. Until then, its next restart could be an undrained change.

use crate::model::cluster::Cluster;
use crate::model::host::{Host, Kubelet};
use crate::model::journal::{Stage, StepEntry};
use crate::model::node::Node;
use crate::model::record::{Change, WantedGates};
use crate::model::version::Build;
use crate::upstream::{migration, volumes};

/// How long a kubelet must have run before a heartbeat from the second of its start is taken for its own.
const SAME_SECOND_PATIENCE: i64 = 15;
/// The same, where the heartbeat came with a version that the old kubelet cannot have reported.
const NEW_VERSION_PATIENCE: i64 = 2;

/// Why the kubelet is not yet known to be a healthy one that started after `step` did.
pub fn restart_gap(
    node: &Node,
    host: Option<&Host>,
    change: &Change,
    step: Option<&StepEntry>,
) -> Option<String> {
    let Some(host) = host else {
        return Some("the host cannot be seen".into());
    };
    let Some(kubelet) = &host.kubelet else {
        return Some("no kubelet is running".into());
    };
    // The kubelet's start is known to about a hundredth of a second, and the step's is rounded down.
    let since = step
        .filter(|step| step.boot_id == host.boot_id)
        .map_or(0, |step| step.started);
    if host.kubelet_id() == change.old_kubelet
        || kubelet.started.as_millisecond() + 50 < since.saturating_mul(1000)
    {
        return Some("the kubelet has not restarted".into());
    }
    let tainted = node.taints.iter().any(|taint| {
        [
            "node.kubernetes.io/not-ready",
            "node.kubernetes.io/unreachable",
        ]
        .contains(&taint.key.as_str())
    });
    if !has_reported(node, host, kubelet, change) || node.boot_id != host.boot_id {
        Some("the new kubelet has not reported yet".into())
    } else if !node.ready || tainted {
        Some("the new kubelet is not Ready".into())
    } else {
        kubelet
            .changed_files
            .first()
            .map(|path| format!("{path} has changed since the kubelet started"))
    }
}

/// The old kubelet's Ready outlives it, and heartbeats are in whole seconds.
fn has_reported(node: &Node, host: &Host, kubelet: &Kubelet, change: &Change) -> bool {
    let Some(beat) = node.heartbeat else {
        return false;
    };
    if beat.as_second() != kubelet.started.as_second() {
        return beat > kubelet.started;
    }
    let age = host.now.duration_since(kubelet.started).as_secs();
    let shows_new_version = node.run().is_some_and(|run| {
        let rolling_back = host
            .journal
            .entries(run.visit)
            .any(|(name, _)| Stage::Rollback.owns(name));
        !rolling_back && run.previous_version.is_some() && run.previous_version != node.kubelet
    });
    (shows_new_version && age >= NEW_VERSION_PATIENCE)
        || (Some(beat) > change.old_heartbeat && age >= SAME_SECOND_PATIENCE)
}

/// How the running kubelet differs from the target, if it does or may.
pub fn target_gap(
    cluster: &Cluster,
    node: &Node,
    host: Option<&Host>,
    version: Option<&Build>,
    gates: &WantedGates,
) -> Option<String> {
    let running = node.kubelet.as_ref();
    if let Some(wanted) =
        version.filter(|wanted| !running.is_some_and(|running| wanted.is_met_by(running)))
    {
        return Some(format!(
            "the kubelet reports {}, not {wanted}",
            running.map_or("no version".into(), Build::to_string)
        ));
    }
    if gates.is_empty() {
        return None;
    }
    let Some(actual) = host.and_then(|host| host.kubelet.as_ref()?.gates.as_ref()) else {
        return Some("the kubelet's feature gates cannot be seen".into());
    };
    gates.iter().find_map(|(name, wanted)| {
        let spell = |value: Option<bool>| value.map_or("unset".into(), |value| value.to_string());
        let found = actual.get(name).copied();
        if found != *wanted {
            return Some(format!(
                "gate {name} is {}, not {}",
                spell(found),
                spell(*wanted)
            ));
        }
        let plugin = migration::by_gate(name)?;
        let (expected, published) = (
            plugin.is_migrated(node.version()?, actual),
            volumes::is_migrated(cluster, node, plugin),
        );
        (expected != published).then(|| {
            format!(
                "the CSINode does not yet show the migration state of {}",
                plugin.name
            )
        })
    })
}
