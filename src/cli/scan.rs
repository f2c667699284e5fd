//! `unmoor scan`: is there damage already?

use clap::Args;
use jiff::Timestamp;

use super::options::{GateOptions, Settings, node_name};
use super::{Invocation, files, session};
use crate::cluster::Scope;
use crate::cluster::permissions::Work;
use crate::model::finding::Finding;
use crate::model::report::{Failure, Report};
use crate::model::rule::{Rule, Severity};
use crate::model::text::count;
use crate::plan::Via;
use crate::rules::fleet;
use crate::runner::link::Link;
use crate::runner::{Context, preflight, survey};

#[derive(Args)]
pub struct Arguments {
    /// The nodes to scan [default: all]
    #[arg(value_name = "NODE", value_parser = node_name)]
    nodes: Vec<String>,
    #[command(flatten)]
    pub gate: GateOptions,
    #[command(flatten)]
    settings: Settings,
}

pub async fn run(invocation: &Invocation, arguments: Arguments) -> Result<Report, Failure> {
    let plan = files::plan(
        invocation,
        arguments.settings.plan.as_deref(),
        arguments.settings.host,
    )?;
    let (nodes, mut findings) = if let Some(path) = &arguments.gate.snapshot {
        let snapshot = files::snapshot(path)?;
        let names = session::named_nodes(&snapshot.cluster, &arguments.nodes)?;
        let looks = snapshot.looks(&names);
        (
            session::node_reports(&snapshot.cluster, &looks),
            fleet::scan(&snapshot.cluster, &looks, &plan.spec, snapshot.taken),
        )
    } else {
        let scope = if let [only] = &arguments.nodes[..] {
            Scope::Node(only)
        } else {
            Scope::Everything
        };
        let context = session::open(invocation, plan, scope).await?;
        let (links, findings) = live(&context, &arguments.nodes).await?;
        (
            context
                .mirror
                .read(|cluster| session::node_reports(cluster, &session::looks(&links))),
            findings,
        )
    };
    // No plan chooses the nodes here, so a mixed cluster could otherwise never pass.
    let is_unasked = |finding: &&mut Finding| {
        finding.rule == Rule::UnsupportedNode && arguments.nodes.is_empty()
    };
    for finding in findings.iter_mut().filter(is_unasked) {
        (finding.severity, finding.remedy) =
            (Severity::Warning, "Check that node by other means.".into());
    }
    let seen = nodes.iter().filter(|node| node.inspected).count();
    let clean = match nodes.len() - seen {
        0 => format!("No damage on {}.", count(seen, "node")),
        unseen => format!(
            "No damage in the API. {} not looked at.",
            count(unseen, "host")
        ),
    };
    Ok(session::judged(
        invocation,
        nodes,
        findings,
        arguments.gate.fail_on,
        clean,
    ))
}

/// Scans the named nodes, or all, and returns their closed links with the findings.
pub async fn live(
    context: &Context,
    names: &[String],
) -> Result<(Vec<Link>, Vec<Finding>), Failure> {
    let mut links = session::links(
        &context
            .mirror
            .read(|cluster| session::named_nodes(cluster, names))?,
    );
    if context.plan.spec.host.via == Via::Pod {
        let missing = preflight::permissions(context, Work::Read).await?;
        if !missing.is_empty() {
            return Ok((links, missing));
        }
    }
    let judge = |links: &[Link]| {
        context.mirror.read(|cluster| {
            fleet::scan(
                cluster,
                &session::looks(links),
                &context.plan.spec,
                Timestamp::now(),
            )
        })
    };
    let findings = survey::judged(context, &mut links, judge).await;
    survey::close(context, &mut links).await;
    Ok((links, findings?))
}
