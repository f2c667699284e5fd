//! `unmoor release`: give back the named nodes, or every node that has something of ours.

use std::ops::ControlFlow::{Break, Continue};

use futures::{StreamExt, stream};

use super::apply::take_lock;
use super::conclusion::Conclusion;
use super::named_nodes;
use crate::engine::{Goal, inspection};
use crate::formats::markers::Marker;
use crate::model::node::Node;
use crate::model::report::{Failure, NodeOutcome, Report};
use crate::model::rule::Severity;
use crate::model::text::some_of;
use crate::ports::Extra;
use crate::rules::{self, settle};
use crate::runner::hooks::{self, Failures};
use crate::runner::node::{NodeLoop, NodeResult};
use crate::runner::{Context, HostLink, pause, taints};

const NODES_AT_ONCE: usize = 8;

/// With no names, it takes every node, and runs the hooks that the plan's last run owes. `identity` is for the Lease.
pub async fn run(
    context: &Context,
    names: &[String],
    abandon: bool,
    identity: &str,
) -> Result<Report, Failure> {
    let conclusion = match named_nodes::open(context, names, true).await? {
        Break(refusal) => refusal,
        Continue(()) => {
            let mut held = names.iter().filter_map(|name| context.cache().node(name));
            if held.any(|node| node.record.evicted.iter().any(settle::is_operators)) {
                context.include(Extra::EveryPod).await?;
            }
            let mut conclusion = release(context, names, abandon).await;
            if conclusion.failure.is_none() {
                let failures = run_owed_hooks(context, names.is_empty(), identity).await;
                conclusion.add_hooks(failures);
                conclusion.hooks = context.hooks.reports.take();
            }
            if let Some(lock) = context.lock.get() {
                lock.release().await;
            }
            if names.is_empty() {
                conclusion.findings.extend(pause::warning(context).await);
            }
            conclusion
        }
    };
    Ok(conclusion.report("release", Severity::Blocker, &context.work.accept))
}

async fn run_owed_hooks(context: &Context, is_for_all: bool, identity: &str) -> Failures {
    let read = if is_for_all && !context.work.hooks.is_empty() {
        hooks::load(context).await.map(Some)
    } else {
        hooks::load_if_allowed(context).await
    };
    let owed = match read {
        Ok(Some(owed)) if owed.is_empty() => return Ok(Vec::new()),
        Ok(Some(owed)) if !is_for_all => return Ok(vec![rules::hooks::owed(&owed).temporary()]),
        Ok(Some(owed)) if owed.plan != context.work.plan_name => {
            return Ok(vec![rules::hooks::owed(&owed)]);
        }
        Ok(Some(owed)) => owed,
        _ if !is_for_all => return Ok(Vec::new()),
        Ok(None) => return Ok(vec![rules::markers::unread(Marker::OwedHooks)]),
        Err(failure) => return Err(failure),
    };
    // A run that is still at work runs its hooks itself.
    take_lock(context, identity).await?;
    if hooks::load(context).await?.plan != owed.plan {
        return Ok(Vec::new());
    }
    let mut failures = hooks::finish_nodes(context).await?;
    failures.extend(hooks::finish_earlier_run(context).await?);
    if failures.is_empty() {
        failures.extend(hooks::still_owed(context).await);
    }
    Ok(failures)
}

async fn release(context: &Context, names: &[String], abandon: bool) -> Conclusion {
    let by_name = !names.is_empty();
    let nodes: Vec<Node> = context.cache().read(|cluster| {
        let is_meant = |node: &&Node| {
            if by_name {
                names.contains(&node.name)
            } else {
                inspection::needs_release(cluster, node)
            }
        };
        cluster.nodes.values().filter(is_meant).cloned().collect()
    });
    let left_taints = taints::remove(context, by_name.then_some(names)).await;
    let goal = Goal::Release { abandon, by_name };
    let node_loop = |node: Node| {
        let link = HostLink::new(&node.name);
        NodeLoop::new(context, goal, node, link).run(|| ())
    };
    let node_results: Vec<NodeResult> = stream::iter(nodes)
        .map(node_loop)
        .buffered(NODES_AT_ONCE)
        .collect()
        .await;
    let ended_as = |outcome| {
        some_of(
            node_results
                .iter()
                .filter(|result| result.outcome == Some(outcome))
                .map(|result| &result.report.name),
        )
    };
    let success = match (
        ended_as(NodeOutcome::Released).as_str(),
        ended_as(NodeOutcome::LeftUnsettled).as_str(),
    ) {
        ("", "") => "Nothing was held.".into(),
        (released, "") => format!("Released {released}."),
        (_, unsettled) => {
            format!("No node is held, but the workloads of {unsettled} have not settled.")
        }
    };
    let mut conclusion = Conclusion::new(Vec::new(), left_taints, success);
    node_results
        .into_iter()
        .for_each(|result| conclusion.add_node_result(result));
    conclusion
}
