//! How a command ended. Every output format is drawn from this.

use super::finding::Finding;
use super::node::Node;
use super::preview::Preview;
use super::record::Phase;
use super::rule::{Rule, Severity};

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

    /// What findings alone amount to. A known fault outranks missing evidence.
    pub fn of(findings: &[Finding], fail_on: Severity) -> Self {
        let unknown = |finding: &Finding| finding.rule == Rule::HostUnreachable;
        if findings
            .iter()
            .any(|finding| finding.severity <= fail_on && !unknown(finding))
        {
            Self::Blocked
        } else if findings.iter().any(unknown) {
            Self::Unknown
        } else {
            Self::Ok
        }
    }
}

/// A failure that is no finding: a bad plan, an unreachable API server, a lost lock.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub outcome: Outcome,
    /// May span several lines, as a plan error with its excerpt does.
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

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeReport {
    pub name: String,
    /// Whether the host itself gave evidence.
    pub inspected: bool,
    pub kubelet_version: Option<String>,
    /// Whether unmoor's record is on the node.
    pub held: bool,
    pub phase: Option<Phase>,
    /// A few words, such as "upgraded" or "already at the target".
    pub state: Option<String>,
    pub waiting_for: Option<String>,
    pub steps: Vec<StepReport>,
    /// Only in a dry run.
    pub preview: Option<Preview>,
}

impl From<&Node> for NodeReport {
    fn from(node: &Node) -> Self {
        Self {
            name: node.name.clone(),
            kubelet_version: node.kubelet.clone().map(String::from),
            held: node.is_held(),
            phase: node.record().ok().flatten().map(|record| record.phase),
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
    /// In the order of work, where there is one.
    pub nodes: Vec<NodeReport>,
    pub findings: Vec<Finding>,
    pub error: Option<Failure>,
}

impl Report {
    pub fn new(command: &'static str, outcome: Outcome, summary: impl Into<String>) -> Self {
        Self {
            command,
            outcome,
            summary: summary.into(),
            nodes: Vec::new(),
            findings: Vec::new(),
            error: None,
        }
    }

    pub fn failed(command: &'static str, failure: Failure) -> Self {
        Self {
            error: Some(failure.clone()),
            ..Self::new(command, failure.outcome, "")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_known_fault_outranks_missing_evidence() {
        let unknown = Finding::new(Rule::HostUnreachable, "");
        let warning = Finding::new(Rule::NoRoom, "");
        assert_eq!(
            Outcome::of(std::slice::from_ref(&warning), Severity::Blocker),
            Outcome::Ok
        );
        assert_eq!(
            Outcome::of(&[warning.clone(), unknown.clone()], Severity::Blocker),
            Outcome::Unknown
        );
        assert_eq!(
            Outcome::of(&[warning, unknown], Severity::Warning),
            Outcome::Blocked
        );
    }
}
