//! Runs with no more rights than `print rbac` grants: from outside, and as the shipped Job.

use unmoor_lab::api::{items, text};
use unmoor_lab::prelude::*;
use unmoor_lab::{home, process, unmoor};

use super::{NEW, assert_volumes_back, two_nodes};
use crate::roles::{account_with, assert_nothing_forbidden, install_roles};
use crate::trial::{Trial, apply};

pub fn scenarios() -> Vec<Scenario> {
    scenarios![as_the_job.long, with_only_the_printed_roles]
}

fn as_the_job() {
    let cluster = two_nodes();
    install_roles(&cluster);
    let trial = Trial::begin(&cluster, "job");
    let kubelet = trial.step("kubelet", &format!("set-kubelet {NEW}"));
    let in_the_job =
        json!({"name": "here", "where": "operator", "run": "test -e /etc/unmoor/plan.yaml"});
    trial
        .plan(Via::Pod)
        .target(NEW)
        .step_with("prepare", in_the_job)
        .step_with("upgrade", kubelet)
        .write();

    for mut object in shipped_manifest(&cluster) {
        if text(&object, "/kind") == "Job" {
            fit_to_the_lab(&cluster, &mut object["spec"]["template"]["spec"]);
        }
        cluster.apply(&[&object]);
    }
    cluster.kubectl(&[
        "-n",
        "unmoor",
        "create",
        "configmap",
        "unmoor-plan",
        "--from-file=plan.yaml=job.yaml",
    ]);
    // The Job's pods come and go, and with them their logs.
    let mut logs = std::collections::BTreeMap::new();
    wait_within(seconds(280), "the Job to succeed", || {
        for pod in cluster
            .pods_matching("job-name=unmoor")
            .into_iter()
            .filter(|pod| !pod.container_id().is_empty())
        {
            let follow = ["logs", "--follow", "--namespace", &pod.namespace, &pod.name];
            logs.entry(pod.uid.clone())
                .or_insert_with(|| cluster.spawn(cluster.kubectl_command().args(follow)));
        }
        let job = cluster.get("Job", "unmoor/unmoor");
        assert!(
            items(&job, "/status/conditions")
                .iter()
                .all(|it| it["type"] != "Failed"),
            "{:#}",
            job["status"]
        );
        job["status"]["succeeded"] == 1
    });

    // It began on n1, so that node went last, and a replacement on n2 saw it through.
    trial.assert_over(&["n2 kubelet", "n1 kubelet"]);
    let pods = cluster.pods_matching("job-name=unmoor");
    assert!(
        pods.iter()
            .any(|pod| pod.phase() == "Succeeded" && pod.node == "n2"),
        "{pods:?}"
    );
    for node in ["n1", "n2"] {
        assert_eq!(cluster.truth().versions_started(node), [NEW]);
    }
    assert_nothing_forbidden(&cluster);
    assert_volumes_back(&cluster);
}

fn shipped_manifest(cluster: &Cluster) -> Vec<Value> {
    let path = home::repository()
        .join("deploy/job.yaml")
        .display()
        .to_string();
    let objects = cluster
        .kubectl(&["create", "--dry-run=client", "-f", &path, "-o", "json"])
        .stdout;
    serde_json::Deserializer::from_str(&objects)
        .into_iter()
        .map(Result::unwrap)
        .collect()
}

/// Building the image takes long, so the program and its libraries come from the host. The pod also prefers n1.
fn fit_to_the_lab(cluster: &Cluster, pod: &mut Value) {
    let program = cluster.file("unmoor");
    process::run(
        process::command("install")
            .arg(unmoor::program())
            .arg(&program),
    )
    .unwrap();
    let linked = process::run(process::command("ldd").arg(&program)).unwrap_or_default();
    let libraries = linked
        .split_whitespace()
        .filter(|word| word.starts_with('/'));
    for (index, path) in libraries.chain([program.as_str()]).enumerate() {
        let name = format!("file-{index}");
        let mount = json!({"name": name, "mountPath": path, "readOnly": true});
        pod["volumes"]
            .as_array_mut()
            .unwrap()
            .push(json!({"name": name, "hostPath": {"path": path}}));
        pod["containers"][0]["volumeMounts"]
            .as_array_mut()
            .unwrap()
            .push(mount);
    }
    pod["containers"][0]["image"] = IMAGE.into();
    pod["containers"][0]["command"] = json!([program]);
    pod["affinity"] = Workload::pod("any").prefers("n1").object()["spec"]["affinity"].take();
}

fn with_only_the_printed_roles() {
    let cluster = two_nodes();
    let roles = install_roles(&cluster);
    let trial = Trial::begin(&cluster, "roles");
    let kubelet = trial.step("kubelet", &format!("set-kubelet {NEW}"));
    let plan = trial
        .plan(Via::Pod)
        .nodes(&["n1"])
        .target(NEW)
        .step_with("upgrade", kubelet);
    let path = plan.write();

    let gate = account_with(&cluster, &roles, "gate", &["unmoor-gate"]);
    cluster
        .unmoor(&["check", "-f", &path, "--via", "none", "--kubeconfig", &gate])
        .exits(0);
    cluster
        .unmoor(&["status", "--via", "none", "--kubeconfig", &gate])
        .exits(0);
    let inspector = account_with(
        &cluster,
        &roles,
        "inspector",
        &["unmoor-gate", "unmoor-inspect"],
    );
    cluster
        .unmoor(&["check", "-f", &path, "--kubeconfig", &inspector])
        .exits(0)
        .says("the fence, replacement pods and surges was not checked");
    assert_nothing_forbidden(&cluster);
    apply(&cluster, &plan, &["--kubeconfig", &inspector])
        .exits(1)
        .finds("missing-permission");
    a_hidden_lease_is_not_taken_for_absent(&cluster, &roles, &plan);
    cluster.assert_untouched();

    cluster.clear_records();
    let upgrader = account_with(&cluster, &roles, "upgrader", &["unmoor-apply"]);
    apply(&cluster, &plan, &["--kubeconfig", &upgrader]).exits(0);
    assert_nothing_forbidden(&cluster);
    assert!(
        cluster
            .unmoor_changes()
            .iter()
            .all(|change| change.user.ends_with(":upgrader"))
    );
    trial.assert_over(&["n1 kubelet"]);
    assert_eq!(cluster.truth().versions_started("n1"), [NEW]);
    assert_volumes_back(&cluster);
}

fn a_hidden_lease_is_not_taken_for_absent(cluster: &Cluster, roles: &[Value], plan: &Plan) {
    let is_for_apply = |role: &&Value| role["metadata"]["name"] == "unmoor-apply";
    let without_leases = |role: &Value| {
        let shows_a_lease = |rule: &Value| match rule["resourceNames"][0].as_str() {
            Some(name) => ["unmoor-hooks", "unmoor-pause"].contains(&name),
            None => rule["resources"][0] == "leases" && rule["verbs"][0] == "get",
        };
        let rules = Vec::from_iter(
            items(role, "/rules")
                .iter()
                .filter(|rule| !shows_a_lease(rule)),
        );
        let mut metadata = json!({"name": "blind"});
        if role["kind"] == "Role" {
            metadata["namespace"] = role["metadata"]["namespace"].clone();
        }
        let role = json!({"kind": role["kind"], "metadata": metadata, "rules": rules});
        cluster.apply(&[&role]);
        role
    };
    let roles = Vec::from_iter(roles.iter().filter(is_for_apply).map(without_leases));
    let blind = account_with(cluster, &roles, "blind", &["blind"]);
    let run =
        |words: &[&str]| cluster.unmoor(&[words, &["--kubeconfig", &blind, "-o", "json"]].concat());

    apply(cluster, plan, &["--kubeconfig", &blind])
        .exits(1)
        .finds("missing-permission");
    for words in [&["status", "--via", "none"][..], &["release", "--all"]] {
        run(words)
            .exits(0)
            .says("may be paused")
            .says("may still owe hooks");
    }
    let hooks = json!({"hooks": {"afterRun": [{"name": "undo", "run": "true"}]}});
    let with_hooks = plan.clone().named("hooked").with(hooks).write();
    run(&["release", "--all", "-f", &with_hooks])
        .exits(3)
        .says("unmoor-hooks");
}
