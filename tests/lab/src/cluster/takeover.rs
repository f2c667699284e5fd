//! Tells from a new kubelet's log whether it has taken over the pods that were running before it.
//!
//! A kubelet is Ready some seconds before that. A pod that is deleted in between may never end: the kubelet fails to
//! set up its token ("not registered"), and unmounts only what it has set up.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Pod;
use crate::api::{items, text};
use crate::csi::disk_name;

/// What a node logs before each kubelet.
const LAUNCH: &str = "lab: launching the kubelet";

/// What a kubelet logs once it has set up a volume.
const OUTCOMES: [&str; 2] = [
    "MountVolume.SetUp succeeded for volume ",
    "MapVolume.MapPodDevice succeeded for volume ",
];

pub(super) fn launches(log: &str) -> usize {
    log.matches(LAUNCH).count()
}

/// The part of a log that the newest kubelet wrote.
pub(super) fn newest(log: &str) -> &str {
    log.rsplit_once(LAUNCH).map_or("", |(_, newest)| newest)
}

/// Whether a kubelet's own log and status show that nothing is left to take over of this pod.
pub(super) fn is_taken_over(pod: &Pod, log: &str, node: &Value) -> bool {
    if pod.phase() != "Running" || pod.is_terminating() {
        return true;
    }
    // The kubelet knows a static pod by another UID than its mirror's.
    let uid = pod.object["metadata"]["annotations"]["kubernetes.io/config.mirror"]
        .as_str()
        .unwrap_or(&pod.uid);
    let mut settled: BTreeSet<_> = log
        .lines()
        .filter(|line| line.contains(uid))
        .filter_map(settled_volume)
        .collect();
    let claims = items(&pod.object, "/spec/volumes")
        .iter()
        .map(|volume| text(volume, "/persistentVolumeClaim/claimName"));
    settled.extend(claims.filter(|claim| awaits_migrated_attachment(node, claim)));
    settled.len() >= volumes_in_use(pod)
}

/// When CSI migration is turned on under a pod, the kubelet asks for the disk by its new name and can do no more: the
/// controller manager takes minutes to attach it.
fn awaits_migrated_attachment(node: &Value, disk: &str) -> bool {
    let is_it = |name: &str| {
        name.split_once('^')
            .is_some_and(|(_, handle)| handle.starts_with("mig_") && disk_name(handle) == disk)
    };
    let mut asked_for = items(node, "/status/volumesInUse")
        .iter()
        .filter_map(Value::as_str);
    let mut attached = items(node, "/status/volumesAttached")
        .iter()
        .map(|volume| text(volume, "/name"));
    asked_for.any(is_it) && !attached.any(is_it)
}

fn settled_volume(line: &str) -> Option<&str> {
    let (_, rest) = OUTCOMES.iter().find_map(|words| line.split_once(words))?;
    Some(rest.split(' ').next()?.trim_matches(['"', '\\']))
}

/// A kubelet skips a volume that no container names, and sets up a claim once however often it is listed.
fn volumes_in_use(pod: &Pod) -> usize {
    let named: BTreeSet<_> = ["/spec/containers", "/spec/initContainers"]
        .iter()
        .flat_map(|list| items(&pod.object, list))
        .flat_map(|container| ["/volumeMounts", "/volumeDevices"].map(|it| items(container, it)))
        .flatten()
        .map(|usage| text(usage, "/name"))
        .collect();
    let distinct: BTreeSet<_> = items(&pod.object, "/spec/volumes")
        .iter()
        .filter(|volume| named.contains(text(volume, "/name")))
        .map(
            |volume| match text(volume, "/persistentVolumeClaim/claimName") {
                "" => ("volume", text(volume, "/name")),
                claim => ("claim", claim),
            },
        )
        .collect();
    distinct.len()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_volume_must_be_set_up_by_the_newest_kubelet() {
        let pod = Pod::from(json!({
            "metadata": {"uid": "u-1"},
            "spec": {
                "containers": [{"volumeMounts": [{"name": "token"}, {"name": "data"}]}],
                "volumes": [{"name": "token"}, {"name": "data"}, {"name": "unused"}],
            },
            "status": {"phase": "Running"},
        }));
        let line = |outcome: &str, volume: &str| {
            format!("MountVolume.SetUp {outcome} for volume \"{volume}\" pod (UID: \"u-1\")\n")
        };
        let (token, data) = (line("succeeded", "token"), line("succeeded", "pv"));
        let failed = line("failed", "token");
        for (log, expected) in [
            (format!("{LAUNCH}\n{token}{data}"), true),
            (format!("{LAUNCH}\n{data}{data}{failed}"), false),
            (format!("{LAUNCH}\n{token}{LAUNCH}\n{data}"), false),
        ] {
            assert_eq!(
                is_taken_over(&pod, newest(&log), &json!({})),
                expected,
                "{log}"
            );
        }
    }
}
