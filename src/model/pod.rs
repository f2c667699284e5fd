//! A Pod, cut down to what unmoor reads. It holds no environment, command or image.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::finding::ObjectRef;
use super::node::{
    CORDON_TAINT, Devices, Node, NodeTerm, Resources, Taint, Toleration, affinity_allows,
};
use super::selector::{Labels, Selector};
use super::setup::Arguments;
use super::version::Version;
use super::volume::{PodVolume, VolumeKind};

pub const ROLE_LABEL: &str = "unmoor/role";
/// The fence lets a pod with this label in, and a drain leaves it unless it has a counted volume.
pub const EXEMPT_LABEL: &str = "unmoor/exempt";

/// A ReplicaSet of a Deployment selects its pods by this label too.
pub const HASH_LABEL: &str = "pod-template-hash";

/// The job of a pod of ours.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Keeps workloads off its node.
    Fence,
    /// Keeps one pod's replacement off every node, until its disk has left this one.
    Interlock,
    /// Keeps a volume attached.
    Anchor,
    /// Reaches the host.
    Host,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Fence => "fence",
            // The label is a released name.
            Self::Interlock => "hold",
            Self::Anchor => "anchor",
            Self::Host => "host",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Owner {
    pub kind: String,
    pub name: String,
    pub uid: String,
}

impl Owner {
    /// Whether it is none of Kubernetes' own controllers, and so may do anything about a drain.
    pub fn is_operator(&self) -> bool {
        let built_in = [
            "CronJob",
            "DaemonSet",
            "Deployment",
            "Job",
            "Node",
            "ReplicaSet",
            "ReplicationController",
            "StatefulSet",
        ];
        !built_in.contains(&self.kind.as_str())
    }

    pub fn object(&self, namespace: &str) -> ObjectRef {
        ObjectRef::new(&self.kind, namespace, &self.name)
    }
}

/// A required pod affinity or anti-affinity, or a topology spread that must be met.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Separation {
    pub topology_key: String,
    pub selector: Selector,
    /// Empty for the pod's own.
    pub namespaces: Vec<String>,
    /// None for an anti-affinity.
    pub max_skew: Option<u32>,
    /// A cordoned node does not count as an empty place.
    pub honours_taints: bool,
    /// An affinity: a selected pod must be there.
    pub attracts: bool,
}

/// What decides where a pod, or a template's pods, may run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Placement {
    pub node_selector: Labels,
    pub node_affinity: Vec<NodeTerm>,
    pub tolerations: Vec<Toleration>,
    pub separations: Vec<Separation>,
    /// None for the default scheduler.
    pub scheduler: Option<String>,
}

impl Placement {
    /// Whether the node's labels and name fit, taints aside.
    pub fn selects(&self, node: &Node) -> bool {
        self.node_selector
            .iter()
            .all(|(key, value)| node.labels.get(key) == Some(value))
            && affinity_allows(&self.node_affinity, node)
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        taint.effect == "PreferNoSchedule"
            || self
                .tolerations
                .iter()
                .any(|toleration| toleration.tolerates(taint))
    }

    pub fn tolerates_cordon(&self) -> bool {
        self.tolerates(&Taint {
            key: CORDON_TAINT.to_owned(),
            value: String::new(),
            effect: "NoSchedule".to_owned(),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Component {
    ApiServer,
    ControllerManager,
    Scheduler,
    Proxy,
    Etcd,
}

impl Component {
    pub fn name(self) -> &'static str {
        match self {
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
            Self::Proxy => "kube-proxy",
            Self::Etcd => "etcd",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        let all = [
            Self::ApiServer,
            Self::ControllerManager,
            Self::Scheduler,
            Self::Proxy,
            Self::Etcd,
        ];
        all.into_iter().find(|component| component.name() == name)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum PodPhase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub created: Option<Timestamp>,
    /// Set once it is Terminating: the end of its grace period.
    pub deleted: Option<Timestamp>,
    pub finalizers: Vec<String>,
    pub labels: Arc<Labels>,
    pub owner: Option<Owner>,
    /// For a mirror pod, the UID by which the kubelet knows its static pod.
    pub static_uid: Option<String>,
    /// For a pod of ours, the keys of the terms, or the names of the volumes, that it stands for.
    #[serde(rename = "holds")]
    pub covers: Vec<String>,
    /// Empty until it is bound.
    pub node: String,
    pub placement: Placement,
    pub requests: Resources,
    /// Extended resources that it requests, and its host ports.
    pub devices: Devices,
    pub volumes: Vec<PodVolume>,
    /// The names of the emptyDir volumes that it says may be lost.
    pub scratch_volumes: Vec<String>,
    pub grace_seconds: u32,
    /// An annotation asks autoscalers not to evict it, or marks it as a CI job.
    pub asks_to_finish: bool,
    /// Its `restartPolicy` lets it end.
    pub can_finish: bool,
    /// It has one of the sidecars that attach, detach or provision a CSI driver's volumes.
    pub is_csi_controller: bool,
    /// How long its slowest probe takes to notice a failure.
    pub probe_seconds: u32,
    /// A surge has taken it out of its ReplicaSet, which `owner` still names.
    pub is_surged: bool,
    /// Its controller meanwhile. A rollout may remove the ReplicaSet.
    pub surged_for: Option<Owner>,
    pub phase: PodPhase,
    pub ready: bool,
    /// When `ready` last changed, on the node's clock.
    pub ready_since: Option<Timestamp>,
    /// Whether the kubelet reports a running container.
    pub running: bool,
    /// Its containers have all exited with status 0. Its phase says so only once its sidecars and sandbox have stopped.
    pub has_done_its_work: bool,
    /// When its newest container started, on the node's clock.
    pub started: Option<Timestamp>,
    pub restarts: u32,
    /// Why it does not run, in the kubelet's or the scheduler's words.
    pub problem: Option<String>,
    /// For a controller manager, its `--feature-gates`.
    pub feature_gates: Option<String>,
    /// For a part of Kubernetes itself, the release that its image's tag names.
    pub component: Option<(Component, Version)>,
    /// For a static pod of the control plane.
    pub arguments: Option<Box<Arguments>>,
}

impl Pod {
    pub fn object(&self) -> ObjectRef {
        ObjectRef::new("Pod", &self.namespace, &self.name)
    }

    /// The name of its directory and cgroup on the host.
    pub fn host_uid(&self) -> &str {
        self.static_uid.as_deref().unwrap_or(&self.uid)
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.phase, PodPhase::Succeeded | PodPhase::Failed)
    }

    pub fn is_terminating(&self) -> bool {
        self.deleted.is_some()
    }

    /// Neither finished nor on its way out.
    pub fn is_live(&self) -> bool {
        !self.is_finished() && !self.is_terminating()
    }

    pub fn owner_uid(&self) -> Option<&str> {
        self.owner.as_ref().map(|owner| owner.uid.as_str())
    }

    /// A static pod that has succeeded is not expected to be ready.
    pub fn is_unready_static(&self) -> bool {
        self.static_uid.is_some() && !self.ready && self.phase != PodPhase::Succeeded
    }

    pub fn is_owned_by(&self, kind: &str) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.kind == kind)
    }

    /// A pod of ours is owned by its Node, so a label alone exempts no workload.
    pub fn role(&self) -> Option<Role> {
        if !self.is_owned_by("Node") || self.static_uid.is_some() {
            return None;
        }
        let label = self.labels.get(ROLE_LABEL)?;
        [Role::Fence, Role::Interlock, Role::Anchor, Role::Host]
            .into_iter()
            .find(|role| role.name() == label)
    }

    /// Each claim's name, and whether it is that of a generic ephemeral volume, which is deleted with the pod.
    pub fn claims(&self) -> impl Iterator<Item = (&str, bool)> {
        self.volumes.iter().filter_map(|volume| {
            let VolumeKind::Claim(claim) = &volume.kind else {
                return None;
            };
            let rest = claim
                .strip_prefix(&self.name)
                .and_then(|rest| rest.strip_prefix('-'));
            Some((claim.as_str(), rest == Some(&volume.name)))
        })
    }

    /// An anchor lists a claim and mounts nothing.
    pub fn has_counted_volume(&self) -> bool {
        self.role() != Some(Role::Anchor) && self.volumes.iter().any(PodVolume::is_counted)
    }
}

/// One pod, and never a later one with its name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodRef {
    pub object: ObjectRef,
    pub uid: String,
    pub resource_version: String,
}

impl From<&Pod> for PodRef {
    fn from(pod: &Pod) -> Self {
        Self {
            object: pod.object(),
            uid: pod.uid.clone(),
            resource_version: pod.resource_version.clone(),
        }
    }
}
