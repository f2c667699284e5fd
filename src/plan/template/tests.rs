//! Each template loads as a plan that fits its cluster.

use proptest::prelude::*;

use super::*;
use crate::model::pod::Pod;
use crate::plan::expression::Expression;
use crate::plan::load;
use crate::upstream::operators::OPERATORS;
use crate::view::control_plane::apparent_installer;

fn cluster(nodes: &[(&str, &str)]) -> Cluster {
    let mut cluster = Cluster {
        uid: "1234".into(),
        server: "1.30.4".parse().unwrap(),
        ..Cluster::default()
    };
    for (index, (version, os_image)) in nodes.iter().enumerate() {
        let label = if index == 0 {
            "node-role.kubernetes.io/control-plane"
        } else {
            "pool"
        };
        let node = Node {
            name: format!("n{index}"),
            labels: [(label.into(), "general".into())].into(),
            kubelet: version.parse().ok(),
            os_image: (*os_image).into(),
            ..Node::default()
        };
        cluster.nodes.insert(node.name.clone(), node);
    }
    cluster.put_pod(Pod {
        node: "n0".into(),
        feature_gates: Some(String::new()),
        ..Pod::default()
    });
    cluster
}

fn for_cluster(cluster: &Cluster, to: Option<&Build>) -> Result<String, Failure> {
    super::for_cluster(cluster, apparent_installer(cluster), to, &[])
}

#[test]
fn the_plan_fits_the_distribution() {
    use Installer::*;
    for (nodes, target, installer) in [
        (
            &[("1.30.4", "Ubuntu 24.04"), ("1.29.1", "Rocky Linux 9.4")][..],
            "v1.30.4",
            Some(Kubeadm),
        ),
        (
            &[("1.30.4+k3s1", "Ubuntu"), ("1.29.1+k3s2", "SLES")],
            "v1.30.4+k3s1",
            Some(K3s),
        ),
        (&[("1.29.4+rke2r2", "SLES")], "v1.30.4+rke2r1", Some(Rke2)),
        (&[("1.29.1", "Talos (v1.7.0)")], "v1.30.4", None),
        (&[("1.29.1-gke.7", "Ubuntu")], "v1.30.4", None),
        (&[], "v1.30.4", None),
    ] {
        let text = for_cluster(&cluster(nodes), None).unwrap();
        let work = load("init", text.as_bytes()).unwrap().work;
        assert_eq!(work.target.kubelet_version.unwrap().to_string(), target);
        assert_eq!(
            (work.cluster_uid.as_deref(), work.installer),
            (Some("1234"), installer)
        );
        assert_eq!(work.steps.rollback.is_empty(), installer.is_none());
        assert_eq!(
            text.contains("never been run"),
            matches!(installer, Some(K3s | Rke2))
        );
    }
}

#[test]
fn a_route_has_every_minor_release_and_takes_etcd_by_its_required_patch_release() {
    for (running, to, through) in [
        ("1.30.4", "1.33.1", "v1.31.14 v1.32.13 v1.33.1"),
        ("1.30.4-gke.7", "1.32.1", "v1.31.14 v1.32.1"),
        (
            "1.31.4+k3s2",
            "1.34.3",
            "v1.32.13+k3s1 v1.33.13+k3s1 v1.34.3+k3s1",
        ),
        (
            "1.32.4+rke2r1",
            "1.34.3",
            "v1.32.13+rke2r1 v1.33.13+rke2r1 v1.34.3+rke2r1",
        ),
        ("1.33.7+rke2r1", "1.34.3", "v1.33.10+rke2r1 v1.34.3+rke2r1"),
        ("1.33.7+rke2r3", "1.34.3", "v1.34.3+rke2r1"),
        ("1.33.7+rke2r1", "1.33.7+rke2r3", "v1.33.7+rke2r3"),
        ("1.36.1+k3s1", "1.37.2", "v1.36.3+k3s1 v1.37.2+k3s1"),
        ("1.34.3", "1.37.2", "v1.35.9 v1.36.5 v1.37.2"),
    ] {
        let cluster = Cluster {
            server: running.parse().unwrap(),
            ..cluster(&[(running, "")])
        };
        let text = for_cluster(&cluster, to.parse().ok().as_ref()).unwrap();
        let plan = load("init", text.as_bytes()).unwrap();
        let releases = plan.control_plane.unwrap().through;
        assert_eq!(
            Vec::from_iter(releases.iter().map(Build::to_string)).join(" "),
            through
        );
        assert_eq!(plan.work.target.kubelet_version.as_ref(), releases.last());
    }
    let to = |version: &str| for_cluster(&cluster(&[]), version.parse().ok().as_ref());
    assert!(to("1.29.0").is_err() && to("1.4000000000.0").is_err());
    assert!(!to("1.30.4").unwrap().contains("through:"));
}

#[test]
fn each_operators_gate_passes_only_what_can_lose_a_node() {
    use serde_json::json;
    let gates = |has_objects: bool| {
        let operators = Vec::from_iter(OPERATORS.iter().map(|operator| (operator, has_objects)));
        let text = super::for_cluster(&cluster(&[]), None, None, &operators).unwrap();
        load("init", text.as_bytes()).unwrap().work.rollout.gates
    };
    assert_eq!(gates(false), []);
    let noout = json!({"message": "noout flag(s) set", "severity": "HEALTH_WARN"});
    let ceph = |health: &str, details| {
        (
            0,
            json!({"status": {"ceph": {"health": health, "details": details}}}),
        )
    };
    let volume = |state: &str, robustness: &str| {
        (
            1,
            json!({"status": {"state": state, "robustness": robustness}}),
        )
    };
    let postgres = |metadata, status| {
        (
            2,
            json!({"metadata": metadata, "spec": {"instances": 3}, "status": status}),
        )
    };
    let healthy = "Cluster in healthy state";
    let gates = gates(true);
    for ((gate, object), passes) in [
        (
            (0, json!({"status": {"ceph": {"health": "HEALTH_OK"}}})),
            true,
        ),
        (ceph("HEALTH_WARN", json!({"OSDMAP_FLAGS": noout})), true),
        (
            ceph(
                "HEALTH_WARN",
                json!({"OSDMAP_FLAGS": noout, "OSD_DOWN": {}}),
            ),
            false,
        ),
        (
            ceph(
                "HEALTH_WARN",
                json!({"OSDMAP_FLAGS": {"message": "noout,norecover flag(s) set"}}),
            ),
            false,
        ),
        (ceph("HEALTH_WARN", json!({"PG_DEGRADED": {}})), false),
        (ceph("HEALTH_ERR", json!({"OSDMAP_FLAGS": noout})), false),
        ((0, json!({"status": {"phase": "Progressing"}})), false),
        (volume("attached", "healthy"), true),
        (volume("detached", "unknown"), true),
        (volume("attached", "degraded"), false),
        (volume("attaching", "unknown"), false),
        (volume("detached", "faulted"), false),
        ((1, json!({})), false),
        (
            postgres(json!({}), json!({"phase": healthy, "readyInstances": 3})),
            true,
        ),
        (
            postgres(
                json!({"annotations": {"cnpg.io/hibernation": "on"}}),
                json!({"phase": healthy}),
            ),
            true,
        ),
        (
            postgres(
                json!({"annotations": {}}),
                json!({"phase": healthy, "readyInstances": 2}),
            ),
            false,
        ),
        (
            postgres(
                json!({}),
                json!({"phase": "Switchover in progress", "readyInstances": 3}),
            ),
            false,
        ),
        (postgres(json!({}), json!({"phase": healthy})), false),
    ] {
        let expression = Expression::compile(gates[gate].expr.as_ref().unwrap()).unwrap();
        assert_eq!(
            expression.holds_for(object.clone()).is_ok(),
            passes,
            "{object}"
        );
    }
}

#[test]
fn a_suggested_pool_can_be_uncommented() {
    let cluster = cluster(&[("1.30.4", ""), ("1.29.1", "")]);
    let text = for_cluster(&cluster, None)
        .unwrap()
        .replace("all: true", "")
        .replace("# selector", "selector");
    let nodes = load("init", text.as_bytes()).unwrap().work.nodes;
    assert_eq!(
        cluster
            .nodes
            .values()
            .map(|node| nodes.selects(node))
            .collect::<Vec<_>>(),
        [false, true]
    );
}

proptest! {
    #![proptest_config(crate::testing::seeded(128))]

    #[test]
    fn names_from_the_cluster_stay_text(name in "x(\\PC|[\n\r\0\u{85}\u{2028}\"\\\\#:]){0,20}") {
        let mut odd = cluster(&[("1.30.4", ""), ("1.29.1", "")]);
        let mut expected = load("init", for_cluster(&odd, None).unwrap().as_bytes()).unwrap();
        let node = odd.nodes.get_mut("n1").unwrap();
        node.labels.insert("pool".into(), name.clone());
        (node.name, node.os_image, odd.uid) = (name.clone(), name.clone(), name.clone());
        expected.work.cluster_uid = Some(name);
        prop_assert_eq!(load("init", for_cluster(&odd, None).unwrap().as_bytes()), Ok(expected));
    }
}
