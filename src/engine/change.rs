//! A held node under `apply`: drain, verify, upgrade, confirm.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use super::steps::{self, Progress};
use super::{Action, Clock, Decision, Flow, Situation, Then, Wait, evict};
use crate::model::finding::Finding;
use crate::model::host::Host;
use crate::model::journal::{Closed, Stage, StepState, WATCHDOG};
use crate::model::record::{Change, Phase, Record, Run, WantedGates};
use crate::model::rule::Rule;
use crate::model::text::quote;
use crate::plan::Step;
use crate::rules::target;
use crate::safety::confirm;

pub(super) fn proceed(situation: Situation, record: &Record, run: &Run) -> Flow<Decision> {
    let Situation { view, .. } = situation;
    if situation.recent.looked.is_none() {
        return Break(situation.gathering(record.phase, Action::Look));
    }
    let Some(host) = view.host() else {
        evict::pass(situation, record, false)?;
        return Break(blind(situation, record));
    };
    if record.change.is_none() && target::is_reached(view, &situation.spec.target) {
        // Only its mounts were stale.
        evict::pass(situation, record, true)?;
        let proof = situation.verify(record, Phase::Verify)?;
        return Continue(hand_over(
            situation,
            record,
            [Action::Announce(proof)]
                .into_iter()
                .chain(situation.tidy(false))
                .collect(),
        ));
    }
    notice_lost_journal(situation, host, record, run.visit)?;
    follow_rollback(situation, host, record, run.visit)?;
    let (upgrade, confirm) = (
        steps::progress(situation, host, run.visit, Stage::Upgrade),
        steps::progress(situation, host, run.visit, Stage::Confirm),
    );
    let next = match (upgrade, confirm) {
        (Progress::Failed(decision), _) => {
            return Break(unless_rollback_is_due(situation, host, run.visit, decision));
        }
        (Progress::Busy(decision), _) | (_, Progress::Busy(decision)) => {
            // Whatever slips past the fence meanwhile is sent away again at once.
            evict::pass(situation, record, false)?;
            return Break(decision);
        }
        (Progress::Next(step), _) => Some(step),
        (Progress::Done, _) => None,
    };
    evict::pass(situation, record, true)?;
    match (next, &record.change) {
        (Some(step), _) => upgrade_with(situation, host, record, run.visit, step),
        (None, Some(change)) => confirm_change(situation, host, record, run, change),
        // The journal has the steps and the record does not know of them, as when the Node was made anew.
        (None, None) => {
            let change = Some(Change {
                old_kubelet: None,
                old_heartbeat: None,
            });
            Break(Decision::act(
                Phase::Confirm,
                vec![Action::Write(Record {
                    change,
                    ..record.in_phase(Phase::Confirm, view.now)
                })],
            ))
        }
    }
}

fn upgrade_with(
    situation: Situation,
    host: &Host,
    record: &Record,
    visit: u32,
    step: &Step,
) -> Flow<Decision> {
    let Situation { view, .. } = situation;
    // A corrected plan may have brought new ones.
    steps::run_all(situation, visit, Stage::Prepare)?;
    let phase = if record.change.is_some() {
        Phase::Upgrade
    } else {
        Phase::Verify
    };
    // Heartbeats are in whole seconds: only a new version could tell one from this second from the new kubelet's first.
    let keeps_version = confirm::target_gap(
        view.cluster,
        view.node,
        view.host(),
        situation.spec.target.kubelet_version.as_ref(),
        &WantedGates::new(),
    )
    .is_none();
    let just_reported = view
        .node
        .heartbeat
        .is_some_and(|beat| beat.as_second() == host.now.as_second());
    if just_reported && keeps_version && record.change.is_none() {
        return Break(Decision::wait(
            phase,
            Wait::new(Clock::Evidence, situation.spec.timeouts.unmount, "").on_host(),
        ));
    }
    let proof = situation.verify(record, phase)?;
    let change = record.change.clone().unwrap_or(Change {
        old_kubelet: host.kubelet_id(),
        old_heartbeat: view.node.heartbeat,
    });
    let mut actions = vec![Action::Write(Record {
        change: Some(change),
        ..record.in_phase(Phase::Upgrade, view.now)
    })];
    actions.extend(arming(situation, host, visit));
    actions.push(Action::Upgrade {
        visit,
        step: step.clone(),
        proof,
    });
    Continue(Decision::act(Phase::Upgrade, actions))
}

/// Leaves the rollback watchdog on the node, if the plan has one and it is not there. A reboot ends it.
fn arming(situation: Situation, host: &Host, visit: u32) -> Vec<Action> {
    let watchdog = host.journal.entry(visit, WATCHDOG).map(|entry| entry.state);
    if situation
        .spec
        .steps_for(situation.view.node)
        .rollback
        .is_empty()
        || watchdog == Some(StepState::Running)
    {
        return Vec::new();
    }
    let uncounted = situation
        .view
        .inventory
        .iter()
        .flat_map(|inventory| &inventory.census.uncounted)
        .map(|&key| key.to_owned());
    let retire = watchdog.map(|_| Action::Retire {
        visit,
        entries: vec![WATCHDOG.to_owned()],
    });
    retire
        .into_iter()
        .chain([Action::Arm {
            visit,
            uncounted: uncounted.collect(),
        }])
        .collect()
}

/// A host that comes back without its journal cannot show which steps have run.
fn notice_lost_journal(situation: Situation, host: &Host, record: &Record, visit: u32) -> Flow {
    let old_boot = record
        .change
        .as_ref()
        .and_then(|change| change.old_kubelet.as_ref())
        .map(|kubelet| &kubelet.boot_id);
    let steps_ran =
        record.phase == Phase::Confirm || old_boot.is_some_and(|boot| *boot != host.boot_id);
    if !steps_ran || host.journal.visit == visit || situation.recent.retry {
        return Continue(());
    }
    let finding = Finding::new(
        Rule::StepFailed,
        "a change has started, and its journal in /var/lib/unmoor is gone",
    );
    Break(Decision::stop(
        record.phase,
        vec![
            finding
                .about(situation.view.node.object())
                .remedy(steps::retry_remedy(situation)),
        ],
    ))
}

fn confirm_change(
    situation: Situation,
    host: &Host,
    record: &Record,
    run: &Run,
    change: &Change,
) -> Flow<Decision> {
    let Situation { view, spec, .. } = situation;
    let first = spec.steps_for(view.node).upgrade.first().and_then(|step| {
        host.journal
            .entry(run.visit, &Stage::Upgrade.entry(&step.name))
    });
    let gap = confirm::restart_gap(view.node, view.host(), change, first).or_else(|| {
        confirm::target_gap(
            view.cluster,
            view.node,
            view.host(),
            run.kubelet_version.as_ref(),
            &run.feature_gates,
        )
    });
    if let Some(gap) = gap {
        if situation.recent.retry {
            let entries = steps::whole_change(host, run.visit);
            return Break(Decision::act(
                Phase::Upgrade,
                vec![Action::Retire {
                    visit: run.visit,
                    entries,
                }],
            ));
        }
        let remedy = format!(
            "Read the kubelet's log on the node. {}",
            steps::retry_remedy(situation)
        );
        let finding = Finding::new(Rule::NotConfirmed, format!("the steps have run, but {gap}"))
            .about(view.node.object())
            .remedy(remedy);
        let actions = if host.journal.closed.is_none() {
            arming(situation, host, run.visit)
        } else {
            Vec::new()
        };
        let wait = Wait::new(
            Clock::Confirm,
            spec.timeouts.confirm + rollback_allowance(situation),
            gap,
        );
        return Break(
            Decision::wait(Phase::Confirm, wait.on_host().reporting(vec![finding])).after(actions),
        );
    }
    let proof = situation.verify(record, Phase::Confirm)?;
    steps::run_all(situation, run.visit, Stage::Confirm)?;
    let mut actions = vec![Action::Announce(proof)];
    actions.extend(situation.tidy(true));
    actions.push(Action::Close {
        visit: run.visit,
        how: Closed::Confirmed,
    });
    Continue(hand_over(situation, record, actions))
}

/// Goes on to the release, or gives the node back to the `drain` that held it first.
fn hand_over(situation: Situation, record: &Record, mut actions: Vec<Action>) -> Decision {
    if record.drained {
        let plain = Record {
            run: None,
            change: None,
            drained: false,
            rolled_back: false,
            migrating: Vec::new(),
            ..record.in_phase(Phase::Verify, situation.view.now)
        };
        actions.push(Action::Write(plain));
        let then = match super::release::ending(situation, record) {
            Then::Done(_, notes) => Then::Done("done, and still drained", notes),
            other => other,
        };
        return Decision {
            phase: Phase::Confirm,
            actions,
            then,
        };
    }
    actions.push(Action::Write(
        record.in_phase(Phase::Release, situation.view.now),
    ));
    Decision::act(record.phase, actions)
}

fn rollback_allowance(situation: Situation) -> Duration {
    let armed = !situation
        .spec
        .steps_for(situation.view.node)
        .rollback
        .is_empty();
    if armed {
        situation.spec.rollback.after + Duration::from_secs(30)
    } else {
        Duration::ZERO
    }
}

/// A kubelet restart cuts the `pod` transport, and a reboot cuts them all.
fn blind(situation: Situation, record: &Record) -> Decision {
    let Situation { view, spec, .. } = situation;
    let mut findings = vec![view.unreachable()];
    let mut limit = spec.timeouts.unmount;
    if record.change.is_some() {
        let reboots = spec
            .steps_for(view.node)
            .upgrade
            .iter()
            .filter(|step| step.reboots);
        let reboot = reboots
            .map(|step| step.timeout.unwrap_or(spec.timeouts.step))
            .max()
            .unwrap_or_default();
        limit = spec.timeouts.confirm.max(reboot) + rollback_allowance(situation);
        let remedy = format!(
            "If the new kubelet does not start, reach the node another way: unmoor apply -f PLAN --via ssh --retry {}",
            quote(&view.node.name)
        );
        findings.push(
            Finding::new(
                Rule::NotConfirmed,
                "a change has started, and the host has not come back",
            )
            .about(view.node.object())
            .remedy(remedy),
        );
    }
    Decision::wait(
        record.phase,
        Wait::new(Clock::Blind, limit, "the host to answer")
            .on_host()
            .reporting(findings),
    )
}

/// A failed step that has left the kubelet down is the watchdog's case.
fn unless_rollback_is_due(
    situation: Situation,
    host: &Host,
    visit: u32,
    decision: Decision,
) -> Decision {
    let watching = host
        .journal
        .entry(visit, WATCHDOG)
        .is_some_and(|entry| entry.state == StepState::Running);
    let steady = host
        .kubelet
        .as_ref()
        .is_some_and(|kubelet| host.now.duration_since(kubelet.started).as_secs() >= 10);
    match decision.then {
        Then::Stop(findings) if watching && !steady => {
            let wait = Wait::new(
                Clock::Rollback,
                rollback_allowance(situation),
                "the kubelet to recover, or the node to roll back",
            );
            Decision::wait(decision.phase, wait.on_host().reporting(findings))
        }
        _ => decision,
    }
}

/// Continues unless the node has begun to roll itself back.
fn follow_rollback(situation: Situation, host: &Host, record: &Record, visit: u32) -> Flow {
    let entries = || {
        host.journal
            .entries(visit)
            .filter(|(name, _)| Stage::Rollback.owns(name))
    };
    let (Some(change), Some((_, first))) = (
        &record.change,
        entries().min_by_key(|(_, entry)| entry.started),
    ) else {
        return Continue(());
    };
    evict::pass(situation, record, false)?;
    let waiting = |reason: String| {
        let finding = Finding::new(
            Rule::NotConfirmed,
            format!("the node began to roll back, but {reason}"),
        )
        .about(situation.view.node.object());
        let wait = Wait::new(
            Clock::Step,
            situation.spec.timeouts.confirm,
            format!("rollback: {reason}"),
        );
        Decision::wait(
            record.phase,
            wait.on_host()
                .reporting(vec![finding.remedy(steps::retry_remedy(situation))]),
        )
    };
    let watchdog = host.journal.entry(visit, WATCHDOG);
    let state = watchdog.map(|entry| entry.state);
    let gap = confirm::restart_gap(
        situation.view.node,
        situation.view.host(),
        change,
        Some(first),
    );
    Break(match (state, gap) {
        (Some(StepState::Running), _) => waiting("its steps still run".into()),
        (Some(StepState::Exited(0)), None) => {
            let actions = vec![Action::Close {
                visit,
                how: Closed::Abandoned,
            }];
            hand_over(
                situation,
                &Record {
                    rolled_back: true,
                    ..record.clone()
                },
                actions,
            )
        }
        _ if situation.recent.retry => Decision::act(
            Phase::Upgrade,
            vec![Action::Retire {
                visit,
                entries: steps::whole_change(host, visit),
            }],
        ),
        (Some(StepState::Exited(0)), Some(gap)) => waiting(gap),
        _ => {
            let failed = entries()
                .find(|(_, entry)| entry.state != StepState::Exited(0))
                .map(|(name, entry)| (name.as_str(), entry));
            let (name, entry) = failed.unwrap_or((WATCHDOG, watchdog.unwrap_or(first)));
            Decision::stop(record.phase, vec![steps::failure(situation, name, entry)])
        }
    })
}
