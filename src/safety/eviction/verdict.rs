//! The decision itself.

use jiff::SignedDuration;

use super::finish::Finish;
use super::limit::Going;
use super::loss::Loss;
use super::workloads::Workloads;
use crate::model::pod::{Pod, PodRef};
use crate::model::rule::Rule;

/// A kubelet that restarts shows its healthy pods as not ready until it has probed them again.
const FLICKER: SignedDuration = SignedDuration::from_secs(15);

/// This pod may be evicted now.
#[derive(Debug, PartialEq, Eq)]
pub struct Approval(PodRef);

impl Approval {
    pub fn pod(&self) -> &PodRef {
        &self.0
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict<'a> {
    Evict(Approval),
    /// Its replacement must be started first.
    Surge,
    Wait(Hold),
    Refuse(Loss<'a>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    /// Its work has not finished.
    Unfinished,
    /// Its work has finished, and its phase does not say so yet.
    Succeeding,
    /// Its workload cannot spare it.
    Short,
    /// It is surged, and its replacement is not available.
    Replacement,
    /// Another pod of its workload on this node is surged. One at a time is enough.
    OtherSurge,
    /// It cannot move, and a member on this node that can must go first.
    OtherMember,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    Now,
    AfterSurge,
    Later(Hold),
}

impl Pace {
    pub fn involves_surge(self) -> bool {
        matches!(
            self,
            Self::AfterSurge | Self::Later(Hold::Replacement | Hold::OtherSurge)
        )
    }
}

impl<'a> Workloads<'a> {
    /// Whether the pod may be evicted now, beside those that are `going`.
    ///
    /// `jobs_are_overdue` says that `drain.waitForJobs` has passed.
    pub fn judge(&self, pod: &'a Pod, going: &Going<'a>, jobs_are_overdue: bool) -> Verdict<'a> {
        let is_accepted = |loss: &Loss| {
            self.work
                .accepts(loss.rule(), &self.subject(pod, loss), &pod.node)
        };
        if let Some(loss) = self.losses(pod).into_iter().find(|loss| !is_accepted(loss)) {
            return Verdict::Refuse(loss);
        }
        match self.finish(pod) {
            Finish::OrStop => return Verdict::Wait(Hold::Unfinished),
            Finish::OrEvict if !jobs_are_overdue => return Verdict::Wait(Hold::Unfinished),
            _ if self.is_about_to_succeed(pod) => return Verdict::Wait(Hold::Succeeding),
            _ => {}
        }
        match self.pace(pod, going) {
            Pace::Now => Verdict::Evict(Approval(pod.into())),
            Pace::AfterSurge => Verdict::Surge,
            Pace::Later(hold) => Verdict::Wait(hold),
        }
    }

    /// The part of the decision that is about the workload's availability.
    pub fn pace(&self, pod: &'a Pod, going: &Going<'a>) -> Pace {
        let Some(tally) = self.tally(pod).filter(|_| self.may_serve(pod)) else {
            return Pace::Now;
        };
        if pod.is_surged {
            return match self.awaits_replacement(pod, &tally) {
                true => Pace::Later(Hold::Replacement),
                false => Pace::Now,
            };
        }
        let remainder = self.remainder(pod, &tally, going);
        let is_unlimited = self.accepts_for(Rule::WorkloadShort, &tally, pod);
        let is_last = remainder.serving == 0 && {
            // The limit makes it wait for a pod that is on its way, which then saves the surge.
            let is_one_coming = remainder.evicted_here > 0
                || tally
                    .unavailable
                    .iter()
                    .any(|other| other.ready && other.uid != pod.uid);
            !is_one_coming || self.fewest_kept(pod, &tally) == 0
        };
        if (is_last || self.surge_opens_budget(pod)) && self.surge_bar(pod).is_none() {
            let mut replicas = self.peers().replicas_of(pod).iter();
            return match replicas
                .any(|other| other.is_surged && other.ready && other.node == pod.node)
            {
                true => Pace::Later(Hold::OtherSurge),
                false => Pace::AfterSurge,
            };
        }
        if is_unlimited {
            return Pace::Now;
        }
        if !self.can_spare(pod, &tally, &remainder, going) {
            return Pace::Later(Hold::Short);
        }
        // A member that cannot move stays down, so no other could follow it.
        let (tied, movable) = self.members_here(pod, &tally);
        match !movable.is_empty() && tied.iter().any(|member| member.uid == pod.uid) {
            true => Pace::Later(Hold::OtherMember),
            false => Pace::Now,
        }
    }

    /// A pod that serves nothing costs nothing. One that is ready serves, even before `minReadySeconds`.
    fn may_serve(&self, pod: &Pod) -> bool {
        let is_recent = |since| self.now.duration_since(since).abs() < FLICKER;
        let has_just_been_ready = pod.running
            && pod.started.is_some()
            && pod.ready_since > pod.started
            && pod.ready_since.is_some_and(is_recent);
        pod.is_live() && (pod.ready || has_just_been_ready)
    }
}
