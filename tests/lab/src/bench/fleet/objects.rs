//! One of each object of a healthy fleet, as its controllers and kubelets would have left it.

use serde_json::{Value, json};

use super::{AGENTS, Copies, DATABASE_REPLICAS, POOL_SIZE, TEAM_SIZE, WEB_REPLICAS};
use crate::bench::OLD;
use crate::bench::stencil::{APP, NODE, POOL, REPLICA, TEAM};

const DRIVER: &str = "disk.example.com";
const IMAGE: &str = "registry.example.com/shop/app:1.42.0";
const THEN: &str = "2025-01-01T00:00:00Z";

/// Pods come last, so that the API server's cache of them shows when all has arrived.
pub fn all() -> Vec<(Value, Copies)> {
    let team = format!("team-{TEAM}");
    let web = workload("ReplicaSet", &team, &format!("web-{APP}"), WEB_REPLICAS);
    let database = workload(
        "StatefulSet",
        &team,
        &format!("db-{APP}"),
        DATABASE_REPLICAS,
    );
    let agents: Vec<_> = (0..AGENTS)
        .map(|number| daemon_set(&format!("agent{number}-{POOL}")))
        .collect();
    let account =
        json!({"kind": "ServiceAccount", "metadata": {"namespace": team, "name": "default"}});
    let mut objects = vec![
        (
            json!({"kind": "Namespace", "metadata": {"name": team}}),
            Copies::Every(TEAM_SIZE),
        ),
        (account, Copies::Every(TEAM_SIZE)),
    ];
    let each_node = [
        node(),
        csi_node(),
        budget(&web),
        budget(&database),
        web.clone(),
        database.clone(),
    ];
    objects.extend(each_node.map(|object| (object, Copies::Every(1))));
    objects.extend(
        agents
            .iter()
            .map(|agent| (agent.clone(), Copies::Every(POOL_SIZE))),
    );

    let mut pods: Vec<_> = agents
        .iter()
        .map(|agent| (pod(agent, NODE), Copies::Every(1)))
        .collect();
    for ordinal in 0..DATABASE_REPLICAS {
        let (claim, copies) = (format!("data-db-{APP}-{ordinal}"), || {
            Copies::Replicas(ordinal..ordinal + 1)
        });
        objects.extend(storage(&team, &claim, ordinal).map(|object| (object, copies())));
        let mut pod = pod(&database, &ordinal.to_string());
        pod["spec"]["volumes"] =
            json!([{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]);
        pod["spec"]["containers"][0]["volumeMounts"] =
            json!([{"name": "data", "mountPath": "/data"}]);
        pods.push((pod, copies()));
    }
    pods.push((pod(&web, REPLICA), Copies::Replicas(0..WEB_REPLICAS)));
    objects.extend(pods);

    for (index, (object, _)) in objects.iter_mut().enumerate() {
        if object["metadata"]["uid"].is_null() {
            object["metadata"]["uid"] = format!("{index:08}-0000-4000-8000-{REPLICA}{NODE}").into();
        }
    }
    objects
}

/// The same for a copy and for the objects that refer to it, as long as `name` ends in a placeholder.
fn uid(name: &str) -> String {
    format!(
        "{:0>8}-0000-4000-9000-000000{}",
        name.split('-').next().unwrap_or_default(),
        &name[name.len() - 6..]
    )
}

fn volume_name(ordinal: usize) -> String {
    format!("pv{ordinal}-{NODE}")
}

fn node() -> Value {
    let name = format!("node-{NODE}");
    let volumes = (0..DATABASE_REPLICAS)
        .map(|ordinal| format!("kubernetes.io/csi/{DRIVER}^{}", volume_name(ordinal)));
    let condition = |(kind, status)| json!({"type": kind, "status": status, "reason": "Kubelet", "lastHeartbeatTime": THEN, "lastTransitionTime": THEN});
    let states = [
        ("MemoryPressure", "False"),
        ("DiskPressure", "False"),
        ("PIDPressure", "False"),
        ("Ready", "True"),
    ];
    let room = json!({"cpu": "16", "memory": "64Gi", "pods": "110"});
    json!({
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "pool": format!("pool-{POOL}")},
            "annotations": {"volumes.kubernetes.io/controller-managed-attach-detach": "true"},
        },
        "status": {
            "capacity": room,
            "allocatable": room,
            "conditions": states.map(condition),
            "addresses": [{"type": "Hostname", "address": name}],
            "nodeInfo": {
                "kubeletVersion": format!("v{OLD}"),
                "operatingSystem": "linux",
                "architecture": "amd64",
                "containerRuntimeVersion": "containerd://2.1.4",
                "machineID": format!("{NODE:0>32}"),
                "bootID": uid(&name),
            },
            "volumesInUse": volumes.clone().collect::<Vec<_>>(),
            "volumesAttached": volumes.map(|name| json!({"name": name, "devicePath": ""})).collect::<Vec<_>>(),
        },
    })
}

fn csi_node() -> Value {
    let name = format!("node-{NODE}");
    json!({"kind": "CSINode", "metadata": {"name": name}, "spec": {"drivers": [{"name": DRIVER, "nodeID": name}]}})
}

fn workload(kind: &str, namespace: &str, name: &str, replicas: usize) -> Value {
    let container = json!({"name": "app", "image": IMAGE, "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}}});
    let template =
        json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}});
    json!({
        "kind": kind,
        "metadata": {"namespace": namespace, "name": name, "uid": uid(name)},
        "spec": {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template},
        "status": {"observedGeneration": 1, "replicas": replicas, "readyReplicas": replicas, "availableReplicas": replicas},
    })
}

fn daemon_set(name: &str) -> Value {
    let mut set = workload("DaemonSet", "kube-system", name, POOL_SIZE);
    set["spec"]["template"]["spec"]["nodeSelector"] = json!({"pool": format!("pool-{POOL}")});
    set["status"] = json!({
        "observedGeneration": 1,
        "desiredNumberScheduled": POOL_SIZE,
        "currentNumberScheduled": POOL_SIZE,
        "numberReady": POOL_SIZE,
    });
    set
}

fn budget(workload: &Value) -> Value {
    let (metadata, replicas) = (
        &workload["metadata"],
        workload["spec"]["replicas"].as_u64().unwrap_or_default(),
    );
    json!({
        "kind": "PodDisruptionBudget",
        "metadata": {"namespace": metadata["namespace"], "name": metadata["name"]},
        "spec": {"maxUnavailable": 1, "selector": workload["spec"]["selector"]},
        "status": {
            "observedGeneration": 1,
            "disruptionsAllowed": 1,
            "expectedPods": replicas,
            "currentHealthy": replicas,
            "desiredHealthy": replicas - 1,
        },
    })
}

fn storage(namespace: &str, claim: &str, ordinal: usize) -> [Value; 3] {
    let (volume, size, modes) = (
        volume_name(ordinal),
        json!({"storage": "10Gi"}),
        ["ReadWriteOnce"],
    );
    let claim = json!({"namespace": namespace, "name": claim, "uid": uid(&volume)});
    let source = json!({"driver": DRIVER, "volumeHandle": volume, "fsType": "ext4"});
    [
        json!({
            "kind": "PersistentVolume",
            "metadata": {"name": volume},
            "spec": {"accessModes": modes, "capacity": size, "claimRef": claim, "csi": source},
            "status": {"phase": "Bound"},
        }),
        json!({
            "kind": "PersistentVolumeClaim",
            "metadata": claim,
            "spec": {"accessModes": modes, "resources": {"requests": size}, "volumeName": volume},
            "status": {"phase": "Bound", "accessModes": modes, "capacity": size},
        }),
        json!({
            "kind": "VolumeAttachment",
            "metadata": {"name": format!("csi-{volume}")},
            "spec": {"attacher": DRIVER, "nodeName": format!("node-{NODE}"), "source": {"persistentVolumeName": volume}},
            "status": {"attached": true},
        }),
    ]
}

fn pod(owner: &Value, suffix: &str) -> Value {
    let (metadata, template) = (&owner["metadata"], &owner["spec"]["template"]);
    let reference = json!({
        "apiVersion": "apps/v1", "kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"], "controller": true,
    });
    let mut spec = template["spec"].clone();
    spec["nodeName"] = format!("node-{NODE}").into();
    let condition = |kind| json!({"type": kind, "status": "True", "lastTransitionTime": THEN});
    let container = json!({
        "name": "app",
        "image": IMAGE,
        "imageID": format!("{IMAGE}@sha256:{APP:0>64}"),
        "containerID": format!("containerd://{NODE}{REPLICA:0>58}"),
        "ready": true,
        "started": true,
        "state": {"running": {"startedAt": THEN}},
    });
    json!({
        "kind": "Pod",
        "metadata": {
            "namespace": metadata["namespace"],
            "name": format!("{}-{suffix}", crate::api::text(metadata, "/name")),
            "labels": template["metadata"]["labels"],
            "ownerReferences": [reference],
        },
        "spec": spec,
        "status": {
            "phase": "Running",
            "startTime": THEN,
            "hostIP": "198.18.0.11",
            "podIP": "198.19.1.2",
            "conditions": (["Initialized", "Ready", "ContainersReady", "PodScheduled"].map(condition)),
            "containerStatuses": [container],
        },
    })
}
