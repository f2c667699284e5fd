//! How a command ended. Every output format is drawn from this.

use std::time::Duration;

use jiff::Timestamp;

use super::control_plane::Upgrade;
use super::finding::{Finding, ObjectRef};
use super::forecast::Forecast;
use super::hooks::HookReport;
use super::node::Node;
use super::phase::Phase;
use super::preview::Preview;
use super::text::quote;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Done, or clean.
    Ok,
    Blocked,
    /// A bad plan or usage.
    Invalid,
    /// Could not tell.
    Unknown,
    /// Stopped with nodes held.
    Held,
    /// Another run has the lock.
    Locked,
    Interrupted,
    Terminated,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Blocked => "blocked",
            Self::Invalid => "invalid",
            Self::Unknown => "unknown",
            Self::Held => "held",
            Self::Locked => "locked",
            Self::Interrupted => "interrupted",
            Self::Terminated => "terminated",
        }
    }

    pub fn exit_status(self) -> u8 {
        match self {
            Self::Ok => 0,
            Self::Blocked => 1,
            Self::Invalid => 2,
            Self::Unknown => 3,
            Self::Held => 4,
            Self::Locked => 5,
            Self::Interrupted => 130,
            Self::Terminated => 143,
        }
    }
}

/// How a node's turn ended, when it was not stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeOutcome {
    AtTarget,
    /// It answered no to `nodes.when`.
    NotNeeded,
    Upgraded,
    /// Handed back to the `drain` that held it first.
    UpgradedStillHeld,
    Fixed,
    FixedStillHeld,
    NothingFixed,
    Drained,
    Released,
    /// Released, but its record stays to keep plans from going on.
    LeftUnsettled,
    NotHeld,
}

impl NodeOutcome {
    pub fn describe(self) -> &'static str {
        match self {
            Self::AtTarget => "already at the target",
            Self::NotNeeded => "not needed, by nodes.when",
            Self::Upgraded => "upgraded",
            Self::UpgradedStillHeld => "done, and still drained",
            Self::Fixed => "mended",
            Self::FixedStillHeld => "mended, and still held",
            Self::NothingFixed => "nothing mended",
            Self::Drained => "drained",
            Self::Released => "released",
            Self::LeftUnsettled => "in service, and not settled",
            Self::NotHeld => "not held",
        }
    }
}

/// A failure that is no finding: a bad plan, an unreachable API server, a lost lock.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub outcome: Outcome,
    /// May span several lines, as a usage error does.
    pub message: String,
    pub remedy: String,
}

impl Failure {
    pub fn new(outcome: Outcome, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            outcome,
            message: message.into(),
            remedy: remedy.into(),
        }
    }

    pub fn invalid(message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new(Outcome::Invalid, message, remedy)
    }

    pub fn unknown(message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new(Outcome::Unknown, message, remedy)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StepReport {
    /// Such as `upgrade-kubelet`.
    pub name: String,
    /// Such as `running` or `failed with status 3`.
    pub state: String,
    /// The end of the step's output.
    pub log: String,
}

impl StepReport {
    /// The collector reads this much of a log.
    const LOG_BYTES: usize = 2000;

    pub fn lacks_start_of_log(&self) -> bool {
        self.log.len() >= Self::LOG_BYTES
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeReport {
    pub name: String,
    /// Whether the host itself gave evidence.
    pub inspected: bool,
    pub kubelet_version: Option<String>,
    /// Whether unmoor has taken the node and not yet given it back.
    pub held: bool,
    pub phase: Option<Phase>,
    /// A few words, such as "upgraded" or "already at the target".
    pub state: Option<String>,
    /// From `status`: why the last run stopped here.
    pub stopped: Option<String>,
    pub waiting_for: Option<String>,
    pub steps: Vec<StepReport>,
    /// Only in a dry run.
    pub preview: Option<Preview>,
    /// From `status`: the command to type next.
    pub next: Option<String>,
    /// Its turns in this run.
    pub changes: Vec<NodeChange>,
}

/// What one turn did to a node, for the record of a run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeChange {
    pub version_before: Option<String>,
    pub steps: Vec<StepReport>,
    /// Each workload that lost a pod, and for how long it had none that was ready.
    pub downtimes: Vec<(ObjectRef, Duration)>,
}

/// What an earlier run of the plan did on a node, by the node's journal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EarlierChange {
    pub node: String,
    /// Such as "kubelet to v1.34.3".
    pub what: String,
    pub version_before: Option<String>,
    pub is_confirmed: bool,
    /// Both are on the node's clock.
    pub began: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    pub steps: Vec<StepReport>,
}

/// Who runs which plan.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RunReport {
    pub cluster: String,
    pub plan: Option<String>,
    /// None if no `apply` is running.
    pub operator: Option<String>,
    pub since: Option<Timestamp>,
    /// Nodes that are done, and all.
    pub count: Option<(usize, usize)>,
    pub time_left: Option<Duration>,
    pub waiting_for: Option<String>,
    /// Who has paused the rollout, and when.
    pub paused: Option<String>,
}

impl From<&Node> for NodeReport {
    fn from(node: &Node) -> Self {
        Self {
            name: node.name.clone(),
            kubelet_version: node.kubelet.clone().map(String::from),
            held: node.is_held(),
            phase: node.state().phase(),
            ..Self::default()
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    /// The subcommand, such as `check`.
    pub command: &'static str,
    pub outcome: Outcome,
    /// One closing sentence for people.
    pub summary: String,
    /// From `apply` and `status`.
    pub run: Option<RunReport>,
    /// In the order of work, where there is one.
    pub nodes: Vec<NodeReport>,
    /// For a plan with `controlPlane`: what is left of its route. Only from `check` and in a dry run.
    pub route: Vec<Upgrade>,
    /// From `apply`, and `status` with a plan: the names of the plan's gates.
    pub gates: Vec<String>,
    /// It is the last report of an `apply` that was no dry run.
    pub is_end_of_run: bool,
    /// The hooks that ran. In a dry run and from `status`, the plan's hooks.
    pub hooks: Vec<HookReport>,
    /// Only for the HTML report. Oldest first.
    pub earlier: Vec<EarlierChange>,
    /// Only from `check` and in a dry run.
    pub workloads: Vec<Forecast>,
    pub findings: Vec<Finding>,
    /// What was warned of before the work, and is not among the findings at its end.
    pub past_warnings: Vec<Finding>,
    pub error: Option<Failure>,
}

impl Report {
    pub fn new(command: &'static str, outcome: Outcome, summary: impl Into<String>) -> Self {
        Self {
            command,
            outcome,
            summary: summary.into(),
            nodes: Vec::new(),
            run: None,
            route: Vec::new(),
            gates: Vec::new(),
            is_end_of_run: false,
            hooks: Vec::new(),
            earlier: Vec::new(),
            workloads: Vec::new(),
            findings: Vec::new(),
            past_warnings: Vec::new(),
            error: None,
        }
    }

    /// Remedies are written with `-f PLAN`. This puts the plan's path there, so that they can be pasted.
    pub fn name_plan_file(&mut self, path: &str) {
        let findings = self.findings.iter_mut().chain(&mut self.past_warnings);
        let remedies = findings
            .map(|finding| &mut finding.remedy)
            .chain(self.error.iter_mut().map(|error| &mut error.remedy));
        for remedy in remedies {
            *remedy = remedy.replace("-f PLAN", &format!("-f {}", quote(path)));
        }
    }

    pub fn failed(command: &'static str, failure: Failure) -> Self {
        Self {
            error: Some(failure.clone()),
            ..Self::new(command, failure.outcome, "")
        }
    }
}
