//! One node as the API and its host show it: what every rule about a node starts from.

use jiff::Timestamp;

use super::identity;
use super::inventory::{Inventory, VolumeMount};
use super::volumes::{self, Volume};
use crate::model::cluster::Cluster;
use crate::model::finding::Finding;
use crate::model::host::{Host, Sight};
use crate::model::node::Node;
use crate::model::pod::{Pod, Role};
use crate::model::rule::Rule;

pub struct Scene<'a> {
    pub cluster: &'a Cluster,
    pub node: &'a Node,
    pub now: Timestamp,
    /// Present only when the right host was seen in full.
    pub inventory: Option<Inventory<'a>>,
    /// Why a look at the host failed.
    pub blindness: Option<String>,
}

impl<'a> Scene<'a> {
    pub fn new(cluster: &'a Cluster, node: &'a Node, sight: &'a Sight, now: Timestamp) -> Self {
        let seen = match sight {
            Sight::Skipped => Ok(None),
            Sight::Failed(reason) => Err(reason.clone()),
            Sight::Seen(host) => identity::check(cluster, node, host)
                .map(|()| Some(Inventory::take(cluster, node, host))),
        };
        let blindness = seen.as_ref().err().cloned();
        Self {
            cluster,
            node,
            now,
            inventory: seen.ok().flatten(),
            blindness,
        }
    }

    pub fn host(&self) -> Option<&'a Host> {
        self.inventory.as_ref().map(|inventory| inventory.host)
    }

    pub fn mounts(&self) -> &[VolumeMount<'a>] {
        self.inventory
            .as_ref()
            .map_or(&[], |inventory| &inventory.mounts)
    }

    pub fn pods(&self) -> impl Iterator<Item = &'a Pod> + Clone + use<'a> {
        self.cluster.pods_on(&self.node.name)
    }

    pub fn own_pods(&self, role: Role) -> impl Iterator<Item = &'a Pod> + Clone + use<'a> {
        self.pods().filter(move |pod| pod.role() == Some(role))
    }

    pub fn volumes_of(&self, pod: &'a Pod) -> impl Iterator<Item = Volume<'a>> + use<'a> {
        volumes::of_pod(self.cluster, pod)
    }

    pub fn users_of(&self, volume: &str) -> impl Iterator<Item = &'a Pod> {
        self.pods()
            .filter(move |pod| self.volumes_of(pod).any(|own| own.name == volume))
    }

    pub fn unreachable(&self) -> Finding {
        Finding::new(Rule::HostUnreachable, self.blindness.as_deref().unwrap_or("the host was not looked at"))
            .on(&self.node.name)
            .about(self.node.object())
            .remedy(
                "Check the plan's host settings, or reach the host another way with --via pod, ssh, command or local.",
            )
    }
}
