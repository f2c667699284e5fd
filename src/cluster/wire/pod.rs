//! Pods and pod templates.

use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};

use super::container::{self, Container};
use super::placement::{Affinity, Term};
use super::storage::SourceFields;
use super::{Meta, Object, Wire};
use crate::model::node::Toleration;
use crate::model::pod::{Component, HASH_LABEL, Owner, Placement, Pod, PodPhase, ROLE_LABEL};
use crate::model::selector::Labels;
use crate::model::setup::Arguments;
use crate::model::version::Version;
use crate::model::volume::{PodVolume, VolumeKind};
use crate::upstream::components;

/// On a pod of ours: what it covers, separated by spaces.
pub const COVERS_ANNOTATION: &str = "unmoor/holds";
/// On a surged pod: a [`SurgeMark`].
pub const SURGE_ANNOTATION: &str = "unmoor/surged";

/// What puts a surged pod back: its hash label, and its ReplicaSet.
#[derive(Deserialize, serde::Serialize)]
pub struct SurgeMark {
    pub hash: String,
    pub name: String,
    pub uid: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct WirePod {
    pub(super) metadata: Meta,
    pub(super) spec: PodSpec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PodSpec {
    pub(super) node_name: String,
    node_selector: Labels,
    affinity: Affinity,
    topology_spread_constraints: Vec<Term>,
    termination_grace_period_seconds: i64,
    tolerations: Vec<Toleration>,
    scheduler_name: String,
    restart_policy: RestartPolicy,
    volumes: Vec<WirePodVolume>,
    containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: PodPhase,
    reason: String,
    message: String,
    conditions: Vec<Condition>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    last_transition_time: Option<jiff::Timestamp>,
    r#type: String,
    status: String,
    message: String,
}

#[derive(Default, PartialEq, Deserialize)]
enum RestartPolicy {
    Never,
    OnFailure,
    #[default]
    #[serde(other)]
    Always,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Running {
    started_at: Option<jiff::Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    restart_count: u32,
    state: ContainerState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    running: Option<Running>,
    waiting: Option<Waiting>,
    terminated: Option<Terminated>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Terminated {
    exit_code: i32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Waiting {
    reason: String,
}

/// A name and one source, under a key that says what kind it is.
#[derive(Default)]
struct WirePodVolume {
    name: String,
    field: String,
    source: SourceFields,
}

impl<'de> Deserialize<'de> for WirePodVolume {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for WirePodVolume {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a volume")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            if key == "name" {
                self.name = map.next_value()?;
            } else {
                (self.field, self.source) = (key, map.next_value()?);
            }
        }
        Ok(self)
    }
}

impl PodSpec {
    pub(super) fn take_placement(&mut self) -> Placement {
        let spreads = std::mem::take(&mut self.topology_spread_constraints);
        let (node_affinity, separations) = std::mem::take(&mut self.affinity).split(spreads);
        // Every pod tolerates these for a while, and nothing here depends on it.
        self.tolerations.retain(|toleration| {
            ![
                "node.kubernetes.io/not-ready",
                "node.kubernetes.io/unreachable",
            ]
            .contains(&toleration.key.as_str())
        });
        self.tolerations.shrink_to_fit();
        Placement {
            node_selector: std::mem::take(&mut self.node_selector),
            node_affinity,
            separations,
            tolerations: std::mem::take(&mut self.tolerations),
            scheduler: Some(std::mem::take(&mut self.scheduler_name))
                .filter(|name| !name.is_empty() && name != "default-scheduler"),
        }
    }

    pub(super) fn take_volumes(&mut self, pod_name: &str) -> Vec<PodVolume> {
        let convert = |WirePodVolume {
                           name,
                           field,
                           source,
                       }| {
            let kind = match field.as_str() {
                "persistentVolumeClaim" => VolumeKind::Claim(source.claim_name),
                "ephemeral" => VolumeKind::Claim(format!("{pod_name}-{name}")),
                "csi" => VolumeKind::InlineCsi(source.driver),
                "emptyDir" | "" => VolumeKind::EmptyDir,
                "hostPath" => VolumeKind::HostPath(source.path),
                "gitRepo" => VolumeKind::GitRepo,
                "secret" | "configMap" | "projected" | "downwardAPI" | "image" => {
                    VolumeKind::Projected
                }
                // A kind that is not known here counts.
                _ => VolumeKind::Inline(source.into_source(field)),
            };
            PodVolume { name, kind }
        };
        let mut volumes = Vec::with_capacity(self.volumes.len());
        volumes.extend(self.volumes.drain(..).map(convert));
        volumes
    }

    fn component(&self) -> Option<(Component, Version)> {
        self.containers.iter().find_map(|container| {
            let component = Component::named(&container.name)?;
            let (_, tag) = container.image.split('@').next()?.rsplit_once(':')?;
            Some((component, tag.parse().ok()?))
        })
    }

    fn arguments(&self) -> Option<Box<Arguments>> {
        let container = self
            .containers
            .iter()
            .find(|container| Component::named(&container.name).is_some())?;
        Some(Box::new(components::arguments(container.flags())))
    }

    fn controller_manager_gates(&self) -> Option<String> {
        let container = self
            .containers
            .iter()
            .find(|container| container.name == Component::ControllerManager.name())?;
        let lists = container
            .flags()
            .into_iter()
            .filter(|(name, _)| name == "feature-gates");
        Some(lists.map(|(_, list)| list).collect::<Vec<_>>().join(","))
    }
}

fn owner(metadata: &mut Meta) -> Option<Owner> {
    // Our pods name their Node without making it their controller, so that a plain kubectl drain leaves them alone.
    let ours = metadata.labels.contains_key(ROLE_LABEL);
    let mut owners = std::mem::take(&mut metadata.owner_references).into_iter();
    owners
        .find(|owner| owner.controller || (ours && owner.kind == "Node"))
        .map(Owner::from)
}

/// The ReplicaSet that a surge has taken the pod from.
fn former_owner(metadata: &Meta) -> Option<Owner> {
    let mark = metadata.annotations.get(SURGE_ANNOTATION)?;
    let SurgeMark { name, uid, .. } = serde_json::from_str(mark).ok()?;
    let mut controllers = metadata
        .owner_references
        .iter()
        .filter(|owner| owner.controller);
    let is_out = !metadata.labels.contains_key(HASH_LABEL)
        && controllers.all(|owner| owner.kind == "Deployment");
    is_out.then(|| Owner {
        kind: "ReplicaSet".into(),
        name,
        uid,
    })
}

impl From<WirePod> for Pod {
    fn from(
        WirePod {
            mut metadata,
            mut spec,
            status,
        }: WirePod,
    ) -> Self {
        let condition = |kind: &str| {
            status
                .conditions
                .iter()
                .find(|condition| condition.r#type == kind)
        };
        let states = || {
            status
                .container_statuses
                .iter()
                .chain(&status.init_container_statuses)
                .map(|container| &container.state)
        };
        let has_succeeded = |container: &ContainerStatus| {
            matches!(
                container.state.terminated,
                Some(Terminated { exit_code: 0 })
            )
        };
        let waiting = states()
            .filter_map(|state| Some(state.waiting.as_ref()?.reason.clone()))
            .filter(|reason| !reason.is_empty())
            // That only says that an init container has the real reason.
            .min_by_key(|reason| reason == "PodInitializing");
        let unscheduled = condition("PodScheduled")
            .filter(|condition| condition.status == "False")
            .map(|condition| condition.message.clone());
        let rejected =
            (!status.reason.is_empty()).then(|| format!("{}: {}", status.reason, status.message));
        let is_mirror = metadata
            .annotations
            .contains_key("kubernetes.io/config.mirror");
        let (former_owner, controller) = (former_owner(&metadata), owner(&mut metadata));
        let annotation = |key: &str| metadata.annotations.get(key).map(String::as_str);
        let scratch = annotation("cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes");
        Self {
            scratch_volumes: scratch
                .iter()
                .flat_map(|names| names.split(','))
                .map(|name| name.trim().to_owned())
                .collect(),
            asks_to_finish: annotation("karpenter.sh/do-not-disrupt")
                .is_some_and(|value| value != "false")
                || annotation("cluster-autoscaler.kubernetes.io/safe-to-evict") == Some("false")
                || annotation("job.runner.gitlab.com/id").is_some(),
            grace_seconds: spec
                .termination_grace_period_seconds
                .max(0)
                .try_into()
                .unwrap_or(u32::MAX),
            is_surged: former_owner.is_some(),
            surged_for: former_owner.as_ref().and_then(|_| controller.clone()),
            owner: former_owner.or(controller),
            static_uid: is_mirror.then(|| {
                metadata
                    .annotations
                    .remove("kubernetes.io/config.hash")
                    .unwrap_or_default()
            }),
            covers: metadata
                .annotations
                .get(COVERS_ANNOTATION)
                .iter()
                .flat_map(|keys| keys.split_whitespace())
                .map(String::from)
                .collect(),
            requests: container::requests(&spec.containers),
            devices: container::devices(&spec.containers),
            can_finish: spec.restart_policy != RestartPolicy::Always,
            is_csi_controller: spec.containers.iter().any(Container::is_csi_sidecar),
            probe_seconds: spec
                .containers
                .iter()
                .map(Container::probe_seconds)
                .max()
                .unwrap_or(0),
            started: states()
                .filter_map(|state| state.running.as_ref()?.started_at)
                .max(),
            restarts: status
                .container_statuses
                .iter()
                .map(|own| own.restart_count)
                .max()
                .unwrap_or(0),
            feature_gates: spec.controller_manager_gates(),
            // A workload may run an etcd of its own.
            component: spec
                .component()
                .filter(|(component, _)| is_mirror || *component != Component::Etcd),
            arguments: is_mirror.then(|| spec.arguments()).flatten(),
            placement: spec.take_placement(),
            volumes: spec.take_volumes(&metadata.name),
            phase: status.phase,
            ready: condition("Ready").is_some_and(|condition| condition.status == "True"),
            ready_since: condition("Ready").and_then(|ready| ready.last_transition_time),
            running: states().any(|state| state.running.is_some()),
            has_done_its_work: !status.container_statuses.is_empty()
                && status.container_statuses.iter().all(has_succeeded),
            problem: rejected.or(unscheduled).or(waiting),
            node: spec.node_name,
            namespace: metadata.namespace,
            name: metadata.name,
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            created: metadata.creation_timestamp,
            deleted: metadata.deletion_timestamp,
            finalizers: metadata.finalizers,
            labels: metadata.labels.into(),
        }
    }
}

/// A pod that is cut down as soon as it is read. A page of whole `WirePod`s would leave the heap full of holes.
#[derive(Deserialize)]
#[serde(from = "WirePod")]
pub struct ListedPod(Box<Pod>);

impl From<WirePod> for ListedPod {
    fn from(pod: WirePod) -> Self {
        Self(Box::new(pod.into()))
    }
}

impl Wire for ListedPod {
    fn into_object(self, _: &str) -> Object {
        Object::Pod(self.0)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_that_the_last_release_surged_still_names_its_owner() {
        let sample = include_str!("../../../tests/compat/v1-routes/surged-pod.json");
        let pod: Pod = serde_json::from_str::<WirePod>(sample).unwrap().into();
        assert!(pod.is_surged);
        assert!(format!("{:?}", pod.owner).contains("ReplicaSet"), "{pod:?}");
    }

    #[test]
    fn only_volumes_known_to_hold_no_data_go_uncounted() {
        let volumes = json!([
            {"name": "a", "persistentVolumeClaim": {"claimName": "db"}},
            {"ephemeral": {"volumeClaimTemplate": {}}, "name": "b"},
            {"name": "c", "nfs": {"server": "s", "path": "/"}},
            {"name": "d", "somethingNew": {}},
            {"name": "e", "csi": {"driver": "x"}},
            {"name": "f", "secret": {"secretName": "s"}},
            {"name": "g", "hostPath": {"path": "/"}},
        ]);
        let pod: Pod = serde_json::from_value::<WirePod>(
            json!({"metadata": {"name": "p"}, "spec": {"volumes": volumes}}),
        )
        .unwrap()
        .into();
        assert_eq!(
            pod.volumes
                .iter()
                .map(PodVolume::is_counted)
                .collect::<Vec<_>>(),
            [true, true, true, true, false, false, false]
        );
        assert_eq!(pod.volumes[1].kind, VolumeKind::Claim("p-b".into()));
    }

    #[test]
    fn no_environment_or_argument_is_kept() {
        let container = json!({"name": "kube-controller-manager", "env": [{"name": "A", "value": "hunter2"}],
            "command": ["kcm", "--token=hunter2", "--feature-gates=A=true"], "args": ["--feature-gates", "B=false"]});
        let wire = json!({"metadata": {"annotations": {"applied": "hunter2"}}, "spec": {"containers": [container]}});
        let pod: Pod = serde_json::from_value::<WirePod>(wire).unwrap().into();
        assert_eq!(pod.feature_gates.as_deref(), Some("A=true,B=false"));
        assert!(!format!("{pod:?}").contains("hunter2"));
    }
}
