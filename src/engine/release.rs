//! Gives a node back: unfence, uncordon, wake what was held, let it settle, and remove the record last.

use std::collections::HashMap;
use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use super::{Action, Clock, Decision, Flow, Goal, Situation, Then, Wait, anchors, reasons};
use crate::model::finding::{Finding, ObjectRef};
use crate::model::journal::{Closed, Stage, StepState, WATCHDOG};
use crate::model::pod::{Pod, Role};
use crate::model::record::{Change, Evicted, Phase, Record, Run};
use crate::model::rule::Rule;
use crate::model::text::quote;
use crate::model::version::Version;
use crate::safety::{confirm, fence};
use crate::view::NodeView;

const PATIENCE: Duration = Duration::from_secs(30);
/// From here on, deleting a fence no longer makes the scheduler try the pods that it held.
const QUEUEING_HINTS_SINCE: Version = Version::v1(32, 0);

/// The `release` command.
pub(super) fn on_request(
    situation: Situation,
    record: Option<&Record>,
    abandon: bool,
) -> Flow<Decision> {
    let Situation { view, .. } = situation;
    let Some(record) = record else {
        // A record that was removed by hand, or that came with a restored Node, leaves the rest behind.
        let has_remains = view.pods().any(|pod| {
            matches!(
                pod.role(),
                Some(Role::Fence | Role::Interlock | Role::Anchor)
            )
        }) || view.node.labels.contains_key(fence::TOPOLOGY_LABEL);
        let adopted = Record::new(&view.node.uid, view.now).in_phase(Phase::Release, view.now);
        return Break(if has_remains {
            Decision::act(Phase::Release, vec![Action::Write(adopted)])
        } else {
            Decision::done(Phase::Release, "not held")
        });
    };
    if record.phase >= Phase::Release {
        return Continue(proceed(situation, record));
    }
    let mut actions = Vec::new();
    if let (Some(run), Some(change)) = (&record.run, &record.change) {
        situation.with_fresh_look(record.phase)?;
        match judge_change(view, record, run, change, abandon) {
            Ok(how) => actions.push(Action::Close {
                visit: run.visit,
                how,
            }),
            Err(gap) => {
                let remedy = format!(
                    "Finish it with unmoor apply. Or restart the kubelet by hand while the node is drained, and then: unmoor release --abandon {}",
                    quote(&view.node.name)
                );
                let finding = Finding::new(
                    Rule::NotConfirmed,
                    format!(
                        "a change has started and {gap}, so the next restart could be an undrained upgrade"
                    ),
                );
                let findings = [finding.about(view.node.object()).remedy(remedy)]
                    .into_iter()
                    .chain(view.inventory.is_none().then(|| view.unreachable()));
                return Break(Decision::stop(record.phase, findings.collect()));
            }
        }
    }
    // The run ends here, so that a later `apply` does not take this release for its own finished work.
    actions.push(Action::Write(Record {
        run: None,
        change: None,
        ..record.in_phase(Phase::Release, view.now)
    }));
    Continue(Decision::act(Phase::Release, actions))
}

/// How to close the journal, or why the node must stay held.
fn judge_change(
    view: &NodeView,
    record: &Record,
    run: &Run,
    change: &Change,
    abandon: bool,
) -> Result<Closed, String> {
    let host = view.host().ok_or("the host cannot be seen")?;
    let entries = || {
        host.journal
            .entries(run.visit)
            .filter(|(name, _)| *name != WATCHDOG && !Stage::Prepare.owns(name))
    };
    if let Some((name, _)) = entries().find(|(_, entry)| entry.state == StepState::Running) {
        return Err(format!("step {name} still runs"));
    }
    let changing = || {
        entries()
            .filter(|(name, _)| !Stage::Confirm.owns(name))
            .map(|(_, entry)| entry)
    };
    let rolled_back = entries().any(|(name, _)| Stage::Rollback.owns(name))
        && host
            .journal
            .entry(run.visit, WATCHDOG)
            .is_some_and(|entry| entry.state == StepState::Exited(0));
    if abandon || rolled_back {
        let last = changing().max_by_key(|entry| entry.started);
        return confirm::restart_gap(view.node, view.host(), change, last)
            .map_or(Ok(Closed::Abandoned), Err);
    }
    let passed = entries()
        .filter(|(name, entry)| Stage::Confirm.owns(name) && entry.state == StepState::Exited(0))
        .count();
    let gap = confirm::restart_gap(
        view.node,
        view.host(),
        change,
        changing().min_by_key(|entry| entry.started),
    )
    .or_else(|| {
        confirm::target_gap(
            view.cluster,
            view.node,
            view.host(),
            run.kubelet_version.as_ref(),
            &run.feature_gates,
        )
    })
    .or_else(|| {
        (record.phase != Phase::Confirm || passed < run.confirm_steps)
            .then(|| "not all its steps have succeeded".into())
    });
    gap.map_or(Ok(Closed::Confirmed), Err)
}

pub(super) fn proceed(situation: Situation, record: &Record) -> Decision {
    let Situation { view, .. } = situation;
    let fences = view.own_pods(Role::Fence);
    let removals: Vec<Action> = fences
        .chain(anchors::needless(situation, true))
        .map(|pod| Action::Remove(pod.into()))
        .collect();
    if !removals.is_empty() {
        return Decision::wait(record.phase, Wait::new(Clock::Release, PATIENCE, ""))
            .after(removals);
    }
    if record.phase == Phase::Release {
        // The record stays in this phase until the held pods are woken, so a crash in between repeats it.
        let mut actions: Vec<Action> = Vec::new();
        if record.cordoned {
            actions.push(Action::Uncordon(Record {
                cordoned: false,
                ..record.clone()
            }));
        } else {
            actions.extend(
                view.cluster
                    .unbound_pods()
                    .filter(|pod| was_held(view, record, pod))
                    .map(|pod| Action::Wake(pod.into())),
            );
            actions.push(Action::Write(record.in_phase(Phase::Settle, view.now)));
        }
        return Decision::act(Phase::Release, actions);
    }
    let lingering: Vec<Finding> = view
        .pods()
        .filter(|pod| matches!(pod.role(), Some(Role::Anchor | Role::Interlock)))
        .map(|pod| lingering(view, pod))
        .collect();
    if !lingering.is_empty() {
        return Decision::wait(
            Phase::Release,
            Wait::new(Clock::Release, PATIENCE, reasons(&lingering))
                .on_host()
                .reporting(lingering),
        );
    }
    let forget = Action::Forget(record.clone());
    let unsettled = if situation.goal == Goal::Apply {
        unsettled(view, record)
    } else {
        Vec::new()
    };
    if !unsettled.is_empty() {
        let wait = Wait::new(
            Clock::Settle,
            situation.spec.timeouts.settle,
            reasons(&unsettled),
        )
        .reporting(unsettled);
        return Decision::wait(
            Phase::Settle,
            Wait {
                finally: Some(forget),
                ..wait
            },
        );
    }
    let phase = if situation.goal == Goal::Apply {
        Phase::Settle
    } else {
        Phase::Release
    };
    Decision {
        phase,
        actions: vec![forget],
        then: ending(situation, record),
    }
}

fn lingering(view: &NodeView, pod: &Pod) -> Finding {
    let message = format!(
        "{} stays until pv/{} is seen to be unmounted",
        pod.object(),
        pod.covers.join(", pv/")
    );
    let remedy = format!(
        "See what holds it with unmoor scan {0}, end that, and then: unmoor release {0}",
        quote(&view.node.name)
    );
    Finding::new(Rule::VolumeMounted, message)
        .about(pod.object())
        .remedy(remedy)
}

/// Whether an unbound pod waits for this node because of the fence. Its controller replaces it at no cost.
fn was_held(view: &NodeView, record: &Record, pod: &Pod) -> bool {
    let Some(owner) = pod.owner.as_ref().filter(|_| pod.is_live()) else {
        return false;
    };
    let evicted = record
        .evicted
        .iter()
        .any(|evicted| evicted.uid == owner.uid);
    match owner.kind.as_str() {
        "DaemonSet" => {
            (evicted || pod.has_counted_volume())
                && !pod.placement.node_affinity.is_empty()
                && pod.placement.selects(view.node)
        }
        "ReplicaSet" | "StatefulSet" => {
            evicted
                && view.cluster.server >= QUEUEING_HINTS_SINCE
                && pod.placement.tolerates_cordon()
                && pod.placement.selects(view.node)
        }
        _ => false,
    }
}

/// The ready pods of each owner; for a DaemonSet, only on this node.
pub(super) fn ready_counts(view: &NodeView, owners: &[Evicted]) -> Vec<u32> {
    let mut counts: HashMap<&str, u32> =
        owners.iter().map(|owner| (owner.uid.as_str(), 0)).collect();
    for pod in view
        .cluster
        .every_pod()
        .filter(|pod| pod.ready && pod.is_live())
    {
        let owner = pod
            .owner
            .as_ref()
            .filter(|owner| owner.kind != "DaemonSet" || pod.node == view.node.name);
        if let Some(count) = owner.and_then(|owner| counts.get_mut(owner.uid.as_str())) {
            *count += 1;
        }
    }
    owners
        .iter()
        .map(|owner| counts[owner.uid.as_str()])
        .collect()
}

fn unsettled(view: &NodeView, record: &Record) -> Vec<Finding> {
    let (cluster, node) = (view.cluster, view.node);
    let wanted = |owner: &Evicted| {
        let is_its = |pod: &Pod| pod.owner.as_ref().is_some_and(|own| own.uid == owner.uid);
        match (
            owner.kind.as_str(),
            cluster.workloads.get(&owner.kind, &owner.uid),
        ) {
            ("DaemonSet", Some(set)) => {
                let tolerated = node.taints.iter().all(|taint| {
                    taint.key.starts_with("node.kubernetes.io/")
                        || set.template.placement.tolerates(taint)
                });
                u32::from(tolerated && set.template.placement.selects(node))
            }
            ("Job", _) | ("DaemonSet" | "ReplicaSet" | "StatefulSet", None) => 0,
            // What needs a node that someone else has cordoned cannot come back through us.
            _ if node.cordoned
                && cluster
                    .unbound_pods()
                    .any(|pod| is_its(pod) && pod.problem.is_some()) =>
            {
                0
            }
            (_, Some(workload)) => workload.desired,
            // Nothing says how many pods an operator wants, and some never replace theirs.
            (_, None)
                if cluster
                    .every_pod()
                    .any(|pod| is_its(pod) && pod.is_live() && !pod.ready) =>
            {
                u32::MAX
            }
            (_, None) => 0,
        }
        .min(owner.ready)
    };
    let short = record
        .evicted
        .iter()
        .zip(ready_counts(view, &record.evicted))
        .map(|(owner, ready)| (owner, ready, wanted(owner)));
    short
        .filter(|(_, ready, wanted)| ready < wanted)
        .map(|(owner, ready, wanted)| {
            let object = ObjectRef::new(&owner.kind, &owner.namespace, &owner.name);
            let remedy = format!(
                "See why with kubectl get pods -n {}, then run apply again for the remaining nodes.",
                quote(&owner.namespace)
            );
            Finding::new(Rule::NotSettled, format!("{object} has {ready} of {wanted} ready"))
                .about(object)
                .remedy(remedy)
        })
        .collect()
}

pub(super) fn ending(situation: Situation, record: &Record) -> Then {
    let node = situation.view.node;
    match situation.goal {
        Goal::Apply if record.rolled_back => {
            let finding = Finding::new(
                Rule::RolledBack,
                "the new kubelet was not healthy in time, and the node rolled itself back",
            );
            Then::Stop(vec![finding.about(node.object()).remedy(
                "Read the kubelet's log on the node, correct the plan, and run apply again.",
            )])
        }
        Goal::Apply => {
            let note = |volume: &ObjectRef| {
                let message = format!(
                    "{volume} left its mount from the other side of CSI migration, and is mounted afresh from now on"
                );
                Finding::new(Rule::VolumeMigrated, message).about(volume.clone())
            };
            Then::Done(
                if record.change.is_some() {
                    "upgraded"
                } else {
                    "mended"
                },
                record.migrating.iter().map(note).collect(),
            )
        }
        Goal::Repair { .. } => Then::Done("mended", Vec::new()),
        Goal::Drain | Goal::Release { .. } => Then::Done(super::RELEASED, Vec::new()),
    }
}
