//! What a command found and did, and the one place that makes an outcome, and so an exit status, of it.

use crate::model::control_plane::Upgrade;
use crate::model::finding::Finding;
use crate::model::forecast::Forecast;
use crate::model::hooks::{HookReport, OwedHooks};
use crate::model::report::{Failure, NodeReport, Outcome, Report};
use crate::model::rule::{Rule, Severity};
use crate::model::text::some_of;
use crate::plan::{Waiver, Work};
use crate::rules::{hooks, waivers};
use crate::runner::hooks::Failures;
use crate::runner::node::NodeResult;

#[derive(Clone, Default)]
pub struct Conclusion {
    pub nodes: Vec<NodeReport>,
    pub route: Vec<Upgrade>,
    pub gates: Vec<String>,
    pub hooks: Vec<HookReport>,
    pub workloads: Vec<Forecast>,
    pub findings: Vec<Finding>,
    /// What the inspection found and the work has outdated. Only the warnings are reported.
    pub past_warnings: Vec<Finding>,
    /// The summary if nothing is amiss.
    pub success: String,
    pub failure: Option<Failure>,
    /// Some work did not reach its end, whatever the findings say.
    pub is_unfinished: bool,
    /// Nodes that the command should have finished or given back.
    pub held: Vec<String>,
}

impl From<Failure> for Conclusion {
    fn from(failure: Failure) -> Self {
        let mut findings = Vec::new();
        if failure.outcome == Outcome::Blocked {
            // That is a refused list, which a pipeline should see under its rule.
            findings.push(
                Finding::new(Rule::MissingPermission, &failure.message).remedy(&failure.remedy),
            );
        }
        Self {
            findings,
            failure: Some(failure),
            ..Self::default()
        }
    }
}

impl Conclusion {
    pub fn new(nodes: Vec<NodeReport>, findings: Vec<Finding>, success: impl Into<String>) -> Self {
        Self {
            nodes,
            findings,
            success: success.into(),
            ..Self::default()
        }
    }

    /// The command was stopped before it inspected any node.
    pub fn refused(blockers: Vec<Finding>) -> Self {
        Self::new(Vec::new(), blockers, "")
    }

    /// A turn's report takes the place of any earlier one of its node.
    pub fn add_node_result(&mut self, result: NodeResult) {
        if result.outcome.is_none() {
            self.is_unfinished = true;
            self.held
                .extend(result.report.held.then(|| result.report.name.clone()));
        }
        self.findings.extend(result.findings);
        self.failure = self.failure.take().or(result.halt);
        self.put_node(result.report);
    }

    /// False if a hook failed.
    pub fn add_hooks(&mut self, failures: Failures) -> bool {
        let is_ok = failures.as_ref().is_ok_and(Vec::is_empty);
        match failures {
            Ok(findings) => self.findings.extend(findings),
            Err(failure) => drop(self.failure.get_or_insert(failure)),
        }
        is_ok
    }

    pub fn list_gates_and_hooks(&mut self, work: &Work, owed: &OwedHooks) {
        self.hooks = hooks::planned(work, owed);
        self.gates = work
            .rollout
            .gates
            .iter()
            .map(|gate| gate.name.clone())
            .collect();
    }

    /// Takes in how a later part of the same run ended.
    pub fn add_part(&mut self, part: Self) {
        self.findings.extend(part.findings);
        self.past_warnings.extend(part.past_warnings);
        self.held.extend(part.held);
        self.is_unfinished |= part.is_unfinished;
        self.failure = self.failure.take().or(part.failure);
        part.nodes.into_iter().for_each(|node| self.put_node(node));
    }

    fn put_node(&mut self, mut report: NodeReport) {
        match self.nodes.iter_mut().find(|node| node.name == report.name) {
            Some(earlier) => {
                report
                    .changes
                    .splice(..0, std::mem::take(&mut earlier.changes));
                *earlier = report;
            }
            None => self.nodes.push(report),
        }
    }

    pub fn is_blocked(&self) -> bool {
        self.outcome(Severity::Blocker) != Outcome::Ok
    }

    /// A held node outranks a known fault, which outranks missing evidence. A signal or a lost lock outranks them all.
    pub fn outcome(&self, fail_on: Severity) -> Outcome {
        let lacks_evidence = |finding: &Finding| finding.rule() == Rule::HostUnreachable;
        let fails = |finding: &Finding| finding.severity() <= fail_on && !lacks_evidence(finding);
        let outcome = match &self.failure {
            Some(failure) => failure.outcome,
            None if self.findings.iter().any(fails) => Outcome::Blocked,
            None if self.is_unfinished || self.findings.iter().any(lacks_evidence) => {
                Outcome::Unknown
            }
            None => Outcome::Ok,
        };
        match outcome {
            Outcome::Blocked | Outcome::Unknown if !self.held.is_empty() => Outcome::Held,
            other => other,
        }
    }

    /// `fail_on` is the mildest severity that fails the command.
    pub fn report(mut self, command: &'static str, fail_on: Severity, accept: &[Waiver]) -> Report {
        // A blocker is waived where it would stop the work; one that has come this far did stop it.
        for finding in self
            .findings
            .iter_mut()
            .filter(|finding| !finding.is_blocker())
        {
            waivers::apply(accept, std::slice::from_mut(finding));
        }
        self.findings.sort();
        self.findings.dedup();
        let mut past_warnings = std::mem::take(&mut self.past_warnings);
        past_warnings.retain(|past| {
            past.severity() == Severity::Warning
                && !waivers::cover(accept, past)
                && self.findings.binary_search(past).is_err()
        });
        past_warnings.sort();
        past_warnings.dedup();
        self.held.sort();
        self.held.dedup();
        let outcome = self.outcome(fail_on);
        let failing = self
            .findings
            .iter()
            .filter(|finding| finding.severity() <= fail_on);
        let mut rules: Vec<&str> = failing.map(|finding| finding.rule().name()).collect();
        rules.dedup();
        let summary = match outcome {
            Outcome::Ok => self.success,
            _ if !self.held.is_empty() => {
                format!("unmoor is still holding {}.", some_of(&self.held))
            }
            _ if self.failure.is_some() && self.nodes.is_empty() => String::new(),
            _ if self.failure.is_some() || rules.is_empty() => "Stopped with no node held.".into(),
            Outcome::Blocked => format!("See {}.", some_of(rules)),
            _ => "A host gave no evidence.".into(),
        };
        Report {
            command,
            outcome,
            summary,
            nodes: self.nodes,
            run: None,
            route: self.route,
            gates: self.gates,
            is_end_of_run: false,
            hooks: self.hooks,
            earlier: Vec::new(),
            workloads: self.workloads,
            findings: self.findings,
            past_warnings,
            error: self.failure,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_outcome_has_its_rank() {
        let [unseen, warning, blocker] = [Rule::HostUnreachable, Rule::NoRoom, Rule::MountBusy];
        let signal = Some(Failure::new(Outcome::Interrupted, "", ""));
        for (rules, fail_on, is_unfinished, is_held, failure, status) in [
            (vec![warning], Severity::Blocker, false, false, None, 0),
            (vec![warning], Severity::Warning, false, false, None, 1),
            (
                vec![warning, unseen],
                Severity::Blocker,
                false,
                false,
                None,
                3,
            ),
            (
                vec![blocker, unseen],
                Severity::Blocker,
                false,
                false,
                None,
                1,
            ),
            (vec![], Severity::Blocker, true, false, None, 3),
            (vec![unseen], Severity::Blocker, true, true, None, 4),
            (vec![blocker], Severity::Blocker, false, true, None, 4),
            (
                vec![],
                Severity::Blocker,
                false,
                true,
                Some(Failure::unknown("", "")),
                4,
            ),
            (vec![blocker], Severity::Blocker, true, true, signal, 130),
        ] {
            let conclusion = Conclusion {
                findings: rules.iter().map(|&rule| Finding::new(rule, "")).collect(),
                held: is_held.then(|| "n1".to_owned()).into_iter().collect(),
                is_unfinished,
                failure,
                ..Conclusion::default()
            };
            assert_eq!(
                conclusion.report("", fail_on, &[]).outcome.exit_status(),
                status,
                "{rules:?}"
            );
        }
    }
}
