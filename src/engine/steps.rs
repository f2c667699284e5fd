//! Reads a stage's progress from the node's journal.

use std::ops::ControlFlow::{Break, Continue};

use super::{Action, Clock, Decision, Flow, Situation, Wait};
use crate::model::finding::Finding;
use crate::model::host::Host;
use crate::model::journal::{Stage, StepEntry, StepState, WATCHDOG};
use crate::model::record::Phase;
use crate::model::rule::Rule;
use crate::model::text::quote;
use crate::plan::Step;

pub(super) enum Progress<'a> {
    Done,
    Next(&'a Step),
    /// A step runs, or its reboot is awaited.
    Busy(Decision),
    /// A step failed or was lost: stop, or let it run again if that was asked for.
    Failed(Decision),
}

fn phase_of(stage: Stage) -> Phase {
    match stage {
        Stage::Prepare => Phase::Prepare,
        Stage::Upgrade | Stage::Rollback => Phase::Upgrade,
        Stage::Confirm => Phase::Confirm,
    }
}

pub(super) fn retry_remedy(situation: Situation) -> String {
    format!(
        "Mend the cause, then: unmoor apply -f PLAN --retry {}",
        quote(&situation.view.node.name)
    )
}

pub(super) fn failure(situation: Situation, name: &str, entry: &StepEntry) -> Finding {
    let last_lines: Vec<&str> = entry
        .log
        .lines()
        .filter(|line| !line.trim().is_empty())
        .collect();
    let said = last_lines[last_lines.len().saturating_sub(3)..].join(" | ");
    let message = format!(
        "step {name} {}{}{said}",
        entry.state,
        if said.is_empty() { "" } else { ": " }
    );
    Finding::new(Rule::StepFailed, message)
        .about(situation.view.node.object())
        .remedy(retry_remedy(situation))
}

pub(super) fn progress<'a>(
    situation: Situation<'a>,
    host: &Host,
    visit: u32,
    stage: Stage,
) -> Progress<'a> {
    let (phase, steps) = (
        phase_of(stage),
        situation.spec.steps_for(situation.view.node).of(stage),
    );
    let waiting = |name: &str, reason: String| {
        let limit = steps
            .iter()
            .find(|step| stage.entry(&step.name) == name)
            .and_then(|step| step.timeout);
        let finding = Finding::new(
            Rule::StepFailed,
            format!("{reason} has not ended in time, and has not been stopped"),
        );
        let findings = vec![
            finding
                .about(situation.view.node.object())
                .remedy("See unmoor status, then run apply again to go on waiting."),
        ];
        Progress::Busy(Decision::wait(
            phase,
            Wait::new(
                Clock::Step,
                limit.unwrap_or(situation.spec.timeouts.step),
                reason,
            )
            .on_host()
            .reporting(findings),
        ))
    };
    // It may be one that the plan no longer has.
    if let Some((name, _)) = host
        .journal
        .entries(visit)
        .find(|(name, entry)| stage.owns(name) && entry.state == StepState::Running)
    {
        return waiting(name, format!("step {name}"));
    }
    for step in steps {
        let name = stage.entry(&step.name);
        let Some(entry) = host.journal.entry(visit, &name) else {
            let closed = host.journal.visit == visit && host.journal.closed.is_some();
            return if closed {
                Progress::Done
            } else {
                Progress::Next(step)
            };
        };
        // A shutdown ends a step by a signal, or leaves no status at all.
        let cut_short = matches!(
            entry.state,
            StepState::Lost | StepState::Exited(0 | 129..=159)
        );
        let rebooted = entry.boot_id != host.boot_id;
        if (step.reboots && cut_short && rebooted)
            || (!step.reboots && entry.state == StepState::Exited(0))
        {
            continue;
        }
        return if situation.recent.retry {
            Progress::Failed(Decision::act(
                phase,
                vec![Action::Retire {
                    visit,
                    entries: vec![name],
                }],
            ))
        } else if step.reboots && cut_short {
            waiting(&name, format!("the reboot of step {name}"))
        } else {
            Progress::Failed(Decision::stop(
                phase,
                vec![failure(situation, &name, entry)],
            ))
        };
    }
    Progress::Done
}

/// Continues once every step of an unguarded stage has succeeded.
pub(super) fn run_all(situation: Situation, visit: u32, stage: Stage) -> Flow {
    let Some(host) = situation.view.host() else {
        return Break(Decision::stop(
            phase_of(stage),
            vec![situation.view.unreachable()],
        ));
    };
    match progress(situation, host, visit, stage) {
        Progress::Done => Continue(()),
        Progress::Next(step) => Break(Decision::act(
            phase_of(stage),
            vec![Action::Start {
                visit,
                stage,
                step: step.clone(),
            }],
        )),
        Progress::Busy(decision) | Progress::Failed(decision) => Break(decision),
    }
}

/// The entries to retire so that the whole change is made again.
pub(super) fn whole_change(host: &Host, visit: u32) -> Vec<String> {
    let is_spent = |name: &str, entry: &StepEntry| {
        !Stage::Prepare.owns(name) && (name != WATCHDOG || entry.state != StepState::Running)
    };
    host.journal
        .entries(visit)
        .filter(|(name, entry)| is_spent(name, entry))
        .map(|(name, _)| name.clone())
        .collect()
}
