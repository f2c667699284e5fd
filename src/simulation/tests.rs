//! The histories. The properties are in `judge`, which watches every one of them, and in `follow_the_manual`.

use std::time::Duration;

use super::faults::{Faults, StepFault, WriteFault};
use super::operator::{Operator, Way, history};
use super::state::{NEW, OLD};
use crate::model::pod::Role;
use crate::model::report::{Outcome, Report};
use crate::model::rule::Rule;
use crate::model::state::NodeState;
use crate::plan::{Place, Plan, Step, Timeouts, Via};
use crate::testing::{NODE, World, legacy_path};

const APPLY: &str = "unmoor apply -f PLAN";
const DRAIN: &str = "unmoor drain NODE";
const STEPS: [&str; 4] = [
    "prepare-download",
    "upgrade-install",
    "upgrade-restart",
    "confirm-smoke",
];

fn busy_node(kubelet: &str) -> World {
    let mut world = World::new(kubelet);
    world.run("StatefulSet", "db", Some("db"));
    world.run("ReplicaSet", "web", None);
    world.run("DaemonSet", "agent", Some("agent"));
    world.run("DaemonSet", "logs", None);
    world
}

/// `install` runs at `place`.
fn plan(place: Place, rolls_back: bool) -> Plan {
    let step = |name: &str| Step {
        name: name.into(),
        run: Some("true".into()),
        ..Step::default()
    };
    let mut plan = Plan::default();
    let spec = &mut plan.spec;
    spec.nodes.names = vec![NODE.into()];
    spec.host.via = Via::Ssh;
    spec.target.kubelet_version = NEW.parse().ok();
    spec.steps.prepare = vec![step("download")];
    spec.steps.upgrade = vec![
        Step {
            place,
            ..step("install")
        },
        step("restart"),
    ];
    spec.steps.confirm = vec![step("smoke")];
    spec.steps.rollback.extend(rolls_back.then(|| step("undo")));
    spec.rollback.after = Duration::from_secs(5);
    let limit = Duration::from_secs(30);
    spec.timeouts = Timeouts {
        evict: limit,
        unmount: limit,
        step: limit,
        confirm: limit,
        settle: limit,
        gate: limit,
    };
    plan
}

fn is_ok(report: &Option<Report>) -> bool {
    report
        .as_ref()
        .is_some_and(|report| report.outcome == Outcome::Ok)
}

fn finds(report: &Option<Report>, rule: Rule) -> bool {
    report
        .iter()
        .flat_map(|report| &report.findings)
        .any(|finding| finding.rule == rule)
}

/// Runs `line`, and checks that its exit status tells the truth about the node.
async fn run(operator: &Operator, line: &str) -> Option<Report> {
    let report = operator.run(line).await;
    let is_held = operator.state().is_held();
    match report.as_ref().map(|report| report.outcome) {
        Some(Outcome::Ok) if line == APPLY => {
            assert_eq!(operator.sim.state().running, NEW, "apply passed too soon")
        }
        Some(Outcome::Ok) if line == DRAIN => {
            assert!(is_held, "drain passed, and does not hold the node")
        }
        Some(Outcome::Held) => assert!(is_held, "exit status 4 with no node held"),
        Some(Outcome::Blocked) if line != APPLY => {
            assert!(!is_held, "exit status 1 with a node held")
        }
        Some(Outcome::Blocked | Outcome::Unknown) if line == APPLY => {
            assert_eq!(operator.state().run(), None)
        }
        _ => {}
    }
    report
}

/// Runs the lines up to the first that does not succeed, and then takes the way out.
async fn run_and_recover(operator: &Operator, lines: &[&str], way: Way) {
    let mut last = None;
    for line in lines {
        last = run(operator, line).await;
        if !is_ok(&last) {
            break;
        }
    }
    operator.follow_the_manual(way, last).await;
    operator.sim.state().assert_nothing_left();
}

/// Runs `apply`, by the manual, until the node is done.
async fn upgrade_at_last(operator: &Operator) {
    let mut line = APPLY;
    for _ in 0..40 {
        let report = run(operator, line).await;
        if is_ok(&report) && operator.sim.state().lease.is_none() {
            operator.wait(Duration::from_secs(2)).await;
            let state = operator.sim.state();
            assert!(STEPS.iter().all(|name| {
                state
                    .steps
                    .iter()
                    .any(|step| step.entry == *name && step.status == Some(0))
            }));
            return state.assert_nothing_left();
        }
        // A `prepare` step that has failed leaves the node free.
        line = if finds(&report, Rule::StepFailed) {
            "unmoor apply -f PLAN --retry NODE"
        } else {
            APPLY
        };
        operator.follow_the_manual(Way::GoOn, report).await;
    }
    panic!("the node was never done");
}

/// Tells the story once without a fault at any write, and then once for each such fault at each of its writes.
fn at_each_write(
    world: &World,
    plan: &Plan,
    faults: &Faults,
    kinds: &[WriteFault],
    story: impl AsyncFn(&Operator),
) {
    let writes = history(world.clone(), plan.clone(), faults.clone(), 0, &story);
    assert!(writes >= 5, "the story has only {writes} writes");
    for number in 1..=writes {
        for &kind in kinds {
            let faults = Faults {
                at_write: Some((number, kind)),
                ..faults.clone()
            };
            history(world.clone(), plan.clone(), faults, 0, &story);
        }
    }
}

#[test]
fn apply_ends_well_after_each_fault_at_each_write() {
    for plan in [plan(Place::Node, false), plan(Place::Operator, true)] {
        at_each_write(
            &busy_node(OLD),
            &plan,
            &Faults::default(),
            &WriteFault::ALL,
            upgrade_at_last,
        );
    }
}

#[test]
fn apply_can_be_given_up_after_a_stop_at_each_write() {
    let stops = [
        WriteFault::KilledBefore,
        WriteFault::KilledAfter,
        WriteFault::Interrupted,
    ];
    for plan in [plan(Place::Node, false), plan(Place::Operator, true)] {
        let story =
            async |operator: &Operator| run_and_recover(operator, &[APPLY], Way::GiveUp).await;
        at_each_write(&busy_node(OLD), &plan, &Faults::default(), &stops, story);
    }
}

#[test]
fn drain_apply_and_release_end_well_after_each_fault_at_each_write() {
    let mut cordoned = busy_node(OLD);
    cordoned.node().cordoned = true;
    for (world, lines, way) in [
        (cordoned, &[DRAIN, "unmoor release NODE"][..], Way::GiveUp),
        (
            busy_node(OLD),
            &[DRAIN, APPLY, "unmoor release --all"],
            Way::GoOn,
        ),
    ] {
        let story = async |operator: &Operator| run_and_recover(operator, lines, way).await;
        at_each_write(
            &world,
            &plan(Place::Node, false),
            &Faults::default(),
            &WriteFault::ALL,
            story,
        );
    }
}

#[test]
fn repair_ends_well_after_each_fault_at_each_write() {
    let mut world = busy_node(NEW);
    world.mount_csi("agent", &legacy_path("agent"));
    for way in [Way::GoOn, Way::GiveUp] {
        let story = async |operator: &Operator| {
            run_and_recover(operator, &["unmoor repair NODE"], way).await;
            run_and_recover(operator, &["unmoor repair NODE"], Way::GoOn).await;
            assert!(!operator.sim.state().world.is_mounted(&legacy_path("agent")));
        };
        at_each_write(
            &world,
            &Plan::default(),
            &Faults::default(),
            &WriteFault::ALL,
            story,
        );
    }
}

fn step_faults() -> impl Iterator<Item = (&'static str, StepFault)> {
    let of_any_step =
        |step| [StepFault::Fails, StepFault::Hangs, StepFault::Vanishes].map(|fault| (step, fault));
    STEPS
        .into_iter()
        .flat_map(of_any_step)
        .chain([("upgrade-restart", StepFault::BreaksKubelet)])
}

#[test]
fn a_step_that_fails_hangs_or_vanishes_stops_the_run_and_leaves_both_ways_out() {
    for plan in [plan(Place::Node, false), plan(Place::Operator, true)] {
        for (in_step, way) in
            step_faults().flat_map(|fault| [(fault, Way::GoOn), (fault, Way::GiveUp)])
        {
            let faults = Faults {
                in_step: Some(in_step),
                ..Faults::default()
            };
            history(busy_node(OLD), plan.clone(), faults, 0, async |operator| {
                let report = run(operator, APPLY).await;
                assert!(
                    [Rule::StepFailed, Rule::NotConfirmed, Rule::RolledBack]
                        .iter()
                        .any(|&rule| finds(&report, rule))
                );
                // The node has rolled itself back, so the next apply begins anew.
                operator.sim.state().reruns_allowed +=
                    usize::from(finds(&report, Rule::RolledBack));
                operator.follow_the_manual(way, report).await;
                operator.sim.state().assert_nothing_left();
                if way == Way::GoOn {
                    upgrade_at_last(operator).await;
                }
            });
        }
    }
}

#[test]
fn the_ways_out_of_a_failed_step_outlive_a_kill_at_each_write() {
    for (in_step, way, rolls_back) in [
        (("upgrade-install", StepFault::Fails), Way::GoOn, false),
        (("upgrade-install", StepFault::Fails), Way::GiveUp, false),
        (
            ("upgrade-restart", StepFault::BreaksKubelet),
            Way::GoOn,
            false,
        ),
        (
            ("upgrade-restart", StepFault::BreaksKubelet),
            Way::GoOn,
            true,
        ),
        (("confirm-smoke", StepFault::Vanishes), Way::GiveUp, true),
    ] {
        let faults = Faults {
            in_step: Some(in_step),
            ..Faults::default()
        };
        let story = async |operator: &Operator| run_and_recover(operator, &[APPLY], way).await;
        let kills = [WriteFault::KilledBefore, WriteFault::KilledAfter];
        at_each_write(
            &busy_node(OLD),
            &plan(Place::Node, rolls_back),
            &faults,
            &kills,
            story,
        );
    }
}

#[test]
fn the_promise_holds_in_chaos() {
    for seed in 0..120 {
        let place = if seed % 2 == 0 {
            Place::Node
        } else {
            Place::Operator
        };
        let faults = Faults {
            chaos: true,
            ..Faults::default()
        };
        history(
            busy_node(OLD),
            plan(place, seed % 3 == 0),
            faults,
            seed,
            async |operator| {
                if seed % 4 == 0 {
                    run_and_recover(operator, &[DRAIN, "unmoor release NODE"], Way::GoOn).await;
                }
                upgrade_at_last(operator).await;
            },
        );
    }
}

#[test]
fn workloads_that_do_not_settle_leave_a_record_that_only_they_or_a_name_remove() {
    for way in [Way::GoOn, Way::GiveUp] {
        let faults = Faults {
            replacements_fail: true,
            ..Faults::default()
        };
        history(
            busy_node(OLD),
            plan(Place::Node, false),
            faults,
            0,
            async |operator| {
                for (line, outcome) in [
                    (APPLY, Outcome::Blocked),
                    (APPLY, Outcome::Blocked),
                    ("unmoor release --all", Outcome::Ok),
                    ("unmoor check -f PLAN", Outcome::Blocked),
                ] {
                    let report = run(operator, line).await;
                    assert!(
                        finds(&report, Rule::NotSettled) && report.unwrap().outcome == outcome,
                        "{line}"
                    );
                    assert!(
                        matches!(operator.state(), NodeState::Unsettled(..)),
                        "{line}"
                    );
                }
                operator.follow_the_manual(way, None).await;
                operator.sim.state().assert_nothing_left();
            },
        );
    }
}

#[test]
fn the_fence_is_put_back_during_every_step() {
    for (place, step) in [
        (Place::Node, STEPS[1]),
        (Place::Operator, STEPS[1]),
        (Place::Node, STEPS[3]),
    ] {
        let faults = Faults {
            in_step: Some((step, StepFault::Hangs)),
            ..Faults::default()
        };
        history(
            busy_node(OLD),
            plan(place, false),
            faults,
            0,
            async |operator| {
                let fence = || {
                    operator
                        .sim
                        .state()
                        .pods()
                        .into_iter()
                        .find(|pod| pod.role() == Some(Role::Fence))
                };
                let meddler = async {
                    while operator
                        .sim
                        .state()
                        .steps
                        .iter()
                        .all(|run| run.entry != step)
                    {
                        tokio::time::sleep(Duration::from_secs(1)).await;
                    }
                    let uid = fence().unwrap().uid;
                    operator.sim.state().world.cluster.pods.remove(NODE, &uid);
                    tokio::time::sleep(Duration::from_secs(2)).await;
                    assert!(fence().is_some(), "{step} at {place:?}");
                };
                tokio::join!(biased; operator.run(APPLY), meddler);
            },
        );
    }
}

#[test]
fn commands_that_only_look_write_nothing_in_any_state() {
    let story = async |operator: &Operator| {
        operator.run(APPLY).await;
        operator.wait(Duration::from_secs(5)).await;
        let writes = operator.sim.state().writes;
        for line in [
            "unmoor check -f PLAN",
            "unmoor scan NODE",
            "unmoor status -f PLAN",
            "unmoor snapshot",
            "unmoor apply -f PLAN --dry-run",
            "unmoor drain NODE --dry-run",
            "unmoor repair NODE --dry-run",
        ] {
            operator.run(line).await.unwrap();
        }
        let is_called_clean = is_ok(&operator.run("unmoor verify NODE").await);
        let state = operator.sim.state();
        assert_eq!(state.writes, writes);
        assert!(
            !is_called_clean
                || (state.guard_passes()
                    && state.world.cluster.attachments.of(NODE).next().is_none())
        );
    };
    at_each_write(
        &busy_node(OLD),
        &plan(Place::Node, false),
        &Faults::default(),
        &[WriteFault::KilledAfter],
        story,
    );
}
