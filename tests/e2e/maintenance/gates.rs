//! Gates on objects in the shapes that operators give them, and on a real Prometheus. The operators themselves do not run.

use unmoor_lab::install;
use unmoor_lab::prelude::*;

use super::VERSION;
use crate::roles::{account_with, install_roles, install_roles_with};
use crate::trial::{Trial, apply};

pub fn scenarios() -> Vec<Scenario> {
    scenarios![a_gate_passes_only_on_evidence.long]
}

/// The group, version and kind of each operator's objects.
const KINDS: [[&str; 3]; 3] = [
    ["ceph.rook.io", "v1", "CephCluster"],
    ["longhorn.io", "v1beta2", "Volume"],
    ["postgresql.cnpg.io", "v1", "Cluster"],
];

fn a_gate_passes_only_on_evidence() {
    install::ensure_packages(install::debian::PROMETHEUS).unwrap();
    let cluster = ClusterSpec::new(VERSION).nodes(2, "1.33.4").start();
    the_gates_of_init(&cluster);
    init_does_not_guess_whether_an_operator_is_there(&cluster);
    a_misspelt_metric_never_passes(&cluster);
    the_last_node_is_followed_by_the_gates(&cluster);
}

fn kubectl_apply(cluster: &Cluster, object: &Value) {
    cluster.kubectl(&[
        "apply",
        "-f",
        &cluster.write_file("object.json", &object.to_string()),
    ]);
}

fn define(cluster: &Cluster, [group, version, kind]: [&str; 3]) {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    kubectl_apply(
        cluster,
        &json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [{"name": version, "served": true, "storage": true, "schema": schema}]},
        }),
    );
    cluster.kubectl(&["wait", "--for=condition=Established", "crd", "--all"]);
}

fn put(cluster: &Cluster, [group, version, kind]: [&str; 3], name: &str, status: &Value) {
    kubectl_apply(
        cluster,
        &json!({"apiVersion": format!("{group}/{version}"), "kind": kind, "metadata": {"name": name}, "spec": {"instances": 3}, "status": status}),
    );
}

fn the_gates_of_init(cluster: &Cluster) {
    let noout =
        json!({"OSDMAP_FLAGS": {"message": "noout flag(s) set", "severity": "HEALTH_WARN"}});
    let healthy = [
        json!({"ceph": {"health": "HEALTH_WARN", "details": noout}}),
        json!({"state": "attached", "robustness": "healthy"}),
        json!({"phase": "Cluster in healthy state", "readyInstances": 3}),
    ];
    let sick = [
        json!({"ceph": {"health": "HEALTH_WARN", "details": {"OSD_DOWN": {"message": "1 osds down"}}}}),
        json!({"state": "attached", "robustness": "degraded"}),
        json!({"phase": "Failing over", "readyInstances": 2}),
    ];
    for (kind, status) in KINDS.into_iter().zip(&healthy) {
        define(cluster, kind);
        put(cluster, kind, "a", status);
    }
    let plan = cluster.write_file("init.yaml", &cluster.unmoor(&["init"]).exits(0).stdout);
    let kubeconfig = account_with(cluster, &install_roles(cluster), "gate", &["unmoor-gate"]);
    let assert_closed = |why: &str, count: usize| {
        let output = cluster
            .unmoor(&[
                "check",
                "-f",
                &plan,
                "--via",
                "none",
                "--kubeconfig",
                &kubeconfig,
                "-o",
                "json",
            ])
            .exits(0);
        let closed = output.findings("gate-closed");
        assert!(
            closed.len() == count
                && closed
                    .iter()
                    .all(|finding| finding["message"].as_str().unwrap().contains(why)),
            "{why}: {output}"
        );
    };
    assert_closed("print rbac -f", 3);
    install_roles_with(cluster, &["-f", &plan]);
    assert_closed("", 0);

    KINDS
        .into_iter()
        .for_each(|kind| put(cluster, kind, "b", &json!({})));
    assert_closed("default/b (it has no field", 3);
    KINDS
        .into_iter()
        .zip(&sick)
        .for_each(|(kind, status)| put(cluster, kind, "b", status));
    assert_closed("default/b (the expression is false)", 3);
    cluster.kubectl(&[
        "delete",
        "cephclusters,volumes.longhorn.io,clusters.postgresql.cnpg.io",
        "--all",
    ]);
    assert_closed("matches", 3);
    cluster.kubectl(&["delete", "crd", "--all"]);
    assert_closed("the cluster has no kind", 3);
}

/// An APIService whose Service is missing makes the API server answer 503 for that group.
fn init_does_not_guess_whether_an_operator_is_there(cluster: &Cluster) {
    let [group, version, _] = KINDS[0];
    let name = format!("{version}.{group}");
    let service = json!({"namespace": "default", "name": "missing"});
    wait_until("the CRD's own APIService to go", || {
        !cluster
            .kubectl(&["get", "apiservices", "-o", "name"])
            .stdout
            .contains(&name)
    });
    kubectl_apply(
        cluster,
        &json!({
            "apiVersion": "apiregistration.k8s.io/v1",
            "kind": "APIService",
            "metadata": {"name": name},
            "spec": {"group": group, "version": version, "service": service, "insecureSkipTLSVerify": true, "groupPriorityMinimum": 1, "versionPriority": 1},
        }),
    );
    cluster.kubectl(&[
        "wait",
        "--for=condition=Available=false",
        "apiservice",
        &name,
    ]);
    let output = cluster.unmoor(&["init"]).exits(3).says("CephCluster");
    assert_eq!(output.stdout, "");
    cluster.kubectl(&["delete", "apiservice", &name]);
}

fn a_misspelt_metric_never_passes(cluster: &Cluster) {
    let config = cluster.write_file("prometheus.yml", "scrape_configs: [{job_name: own, scrape_interval: 1s, static_configs: [{targets: ['127.0.0.1:9090']}]}]");
    let _server = cluster.spawn(cluster.operator("prometheus").args([
        "--config.file",
        &config,
        "--storage.tsdb.path=tsdb",
        "--web.listen-address=127.0.0.1:9090",
    ]));
    let check = |query: &str, flag: &str| {
        let gate = json!({"name": "metrics", "prometheus": {"url": "http://127.0.0.1:9090", "query": query}});
        let plan = Plan::new(cluster, "metrics", Via::Pod)
            .with(json!({"rollout": {"gates": [gate]}}))
            .write();
        cluster
            .spawn_unmoor(&["check", "-f", &plan, "--via=none", flag, "-o", "json"])
            .wait()
            .exits(0)
    };
    let passes = |query: &str| {
        check(query, "--trust-plan")
            .findings("gate-closed")
            .is_empty()
    };
    wait_until("Prometheus to have scraped itself", || passes("up == 0"));
    assert!(
        passes("sum by (job) (up) < 1")
            && passes(r#"ALERTS{alertstate="firing"}"#)
            && !passes("up == 1")
    );
    check("upp == 0", "--trust-plan")
        .finds("gate-closed")
        .says("has no metric upp");
    check("up == 1", "-v").says("gate metrics was not tried");
}

fn the_last_node_is_followed_by_the_gates(cluster: &Cluster) {
    let trial = Trial::begin(cluster, "last");
    let (asked, broken) = (cluster.file("asked"), cluster.file("broken"));
    let gate = json!({"name": "storage", "run": format!("echo >>{asked}; test ! -e {broken}"), "stableFor": "1s", "timeout": "8s"});
    let step = trial.step(
        "break",
        &format!("test $(wc -l <{asked}) -ge 2; touch {broken}; restart-kubelet"),
    );
    let plan = trial
        .plan(Via::Ssh)
        .nodes(&["n1"])
        .step_with("upgrade", step)
        .with(json!({"rollout": {"gates": [gate]}}));
    apply(cluster, &plan, &[])
        .exits(1)
        .finds("rollout-paused")
        .says("Every node is done");
    trial.assert_over(&["n1 break"]);
}
