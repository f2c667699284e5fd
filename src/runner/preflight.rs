//! The checks that need the API server's own word: permissions, and whether our fence would be admitted.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::Context;
use crate::cluster::permissions::{Work, needs};
use crate::cluster::{access, pods};
use crate::engine;
use crate::model::finding::Finding;
use crate::model::host::Look;
use crate::model::report::Failure;
use crate::model::rule::Rule;
use crate::view::NodeView;

pub async fn permissions(context: &Context, work: Work) -> Result<Vec<Finding>, Failure> {
    let missing = access::missing(&context.api, needs(work, &context.plan.spec.host)).await;
    Ok(missing
        .map_err(|error| error.into_failure("review these credentials' permissions"))?
        .iter()
        .map(access::finding)
        .collect())
}

pub fn fence_refused(context: &Context, why: &str) -> Finding {
    let namespace = &context.plan.spec.host.pod.namespace;
    Finding::new(Rule::CannotFence, format!("the fence cannot be created in namespace {namespace}: {why}"))
        .remedy("Exempt it from that policy, or name a namespace that admits system-node-critical pods with no requests in host.pod.namespace.")
}

/// Dry-runs each different fence that these nodes need.
pub async fn fences<'a>(
    context: &Context,
    names: impl Iterator<Item = &'a str>,
) -> Result<Vec<Finding>, Failure> {
    let (mut tried, mut found) = (BTreeSet::new(), Vec::new());
    for node in names.filter_map(|name| context.mirror.node(name)) {
        let fence = context.mirror.read(|cluster| {
            engine::fence_for(&NodeView::new(
                cluster,
                &node,
                &Look::Skipped,
                Timestamp::now(),
            ))
        });
        let Some(fence) = fence.filter(|fence| tried.insert(fence.covers.clone())) else {
            continue;
        };
        let verdict = pods::dry_run(&context.api, &fence, &node, &context.plan.spec.host.pod).await;
        if let Err(why) = verdict.map_err(|error| error.into_failure("dry-run the fence"))? {
            found.push(
                fence_refused(context, &why)
                    .on(&node.name)
                    .about(node.object()),
            );
        }
    }
    Ok(found)
}
