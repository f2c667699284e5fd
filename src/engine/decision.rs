//! What the engine tells the runner to do. It leaves the runner no choices.

use std::time::Duration;

use crate::model::finding::Finding;
use crate::model::journal::{Closed, Stage};
use crate::model::own_pod::OwnPod;
use crate::model::pod::PodRef;
use crate::model::record::{Phase, Record};

use crate::plan::Step;
use crate::safety::Clean;

use crate::model::mend::Mend;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Eviction {
    pub pod: PodRef,
    /// What its budget and its readiness looked like; a refusal is tried again when this changes.
    pub circumstances: String,
}

#[derive(Debug, PartialEq)]
pub enum Action {
    /// Look at the host.
    Look,
    /// Look at the host, and ask the API server whether what we have of the node and its pods is current.
    Recheck,
    /// In one patch: cordon, label, keep autoscalers away, and write the record.
    Hold(Record),
    Write(Record),
    Uncordon(Record),
    /// Remove the last of our marks.
    Forget(Record),
    Create(OwnPod),
    /// Delete a pod of ours.
    Remove(PodRef),
    /// Delete a held pod if it is still unbound, so that its controller makes one that the scheduler tries at once.
    Wake(PodRef),
    ForceDelete(PodRef),
    /// Each inner list shares a budget and goes one pod at a time.
    Evict(Vec<Vec<Eviction>>),
    Mend(Vec<Mend>),
    /// Remove leftover directories; a failure is only reported.
    Tidy(Vec<Mend>),
    /// Start a `prepare` or `confirm` step.
    Start {
        visit: u32,
        stage: Stage,
        step: Step,
    },
    /// Leave the rollback watchdog on the node. Its guard lets the `uncounted` pod volumes through.
    Arm {
        visit: u32,
        uncounted: Vec<String>,
    },
    Upgrade {
        visit: u32,
        step: Step,
        proof: Clean,
    },
    Retire {
        visit: u32,
        entries: Vec<String>,
    },
    Close {
        visit: u32,
        how: Closed,
    },
    /// Report a proof that no step needs.
    Announce(Clean),
}

/// Each kind of wait has its own allowance of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Clock {
    /// A blocker found at the last moment may be a mount caught on its way in or out.
    Inspect,
    Evict,
    Unmount,
    Step,
    Confirm,
    Rollback,
    Release,
    Settle,
    /// The host cannot be seen.
    Blind,
    /// Evidence is being gathered afresh.
    Evidence,
    /// The API server or the Lease cannot be relied on, or an action keeps failing.
    Trouble,
}

#[derive(Debug, PartialEq)]
pub struct Wait {
    /// Empty when there is nothing worth showing.
    pub reason: String,
    pub clock: Clock,
    pub limit: Duration,
    /// Only the host can show that the wait is over.
    pub watch_host: bool,
    /// What to report if time runs out.
    pub findings: Vec<Finding>,
    /// What to do if time runs out.
    pub finally: Option<Action>,
}

impl Wait {
    pub fn new(clock: Clock, limit: Duration, reason: impl Into<String>) -> Self {
        Self {
            reason: reason.into(),
            clock,
            limit,
            watch_host: false,
            findings: Vec::new(),
            finally: None,
        }
    }

    pub fn on_host(self) -> Self {
        Self {
            watch_host: true,
            ..self
        }
    }

    pub fn reporting(self, findings: Vec<Finding>) -> Self {
        Self { findings, ..self }
    }
}

#[derive(Debug, PartialEq)]
pub enum Then {
    /// Decide again.
    Again,
    Wait(Box<Wait>),
    /// The work on this node is done; a few words say how, and notes may say more.
    Done(&'static str, Vec<Finding>),
    Stop(Vec<Finding>),
}

/// The actions run in order, and `then` applies once they have all succeeded.
#[derive(Debug, PartialEq)]
pub struct Decision {
    pub phase: Phase,
    pub actions: Vec<Action>,
    pub then: Then,
}

impl Decision {
    pub fn act(phase: Phase, actions: Vec<Action>) -> Self {
        Self {
            phase,
            actions,
            then: Then::Again,
        }
    }

    pub fn wait(phase: Phase, wait: Wait) -> Self {
        Self {
            phase,
            actions: Vec::new(),
            then: Then::Wait(Box::new(wait)),
        }
    }

    pub fn done(phase: Phase, state: &'static str) -> Self {
        Self {
            phase,
            actions: Vec::new(),
            then: Then::Done(state, Vec::new()),
        }
    }

    pub fn stop(phase: Phase, findings: Vec<Finding>) -> Self {
        Self {
            phase,
            actions: Vec::new(),
            then: Then::Stop(findings),
        }
    }

    pub fn after(self, actions: Vec<Action>) -> Self {
        Self { actions, ..self }
    }
}
