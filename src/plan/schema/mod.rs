//! The plan's keys. Doc comments here become the descriptions in `print schema` and `docs/plan.md`.

mod control_plane;
mod hooks;
mod host;
mod rollout;
mod shapes;
mod steps;

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

pub use self::control_plane::*;
pub use self::hooks::*;
pub use self::host::*;
pub use self::rollout::*;
use self::shapes::{count_or_percent, waivable_rule};
pub use self::steps::*;
use super::text_values::{each_from_text, from_text};
use crate::model::rule::Rule;
use crate::model::selector::Selector;
use crate::model::state::WantedGates;
use crate::model::version::Build;
use crate::upstream::distribution::Installer;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[schemars(extend("required" = ["name"]))]
pub(super) struct Metadata {
    /// Up to 63 letters, digits and `-_.+`. A plan with no `target` and no `nodes.when` runs once on each node under
    /// this name.
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[schemars(extend("required" = ["nodes"]))]
pub(super) struct Spec {
    /// The UID of the `kube-system` namespace. unmoor refuses any other cluster.
    #[serde(rename = "clusterUID")]
    pub cluster_uid: Option<String>,
    /// Brings the steps for a cluster that was installed this way. It needs `target.kubeletVersion`.
    pub installer: Option<Installer>,
    /// What must be true afterwards. Nodes that meet it are left alone, unless they have stale mounts. Leave it out for
    /// an OS patch.
    pub target: Target,
    /// Upgrades the control plane first. It needs `target.kubeletVersion`.
    pub control_plane: Option<ControlPlane>,

    pub nodes: Nodes,
    /// How to reach the nodes' hosts. Flags such as `--via` override these keys.
    pub host: HostAccess,
    /// What a drain may evict, and how.
    pub drain: Drain,
    /// What a drain fixes on its way.
    pub repair: Repair,
    /// What to run for each node. `apply` needs an `upgrade` step or an `installer`.
    pub steps: Steps,
    /// Scripts that run before and after the whole run, and each node. Each must be safe to run twice.
    pub hooks: Hooks,
    /// Puts the nodes in order. A node belongs to the first group that selects it, and nodes in no group go last.
    pub groups: Vec<Group>,
    pub rollback: Rollback,
    /// How long unmoor waits for each thing before it stops.
    pub timeouts: Timeouts,
    /// The order and the pace of the nodes.
    pub rollout: Rollout,
    /// Waivers. Each turns the findings that it matches into notes.
    pub accept: Vec<Waiver>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Target {
    /// A full version, such as `v1.34.3`. A suffix, as in `v1.34.3+k3s1`, must match too. A pre-release never meets a
    /// plain version.
    #[serde(deserialize_with = "from_text")]
    #[schemars(with = "String")]
    pub kubelet_version: Option<Build>,
    /// Each feature gate with `true`, `false`, or `null` if it must not be set. Other feature gates are left alone.
    pub feature_gates: WantedGates,
}

/// Give exactly one of `selector`, `names` and `all`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Nodes {
    /// Nodes by label, written as for `kubectl -l`.
    #[serde(deserialize_with = "from_text")]
    #[schemars(with = "String")]
    pub selector: Option<Selector>,
    /// Nodes by name.
    pub names: Vec<String>,
    /// Every node.
    pub all: bool,
    /// A script that asks each node whether it needs the plan. Status 0 means yes. Status 1 means no, unless the script
    /// wrote to standard error, which stops the run. It must end within 2 minutes. Not with `controlPlane`.
    pub when: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Drain {
    /// Evict pods with emptyDir volumes, whose data is then lost.
    pub delete_empty_dir_data: bool,
    /// Evict pods that no controller will bring back.
    pub evict_unmanaged_pods: bool,
    /// Replaces each pod's own grace period. At least 1, since 0 is a force-delete.
    pub grace_period_seconds: Option<u32>,
    /// How many attached volumes may be between eviction and unmount at once.
    pub max_volumes_in_flight: usize,
    /// Pods to evict only after the pods that use their volumes.
    pub storage_providers: Vec<StorageProvider>,
    /// Selectors for DaemonSet pods with no volume that must stop before the node is changed, such as `app=fluent-bit`.
    #[serde(deserialize_with = "each_from_text")]
    #[schemars(with = "Vec<String>")]
    pub evict_daemon_sets: Vec<Selector>,
    /// Start a Deployment's replacement pod before the eviction. By default, unmoor does that wherever it is needed and
    /// can work. `true` insists on it.
    #[schemars(with = "bool")]
    pub surge: Option<bool>,
    /// How long to wait, after the cordon, for pods that run to completion. Default: 1h.
    #[serde(deserialize_with = "from_text")]
    #[schemars(with = "String")]
    pub wait_for_jobs: Option<Duration>,
    /// When `waitForJobs` has passed, evict those pods instead of stopping.
    pub evict_unfinished_jobs: bool,
}

impl Drain {
    pub fn job_limit(&self) -> Duration {
        self.wait_for_jobs.unwrap_or(Duration::from_hours(1))
    }

    pub fn insists_on_surge(&self) -> bool {
        self.surge == Some(true)
    }
}

impl Default for Drain {
    fn default() -> Self {
        Self {
            delete_empty_dir_data: false,
            evict_unmanaged_pods: false,
            grace_period_seconds: None,
            max_volumes_in_flight: 8,
            storage_providers: Vec::new(),
            evict_daemon_sets: Vec::new(),
            surge: None,
            wait_for_jobs: None,
            evict_unfinished_jobs: false,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[schemars(extend("required" = ["selector"]))]
pub struct StorageProvider {
    /// The pods' labels.
    #[serde(deserialize_with = "from_text")]
    #[schemars(with = "String")]
    pub selector: Selector,
    /// Default: every namespace.
    pub namespace: Option<String>,
    /// The CSI drivers or in-tree volume types, such as `nfs`, that the pods serve. Default: all.
    pub drivers: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Repair {
    /// Let `apply` and `drain` make the fixes that `repair` makes.
    pub stale_mounts: bool,
}

impl Default for Repair {
    fn default() -> Self {
        Self { stale_mounts: true }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[schemars(extend("required" = ["name", "selector"]))]
pub struct Group {
    /// The group's name.
    pub name: String,
    /// Its nodes' labels.
    #[serde(deserialize_with = "from_text")]
    #[schemars(with = "String")]
    pub selector: Selector,
    /// Replaces all of `spec.steps` for these nodes.
    pub steps: Option<Steps>,
    /// A limit that counts only this group's nodes. Default: `rollout.maxUnavailable`.
    #[serde(deserialize_with = "from_text")]
    #[schemars(schema_with = "count_or_percent")]
    pub max_unavailable: Option<MaxUnavailable>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Timeouts {
    /// For pods to leave, and for a workload to be able to spare the next one. Default: 10m.
    #[serde(deserialize_with = "from_text")]
    #[schemars(with = "String")]
    pub evict: Duration,
    /// For the node to be clean. Default: 5m.
    #[serde(deserialize_with = "from_text")]
    #[schemars(with = "String")]
    pub unmount: Duration,
    /// For each step. Default: 30m.
    #[serde(deserialize_with = "from_text")]
    #[schemars(with = "String")]
    pub step: Duration,
    /// For the new kubelet, and for the node to be as healthy as before. Default: 5m.
    #[serde(deserialize_with = "from_text")]
    #[schemars(with = "String")]
    pub confirm: Duration,
    /// For evicted workloads to be ready again. Default: 10m.
    #[serde(deserialize_with = "from_text")]
    #[schemars(with = "String")]
    pub settle: Duration,
    /// For each gate. Default: 10m.
    #[serde(deserialize_with = "from_text")]
    #[schemars(with = "String")]
    pub gate: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        let minutes = Duration::from_mins;
        Self {
            evict: minutes(10),
            unmount: minutes(5),
            step: minutes(30),
            confirm: minutes(5),
            settle: minutes(10),
            gate: minutes(10),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Waiver {
    /// The name of a rule that can be waived.
    #[serde(deserialize_with = "from_text")]
    #[schemars(schema_with = "waivable_rule")]
    pub rule: Rule,
    /// As findings print it, such as `pod/default/web-0` or `node/n1`, with `*` for any text. For `unknown-mount`, it
    /// may be a path. Default: every object.
    pub object: Option<String>,
    /// Why you accept it.
    pub reason: String,
}

impl Target {
    pub fn is_empty(&self) -> bool {
        self.kubelet_version.is_none() && self.feature_gates.is_empty()
    }
}
