//! Who is expected to open a closed disruption budget. Ownership and shape tell, and no product's name.

use crate::fate;
use crate::model::cluster::Cluster;
use crate::model::finding::{Finding, ObjectRef};
use crate::model::peers::Peers;
use crate::model::pod::{Owner, Pod, PodPhase};
use crate::model::rule::Rule;
use crate::model::text::{quote, some_of};
use crate::model::workload::Budget;

/// Controllers add these to a template's labels, and never change them.
const FIXED_LABELS: [&str; 4] = [
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
    "controller-revision-hash",
    "pod-template-generation",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Opener<'a> {
    /// An ordinary budget: it opens when enough of its pods are ready.
    Recovery,
    /// The pod finishes.
    Job,
    /// It owns the budget or the pod. A snapshot of the first release does not name it.
    Operator(Option<ObjectRef>),
    /// Whoever set this label, which the pod's template lacks.
    Labeller(&'a str),
    Nobody(Deadlock<'a>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Deadlock<'a> {
    NeedsEveryPod,
    /// The disruption controller cannot count its pods, for this reason.
    Uncounted(&'a str),
    /// It selects by this role, and no other pod could take that over.
    NoSuccessor(&'a str),
}

/// The budgets that the API server consults before evicting the pod.
pub fn of<'a>(cluster: &'a Cluster, pod: &'a Pod) -> Vec<&'a Budget> {
    let is_protected = pod.is_live() && pod.phase != PodPhase::Pending;
    if is_protected {
        cluster.budgets_of(pod).collect()
    } else {
        Vec::new()
    }
}

pub fn closed<'a>(cluster: &'a Cluster, pod: &'a Pod) -> Option<&'a Budget> {
    of(cluster, pod)
        .into_iter()
        .find(|budget| !budget.allows(pod))
}

/// Whether a request to evict the pod could get past a budget that is meant to let it finish.
///
/// A pod stops being ready when one of its containers exits. Until the budget's count follows, the API server evicts it.
pub fn could_be_bypassed(peers: &Peers, budget: &Budget, pod: &Pod) -> bool {
    if !budget.allows(pod) {
        // An operator may act on the attempt, and the Job controller does not.
        return pod.is_owned_by("Job");
    }
    let is_count_stale = || {
        let unready = i32::try_from(peers.unready_under(budget).len()).unwrap_or(i32::MAX);
        budget.counts_finished
            && budget.healthy > peers.expected_under(budget).saturating_sub(unready)
    };
    fate::runs_to_completion(pod)
        && !pod.ready
        && !budget.frees_unready
        && budget.allowed == 0
        && is_count_stale()
}

pub fn opener<'a>(peers: &Peers, budget: &'a Budget, pod: &Pod) -> Opener<'a> {
    let cluster = peers.cluster;
    let named = |owner: &Owner| owner.object(&pod.namespace);
    if pod.is_owned_by("Job") {
        return Opener::Job;
    }
    if budget.is_managed {
        return match role(peers, budget, pod) {
            Some(role) if peers.replicas_of(pod).len() == 1 => {
                Opener::Nobody(Deadlock::NoSuccessor(role))
            }
            _ => Opener::Operator(budget.owner.as_ref().map(named)),
        };
    }
    if let Some(failure) = &budget.failure {
        return Opener::Nobody(Deadlock::Uncounted(failure));
    }
    if budget.current && budget.expected == 0 && pod.owner.is_none() {
        return Opener::Nobody(Deadlock::Uncounted("its pod has no controller"));
    }
    if !peers.needs_every_pod(budget) {
        return Opener::Recovery;
    }
    let workload = cluster.workload_of(pod);
    let mut owners = pod
        .owner
        .iter()
        .chain(workload.and_then(|workload| workload.owner.as_ref()));
    if let Some(operator) = owners.find(|owner| owner.is_operator()) {
        return Opener::Operator(Some(named(operator)));
    }
    let is_added = |key: &&str| {
        let template = workload.map(|workload| &workload.template.labels);
        template.is_some_and(|labels| !labels.is_empty() && !labels.contains_key(*key))
            && pod.labels.contains_key(*key)
            && !FIXED_LABELS.contains(key)
    };
    // A whole-number minAvailable is set against the pods that exist, and more may be on their way.
    let is_short = workload.is_some_and(|workload| {
        i64::from(workload.desired) > i64::from(budget.desired_healthy)
            && budget
                .keys()
                .all(|key| workload.template.labels.contains_key(key))
    });
    match budget.keys().find(is_added) {
        Some(label) => Opener::Labeller(label),
        None if is_short => Opener::Recovery,
        None => Opener::Nobody(Deadlock::NeedsEveryPod),
    }
}

/// The label by which a budget guards whichever of an operator's own pods has a role.
fn role<'a>(peers: &Peers, budget: &'a Budget, pod: &Pod) -> Option<&'a str> {
    let is_operators = pod.owner.is_some() && peers.cluster.workload_of(pod).is_none();
    let role = budget
        .keys()
        .find(|key| key.to_lowercase().ends_with("role"))?;
    (is_operators && peers.needs_every_pod(budget)).then_some(role)
}

pub fn finding(peers: &Peers, pod: &Pod) -> Option<Finding> {
    let finding = match of(peers.cluster, pod)[..] {
        [] => return None,
        [budget] if budget.allows(pod) => return None,
        [budget] => explain(peers, budget, pod),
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
    Some(finding.on(&pod.node))
}

/// Says who is expected to act, and names the pods that are not ready.
pub fn explain(peers: &Peers, budget: &Budget, pod: &Pod) -> Finding {
    let name = budget.object();
    let until = match opener(peers, budget, pod) {
        Opener::Nobody(deadlock) => return impossible(peers, budget, pod, &deadlock),
        Opener::Recovery if !budget.current => {
            "the disruption controller has counted its pods".into()
        }
        Opener::Recovery => format!(
            "{} of its {} pods are ready",
            budget.desired_healthy + 1,
            peers.expected_under(budget)
        ),
        Opener::Job => format!("{} has finished", pod.object()),
        Opener::Operator(None) => {
            format!("its operator moves {} or opens the budget", pod.object())
        }
        Opener::Operator(Some(operator)) => {
            format!(
                "the operator of {operator} moves {} or opens the budget",
                pod.object()
            )
        }
        Opener::Labeller(key) => {
            format!("whoever sets the label {key} takes it off {}", pod.object())
        }
    };
    let mut message = format!("{name} allows no eviction until {until}");
    let unready = peers.unready_under(budget);
    if !unready.is_empty() {
        message += &format!(
            "; not ready: {}",
            some_of(unready.into_iter().map(describe_unready))
        );
    }
    Finding::new(Rule::BudgetExhausted, message)
        .about(name)
        .remedy(format!("The drain waits for that, up to timeouts.evict. See more with: kubectl describe pdb {}", place(budget)))
}

pub fn describe_unready(pod: &Pod) -> String {
    match &pod.problem {
        Some(problem) => format!("{} ({problem})", pod.object()),
        None => pod.object().to_string(),
    }
}

fn impossible(peers: &Peers, budget: &Budget, pod: &Pod, deadlock: &Deadlock) -> Finding {
    let edit = format!("kubectl edit pdb {}", place(budget));
    let (why, remedy) = match deadlock {
        Deadlock::NeedsEveryPod => (
            format!("needs {} of its {} pods", budget.desired_healthy, peers.expected_under(budget)),
            format!("Add a replica, make a surge possible if it is a Deployment, or loosen the budget: {edit}"),
        ),
        Deadlock::Uncounted(failure) => (
            format!("cannot count its pods ({failure})"),
            format!("Give it minAvailable as a plain number, which needs no count: {edit}"),
        ),
        Deadlock::NoSuccessor(role) => (
            format!("guards the pod with the label {role}, and {} is the only one that could have it", pod.object()),
            "Add an instance, or have its operator make no budget (for CloudNativePG, spec.enablePDB: false).".into(),
        ),
    };
    Finding::new(
        Rule::BudgetImpossible,
        format!("{} {why}, so it never allows an eviction", budget.object()),
    )
    .about(budget.object())
    .remedy(remedy)
}

fn place(budget: &Budget) -> String {
    format!("-n {} {}", quote(&budget.namespace), quote(&budget.name))
}
