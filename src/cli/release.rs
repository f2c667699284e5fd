//! `unmoor release`.

use clap::Args;
use futures::{StreamExt, stream};

use super::options::{Settings, node_name};
use super::{Invocation, Stop, files, hold};
use crate::engine::{Goal, RELEASED};
use crate::model::node::Node;
use crate::model::report::Report;
use crate::model::text::some_of;
use crate::runner::link::Link;
use crate::runner::turn::{Ending, Turn};

const NODES_AT_ONCE: usize = 8;

#[derive(Args)]
pub struct Arguments {
    #[arg(value_parser = node_name, required_unless_present = "all", conflicts_with = "all")]
    node: Option<String>,
    /// Release every node that unmoor holds
    #[arg(long)]
    all: bool,
    /// Give up a started change: accept any kubelet that has restarted since the last step and is Ready
    #[arg(long)]
    abandon: bool,
    /// Accepted for symmetry; release never asks
    #[arg(short, long, hide = true)]
    yes: bool,
    #[command(flatten)]
    settings: Settings,
}

pub async fn run(invocation: &Invocation, arguments: Arguments) -> Result<Report, Stop> {
    let plan = files::plan(
        invocation,
        arguments.settings.plan.as_deref(),
        arguments.settings.host,
    )?;
    let context = hold::open(invocation, plan, arguments.node.as_slice(), true).await?;
    let nodes: Vec<Node> = context.mirror.read(|cluster| {
        let has_ours = |node: &Node| {
            node.is_held() || cluster.pods_on(&node.name).any(|pod| pod.role().is_some())
        };
        cluster
            .nodes
            .values()
            .filter(|node| {
                arguments
                    .node
                    .as_ref()
                    .map_or_else(|| has_ours(node), |name| *name == node.name)
            })
            .cloned()
            .collect()
    });
    let goal = Goal::Release {
        abandon: arguments.abandon,
    };
    let turn = |node: Node| {
        let link = Link::new(&node.name);
        Turn::new(&context, goal, node, link).run()
    };
    let endings: Vec<Ending> = stream::iter(nodes)
        .map(turn)
        .buffered(NODES_AT_ONCE)
        .collect()
        .await;
    let released: Vec<&String> = endings
        .iter()
        .filter(|ending| ending.report.state.as_deref() == Some(RELEASED))
        .map(|ending| &ending.report.name)
        .collect();
    let done = if released.is_empty() {
        "Nothing was held.".into()
    } else {
        format!("Released {}.", some_of(released))
    };
    Ok(hold::conclude(invocation, endings, Vec::new(), None, done))
}
