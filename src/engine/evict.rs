//! One pass of a drain: tend our own pods, mend, and evict whatever may go now.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow::{Break, Continue};

use super::{
    Action, Clock, Decision, Eviction, Flow, Goal, Situation, Wait, anchors, fence_for, reasons,
    repair,
};
use crate::fate::Tier;
use crate::fate::providers;
use crate::model::finding::Finding;
use crate::model::mend::Mend;
use crate::model::pod::{Pod, Role};
use crate::model::record::{Phase, Record};
use crate::model::rule::{Rule, Severity};
use crate::model::text::{count, some_of};
use crate::model::workload::Budget;
use crate::rules::mends;
use crate::rules::pods;
use crate::rules::{damage, fencing, waivers};
use crate::view::inventory::{Stale, VolumeMount};

/// How long a mount without a pod is left to the kubelet before it counts as forgotten.
const FORGOTTEN_SECONDS: i64 = 20;

/// Continues once the fence stands and no pod is left to go. `at_rest`: the host shows that no step is running.
pub(super) fn pass(situation: Situation, record: &Record, at_rest: bool) -> Flow {
    let Situation { view, spec, .. } = situation;
    let mut pods = match situation.goal {
        Goal::Repair { .. } => repair::to_evict(situation),
        _ => view.to_evict(&spec.drain),
    };
    if record.change.is_some() && !at_rest {
        // A kubelet that restarts beside a Terminating pod can strand it, so only a volume is worth that risk.
        pods.retain(|(_, pod)| pod.has_counted_volume());
    }
    let tier = pods.first().map(|&(tier, _)| tier);
    let phase = if pods.is_empty() && record.phase > Phase::Evict {
        record.phase
    } else {
        Phase::Evict
    };
    let clock = if pods.is_empty() {
        (Clock::Unmount, spec.timeouts.unmount)
    } else {
        (Clock::Evict, spec.timeouts.evict)
    };
    let waiting = |reason: String| Wait::new(clock.0, clock.1, reason);
    let acting =
        |actions: Vec<Action>| Break(Decision::wait(phase, waiting(String::new())).after(actions));

    // Ordinary pods go first because that frees the fence's slot; once it has stood, it is restored before all else.
    let fence_due = tier != Some(Tier::Ordinary)
        || record.phase > Phase::Evict
        || view.own_pods(Role::Fence).next().is_some();
    let fence = fence_for(view).filter(|_| fence_due);
    let slots = fencing::free_slots(view, 0);
    if let Some(fence) = fence.clone().filter(|_| slots > 0) {
        return acting(vec![Action::Create(fence)]);
    }
    let chores = chores(situation, phase, at_rest)?;
    if !chores.is_empty() {
        return acting(chores);
    }
    if fence.is_some() && tier != Some(Tier::Ordinary) {
        return Break(Decision::wait(
            phase,
            waiting("a free pod slot for the fence".into()).on_host(),
        ));
    }
    let Some(tier) = tier else {
        return Continue(());
    };

    let stuck = anchors::stuck(situation);
    if !stuck.is_empty() {
        let inventory = view.inventory.iter();
        let mut findings: Vec<Finding> = inventory
            .flat_map(|inventory| {
                inventory
                    .mounts
                    .iter()
                    .filter_map(|mount| damage::busy(inventory, mount))
            })
            .collect();
        let message = |volume: &crate::upstream::volumes::Volume| {
            format!(
                "{} does not unmount, so nothing more is evicted",
                volume.object()
            )
        };
        findings.extend(stuck.iter().map(|volume| {
            Finding::new(Rule::VolumeMounted, message(volume)).about(volume.object())
        }));
        let wait = Wait::new(Clock::Unmount, spec.timeouts.unmount, reasons(&findings));
        return Break(Decision::wait(phase, wait.on_host().reporting(findings)));
    }
    let mut round = Round::new(situation, record, slots);
    let in_tier: Vec<&Pod> = pods
        .iter()
        .filter(|(own, _)| *own == tier)
        .map(|&(_, pod)| pod)
        .collect();
    let candidates = if tier == Tier::Provider {
        round.free_providers(&in_tier)?
    } else {
        in_tier.clone()
    };
    for pod in candidates.into_iter().filter(|pod| !pod.is_terminating()) {
        round.consider(pod)?;
    }
    let terminating: Vec<&&Pod> = in_tier.iter().filter(|pod| pod.is_terminating()).collect();
    let mut obstacles = std::mem::take(&mut round.obstacles);
    obstacles.dedup_by(|a, b| a.message == b.message);
    let reason = match terminating[..] {
        _ if !obstacles.is_empty() => reasons(&obstacles),
        [] => String::new(),
        [pod] => format!("{} to terminate", pod.object()),
        _ => format!("{} to terminate", count(terminating.len(), "pod")),
    };
    obstacles.extend(terminating.iter().map(|pod| {
        Finding::new(
            Rule::PodTerminating,
            format!("{} still terminating", pod.object()),
        )
        .about(pod.object())
    }));
    // While only volume-free pods are leaving, the host has nothing to tell.
    let leaving = |mount: &VolumeMount| {
        !mount.holders.is_empty()
            || !mount.in_use
            || mount.pod.is_none_or(|pod| !pod.is_live()) && mount.at.place.pod().is_some()
    };
    let watch_host = view.inventory.is_none() || view.mounts().iter().any(leaving);
    Break(
        Decision::wait(
            phase,
            Wait {
                watch_host,
                ..waiting(reason).reporting(obstacles)
            },
        )
        .after(round.into_actions()),
    )
}

fn chores(situation: Situation, phase: Phase, at_rest: bool) -> Flow<Vec<Action>> {
    let Situation { view, .. } = situation;
    let anchors: Vec<Action> = anchors::stuck(situation)
        .into_iter()
        .filter_map(|volume| anchors::anchor(view, volume))
        .take(1)
        .collect();
    let fallen = view.own_pods(Role::Fence).filter(|fence| !fence.is_live());
    let mut actions: Vec<Action> = fallen
        .chain(anchors::needless(situation, false))
        .map(|pod| Action::Remove(pod.into()))
        .collect();
    actions.extend(anchors);
    if at_rest {
        let mends = due_mends(situation);
        actions.extend((!mends.is_empty()).then_some(Action::Mend(mends)));
        actions.extend(repair::force_deletions(situation));
    }
    if !actions.is_empty() {
        situation.with_fresh_look(phase)?;
    }
    Continue(actions)
}

fn due_mends(situation: Situation) -> Vec<Mend> {
    let Situation { view, .. } = situation;
    let allowed =
        situation.spec.repair.stale_mounts || matches!(situation.goal, Goal::Repair { .. });
    let Some(inventory) = view
        .inventory
        .as_ref()
        .filter(|inventory| allowed && inventory.host.steady)
    else {
        return Vec::new();
    };
    let is_due = |mount: &VolumeMount| {
        let known_to_kubelet = view.node.volumes_in_use.iter().any(|name| {
            let handle = inventory
                .census
                .data
                .get(mount.at.key)
                .map(|data| &data.volume_handle);
            mount.volume.is_some_and(|volume| volume.is_named_by(name))
                || handle.is_some_and(|handle| name.ends_with(handle))
        });
        // A pod's own mount that has outlived it keeps the kubelet from unstaging, so that one cannot be left to it.
        let left_to_kubelet = known_to_kubelet && mount.at.place.pod().is_none();
        let forgotten = !left_to_kubelet
            && situation.recent.idle_seconds(mount.path().as_str()) >= FORGOTTEN_SECONDS;
        !mount.in_use && (mount.stale != Some(Stale::Orphaned) || forgotten)
    };
    let restores = mends::unreadable(view, inventory)
        .into_iter()
        .filter_map(|unreadable| unreadable.restore);
    restores.chain(mends::unmounts(inventory, is_due)).collect()
}

/// The evictions of one pass, and what held the others back.
struct Round<'a> {
    situation: Situation<'a>,
    record: &'a Record,
    slots: usize,
    /// Attached volumes whose pods are evicted and that are not yet unmounted.
    in_flight: BTreeSet<&'a str>,
    covers: Vec<Action>,
    /// By budget, or by the pod's own UID if it has none.
    queues: BTreeMap<String, Vec<Eviction>>,
    obstacles: Vec<Finding>,
}

impl<'a> Round<'a> {
    fn new(situation: Situation<'a>, record: &'a Record, slots: usize) -> Self {
        let Situation { view, .. } = situation;
        let terminating = view
            .pods()
            .filter(|pod| pod.is_terminating())
            .flat_map(|pod| view.volumes_of(pod));
        let in_flight = terminating
            .filter(|volume| volume.attaches(view.cluster))
            .map(|volume| volume.name);
        let in_flight = in_flight
            .chain(anchors::on_the_clock(view).into_keys())
            .collect();
        Self {
            situation,
            record,
            slots,
            in_flight,
            covers: Vec::new(),
            queues: BTreeMap::new(),
            obstacles: Vec::new(),
        }
    }

    /// A provider goes only once no mount but the providers' own is left, and no other provider needs it.
    fn free_providers(&mut self, remaining: &[&'a Pod]) -> Flow<Vec<&'a Pod>> {
        let Situation { view, spec, .. } = self.situation;
        self.situation.with_fresh_look(Phase::Evict)?;
        let own: BTreeSet<&str> = remaining
            .iter()
            .flat_map(|pod| view.volumes_of(pod))
            .map(|volume| volume.name)
            .collect();
        let mounted = view
            .mounts()
            .iter()
            .filter(|mount| !mount.volume.is_some_and(|volume| own.contains(volume.name)));
        let attached = view
            .cluster
            .attachments
            .of(&view.node.name)
            .filter(|attachment| !own.contains(attachment.volume.as_str()));
        let others: BTreeSet<String> = mounted
            .map(VolumeMount::label)
            .chain(attached.map(|attachment| format!("pv/{}", attachment.volume)))
            .collect();
        if view.inventory.is_none() {
            self.obstacles.push(view.unreachable());
        } else if !others.is_empty() {
            self.obstacles.push(Finding::new(
                Rule::VolumeMounted,
                format!("{} must go before the storage providers", some_of(others)),
            ));
        } else {
            return Continue(providers::unneeded(
                view.cluster,
                view.node,
                &spec.drain,
                remaining,
            ));
        }
        Continue(Vec::new())
    }

    fn consider(&mut self, pod: &'a Pod) -> Flow {
        let Situation { view, spec, .. } = self.situation;
        let mut objections = pods::objections(view, &spec.drain, pod);
        waivers::apply(&spec.accept, &mut objections);
        objections.retain(Finding::is_blocker);
        if !objections.is_empty() {
            self.obstacles.extend(objections);
            return Continue(());
        }
        let budgets = pods::budgets(view, pod);
        let queue = budgets
            .first()
            .map_or_else(|| pod.uid.clone(), |budget| budget.object().to_string());
        let versions = budgets
            .iter()
            .map(|budget| budget.resource_version.as_str())
            .collect::<Vec<_>>();
        let circumstances = format!("{versions:?} {}", pod.ready);
        let hold = anchors::missing_hold(self.situation, self.record, pod);
        if !self.may_ask(pod, &budgets, &queue, &circumstances, hold.is_some())
            || !self.can_let_go(pod)?
        {
            return Continue(());
        }
        if let Some(hold) = hold {
            if self.slots == 0 {
                self.obstacles.push(Finding::new(
                    Rule::CannotFence,
                    format!(
                        "no free pod slot to hold the replacement of {}",
                        pod.object()
                    ),
                ));
                return Continue(());
            }
            self.slots -= 1;
            self.covers.push(Action::Create(hold));
        }
        self.in_flight.extend(
            view.volumes_of(pod)
                .filter(|volume| volume.attaches(view.cluster))
                .map(|volume| volume.name),
        );
        self.queues.entry(queue).or_default().push(Eviction {
            pod: pod.into(),
            circumstances,
        });
        Continue(())
    }

    /// A closed budget is asked once, since some operators act on the attempt, and then again only when it changes.
    fn may_ask(
        &mut self,
        pod: &Pod,
        budgets: &[&Budget],
        queue: &str,
        circumstances: &str,
        needs_hold: bool,
    ) -> bool {
        let queued = self.queues.get(queue).map_or(0, Vec::len);
        let has_room = |budget: &Budget| {
            pods::allows(budget, pod)
                && (!pod.ready
                    || usize::try_from(budget.allowed).is_ok_and(|allowed| queued < allowed))
        };
        let closed = budgets.iter().find(|budget| !has_room(budget));
        let refusal = self.situation.recent.refusals.get(&pod.uid);
        let due = refusal.is_none_or(|refusal| {
            self.situation.view.now >= refusal.retry_at
                || refusal
                    .by_budget_in
                    .as_ref()
                    .is_some_and(|before| before != circumstances)
        });
        let obstacle = match (closed, refusal) {
            // A hold that stood while its pod waits could keep the budget from ever opening.
            (Some(budget), _) if refusal.is_some() || needs_hold => {
                let allowed = usize::try_from(budget.allowed)
                    .unwrap_or(0)
                    .saturating_sub(queued);
                Finding::new(
                    Rule::BudgetExhausted,
                    format!(
                        "budget {} allows {}",
                        budget.name,
                        count(allowed, "disruption")
                    ),
                )
                .graded(Severity::Blocker)
                .about(budget.object())
                .remedy("Bring its other pods back to Ready, or loosen the budget.")
            }
            (None, Some(refusal)) if !due => Finding::new(
                Rule::EvictionRefused,
                format!("{}: {}", pod.object(), refusal.message),
            )
            .about(pod.object()),
            _ => return true,
        };
        self.obstacles.push(obstacle);
        false
    }

    /// Whether the host shows that the pod's volumes would unmount, and there is room for them in flight.
    fn can_let_go(&mut self, pod: &'a Pod) -> Flow<bool> {
        let Situation { view, spec, .. } = self.situation;
        // A pod that never ran has nothing that could be held, and the sooner it goes the less it mounts.
        if !pod.has_counted_volume() || (!pod.running && view.inventory.is_none()) {
            return Continue(true);
        }
        let volumes: Vec<_> = view.volumes_of(pod).collect();
        if volumes.iter().any(|volume| volume.attaches(view.cluster))
            && self.in_flight.len() >= spec.drain.max_volumes_in_flight
        {
            return Continue(false);
        }
        self.situation.with_fresh_look(Phase::Evict)?;
        let Some(inventory) = &view.inventory else {
            self.obstacles.push(view.unreachable());
            return Continue(false);
        };
        let its_own = |mount: &&VolumeMount| {
            mount.at.place.pod() == Some(pod.host_uid())
                || volumes.iter().any(|volume| mount.is_volume(volume.name))
        };
        let busy: Vec<Finding> = inventory
            .mounts
            .iter()
            .filter(its_own)
            .filter_map(|mount| damage::busy(inventory, mount))
            .collect();
        let free = busy.is_empty();
        self.obstacles.extend(busy);
        Continue(free)
    }

    fn into_actions(mut self) -> Vec<Action> {
        self.covers.extend(
            (!self.queues.is_empty()).then(|| Action::Evict(self.queues.into_values().collect())),
        );
        self.covers
    }
}
