//! Gates, pauses and hooks over several nodes.

use tokio::time::{sleep, timeout};

use super::fleet::{tell, upgraded};
use super::*;
use crate::formats::markers::Marker;
use crate::plan::{Gate, Hook, Resource};

async fn first_upgrade(operator: &Operator) {
    while upgraded(operator) == 0 {
        sleep(Duration::from_millis(100)).await;
    }
}

#[test]
fn no_node_starts_on_versions_from_before_a_soak() {
    tell(0, false, async |operator| {
        let operator = &operator.with_plan(|plan| plan.work.rollout.soak = Duration::from_mins(2));
        let outage = async {
            first_upgrade(operator).await;
            operator.sim.state().faults.versions_are_unanswered = true;
        };
        let (report, ()) = tokio::join!(operator.run(APPLY), outage);
        assert!(finds(&report, Rule::RolloutPaused) && upgraded(operator) == 1);
        operator.sim.state().faults.versions_are_unanswered = false;
        assert!(is_ok(&operator.run(APPLY).await));
    });
}

fn set_ready(operator: &Operator, node: &str, ready: bool) {
    operator
        .sim
        .state()
        .world
        .cluster
        .nodes
        .get_mut(node)
        .unwrap()
        .ready = ready;
}

#[test]
fn an_approval_while_the_canary_is_stopped_does_not_count() {
    for is_blocked in [false, true] {
        tell(0, false, async |operator| {
            let operator = &operator.with_plan(|plan| plan.work.rollout.pause_after_canary = true);
            let approve = || operator.sim.state().markers.remove(&Marker::Pause).unwrap();
            tokio::select! {
                _ = operator.run(APPLY) => panic!("it did not pause"),
                () = first_upgrade(operator) => approve(),
            };
            if is_blocked {
                set_ready(operator, "n4", false);
                assert!(finds(&operator.run(APPLY).await, Rule::NodeNotReady));
                set_ready(operator, "n4", true);
            }
            let resumed = timeout(Duration::from_mins(5), operator.run(APPLY)).await;
            assert!(resumed.is_err() && upgraded(operator) == 1);
            approve();
            assert!(is_ok(&operator.run(APPLY).await));
        });
    }
}

fn gate(kind: &str) -> Gate {
    Gate {
        name: kind.into(),
        resource: Some(Resource {
            kind: kind.into(),
            ..Resource::default()
        }),
        expr: Some("object.open".into()),
        ..Gate::default()
    }
}

#[test]
fn a_retry_fails_while_the_gate_after_the_last_node_is_closed() {
    tell(0, false, async |operator| {
        let operator = &operator.with_plan(|plan| plan.work.rollout.gates = vec![gate("Storage")]);
        let breakage = async {
            while upgraded(operator) < 4 {
                sleep(Duration::from_millis(100)).await;
            }
            operator.sim.state().faults.closed_gate = Some("Storage");
        };
        let (first, ()) = tokio::join!(operator.run(APPLY), breakage);
        for report in [first, operator.run(APPLY).await] {
            assert!(finds(&report, Rule::RolloutPaused) && !is_ok(&report));
        }
        operator.sim.state().faults.closed_gate = None;
        assert!(is_ok(&operator.run(APPLY).await));
    });
}

#[test]
fn a_wait_for_one_gate_uses_up_no_other_gates_time() {
    tell(0, false, async |operator| {
        let slow = Gate {
            timeout: Some(Duration::from_mins(10)),
            ..gate("Slow")
        };
        let stable = Gate {
            stable_for: Duration::from_secs(15),
            ..gate("Stable")
        };
        let operator = &operator.with_plan(|plan| plan.work.rollout.gates = vec![slow, stable]);
        let outage = async {
            for (seconds, closed) in [(8, Some("Slow")), (60, None)] {
                sleep(Duration::from_secs(seconds)).await;
                assert_eq!(upgraded(operator), 0);
                operator.sim.state().faults.closed_gate = closed;
            }
        };
        assert!(is_ok(&tokio::join!(operator.run(APPLY), outage).0));
    });
}

fn with_after_node(operator: &Operator) -> Operator {
    operator.with_plan(|plan| {
        plan.work.hooks.after_node = vec![Hook {
            name: "undo".into(),
            ..Hook::default()
        }];
    })
}

#[test]
fn after_node_is_run_for_a_node_that_was_deleted() {
    tell(0, false, async |operator| {
        let operator = &with_after_node(operator);
        let deletion = async {
            first_upgrade(operator).await;
            operator.sim.state().world.cluster.nodes.remove("n1");
        };
        let (report, ()) = tokio::join!(operator.run(APPLY), deletion);
        assert!(finds(&report, Rule::NodeGone));
        assert_eq!(operator.sim.state().hooks, ["undo"]);
    });
}

async fn lag_from_first_release(operator: &Operator) {
    first_upgrade(operator).await;
    while *operator.sim.state().world.cluster.nodes["n1"].state() != NodeState::Free {
        sleep(Duration::from_millis(1)).await;
    }
    let state = &mut *operator.sim.state();
    state.stale_until = state.world.now + Duration::from_secs(8);
}

#[test]
fn after_node_is_run_although_the_watch_lags() {
    tell(0, false, async |operator| {
        let operator = &with_after_node(operator);
        let lag = lag_from_first_release(operator);
        assert!(is_ok(&tokio::join!(operator.run(APPLY), lag).0));
        assert_eq!(operator.sim.state().hooks.len(), 4);
    });
}

#[test]
fn no_other_node_is_taken_while_it_is_unknown_whether_after_node_is_due() {
    tell(0, false, async |operator| {
        let operator = &with_after_node(operator);
        let outage = async {
            lag_from_first_release(operator).await;
            operator.sim.state().faults.nodes_are_unanswered = true;
            sleep(Duration::from_secs(6)).await;
            operator.sim.state().faults.nodes_are_unanswered = false;
        };
        assert!(!is_ok(&tokio::join!(operator.run(APPLY), outage).0));
        assert_eq!(upgraded(operator), 1);
        assert!(is_ok(&operator.run(APPLY).await));
        assert_eq!(operator.sim.state().hooks.len(), 4);
    });
}
