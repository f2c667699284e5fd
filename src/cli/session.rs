//! What the commands have in common: connecting, choosing nodes, asking, and summing up.

use std::io::{IsTerminal, Write};

use jiff::Timestamp;

use super::Invocation;
use super::options::Consent;
use crate::cluster::{self, Mirror, Scope};
use crate::model::cluster::Cluster;
use crate::model::finding::Finding;
use crate::model::host::Look;
use crate::model::report::{Failure, NodeReport, Outcome, Report};
use crate::model::rule::Severity;
use crate::model::text::some_of;
use crate::output::{self, Format};
use crate::plan::{Plan, Via};
use crate::rules::fleet::{self, Looks};
use crate::runner::Context;
use crate::runner::link::Link;
use crate::runner::signals::Signals;

pub async fn open(
    invocation: &Invocation,
    plan: Plan,
    scope: Scope<'_>,
) -> Result<Context, Failure> {
    let signals = Signals::listen()?;
    let api = cluster::connect(&invocation.connection).await?;
    let mirror = signals.unless_stopped(Mirror::load(&api, scope)).await??;
    Ok(Context {
        api,
        mirror,
        plan,
        events: invocation.events.clone(),
        signals,
        lock: None,
        acts: false,
    })
}

pub fn need_hosts(invocation: &Invocation, plan: &Plan) -> Result<(), Failure> {
    if plan.spec.host.via != Via::None {
        return Ok(());
    }
    Err(Failure::invalid(
        format!(
            "{} needs evidence from the host, and via is none",
            invocation.name
        ),
        "Use --via pod, ssh, command or local.",
    ))
}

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

/// The plan's nodes, and any other that it holds, in the order of their turns.
pub fn planned_nodes(cluster: &Cluster, plan: &Plan) -> Result<Vec<String>, Failure> {
    named_nodes(cluster, &plan.spec.nodes.names)?;
    let held_by_plan = |node: &&crate::model::node::Node| {
        node.run().is_some_and(|run| run.plan == plan.metadata.name)
    };
    let mut names: Vec<String> = cluster
        .nodes
        .values()
        .filter(|node| plan.spec.nodes.selects(node) || held_by_plan(node))
        .map(|node| node.name.clone())
        .collect();
    if names.is_empty() {
        return Err(Failure::invalid(
            "the plan selects no node",
            "Compare spec.nodes with: kubectl get nodes --show-labels",
        ));
    }
    crate::engine::rollout::order(&plan.spec, cluster, &mut names);
    Ok(names)
}

pub fn links(names: &[String]) -> Vec<Link> {
    names.iter().map(|name| Link::new(name)).collect()
}

pub fn looks(links: &[Link]) -> Vec<(&str, &Look)> {
    links
        .iter()
        .map(|link| (link.node.as_str(), &link.sight))
        .collect()
}

pub fn node_reports(cluster: &Cluster, looks: &Looks) -> Vec<NodeReport> {
    let views = fleet::views(cluster, looks, Timestamp::now());
    views
        .map(|view| NodeReport {
            inspected: view.inventory.is_some(),
            ..view.node.into()
        })
        .collect()
}

/// A report whose outcome follows from its findings. `clean` is the summary if they let it pass.
pub fn judged(
    invocation: &Invocation,
    nodes: Vec<NodeReport>,
    mut findings: Vec<Finding>,
    fail_on: Severity,
    clean: String,
) -> Report {
    findings.sort();
    findings.dedup();
    let outcome = Outcome::of(&findings, fail_on);
    let failing = |finding: &&Finding| finding.severity <= fail_on;
    let mut rules: Vec<&str> = findings
        .iter()
        .filter(failing)
        .map(|finding| finding.rule.name())
        .collect();
    rules.dedup();
    let summary = match outcome {
        Outcome::Ok => clean,
        Outcome::Blocked => {
            format!("See {}.", some_of(rules))
        }
        _ => "A host gave no evidence.".into(),
    };
    Report {
        nodes,
        findings,
        ..Report::new(invocation.name, outcome, summary)
    }
}

/// The report of a command that was stopped before it looked at any node.
pub fn refused(invocation: &Invocation, blockers: Vec<Finding>) -> Report {
    judged(
        invocation,
        Vec::new(),
        blockers,
        Severity::Blocker,
        String::new(),
    )
}

impl Consent {
    /// Fails before anything is touched if nobody could be asked.
    pub fn check_possible(&self) -> Result<(), Failure> {
        if self.yes
            || self.dry_run
            || (std::io::stdin().is_terminal() && std::io::stderr().is_terminal())
        {
            return Ok(());
        }
        Err(Failure::invalid(
            "there is no terminal to ask for confirmation on",
            "Pass --yes to act without asking, or --dry-run to see what would be done.",
        ))
    }

    /// Shows the preview and asks.
    pub async fn obtain(
        &self,
        context: &Context,
        preview: &Report,
        question: &str,
    ) -> Result<(), Failure> {
        if self.yes {
            return Ok(());
        }
        let shown = output::render(
            &Report {
                summary: "Nothing has been changed yet.".into(),
                ..preview.clone()
            },
            Format::Text,
            None,
            Severity::Blocker,
        )
        .unwrap_or_default();
        context
            .events
            .suspend(|| drop(write!(anstream::stderr(), "{shown}\n{question} [y/N] ")));
        let answer =
            tokio::task::spawn_blocking(|| std::io::stdin().lines().next().and_then(Result::ok));
        let answer = context
            .signals
            .unless_stopped(answer)
            .await
            .inspect_err(|_| _ = writeln!(std::io::stderr()))?;
        match answer
            .ok()
            .flatten()
            .map(|line| line.trim().to_lowercase())
            .as_deref()
        {
            Some("y" | "yes") => Ok(()),
            _ => Err(Failure::new(
                Outcome::Interrupted,
                "not confirmed, so nothing was changed",
                "",
            )),
        }
    }
}
