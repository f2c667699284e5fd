use std::collections::BTreeSet;

use junit_parser::TestSuites;
use unmoor::model::report::{Outcome, Report};
use unmoor::model::rule::Severity;
use unmoor::model::text::printable;
use unmoor::output::{self, Format};

use crate::samples::{self, HOSTILE, render};

fn parsed(report: &Report, fail_on: Severity) -> TestSuites {
    junit_parser::from_reader(
        output::render(report, Format::Junit, None, fail_on)
            .unwrap()
            .as_bytes(),
    )
    .unwrap()
}

fn failing(suites: &TestSuites) -> Vec<&str> {
    let failed = suites.suites[0]
        .cases
        .iter()
        .filter(|case| case.status.is_failure() || case.status.is_error());
    let names: Vec<&str> = failed.map(|case| case.original_name.as_str()).collect();
    assert_eq!(names.len() as u64, suites.failures + suites.errors);
    names
}

#[test]
fn findings_fail_from_the_chosen_severity_up() {
    let blockers = ["n1 pv/cache", "n1 pv/db", "n2 pv/logs"]
        .map(|subject| format!("legacy-staging-path {subject}"));
    let suites = parsed(&samples::blocked(), Severity::Blocker);
    assert_eq!(failing(&suites)[1..], blockers);
    assert!(
        suites.suites[0].cases[1]
            .status
            .failure_as_ref()
            .text
            .contains("Remedy: unmoor repair n1")
    );
    let suites = parsed(&samples::blocked(), Severity::Warning);
    assert_eq!(failing(&suites)[4..], ["budget-exhausted pdb/shop/web"]);
}

#[test]
fn only_success_passes() {
    for report in samples::failures() {
        assert_eq!(
            failing(&parsed(&report, Severity::Blocker)).len(),
            1 + report.findings.len(),
            "{report:?}"
        );
    }
    let clean = parsed(&Report::new("check", Outcome::Ok, ""), Severity::Note);
    assert_eq!((clean.tests, failing(&clean).len()), (1, 0));
}

#[test]
fn no_two_cases_share_a_name() {
    let report = Report {
        findings: vec![samples::stale_mount("n1", "db"); 3],
        ..samples::blocked()
    };
    let suites = parsed(&report, Severity::Blocker);
    assert_eq!(BTreeSet::from_iter(failing(&suites)).len(), 4);
}

#[test]
fn hostile_text_stays_text_and_legal_xml() {
    let report = samples::filled_with(HOSTILE);
    let xml = render(&report, Format::Junit);
    samples::assert_inert(&xml);
    assert!(!xml.contains('\u{ffff}'));
    let cases = &parsed(&report, Severity::Blocker).suites[0].cases;
    assert_eq!(cases.len(), 2);
    assert_eq!(
        cases[1].status.failure_as_ref().message,
        printable(HOSTILE).replace('\u{ffff}', "\\u{ffff}")
    );
}
