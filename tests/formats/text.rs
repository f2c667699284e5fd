use unmoor::model::finding::ObjectRef;
use unmoor::model::phase::Phase;
use unmoor::model::preview::Preview;
use unmoor::model::report::{NodeReport, Outcome, Report, StepReport};
use unmoor::output::Format;

use crate::samples::{self, HOSTILE, render};

fn plain(report: &Report) -> String {
    anstream::adapter::strip_str(&render(report, Format::Text)).to_string()
}

#[test]
fn findings_are_grouped_worst_first_under_their_remedies() {
    let mut report = samples::blocked();
    report
        .findings
        .iter_mut()
        .filter(|finding| finding.node != Some("n2".into()))
        .for_each(|other| other.path = None);
    let expected = "\
blocker[legacy-staging-path] A volume is staged at the path that kubelets used before 1.24 (3 findings on 2 nodes)
  remedy: unmoor repair n1
    - n1 pv/cache: is staged where this kubelet will never unmount it
    - n1 pv/db: is staged where this kubelet will never unmount it
  remedy: unmoor repair n2
    - n2 pv/logs: is staged where this kubelet will never unmount it
      at /var/lib/kubelet/plugins/kubernetes.io/csi/pv/logs/globalmount

warning[budget-exhausted] A disruption budget allows no eviction for now
  remedy: Wait for its pods to be ready.
    - pdb/shop/web: allows 0 disruptions

note[migration-flips] The change turns CSI migration on or off
    - rbd moves to CSI

blocked (3 blockers, 1 warning, 1 note): The plan would be stopped.
";
    assert_eq!(plain(&report), expected);
}

#[test]
fn nodes_show_their_state_log_and_preview() {
    let log = "Reading package lists\nE: no such version\n".into();
    let held = NodeReport {
        held: true,
        phase: Some(Phase::Upgrade),
        steps: vec![StepReport {
            name: "upgrade-kubelet".into(),
            state: "failed with status 100".into(),
            log,
        }],
        ..samples::node("n1")
    };
    let idle = NodeReport {
        state: Some("pending".into()),
        ..samples::node("worker-2")
    };
    let pods = ["web-0", "db-0"]
        .map(|name| ObjectRef::new("Pod", "shop", name))
        .to_vec();
    let actions = vec!["step fetch".into(), "step kubelet".into()];
    let preview = Some(Preview {
        down: pods[1..].to_vec(),
        evicted: pods,
        actions,
        ..Default::default()
    });
    let nodes = vec![
        held,
        idle,
        NodeReport {
            preview,
            ..samples::node("n3")
        },
    ];
    let expected = "\
NODE      KUBELET  HELD  PHASE    STATE
n1        v1.23.6  yes   upgrade  -
worker-2  v1.23.6  -     -        pending

Steps on n1
  step upgrade-kubelet: failed with status 100
    | Reading package lists
    | E: no such version

1. n3 (v1.23.6)
  evict    pod/shop/web-0, pod/shop/db-0
  down     pod/shop/db-0
  host     step fetch
           step kubelet

stopped with nodes held
";
    assert_eq!(
        plain(&Report {
            nodes,
            ..Report::new("apply", Outcome::Held, "")
        }),
        expected
    );
}

#[test]
fn a_fleet_is_folded_but_keeps_its_held_node_and_every_remedy() {
    let text = plain(&samples::fleet());
    let (remedies, rest): (Vec<&str>, Vec<&str>) = text
        .lines()
        .partition(|line| line.starts_with("  remedy: "));
    assert_eq!(remedies.len(), 1000);
    assert!(rest.len() < 40, "{rest:#?}");
    for expected in ["node-0700", "and 996 more", "and 1990 more findings"] {
        assert!(
            rest.iter().any(|line| line.contains(expected)),
            "{expected} is missing from {rest:#?}"
        );
    }
}

#[test]
fn hostile_text_neither_steers_the_terminal_nor_starts_a_line() {
    let escapes = |text: &str| {
        render(&samples::filled_with(text), Format::Text)
            .matches("\x1b[2J")
            .count()
    };
    assert_eq!(escapes(HOSTILE), 0);
    let text = plain(&samples::filled_with(HOSTILE));
    samples::assert_inert(&text);
    assert!(text.contains("EVIL\\u{1b}[2J"));
    assert!(
        !text
            .lines()
            .any(|line| line.trim_start().starts_with("::error")),
        "{text}"
    );
}
