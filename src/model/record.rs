//! The record that marks a node as held. It is stored in an annotation, so its JSON is a released format.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::finding::ObjectRef;
use super::host::Device;
use super::version::Build;

pub const ANNOTATION: &str = "unmoor/record";
const FORMAT: u32 = 1;

/// Annotations that keep autoscalers from removing a node.
pub const AUTOSCALER_GUARDS: [&str; 2] = [
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    "karpenter.sh/do-not-disrupt",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Inspect,
    Prepare,
    Cordon,
    Evict,
    Verify,
    Upgrade,
    Confirm,
    Release,
    Settle,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// A gate's wanted value; `None` means that it must not be set.
pub type WantedGates = BTreeMap<String, Option<bool>>;

/// The plan that holds the node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    pub plan: String,
    pub kubelet_version: Option<Build>,
    pub feature_gates: WantedGates,
    #[serde(default)]
    pub previous_version: Option<Build>,
    /// How many `confirm` steps must succeed, for a `release` that has no plan to count them in.
    #[serde(default)]
    pub confirm_steps: usize,
    /// Which of this plan's visits to the node this is; see [`super::journal`].
    pub visit: u32,
}

/// One process, told from any later one with its PID.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProcessId {
    pub boot_id: String,
    pub pid: u32,
    pub start_ticks: u64,
}

/// Written before the first `upgrade` step: what the new kubelet must differ from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    pub old_kubelet: Option<ProcessId>,
    pub old_heartbeat: Option<Timestamp>,
}

/// The controller of an evicted pod, and how many ready pods it had.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Evicted {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub ready: u32,
}

/// The disks that were staged when the node was cordoned. Device numbers mean nothing after a reboot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Disks {
    pub boot_id: String,
    pub devices: Vec<Device>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub version: u32,
    pub node_uid: String,
    /// None when `drain` holds the node.
    #[serde(default)]
    pub run: Option<Run>,
    pub phase: Phase,
    pub since: Timestamp,
    /// Whether the cordon is ours to lift.
    pub cordoned: bool,
    /// `drain` held the node first, so `apply` hands it back instead of releasing it.
    #[serde(default)]
    pub drained: bool,
    /// `repair` holds the node, and releases it when it is done.
    #[serde(default)]
    pub repairing: bool,
    /// Those of [`AUTOSCALER_GUARDS`] that we added.
    #[serde(default)]
    pub guards: Vec<String>,
    #[serde(default)]
    pub evicted: Vec<Evicted>,
    #[serde(default)]
    pub disks: Option<Disks>,
    /// Volumes that will come back on the other side of CSI migration.
    #[serde(default)]
    pub migrating: Vec<ObjectRef>,
    #[serde(default)]
    pub change: Option<Change>,
    /// The change was rolled back, so the node is released without reaching its target.
    #[serde(default)]
    pub rolled_back: bool,
    /// Why the last run stopped, for `status`.
    #[serde(default)]
    pub stopped: Option<String>,
}

impl Record {
    pub fn new(node_uid: &str, now: Timestamp) -> Self {
        Self {
            version: FORMAT,
            node_uid: node_uid.to_owned(),
            run: None,
            phase: Phase::Evict,
            since: now,
            cordoned: false,
            drained: false,
            repairing: false,
            guards: Vec::new(),
            evicted: Vec::new(),
            disks: None,
            migrating: Vec::new(),
            change: None,
            rolled_back: false,
            stopped: None,
        }
    }

    pub fn parse(json: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        match serde_json::from_str::<Versioned>(json)
            .map_err(|error| error.to_string())?
            .version
        {
            FORMAT => serde_json::from_str(json).map_err(|error| error.to_string()),
            other => Err(format!(
                "it has format {other}, and this unmoor reads format {FORMAT}"
            )),
        }
    }

    /// Whether a pod of the same controller has been evicted.
    pub fn has_evicted_from(&self, pod: &super::pod::Pod) -> bool {
        pod.owner
            .as_ref()
            .is_some_and(|owner| self.evicted.iter().any(|evicted| evicted.uid == owner.uid))
    }

    pub fn to_json(&self) -> String {
        serde_json::json!(self).to_string()
    }

    pub fn in_phase(&self, phase: Phase, now: Timestamp) -> Self {
        Self {
            phase,
            since: now,
            stopped: None,
            ..self.clone()
        }
    }
}
