//! What the fence must hold back, whether it does, and what it cannot.

use std::collections::BTreeSet;

use super::pods::{Tier, is_pinned};
use super::scene::Scene;
use crate::model::finding::{Finding, ObjectRef};
use crate::model::pod::{Pod, Role};
use crate::model::rule::Rule;
use crate::model::selector::{Operator, Requirement, Selector};
use crate::model::text::short_digest;
use crate::model::version::Version;
use crate::model::workload::Workload;

/// The node label that is the fence's topology. Its value is the node's UID.
pub const TOPOLOGY_LABEL: &str = "unmoor/fence";
/// A topology that every node shares.
pub const EVERYWHERE_LABEL: &str = "kubernetes.io/os";
/// Pods with this label are not held back as late arrivals.
pub const EXEMPT_LABEL: &str = "unmoor/exempt";
/// Every DaemonSet pod has it.
const DAEMON_LABEL: &str = "pod-template-generation";
pub const NAMESPACE_SELECTOR_SINCE: Version = Version::v1(22, 0);

/// One required anti-affinity term.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Term {
    /// None for all namespaces.
    pub namespace: Option<String>,
    pub selector: Selector,
    pub daemon_set: Option<ObjectRef>,
}

impl Term {
    /// Names the term in the annotation of the fence that has it.
    pub fn key(&self) -> String {
        short_digest(format!(
            "{} {}",
            self.namespace.as_deref().unwrap_or("*"),
            self.selector
        ))
    }
}

/// The DaemonSets to hold back: those whose next pod, or present pod, has a counted volume.
fn daemon_sets<'a>(scene: &Scene<'a>) -> Vec<&'a Workload> {
    let with_volumes: BTreeSet<&str> = scene
        .pods()
        .filter(|pod| pod.has_counted_volume())
        .filter_map(|pod| Some(pod.owner.as_ref()?.uid.as_str()))
        .collect();
    let could_come = |set: &Workload| {
        set.template.placement.selects(scene.node)
            && set
                .template
                .node_name
                .as_ref()
                .is_none_or(|name| *name == scene.node.name)
    };
    scene
        .cluster
        .daemon_sets()
        .filter(|set| {
            with_volumes.contains(set.uid.as_str()) || (set.has_counted_volume() && could_come(set))
        })
        .collect()
}

/// A selector for the DaemonSet's pods that spares the DaemonSets that must stay, or the one that it cannot spare.
fn selector_for<'a>(
    scene: &Scene<'a>,
    set: &Workload,
    held: &[&Workload],
) -> Result<Selector, &'a Workload> {
    let mut selector = set.selector.clone();
    let stays = |other: &&Workload| {
        other.namespace == set.namespace && held.iter().all(|held| held.uid != other.uid)
    };
    for other in scene
        .cluster
        .daemon_sets()
        .filter(stays)
        .filter(|other| other.template.placement.selects(scene.node))
    {
        let (ours, theirs) = (&set.template.labels, &other.template.labels);
        if selector.matches(theirs) {
            let only_theirs = theirs
                .iter()
                .find(|&(key, value)| ours.get(key) != Some(value));
            let only_ours = ours.iter().find(|&(key, _)| !theirs.contains_key(key));
            selector = selector.and(match (only_theirs, only_ours) {
                (Some((key, value)), _) => Requirement::new(key, Operator::NotIn, &[value]),
                (None, Some((key, _))) => Requirement::new(key, Operator::Exists, &[]),
                (None, None) => return Err(other),
            });
        }
    }
    Ok(selector.and(Requirement::new(DAEMON_LABEL, Operator::Exists, &[])))
}

pub fn terms(scene: &Scene) -> Vec<Term> {
    let held = daemon_sets(scene);
    let mut terms: Vec<Term> = held
        .iter()
        .filter_map(|set| {
            let selector = selector_for(scene, set, &held).ok()?;
            Some(Term {
                namespace: Some(set.namespace.clone()),
                selector,
                daemon_set: Some(set.object()),
            })
        })
        .collect();
    let late = Selector(
        [DAEMON_LABEL, EXEMPT_LABEL]
            .map(|key| Requirement::new(key, Operator::DoesNotExist, &[]))
            .to_vec(),
    );
    let late_in = |namespace: Option<&String>| Term {
        namespace: namespace.cloned(),
        selector: late.clone(),
        daemon_set: None,
    };
    if scene.cluster.server >= NAMESPACE_SELECTOR_SINCE {
        terms.push(late_in(None));
    } else {
        terms.extend(scene.cluster.namespaces.iter().map(Some).map(late_in));
    }
    terms
}

pub fn has_topology(scene: &Scene) -> bool {
    scene.node.labels.get(TOPOLOGY_LABEL) == Some(&scene.node.uid)
}

/// The terms that no fence on the node has. The scheduler ignores a finished pod.
pub fn missing_terms(scene: &Scene) -> Vec<Term> {
    let fences = scene
        .own_pods(Role::Fence)
        .filter(|fence| fence.is_live() && has_topology(scene));
    let standing: BTreeSet<&String> = fences.flat_map(|fence| &fence.holds).collect();
    terms(scene)
        .into_iter()
        .filter(|term| !standing.contains(&term.key()))
        .collect()
}

/// A term that keeps a pod's replacement from being scheduled.
pub fn replacement_term(pod: &Pod) -> Term {
    let by_name = pod
        .labels
        .get_key_value("statefulset.kubernetes.io/pod-name");
    let lasting = pod.labels.iter().filter(|(key, _)| {
        !["pod-template-hash", "controller-revision-hash"].contains(&key.as_str())
    });
    let selector = if by_name.is_some() {
        Selector::of_labels(by_name)
    } else {
        Selector::of_labels(lasting)
    };
    Term {
        namespace: Some(pod.namespace.clone()),
        selector,
        daemon_set: None,
    }
}

/// Pod slots left once `leaving` more pods have gone. On a full node a critical pod makes the kubelet kill another,
/// so pods that the API has dropped, and some of those that might take a slot first, count as taken.
pub fn free_slots(scene: &Scene, leaving: usize) -> usize {
    let active = scene.pods().filter(|pod| !pod.is_finished()).count();
    let forgotten = scene
        .inventory
        .as_ref()
        .map_or(0, |inventory| inventory.forgotten_pods().len());
    let contends = |pod: &&Pod| {
        pod.is_live()
            && pod.placement.tolerates_cordon()
            && pod.placement.selects(scene.node)
            && !is_held_back(pod)
    };
    let contenders = scene
        .cluster
        .unbound_pods()
        .filter(contends)
        .take(3)
        .count();
    (scene.node.max_pods + leaving).saturating_sub(active + forgotten + contenders)
}

/// A free slot would not let it in.
fn is_held_back(pod: &Pod) -> bool {
    pod.problem
        .as_deref()
        .is_some_and(|problem| !problem.contains("Too many pods"))
}

pub fn obstacles(scene: &Scene, evicted: &[(Tier, &Pod)]) -> Vec<Finding> {
    let cannot = |object: ObjectRef, why: String, remedy: &str| {
        Finding::new(
            Rule::CannotFence,
            format!("{object} cannot be kept off the node: {why}"),
        )
        .on(&scene.node.name)
        .about(object)
        .remedy(remedy)
    };
    let bypass = |node_name: bool, scheduler: Option<&String>| match scheduler {
        _ if node_name => {
            Some("its template sets nodeName, which bypasses the scheduler".to_owned())
        }
        Some(scheduler) => Some(format!("scheduler {scheduler} may ignore the fence")),
        None => None,
    };
    let remedy = "Let the default scheduler place it (a nodeSelector in place of nodeName), or scale it down until the node is done.";
    let mut found = Vec::new();
    let held = daemon_sets(scene);
    for set in &held {
        let placement = &set.template.placement;
        let kept_out = scene.node.taints.iter().any(|taint| {
            !taint.key.starts_with("node.kubernetes.io/") && !placement.tolerates(taint)
        });
        let why = bypass(
            set.template.node_name.is_some(),
            placement.scheduler.as_ref(),
        )
        .filter(|_| !kept_out);
        found.extend(why.map(|why| cannot(set.object(), why, remedy)));
        if let Err(twin) = selector_for(scene, set, &held) {
            let why = format!(
                "its pods have the same labels as those of {}, which must stay",
                twin.object()
            );
            found.push(cannot(
                set.object(),
                why,
                "Add a label to one of the two pod templates.",
            ));
        }
    }
    for (_, pod) in evicted.iter().filter(|(_, pod)| {
        pod.is_live() && pod.has_counted_volume() && !pod.is_owned_by("DaemonSet")
    }) {
        let pinned = is_pinned(scene, pod);
        let tolerant = pod.owner.is_some() && pod.placement.tolerates_cordon();
        found.extend(
            bypass(
                pinned,
                pod.placement.scheduler.as_ref().filter(|_| tolerant),
            )
            .map(|why| cannot(pod.object(), why, remedy)),
        );
        if tolerant && pod.labels.contains_key(EXEMPT_LABEL) {
            found.push(cannot(
                pod.object(),
                format!("it has a counted volume and the label {EXEMPT_LABEL}"),
                "Remove the label.",
            ));
        }
    }
    let leaving = evicted
        .iter()
        .filter(|(tier, pod)| *tier == Tier::Ordinary && !pod.is_finished())
        .count();
    if !missing_terms(scene).is_empty() && free_slots(scene, leaving) == 0 {
        let message = format!(
            "all {} pod slots stay taken, and on a full node the fence would make the kubelet kill a pod",
            scene.node.max_pods
        );
        let finding = Finding::new(Rule::CannotFence, message)
            .on(&scene.node.name)
            .about(scene.node.object());
        found.push(
            finding.remedy(
                "Free a pod slot on the node, or use --via ssh, which needs none of its own.",
            ),
        );
    }
    found
}
