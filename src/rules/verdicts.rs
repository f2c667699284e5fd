//! Says what keeps a pod from being evicted.

use super::{losses, pods, shortage, surge};
use crate::model::finding::Finding;
use crate::model::pod::Pod;
use crate::safety::eviction::{Finish, Hold, Verdict, Workloads};

/// None if the pod may go, or waits only for another pod on its node.
pub fn obstacle<'a>(workloads: &Workloads<'a>, pod: &'a Pod, verdict: &Verdict) -> Option<Finding> {
    let finding = match verdict {
        Verdict::Evict(_)
        | Verdict::Surge
        | Verdict::Wait(Hold::OtherSurge | Hold::OtherMember) => return None,
        Verdict::Refuse(loss) => losses::explain(workloads, pod, loss),
        Verdict::Wait(Hold::Unfinished) => pods::unfinished(pod, Finish::OrStop),
        Verdict::Wait(Hold::Succeeding) => pods::succeeding(pod),
        Verdict::Wait(Hold::Short) => shortage::explain(workloads, pod)?,
        Verdict::Wait(Hold::Replacement) => surge::stalled(workloads, pod)?,
    };
    Some(finding.stopping())
}
