//! Which nodes a command is about.

use crate::model::cluster::Cluster;
use crate::model::node::Node;
use crate::model::report::Failure;
use crate::model::state::NodeState;
use crate::plan::Plan;

/// The named nodes, each once; all nodes if none is named.
pub fn named_nodes(cluster: &Cluster, names: &[String]) -> Result<Vec<String>, Failure> {
    if let Some(unknown) = names.iter().find(|name| !cluster.nodes.contains_key(*name)) {
        let closest = cluster
            .nodes
            .keys()
            .min_by_key(|known| strsim::levenshtein(known, unknown));
        let remedy = closest.map_or("The cluster has no nodes.".into(), |closest| {
            format!("Did you mean {closest}? kubectl get nodes lists them.")
        });
        return Err(Failure::invalid(
            format!("there is no node {unknown}"),
            remedy,
        ));
    }
    Ok(cluster
        .nodes
        .keys()
        .filter(|name| names.is_empty() || names.contains(name))
        .cloned()
        .collect())
}

/// The plan's nodes, and any other that it has left unfinished, by name.
pub fn planned_nodes(cluster: &Cluster, plan: &Plan) -> Result<Vec<String>, Failure> {
    named_nodes(cluster, &plan.spec.nodes.names)?;
    let is_unfinished = |node: &Node| match node.state() {
        NodeState::Unsettled(run, _) => plan.owns(run),
        state => state
            .run()
            .is_some_and(|run| run.plan == plan.metadata.name),
    };
    let planned = cluster
        .nodes
        .values()
        .filter(|node| plan.spec.nodes.selects(node) || is_unfinished(node));
    let names: Vec<String> = planned.map(|node| node.name.clone()).collect();
    if names.is_empty() {
        return Err(Failure::invalid(
            "the plan selects no node",
            "Compare spec.nodes with: kubectl get nodes --show-labels",
        ));
    }
    Ok(names)
}
