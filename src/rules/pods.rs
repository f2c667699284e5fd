//! What makes evicting a pod costly, or impossible.

use crate::model::finding::Finding;
use crate::model::pod::Pod;
use crate::model::rule::Rule;
use crate::plan::Work;
use crate::safety::eviction::Finish;
use crate::view::NodeView;

pub fn unfinished(pod: &Pod, finish: Finish) -> Finding {
    let what = match &pod.owner {
        Some(owner) if pod.can_finish || owner.kind == "Job" => {
            format!("{} of {}", pod.object(), owner.object(&pod.namespace))
        }
        _ => format!("{}, which asks not to be evicted,", pod.object()),
    };
    let (message, remedy) = if finish == Finish::NotAwaited {
        (
            format!("{what} would be evicted before it has finished"),
            "To let it finish, set drain.waitForJobs (--wait-for-jobs).",
        )
    } else {
        (
            format!("{what} has yet to finish"),
            "Let it finish and run again, or allow more time in drain.waitForJobs. To evict it at that deadline, set drain.evictUnfinishedJobs.",
        )
    };
    Finding::new(Rule::JobUnfinished, message)
        .on(&pod.node)
        .about(pod.object())
        .remedy(remedy)
}

pub fn succeeding(pod: &Pod) -> Finding {
    let message = format!(
        "{} has done its work, and would count as failed if it were evicted before its sidecars and sandbox have stopped",
        pod.object()
    );
    Finding::new(Rule::JobUnfinished, message)
        .on(&pod.node)
        .about(pod.object())
        .remedy("Run again once the pod has succeeded, or allow more time in timeouts.evict. If it never does, delete the pod.")
}

pub fn slow_to_stop(work: &Work, pod: &Pod) -> Option<Finding> {
    let grace = work.drain.grace_period_seconds.unwrap_or(pod.grace_seconds);
    let limit = work.timeouts.evict.as_secs();
    (pod.is_live() && u64::from(grace) > limit).then(|| {
        Finding::new(
            Rule::GracePeriodTooLong,
            format!("{} may take {grace} s to stop, and timeouts.evict is {limit} s", pod.object()),
        )
        .on(&pod.node).about(pod.object()).remedy("Raise timeouts.evict (--timeout), or shorten the wait with drain.gracePeriodSeconds (--grace-period).")
    })
}

pub fn static_volume(view: &NodeView, pod: &Pod) -> Option<Finding> {
    (pod.static_uid.is_some() && pod.has_counted_volume()).then(|| {
        Finding::new(
            Rule::StaticPodVolume,
            format!(
                "static {} has a counted volume and cannot be evicted",
                pod.object()
            ),
        )
        .on(&view.node.name)
        .about(pod.object())
        .remedy(
            "Move its manifest out of the kubelet's static pod directory until the node is done.",
        )
    })
}
