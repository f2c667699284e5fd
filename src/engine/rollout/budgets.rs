//! Keeps nodes that run together from competing for a disruption budget.

use std::collections::BTreeMap;

use crate::fate;
use crate::model::cluster::Cluster;
use crate::model::node::Node;
use crate::model::pod::Pod;
use crate::model::workload::Budget;

/// Evictions to come, by the budget's namespace and name.
type Evictions<'a> = BTreeMap<(&'a str, &'a str), (&'a Budget, i32)>;

/// What the active nodes have yet to ask of each budget.
pub struct Demand<'a> {
    cluster: &'a Cluster,
    /// None while no node is active.
    evictions: Option<Evictions<'a>>,
}

impl<'a> Demand<'a> {
    pub fn of(cluster: &'a Cluster, active: &[String]) -> Self {
        Self {
            cluster,
            evictions: (!active.is_empty()).then(|| evictions(cluster, active)),
        }
    }

    /// A budget that the active nodes draw on, and that has too little for `node` as well.
    pub fn contested_by(&self, node: &Node) -> Option<&'a Budget> {
        let active = self.evictions.as_ref()?;
        evictions(self.cluster, std::slice::from_ref(&node.name))
            .into_iter()
            .find_map(|(key, (budget, wanted))| {
                let promised = active.get(&key).map_or(0, |&(_, number)| number);
                // Pods that are evicted already have left their node, and show only in the budget's status.
                let drawn_on =
                    promised > 0 || budget.allowed <= 0 || budget.healthy < budget.expected;
                (drawn_on && wanted + promised > budget.allowed).then_some(budget)
            })
    }
}

fn evictions<'a>(cluster: &'a Cluster, nodes: &[String]) -> Evictions<'a> {
    let mut evictions = Evictions::new();
    let is_evicted =
        |node: &Node, pod: &Pod| pod.is_live() && fate::stays(cluster, node, pod).is_none();
    let nodes = nodes.iter().filter_map(|name| cluster.nodes.get(name));
    let pods = nodes.flat_map(|node| {
        cluster
            .pods_on(&node.name)
            .filter(move |pod| is_evicted(node, pod))
    });
    for budget in pods.flat_map(|pod| cluster.budgets_of(pod)) {
        evictions
            .entry((&budget.namespace, &budget.name))
            .or_insert((budget, 0))
            .1 += 1;
    }
    evictions
}
