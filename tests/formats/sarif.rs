use std::collections::BTreeSet;

use serde_json::{Value, json};
use serde_sarif::sarif::Sarif;
use unmoor::model::report::{Outcome, Report};
use unmoor::model::rule::Severity;
use unmoor::output::{self, Format};

use crate::samples::{self, HOSTILE, render};

/// serde-sarif's types are generated from the official schema. A missing or mistyped property fails to parse, and one
/// that the schema lacks is lost on the way back.
fn results_in(text: &str) -> Vec<Value> {
    let log: Value = serde_json::from_str(text).unwrap();
    assert_eq!(
        serde_json::to_value(serde_json::from_str::<Sarif>(text).unwrap()).unwrap(),
        log
    );
    let results = log["runs"][0]["results"].as_array().unwrap();
    let rules = log["runs"][0]["tool"]["driver"]["rules"]
        .as_array()
        .unwrap();
    for result in results {
        assert_eq!(
            rules
                .iter()
                .filter(|rule| rule["id"] == result["ruleId"])
                .count(),
            1
        );
    }
    results.clone()
}

fn results(report: &Report) -> Vec<Value> {
    results_in(&render(report, Format::Sarif))
}

#[test]
fn findings_are_anchored_to_the_plan() {
    let results = results(&samples::blocked());
    let levels: Vec<&Value> = results.iter().map(|result| &result["level"]).collect();
    assert_eq!(levels, ["error", "error", "error", "warning", "note"]);
    let place = |line| json!({"artifactLocation": {"uri": "plans/my%20plan.yaml"}, "region": {"startLine": line}});
    assert_eq!(results[0]["locations"][0]["physicalLocation"], place(8));
    assert_eq!(results[4]["locations"][0]["physicalLocation"], place(6));
}

#[test]
fn without_a_plan_findings_have_a_logical_place() {
    let results = results_in(
        &output::render(&samples::blocked(), Format::Sarif, None, Severity::Warning).unwrap(),
    );
    let place =
        json!([{"logicalLocations": [{"fullyQualifiedName": "pdb/shop/web", "kind": "resource"}]}]);
    assert_eq!(
        (&results[3]["locations"], &results[3]["level"]),
        (&place, &json!("error"))
    );
}

#[test]
fn fingerprints_are_distinct_and_outlast_rewording_and_reordering() {
    let fingerprints = |report: &Report| -> BTreeSet<String> {
        results(report)
            .iter()
            .map(|result| result["partialFingerprints"].to_string())
            .collect()
    };
    let mut report = samples::blocked();
    report.findings.push(samples::stale_mount("n1", "db"));
    let before = fingerprints(&report);
    assert_eq!(before.len(), report.findings.len());
    report.findings.reverse();
    report
        .findings
        .iter_mut()
        .for_each(|finding| finding.message += " for 5 minutes");
    assert_eq!(fingerprints(&report), before);
}

#[test]
fn only_success_is_free_of_errors() {
    for report in samples::failures() {
        assert_eq!(
            results(&report)
                .iter()
                .filter(|result| result["level"] == "error")
                .count(),
            1,
            "{report:?}"
        );
    }
    assert_eq!(
        results(&Report::new("check", Outcome::Ok, "")),
        [] as [Value; 0]
    );
}

#[test]
fn hostile_text_makes_no_link_or_placeholder() {
    let results = results(&samples::filled_with(HOSTILE));
    assert_eq!(results.len(), 2);
    for result in results {
        let text = result["message"]["text"].as_str().unwrap();
        samples::assert_inert(text);
        assert!(
            text.contains("\\[a\\](https://example.com) @all {{0}}"),
            "{text}"
        );
    }
}
