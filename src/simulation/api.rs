//! The simulated API server behind `ports::ClusterApi`.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::{Instant, sleep};

use super::faults::WriteFault;
use super::state::{LATENCY, Process, State};
use crate::formats;
use crate::formats::markers::Marker;
use crate::model::admission::{DryRun, DryRunRequest};
use crate::model::control_plane::{ApiServer, OpenUpgrade, ServerMetrics};
use crate::model::finding::Finding;
use crate::model::maintenance::{BALANCER_LABEL, OWN_LABEL_VALUE};
use crate::model::node::Node;
use crate::model::own_pod::OwnPod;
use crate::model::pod::{Owner, Pod, PodRef, ROLE_LABEL, Role};
use crate::model::record::Record;
use crate::model::report::Failure;
use crate::model::setup::KubeadmConfig;
use crate::plan::Resource;
use crate::ports::{
    Access, ApiError, Cache, ClusterApi, EvictionAnswer, Extra, Lease, NodePatch, Probe,
};
use crate::safety::eviction::Approval;
use crate::safety::fence::TOPOLOGY_LABEL;

pub struct SimApi {
    process: Rc<Process>,
    cache: Cache,
    is_watching: Cell<bool>,
}

fn conflict() -> ApiError {
    ApiError {
        code: Some(409),
        ..ApiError::default()
    }
}

impl SimApi {
    pub fn new(process: Rc<Process>) -> Self {
        let api = Self {
            process,
            cache: Cache::default(),
            is_watching: Cell::new(false),
        };
        api.list();
        api
    }

    /// What the watches do at each tick. A stale one gives no sign.
    pub fn deliver_events(&self) {
        let is_stale = {
            let state = self.process.sim.state();
            state.world.now < state.stale_until
        };
        let is_paused = self
            .process
            .paused_until
            .get()
            .is_some_and(|until| Instant::now() < until);
        if self.is_watching.get() && !is_stale && !is_paused {
            self.list();
        }
    }

    fn list(&self) {
        let truth = &mut self.process.sim.state().world.cluster;
        // No watch brings these parts.
        let true_server = truth.server;
        self.cache.read(|known| {
            (truth.control_plane, truth.admission) =
                (known.control_plane.clone(), known.admission.clone());
            if !known.nodes.is_empty() {
                truth.server = known.server;
            }
        });
        if self.cache.read(|cluster| cluster != truth) {
            self.cache.update(|cluster| cluster.clone_from(truth));
        }
        truth.server = true_server;
    }

    async fn write<T>(
        &self,
        what: &str,
        apply: impl FnOnce(&mut State) -> Result<T, ApiError>,
    ) -> Result<T, ApiError> {
        self.process
            .write(what, apply)
            .await
            .map_err(|fault| match fault {
                WriteFault::Forbidden => ApiError {
                    code: Some(403),
                    message: "User a cannot do it".into(),
                    ..ApiError::default()
                },
                _ => ApiError::unreachable("connection reset".into()),
            })?
    }

    async fn set_surged(&self, pod: &PodRef, is_surged: bool) -> Result<(), ApiError> {
        let apply = |state: &mut State| {
            if state.world.pod(&pod.uid).is_some() {
                state.world.edit(&pod.uid, |pod| pod.is_surged = is_surged);
            }
            Ok(())
        };
        self.write(&format!("surged {is_surged}: {}", pod.object), apply)
            .await
    }

    async fn read<T>(&self, read: impl FnOnce(&State) -> T) -> Result<T, ApiError> {
        sleep(LATENCY).await;
        Ok(read(&self.process.sim.state()))
    }
}

#[async_trait(?Send)]
impl ClusterApi for SimApi {
    fn server(&self) -> String {
        "the simulation".into()
    }

    fn cache(&self) -> &Cache {
        &self.cache
    }

    fn watch(&self) {
        self.is_watching.set(true);
    }

    async fn refresh(&self) -> Result<(), Failure> {
        if !self.is_watching.get() {
            self.list();
        }
        Ok(())
    }

    async fn include(&self, _: Extra) -> Result<(), ApiError> {
        self.read(|_| ()).await
    }

    async fn read_node(&self, name: &str) -> Result<Option<Node>, ApiError> {
        self.read(|state| {
            if state.faults.nodes_are_unanswered {
                return Err(ApiError::unreachable("connection refused".into()));
            }
            Ok(state.world.cluster.nodes.get(name).cloned())
        })
        .await?
    }

    async fn read_pods(&self, node: &str) -> Result<Vec<Pod>, ApiError> {
        self.read(|state| state.world.cluster.pods_on(node).cloned().collect())
            .await
    }

    async fn missing_permissions(&self, _: Access) -> Result<Vec<Finding>, ApiError> {
        Ok(Vec::new())
    }

    async fn patch_node(
        &self,
        seen: &Node,
        record: &Record,
        patch: NodePatch,
        leaves_balancers: bool,
    ) -> Result<bool, ApiError> {
        let apply = |state: &mut State| {
            if patch == NodePatch::Cordon && !seen.is_held() {
                state.assert_finished_nodes_are_healthy();
            }
            let node = state
                .world
                .cluster
                .nodes
                .get_mut(&seen.name)
                .ok_or_else(conflict)?;
            if node.resource_version != seen.resource_version {
                return Err(conflict());
            }
            match patch {
                NodePatch::RecordOnly => {}
                NodePatch::Uncordon => node.cordoned = false,
                NodePatch::Cordon => {
                    node.cordoned = true;
                    node.labels.insert(TOPOLOGY_LABEL.into(), node.uid.clone());
                    node.annotations.extend(
                        record
                            .own_opt_outs
                            .iter()
                            .map(|guard| (guard.clone(), "true".into())),
                    );
                }
                NodePatch::Unmark => {
                    node.labels.remove(TOPOLOGY_LABEL);
                    node.annotations
                        .retain(|key, _| !seen.record.own_opt_outs.contains(key));
                }
            }
            if leaves_balancers {
                node.labels
                    .insert(BALANCER_LABEL.into(), OWN_LABEL_VALUE.into());
            } else if !record.state.is_fenced() {
                node.labels.remove(BALANCER_LABEL);
            }
            // Only what the stored form keeps is there for the next decision.
            let text = formats::record::write(record, &node.uid);
            node.record = text
                .map(|text| formats::record::read(&text, &node.uid))
                .unwrap_or_default();
            Ok(node != seen)
        };
        self.write(
            &format!("{patch:?} {} as {}", seen.name, record.state.name()),
            apply,
        )
        .await
    }

    async fn set_conditions(
        &self,
        seen: &Node,
        conditions: &[(&str, bool)],
    ) -> Result<(), ApiError> {
        let apply = |state: &mut State| {
            let node = state
                .world
                .cluster
                .nodes
                .get_mut(&seen.name)
                .filter(|node| node.uid == seen.uid)
                .ok_or_else(conflict)?;
            for &(name, is_true) in conditions {
                node.own_maintenance.retain(|own| own != name);
                node.own_maintenance.extend(is_true.then(|| name.into()));
            }
            Ok(())
        };
        self.write(
            &format!("conditions of {}: {conditions:?}", seen.name),
            apply,
        )
        .await
    }

    async fn each_object(
        &self,
        resource: &Resource,
        judge: &mut dyn FnMut(serde_json::Value),
    ) -> Result<(), ApiError> {
        let closed = self.read(|state| state.faults.closed_gate).await?;
        judge(serde_json::json!({"open": closed != Some(&resource.kind)}));
        Ok(())
    }

    async fn read_marker(&self, marker: Marker) -> Result<Option<String>, ApiError> {
        self.read(|state| state.markers.get(&marker).cloned()).await
    }

    async fn write_marker(&self, marker: Marker, text: Option<&str>) -> Result<(), ApiError> {
        let apply = |state: &mut State| {
            state.markers.remove(&marker);
            state
                .markers
                .extend(text.map(|text| (marker, text.to_owned())));
            Ok(())
        };
        self.write(marker.lease(), apply).await
    }

    async fn set_pending_taint(&self, _: &Node, _: bool) -> Result<(), ApiError> {
        panic!("no simulated plan has both several nodes and taintPending")
    }

    async fn dry_run_pod(&self, _: &OwnPod, _: &Node) -> Result<Option<String>, ApiError> {
        self.read(|_| None).await
    }

    async fn dry_run_workload(&self, _: &DryRunRequest) -> DryRun {
        sleep(LATENCY).await;
        DryRun::default()
    }

    async fn create_pod(&self, own: &OwnPod, node: &Node) -> Result<Pod, ApiError> {
        let apply = |state: &mut State| {
            if state
                .world
                .cluster
                .pods_on(&node.name)
                .any(|pod| pod.name == own.name)
            {
                return Err(conflict());
            }
            let pod = Pod {
                name: own.name.clone(),
                uid: state.world.next_uid(),
                labels: std::sync::Arc::new([(ROLE_LABEL.into(), own.role.name().into())].into()),
                owner: Some(Owner {
                    kind: "Node".into(),
                    name: node.name.clone(),
                    uid: node.uid.clone(),
                }),
                created: Some(state.world.now),
                covers: own.covers.clone(),
                node: node.name.clone(),
                ..Pod::default()
            };
            state.world.cluster.put_pod(pod.clone());
            Ok(pod)
        };
        self.write(&format!("create {}", own.name), apply).await
    }

    async fn delete_pod(&self, pod: &PodRef, _: bool) -> Result<bool, ApiError> {
        let apply = |state: &mut State| {
            let Some(deleted) = state.world.pod(&pod.uid).cloned() else {
                return Ok(false);
            };
            state.world.cluster.pods.remove(&deleted.node, &deleted.uid);
            assert!(
                deleted.role().is_some(),
                "{} was deleted, and is not ours",
                pod.object
            );
            if deleted.role() == Some(Role::Fence) {
                state.assert_may_unfence();
            }
            Ok(true)
        };
        self.write(&format!("delete {}", pod.object), apply).await
    }

    async fn surge(&self, pod: &PodRef, _: &Owner) -> Result<(), ApiError> {
        self.set_surged(pod, true).await
    }

    async fn put_back(&self, pod: &PodRef) -> Result<(), ApiError> {
        self.set_surged(pod, false).await
    }

    async fn evict(&self, approval: &Approval, _: Option<u32>) -> EvictionAnswer {
        let pod = approval.pod();
        assert!(
            !pod.object.name.starts_with("logs"),
            "a DaemonSet with no volume was evicted"
        );
        let apply = |state: &mut State| {
            if state.world.pod(&pod.uid).is_none() {
                return Ok(EvictionAnswer::Gone);
            }
            match state.fleet {
                Some(_) => state.assert_workload_can_spare(&pod.uid),
                None => state.assert_stays_up(&pod.uid),
            }
            let deadline = state.world.now + Duration::from_secs(30);
            state
                .world
                .edit(&pod.uid, |pod| pod.deleted = pod.deleted.or(Some(deadline)));
            Ok(EvictionAnswer::Accepted)
        };
        let answer = self.write(&format!("evict {}", pod.object), apply).await;
        answer.unwrap_or_else(|error| EvictionAnswer::Later(error.message, Duration::from_secs(2)))
    }

    async fn post_event(&self, _: &str, _: &str, _: &str, _: bool) {}

    async fn probe_servers(&self, _: usize) -> Result<Probe, ApiError> {
        if self
            .read(|state| state.faults.versions_are_unanswered)
            .await?
        {
            return Err(ApiError::unreachable("connection refused".into()));
        }
        let probe = |state: &State| {
            let cluster = &state.world.cluster;
            let mut samples: Vec<ApiServer> = state
                .api_servers()
                .into_iter()
                .map(|(name, version)| ApiServer {
                    emulated_minor: None,
                    name,
                    version,
                    is_ready: true,
                })
                .collect();
            if samples.is_empty() {
                samples.push(ApiServer {
                    emulated_minor: None,
                    name: "sim".into(),
                    version: cluster.server,
                    is_ready: true,
                });
            }
            Probe {
                addresses: Some(samples.len()),
                samples,
                ..Probe::default()
            }
        };
        self.read(probe).await
    }

    async fn read_metrics(&self) -> Result<ServerMetrics, ApiError> {
        self.read(|_| ServerMetrics::default()).await
    }

    async fn read_kubeadm_config(&self) -> Result<Option<KubeadmConfig>, ApiError> {
        self.read(|_| Some(KubeadmConfig::default())).await
    }

    async fn read_open_upgrade(&self) -> Result<Option<OpenUpgrade>, ApiError> {
        let stored = self.read(|state| state.open_upgrade.clone()).await?;
        let open = stored.as_deref().map(formats::open_upgrade::read);
        open.transpose().map_err(ApiError::unreachable)
    }

    async fn write_open_upgrade(
        &self,
        known: Option<&str>,
        open: Option<&OpenUpgrade>,
    ) -> Result<Option<OpenUpgrade>, ApiError> {
        let found = self.read_open_upgrade().await?;
        if found.as_ref().map(|found| found.revision.as_str()) != known {
            return Ok(found);
        }
        let apply = |state: &mut State| {
            state.open_upgrade = open.map(formats::open_upgrade::write);
            Ok(open.cloned())
        };
        self.write("the open upgrade", apply).await
    }

    async fn read_lease(&self) -> Result<Option<Lease>, ApiError> {
        self.read(|state| state.lease.clone()).await
    }

    async fn write_lease(&self, lease: &Lease) -> Result<Lease, ApiError> {
        let apply = |state: &mut State| {
            if state
                .lease
                .as_ref()
                .and_then(|current| current.version.as_ref())
                != lease.version.as_ref()
            {
                return Err(conflict());
            }
            let written = Lease {
                uid: Some("lease".into()),
                version: Some(state.next_version()),
                ..lease.clone()
            };
            Ok(state.lease.insert(written).clone())
        };
        self.write("Lease", apply).await
    }

    async fn delete_lease(&self, lease: &Lease) -> Result<(), ApiError> {
        let apply = |state: &mut State| {
            state
                .lease
                .take_if(|current| current.version == lease.version)
                .map(drop)
                .ok_or_else(conflict)
        };
        self.write("delete the Lease", apply).await
    }
}
