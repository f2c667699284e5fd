//! Whether an evicted pod has somewhere else to go. An estimate: it weighs labels, taints, CPU, memory and pod slots.

use std::collections::HashMap;

use crate::model::cluster::Cluster;
use crate::model::finding::Finding;
use crate::model::node::{Node, Resources, affinity_allows};
use crate::model::pod::Pod;
use crate::model::rule::Rule;
use crate::view::NodeView;

pub struct Room<'a> {
    /// Nodes that take pods, with what they have left.
    open: Vec<(&'a Node, Resources)>,
    /// Two nodes that fit an owner's pods: at least one is not the node being drained.
    fits: HashMap<&'a str, Vec<&'a str>>,
}

impl<'a> Room<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        let open = cluster
            .nodes
            .values()
            .filter(|node| node.ready && !node.cordoned)
            .filter_map(|node| {
                let (mut left, mut slots) = (node.allocatable, node.max_pods);
                for pod in cluster.pods_on(&node.name).filter(|pod| !pod.is_finished()) {
                    left = Resources {
                        cpu: left.cpu.saturating_sub(pod.requests.cpu),
                        memory: left.memory.saturating_sub(pod.requests.memory),
                    };
                    slots = slots.saturating_sub(1);
                }
                (slots > 0).then_some((node, left))
            });
        Self {
            open: open.collect(),
            fits: HashMap::new(),
        }
    }

    /// Why the pod would stay down until its node returns.
    pub fn check(&mut self, view: &NodeView<'a>, pod: &'a Pod) -> Option<Finding> {
        let owner = pod
            .owner
            .as_ref()
            .filter(|owner| owner.kind != "DaemonSet" && pod.is_live())?;
        let elsewhere = |name: &str| name != view.node.name;
        let pins = |terms: &[_]| {
            !terms.is_empty()
                && !view
                    .cluster
                    .nodes
                    .values()
                    .any(|node| elsewhere(&node.name) && affinity_allows(terms, node))
        };
        let finding = if let Some(volume) = view.volumes_of(pod).find(|volume| {
            volume
                .persistent
                .is_some_and(|own| pins(&own.node_affinity))
        }) {
            Finding::new(
                Rule::LocalVolumePinsPod,
                format!(
                    "{} ties {} to this node, so it is down until the node returns",
                    volume.object(),
                    pod.object()
                ),
            )
            .remedy("Make sure that its other replicas can carry the load.")
        } else {
            let fits = |(node, left): &&(&Node, Resources)| {
                let within = |wanted: i64, left: i64| wanted == 0 || wanted <= left;
                within(pod.requests.cpu, left.cpu)
                    && within(pod.requests.memory, left.memory)
                    && pod.placement.selects(node)
                    && node
                        .taints
                        .iter()
                        .all(|taint| pod.placement.tolerates(taint))
            };
            let search = || {
                self.open
                    .iter()
                    .filter(fits)
                    .map(|(node, _)| node.name.as_str())
                    .take(2)
                    .collect()
            };
            if self
                .fits
                .entry(&owner.uid)
                .or_insert_with(search)
                .iter()
                .any(|name| elsewhere(name))
            {
                return None;
            }
            Finding::new(
                Rule::NoRoom,
                format!(
                    "no other node fits {}, so it is down until this one returns",
                    pod.object()
                ),
            )
            .remedy("Add a node first, or accept the downtime.")
        };
        Some(finding.on(&view.node.name).about(pod.object()))
    }
}
