//! Pod controllers and disruption budgets.

use super::finding::ObjectRef;
use super::pod::{Placement, Pod};
use super::selector::{Labels, Selector};
use super::volume::PodVolume;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Template {
    pub labels: Labels,
    /// Set when the template bypasses the scheduler.
    pub node_name: Option<String>,
    pub placement: Placement,
    pub volumes: Vec<PodVolume>,
}

/// A DaemonSet, ReplicaSet or StatefulSet.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Workload {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub selector: Selector,
    pub template: Template,
    pub desired: u32,
    /// As its own status counts them.
    pub ready: u32,
}

impl Workload {
    pub fn object(&self) -> ObjectRef {
        ObjectRef::new(&self.kind, &self.namespace, &self.name)
    }

    pub fn has_counted_volume(&self) -> bool {
        self.template.volumes.iter().any(PodVolume::is_counted)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Budget {
    pub namespace: String,
    pub name: String,
    pub resource_version: String,
    /// None selects no pod.
    pub selector: Option<Selector>,
    /// The status describes the present spec.
    pub current: bool,
    pub allowed: i32,
    pub expected: i32,
    pub healthy: i32,
    pub desired_healthy: i32,
    /// An operator opens it once the node is cordoned.
    pub opens_on_cordon: bool,
    /// `unhealthyPodEvictionPolicy` is `AlwaysAllow`.
    pub frees_unready: bool,
}

impl Budget {
    pub fn object(&self) -> ObjectRef {
        ObjectRef::new("PodDisruptionBudget", &self.namespace, &self.name)
    }

    pub fn selects(&self, pod: &Pod) -> bool {
        self.namespace == pod.namespace
            && self
                .selector
                .as_ref()
                .is_some_and(|selector| selector.matches(&pod.labels))
    }
}
