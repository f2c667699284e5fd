//! A cluster with one of each hazard that the API can show.
//!
//! Its nodes have no kubelet, so the scenario writes their status and that of their pods. The scheduler and the
//! controllers are real.

use unmoor_lab::api::items;
use unmoor_lab::prelude::*;
use unmoor_lab::wait::OrFail;

const DRIVER: &str = "disks.example.com";

pub fn hazards(cluster: &Cluster) {
    // A workload lands on the newest node, since the earlier ones are cordoned until the end.
    let nodes = [
        ("busy", troubled_pods as fn(&Cluster)),
        ("in-tree", in_tree_volumes),
        ("tied", tied_pods),
    ];
    for (node, fill) in nodes {
        add_node(cluster, node, json!({}));
        fill(cluster);
        cluster.node(node).set_cordoned(true);
    }
    for (node, _) in nodes {
        cluster.node(node).set_cordoned(false);
    }
    add_node(cluster, "healthy", json!({}));
    add_node(
        cluster,
        "docker",
        json!({"containerRuntimeVersion": "docker://20.10.7"}),
    );
    add_node(
        cluster,
        "old-runtime",
        json!({"containerRuntimeVersion": "containerd://1.5.9"}),
    );
    add_node(cluster, "windows", json!({"operatingSystem": "windows"}));
    add_node(cluster, "down", json!({}));
    set_status(
        cluster,
        "Node",
        "down",
        json!({"conditions": [{"type": "Ready", "status": "False"}]}),
    );
    bad_attachments(cluster);
    for budget in ["strict", "degraded", "twice", "roomy"] {
        await_one_healthy_pod(cluster, budget);
    }
    // Last, since the controller answers a change to a pod by updating only one of its budgets, at random.
    cluster.apply(&[&Budget::max_unavailable("twice", 1).named("twice-again")]);
    await_one_healthy_pod(cluster, "twice-again");
}

fn await_one_healthy_pod(cluster: &Cluster, budget: &str) {
    wait_until(&format!("budget {budget} to count its pods"), || {
        cluster.get("PodDisruptionBudget", budget)["status"]["currentHealthy"] == 1
    });
}

fn troubled_pods(cluster: &Cluster) {
    let (orphaned, backing) = (
        csi_volume("orphaned", "absent.example.com"),
        csi_volume("backing", DRIVER),
    );
    let nfs = json!({"nfs": {"server": "nfs.example.com", "path": "/"}});
    let self_scheduled = Workload::daemon_set("self-scheduled")
        .mounts_source(nfs.clone())
        .only_on("busy");
    let mirror =
        json!({"annotations": {"kubernetes.io/config.mirror": "0123456789abcdef0123456789abcdef"}});
    let defaults_of_1_23 =
        "kubernetes.io/aws-ebs,kubernetes.io/azure-disk,kubernetes.io/cinder,kubernetes.io/gce-pd";
    let migrated = json!({"storage.alpha.kubernetes.io/migrated-plugins": defaults_of_1_23});
    let drivers = json!([{"name": DRIVER, "nodeID": "busy"}]);
    cluster.apply(&[
        &json!({"kind": "CSINode", "metadata": {"name": "busy", "annotations": migrated}, "spec": {"drivers": drivers}}),
        &orphaned,
        &backing,
        &self_scheduled.pod_spec(json!({"schedulerName": "other"})),
        &Budget::min_available("strict", 1),
        &Budget::max_unavailable("degraded", 1),
        &Budget::max_unavailable("roomy", 1),
        &Budget::max_unavailable("twice", 1),
    ]);
    let single = |name| Workload::stateful_set(name, 1);
    run(
        cluster,
        &[
            single("strict"),
            single("roomy"),
            single("twice"),
            Workload::stateful_set("degraded", 2),
            Workload::pod("bare"),
            single("scratch").mounts_source(json!({"emptyDir": {}})),
            single("driverless").mounts(&orphaned),
            single("store").mounts(&backing),
            Workload::pod("static")
                .mounts_source(nfs)
                .pod_metadata(mirror)
                .pod_spec(json!({"nodeName": "busy"})),
        ],
    );
    set_status(
        cluster,
        "Pod",
        "degraded-1",
        json!({"conditions": [{"type": "Ready", "status": "False"}]}),
    );
}

fn in_tree_volumes(cluster: &Cluster) {
    let gluster = Volume::with_source(
        "gluster",
        json!({"glusterfs": {"endpoints": "gluster", "path": "data"}}),
    );
    let rbd = Volume::in_tree_rbd("rbd");
    cluster.apply(&[&gluster, &rbd]);
    run(
        cluster,
        &[Workload::stateful_set("files", 1)
            .mounts(&gluster)
            .mounts(&rbd)],
    );
}

fn tied_pods(cluster: &Cluster) {
    let here = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": ["tied"]});
    let affinity = json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}});
    let local = Volume::with_source(
        "local",
        json!({"local": {"path": "/mnt/ssd"}, "nodeAffinity": affinity}),
    );
    cluster.apply(&[&local]);
    let (cache, picky) = (
        Workload::stateful_set("cache", 1),
        Workload::stateful_set("picky", 1),
    );
    run(cluster, &[cache.mounts(&local), picky.only_on("tied")]);
}

fn bad_attachments(cluster: &Cluster) {
    let attachment = |volume: &str, node: &str| {
        json!({
            "kind": "VolumeAttachment",
            "metadata": {"name": format!("{volume}-{node}"), "finalizers": ["example.com/attacher"]},
            "spec": {"attacher": DRIVER, "nodeName": node, "source": {"persistentVolumeName": volume}},
        })
    };
    cluster.apply(&[
        &csi_volume("doubled", DRIVER),
        &attachment("doubled", "busy"),
        &attachment("doubled", "down"),
    ]);
    cluster.apply(&[&csi_volume("stuck", DRIVER), &attachment("stuck", "busy")]);
    let failure = json!({"attached": true, "detachError": {"message": "the array is offline"}});
    set_status(cluster, "VolumeAttachment", "stuck-busy", failure);
    cluster.delete("VolumeAttachment", "stuck-busy");
}

/// A control-plane node whose controller manager shows its gates, as kubeadm's does.
pub fn controller_manager(cluster: &Cluster, gates: &str) {
    add_node(cluster, "master", json!({"kubeletVersion": "v1.24.3"}));
    cluster.patch(
        "Node",
        "master",
        &json!({"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}}),
    );
    let command = json!([
        "kube-controller-manager",
        format!("--feature-gates={gates}")
    ]);
    let pod = Workload::pod("manager")
        .container(json!({"name": "kube-controller-manager", "command": command}));
    run(cluster, &[pod.pod_spec(json!({"nodeName": "master"}))]);
}

/// Gives a user the roles named `unmoor-gate` in `unmoor print rbac`, and no other.
pub fn bind_gate_role(cluster: &Cluster, user: &str) {
    let roles = cluster.write_file(
        "roles.yaml",
        &cluster.unmoor(&["print", "rbac"]).exits(0).stdout,
    );
    cluster.kubectl(&["create", "-f", &roles]);
    for kind in ["ClusterRole", "Role"] {
        cluster.apply(&[&json!({
            "kind": format!("{kind}Binding"),
            "metadata": {"name": user, "namespace": (kind == "Role").then_some("kube-system")},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": "unmoor-gate"},
            "subjects": [{"apiGroup": "rbac.authorization.k8s.io", "kind": "User", "name": user}],
        })]);
    }
    cluster.kubectl(&["auth", "can-i", "list", "nodes", "--as", user]);
}

fn csi_volume(name: &str, driver: &str) -> Volume {
    Volume::with_source(
        name,
        json!({"csi": {"driver": driver, "volumeHandle": name}}),
    )
}

fn add_node(cluster: &Cluster, name: &str, node_info: Value) {
    let labels = json!({"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"});
    cluster.apply(&[&json!({"kind": "Node", "metadata": {"name": name, "labels": labels}})]);
    let room = json!({"cpu": "8", "memory": "8Gi", "pods": "110"});
    let usual = json!({"kubeletVersion": "v1.23.6", "operatingSystem": "linux", "containerRuntimeVersion": "containerd://1.7.0"});
    set_status(
        cluster,
        "Node",
        name,
        json!({"capacity": room, "allocatable": room, "nodeInfo": usual}),
    );
    set_status(
        cluster,
        "Node",
        name,
        json!({"nodeInfo": node_info, "conditions": [{"type": "Ready", "status": "True"}]}),
    );
    wait_until(&format!("node {name} to take pods"), || {
        items(&cluster.get("Node", name), "/spec/taints").is_empty()
    });
}

/// Applies workloads, and reports their pods ready once they are bound.
fn run(cluster: &Cluster, workloads: &[Workload]) {
    workloads
        .iter()
        .for_each(|workload| cluster.apply(&[workload]));
    for workload in workloads {
        let replicas = workload.object()["spec"]["replicas"].as_u64().unwrap_or(1);
        let pods = wait_for(
            &format!("the pods of {} to be bound", workload.name()),
            || {
                let pods = cluster.pods(workload.name());
                (pods.len() as u64 == replicas && pods.iter().all(|pod| !pod.node.is_empty()))
                    .then_some(pods)
            },
        );
        let container =
            json!({"name": "app", "image": IMAGE, "imageID": "", "state": {"running": {}}});
        let ready = json!([{"type": "Ready", "status": "True"}]);
        for pod in pods {
            let status =
                json!({"phase": "Running", "conditions": ready, "containerStatuses": [container]});
            set_status(cluster, "Pod", &pod.name, status);
        }
    }
}

fn set_status(cluster: &Cluster, kind: &str, name: &str, status: Value) {
    cluster
        .api()
        .merge_patch(
            &format!("{}/status", cluster.path(kind, name)),
            &json!({"status": status}),
        )
        .or_fail();
}
