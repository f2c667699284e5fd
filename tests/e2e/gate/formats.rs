//! A run that an earlier release left half done, from the samples in `tests/compat`.

use unmoor_lab::api::{items, text};
use unmoor_lab::home::repository;
use unmoor_lab::prelude::*;
use unmoor_lab::process::run;
use unmoor_lab::wait::OrFail;

pub fn status_reads_a_recorded_run(cluster: &Cluster) {
    let (node, samples) = (cluster.node("n1"), repository().join("tests/compat/v1"));
    run(cluster
        .operator("cp")
        .arg("-R")
        .arg(samples.join("journal"))
        .arg("."))
    .or_fail();
    node.sh(&format!(
        "cp -R {} /var/lib/unmoor",
        cluster.file("journal")
    ));
    a_step_with_no_digest_stops_no_inspection(&node);
    let mut record: Value =
        serde_json::from_slice(&std::fs::read(samples.join("record.json")).or_fail()).or_fail();
    record["nodeUid"] = node.object()["metadata"]["uid"].clone();
    let annotations = json!({"unmoor/record": record.to_string()});
    cluster.patch(
        "Node",
        "n1",
        &json!({"metadata": {"annotations": annotations}, "spec": {"unschedulable": true}}),
    );

    let report = cluster
        .unmoor_via(Via::Ssh, &["status", "-o", "json"])
        .exits(0)
        .json();

    let held = &report["nodes"][0];
    assert_eq!(
        (text(held, "/name"), &held["held"], text(held, "/phase")),
        ("n1", &json!(true), "upgrade")
    );
    let steps = items(held, "/steps")
        .iter()
        .map(|step| ["/name", "/state", "/log"].map(|key| text(step, key).trim()));
    assert_eq!(
        steps.collect::<Vec<_>>(),
        [
            ["prepare-download", "done", "downloaded"],
            [
                "upgrade-kubelet",
                "failed with status 7",
                "no package for v1.24.3"
            ]
        ]
    );
}

/// Earlier releases kept nothing of the script of a step with `where: operator`.
fn a_step_with_no_digest_stops_no_inspection(node: &Node) {
    let attempt = "/var/lib/unmoor/72b423b6e2/1";
    node.sh(&format!(
        "cd {attempt}; mv upgrade-kubelet/script /tmp/script; echo abandoned >closed"
    ));
    let plan = repository().join("tests/compat/v1/plan.yaml");
    let check = ["check", "-f", plan.to_str().unwrap(), "-o", "json"];
    let report = node.cluster().unmoor_via(Via::Ssh, &check);
    assert!(
        report.json()["nodes"][0]["name"] == "n1"
            && report.findings("host-unreachable").is_empty()
            && !report.stdout.contains("the collector"),
        "{report}"
    );
    node.sh(&format!(
        "cd {attempt}; mv /tmp/script upgrade-kubelet/script; rm closed"
    ));
}
