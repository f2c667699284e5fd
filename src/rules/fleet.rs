//! What `scan`, `check` and the start of `apply` find across many nodes.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::room::Room;
use super::scene::Scene;
use super::{damage, inspect, pods};
use crate::model::cluster::Cluster;
use crate::model::finding::Finding;
use crate::model::host::Sight;
use crate::model::rule::{Rule, Severity};
use crate::model::text::count;
use crate::plan::Spec;

/// Nodes by name, each with what was seen of its host.
pub type Sights<'a> = [(&'a str, &'a Sight)];

pub fn scenes<'a>(
    cluster: &'a Cluster,
    sights: &'a Sights<'a>,
    now: Timestamp,
) -> impl Iterator<Item = Scene<'a>> {
    sights.iter().filter_map(move |(name, sight)| {
        Some(Scene::new(cluster, cluster.nodes.get(*name)?, sight, now))
    })
}

/// Damage that is there already.
pub fn scan(cluster: &Cluster, sights: &Sights, spec: &Spec, now: Timestamp) -> Vec<Finding> {
    let found = each_node(cluster, sights, now, |scene| {
        match inspect::unsupported(scene.node) {
            Some(unsupported) => vec![unsupported],
            None => inspect::not_ready(scene)
                .into_iter()
                .chain(damage::find(scene).into_iter().map(|damage| damage.finding))
                .collect(),
        }
    });
    inspect::finish(found, spec)
}

/// Everything that would stop the plan, on the nodes that it has yet to start.
pub fn check(cluster: &Cluster, sights: &Sights, spec: &Spec, now: Timestamp) -> Vec<Finding> {
    let mut room = Room::new(cluster);
    let found = each_node(cluster, sights, now, |scene| {
        if scene.node.run().is_some() {
            return Vec::new();
        }
        if !inspect::needs_visit(scene, spec) {
            let unseen = |why: &String| {
                Finding::new(
                    Rule::NotInspected,
                    format!(
                        "the node is at the target, but was not checked for stale mounts: {why}"
                    ),
                )
            };
            return scene
                .blindness
                .iter()
                .map(|why| {
                    unseen(why)
                        .on(&scene.node.name)
                        .remedy(scene.unreachable().remedy)
                })
                .collect();
        }
        let mut found = inspect::for_apply(scene, spec);
        found.extend(
            pods::to_evict(scene, &spec.drain, None)
                .into_iter()
                .filter_map(|(_, pod)| room.check(scene, pod)),
        );
        found
    });
    inspect::finish(found, spec)
}

fn each_node<'a>(
    cluster: &'a Cluster,
    sights: &'a Sights<'a>,
    now: Timestamp,
    mut judge: impl FnMut(&Scene<'a>) -> Vec<Finding>,
) -> Vec<Finding> {
    let (mut found, mut mounted) = (Vec::new(), Vec::new());
    for scene in scenes(cluster, sights, now) {
        found.extend(judge(&scene));
        let volumes = scene
            .mounts()
            .iter()
            .filter_map(|mount| mount.volume?.persistent);
        mounted.extend(volumes.map(|volume| (volume.name.as_str(), scene.node.name.as_str())));
    }
    let names: BTreeSet<&str> = sights.iter().map(|(name, _)| *name).collect();
    found.extend(damage::on_two_nodes(cluster, mounted.into_iter(), |node| {
        names.contains(node)
    }));
    let unseen = sights
        .iter()
        .filter(|(_, sight)| **sight == Sight::Skipped)
        .count();
    if unseen > 0 {
        let message = format!(
            "mounts, processes, devices and kubelet files were not seen on {}",
            count(unseen, "host")
        );
        found.push(
            Finding::new(Rule::NotInspected, message)
                .graded(Severity::Note)
                .remedy("To include them, use --via pod, ssh, command or local."),
        );
    }
    found
}

pub fn wrong_cluster(cluster: &Cluster, spec: &Spec) -> Option<Finding> {
    let pinned = spec
        .cluster_uid
        .as_ref()
        .filter(|pinned| **pinned != cluster.uid)?;
    let finding = Finding::new(
        Rule::WrongCluster,
        format!(
            "the plan is for cluster {pinned}, and this is cluster {}",
            cluster.uid
        ),
    );
    Some(finding.remedy("Choose the right cluster with --context, or change spec.clusterUID."))
}
