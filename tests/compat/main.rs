//! Files of each released format, recorded from one run in the lab, still open whole. Never edit them: a new format
//! gets a new directory. The journal needs a node, so `tests/e2e/gate/formats.rs` reads that.

use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};
use unmoor::model::journal::JournalKey;
use unmoor::model::record::{Phase, Record};
use unmoor::model::snapshot::Snapshot;
use unmoor::plan::{self, Plan, Via};

fn sample_plan() -> Plan {
    plan::load("plan.yaml", include_bytes!("v1/plan.yaml"))
        .unwrap_or_else(|failure| panic!("{failure}"))
}

/// Asserts that each value in `sample` is still there once read and written again. Fields may have been added.
#[track_caller]
fn assert_kept(path: &str, sample: &Value, reread: &Value) {
    match (sample, reread) {
        (Value::Object(fields), Value::Object(_)) => {
            fields.iter().for_each(|(key, field)| {
                assert_kept(&format!("{path}/{key}"), field, &reread[key])
            });
        }
        (Value::Array(items), Value::Array(others)) if items.len() == others.len() => {
            items
                .iter()
                .zip(others)
                .for_each(|(item, other)| assert_kept(&format!("{path}/*"), item, other));
        }
        _ => assert_eq!(sample, reread, "{path}"),
    }
}

#[test]
fn a_v1_plan_means_what_it_did() {
    let spec = sample_plan().spec;
    assert_eq!(json!(spec.target.kubelet_version), "v1.24.3");
    assert_eq!(
        json!(spec.target.feature_gates),
        json!({"GracefulNodeShutdown": true, "csiMigrationRBD": null})
    );
    assert_eq!(spec.nodes.names, ["n1"]);
    assert_eq!(
        (
            spec.host.via,
            spec.host.ssh.user.as_deref(),
            spec.host.ssh.sudo
        ),
        (Via::Ssh, Some("ops"), true)
    );
    assert!(
        spec.drain.delete_empty_dir_data
            && spec.drain.evict_unmanaged_pods
            && !spec.repair.stale_mounts
    );
    assert_eq!(
        (
            spec.drain.grace_period_seconds,
            spec.drain.max_volumes_in_flight
        ),
        (Some(20), 4)
    );
    assert_eq!(spec.drain.storage_providers[0].drivers, ["nfs"]);
    let names = [
        &spec.steps.prepare,
        &spec.steps.upgrade,
        &spec.steps.confirm,
    ]
    .map(|steps| steps[0].name.as_str());
    assert_eq!(names, ["download", "kubelet", "smoke"]);
    assert_eq!(
        [spec.timeouts.evict, spec.timeouts.unmount],
        [11, 6].map(Duration::from_mins)
    );
    assert_eq!(spec.accept[0].object.as_deref(), Some("pod/default/*"));
}

#[test]
fn a_v1_snapshot_opens_whole() {
    let file: Value = serde_json::from_str(include_str!("v1/snapshot.json")).unwrap();
    let snapshot: Snapshot = serde_json::from_value(file["snapshot"].clone()).unwrap();
    assert!(
        ["n1", "n2"]
            .iter()
            .all(|node| snapshot.hosts[*node].host().is_some())
    );
    assert_kept("", &file["snapshot"], &json!(snapshot));
}

#[test]
fn a_v1_record_opens_whole() {
    let text = include_str!("v1/record.json");
    let record = Record::parse(text).unwrap();
    assert!(record.phase == Phase::Upgrade && record.cordoned && record.change.is_some());
    assert_kept(
        "",
        &serde_json::from_str(text).unwrap(),
        &serde_json::from_str(&record.to_json()).unwrap(),
    );
}

#[test]
fn a_later_record_is_refused() {
    let mut record: Value = serde_json::from_str(include_str!("v1/record.json")).unwrap();
    record["version"] = 2.into();
    assert!(
        Record::parse(&record.to_string())
            .unwrap_err()
            .contains("format 2")
    );
}

/// Under another name the journal would look empty, and its steps would run again.
#[test]
fn the_plan_and_the_record_still_lead_to_their_journal() {
    let (plan, run) = (
        sample_plan(),
        Record::parse(include_str!("v1/record.json"))
            .unwrap()
            .run
            .unwrap(),
    );
    let key = JournalKey::new(&run.plan, run.kubelet_version.as_ref(), &run.feature_gates);
    assert_eq!(plan.journal_key(), key);
    assert!(
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("tests/compat/v1/journal")
            .join(key.as_str())
            .is_dir()
    );
}
