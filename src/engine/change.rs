//! A held node under `apply`: drain, verify, upgrade, confirm.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use super::steps::{self, Progress};
use super::{Action, Clock, Decision, Flow, Then, Turn, Wait, evict};
use crate::model::finding::Finding;
use crate::model::host::Host;
use crate::model::journal::{Closed, Stage, StepState, WATCHDOG};
use crate::model::record::{Change, Phase, Record, Run};
use crate::model::rule::Rule;
use crate::model::text::quote;
use crate::plan::Step;
use crate::rules::target;

pub(super) fn proceed(turn: Turn, record: &Record, run: &Run) -> Flow<Decision> {
    let Turn { scene, .. } = turn;
    if turn.recent.looked.is_none() {
        return Break(turn.gathering(record.phase, Action::Look));
    }
    let Some(host) = scene.host() else {
        evict::pass(turn, record, false)?;
        return Break(blind(turn, record));
    };
    if record.change.is_none() && target::is_reached(scene, &turn.spec.target) {
        // Only its mounts were stale.
        evict::pass(turn, record, true)?;
        let proof = turn.verify(record, Phase::Verify)?;
        return Continue(hand_over(
            turn,
            record,
            [Action::Announce(proof)].into_iter().chain(turn.tidy(false)).collect(),
        ));
    }
    notice_lost_journal(turn, host, record, run.visit)?;
    follow_rollback(turn, host, record, run.visit)?;
    let (upgrade, confirm) = (
        steps::progress(turn, host, run.visit, Stage::Upgrade),
        steps::progress(turn, host, run.visit, Stage::Confirm),
    );
    let next = match (upgrade, confirm) {
        (Progress::Failed(decision), _) => return Break(unless_rollback_is_due(turn, host, run.visit, decision)),
        (Progress::Busy(decision), _) | (_, Progress::Busy(decision)) => {
            // Whatever slips past the fence meanwhile is sent away again at once.
            evict::pass(turn, record, false)?;
            return Break(decision);
        }
        (Progress::Next(step), _) => Some(step),
        (Progress::Done, _) => None,
    };
    evict::pass(turn, record, true)?;
    match (next, &record.change) {
        (Some(step), _) => upgrade_with(turn, host, record, run.visit, step),
        (None, Some(change)) => confirm_change(turn, host, record, run, change),
        // The journal has the steps and the record does not know of them, as when the Node was made anew.
        (None, None) => {
            let change = Some(Change { old_kubelet: None, old_heartbeat: None });
            Break(Decision::act(
                Phase::Confirm,
                vec![Action::Write(Record { change, ..record.in_phase(Phase::Confirm, scene.now) })],
            ))
        }
    }
}

fn upgrade_with(turn: Turn, host: &Host, record: &Record, visit: u32, step: &Step) -> Flow<Decision> {
    let Turn { scene, .. } = turn;
    // A corrected plan may have brought new ones.
    steps::run_all(turn, visit, Stage::Prepare)?;
    let phase = if record.change.is_some() { Phase::Upgrade } else { Phase::Verify };
    // Heartbeats are in whole seconds: one from this second could not be told from the new kubelet's first.
    if scene.node.heartbeat.is_some_and(|beat| beat.as_second() == host.now.as_second()) && record.change.is_none() {
        return Break(Decision::wait(phase, Wait::new(Clock::Evidence, turn.spec.timeouts.unmount, "").on_host()));
    }
    let proof = turn.verify(record, phase)?;
    let change =
        record.change.clone().unwrap_or(Change { old_kubelet: host.kubelet_id(), old_heartbeat: scene.node.heartbeat });
    let mut actions =
        vec![Action::Write(Record { change: Some(change), ..record.in_phase(Phase::Upgrade, scene.now) })];
    actions.extend(arming(turn, host, visit));
    actions.push(Action::Upgrade { visit, step: step.clone(), proof });
    Continue(Decision::act(Phase::Upgrade, actions))
}

/// Leaves the rollback watchdog on the node, if the plan has one and it is not there. A reboot ends it.
fn arming(turn: Turn, host: &Host, visit: u32) -> Vec<Action> {
    let watchdog = host.journal.entry(visit, WATCHDOG).map(|entry| entry.state);
    if turn.spec.steps_for(turn.scene.node).rollback.is_empty() || watchdog == Some(StepState::Running) {
        return Vec::new();
    }
    let uncounted = turn.scene.inventory.iter().flat_map(|inventory| &inventory.uncounted).map(|&key| key.to_owned());
    let retire = watchdog.map(|_| Action::Retire { visit, entries: vec![WATCHDOG.to_owned()] });
    retire.into_iter().chain([Action::Arm { visit, uncounted: uncounted.collect() }]).collect()
}

/// A host that comes back without its journal cannot show which steps have run.
fn notice_lost_journal(turn: Turn, host: &Host, record: &Record, visit: u32) -> Flow {
    let old_boot =
        record.change.as_ref().and_then(|change| change.old_kubelet.as_ref()).map(|kubelet| &kubelet.boot_id);
    let steps_ran = record.phase == Phase::Confirm || old_boot.is_some_and(|boot| *boot != host.boot_id);
    if !steps_ran || host.journal.visit == visit || turn.recent.retry {
        return Continue(());
    }
    let finding =
        Finding::blocker(Rule::StepFailed, "a change has started, and its journal in /var/lib/unmoor is gone");
    Break(Decision::stop(record.phase, vec![finding.about(turn.scene.node.object()).remedy(steps::retry_remedy(turn))]))
}

fn confirm_change(turn: Turn, host: &Host, record: &Record, run: &Run, change: &Change) -> Flow<Decision> {
    let Turn { scene, spec, .. } = turn;
    let first = spec
        .steps_for(scene.node)
        .upgrade
        .first()
        .and_then(|step| host.journal.entry(run.visit, &Stage::Upgrade.entry(&step.name)));
    let gap = target::restart_gap(scene, change, first)
        .or_else(|| target::gap(scene, run.kubelet_version.as_ref(), &run.feature_gates));
    if let Some(gap) = gap {
        if turn.recent.retry {
            let entries = steps::whole_change(host, run.visit);
            return Break(Decision::act(Phase::Upgrade, vec![Action::Retire { visit: run.visit, entries }]));
        }
        let remedy = format!("Read the kubelet's log on the node. {}", steps::retry_remedy(turn));
        let finding = Finding::blocker(Rule::NotConfirmed, format!("the steps have run, but {gap}"))
            .about(scene.node.object())
            .remedy(remedy);
        let actions = if host.journal.closed.is_none() { arming(turn, host, run.visit) } else { Vec::new() };
        let wait = Wait::new(Clock::Confirm, spec.timeouts.confirm + rollback_allowance(turn), gap);
        return Break(Decision::wait(Phase::Confirm, wait.on_host().reporting(vec![finding])).after(actions));
    }
    let proof = turn.verify(record, Phase::Confirm)?;
    steps::run_all(turn, run.visit, Stage::Confirm)?;
    let mut actions = vec![Action::Announce(proof)];
    actions.extend(turn.tidy(true));
    actions.push(Action::Close { visit: run.visit, how: Closed::Confirmed });
    Continue(hand_over(turn, record, actions))
}

/// Goes on to the release, or gives the node back to the `drain` that held it first.
fn hand_over(turn: Turn, record: &Record, mut actions: Vec<Action>) -> Decision {
    if record.drained {
        let plain = Record {
            run: None,
            change: None,
            drained: false,
            rolled_back: false,
            migrating: Vec::new(),
            ..record.in_phase(Phase::Verify, turn.scene.now)
        };
        actions.push(Action::Write(plain));
        let then = match super::release::ending(turn, record) {
            Then::Done(_, notes) => Then::Done("done, and still drained", notes),
            other => other,
        };
        return Decision { phase: Phase::Confirm, actions, then };
    }
    actions.push(Action::Write(record.in_phase(Phase::Release, turn.scene.now)));
    Decision::act(record.phase, actions)
}

fn rollback_allowance(turn: Turn) -> Duration {
    let armed = !turn.spec.steps_for(turn.scene.node).rollback.is_empty();
    if armed { turn.spec.rollback.after + Duration::from_secs(30) } else { Duration::ZERO }
}

/// A kubelet restart cuts the `pod` transport, and a reboot cuts them all.
fn blind(turn: Turn, record: &Record) -> Decision {
    let Turn { scene, spec, .. } = turn;
    let mut findings = vec![scene.unreachable()];
    let mut limit = spec.timeouts.unmount;
    if record.change.is_some() {
        let reboots = spec.steps_for(scene.node).upgrade.iter().filter(|step| step.reboots);
        let reboot = reboots.map(|step| step.timeout.unwrap_or(spec.timeouts.step)).max().unwrap_or_default();
        limit = spec.timeouts.confirm.max(reboot) + rollback_allowance(turn);
        let remedy = format!(
            "If the new kubelet does not start, reach the node another way: unmoor apply -f PLAN --via ssh --retry {}",
            quote(&scene.node.name)
        );
        findings.push(
            Finding::blocker(Rule::NotConfirmed, "a change has started, and the host has not come back")
                .about(scene.node.object())
                .remedy(remedy),
        );
    }
    Decision::wait(record.phase, Wait::new(Clock::Blind, limit, "the host to answer").on_host().reporting(findings))
}

/// A failed step that has left the kubelet down is the watchdog's case.
fn unless_rollback_is_due(turn: Turn, host: &Host, visit: u32, decision: Decision) -> Decision {
    let watching = host.journal.entry(visit, WATCHDOG).is_some_and(|entry| entry.state == StepState::Running);
    let steady = host.kubelet.as_ref().is_some_and(|kubelet| host.now.duration_since(kubelet.started).as_secs() >= 10);
    match decision.then {
        Then::Stop(findings) if watching && !steady => {
            let wait = Wait::new(
                Clock::Rollback,
                rollback_allowance(turn),
                "the kubelet to recover, or the node to roll back",
            );
            Decision::wait(decision.phase, wait.on_host().reporting(findings))
        }
        _ => decision,
    }
}

/// Continues unless the node has begun to roll itself back.
fn follow_rollback(turn: Turn, host: &Host, record: &Record, visit: u32) -> Flow {
    let entries = || host.journal.entries(visit).filter(|(name, _)| Stage::Rollback.owns(name));
    let (Some(change), Some((_, first))) = (&record.change, entries().min_by_key(|(_, entry)| entry.started)) else {
        return Continue(());
    };
    evict::pass(turn, record, false)?;
    let waiting = |reason: String| {
        let finding = Finding::blocker(Rule::NotConfirmed, format!("the node began to roll back, but {reason}"))
            .about(turn.scene.node.object());
        let wait = Wait::new(Clock::Step, turn.spec.timeouts.confirm, format!("rollback: {reason}"));
        Decision::wait(record.phase, wait.on_host().reporting(vec![finding.remedy(steps::retry_remedy(turn))]))
    };
    let watchdog = host.journal.entry(visit, WATCHDOG);
    let state = watchdog.map(|entry| entry.state);
    let gap = target::restart_gap(turn.scene, change, Some(first));
    Break(match (state, gap) {
        (Some(StepState::Running), _) => waiting("its steps still run".into()),
        (Some(StepState::Exited(0)), None) => {
            let actions = vec![Action::Close { visit, how: Closed::Abandoned }];
            hand_over(turn, &Record { rolled_back: true, ..record.clone() }, actions)
        }
        _ if turn.recent.retry => {
            Decision::act(Phase::Upgrade, vec![Action::Retire { visit, entries: steps::whole_change(host, visit) }])
        }
        (Some(StepState::Exited(0)), Some(gap)) => waiting(gap),
        _ => {
            let failed = entries()
                .find(|(_, entry)| entry.state != StepState::Exited(0))
                .map(|(name, entry)| (name.as_str(), entry));
            let (name, entry) = failed.unwrap_or((WATCHDOG, watchdog.unwrap_or(first)));
            Decision::stop(record.phase, vec![steps::failure(turn, name, entry)])
        }
    })
}
