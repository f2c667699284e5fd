//! From an untouched node to a held one: inspect, prepare, cordon.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use super::{Action, Clock, Decision, Flow, Goal, OwnPod, Situation, Wait, reasons, repair, steps};
use crate::model::finding::Finding;
use crate::model::journal::Stage;
use crate::model::node::Node;
use crate::model::own_pod::Term;
use crate::model::pod::Role;
use crate::model::record::{ANNOTATION, AUTOSCALER_GUARDS, Disks, Evicted, Phase, Record, Run};
use crate::model::rule::Rule;
use crate::model::text::quote;
use crate::plan::Plan;
use crate::rules::{inspect, target};
use crate::safety::fence;
use crate::upstream::backends::is_disk;
use crate::view::NodeView;

/// Why the record on the node forbids this work.
pub fn foreign_hold(goal: Goal, plan: &Plan, node: &Node) -> Option<Finding> {
    let name = quote(&node.name);
    let (message, remedy) = match node.record() {
        Err(problem) => (
            format!("the node's record cannot be read: {problem}"),
            format!(
                "Use the unmoor that wrote it. If the annotation was damaged: kubectl annotate node {name} {ANNOTATION}-"
            ),
        ),
        Ok(record) => {
            let (phase, run) = record.and_then(|record| Some((record.phase, record.run?)))?;
            let target = &plan.spec.target;
            let same_target = run.kubelet_version == target.kubelet_version
                && run.feature_gates == target.feature_gates;
            let why = match goal {
                Goal::Apply if run.plan != plan.metadata.name => "",
                Goal::Apply if !same_target => {
                    " with another target, and a target cannot change in mid-run"
                }
                Goal::Drain | Goal::Repair { .. } if phase >= Phase::Release => "",
                _ => return None,
            };
            (
                format!("plan {} holds the node{why}", run.plan),
                format!("Finish that run with its own plan, or: unmoor release {name}"),
            )
        }
    };
    Some(
        Finding::new(Rule::NodeHeld, message)
            .on(&node.name)
            .about(node.object())
            .remedy(remedy),
    )
}

/// `previous` is the record that `drain` or `repair` left, if one did.
pub(super) fn begin(situation: Situation, previous: Option<&Record>) -> Flow<Decision> {
    let Situation { view, spec, .. } = situation;
    situation.with_fresh_look(Phase::Inspect)?;
    let findings = match situation.goal {
        Goal::Apply if view.inventory.is_some() && !inspect::needs_visit(view, spec) => {
            return Break(Decision::done(Phase::Inspect, super::AT_TARGET));
        }
        Goal::Apply => inspect::for_apply(view, spec),
        Goal::Repair { .. } => repair::inspect(situation)?,
        _ => inspect::for_drain(view, spec),
    };
    let blockers: Vec<Finding> = findings.into_iter().filter(Finding::is_blocker).collect();
    let Some(host) = view.host().filter(|_| blockers.is_empty()) else {
        let blockers = if blockers.is_empty() {
            vec![view.unreachable()]
        } else {
            blockers
        };
        let wait = Wait::new(Clock::Inspect, Duration::from_secs(3), reasons(&blockers));
        return Break(Decision::wait(
            Phase::Inspect,
            wait.on_host().reporting(blockers),
        ));
    };
    let mut record = new_record(situation, previous);
    if situation.goal == Goal::Apply {
        let (visit, target) = (host.journal.open_visit(), &spec.target);
        if !target::is_reached(view, target) {
            steps::run_all(situation, visit, Stage::Prepare)?;
        }
        let (kubelet_version, feature_gates) =
            (target.kubelet_version.clone(), target.feature_gates.clone());
        record.run = Some(Run {
            plan: situation.plan.metadata.name.clone(),
            kubelet_version,
            feature_gates,
            previous_version: view.node.kubelet.clone(),
            confirm_steps: spec.steps_for(view.node).confirm.len(),
            visit,
        });
        record.migrating = target::migrating(view, target)
            .iter()
            .map(|volume| volume.object())
            .collect();
        record.drained =
            previous.is_some_and(|previous| previous.phase < Phase::Release && !previous.repairing);
    }
    Continue(Decision::act(Phase::Cordon, vec![Action::Hold(record)]))
}

fn new_record(situation: Situation, previous: Option<&Record>) -> Record {
    let Situation { view, .. } = situation;
    let node = view.node;
    let mut record = Record::new(&node.uid, view.now);
    record.cordoned = !node.cordoned || previous.is_some_and(|previous| previous.cordoned);
    let ours = |key: &&str| {
        !node.annotations.contains_key(*key)
            || previous.is_some_and(|previous| previous.guards.iter().any(|own| own == key))
    };
    record.guards = AUTOSCALER_GUARDS
        .into_iter()
        .filter(ours)
        .map(String::from)
        .collect();
    record.repairing = matches!(situation.goal, Goal::Repair { .. });
    record.evicted = evicted_owners(situation);
    record.disks = previous
        .and_then(|previous| previous.disks.clone())
        .filter(|_| view.mounts().is_empty())
        .or_else(|| disks(view));
    record
}

fn evicted_owners(situation: Situation) -> Vec<Evicted> {
    let mut owners: BTreeMap<&str, Evicted> = BTreeMap::new();
    for (_, pod) in situation.view.to_evict(&situation.spec.drain) {
        if let Some(owner) = pod.owner.as_ref().filter(|_| pod.is_live()) {
            let (kind, name, uid) = (owner.kind.clone(), owner.name.clone(), owner.uid.clone());
            owners.insert(
                &owner.uid,
                Evicted {
                    kind,
                    namespace: pod.namespace.clone(),
                    name,
                    uid,
                    ready: 0,
                },
            );
        }
    }
    let mut owners: Vec<Evicted> = owners.into_values().collect();
    let ready = super::release::ready_counts(situation.view, &owners);
    owners
        .iter_mut()
        .zip(ready)
        .for_each(|(owner, ready)| owner.ready = ready);
    owners
}

fn disks(view: &NodeView) -> Option<Disks> {
    let inventory = view.inventory.as_ref()?;
    let staged = inventory
        .mounts
        .iter()
        .filter(|mount| mount.at.place.pod().is_none())
        .map(|mount| mount.mount);
    let devices = staged
        .filter(|mount| is_disk(mount) && mount.device.0 != 0)
        .map(|mount| mount.device);
    let devices: BTreeSet<_> = devices
        .filter(|device| !inventory.host_devices.contains(device))
        .take(500)
        .collect();
    Some(Disks {
        boot_id: inventory.host.boot_id.clone(),
        devices: devices.into_iter().collect(),
    })
}

/// A fence with the terms that no standing fence has; None if there are none.
pub fn fence_for(view: &NodeView) -> Option<OwnPod> {
    let terms = fence::missing_terms(view.cluster, view.node);
    let covers: Vec<String> = terms.iter().map(Term::key).collect();
    // A fence that is going still covers, so its successor needs another name.
    let others = view.own_pods(Role::Fence).map(|fence| fence.uid.clone());
    let seed = covers
        .iter()
        .cloned()
        .chain(others)
        .collect::<Vec<_>>()
        .join(" ");
    (!terms.is_empty()).then(|| OwnPod {
        covers,
        terms,
        ..OwnPod::new(Role::Fence, view.node, &seed)
    })
}
