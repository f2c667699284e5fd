//! `scan --snapshot` on recordings from the lab. `tests/fixtures/README.md` says how each was made.

use unmoor_lab::prelude::*;
use unmoor_lab::process::{capture, command};
use unmoor_lab::wait::OrFail;

use crate::harm::{ROOT, alarms, names};

pub fn scenarios() -> Vec<Scenario> {
    scenarios![the_sample_shows_its_damage, not_registered_is_diagnosed]
}

fn fixture(name: &str) -> Value {
    let path = unmoor_lab::home::repository()
        .join("tests/fixtures")
        .join(name);
    serde_json::from_slice(&std::fs::read(path).or_fail()).or_fail()
}

/// With no kubeconfig in its environment, unmoor has only the file.
fn scan(snapshot: &Value) -> Output {
    let file = tempfile::NamedTempFile::new().or_fail();
    serde_json::to_writer(&file, snapshot).or_fail();
    capture(
        command(unmoor_lab::unmoor::program())
            .args(["scan", "-o", "json", "--snapshot"])
            .arg(file.path()),
    )
    .or_fail()
}

fn the_sample_shows_its_damage() {
    let report = scan(&fixture("damaged-cluster.json")).exits(1);
    for (rule, node, object) in [
        ("legacy-staging-path", "n1", "log-buffer"),
        ("pre-migration-mount", "n1", "postgres"),
        ("pod-stuck-terminating", "n1", "postgres-0"),
        ("mount-busy", "n2", "uploads"),
        ("volume-data-unreadable", "n2", "redis-0"),
    ] {
        assert_eq!(names(&report, "blocker", rule, &[object])["node"], node);
    }
    names(&report, "warning", "force-detach-risk", &["uploads"]);
    assert_eq!(alarms(&report).len(), 6, "{report}");
    assert!(
        !report.json()["findings"].to_string().contains("\"n3\""),
        "the healthy node has a finding: {report}"
    );
}

/// The recording was edited into this state. `unregistered` causes it on a real kubelet.
fn not_registered_is_diagnosed() {
    const FLAG: &str = "--force-delete-stuck-pods";
    let recording = fixture("not-registered.json");
    names(
        &scan(&recording).exits(1),
        "blocker",
        "pod-stuck-terminating",
        &["web-0", "not registered", FLAG],
    );

    let pods = recording["snapshot"]["cluster"]["pods"]["n1"]
        .as_object()
        .expect("the node has pods");
    let (uid, pod) = pods
        .iter()
        .find(|(_, pod)| pod["name"] == "web-0")
        .expect("it is there");
    let mut in_time = recording.clone();
    in_time["snapshot"]["taken"] = pod["deleted"].clone();
    scan(&in_time).exits(0);

    // Any trace of the pod on the host, in any namespace, must take the advice away.
    let point = format!("{ROOT}/pods/{uid}/volumes/kubernetes.io~nfs/data");
    let volume = json!({"device": [0, 999], "root": "/", "point": point, "fileSystem": "nfs4"});
    for (place, trace) in [
        ("/processes", json!({"name": "app", "pod": uid})),
        ("/table/mounts", volume.clone()),
        ("/otherTables/0/mounts", volume),
    ] {
        let mut edited = recording.clone();
        match edited["snapshot"]["hosts"]["n1"]["seen"]
            .pointer_mut(place)
            .expect("the host was seen")
        {
            Value::Array(mounts) => mounts.push(trace),
            processes => processes["999"] = trace,
        }
        let report = scan(&edited).exits(1).finds("pod-stuck-terminating");
        assert!(
            !report.stdout.contains(FLAG),
            "with a trace in {place}, {report}"
        );
    }
}
