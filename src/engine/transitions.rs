//! The one table of which command may meet which state, and of the way out of each.

use super::decision::Goal;
use crate::formats::record::ANNOTATION;
use crate::model::finding::Finding;
use crate::model::node::Node;
use crate::model::rule::Rule;
use crate::model::state::{NodeState, Work};
use crate::model::text::quote;
use crate::plan::Plan;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Response {
    /// Inspect the node, and then take it: from nobody, or from the command that had it.
    Begin,
    /// Go on with the work that holds the node.
    Resume,
    /// Drain or mend a node that other work holds, and leave it to that work.
    Assist,
    /// Go on giving the node back.
    Finish,
    /// End the work that holds the node, if that is safe.
    End,
    Refuse,
}

#[rustfmt::skip]
pub fn respond(goal: Goal, plan: &Plan, state: &NodeState) -> Response {
    use NodeState::*;
    use Response::*;
    let by_owner = |response| if state.run().is_some_and(|run| plan.owns(run)) { response } else { Refuse };
    // `release --all` still lets the plan's workloads settle.
    let if_named = if matches!(goal, Goal::Release { by_name: true, .. }) { End } else { Finish };
    let (apply, drain, repair, release) = match state {
        //                                                    apply             drain   repair  release
        Free                                              => (Begin,            Begin,  Begin,  End),
        Draining(_)                                       => (Begin,            Resume, Assist, End),
        Repairing(_)                                      => (Begin,            Begin,  Resume, End),
        Clearing(..) | Upgrading(..) | Confirming(..)     => (by_owner(Resume), Assist, Assist, End),
        Releasing(Work::Plan(..)) | Settling(Work::Plan(..))
                                                          => (by_owner(Finish), Refuse, Refuse, if_named),
        Releasing(Work::Repair) | Settling(Work::Repair)  => (Begin,            Begin,  Finish, Finish),
        Releasing(Work::Ended) | Settling(Work::Ended)    => (Begin,            Begin,  Begin,  Finish),
        Unsettled(..)                                     => (Finish,           Begin,  Begin,  Finish),
        Unreadable { .. }                                 => (Refuse,           Refuse, Refuse, Refuse),
    };
    match goal {
        Goal::Apply => apply,
        Goal::Drain => drain,
        Goal::Repair { .. } => repair,
        Goal::Release { .. } => release,
    }
}

/// Why the command may not touch the node, if it may not.
pub fn refusal(goal: Goal, plan: &Plan, node: &Node) -> Option<Finding> {
    if respond(goal, plan, node.state()) != Response::Refuse {
        return None;
    }
    let message = match (node.state(), node.run()) {
        (NodeState::Unreadable { problem, .. }, _) => {
            format!("the node's record cannot be read: {problem}")
        }
        (_, Some(run)) if goal == Goal::Apply && run.plan == plan.metadata.name => {
            format!(
                "plan {} holds the node with another target, and a target cannot change in mid-run",
                run.plan
            )
        }
        (_, Some(run)) => format!("plan {} holds the node", run.plan),
        (_, None) => "unmoor holds the node".to_owned(),
    };
    let finding = Finding::new(Rule::NodeHeld, message)
        .on(&node.name)
        .about(node.object());
    Some(finding.remedy(way_out(node).unwrap_or_default()))
}

/// What to run to leave the node's state. `docs/recovery.md` has the long form.
pub fn way_out(node: &Node) -> Option<String> {
    let name = quote(&node.name);
    Some(match node.state() {
        NodeState::Free => return None,
        NodeState::Draining(_)
        | NodeState::Releasing(Work::Ended)
        | NodeState::Settling(Work::Ended) => {
            format!("Give it back: unmoor release {name}")
        }
        NodeState::Repairing(_)
        | NodeState::Releasing(Work::Repair)
        | NodeState::Settling(Work::Repair) => {
            format!("Finish with unmoor repair {name}, or give it back: unmoor release {name}")
        }
        NodeState::Clearing(..)
        | NodeState::Releasing(Work::Plan(..))
        | NodeState::Settling(Work::Plan(..)) => {
            format!("Finish that run with its own plan, or: unmoor release {name}")
        }
        NodeState::Upgrading(..) | NodeState::Confirming(..) => format!(
            "Finish that run with unmoor apply and its own plan. Or restart the kubelet by hand while the node is drained, and then: unmoor release --abandon {name}"
        ),
        NodeState::Unsettled(..) => {
            format!(
                "Bring its workloads back and run apply again, or go on without them: unmoor release {name}"
            )
        }
        NodeState::Unreadable { .. } => format!(
            "Use the unmoor that wrote it. If the annotation was damaged, and no change is half done: kubectl annotate node {name} {ANNOTATION}-"
        ),
    })
}
