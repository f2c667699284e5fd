//! The checks that need the API server's own word: permissions, and whether our fence would be admitted.

use std::collections::BTreeSet;

use super::context::Context;
use crate::engine;
use crate::model::finding::Finding;
use crate::model::report::Failure;
use crate::model::rule::Rule;
use crate::plan::Via;
use crate::ports::Access;

pub async fn permissions(context: &Context, access: Access) -> Result<Vec<Finding>, Failure> {
    let missing = context.api.missing_permissions(access).await;
    missing.map_err(|error| error.into_failure("review these credentials' permissions"))
}

/// Only a host pod needs more than the lists, which have succeeded by now.
pub async fn permissions_to_look(context: &Context) -> Result<Vec<Finding>, Failure> {
    match context.plan.spec.host.via {
        Via::Pod => permissions(context, Access::Read).await,
        _ => Ok(Vec::new()),
    }
}

pub fn fence_refused(context: &Context, why: &str) -> Finding {
    let namespace = &context.plan.spec.host.pod.namespace;
    Finding::new(Rule::CannotFence, format!("the fence cannot be created in namespace {namespace}: {why}"))
        .remedy("Exempt it from that policy, or name a namespace that admits system-node-critical pods with no requests in host.pod.namespace.")
}

/// Dry-runs each different fence that these nodes need.
pub async fn fences(context: &Context, names: &[String]) -> Result<Vec<Finding>, Failure> {
    let (mut tried, mut found) = (BTreeSet::new(), Vec::new());
    for node in names.iter().filter_map(|name| context.cache().node(name)) {
        let fence = context
            .cache()
            .read(|cluster| engine::missing_fence(cluster, &node));
        let Some(fence) = fence.filter(|fence| tried.insert(fence.covers.clone())) else {
            continue;
        };
        let refusal = context.api.dry_run_pod(&fence, &node).await;
        if let Some(why) = refusal.map_err(|error| error.into_failure("dry-run the fence"))? {
            found.push(
                fence_refused(context, &why)
                    .on(&node.name)
                    .about(node.object()),
            );
        }
    }
    Ok(found)
}
