//! Drives the engine through crashes, stale watches, lost hosts and meddling, against a model of a node.
//!
//! The model is judged by its own state, never by the engine's findings. Real kubelets are in `tests/e2e`.

use jiff::SignedDuration;
use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::{Action, Goal, OwnPod, Recent, Then, decide};
use crate::model::cluster::Cluster;
use crate::model::host::Look;
use crate::model::journal::{Stage, StepEntry, StepState};
use crate::model::mend::Mend;
use crate::model::pod::{Owner, Pod, ROLE_LABEL, Role};
use crate::model::record::{ANNOTATION, Record};
use crate::model::selector::Labels;
use crate::plan::{Plan, Step};
use crate::safety::fence::TOPOLOGY_LABEL;
use crate::testing::{
    HOST_DISK, NODE, World, device_of, legacy_path, mount, pod_path, staging_path,
};
use crate::view::NodeView;

const VOLUMES: [&str; 3] = ["db", "agent", "late"];
/// Meddling ends after this many ticks, and the run must then finish.
const TROUBLED_TICKS: usize = 150;

struct Simulation {
    rng: TestRng,
    world: World,
    plan: Plan,
    /// What the runner has: a copy of the API that may lag, its last look, and what it has noticed.
    mirror: Cluster,
    sight: Look,
    recent: Recent,
    troubled: bool,
    /// The last step asks the kubelet to restart; it does so a little later.
    restart_due: bool,
    started: Vec<String>,
    crashes: usize,
}

fn plan() -> Plan {
    let step = |name: &str| Step {
        name: name.into(),
        run: Some("true".into()),
        ..Step::default()
    };
    let mut plan = Plan::default();
    plan.spec.target.kubelet_version = Some("v1.24.3".parse().unwrap());
    plan.spec.steps.prepare = vec![step("download")];
    plan.spec.steps.upgrade = vec![step("install"), step("restart")];
    plan.spec.steps.confirm = vec![step("smoke")];
    plan
}

impl Simulation {
    fn new(seed: [u8; 32], cordoned: bool) -> Self {
        let mut world = World::new("v1.23.6");
        world.run("StatefulSet", "db", Some("db"));
        world.run("ReplicaSet", "web", None);
        world.run("DaemonSet", "agent", Some("agent"));
        world.run("DaemonSet", "logs", None);
        world.node().cordoned = cordoned;
        let (rng, mirror) = (
            TestRng::from_seed(RngAlgorithm::ChaCha, &seed),
            world.cluster.clone(),
        );
        Self {
            rng,
            world,
            plan: plan(),
            mirror,
            sight: Look::Skipped,
            recent: Recent::default(),
            troubled: true,
            restart_due: false,
            started: Vec::new(),
            crashes: 0,
        }
    }

    fn one_in(&mut self, odds: u32) -> bool {
        self.rng.next_u32().is_multiple_of(odds)
    }

    fn trouble(&mut self, odds: u32) -> bool {
        self.troubled && self.one_in(odds)
    }

    fn pods(&self) -> Vec<Pod> {
        self.world.cluster.pods_on(NODE).cloned().collect()
    }

    /// The kubelet, the controllers and the steps each move on a little, at their own pace.
    fn tick(&mut self) {
        self.world.now += SignedDuration::from_millis(400);
        self.world.host.now = self.world.now;
        for pod in self.pods().into_iter().filter(|pod| pod.role().is_none()) {
            let published = VOLUMES
                .map(|volume| pod_path(&pod.uid, volume))
                .into_iter()
                .find(|path| self.world.is_mounted(path));
            match (pod.is_terminating(), self.world.runs(&pod.uid), published) {
                _ if self.one_in(2) => {}
                (false, false, _) => self.world.start(&pod.uid),
                (false, true, _) => {}
                (true, true, _) => self.world.stop_processes(&pod.uid),
                (true, false, Some(path)) => self.world.unmount(&path),
                (true, false, None) => drop(self.world.cluster.pods.remove(NODE, &pod.uid)),
            }
        }
        for volume in VOLUMES {
            self.unstage_and_detach(volume);
        }
        self.replace_pods();
        self.end_steps();
    }

    fn unstage_and_detach(&mut self, volume: &str) {
        let wanted = self.pods().iter().any(|pod| pod.name.starts_with(volume));
        let mounts = self
            .world
            .host
            .table
            .mounts
            .iter()
            .filter(|mount| mount.device == device_of(volume))
            .count();
        let staging = if self
            .world
            .node()
            .version()
            .is_some_and(|version| version.minor >= 24)
        {
            staging_path(volume)
        } else {
            legacy_path(volume)
        };
        if wanted || self.one_in(2) {
        } else if mounts == 1 && self.world.is_mounted(&staging) {
            self.world.unmount(&staging);
        } else if mounts == 0
            && self
                .pods()
                .iter()
                .all(|pod| !pod.covers.iter().any(|held| held == volume))
        {
            self.world.cluster.attachments.remove(NODE, volume);
        }
    }

    fn replace_pods(&mut self) {
        let fenced = self
            .pods()
            .iter()
            .any(|pod| pod.role() == Some(Role::Fence))
            && self.world.node().labels.contains_key(TOPOLOGY_LABEL);
        for workload in self
            .world
            .cluster
            .workloads
            .all()
            .cloned()
            .collect::<Vec<_>>()
        {
            let exists = self.world.cluster.every_pod().any(|pod| {
                pod.owner
                    .as_ref()
                    .is_some_and(|owner| owner.uid == workload.uid)
            });
            if exists || self.one_in(2) {
            } else if workload.kind != "DaemonSet" {
                let uid = self.world.bind(&workload, "n2");
                let pod = self.world.cluster.pods.remove("n2", &uid).unwrap();
                self.world.cluster.put_pod(Pod {
                    ready: true,
                    ..*pod
                });
            } else if !fenced {
                self.world.bind(&workload, NODE);
            }
        }
    }

    fn end_steps(&mut self) {
        if self.restart_due && self.one_in(3) {
            self.restart_due = false;
            let (now, kubelet) = (self.world.now, self.world.host.kubelet.as_mut().unwrap());
            (kubelet.pid, kubelet.started) = (3, now);
        }
        let restarted = self
            .world
            .host
            .kubelet
            .as_ref()
            .is_some_and(|kubelet| kubelet.pid == 3 && kubelet.started < self.world.now);
        if restarted && self.one_in(3) {
            (self.world.node().heartbeat, self.world.node().kubelet) =
                (Some(self.world.now), Some("v1.24.3".parse().unwrap()));
        }
        let ends = self.one_in(2);
        for (name, entry) in self
            .world
            .host
            .journal
            .steps
            .iter_mut()
            .filter(|(_, entry)| ends && entry.state == StepState::Running)
        {
            entry.state = StepState::Exited(0);
            self.restart_due |= name == "upgrade-restart";
        }
    }

    fn meddle(&mut self) {
        if self.trouble(25) {
            for fence in self
                .pods()
                .iter()
                .filter(|pod| pod.role() == Some(Role::Fence))
            {
                self.world.cluster.pods.remove(NODE, &fence.uid);
            }
        }
        if self.trouble(60) && self.world.node().is_held() {
            self.world.node().labels.remove(TOPOLOGY_LABEL);
        }
        if self.trouble(60) {
            let late = self.world.workload("ReplicaSet", "late", Some("late"));
            self.world.bind(&late, NODE);
        }
        // A pod that the API drops while its container runs on.
        if self.trouble(80)
            && let Some(pod) = self
                .pods()
                .iter()
                .find(|pod| pod.is_terminating() && pod.has_counted_volume())
        {
            self.world.cluster.pods.remove(NODE, &pod.uid);
        }
        // A host process that takes a disk into a namespace of its own.
        if self.trouble(80)
            && self.world.node().is_held()
            && self.world.cluster.attachments.get(NODE, "db").is_some()
        {
            self.world
                .process(Some("holder"), vec![mount(device_of("db"), "/backup")]);
        }
        if self.one_in(20) {
            let known: Vec<String> = self.pods().into_iter().map(|pod| pod.uid).collect();
            let strangers = self
                .world
                .host
                .processes
                .values()
                .filter_map(|process| process.pod.clone())
                .filter(|uid| !known.contains(uid));
            strangers
                .collect::<Vec<_>>()
                .iter()
                .for_each(|uid| self.world.stop_processes(uid));
        }
    }

    fn crash(&mut self) {
        (self.sight, self.recent, self.mirror) =
            (Look::Skipped, Recent::default(), self.world.cluster.clone());
        self.crashes += 1;
    }

    fn look(&mut self) {
        self.sight = if self.trouble(8) {
            Look::Failed("cut off".into())
        } else {
            Look::Seen(Box::new(self.world.host.clone()))
        };
        self.recent.looked = Some(self.world.now);
    }

    fn assert_promise(&self) {
        let (host, cluster) = (&self.world.host, &self.world.cluster);
        let mounted: Vec<_> = host
            .tables()
            .flat_map(|table| &table.mounts)
            .filter(|mount| mount.device != HOST_DISK)
            .collect();
        assert!(mounted.is_empty(), "a step started with {mounted:?}");
        assert_eq!(
            cluster.attachments.of(NODE).count(),
            0,
            "a step started with a volume attached"
        );
        assert!(
            cluster
                .pods_on(NODE)
                .all(|pod| !pod.is_terminating() && !pod.has_counted_volume()),
            "a step started beside a pod"
        );
        assert!(
            cluster.nodes[NODE].cordoned
                && cluster
                    .pods_on(NODE)
                    .any(|pod| pod.role() == Some(Role::Fence)),
            "a step started unfenced"
        );
        assert!(
            cluster.nodes[NODE]
                .record()
                .unwrap()
                .unwrap()
                .change
                .is_some(),
            "a step started unrecorded"
        );
    }

    /// As the API server would: only if the Node is still the one that was seen.
    fn write(
        &mut self,
        record: Option<&Record>,
        change: impl FnOnce(&mut crate::model::node::Node),
    ) -> bool {
        if self.mirror.nodes[NODE] != *self.world.node() {
            return false;
        }
        let node = self.world.node();
        node.annotations = record
            .map(|record| (ANNOTATION.to_owned(), record.to_json()))
            .into_iter()
            .collect();
        change(node);
        self.mirror
            .nodes
            .insert(NODE.into(), self.world.node().clone());
        true
    }

    fn create(&mut self, own: OwnPod) {
        if self.pods().iter().all(|pod| pod.name != own.name) {
            let labels = Labels::from([(ROLE_LABEL.into(), own.role.name().into())]);
            let (owner, created) = (
                Some(Owner {
                    kind: "Node".into(),
                    ..Owner::default()
                }),
                Some(self.world.now),
            );
            let pod = Pod {
                name: own.name,
                uid: self.world.next_uid(),
                labels,
                owner,
                created,
                covers: own.covers,
                node: NODE.into(),
                ..Pod::default()
            };
            self.world.cluster.put_pod(pod);
        }
    }

    /// The journal's claim is atomic, so asking twice starts nothing; but the engine must not ask.
    fn start(&mut self, visit: u32, entry: String) {
        assert!(!self.started.contains(&entry), "{entry} was started twice");
        self.started.push(entry.clone());
        let host = &mut self.world.host;
        host.journal.visit = visit;
        host.journal.steps.insert(
            entry,
            StepEntry {
                state: StepState::Running,
                started: host.now.as_second(),
                boot_id: host.boot_id.clone(),
                log: String::new(),
            },
        );
        self.recent.looked = None;
    }

    /// False if the action failed, so that the rest of its decision is dropped.
    fn perform(&mut self, action: Action) -> bool {
        match action {
            Action::Look => self.look(),
            Action::Recheck => {
                self.look();
                let pods = |cluster: &Cluster| cluster.pods_on(NODE).cloned().collect::<Vec<_>>();
                self.recent.current = self.mirror.nodes == self.world.cluster.nodes
                    && pods(&self.mirror) == pods(&self.world.cluster);
            }
            Action::Hold(record) => {
                return self.write(Some(&record), |node| {
                    (node.cordoned, node.labels) =
                        (true, [(TOPOLOGY_LABEL.into(), node.uid.clone())].into())
                });
            }
            Action::Write(record) => return self.write(Some(&record), |_| {}),
            Action::Uncordon(record) => {
                return self.write(Some(&record), |node| node.cordoned = false);
            }
            Action::Forget(_) => return self.write(None, |node| node.labels.clear()),
            Action::Create(own) => self.create(own),
            Action::Remove(pod) => drop(self.world.cluster.pods.remove(NODE, &pod.uid)),
            Action::Evict(queues) => {
                for eviction in queues.into_iter().flatten() {
                    let Some(pod) = self.world.cluster.pods.get(NODE, &eviction.pod.uid) else {
                        continue;
                    };
                    assert!(
                        !pod.name.starts_with("logs"),
                        "a DaemonSet with no volume was evicted"
                    );
                    let now = self.world.now;
                    self.world.edit(&eviction.pod.uid, |pod| {
                        pod.deleted = pod.deleted.or(Some(now + SignedDuration::from_secs(30)))
                    });
                }
            }
            Action::Mend(mends) => {
                for mend in mends {
                    let Mend::Unmount(path) = mend else { continue };
                    let in_use = self
                        .world
                        .host
                        .processes
                        .values()
                        .filter_map(|process| process.pod.as_ref())
                        .any(|uid| path.as_str().contains(uid));
                    assert!(!in_use, "{path} was unmounted under its container");
                    self.world.unmount(path.as_str());
                }
                self.recent.looked = None;
            }
            Action::Start { visit, stage, step } => self.start(visit, stage.entry(&step.name)),
            Action::Upgrade { visit, step, .. } => {
                self.assert_promise();
                self.start(visit, Stage::Upgrade.entry(&step.name));
            }
            Action::Close { how, .. } => {
                assert_eq!(
                    self.world.node().version().map(|version| version.minor),
                    Some(24),
                    "confirmed before the new kubelet reported"
                );
                (self.world.host.journal.closed, self.recent.looked) = (Some(how), None);
            }
            Action::Announce(_) | Action::Tidy(_) | Action::Wake(_) => {}
            Action::ForceDelete(_) | Action::Retire { .. } | Action::Arm { .. } => {
                panic!("{action:?} was not asked for")
            }
        }
        true
    }

    /// True once the engine is done.
    fn step(&mut self) -> bool {
        // Nothing happens between a recheck and the decision that it is for; that gap is the node's own guard's to cover.
        if !self.recent.current {
            self.tick();
            self.meddle();
            if !self.trouble(3) {
                self.mirror = self.world.cluster.clone();
            }
        }
        let view = NodeView::new(
            &self.mirror,
            &self.mirror.nodes[NODE],
            &self.sight,
            self.world.now,
        );
        self.recent.observe(&view);
        let decision = decide(Goal::Apply, &self.plan, &view, &self.recent);
        self.recent.current = false;
        let idle = decision.actions.is_empty();
        for action in decision.actions {
            if self.trouble(6) {
                self.crash();
                return false;
            }
            if !self.perform(action) {
                return false;
            }
        }
        match decision.then {
            Then::Done(..) => return true,
            // The operator runs apply again.
            Then::Stop(_) => self.crash(),
            Then::Wait(wait) if wait.watch_host && idle => self.look(),
            Then::Wait(_) | Then::Again => {}
        }
        false
    }
}

#[test]
fn the_promise_holds_through_crashes_and_stale_observations() {
    let mut crashes = 0;
    for seed in 0..=255 {
        let cordoned = seed % 4 == 0;
        let mut simulation = Simulation::new([seed; 32], cordoned);
        let finished = (0..3000).any(|tick| {
            simulation.troubled = tick < TROUBLED_TICKS;
            simulation.step()
        });
        assert!(
            finished,
            "seed {seed} never finished: {:#?}",
            simulation.world
        );
        assert_eq!(
            simulation.started,
            [
                "prepare-download",
                "upgrade-install",
                "upgrade-restart",
                "confirm-smoke"
            ],
            "seed {seed}"
        );
        assert!(
            simulation.pods().iter().all(|pod| pod.role().is_none()),
            "seed {seed}"
        );
        let node = simulation.world.node();
        assert_eq!(
            (node.cordoned, node.labels.len(), node.annotations.len()),
            (cordoned, 0, 0),
            "seed {seed}"
        );
        crashes += simulation.crashes;
    }
    assert!(crashes >= 2000, "only {crashes} crash points were tried");
}
