//! What forbids evicting a pod.

use crate::fate::providers;
use crate::model::finding::Finding;
use crate::model::pod::{Pod, PodPhase};
use crate::model::rule::Rule;
use crate::model::text::{quote, some_of};
use crate::model::volume::VolumeKind;
use crate::model::workload::Budget;
use crate::plan::Drain;
use crate::view::NodeView;

/// Why the pod must not, or cannot, be evicted.
pub fn objections(view: &NodeView, drain: &Drain, pod: &Pod) -> Vec<Finding> {
    let mut found = Vec::new();
    if !pod.is_live() {
        return found;
    }
    let helper = providers::of(pod, drain).is_some_and(|provider| provider.helper);
    let orphan = pod.is_owned_by("DaemonSet") && view.cluster.workload_of(pod).is_none();
    if (pod.owner.is_none() || orphan) && !helper && !drain.evict_unmanaged_pods {
        let why = if orphan {
            "its DaemonSet is gone"
        } else {
            "it has no controller"
        };
        found.push(
            Finding::new(Rule::UnmanagedPod, format!("{} would not come back: {why}", pod.object()))
                .remedy("Give it a controller, or allow this with drain.evictUnmanagedPods: true (--force)."),
        );
    }
    if pod
        .volumes
        .iter()
        .any(|volume| volume.kind == VolumeKind::EmptyDir)
        && !helper
        && !drain.delete_empty_dir_data
    {
        found.push(
            Finding::new(
                Rule::EmptyDirData,
                format!("{} would lose the data in its emptyDir", pod.object()),
            )
            .remedy("Allow this with drain.deleteEmptyDirData: true (--delete-emptydir-data)."),
        );
    }
    found
        .into_iter()
        .map(|finding| finding.on(&view.node.name).about(pod.object()))
        .collect()
}

/// The budgets that the API server consults before evicting the pod.
pub fn budgets<'a>(view: &NodeView<'a>, pod: &'a Pod) -> Vec<&'a Budget> {
    let protected = pod.is_live() && pod.phase != PodPhase::Pending;
    if protected {
        view.cluster.budgets_of(pod).collect()
    } else {
        Vec::new()
    }
}

pub fn allows(budget: &Budget, pod: &Pod) -> bool {
    let spare = budget.frees_unready
        || (budget.desired_healthy > 0 && budget.healthy >= budget.desired_healthy);
    (budget.current && budget.allowed > 0) || (!pod.ready && spare)
}

pub fn budget_finding<'a>(view: &NodeView<'a>, pod: &'a Pod) -> Option<Finding> {
    let finding = match budgets(view, pod)[..] {
        [] => return None,
        [budget] if allows(budget, pod) => return None,
        [budget] => {
            let (name, place) = (
                budget.object(),
                format!("-n {} {}", quote(&budget.namespace), quote(&budget.name)),
            );
            let impossible =
                budget.current && budget.expected > 0 && budget.desired_healthy >= budget.expected;
            if impossible && !budget.opens_on_cordon {
                Finding::new(
                    Rule::BudgetImpossible,
                    format!(
                        "{name} needs {} of its {} pods, so it never allows an eviction",
                        budget.desired_healthy, budget.expected
                    ),
                )
                .remedy(format!(
                    "Add a replica, or loosen the budget: kubectl edit pdb {place}"
                ))
            } else {
                Finding::new(
                    Rule::BudgetExhausted,
                    format!(
                        "{name} allows no eviction now: {} healthy, {} needed",
                        budget.healthy, budget.desired_healthy
                    ),
                )
                .remedy(format!(
                    "The drain waits for it. See why: kubectl describe pdb {place}"
                ))
            }
            .about(name)
        }
        ref several => {
            let names = some_of(several.iter().map(|budget| budget.object()));
            Finding::new(
                Rule::BudgetOverlap,
                format!(
                    "{} is selected by {names}; the API server evicts no such pod",
                    pod.object()
                ),
            )
            .about(pod.object())
            .remedy("Narrow the selectors so that one budget selects the pod.")
        }
    };
    Some(finding.on(&view.node.name))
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
