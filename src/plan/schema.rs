//! The plan's keys. Doc comments here become the descriptions in `print schema`.

use std::time::Duration;

use jiff::civil::{Time, Weekday};
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::Deserialize;

use super::json_schema::{count_or_percent, waivable_rule};
use super::spelling::{spelt, weekdays};
use crate::model::journal::{JournalKey, Stage};
use crate::model::node::Node;
use crate::model::record::WantedGates;
use crate::model::rule::Rule;
use crate::model::selector::Selector;
use crate::model::version::Build;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub metadata: Metadata,
    pub spec: Spec,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[schemars(extend("required" = ["name"]))]
pub struct Metadata {
    /// Names the plan in records and reports. A plan with no target runs once on each node under this name.
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[schemars(extend("required" = ["nodes"]))]
pub struct Spec {
    /// The UID of the `kube-system` namespace. Any other cluster is refused.
    #[serde(rename = "clusterUID")]
    pub cluster_uid: Option<String>,
    /// What must be true afterwards. Leave it out for a reboot or an OS patch.
    pub target: Target,
    pub nodes: Nodes,
    /// How to reach the hosts.
    pub host: HostAccess,
    pub drain: Drain,
    pub repair: Repair,
    /// What to run for each node. Only `apply` needs them.
    pub steps: Steps,
    /// Ordered. A node belongs to the first group that selects it; nodes in no group go last.
    pub groups: Vec<Group>,
    pub rollback: Rollback,
    /// Durations such as `90s` or `1h30m`.
    pub timeouts: Timeouts,
    pub rollout: Rollout,
    /// Findings to report as notes.
    pub accept: Vec<Waiver>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Target {
    /// Such as `v1.34.3` or `v1.34.3+k3s1`.
    #[serde(deserialize_with = "spelt")]
    #[schemars(with = "String")]
    pub kubelet_version: Option<Build>,
    /// Each gate's value; null for one that must not be set.
    pub feature_gates: WantedGates,
}

/// Exactly one of the three.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Nodes {
    /// As for `kubectl -l`, such as `pool=general`.
    #[serde(deserialize_with = "spelt")]
    #[schemars(with = "String")]
    pub selector: Option<Selector>,
    pub names: Vec<String>,
    pub all: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Via {
    #[default]
    Pod,
    Ssh,
    Command,
    Local,
    None,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct HostAccess {
    /// Default: `pod`. `none` uses the API alone, which is enough only for `check` and `scan`.
    pub via: Via,
    pub ssh: Ssh,
    pub pod: HostPod,
    /// An argv with `{node}` in it; `sh` is appended.
    pub command: Vec<String>,
    /// Only needed where neither the kubelet's flags nor its mounts show it.
    pub kubelet_root: Option<String>,
}

/// Spelt as in a Node's status (InternalIP, ExternalIP, Hostname, InternalDNS, ExternalDNS), or Name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum SshAddress {
    #[default]
    InternalIP,
    ExternalIP,
    Hostname,
    InternalDNS,
    ExternalDNS,
    Name,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Ssh {
    pub address: SshAddress,
    /// Default: what ssh's own config says.
    pub user: Option<String>,
    /// For a user other than root. It must need no password.
    pub sudo: bool,
    /// Arguments for ssh, such as `[-F, ssh_config]`.
    pub options: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct HostPod {
    /// Any image with busybox.
    pub image: String,
    /// It must allow privileged pods.
    pub namespace: String,
    pub image_pull_secrets: Vec<String>,
}

impl Default for HostPod {
    fn default() -> Self {
        Self { image: "busybox:1.37".into(), namespace: "kube-system".into(), image_pull_secrets: Vec::new() }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Drain {
    /// Evict pods with emptyDir volumes, whose data is then lost.
    pub delete_empty_dir_data: bool,
    /// Evict pods that no controller will bring back.
    pub evict_unmanaged_pods: bool,
    /// Replaces each pod's own. At least 1, since 0 is a force-delete.
    pub grace_period_seconds: Option<u32>,
    /// Attached volumes whose pods are evicted and that are not yet unmounted. At least 1.
    pub max_volumes_in_flight: usize,
    /// Pods to evict only after the pods that use their volumes.
    pub storage_providers: Vec<StorageProvider>,
}

impl Default for Drain {
    fn default() -> Self {
        Self {
            delete_empty_dir_data: false,
            evict_unmanaged_pods: false,
            grace_period_seconds: None,
            max_volumes_in_flight: 8,
            storage_providers: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[schemars(extend("required" = ["selector"]))]
pub struct StorageProvider {
    #[serde(deserialize_with = "spelt")]
    #[schemars(with = "String")]
    pub selector: Selector,
    pub namespace: Option<String>,
    /// CSI driver names or in-tree fields (`nfs`) that it serves. Empty: any volume of a pod that is no provider.
    pub drivers: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Repair {
    /// Unmount unused legacy and pre-migration mounts on the way.
    pub stale_mounts: bool,
}

impl Default for Repair {
    fn default() -> Self {
        Self { stale_mounts: true }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Steps {
    /// Before the cordon. They must not change the kubelet.
    pub prepare: Vec<Step>,
    /// On the clean node. They must restart the kubelet, or reboot.
    pub upgrade: Vec<Step>,
    /// Once the new kubelet is Ready, before workloads return.
    pub confirm: Vec<Step>,
    /// Run by the node itself if the new kubelet stays unhealthy.
    pub rollback: Vec<Step>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Place {
    #[default]
    Node,
    Operator,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Builtin {
    FeatureGates,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[schemars(extend("required" = ["name"]))]
pub struct Step {
    /// 1 to 63 of letters, digits, space and `-_.`; unique in its stage. Part of a directory name on the node.
    pub name: String,
    /// A script for `sh -eu`, of at most 64 KiB. Exactly one of `run` and `builtin`.
    pub run: Option<String>,
    /// `featureGates` writes `target.featureGates` into the kubelet's config file. Only in `upgrade`, on the node.
    pub builtin: Option<Builtin>,
    /// For `builtin: featureGates`, where the kubelet's `--config` cannot be seen.
    pub config_file: Option<String>,
    /// Default: `node`. Rollback steps run on the node only.
    #[serde(rename = "where")]
    pub place: Place,
    /// Default: `timeouts.step`.
    #[serde(deserialize_with = "spelt")]
    #[schemars(with = "String")]
    pub timeout: Option<Duration>,
    /// The step reboots the node. Only in `upgrade`.
    pub reboots: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[schemars(extend("required" = ["name", "selector"]))]
pub struct Group {
    pub name: String,
    #[serde(deserialize_with = "spelt")]
    #[schemars(with = "String")]
    pub selector: Selector,
    /// Replaces `spec.steps` whole.
    pub steps: Option<Steps>,
    /// Default: `rollout.maxUnavailable`.
    #[serde(deserialize_with = "spelt")]
    #[schemars(schema_with = "count_or_percent")]
    pub max_unavailable: Option<MaxUnavailable>,
}

/// When the node runs `steps.rollback` by itself.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Rollback {
    /// How long the kubelet may stay unhealthy with no step running. Default: 2m.
    #[serde(deserialize_with = "spelt")]
    #[schemars(with = "String")]
    pub after: Duration,
    /// A command for the node. Default: ask the kubelet's healthz port with curl or wget.
    pub health_check: Option<String>,
}

impl Default for Rollback {
    fn default() -> Self {
        Self { after: Duration::from_secs(120), health_check: None }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Timeouts {
    /// For pods to leave. Default: 10m.
    #[serde(deserialize_with = "spelt")]
    #[schemars(with = "String")]
    pub evict: Duration,
    /// For the node to be clean. Default: 5m.
    #[serde(deserialize_with = "spelt")]
    #[schemars(with = "String")]
    pub unmount: Duration,
    /// For each step. Default: 30m.
    #[serde(deserialize_with = "spelt")]
    #[schemars(with = "String")]
    pub step: Duration,
    /// For the new kubelet. Default: 5m.
    #[serde(deserialize_with = "spelt")]
    #[schemars(with = "String")]
    pub confirm: Duration,
    /// For evicted workloads to be ready again. Default: 10m.
    #[serde(deserialize_with = "spelt")]
    #[schemars(with = "String")]
    pub settle: Duration,
    /// For the gates before a node. Default: 10m.
    #[serde(deserialize_with = "spelt")]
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

/// `1` or `25%`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MaxUnavailable {
    Count(usize),
    Percent(usize),
}

impl MaxUnavailable {
    /// Rounds down, to at least 1.
    pub fn of(self, nodes: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => nodes * percent / 100,
        }
        .max(1)
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Rollout {
    /// A number of nodes, or a share such as `25%`. Default: 1.
    #[serde(deserialize_with = "spelt")]
    #[schemars(schema_with = "count_or_percent")]
    pub max_unavailable: MaxUnavailable,
    /// How many nodes go first, one at a time. 0 for none.
    pub canary: usize,
    /// The pause after the last canary.
    #[serde(deserialize_with = "spelt")]
    #[schemars(with = "String")]
    pub soak: Duration,
    /// Nodes that differ in this label never run together. Empty turns that off.
    pub zone_label: String,
    /// All must pass before each node starts.
    pub gates: Vec<Gate>,
    /// Nodes start only inside one of these. None: at any time.
    pub windows: Vec<Window>,
    pub webhook: Option<Webhook>,
}

impl Default for Rollout {
    fn default() -> Self {
        Self {
            max_unavailable: MaxUnavailable::Count(1),
            canary: 1,
            soak: Duration::ZERO,
            zone_label: "topology.kubernetes.io/zone".into(),
            gates: Vec::new(),
            windows: Vec::new(),
            webhook: None,
        }
    }
}

/// Exactly one of `run` and `prometheus`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[schemars(extend("required" = ["name"]))]
pub struct Gate {
    pub name: String,
    /// A command for the operator's side. Passes with status 0.
    pub run: Option<String>,
    pub prometheus: Option<Prometheus>,
}

/// Passes when the query returns no series, as an alert that does not fire.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[schemars(extend("required" = ["url", "query"]))]
pub struct Prometheus {
    pub url: String,
    pub query: String,
    /// The environment variable that holds a bearer token.
    pub token_env: Option<String>,
}

/// One that ends before it starts runs past midnight; `days` are the days on which it starts (empty: all).
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Window {
    /// Such as `[Sat, Sun]`.
    #[serde(default, deserialize_with = "weekdays")]
    #[schemars(with = "Vec<String>")]
    pub days: Vec<Weekday>,
    /// Such as `"22:00"`.
    #[serde(deserialize_with = "spelt")]
    #[schemars(with = "String")]
    pub start: Time,
    /// Up to `"24:00"`.
    #[serde(deserialize_with = "spelt")]
    #[schemars(with = "String")]
    pub end: Time,
    /// An IANA name such as `Europe/Berlin`. Default: UTC.
    #[serde(default = "utc", deserialize_with = "spelt")]
    #[schemars(with = "String")]
    pub time_zone: TimeZone,
}

fn utc() -> TimeZone {
    TimeZone::UTC
}

/// Exactly one of the two.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Webhook {
    pub url: Option<String>,
    /// The environment variable that holds the URL.
    pub url_env: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Waiver {
    /// Must be waivable.
    #[serde(deserialize_with = "spelt")]
    #[schemars(schema_with = "waivable_rule")]
    pub rule: Rule,
    /// As findings print it (`pod/default/web-0`, `node/n1`), with `*` for any text. Absent: every object.
    pub object: Option<String>,
    pub reason: String,
}

impl Plan {
    pub fn journal_key(&self) -> JournalKey {
        let target = &self.spec.target;
        JournalKey::new(&self.metadata.name, target.kubelet_version.as_ref(), &target.feature_gates)
    }
}

impl Spec {
    /// The position of the node's group; one past the end if it has none.
    pub fn group_index(&self, node: &Node) -> usize {
        self.groups.iter().position(|group| group.selector.matches(&node.labels)).unwrap_or(self.groups.len())
    }

    pub fn steps_for(&self, node: &Node) -> &Steps {
        self.groups.get(self.group_index(node)).and_then(|group| group.steps.as_ref()).unwrap_or(&self.steps)
    }
}

impl Target {
    pub fn is_empty(&self) -> bool {
        self.kubelet_version.is_none() && self.feature_gates.is_empty()
    }
}

impl Nodes {
    pub fn selects(&self, node: &Node) -> bool {
        self.all
            || self.names.contains(&node.name)
            || self.selector.as_ref().is_some_and(|selector| selector.matches(&node.labels))
    }
}

impl Steps {
    pub fn of(&self, stage: Stage) -> &[Step] {
        match stage {
            Stage::Prepare => &self.prepare,
            Stage::Upgrade => &self.upgrade,
            Stage::Confirm => &self.confirm,
            Stage::Rollback => &self.rollback,
        }
    }
}
