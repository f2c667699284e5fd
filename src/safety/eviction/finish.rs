//! Whether a pod's work must finish before it is evicted.

use jiff::SignedDuration;

use super::workloads::Workloads;
use crate::fate;
use crate::model::pod::{Pod, PodPhase};
use crate::model::rule::Rule;
use crate::upstream::owners;

/// Why a pod that has not started never will, until someone fixes it.
const CANNOT_START: [&str; 5] = [
    "CreateContainerConfigError",
    "ErrImageNeverPull",
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
];

/// A pod whose Secret or ConfigMap volume is missing shows only as being created. No image takes this long to pull.
const LONGEST_CREATION: SignedDuration = SignedDuration::from_mins(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finish {
    /// It has no work that could be lost.
    NotNeeded,
    /// The plan lets it be evicted first.
    NotAwaited,
    /// The run stops if it has not finished after `drain.waitForJobs`.
    OrStop,
    /// It is evicted after `drain.waitForJobs`.
    OrEvict,
}

impl Workloads<'_> {
    pub fn finish(&self, pod: &Pod) -> Finish {
        let (drain, completes) = (&self.work.drain, fate::runs_to_completion(pod));
        if !pod.is_live() || self.cannot_start(pod) || !(completes || pod.asks_to_finish) {
            return Finish::NotNeeded;
        }
        // A server that asks not to be evicted never ends by itself, so the default does not wait for it.
        let is_awaited = (completes || drain.wait_for_jobs.is_some())
            && !drain.job_limit().is_zero()
            && !self
                .work
                .accepts(Rule::JobUnfinished, &pod.object(), &pod.node);
        match is_awaited {
            false => Finish::NotAwaited,
            true if drain.evict_unfinished_jobs || may_idle(pod) => Finish::OrEvict,
            true => Finish::OrStop,
        }
    }

    /// Whether the kubelet is about to report that the pod has succeeded. A Job counts one that is deleted first as failed.
    pub(super) fn is_about_to_succeed(&self, pod: &Pod) -> bool {
        pod.has_done_its_work
            && pod.is_live()
            && fate::runs_to_completion(pod)
            && self
                .cluster
                .nodes
                .get(&pod.node)
                .is_some_and(|node| node.ready)
    }

    /// Whether the pod is evicted only when it has no work in hand, as far as anyone can tell.
    pub(super) fn goes_only_when_idle(&self, pod: &Pod) -> bool {
        pod.can_finish
            && match self.finish(pod) {
                Finish::OrStop => true,
                Finish::OrEvict => may_idle(pod),
                Finish::NotNeeded => pod.owner.is_some() && self.cannot_start(pod),
                Finish::NotAwaited => false,
            }
    }

    fn cannot_start(&self, pod: &Pod) -> bool {
        let problem = pod.problem.as_deref().unwrap_or_default();
        let is_overdue = pod
            .created
            .is_some_and(|created| self.now.duration_since(created) > LONGEST_CREATION);
        pod.phase == PodPhase::Pending
            && !pod.running
            && (CANNOT_START.contains(&problem) || (problem == "ContainerCreating" && is_overdue))
    }
}

fn may_idle(pod: &Pod) -> bool {
    pod.owner
        .as_ref()
        .is_some_and(|owner| owners::may_idle(&owner.kind))
}
