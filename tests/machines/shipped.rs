//! Runs the plans in `plans/`.

use unmoor_lab::home::repository;
use unmoor_lab::prelude::*;

/// Applies a copy of a shipped plan with each of `edits` made once, as its user would.
#[track_caller]
pub fn apply(cluster: &Cluster, file: &str, edits: &[(&str, &str)], via: Via) -> Output {
    let original = std::fs::read_to_string(repository().join("plans").join(file)).unwrap();
    let mut plan = original.clone();
    for (old, new) in edits {
        assert!(plan.contains(old), "{file} no longer has {old:?}");
        plan = plan.replacen(old, new, 1);
    }
    let (_, steps) = original.split_once("  steps:").expect("it has steps");
    assert!(plan.contains(steps), "an edit changed the steps of {file}");

    let path = cluster.write_file(file, &plan);
    cluster
        .spawn_unmoor_via(via, &["apply", "-f", &path, "--yes", "-o", "json"])
        .wait_within(seconds(1800))
}
