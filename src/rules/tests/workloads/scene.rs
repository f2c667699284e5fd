//! Builds the cluster for a case about one workload.

use super::*;

/// One workload, named `web`, over three nodes.
pub struct Scene {
    pub world: World,
    pub work: Work,
    /// The UID of each pod, in the order of its making.
    pub pods: Vec<String>,
}

impl Scene {
    /// `places` has each pod's node, or `-` for none. A `!` after it makes the pod not ready.
    pub fn new(kind: &str, places: &str) -> Self {
        let mut world = World::new("v1.34.3");
        let third = world.cluster.nodes["n2"].clone();
        world.cluster.nodes.insert("n3".into(), third);
        for (name, node) in &mut world.cluster.nodes {
            node.name.clone_from(name);
            node.labels = [("host".into(), name.clone()), ("zone".into(), "a".into())].into();
            node.allocatable.cpu = 1000;
        }
        let set = if kind == "Deployment" {
            let first = world.deploy("web", None);
            world.cluster.pods.remove(NODE, &first);
            world
                .cluster
                .workloads
                .get("ReplicaSet", "uid-web")
                .unwrap()
                .clone()
        } else {
            world.workload(kind, "web", None)
        };
        if !["Deployment", "StatefulSet", "DaemonSet"].contains(&kind) {
            world.cluster.workloads.remove(kind, "uid-web");
        }
        let mut scene = Self {
            world,
            work: Work::default(),
            pods: Vec::new(),
        };
        for place in places.split(' ') {
            let uid = scene.world.bind(&set, place.trim_matches(['!', '-']));
            scene.pods.push(uid);
            let since = scene.world.now - SignedDuration::from_secs(30);
            scene.pod(scene.pods.len() - 1, |pod| {
                (pod.phase, pod.running, pod.ready_since) = (PodPhase::Running, true, Some(since));
                pod.ready = !place.contains(['!', '-']);
            });
        }
        let desired = scene.pods.len() as u32;
        scene.workload(|workload| workload.desired = desired);
        scene
    }

    pub fn pod(&mut self, index: usize, change: impl FnOnce(&mut Pod)) {
        let cluster = &mut self.world.cluster;
        let mut pod = cluster
            .every_pod()
            .find(|pod| pod.uid == self.pods[index])
            .unwrap()
            .clone();
        cluster.pods.remove(&pod.node, &pod.uid);
        change(&mut pod);
        cluster.put_pod(pod);
    }

    pub fn each_pod(&mut self, change: impl Fn(&mut Pod)) {
        (0..self.pods.len()).for_each(|index| self.pod(index, &change));
    }

    pub fn workload(&mut self, change: impl Fn(&mut Workload)) {
        let workloads = &mut self.world.cluster.workloads;
        for mut workload in workloads
            .all()
            .filter(|own| own.name == "web")
            .cloned()
            .collect::<Vec<_>>()
        {
            change(&mut workload);
            workloads.insert(&workload.kind.clone(), &workload.uid.clone(), workload);
        }
    }

    /// `drain` has held the node for a minute. The workload had `members` pods then, `here` of them on it.
    pub fn hold(&mut self, name: &str, members: u32, here: u32) {
        let owner = self
            .world
            .cluster
            .every_pod()
            .next()
            .and_then(|pod| pod.owner.clone())
            .unwrap();
        let node = self.world.cluster.nodes.get_mut(name).unwrap();
        (node.cordoned, node.record.own_cordon) = (true, true);
        node.record.state = NodeState::Draining(DrainPhase::Evict);
        node.record.since = self.world.now - SignedDuration::from_mins(1);
        node.record.evicted = vec![Evicted {
            owner: owner.object("default"),
            uid: owner.uid,
            ready: members,
            members,
            here,
        }];
    }

    pub fn budget(&mut self, selector: &str, allowed: i32) {
        let pods = self.pods.len() as i32;
        self.world.cluster.put_budget(Budget {
            namespace: "default".into(),
            name: "web".into(),
            selector: selector.parse().ok(),
            current: true,
            allowed,
            expected: pods,
            healthy: pods,
            desired_healthy: pods - allowed,
            ..Budget::default()
        });
    }

    pub fn edit_budget(&mut self, change: impl FnOnce(&mut Budget)) {
        let mut budget = self.world.cluster.budgets.all().next().unwrap().clone();
        change(&mut budget);
        self.world.cluster.put_budget(budget);
    }

    /// Gives some of the pods to another controller.
    pub fn hand_over(&mut self, pods: std::ops::Range<usize>, kind: &str, uid: &str) {
        let owner = Owner {
            kind: kind.into(),
            name: "other".into(),
            uid: uid.into(),
        };
        pods.for_each(|index| self.pod(index, |pod| pod.owner = Some(owner.clone())));
    }

    pub fn separate(&mut self, key: &str, max_skew: Option<u32>) {
        let selector = "app=web".parse().unwrap();
        let separation = Separation {
            topology_key: key.into(),
            selector,
            max_skew,
            ..Separation::default()
        };
        self.each_pod(|pod| pod.placement.separations.push(separation.clone()));
    }

    pub fn claim(&mut self, is_for_one_node: bool) {
        let volumes = self
            .world
            .workload("StatefulSet", "other", Some("data"))
            .template
            .volumes;
        self.world
            .cluster
            .volumes
            .get_mut("data")
            .unwrap()
            .single_node = is_for_one_node;
        self.each_pod(|pod| pod.volumes.clone_from(&volumes));
    }

    pub fn waive(&mut self, rule: Rule, object: &str) {
        self.work.accept.push(Waiver {
            rule,
            object: Some(object.into()),
            reason: String::new(),
        });
    }

    pub fn admission(&mut self, replacement: Option<&str>, surge: Option<&str>) {
        let answer = DryRun {
            replacement: replacement.map(String::from),
            surge: surge.map(String::from),
            ..DryRun::default()
        };
        self.world
            .cluster
            .admission
            .dry_runs
            .insert("uid-web".into(), answer);
    }

    pub fn webhook(&mut self, admits_itself: bool, guards_nodes: bool) {
        self.world.cluster.admission.webhooks.push(Webhook {
            name: "policy".into(),
            namespace: "default".into(),
            backends: "app=web".parse().unwrap(),
            own_pods: admits_itself.then(Selector::default),
            guards_nodes,
        });
    }

    pub fn on_first_node(&self) -> Vec<&Pod> {
        self.world
            .cluster
            .pods_on(NODE)
            .filter(|pod| pod.is_live())
            .collect()
    }

    /// The verdict on each pod of the first node, in one pass of its drain.
    pub fn verdicts(&self) -> String {
        let workloads = Workloads::new(&self.world.cluster, &self.work, self.world.now);
        let mut going = Going::default();
        let verdicts =
            self.on_first_node()
                .into_iter()
                .map(|pod| match workloads.judge(pod, &going, false) {
                    Verdict::Evict(_) => {
                        going.add(&workloads, pod);
                        "evict".into()
                    }
                    Verdict::Surge => "surge".into(),
                    Verdict::Wait(hold) => format!("{hold:?}").to_lowercase(),
                    Verdict::Refuse(loss) => loss.rule().to_string(),
                });
        verdicts.collect::<Vec<_>>().join(" ")
    }
}
