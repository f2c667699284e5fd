//! Volumes that an undrained change has stranded: reproduced, named by `scan`, and ended by `repair` or `apply`.

use unmoor_lab::damage::{LEGACY_STAGING, REFUSAL, staging_mounts};
use unmoor_lab::prelude::*;

use crate::harm::{
    ROOT, assert_rbd_mounted, assert_scans_clean, assert_signed, brief, csi_directory, exists,
    names, only_pod, paths_of, repair, scan, sign,
};

pub fn scenarios() -> Vec<Scenario> {
    scenarios![are_mended_by_repair_and_by_apply]
}

const MIGRATE: &str = "CSIMigrationRBD=true";

/// Workloads and their disks are named `KIND-NODE`. An `agent` is a DaemonSet; the others are StatefulSets.
fn are_mended_by_repair_and_by_apply() {
    let cluster = ClusterSpec::new("1.24.3")
        .gates(MIGRATE)
        .nodes(3, "1.23.6")
        .start();
    let [repaired, restarted, at_target] = ["n1", "n2", "n3"].map(|name| cluster.node(name));
    let older = [
        "agent-n1",
        "legacy-n1",
        "rbd-n1",
        "agent-n2",
        "agent-n3",
        "rbd-n3",
    ];
    deploy(&cluster, &older);
    let bystander = Workload::deployment("bystander", 1).only_on("n1");
    cluster.deploy(&[&bystander]);
    std::thread::scope(|scope| {
        for node in [&repaired, &restarted, &at_target] {
            scope.spawn(move || node.set_kubelet("1.24.3", MIGRATE));
        }
    });
    older
        .iter()
        .for_each(|app| wait_until_mounted_twice(&cluster, app));
    let newer = ["corrupt-n1", "missing-n1", "corrupt-n2"];
    deploy(&cluster, &newer);
    newer
        .iter()
        .for_each(|app| spoil_volume_data(&cluster, app));

    let stuck = strand(&repaired);
    scan_names_each(&repaired, &stuck);
    a_dry_run_changes_nothing(&repaired);
    repair_ends_it(&repaired, &stuck);
    apply_completes(&restarted, &at_target);

    cluster.truth().assert_harmless();
    cluster.assert_nothing_left();
    older
        .iter()
        .chain(&newer)
        .filter(|app| **app != "legacy-n1")
        .for_each(|app| assert_signed(&cluster, app));
    assert_rbd_mounted(&repaired, "rbd-n1", true);
    assert_rbd_mounted(&at_target, "rbd-n3", true);
    for node in cluster.nodes() {
        assert_eq!(
            staging_mounts(&node, &format!("agent-{}", node.name)).len(),
            1
        );
        assert_eq!(
            node.sh(&format!("ls -A {LEGACY_STAGING} 2>/dev/null || :")),
            "",
            "on {}",
            node.name
        );
        assert!(!node.is_cordoned());
    }
}

fn deploy(cluster: &Cluster, apps: &[&str]) {
    let mut workloads = Vec::new();
    for app in apps {
        let (kind, node) = app.split_once('-').expect("it is KIND-NODE");
        let volume = if kind == "rbd" {
            Volume::in_tree_rbd(app)
        } else {
            Volume::disk(app)
        };
        let workload = if kind == "agent" {
            Workload::daemon_set(app)
        } else {
            Workload::stateful_set(app, 1)
        };
        cluster.apply(&[&volume]);
        workloads.push(brief(workload).mounts(&volume).only_on(node));
    }
    cluster.deploy(
        &workloads
            .iter()
            .map(|workload| workload as &dyn Manifest)
            .collect::<Vec<_>>(),
    );
    apps.iter().for_each(|app| sign(cluster, app));
}

fn wait_until_mounted_twice(cluster: &Cluster, app: &str) {
    let pod = only_pod(cluster, app);
    let node = cluster.node(&pod.node);
    // Unless the pod changes, the controller manager takes up to three minutes to attach its disk by the new name.
    cluster.patch(
        "Pod",
        &pod.name,
        &json!({"metadata": {"annotations": {"lab.test/touched": "once"}}}),
    );
    wait_until(
        &format!("{app} to be mounted the old way and the new"),
        || {
            let has = |part| paths_of(&node, app).iter().any(|path| path.contains(part));
            staging_mounts(&node, app).len() == 2
                || (has("kubernetes.io~rbd") && has("kubernetes.io~csi"))
        },
    );
}

fn spoil_volume_data(cluster: &Cluster, app: &str) {
    let pod = only_pod(cluster, app);
    let spoil = if app.starts_with("missing") {
        "rm"
    } else {
        ": >"
    };
    cluster.node(&pod.node).sh(&format!(
        "{spoil} {}/vol_data.json",
        csi_directory(&pod, app)
    ));
}

/// Deletes the pods, sees the kubelet fail to let go, and gives those that stay Terminating.
fn strand(node: &Node) -> [Pod; 3] {
    let cluster = node.cluster();
    let stuck = ["rbd-n1", "corrupt-n1", "missing-n1"].map(|app| only_pod(cluster, app));
    stuck
        .iter()
        .for_each(|pod| cluster.delete("Pod", &pod.full_name()));
    cluster.undeploy(&[&Workload::stateful_set("legacy-n1", 1)]);
    wait_until("the kubelet to fail", || {
        let log = node.kubelet_log();
        let cannot_read = |pod: &Pod| {
            log.lines()
                .any(|line| line.contains("NewUnmounter failed") && line.contains(&pod.uid))
        };
        log.contains(REFUSAL) && stuck[1..].iter().all(cannot_read)
    });
    cluster.clear_records();
    stuck
}

fn scan_names_each(node: &Node, [rbd, corrupt, missing]: &[Pod; 3]) {
    let report = scan(node).exits(1);
    for disk in ["legacy-n1", "agent-n1"] {
        let path = format!("{LEGACY_STAGING}/{disk}/globalmount");
        names(
            &report,
            "blocker",
            "legacy-staging-path",
            &[&path, "unmoor repair n1"],
        );
    }
    for path in [
        format!("{}/volumes/kubernetes.io~rbd/rbd-n1", rbd.uid),
        "kubernetes.io/rbd/mounts/".to_owned(),
    ] {
        names(
            &report,
            "blocker",
            "pre-migration-mount",
            &[&path, "pv/rbd-n1", "unmoor repair n1"],
        );
    }
    for pod in [corrupt, missing] {
        names(
            &report,
            "blocker",
            "volume-data-unreadable",
            &[&pod.name, &pod.uid, "unmoor repair n1"],
        );
    }
    names(&report, "warning", "force-detach-risk", &["pv/legacy-n1"]);
}

fn a_dry_run_changes_nothing(node: &Node) {
    let cluster = node.cluster();
    // The kubelet takes down the CSI side of the migrated volume by itself.
    let state = || {
        let mut mounts = node.mounts();
        mounts.retain(|mount| {
            mount.path.starts_with(ROOT) && (mount.disk != "rbd-n1" || !mount.path.contains("csi"))
        });
        let files = format!(
            "{LEGACY_STAGING} {ROOT}/pods/*/volumes/*csi/corrupt-n1 {ROOT}/pods/*/volumes/*csi/missing-n1"
        );
        (
            mounts,
            node.sh(&format!("find {files} -printf '%p %s %T@\\n'")),
        )
    };
    let before = state();
    let preview = cluster
        .unmoor_via(Via::Ssh, &["repair", "n1", "--dry-run"])
        .exits_one_of(&[0, 1]);
    let preview = preview.says(&format!("unmount {LEGACY_STAGING}/legacy-n1/globalmount"));
    preview
        .says("corrupt-n1/vol_data.json")
        .says(&only_pod(cluster, "agent-n1").name);
    assert_eq!(state(), before);
    cluster.assert_untouched();
}

fn repair_ends_it(node: &Node, stuck: &[Pod]) {
    let cluster = node.cluster();
    let (agent, bystander) = (
        only_pod(cluster, "agent-n1"),
        only_pod(cluster, "bystander"),
    );
    let still_stuck = stuck.iter().all(|pod| exists(cluster, pod))
        && node.attachments().contains(&"legacy-n1".into());
    assert!(still_stuck, "the damage ended by itself");

    repair(node, &["--yes"]).exits(0).finds("mended");

    assert!(
        !stuck.iter().any(|pod| exists(cluster, pod)),
        "{stuck:?} are not all gone"
    );
    assert!(!node.has_mounted("legacy-n1") && !node.attachments().contains(&"legacy-n1".into()));
    assert!(
        !exists(cluster, &agent),
        "a mount in use was not moved by evicting its pod"
    );
    assert!(
        exists(cluster, &bystander),
        "a pod with no damage was evicted"
    );
    let changes = cluster.unmoor_changes();
    assert!(
        !changes.iter().any(
            |change| change.verb == "delete" && stuck.iter().any(|pod| pod.name == change.name)
        )
    );
    assert!(cluster.truth().kubelet_starts("n1").is_empty());
    cluster.wait_ready("DaemonSet", "agent-n1");
    ["rbd-n1", "corrupt-n1", "missing-n1"]
        .iter()
        .for_each(|app| assert_signed(cluster, app));
    assert_scans_clean(node);
}

fn apply_completes(restarted: &Node, at_target: &Node) {
    let cluster = restarted.cluster();
    let apply = |plan: Plan| {
        cluster
            .unmoor(&["apply", "-f", &plan.write(), "--yes", "-o", "json"])
            .exits(0)
    };

    apply(Plan::new(cluster, "restart", Via::Pod).nodes(&["n2"]).step(
        "upgrade",
        "go",
        "restart-kubelet",
    ));
    assert_eq!(
        cluster.truth().versions_started(&restarted.name),
        ["1.24.3"]
    );

    let report = apply(Plan::upgrade(cluster, "1.24.3", Via::Ssh).nodes(&["n3"]));
    names(&report, "note", "volume-migrated", &["pv/rbd-n3"]);
    assert!(
        cluster.truth().kubelet_starts(&at_target.name).is_empty(),
        "a node at its target ran the steps"
    );
}
