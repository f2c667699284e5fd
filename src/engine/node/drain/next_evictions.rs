//! The evictions of one pass, and what kept the others from being asked for.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow::Continue;

use super::{anchors, before_eviction, interlocks};
use crate::engine::node::decision::{Action, Eviction};
use crate::engine::node::inputs::{Flow, Inputs};
use crate::fate::providers;
use crate::model::finding::Finding;
use crate::model::phase::Phase;
use crate::model::pod::{Owner, Pod, PodRef};
use crate::model::rule::Rule;
use crate::model::text::some_of;
use crate::model::workload::Budget;
use crate::rules::{budgets, damage, repair, room, verdicts, waivers};
use crate::safety::eviction::{Approval, Going, Verdict, Workloads};
use crate::view::inventory::VolumeMount;

pub struct NextEvictions<'w, 'a> {
    inputs: Inputs<'a>,
    workloads: &'w Workloads<'a>,
    going: Going<'a>,
    slots: usize,
    /// Attached volumes whose pods are evicted and that are not yet unmounted.
    in_flight: BTreeSet<&'a str>,
    interlocks: Vec<Action>,
    /// At most one for each Deployment.
    surges: Vec<(PodRef, Owner)>,
    /// By budget, or by the pod's own UID if it has none.
    queues: BTreeMap<String, Vec<Eviction>>,
    obstacles: Vec<Finding>,
    warnings: Vec<Finding>,
}

impl<'w, 'a> NextEvictions<'w, 'a> {
    pub fn new(inputs: Inputs<'a>, workloads: &'w Workloads<'a>, slots: usize) -> Self {
        let Inputs { view, .. } = inputs;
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
        let mut going = Going::default();
        for pod in view
            .pods()
            .filter(|pod| inputs.memory.evicted.contains(&pod.uid))
        {
            going.add(workloads, pod);
        }
        Self {
            inputs,
            workloads,
            going,
            warnings: Vec::new(),
            slots,
            in_flight,
            interlocks: Vec::new(),
            surges: Vec::new(),
            queues: BTreeMap::new(),
            obstacles: Vec::new(),
        }
    }

    /// A CSI controller goes last of these, and only once the disks of the pods that have left are detached.
    pub fn unneeded(&mut self, remaining: &[&'a Pod]) -> Vec<&'a Pod> {
        let view = self.inputs.view;
        let (controllers, webhooks): (Vec<&Pod>, Vec<&Pod>) =
            remaining.iter().partition(|pod| pod.is_csi_controller);
        if !webhooks.is_empty() {
            return webhooks;
        }
        let attachments = view.cluster.attachments.of(&view.node.name);
        let detaching =
            attachments.filter(|attachment| !view.users_of(&attachment.volume).any(Pod::is_live));
        match some_of(detaching.map(|attachment| format!("pv/{}", attachment.volume))) {
            names if names.is_empty() => controllers,
            names => {
                let message = format!("{names} must be detached before the CSI controller goes");
                self.obstacles.push(
                    Finding::new(Rule::VolumeAttached, message)
                        .remedy("Read the CSI attacher's log."),
                );
                Vec::new()
            }
        }
    }

    /// A provider goes only once no mount but the providers' own is left, and no other provider needs it.
    pub fn free_providers(&mut self, remaining: &[&'a Pod]) -> Flow<Vec<&'a Pod>> {
        let Inputs { view, work, .. } = self.inputs;
        self.inputs.with_fresh_inspection(Phase::Evict)?;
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
                &work.drain,
                remaining,
            ));
        }
        Continue(Vec::new())
    }

    pub fn consider(&mut self, pod: &'a Pod) -> Flow {
        let view = self.inputs.view;
        let Some(approval) = self.approve(pod) else {
            return Continue(());
        };
        // It keeps its place even if it must wait below, so that the same pod is the next to go each time.
        self.going.add(self.workloads, pod);
        let budgets = budgets::of(view.cluster, pod);
        let queue = budgets
            .first()
            .map_or_else(|| pod.uid.clone(), |budget| budget.object().to_string());
        let versions = budgets
            .iter()
            .map(|budget| budget.resource_version.as_str())
            .collect::<Vec<_>>();
        let circumstances = format!("{versions:?} {}", pod.ready);
        let interlock = interlocks::missing_interlock(view, pod);
        if !self.may_ask(pod, &budgets, &queue, &circumstances, interlock.is_some())
            || !self.can_let_go(pod)?
        {
            return Continue(());
        }
        if let Some(interlock) = interlock {
            if self.slots == 0 {
                self.obstacles.push(Finding::new(
                    Rule::CannotFence,
                    format!("no free pod slot for the interlock of {}", pod.object()),
                ));
                return Continue(());
            }
            self.slots -= 1;
            self.interlocks.push(Action::Create(interlock));
        }
        self.in_flight.extend(
            view.volumes_of(pod)
                .filter(|volume| volume.attaches(view.cluster))
                .map(|volume| volume.name),
        );
        self.queues.entry(queue).or_default().push(Eviction {
            approval,
            circumstances,
        });
        // The room may have gone since the inspection.
        self.warnings.extend(room::check(self.workloads, pod));
        Continue(())
    }

    /// Follows the verdict: surges the pod, or notes what it waits for, unless it may go.
    fn approve(&mut self, pod: &'a Pod) -> Option<Approval> {
        let workloads = self.workloads;
        match workloads.judge(
            pod,
            &self.going,
            before_eviction::jobs_are_overdue(self.inputs),
        ) {
            Verdict::Evict(approval) => return Some(approval),
            Verdict::Surge => {
                let deployment = workloads.cluster.top_owner(pod)?;
                if self.surges.iter().all(|(_, other)| other != deployment) {
                    self.surges.push((pod.into(), deployment.clone()));
                }
            }
            verdict => self
                .obstacles
                .extend(verdicts::obstacle(workloads, pod, &verdict)),
        }
        None
    }

    /// A closed budget is asked once, since some operators act on the attempt, and then again only when it opens.
    fn may_ask(
        &mut self,
        pod: &Pod,
        budgets: &[&Budget],
        queue: &str,
        circumstances: &str,
        needs_interlock: bool,
    ) -> bool {
        let peers = self.workloads.peers();
        let guard = budgets
            .iter()
            .find(|budget| budgets::could_be_bypassed(peers, budget, pod));
        if let Some(budget) = guard {
            self.obstacles
                .push(budgets::explain(peers, budget, pod).stopping());
            return false;
        }
        let queued = self.queues.get(queue).map_or(0, Vec::len);
        let has_room = |budget: &Budget| {
            budget.allows(pod)
                && (!pod.ready
                    || usize::try_from(budget.allowed).is_ok_and(|allowed| queued < allowed))
        };
        let closed = budgets.iter().find(|budget| !has_room(budget));
        let refusal = self.inputs.memory.refusals.get(&pod.uid);
        let due = refusal.is_none_or(|refusal| {
            self.inputs.view.now >= refusal.retry_at
                || refusal
                    .by_budget_in
                    .as_ref()
                    .is_some_and(|before| before != circumstances)
        });
        let is_denied = refusal.is_some_and(|refusal| refusal.denials > 0);
        let was_asked = refusal.is_some_and(|refusal| refusal.by_budget_in.is_some());
        let obstacle = match (closed, refusal) {
            // An interlock that stood while its pod waits could keep the budget from ever opening.
            (Some(budget), _) if was_asked || needs_interlock => {
                budgets::explain(peers, budget, pod).stopping()
            }
            (_, Some(refusal)) if !due && is_denied => Finding::new(
                Rule::EvictionRefused,
                format!(
                    "a webhook's operator to move {}: {}",
                    pod.object(),
                    refusal.message
                ),
            )
            .about(pod.object())
            .remedy("Read that operator's log, or allow more time in timeouts.evict."),
            (_, Some(refusal)) if !due => Finding::new(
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
        let Inputs { view, work, .. } = self.inputs;
        // A pod that never ran has nothing that could have a holder, and the sooner it goes the less it mounts.
        if !pod.has_counted_volume() || (!pod.running && view.inventory.is_none()) {
            return Continue(true);
        }
        let volumes: Vec<_> = view.volumes_of(pod).collect();
        if volumes.iter().any(|volume| volume.attaches(view.cluster))
            && self.in_flight.len() >= work.drain.max_volumes_in_flight
        {
            return Continue(false);
        }
        self.inputs.with_fresh_inspection(Phase::Evict)?;
        let Some(inventory) = &view.inventory else {
            self.obstacles.push(view.unreachable());
            return Continue(false);
        };
        let its_own = |mount: &&VolumeMount| {
            mount.at.place.pod() == Some(pod.host_uid())
                || volumes.iter().any(|volume| mount.is_volume(volume.name))
        };
        let detached = repair::detached_under(view, pod)
            .filter(|finding| !waivers::cover(&work.accept, finding));
        let busy: Vec<Finding> = inventory
            .mounts
            .iter()
            .filter(its_own)
            .filter_map(|mount| damage::busy(inventory, mount))
            .chain(detached)
            .collect();
        let free = busy.is_empty();
        self.obstacles.extend(busy);
        Continue(free)
    }

    /// The interlocks, the surges and then the evictions, with the obstacles.
    pub fn finish(self) -> (Vec<Action>, Vec<Finding>) {
        let mut actions = self.interlocks;
        actions.extend(self.warnings.into_iter().map(Action::Warn));
        if !self.surges.is_empty() {
            actions.push(Action::Surge(self.surges));
        }
        if !self.queues.is_empty() {
            // A disk's detach then overlaps the other evictions.
            let view = self.inputs.view;
            let has_disk = |eviction: &Eviction| {
                let pod = view
                    .cluster
                    .pods
                    .get(&view.node.name, &eviction.approval.pod().uid);
                pod.is_some_and(|pod| {
                    view.volumes_of(pod)
                        .any(|volume| volume.attaches(view.cluster))
                })
            };
            let mut queues: Vec<Vec<Eviction>> = self.queues.into_values().collect();
            queues.sort_by_cached_key(|queue| !queue.iter().any(has_disk));
            actions.push(Action::Evict(queues));
        }
        (actions, self.obstacles)
    }
}
