//! `unmoor check`: would this plan be stopped?

use std::path::PathBuf;

use clap::Args;
use jiff::Timestamp;

use super::options::{GateOptions, HostOptions};
use super::{Invocation, files, session};
use crate::cluster::Scope;
use crate::cluster::permissions::Work;
use crate::engine::{self, Goal};
use crate::model::cluster::Cluster;
use crate::model::finding::Finding;
use crate::model::report::{Failure, NodeReport, Report};
use crate::model::rule::{Rule, Severity};
use crate::model::text::count;
use crate::plan::{Plan, Via};
use crate::rules::fleet::{self, Looks};
use crate::rules::waivers;
use crate::runner::{Context, preflight, survey};

#[derive(Args)]
pub struct Arguments {
    /// The plan; - reads standard input
    #[arg(short = 'f', long = "filename", value_name = "PLAN")]
    plan: PathBuf,
    /// Check the file alone
    #[arg(long, conflicts_with = "snapshot")]
    offline: bool,
    #[command(flatten)]
    pub gate: GateOptions,
    #[command(flatten)]
    host: HostOptions,
}

pub async fn run(invocation: &Invocation, arguments: Arguments) -> Result<Report, Failure> {
    let plan = files::plan(invocation, Some(&arguments.plan), arguments.host)?;
    let (name, waivers, fail_on) = (
        plan.metadata.name.clone(),
        plan.spec.accept.clone(),
        arguments.gate.fail_on,
    );
    let mut group_steps = plan
        .spec
        .groups
        .iter()
        .filter_map(|group| group.steps.as_ref());
    let has_steps =
        !plan.spec.steps.upgrade.is_empty() || group_steps.any(|steps| !steps.upgrade.is_empty());
    let lack = if has_steps {
        ""
    } else {
        " It needs an upgrade step before apply."
    };
    if arguments.offline {
        return Ok(session::judged(
            invocation,
            Vec::new(),
            Vec::new(),
            fail_on,
            format!("Plan {name} is valid. No cluster was asked.{lack}"),
        ));
    }
    let (nodes, mut findings) = match &arguments.gate.snapshot {
        Some(path) => saved(&plan, &files::snapshot(path)?)?,
        None => live(&session::open(invocation, plan, Scope::Everything).await?).await?,
    };
    if !nodes.is_empty() {
        findings.extend(waivers::unused(&waivers, &findings));
    }
    let clean = format!(
        "Nothing would stop plan {name} on its {}.{lack}",
        count(nodes.len(), "node")
    );
    Ok(session::judged(invocation, nodes, findings, fail_on, clean))
}

/// What the rules and the records on the nodes have against the plan.
pub fn findings(cluster: &Cluster, looks: &Looks, plan: &Plan, now: Timestamp) -> Vec<Finding> {
    let nodes = looks
        .iter()
        .filter_map(|(name, _)| cluster.nodes.get(*name));
    let holds = nodes
        .clone()
        .filter_map(|node| engine::foreign_hold(Goal::Apply, plan, node));
    // The rollout waits for the control plane, so for now it is a warning.
    let members = nodes.filter(|node| node.is_control_plane());
    let unhealthy =
        members.filter_map(|node| engine::rollout::unhealthy_member(&plan.spec, cluster, node));
    let unhealthy = unhealthy.map(|finding| Finding {
        severity: Severity::Warning,
        ..finding
    });
    holds
        .chain(unhealthy)
        .chain(fleet::check(cluster, looks, &plan.spec, now))
        .collect()
}

fn saved(
    plan: &Plan,
    snapshot: &crate::model::snapshot::Snapshot,
) -> Result<(Vec<NodeReport>, Vec<Finding>), Failure> {
    let cluster = &snapshot.cluster;
    if let Some(wrong) = fleet::wrong_cluster(cluster, &plan.spec) {
        return Ok((Vec::new(), vec![wrong]));
    }
    let names = session::planned_nodes(cluster, plan)?;
    let looks = snapshot.looks(&names);
    Ok((
        session::node_reports(cluster, &looks),
        findings(cluster, &looks, plan, snapshot.taken),
    ))
}

async fn live(context: &Context) -> Result<(Vec<NodeReport>, Vec<Finding>), Failure> {
    let (mirror, plan) = (&context.mirror, &context.plan);
    if let Some(wrong) = mirror.read(|cluster| fleet::wrong_cluster(cluster, &plan.spec)) {
        return Ok((Vec::new(), vec![wrong]));
    }
    let names = mirror.read(|cluster| session::planned_nodes(cluster, plan))?;
    let mut found = access(context, &names).await?;
    let mut links = session::links(&names);
    let judge = |links: &[_]| {
        mirror.read(|cluster| findings(cluster, &session::looks(links), plan, Timestamp::now()))
    };
    let judged = survey::judged(context, &mut links, judge).await;
    survey::close(context, &mut links).await;
    found.extend(judged?);
    Ok((
        mirror.read(|cluster| session::node_reports(cluster, &session::looks(&links))),
        found,
    ))
}

/// A gate often runs with less than `apply` will have, so what only `apply` needs is a warning.
async fn access(context: &Context, names: &[String]) -> Result<Vec<Finding>, Failure> {
    if context.plan.spec.host.via == Via::None {
        return Ok(vec![unchecked(
            "permissions and the admission of the fence were not checked, since --via none sends nothing but reads",
        )]);
    }
    let for_apply = preflight::permissions(context, Work::Apply).await?;
    if for_apply.is_empty() {
        return preflight::fences(context, names.iter().map(String::as_str)).await;
    }
    let for_check = preflight::permissions(context, Work::Read).await?;
    let grade = |finding: Finding| match for_check.contains(&finding) {
        true => finding,
        false => Finding {
            severity: Severity::Warning,
            message: format!("{}, which apply needs", finding.message),
            ..finding
        },
    };
    let untried = unchecked(
        "the admission of the fence was not checked, since these credentials could not run apply",
    );
    Ok(for_apply.into_iter().map(grade).chain([untried]).collect())
}

fn unchecked(message: &str) -> Finding {
    Finding::new(Rule::NotInspected, message)
        .graded(Severity::Note)
        .remedy("Run apply --dry-run with the credentials that will run the plan.")
}
