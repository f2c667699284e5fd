//! `unmoor apply`: run a plan, or resume it.

use std::path::PathBuf;

use clap::Args;
use jiff::Timestamp;

use super::options::{Consent, HostOptions, node_name};
use super::{Invocation, check, files, hold, session};
use crate::cluster::lease::Lock;
use crate::cluster::permissions::Work;
use crate::cluster::{Scope, host_pod};
use crate::engine::{AT_TARGET, Goal, foreign_hold, preview};
use crate::model::event::Happening;
use crate::model::finding::Finding;
use crate::model::report::{Failure, NodeReport, Outcome, Report};
use crate::model::rule::Severity;
use crate::model::text::count;
use crate::plan::{Plan, parse_duration};
use crate::rules::{fleet, inspect};
use crate::runner::fleet::{Fleet, Limits, notify};
use crate::runner::link::Link;
use crate::runner::{Context, preflight, survey};
use crate::view::NodeView;

#[derive(Args)]
pub struct Arguments {
    /// The plan; - reads standard input
    #[arg(short = 'f', long = "filename", value_name = "PLAN")]
    plan: PathBuf,
    #[command(flatten)]
    consent: Consent,
    /// Run this node's failed or lost step again, or all its upgrade steps if the kubelet is not confirmed
    #[arg(long, value_name = "NODE", value_parser = node_name)]
    retry: Vec<String>,
    /// Start at most this many nodes
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_nodes: Option<u32>,
    /// Start no new node after this: a duration (4h) or a time with its offset (2027-01-09T05:00:00+01:00)
    #[arg(long, value_name = "WHEN", value_parser = deadline)]
    deadline: Option<Timestamp>,
    /// Write a self-contained HTML report of the run
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
    #[command(flatten)]
    host: HostOptions,
}

fn deadline(text: &str) -> Result<Timestamp, String> {
    let after = || {
        Timestamp::now()
            .checked_add(parse_duration(text).ok()?)
            .ok()
    };
    text.parse().ok().or_else(after).ok_or(
        "write a duration such as 4h, or a time with its offset such as 2027-01-09T05:00:00Z"
            .into(),
    )
}

pub async fn run(invocation: &Invocation, arguments: Arguments) -> Result<Report, Failure> {
    let plan = files::plan(invocation, Some(&arguments.plan), arguments.host)?;
    session::need_hosts(invocation, &plan)?;
    arguments.consent.check_possible()?;
    arguments
        .report
        .as_deref()
        .map_or(Ok(()), files::check_writable)?;
    let mut context = session::open(invocation, plan, Scope::Everything).await?;
    if let Some(wrong) = context
        .mirror
        .read(|cluster| fleet::wrong_cluster(cluster, &context.plan.spec))
    {
        return Ok(session::refused(invocation, vec![wrong]));
    }
    context.mirror.read(|cluster| {
        check_nodes(
            cluster,
            &context.plan,
            &arguments.retry,
            arguments.consent.dry_run,
        )
    })?;
    let missing = preflight::permissions(&context, Work::Apply).await?;
    if !missing.is_empty() {
        let mut report = session::refused(invocation, missing);
        if !arguments.consent.dry_run {
            note_holds(&context, &mut report);
        }
        return Ok(report);
    }
    context.mirror.watch();
    if !arguments.consent.dry_run {
        let waiting = |holder: &str| context.note_lease_wait(holder);
        context.lock = Some(
            context
                .signals
                .unless_stopped(Lock::acquire(&context.api, identity(), waiting))
                .await??,
        );
        context.acts = true;
    }
    let limits = Limits {
        retry: arguments.retry,
        max_nodes: arguments.max_nodes.map(|most| most as usize),
        deadline: arguments.deadline,
        own_node: std::env::var("UNMOOR_OWN_NODE").ok(),
    };
    let mut links = Vec::new();
    let mut report = roll(
        invocation,
        &context,
        &arguments.consent,
        &limits,
        &mut links,
    )
    .await
    .unwrap_or_else(|failure| Report::failed(invocation.name, failure));
    survey::close(&context, &mut links).await;
    if let Some(lock) = &context.lock {
        note_holds(&context, &mut report);
        lock.release().await;
    }
    Ok(report)
}

fn check_nodes(
    cluster: &crate::model::cluster::Cluster,
    plan: &Plan,
    retry: &[String],
    dry_run: bool,
) -> Result<(), Failure> {
    let names = session::planned_nodes(cluster, plan)?;
    if let Some(stranger) = retry.iter().find(|name| !names.contains(name)) {
        return Err(Failure::invalid(
            format!("--retry names {stranger}, which is not one of the plan's nodes"),
            "unmoor status shows which nodes are held.",
        ));
    }
    // A drain can be previewed before its steps are written.
    match names.iter().find(|name| {
        !dry_run
            && plan
                .spec
                .steps_for(&cluster.nodes[*name])
                .upgrade
                .is_empty()
    }) {
        Some(name) => Err(Failure::invalid(
            format!("the plan has no upgrade step for node {name}"),
            "Add one under spec.steps.upgrade; it must restart the kubelet.",
        )),
        None => Ok(()),
    }
}

/// Who holds the Lease, for a colleague to read. The random part tells two runs of one person apart.
fn identity() -> String {
    let first_of = |names: [&str; 2]| names.into_iter().find_map(|name| std::env::var(name).ok());
    let machine = first_of(["HOSTNAME", "COMPUTERNAME"])
        .or_else(|| std::fs::read_to_string("/etc/hostname").ok())
        .unwrap_or_default();
    let user = first_of(["USER", "USERNAME"]).unwrap_or("unmoor".into());
    format!(
        "{user}@{} (pid {}, {:.8})",
        machine.trim(),
        std::process::id(),
        uuid::Uuid::new_v4().simple().to_string()
    )
}

/// Inspects every node, then gives each its turn. Links that are left in `links` are the caller's to close.
async fn roll(
    invocation: &Invocation,
    context: &Context,
    consent: &Consent,
    limits: &Limits,
    links: &mut Vec<Link>,
) -> Result<Report, Failure> {
    let (mirror, plan) = (&context.mirror, &context.plan);
    let mut names = mirror.read(|cluster| session::planned_nodes(cluster, plan))?;
    names.sort_by_key(|name| limits.own_node.as_ref() == Some(name));
    *links = session::links(&names);
    context.events.emit(
        None,
        Happening::Did(format!("inspecting {}", count(names.len(), "node"))),
    );
    let judge = |links: &[Link]| {
        mirror.read(|cluster| {
            check::findings(cluster, &session::looks(links), plan, Timestamp::now())
        })
    };
    let mut findings = survey::judged(context, links, judge).await?;
    let with_previews = consent.dry_run || !consent.yes;
    let nodes: Vec<NodeReport> = mirror.read(|cluster| {
        let looks = session::looks(links);
        fleet::views(cluster, &looks, Timestamp::now())
            .map(|view| describe(&view, plan, with_previews.then_some(&findings)))
            .collect()
    });
    let to_do: Vec<&str> = nodes
        .iter()
        .filter(|node| node.state.as_deref() != Some(AT_TARGET))
        .map(|node| node.name.as_str())
        .collect();
    findings.extend(preflight::fences(context, to_do.iter().copied()).await?);
    let summary = match to_do.len() {
        0 => format!("Nothing to do: {} {AT_TARGET}.", count(nodes.len(), "node")),
        some => {
            format!(
                "This was a dry run; nothing was changed. {} would go in the order shown.",
                count(some, "node")
            )
        }
    };
    let mut inspection = session::judged(
        invocation,
        nodes.clone(),
        findings,
        Severity::Blocker,
        summary,
    );
    if consent.dry_run {
        return Ok(inspection);
    }
    sweep(context, links).await;

    // Blockers elsewhere start nothing new, but a node that is held already is better finished than left down.
    let resumable = |name: &str| {
        mirror.node(name).is_some_and(|node| {
            node.run().is_some() && foreign_hold(Goal::Apply, plan, &node).is_none()
        })
    };
    let going: Vec<&str> = to_do
        .iter()
        .copied()
        .filter(|name| inspection.outcome == Outcome::Ok || resumable(name))
        .collect();
    if !going.is_empty() {
        consent
            .obtain(
                context,
                &inspection,
                &format!(
                    "Apply plan {} to {} of {}?",
                    plan.metadata.name,
                    count(going.len(), "node"),
                    context.api.server()
                ),
            )
            .await?;
    }
    inspection
        .nodes
        .iter_mut()
        .for_each(|node| node.preview = None);
    if going.is_empty() {
        return Ok(inspection);
    }
    let pending: Vec<Link> = links
        .extract_if(.., |link| going.contains(&link.node.as_str()))
        .collect();
    survey::close(context, links).await;
    let outcomes = Fleet::new(context, limits, pending, nodes.len() - to_do.len())
        .run()
        .await;
    let done = format!(
        "Plan {} is done on {}.",
        plan.metadata.name,
        count(outcomes.endings.len(), "node")
    );
    // What the inspection warned of on a node is over once that node is done.
    let is_over = |finding: &Finding| {
        finding.severity == Severity::Warning
            && outcomes.endings.iter().any(|ending| {
                ending.succeeded && finding.node.as_ref() == Some(&ending.report.name)
            })
    };
    let findings = inspection
        .findings
        .into_iter()
        .filter(|finding| !is_over(finding))
        .chain(outcomes.findings)
        .collect();
    let mut report = hold::conclude(invocation, outcomes.endings, findings, outcomes.halt, done);
    let ended = std::mem::take(&mut report.nodes);
    report.nodes = inspection
        .nodes
        .into_iter()
        .map(|before| {
            ended
                .iter()
                .find(|node| node.name == before.name)
                .cloned()
                .unwrap_or(before)
        })
        .collect();
    notify(context, "finished", None, &report.summary).await;
    Ok(report)
}

fn describe(view: &NodeView, plan: &Plan, findings: Option<&Vec<Finding>>) -> NodeReport {
    let report = NodeReport {
        inspected: view.inventory.is_some(),
        ..view.node.into()
    };
    if view.node.run().is_none() && !inspect::needs_visit(view, &plan.spec) {
        return NodeReport {
            state: Some(AT_TARGET.into()),
            ..report
        };
    }
    let preview = findings.map(|findings| preview::of(Goal::Apply, &plan.spec, view, findings));
    NodeReport {
        state: Some(
            if view.node.run().is_some() {
                "to resume"
            } else {
                "to do"
            }
            .into(),
        ),
        preview,
        ..report
    }
}

/// Removes the host pods that a killed run left, where this run reaches hosts another way.
async fn sweep(context: &Context, links: &[Link]) {
    if context.plan.spec.host.via != crate::plan::Via::Pod {
        for node in links
            .iter()
            .filter_map(|link| context.mirror.node(&link.node))
            .filter(|node| node.ready && !node.is_held())
        {
            host_pod::remove_left(&context.api, &context.mirror, &node).await;
        }
    }
}

/// However the run ended, a node that a plan still holds makes it exit status 4, and is named.
fn note_holds(context: &Context, report: &mut Report) {
    let held: Vec<String> = context.mirror.read(|cluster| {
        let held = cluster
            .nodes
            .values()
            .filter(|node| node.run().is_some() || node.record().is_err());
        held.filter(|node| context.plan.spec.nodes.selects(node))
            .map(|node| node.name.clone())
            .collect()
    });
    if held.is_empty() || report.outcome == Outcome::Ok {
        return;
    }
    if matches!(report.outcome, Outcome::Blocked | Outcome::Unknown) {
        report.outcome = Outcome::Held;
    }
    report.summary = hold::still_holding(&held);
}
