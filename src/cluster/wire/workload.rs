//! Pod controllers and disruption budgets.

use serde::Deserialize;

use super::{LabelSelector, Meta, Object, Wire, WirePod};
use crate::model::selector::Selector;
use crate::model::workload::{Budget, Template, Workload};
use crate::upstream::backends::budget_opens_on_cordon;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct WireWorkload {
    metadata: Meta,
    spec: WorkloadSpec,
    status: WorkloadStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WorkloadStatus {
    ready_replicas: u32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WorkloadSpec {
    replicas: u32,
    selector: Option<LabelSelector>,
    template: WirePod,
}

impl Wire for WireWorkload {
    fn into_object(self, kind: &str) -> Object {
        let WirePod {
            metadata, mut spec, ..
        } = self.spec.template;
        let mut workload = Workload {
            kind: kind.to_owned(),
            namespace: self.metadata.namespace,
            name: self.metadata.name,
            uid: self.metadata.uid,
            desired: self.spec.replicas,
            ready: self.status.ready_replicas,
            ..Workload::default()
        };
        // Only a DaemonSet is fenced by its template, and old ReplicaSets are legion.
        if kind == "DaemonSet" {
            workload.selector = self.spec.selector.unwrap_or_default().into();
            workload.template = Template {
                labels: metadata.labels,
                node_name: None,
                placement: spec.take_placement(),
                volumes: spec.take_volumes(""),
            };
        }
        workload.template.node_name = Some(spec.node_name).filter(|name| !name.is_empty());
        Object::Workload(Box::new(workload))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct WireBudget {
    metadata: Meta,
    spec: BudgetSpec,
    status: BudgetStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BudgetSpec {
    selector: Option<LabelSelector>,
    unhealthy_pod_eviction_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BudgetStatus {
    observed_generation: i64,
    disruptions_allowed: i32,
    current_healthy: i32,
    desired_healthy: i32,
    expected_pods: i32,
}

impl WireBudget {
    /// Stands in for the kind on servers whose eviction ignores a budget with an empty selector.
    pub const EMPTY_SELECTS_NONE: &str = "PodDisruptionBudget before 1.29";
}

impl Wire for WireBudget {
    fn into_object(self, kind: &str) -> Object {
        let Self {
            metadata,
            spec,
            status,
        } = self;
        let selector = spec
            .selector
            .map(Selector::from)
            .filter(|selector| !selector.0.is_empty() || kind != Self::EMPTY_SELECTS_NONE);
        let keys: Vec<&str> = selector
            .iter()
            .flat_map(|selector| &selector.0)
            .map(|requirement| requirement.key.as_str())
            .collect();
        Object::Budget(Box::new(Budget {
            opens_on_cordon: budget_opens_on_cordon(&metadata.name, &keys),
            namespace: metadata.namespace,
            name: metadata.name,
            resource_version: metadata.resource_version,
            selector,
            current: status.observed_generation >= metadata.generation,
            allowed: status.disruptions_allowed,
            expected: status.expected_pods,
            healthy: status.current_healthy,
            desired_healthy: status.desired_healthy,
            frees_unready: spec.unhealthy_pod_eviction_policy == "AlwaysAllow",
        }))
    }
}
