//! `unmoor status`: where a run stands, from the records on the nodes and their journals.

use clap::Args;
use jiff::Timestamp;

use super::options::Settings;
use super::{Invocation, files, session};
use crate::cluster::{Scope, lease};
use crate::engine::{self, Goal, Recent, Then};
use crate::model::journal::{StepState, WATCHDOG};
use crate::model::record::{Phase, Record};
use crate::model::report::{Failure, NodeReport, Outcome, Report, StepReport};
use crate::model::text::{count, some_of};
use crate::plan::{Plan, Target, Via};
use crate::rules::{fleet, pods, target, unclean};
use crate::runner::link::Link;
use crate::runner::survey;
use crate::safety::confirm;
use crate::view::NodeView;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    settings: Settings,
}

pub async fn run(
    invocation: &Invocation,
    Arguments { settings }: Arguments,
) -> Result<Report, Failure> {
    let has_plan = settings.plan.is_some();
    let context = session::open(
        invocation,
        files::plan(invocation, settings.plan.as_deref(), settings.host)?,
        Scope::Everything,
    )
    .await?;
    let (mirror, plan) = (&context.mirror, &context.plan);
    let names = mirror.read(|cluster| {
        if has_plan {
            session::planned_nodes(cluster, plan)
        } else {
            session::named_nodes(cluster, &[])
        }
    })?;
    let mut links = session::links(&names);
    // Step logs are on the host. A pod is not put on a node for them while its slots may be needed for the fence.
    let has_journal = |link: &&mut Link| {
        let record = mirror
            .node(&link.node)
            .and_then(|node| node.record().ok().flatten());
        record.is_some_and(|record| {
            record.run.is_some() && (record.change.is_some() || plan.spec.host.via != Via::Pod)
        })
    };
    let looked = survey::look(&context, links.iter_mut().filter(has_journal).collect()).await;
    survey::close(&context, &mut links).await;
    looked?;
    let looks = session::looks(&links);
    let nodes: Vec<NodeReport> = mirror.read(|cluster| {
        fleet::views(cluster, &looks, Timestamp::now())
            .map(|view| describe(&view, plan, has_plan))
            .collect()
    });
    let held: Vec<&String> = nodes
        .iter()
        .filter(|node| node.held)
        .map(|node| &node.name)
        .collect();
    let holding = if held.is_empty() {
        "No node is held.".into()
    } else {
        format!("{} held: {}.", count(held.len(), "node"), some_of(&held))
    };
    let running = match lease::holder(&context.api).await {
        Ok(Some((holder, renewed))) => format!(
            "The lock was last renewed {}s ago, by {holder}.",
            Timestamp::now().duration_since(renewed).as_secs().max(0)
        ),
        Ok(None) => "No apply holds the lock.".into(),
        Err(error) => format!("The lock could not be read: {error}."),
    };
    Ok(Report {
        nodes,
        ..Report::new(invocation.name, Outcome::Ok, format!("{holding} {running}"))
    })
}

fn describe(view: &NodeView, plan: &Plan, has_plan: bool) -> NodeReport {
    let mut report = NodeReport {
        inspected: view.inventory.is_some(),
        ..view.node.into()
    };
    let wanted = &plan.spec.target;
    let record = match view.node.record() {
        Ok(Some(record)) => record,
        Err(problem) => {
            return NodeReport {
                state: Some(format!("its record cannot be read: {problem}")),
                ..report
            };
        }
        Ok(None) => {
            // Gates, and whether a plan with no target is done, show only on the host.
            let by_version =
                has_plan && wanted.kubelet_version.is_some() && wanted.feature_gates.is_empty();
            let state = if !by_version {
                "not held"
            } else if target::is_reached(view, wanted) {
                "at the target"
            } else {
                "to do"
            };
            return NodeReport {
                state: Some(state.into()),
                ..report
            };
        }
    };
    let holder = record
        .run
        .as_ref()
        .map_or("held by drain or repair".into(), |run| {
            format!("held by plan {}", run.plan)
        });
    report.state = Some(
        record
            .stopped
            .as_ref()
            .map_or(holder.clone(), |why| format!("{holder}; stopped: {why}")),
    );
    report.waiting_for = waiting_for(view, plan, &record);
    if let (Some(host), Some(run)) = (view.host(), &record.run) {
        let mut entries: Vec<_> = host
            .journal
            .entries(run.visit)
            .filter(|(name, _)| *name != WATCHDOG)
            .collect();
        entries.sort_by_key(|(_, entry)| entry.started);
        report.steps = entries
            .into_iter()
            .map(|(name, entry)| StepReport {
                name: name.clone(),
                state: entry.state.to_string(),
                log: entry.log.clone(),
            })
            .collect();
    }
    report
}

/// Worked out afresh, so that it is right on any machine and after the run has died.
fn waiting_for(view: &NodeView, plan: &Plan, record: &Record) -> Option<String> {
    let run = record.run.as_ref();
    let running = view.host().zip(run).and_then(|(host, run)| {
        host.journal
            .entries(run.visit)
            .find(|(name, entry)| *name != WATCHDOG && entry.state == StepState::Running)
    });
    if let Some((name, _)) = running {
        return Some(format!("step {name}"));
    }
    match (record.phase, &record.change, run) {
        (Phase::Upgrade | Phase::Confirm, Some(change), Some(run)) => {
            confirm::restart_gap(view.node, view.host(), change, None).or_else(|| {
                confirm::target_gap(
                    view.cluster,
                    view.node,
                    view.host(),
                    run.kubelet_version.as_ref(),
                    &run.feature_gates,
                )
            })
        }
        (Phase::Release | Phase::Settle, ..) => {
            let (mut same_plan, run) = (plan.clone(), run?.clone());
            same_plan.metadata.name = run.plan;
            same_plan.spec.target = Target {
                kubelet_version: run.kubelet_version,
                feature_gates: run.feature_gates,
            };
            match engine::decide(Goal::Apply, &same_plan, view, &Recent::default()).then {
                Then::Wait(wait) => Some(wait.reason).filter(|reason| !reason.is_empty()),
                _ => None,
            }
        }
        _ => {
            let evicted = view.to_evict(&plan.spec.drain);
            let budgets = evicted
                .iter()
                .filter_map(|(_, pod)| pods::budget_finding(view, pod));
            let found = match unclean::judge(view, None) {
                unclean::Verdict::Unclean(found) => found,
                _ => Vec::new(),
            };
            let unclean = found
                .into_iter()
                .filter(|finding| view.look_error.is_some() || *finding != view.unreachable());
            budgets.chain(unclean).map(|finding| finding.message).next()
        }
    }
}
