//! `unmoor verify`: is this node clean right now?

use std::time::Duration;

use clap::Args;
use jiff::Timestamp;

use super::options::{Settings, node_name};
use super::{Invocation, files, session};
use crate::cluster::Scope;
use crate::cluster::permissions::Work;
use crate::model::event::Happening;
use crate::model::finding::Finding;
use crate::model::report::{Failure, Report};
use crate::model::rule::{Rule, Severity};
use crate::plan::Via;
use crate::rules::{fleet, inspect, unclean};
use crate::runner::link::Link;
use crate::runner::{Context, preflight, survey};

/// A pod that has just been deleted, such as the last command's host pod, takes a moment to stop.
const LOOKS: usize = 4;

#[derive(Args)]
pub struct Arguments {
    #[arg(value_parser = node_name)]
    node: String,
    #[command(flatten)]
    settings: Settings,
}

pub async fn run(invocation: &Invocation, arguments: Arguments) -> Result<Report, Failure> {
    let plan = files::plan(
        invocation,
        arguments.settings.plan.as_deref(),
        arguments.settings.host,
    )?;
    session::need_hosts(invocation, &plan)?;
    let context = session::open(invocation, plan, Scope::Node(&arguments.node)).await?;
    let mut links =
        session::links(&context.mirror.read(|cluster| {
            session::named_nodes(cluster, std::slice::from_ref(&arguments.node))
        })?);
    let mut findings = if context.plan.spec.host.via == Via::Pod {
        preflight::permissions(&context, Work::Read).await?
    } else {
        Vec::new()
    };
    if findings.is_empty() {
        let judged = judge(&context, &mut links).await;
        survey::close(&context, &mut links).await;
        findings = judged?;
    }
    let nodes = context
        .mirror
        .read(|cluster| session::node_reports(cluster, &session::looks(&links)));
    Ok(session::judged(
        invocation,
        nodes,
        findings,
        Severity::Blocker,
        format!("Node {} is clean.", arguments.node),
    ))
}

async fn judge(context: &Context, links: &mut [Link]) -> Result<Vec<Finding>, Failure> {
    let mut looks = 0;
    loop {
        survey::look(context, links.iter_mut().collect()).await?;
        // The API is read after the host, so that nothing bound in between is missed.
        context
            .signals
            .unless_stopped(context.mirror.refresh())
            .await??;
        looks += 1;
        let findings = context
            .mirror
            .read(|cluster| prove(context, cluster, links));
        let may_pass =
            |finding: &Finding| finding.rule == Rule::PodTerminating && finding.object.is_none();
        if looks == LOOKS || findings.is_empty() || !findings.iter().all(may_pass) {
            return Ok(findings);
        }
        context
            .signals
            .unless_stopped(tokio::time::sleep(Duration::from_secs(1)))
            .await?;
    }
}

fn prove(
    context: &Context,
    cluster: &crate::model::cluster::Cluster,
    links: &[Link],
) -> Vec<Finding> {
    let looks = session::looks(links);
    let Some(view) = fleet::views(cluster, &looks, Timestamp::now()).next() else {
        return vec![Finding::new(
            Rule::NodeGone,
            "the node was deleted while it was looked at",
        )];
    };
    let node = view.node;
    let record = match node.record() {
        Ok(record) => record,
        Err(_) => {
            return crate::engine::foreign_hold(crate::engine::Goal::Drain, &context.plan, node)
                .into_iter()
                .collect();
        }
    };
    match unclean::judge(
        &view,
        links[0].looked.map(|look_ended| crate::safety::Moment {
            look_ended,
            api_read: view.now,
        }),
    ) {
        unclean::Verdict::NeedsFreshEvidence => vec![view.unreachable()],
        unclean::Verdict::Unclean(findings) => {
            inspect::unsupported(node).map_or(findings, |unsupported| vec![unsupported])
        }
        unclean::Verdict::Clean(proof) => {
            context.events.emit(
                Some(&node.name),
                Happening::Proved(proof.evidence().clone()),
            );
            let finding = Finding::new(
                Rule::FenceMissing,
                "the node is clean now, but unmoor does not hold it, so a volume can arrive at any time",
            ).graded(Severity::Warning);
            let unheld = record.is_none().then(|| {
                finding
                    .on(&node.name)
                    .about(node.object())
                    .remedy("Hold it with unmoor drain.")
            });
            unclean::warnings(&view).into_iter().chain(unheld).collect()
        }
    }
}
