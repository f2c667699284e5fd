//! A large cluster of objects on a real API server, with no kubelets and no controllers.

mod objects;

use std::ops::Range;

use super::NEW;
use super::etcd;
use super::stencil::Stencil;
use crate::keeper::Component;
use crate::prelude::*;
use crate::wait::OrFail;

/// Nodes that share DaemonSets, and over which an app's pods are spread.
const POOL_SIZE: usize = 100;
/// Apps that share a namespace.
const TEAM_SIZE: usize = 10;
const AGENTS: usize = 3;
const WEB_REPLICAS: usize = 25;
const DATABASE_REPLICAS: usize = 2;
pub const PODS_PER_NODE: usize = AGENTS + WEB_REPLICAS + DATABASE_REPLICAS;

/// Which copies of an object there are. There are as many apps as nodes.
enum Copies {
    /// One for every so many nodes.
    Every(usize),
    /// These replicas of each app, each on another node.
    Replicas(Range<usize>),
}

pub struct Fleet {
    pub cluster: Cluster,
    pub nodes: usize,
    stencils: Vec<(Stencil, Copies)>,
}

impl Fleet {
    pub fn start() -> Self {
        let cluster = ClusterSpec::new(NEW).start();
        cluster.stop_component(Component::ControllerManager);
        cluster.stop_component(Component::Scheduler);
        let cut = |(object, copies)| (Stencil::cut(&cluster, &object), copies);
        let stencils: Vec<_> = objects::all().into_iter().map(cut).collect();
        Stencil::remove_originals(&cluster, stencils.iter().map(|(stencil, _)| stencil));
        Self {
            cluster,
            nodes: 0,
            stencils,
        }
    }

    /// Takes a whole number of pools.
    pub fn grow_to(&mut self, nodes: usize) {
        for (stencil, copies) in &self.stencils {
            let (step, replicas) = match copies {
                Copies::Every(step) => (*step, 0..1),
                Copies::Replicas(replicas) => (1, replicas.clone()),
            };
            let places = (self.nodes..nodes)
                .step_by(step)
                .flat_map(|node| replicas.clone().map(move |r| (node, r)));
            let copy = |(node, replica)| {
                let pool = node / POOL_SIZE;
                let app = pool * POOL_SIZE + (node + replica) % POOL_SIZE;
                stencil.copy([node, pool, app / TEAM_SIZE, app, replica])
            };
            etcd::write(&self.cluster, places.map(copy));
        }
        self.nodes = nodes;

        let page = self.cluster.api().get("/api/v1/pods?limit=1").or_fail();
        assert_eq!(
            page["metadata"]["remainingItemCount"],
            nodes * PODS_PER_NODE - 1,
            "the API server lacks some pods"
        );
        let latest = crate::api::text(&page, "/metadata/resourceVersion");
        let cached = format!("/api/v1/namespaces/default/pods?resourceVersion={latest}");
        wait_until("the API server's cache to catch up", || {
            self.cluster.api().get(&cached).is_ok()
        });
    }
}
