//! The change itself goes wrong: a step fails, or the new kubelet does not start.

use unmoor_lab::home::repository;
use unmoor_lab::prelude::*;

use super::{NEW, OLD, assert_held, assert_volumes_back, two_nodes};
use crate::roles::assert_not_stored;
use crate::trial::{Trial, apply, reported};

pub fn scenarios() -> Vec<Scenario> {
    scenarios![
        a_kubelet_that_will_not_start.long,
        a_failed_step_is_corrected_and_retried
    ]
}

fn a_kubelet_that_will_not_start() {
    let cluster = two_nodes();
    it_holds_its_node_and_stops_the_rollout(&cluster);
    it_is_rolled_back_by_the_node(&cluster);
}

fn broken_kubelet(trial: &Trial) -> Value {
    trial.step("kubelet", &format!("set-kubelet {NEW} NoSuchGate=true"))
}

fn it_holds_its_node_and_stops_the_rollout(cluster: &Cluster) {
    let (node, trial) = (cluster.node("n1"), Trial::begin(cluster, "broken"));

    // The pod is lost with the kubelet. Over ssh the host answers, and the old kubelet's Ready lingers.
    for via in [Via::Pod, Via::Ssh] {
        let plan = trial
            .plan(via)
            .target(NEW)
            .step_with("upgrade", broken_kubelet(&trial));
        let stopped = apply(
            cluster,
            &plan.with(json!({"timeouts": {"confirm": "5s"}})),
            &[],
        )
        .exits(4)
        .finds("not-confirmed");
        let report = stopped.json();
        let blockers = report["findings"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|finding| finding["severity"] == "blocker");
        assert_eq!(blockers.count(), 1, "{stopped}");
        stopped.says(if via == Via::Ssh {
            "NoSuchGate"
        } else {
            "--via ssh --retry n1"
        });
        assert_held(&node);
    }
    let mut changes = cluster.unmoor_changes();
    changes
        .retain(|change| change.name == "n2" && !change.body.to_string().contains("/spec/taints"));
    assert!(changes.is_empty(), "n2 was touched: {changes:#?}");
    assert!(
        !cluster.node("n2").object()["spec"]
            .to_string()
            .contains("unmoor")
    );
    assert!(cluster.node("n2").has_mounted("shared"));

    for which in ["n1", "--all"] {
        cluster
            .unmoor_via(Via::Ssh, &["release", which, "-o", "json"])
            .exits(4)
            .finds("not-confirmed");
        assert_held(&node);
    }

    assert_eq!(trial.starts(), ["n1 kubelet"]);
    let kubelet = trial.step("kubelet", &format!("set-kubelet {NEW}"));
    let corrected = trial
        .plan(Via::Ssh)
        .nodes(&["n1"])
        .target(NEW)
        .step_with("upgrade", kubelet);
    apply(cluster, &corrected, &["--retry", "n1"]).exits(0);
    trial.assert_over(&["n1 kubelet", "n1 kubelet"]);
    assert_volumes_back(cluster);
}

/// Through a pod, unmoor loses the node together with its kubelet.
fn it_is_rolled_back_by_the_node(cluster: &Cluster) {
    let trial = Trial::begin(cluster, "rolled-back");
    let plan = trial
        .plan(Via::Pod)
        .target(NEW)
        .step_with("upgrade", broken_kubelet(&trial))
        .step_with(
            "rollback",
            trial.step("back", &format!("set-kubelet {OLD}")),
        )
        .with(json!({"rollback": {"after": "5s"}}));

    let broken_check = plan
        .clone()
        .with(json!({"rollback": {"healthCheck": "no-such-curl"}}));
    apply(cluster, &broken_check, &[])
        .exits(1)
        .finds("step-failed")
        .says("no-such-curl");
    assert!(cluster.evictions().is_empty() && !cluster.node("n2").is_cordoned());

    apply(cluster, &plan, &["--retry", "n2"])
        .exits(1)
        .finds("rolled-back");
    apply(cluster, &plan, &[]).exits(1).says("--retry n2");
    let path = plan.write();
    cluster
        .unmoor(&["status", "--trust-plan", "-f", &path])
        .exits(0)
        .says("Stopped on n2: the node rolled itself back")
        .says(&format!("Next: unmoor apply -f {path} --retry n2"));
    cluster
        .unmoor(&["check", "--trust-plan", "-f", &path, "-o", "json"])
        .finds("rolled-back");

    trial.assert_over(&["n2 kubelet", "n2 back"]);
    let truth = cluster.truth();
    let mut versions = truth.versions_started("n2");
    versions.dedup();
    assert_eq!(versions, [NEW, OLD]);
    assert_eq!(cluster.node("n2").kubelet_version(), OLD);
    assert_volumes_back(cluster);
}

fn a_failed_step_is_corrected_and_retried() {
    let cluster = two_nodes();
    let (node, trial) = (cluster.node("n1"), Trial::begin(&cluster, "retried"));
    let plan_with = |script: &str| {
        let plan = trial
            .plan(Via::Ssh)
            .target(NEW)
            .step_with("upgrade", trial.step("install", ":"));
        plan.step_with("upgrade", trial.step("kubelet", script))
    };
    let faulty = plan_with("echo \"no package for $UNMOOR_NODE\" >&2; exit 7");
    let corrected = plan_with(&format!("set-kubelet {NEW}"));

    apply(&cluster, &faulty, &[])
        .exits(4)
        .finds("step-failed")
        .says("no package for n1");
    assert_eq!(
        node.record().unwrap()["stopped"],
        "step upgrade-kubelet failed with status 7"
    );
    assert_not_stored(&cluster, "no package for n1");
    let status = cluster.unmoor(&[
        "status",
        "--trust-plan",
        "-f",
        &faulty.write(),
        "-o",
        "json",
    ]);
    assert!(
        reported(&status, "n1")["steps"]
            .to_string()
            .contains("no package for n1"),
        "{status}"
    );

    apply(&cluster, &faulty, &[]).exits(4).finds("step-failed");
    apply(&cluster, &corrected, &[])
        .exits(4)
        .finds("step-failed")
        .says("--retry");
    apply(
        &cluster,
        &corrected.clone().target("1.34.2"),
        &["--retry", "n1"],
    )
    .exits(4)
    .finds("node-held");
    assert_eq!(trial.starts(), ["n1 install", "n1 kubelet"]);
    assert_held(&node);
    assert!(!cluster.node("n2").is_cordoned());

    // A refusal must not say that nothing is held.
    cluster.kubectl(&[
        "create",
        "clusterrole",
        "reader",
        "--verb=get,list,watch",
        "--resource=*.*",
    ]);
    cluster.kubectl(&[
        "create",
        "clusterrolebinding",
        "reader",
        "--clusterrole=reader",
        "--user=reader",
    ]);
    apply(&cluster, &corrected, &["--as=reader"])
        .exits(4)
        .finds("missing-permission");
    cluster
        .unmoor_via(Via::Ssh, &["release", "n1", "--as=reader", "-o", "json"])
        .exits(4)
        .finds("missing-permission");

    // What blocks another node does not leave this one down.
    let set_record = |record: Value| {
        cluster.patch(
            "Node",
            "n2",
            &json!({"metadata": {"annotations": {"unmoor/record": record}}}),
        )
    };
    set_record("damaged".into());
    apply(&cluster, &corrected, &["--retry", "n1"])
        .exits(4)
        .finds("node-held");
    assert!(!node.is_cordoned() && node.kubelet_version() == NEW);
    set_record(Value::Null);

    the_job_does_not_go_on_after_a_failure(&cluster, &corrected);

    apply(&cluster, &corrected, &[]).exits(0);
    trial.assert_over(&[
        "n1 install",
        "n1 kubelet",
        "n1 kubelet",
        "n2 install",
        "n2 kubelet",
    ]);
    for name in ["n1", "n2"] {
        assert_eq!(cluster.truth().versions_started(name), [NEW]);
    }
    assert_volumes_back(&cluster);
}

/// A Job with the shipped one's variables, whose pod fails. The next pod is played from outside, with what the first saw.
fn the_job_does_not_go_on_after_a_failure(cluster: &Cluster, plan: &Plan) {
    let manifest = repository().join("deploy/job.yaml").display().to_string();
    let template = r#"go-template={{if eq .kind "Job"}}{{range (index .spec.template.spec.containers 0).env}}{{if eq .name "UNMOOR_OWN_JOB"}}{{.valueFrom.fieldRef.fieldPath}}{{end}}{{end}}{{end}}"#;
    let field = cluster
        .kubectl(&[
            "create",
            "--dry-run=client",
            "-f",
            &manifest,
            "-o",
            template,
        ])
        .stdout;
    let container = json!({
        "name": "unmoor",
        "image": IMAGE,
        "command": ["sh", "-c", "printf %s $JOB >/dev/termination-log; exit 4"],
        "env": [{"name": "JOB", "valueFrom": {"fieldRef": {"fieldPath": field}}}],
    });
    cluster.apply(&[&json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": "unmoor"},
        "spec": {"backoffLimit": 0, "template": {
            "metadata": {"labels": {"app": "job"}},
            "spec": {"restartPolicy": "Never", "nodeName": "n1", "containers": [container]},
        }},
    })]);
    let job = wait_for("the Job's pod to fail", || {
        let pod = cluster.pods("job").pop()?;
        let said = pod
            .object
            .pointer("/status/containerStatuses/0/state/terminated/message")?;
        said.as_str().map(String::from)
    });
    let mut next = cluster.unmoor_command();
    next.env("UNMOOR_OWN_JOB", job)
        .args(["apply", "-f", &plan.write(), "--yes"]);
    cluster
        .spawn(&mut next)
        .wait()
        .exits(4)
        .says("of this Job has failed");
    assert_eq!(cluster.node("n2").kubelet_version(), OLD);
}
