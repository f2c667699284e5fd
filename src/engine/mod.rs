//! Decides what to do next. No I/O, no clock, and no memory but the record, so resuming is the only code path.

mod anchors;
mod change;
mod decision;
mod evict;
pub mod preview;
mod recent;
mod release;
mod repair;
pub mod rollout;
#[cfg(test)]
mod simulation;
mod start;
mod steps;

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

pub use crate::model::own_pod::OwnPod;
pub use crate::model::pod::PodRef;
pub use anchors::parting;
pub use decision::{Action, Clock, Decision, Eviction, Then, Wait};
pub use recent::{Recent, Refusal};
pub use start::{fence_for, foreign_hold};

use crate::model::finding::Finding;
use crate::model::record::{Phase, Record};
use crate::model::text::some_of;
use crate::plan::{Plan, Spec};
use crate::rules::unclean::{self, Verdict};
use crate::safety::{Clean, Moment, fence};
use crate::view::NodeView;

/// The ends of a turn that commands tell from the others.
pub const AT_TARGET: &str = "already at the target";
pub const RELEASED: &str = "released";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    Apply,
    Drain,
    /// `keep_hold`: the node was held beforehand, and stays so.
    Repair {
        force_delete: bool,
        keep_hold: bool,
    },
    /// `abandon`: accept any restarted, Ready kubelet in place of the target.
    Release {
        abandon: bool,
    },
}

/// Everything that one decision is made from.
#[derive(Clone, Copy)]
struct Situation<'a> {
    goal: Goal,
    plan: &'a Plan,
    spec: &'a Spec,
    view: &'a NodeView<'a>,
    recent: &'a Recent,
}

/// Either a decision has been reached, or the next question is asked.
type Flow<T = ()> = ControlFlow<Decision, T>;

pub fn decide(goal: Goal, plan: &Plan, view: &NodeView, recent: &Recent) -> Decision {
    let situation = Situation {
        goal,
        plan,
        spec: &plan.spec,
        view,
        recent,
    };
    if let Some(finding) = foreign_hold(goal, plan, view.node) {
        return Decision::stop(Phase::Inspect, vec![finding]);
    }
    let record = view.node.record().ok().flatten();
    let flow = match (goal, &record) {
        (Goal::Release { abandon }, record) => {
            release::on_request(situation, record.as_ref(), abandon)
        }
        (_, None) => start::begin(situation, None),
        (Goal::Apply, Some(record)) if record.run.is_none() => {
            start::begin(situation, Some(record))
        }
        (Goal::Drain, Some(record)) if record.phase >= Phase::Release || record.repairing => {
            start::begin(situation, Some(record))
        }
        (_, Some(record)) if record.phase >= Phase::Release => {
            Continue(release::proceed(situation, record))
        }
        (_, Some(record)) => while_held(situation, record)
            .map_break(|decision| noting_phase(situation, record, decision)),
    };
    let (Break(decision) | Continue(decision)) = flow;
    decision
}

fn while_held(situation: Situation, record: &Record) -> Flow<Decision> {
    let node = situation.view.node;
    if !node.cordoned || !fence::has_topology(node) {
        let record = Record {
            cordoned: record.cordoned || !node.cordoned,
            ..record.clone()
        };
        return Break(Decision::act(record.phase, vec![Action::Hold(record)]));
    }
    match (situation.goal, &record.run) {
        (Goal::Apply, Some(run)) => change::proceed(situation, record, run),
        (Goal::Repair { .. }, _) => repair::proceed(situation, record),
        _ => {
            evict::pass(situation, record, true)?;
            let proof = situation.verify(record, Phase::Verify)?;
            Continue(
                Decision::done(Phase::Verify, "drained").after(
                    [Action::Announce(proof)]
                        .into_iter()
                        .chain(situation.tidy(false))
                        .collect(),
                ),
            )
        }
    }
}

/// Keeps the record's phase up to date for `status`. Once a change has started, the phase never goes back past it.
fn noting_phase(situation: Situation, record: &Record, mut decision: Decision) -> Decision {
    let ours = record.run.is_some() == (situation.goal == Goal::Apply);
    let writes = decision
        .actions
        .iter()
        .any(|action| matches!(action, Action::Hold(_) | Action::Write(_)));
    let recordable = decision.phase
        >= if record.change.is_some() {
            Phase::Upgrade
        } else {
            Phase::Evict
        };
    let outdated = decision.phase != record.phase
        || (record.stopped.is_some() && matches!(decision.then, Then::Wait(_)));
    if ours && !writes && recordable && outdated {
        decision.actions.insert(
            0,
            Action::Write(record.in_phase(decision.phase, situation.view.now)),
        );
    }
    decision
}

impl Situation<'_> {
    fn gathering(&self, phase: Phase, action: Action) -> Decision {
        Decision::wait(
            phase,
            Wait::new(
                Clock::Evidence,
                self.spec.timeouts.unmount.max(Duration::from_mins(1)),
                "",
            ),
        )
        .after(vec![action])
    }

    fn with_fresh_look(&self, phase: Phase) -> Flow {
        if self.recent.has_fresh_look(self.view.now) {
            Continue(())
        } else {
            Break(self.gathering(phase, Action::Look))
        }
    }

    /// The promise, on evidence gathered just now.
    fn verify(&self, record: &Record, phase: Phase) -> Flow<Clean> {
        let _ = record;
        let moment = self
            .recent
            .looked
            .filter(|_| self.recent.current)
            .map(|look_ended| Moment {
                look_ended,
                api_read: self.view.now,
            });
        match unclean::judge(self.view, moment) {
            Verdict::Clean(proof) => Continue(proof),
            Verdict::NeedsFreshEvidence => Break(self.gathering(phase, Action::Recheck)),
            Verdict::Unclean(findings) => {
                let wait = Wait::new(
                    Clock::Unmount,
                    self.spec.timeouts.unmount,
                    reasons(&findings),
                );
                Break(Decision::wait(phase, wait.on_host().reporting(findings)))
            }
        }
    }

    /// Directories in the layout before 1.24 are nobody's. Others are safe to remove only if the kubelet has restarted
    /// since they were used, as the old one may still need their `vol_data.json`.
    fn tidy(&self, restarted: bool) -> Option<Action> {
        let mut mends = crate::rules::mends::leftovers(self.view, self.view.inventory.as_ref()?);
        mends.retain(|mend| restarted || mend.path().as_str().contains("/kubernetes.io/csi/pv/"));
        (self.spec.repair.stale_mounts && !mends.is_empty()).then_some(Action::Tidy(mends))
    }
}

fn reasons(findings: &[Finding]) -> String {
    let mut messages: Vec<&str> = findings
        .iter()
        .map(|finding| finding.message.as_str())
        .collect();
    messages.dedup();
    some_of(messages)
}
