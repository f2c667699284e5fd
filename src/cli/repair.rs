//! `unmoor repair`.

use std::time::Duration;

use clap::Args;

use super::hold::{self, Errand};
use super::options::{Consent, Settings, node_name};
use super::{Invocation, Stop, drain, files, scan, session};
use crate::engine::Goal;
use crate::model::finding::Finding;
use crate::model::record::Phase;
use crate::model::report::Report;
use crate::model::rule::{Rule, Severity};
use crate::model::text::count;
use crate::rules::damage;
use crate::view::NodeView;

#[derive(Args)]
pub struct Arguments {
    #[arg(value_parser = node_name)]
    node: String,
    /// How long the whole repair may take [default: 10m to evict and 5m to unmount]
    #[arg(long, value_name = "DURATION", value_parser = drain::timeout)]
    timeout: Option<Duration>,
    /// Force-delete pods stuck in Terminating, if no mount namespace has a process or a counted volume of theirs
    #[arg(long)]
    force_delete_stuck_pods: bool,
    /// Evict an affected pod even if no controller would bring it back
    #[arg(long)]
    evict_unmanaged_pods: bool,
    /// Evict an affected pod even if it has an emptyDir, losing its data
    #[arg(long)]
    delete_emptydir_data: bool,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    settings: Settings,
}

pub async fn run(invocation: &Invocation, arguments: Arguments) -> Result<Report, Stop> {
    let Arguments {
        node,
        timeout,
        consent,
        settings,
        ..
    } = arguments;
    let mut plan = files::plan(invocation, settings.plan.as_deref(), settings.host)?;
    session::need_hosts(invocation, &plan)?;
    consent.check_possible()?;
    plan.spec.drain.evict_unmanaged_pods |= arguments.evict_unmanaged_pods;
    plan.spec.drain.delete_empty_dir_data |= arguments.delete_emptydir_data;
    drain::limit_waits(&mut plan.spec, timeout);
    let names = std::slice::from_ref(&node);
    let context = hold::open(invocation, plan, names, !consent.dry_run).await?;
    let record = context
        .mirror
        .node(&node)
        .and_then(|node| node.record().ok().flatten());
    let keep_hold = record.is_some_and(|record| record.phase < Phase::Release && !record.repairing);
    let goal = Goal::Repair {
        force_delete: arguments.force_delete_stuck_pods,
        keep_hold,
    };
    // Damage is what a repair is for, so beforehand only missing evidence blocks.
    let soften = |finding: Finding| match finding.rule {
        Rule::HostUnreachable => finding,
        _ => Finding {
            severity: finding.severity.max(Severity::Warning),
            ..finding
        },
    };
    let inspect = |view: &NodeView| {
        damage::find(view)
            .into_iter()
            .map(|damage| soften(damage.finding))
            .collect()
    };
    let errand = Errand {
        node: &node,
        goal,
        consent: &consent,
        limit: timeout,
        inspect: &inspect,
    };
    let (ending, _) = errand.run(invocation, &context).await?;
    let remaining = if ending.succeeded {
        scan::live(&context, names).await?.1
    } else {
        Vec::new()
    };
    let done = match ending
        .findings
        .iter()
        .filter(|finding| finding.rule == Rule::Mended)
        .count()
    {
        0 => format!("Node {node} has no damage."),
        mends => format!(
            "Node {node} has no damage left, after {}.",
            count(mends, "mend")
        ),
    };
    Ok(hold::conclude(
        invocation,
        vec![ending],
        remaining,
        None,
        done,
    ))
}
