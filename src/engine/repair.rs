//! `repair`: a drain of only those pods whose volumes are damaged.

use std::ops::ControlFlow::{Break, Continue};

use super::{Action, Clock, Decision, Flow, Goal, Situation, Wait, evict, reasons};
use crate::fate::Tier;
use crate::model::finding::{Finding, ObjectRef};
use crate::model::mend::Mend;
use crate::model::pod::{Pod, Role};
use crate::model::record::{Phase, Record};
use crate::model::rule::Rule;
use crate::rules::damage::{self, Cure};
use crate::rules::mends;
use crate::rules::{fencing, inspect};
use crate::view::NodeView;

/// How long an empty directory is left to the kubelet.
const LEFTOVER_SECONDS: i64 = 3;

fn curable(view: &NodeView) -> Vec<Finding> {
    let found = damage::find(view).into_iter();
    found
        .filter(|damage| damage.cure != Cure::None && damage.finding.is_blocker())
        .map(|damage| damage.finding)
        .collect()
}

/// The live pods that must go before their volumes can be mended.
pub(super) fn affected<'a>(view: &NodeView<'a>) -> Vec<&'a Pod> {
    // The file is written again under a running pod, and an orphan's volume has moved on without it.
    let needs_eviction = |finding: &Finding| {
        !matches!(
            finding.rule,
            Rule::VolumeDataUnreadable | Rule::OrphanedMount
        )
    };
    let damaged: Vec<ObjectRef> = curable(view)
        .into_iter()
        .filter(needs_eviction)
        .filter_map(|finding| finding.object)
        .collect();
    let is_affected = |pod: &&'a Pod| {
        damaged.contains(&pod.object())
            || view
                .volumes_of(pod)
                .any(|volume| damaged.contains(&volume.object()))
    };
    view.pods()
        .filter(|pod| pod.is_live() && crate::fate::stays(view.cluster, view.node, pod).is_none())
        .filter(is_affected)
        .collect()
}

/// They all wait for the fence.
pub(super) fn to_evict<'a>(situation: Situation<'a>) -> Vec<(Tier, &'a Pod)> {
    affected(situation.view)
        .into_iter()
        .map(|pod| (Tier::PastCordon, pod))
        .collect()
}

pub(super) fn force_deletions(situation: Situation) -> Vec<Action> {
    let Situation { view, .. } = situation;
    let Some(inventory) = view.inventory.as_ref().filter(|_| {
        matches!(
            situation.goal,
            Goal::Repair {
                force_delete: true,
                ..
            }
        )
    }) else {
        return Vec::new();
    };
    view.pods()
        .filter(|pod| mends::can_force_delete(view, inventory, pod))
        .map(|pod| Action::ForceDelete(pod.into()))
        .collect()
}

/// What forbids the repair. A node with nothing but empty directories is not held for them.
pub(super) fn inspect(situation: Situation) -> Flow<Vec<Finding>> {
    let Situation { view, spec, .. } = situation;
    if view.inventory.is_none() {
        return Continue(vec![view.unreachable()]);
    }
    if curable(view).is_empty() && force_deletions(situation).is_empty() {
        let tidy = leftovers(situation, Phase::Inspect)?;
        return Break(
            Decision::done(
                Phase::Inspect,
                if tidy.is_empty() {
                    "nothing mended"
                } else {
                    "mended"
                },
            )
            .after(tidy),
        );
    }
    let evicted = to_evict(situation);
    let mut found: Vec<Finding> = inspect::not_ready(view).into_iter().collect();
    found.extend(
        evicted
            .iter()
            .flat_map(|(_, pod)| inspect::eviction_findings(view, spec, pod)),
    );
    let concerns = |finding: &Finding| {
        finding.object.as_ref().is_some_and(|object| {
            *object == view.node.object()
                || evicted.iter().any(|(_, pod)| {
                    *object == pod.object()
                        || view
                            .cluster
                            .workload_of(pod)
                            .is_some_and(|owner| *object == owner.object())
                })
        })
    };
    found.extend(
        fencing::obstacles(view, &evicted)
            .into_iter()
            .filter(concerns),
    );
    Continue(found)
}

fn leftovers(situation: Situation, phase: Phase) -> Flow<Vec<Action>> {
    let mends: Vec<Mend> = situation
        .view
        .inventory
        .iter()
        .flat_map(|inventory| mends::leftovers(situation.view, inventory))
        .collect();
    if mends
        .iter()
        .any(|mend| situation.recent.idle_seconds(mend.path().as_str()) < LEFTOVER_SECONDS)
    {
        let wait = Wait::new(
            Clock::Unmount,
            situation.spec.timeouts.unmount,
            "the kubelet to remove its own directories",
        );
        return Break(Decision::wait(phase, wait.on_host()));
    }
    Continue(
        (!mends.is_empty())
            .then_some(Action::Tidy(mends))
            .into_iter()
            .collect(),
    )
}

pub(super) fn proceed(situation: Situation, record: &Record) -> Flow<Decision> {
    let Situation { view, spec, .. } = situation;
    if situation.recent.looked.is_none() {
        return Break(situation.gathering(record.phase, Action::Look));
    }
    evict::pass(situation, record, true)?;
    let unfinished = unfinished(view);
    if !unfinished.is_empty() {
        let wait = Wait::new(Clock::Unmount, spec.timeouts.unmount, reasons(&unfinished));
        return Break(Decision::wait(
            Phase::Verify,
            wait.on_host().reporting(unfinished),
        ));
    }
    let mut actions = leftovers(situation, Phase::Verify)?;
    if matches!(
        situation.goal,
        Goal::Repair {
            keep_hold: true,
            ..
        }
    ) {
        return Continue(Decision::done(Phase::Verify, "mended, and still held").after(actions));
    }
    actions.push(Action::Write(record.in_phase(Phase::Release, view.now)));
    Continue(Decision::act(Phase::Release, actions))
}

/// What we, the kubelet or the controller manager have still to do.
fn unfinished(view: &NodeView) -> Vec<Finding> {
    if !view.host().is_some_and(|host| host.steady) {
        return vec![view.unreachable()];
    }
    let mut found = curable(view);
    let is_held = |name: &str| {
        view.mounts()
            .iter()
            .any(|mount| mount.is_volume(name) && !mount.holders.is_empty())
    };
    let leaving = |pod: &&Pod| {
        pod.is_terminating()
            && pod.finalizers.is_empty()
            && pod.has_counted_volume()
            && pod.role() != Some(Role::Anchor)
    };
    for pod in view
        .pods()
        .filter(leaving)
        .filter(|pod| !view.volumes_of(pod).any(|volume| is_held(volume.name)))
    {
        found.push(
            Finding::new(
                Rule::PodTerminating,
                format!("{} still terminating", pod.object()),
            )
            .about(pod.object()),
        );
    }
    let attachments = view
        .cluster
        .attachments
        .of(&view.node.name)
        .filter(|attachment| attachment.detach_error.is_none());
    for name in attachments
        .map(|attachment| attachment.volume.as_str())
        .filter(|name| !name.is_empty() && !is_held(name))
    {
        if view.users_of(name).next().is_none() {
            found.push(
                Finding::new(Rule::VolumeAttached, format!("pv/{name} still attached"))
                    .about(ObjectRef::new("PersistentVolume", "", name)),
            );
        }
    }
    found
}
