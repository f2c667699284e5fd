//! What a drain does with each pod, and what forbids evicting one.

use super::fence::EXEMPT_LABEL;
use super::providers;
use super::scene::Scene;
use crate::model::finding::Finding;
use crate::model::pod::{Pod, PodPhase, Role};
use crate::model::record::Record;
use crate::model::rule::Rule;
use crate::model::text::{quote, some_of};
use crate::model::volume::VolumeKind;
use crate::model::workload::Budget;
use crate::plan::Drain;

/// A tier is evicted once those before it are gone. The fence goes up after the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    Ordinary,
    /// Gets past the cordon, so only the fence keeps its replacement away.
    Tolerant,
    Daemon,
    Provider,
}

/// The pods to evict, first tier first.
pub fn to_evict<'a>(
    scene: &Scene<'a>,
    drain: &Drain,
    record: Option<&Record>,
) -> Vec<(Tier, &'a Pod)> {
    let mut pods: Vec<(Tier, &Pod)> = scene
        .pods()
        .filter_map(|pod| Some((tier(scene, drain, record, pod)?, pod)))
        .collect();
    pods.sort_by_key(|&(tier, pod)| (tier, &pod.namespace, &pod.name));
    pods
}

fn tier(scene: &Scene, drain: &Drain, record: Option<&Record>, pod: &Pod) -> Option<Tier> {
    let daemon = pod.is_owned_by("DaemonSet") && scene.cluster.workload_of(pod).is_some();
    let may_stay =
        || daemon || pod.labels.contains_key(EXEMPT_LABEL) || came_back(scene, record, pod);
    // A controller that has placed a pod under the cordon can do so again.
    let is_late =
        pod.owner.is_some() && record.is_some_and(|record| pod.created > Some(record.since));
    if pod.role().is_some() || pod.static_uid.is_some() || (!pod.has_counted_volume() && may_stay())
    {
        None
    } else if pod.is_finished() && !daemon {
        Some(Tier::Ordinary)
    } else if providers::of(pod, drain).is_some() {
        Some(Tier::Provider)
    } else if daemon {
        Some(Tier::Daemon)
    } else if pod.placement.tolerates_cordon() || is_pinned(scene, pod) || is_late {
        Some(Tier::Tolerant)
    } else {
        Some(Tier::Ordinary)
    }
}

/// Whether its controller's template names the node.
pub fn is_pinned(scene: &Scene, pod: &Pod) -> bool {
    scene
        .cluster
        .workload_of(pod)
        .is_some_and(|owner| owner.template.node_name.is_some())
}

/// A replacement that got past the fence would come back after every eviction.
fn came_back(scene: &Scene, record: Option<&Record>, pod: &Pod) -> bool {
    let evicted = |record: &Record| {
        record.evicted.iter().any(|evicted| {
            pod.owner
                .as_ref()
                .is_some_and(|owner| owner.uid == evicted.uid)
        })
    };
    (is_pinned(scene, pod) || record.is_some_and(evicted))
        && scene
            .own_pods(Role::Fence)
            .any(|fence| pod.created >= fence.created)
}

/// Why the pod must not, or cannot, be evicted.
pub fn objections(scene: &Scene, drain: &Drain, pod: &Pod) -> Vec<Finding> {
    let mut found = Vec::new();
    if !pod.is_live() {
        return found;
    }
    let helper = providers::of(pod, drain).is_some_and(|provider| provider.helper);
    let orphan = pod.is_owned_by("DaemonSet") && scene.cluster.workload_of(pod).is_none();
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
        .map(|finding| finding.on(&scene.node.name).about(pod.object()))
        .collect()
}

/// The budgets that the API server consults before evicting the pod.
pub fn budgets<'a>(scene: &Scene<'a>, pod: &'a Pod) -> Vec<&'a Budget> {
    let protected = pod.is_live() && pod.phase != PodPhase::Pending;
    if protected {
        scene.cluster.budgets_of(pod).collect()
    } else {
        Vec::new()
    }
}

pub fn allows(budget: &Budget, pod: &Pod) -> bool {
    let spare = budget.frees_unready
        || (budget.desired_healthy > 0 && budget.healthy >= budget.desired_healthy);
    (budget.current && budget.allowed > 0) || (!pod.ready && spare)
}

pub fn budget_finding<'a>(scene: &Scene<'a>, pod: &'a Pod) -> Option<Finding> {
    let finding = match budgets(scene, pod)[..] {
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
    Some(finding.on(&scene.node.name))
}

pub fn static_volume(scene: &Scene, pod: &Pod) -> Option<Finding> {
    (pod.static_uid.is_some() && pod.has_counted_volume()).then(|| {
        Finding::new(
            Rule::StaticPodVolume,
            format!(
                "static {} has a counted volume and cannot be evicted",
                pod.object()
            ),
        )
        .on(&scene.node.name)
        .about(pod.object())
        .remedy(
            "Move its manifest out of the kubelet's static pod directory until the node is done.",
        )
    })
}
