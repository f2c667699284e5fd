//! Whether what was evicted from a node is ready again.

use std::collections::HashMap;

use super::waivers;
use crate::model::cluster::Cluster;
use crate::model::finding::{Finding, ObjectRef};
use crate::model::node::{Node, affinity_allows};
use crate::model::pod::Pod;
use crate::model::record::Evicted;
use crate::model::rule::Rule;
use crate::model::state::{NodeState, Work};
use crate::model::text::quote;
use crate::plan::Spec;
use crate::upstream::volumes;

/// The controllers of `pods` that the node's record does not list yet, each with its ready count.
pub fn unlisted_owners<'a>(
    cluster: &Cluster,
    node: &Node,
    pods: impl Iterator<Item = &'a Pod>,
) -> Vec<Evicted> {
    let mut owners: Vec<Evicted> = Vec::new();
    for pod in pods.filter(|pod| pod.is_live() && !node.record.has_evicted_from(pod.owner_uid())) {
        let Some(owner) = &pod.owner else { continue };
        if owners.iter().all(|known| known.uid != owner.uid) {
            owners.push(Evicted {
                owner: ObjectRef::new(&owner.kind, &pod.namespace, &owner.name),
                uid: owner.uid.clone(),
                ready: 0,
            });
        }
    }
    let counts = ready_counts(cluster, node, &owners);
    for (evicted, ready) in owners.iter_mut().zip(counts) {
        // A command on one node lists no other node's pods, and has only the controller's own count.
        let workload = cluster.workloads.get(&evicted.owner.kind, &evicted.uid);
        evicted.ready = match workload {
            Some(workload) if !cluster.has_every_pod => ready.max(workload.ready),
            _ => ready,
        };
    }
    owners
}

/// A blocker for each evicted controller that has fewer ready pods than it had and wants, unless the plan accepts it.
pub fn unsettled(cluster: &Cluster, node: &Node, spec: &Spec) -> Vec<Finding> {
    let evicted = &node.record.evicted;
    let mut found = Vec::new();
    for (evicted, ready) in evicted.iter().zip(ready_counts(cluster, node, evicted)) {
        let (owner, wanted) = (
            &evicted.owner,
            wanted(cluster, node, evicted).min(evicted.ready),
        );
        if ready < wanted {
            let remedy = format!(
                "See why with kubectl get pods -n {}, then run apply again. To go on without it: accept: [{{rule: not-settled, object: {owner}, reason: ...}}]",
                quote(&owner.namespace)
            );
            let finding = Finding::new(
                Rule::NotSettled,
                format!("{owner} has {ready} of {wanted} ready"),
            );
            found.push(finding.on(&node.name).about(owner.clone()).remedy(remedy));
        }
    }
    waivers::apply(&spec.accept, &mut found);
    found
}

/// Whether the plan must see the node's workloads settled before it takes another node.
pub fn is_awaited(node: &Node, spec: &Spec) -> bool {
    match node.state() {
        _ if node.record.was_unsettled => true,
        NodeState::Releasing(Work::Plan(..))
        | NodeState::Settling(Work::Plan(..))
        | NodeState::Unsettled(..) => true,
        NodeState::Draining(_) => spec.nodes.selects(node),
        _ => false,
    }
}

/// The ready pods of each owner; for a DaemonSet, only on this node.
fn ready_counts(cluster: &Cluster, node: &Node, owners: &[Evicted]) -> Vec<u32> {
    if owners.is_empty() {
        return Vec::new();
    }
    let mut counts: HashMap<&str, u32> =
        owners.iter().map(|owner| (owner.uid.as_str(), 0)).collect();
    for pod in cluster.every_pod().filter(|pod| pod.ready && pod.is_live()) {
        if (pod.node == node.name || !pod.is_owned_by("DaemonSet"))
            && let Some(count) = pod.owner_uid().and_then(|uid| counts.get_mut(uid))
        {
            *count += 1;
        }
    }
    owners
        .iter()
        .map(|owner| counts[owner.uid.as_str()])
        .collect()
}

fn wanted(cluster: &Cluster, node: &Node, evicted: &Evicted) -> u32 {
    let is_its = |pod: &&Pod| pod.owner_uid() == Some(&evicted.uid);
    let kind = evicted.owner.kind.as_str();
    match (kind, cluster.workloads.get(kind, &evicted.uid)) {
        ("DaemonSet", _) if node.state().is_fenced() => 0,
        ("DaemonSet", Some(set)) => {
            let placement = &set.template.placement;
            let mut own_taints = node
                .taints
                .iter()
                .filter(|taint| !taint.key.starts_with("node.kubernetes.io/"));
            u32::from(own_taints.all(|taint| placement.tolerates(taint)) && placement.selects(node))
        }
        ("Job", _) | ("DaemonSet" | "ReplicaSet" | "StatefulSet", None) => 0,
        // What needs a node that stays cordoned cannot come back through us.
        _ if node.cordoned
            && cluster
                .unbound_pods()
                .filter(is_its)
                .any(|pod| pod.problem.is_some() && is_tied_to(cluster, node, pod)) =>
        {
            0
        }
        (_, Some(workload)) => workload.desired,
        // Nothing says how many pods an operator wants, and some never replace theirs.
        (_, None)
            if cluster
                .every_pod()
                .filter(is_its)
                .any(|pod| pod.is_live() && !pod.ready) =>
        {
            u32::MAX
        }
        (_, None) => 0,
    }
}

/// Whether the pod's own placement, or that of its volumes, allows no other node.
fn is_tied_to(cluster: &Cluster, node: &Node, pod: &Pod) -> bool {
    let allows = |other: &Node| {
        pod.placement.selects(other)
            && volumes::of_pod(cluster, pod)
                .filter_map(|volume| volume.persistent)
                .all(|volume| affinity_allows(&volume.node_affinity, other))
    };
    let mut others = cluster
        .nodes
        .values()
        .filter(|other| other.name != node.name);
    !others.any(allows)
}
