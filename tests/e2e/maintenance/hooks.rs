//! Runs that are killed, stopped or failed in each kind of hook.

use unmoor_lab::prelude::*;

use super::{VERSION, noting_hooks, take_hooks};
use crate::trial::{Trial, apply, spawn_apply};

pub fn scenarios() -> Vec<Scenario> {
    scenarios![what_a_stopped_run_owes_is_paid.long]
}

fn what_a_stopped_run_owes_is_paid() {
    let cluster = ClusterSpec::new(VERSION).nodes(2, VERSION).start();
    let trial = Trial::begin(&cluster, "hooks");
    let plan = trial
        .plan(Via::Ssh)
        .nodes(&["n1"])
        .with(noting_hooks(&cluster))
        .with(json!({"nodes": {"when": "test ! -e /run/done"}}));
    let plan = plan.step("upgrade", "patch", "touch /run/done; restart-kubelet");
    let whole = [
        "beforeRun",
        "beforeNode n1",
        "afterNode n1 ok",
        "afterRun ok",
    ];
    let release = || cluster.unmoor(&["release", "--all", "-f", &plan.write(), "-o", "json"]);
    let stop_in = |kind: &str, signal: Signal| {
        cluster.node("n1").sh("rm -f /run/done");
        let block = cluster.write_file(&format!("block-{kind}"), "");
        let mut run = spawn_apply(&cluster, &plan, &[]);
        run.runs_until("the hook starts", || {
            cluster.read_file("hooks").contains(kind)
        });
        take_hooks(&cluster);
        run.signal(signal);
        let ended = run.wait();
        std::fs::remove_file(block).unwrap();
        ended
    };

    stop_in("beforeRun", Signal::KILL);
    apply(&cluster, &plan, &[]).exits(0);
    assert_eq!(
        take_hooks(&cluster),
        [&["afterRun killed"][..], &whole].concat()
    );

    stop_in("beforeNode", Signal::KILL);
    wait_until("status to tell of the debt", || {
        cluster
            .unmoor(&["status", "--via", "none"])
            .stdout
            .contains("still owes hooks")
    });
    cluster
        .unmoor_via(Via::Ssh, &["release", "--all", "-o", "json"])
        .exits(1)
        .finds("hook-owed");
    apply(&cluster, &plan.clone().named("other"), &[])
        .exits(1)
        .finds("hook-owed");
    release().exits(0);
    assert_eq!(
        take_hooks(&cluster),
        ["afterNode n1 killed", "afterRun killed"]
    );

    stop_in("afterNode", Signal::KILL);
    apply(&cluster, &plan, &[]).exits(0);
    assert_eq!(
        take_hooks(&cluster),
        [
            "afterRun killed",
            "beforeRun",
            "afterNode n1 ok",
            "afterRun ok"
        ]
    );

    stop_in("afterRun", Signal::KILL);
    apply(&cluster, &plan, &[]).exits(0);
    assert_eq!(take_hooks(&cluster), ["afterRun ok"]);

    stop_in("beforeRun", Signal::TERM).exits(143);
    assert_eq!(take_hooks(&cluster), ["afterRun terminated"]);

    for (kind, ran) in [
        ("beforeRun", &["beforeRun", "afterRun blocked"][..]),
        (
            "beforeNode",
            &[
                "beforeRun",
                "beforeNode n1",
                "afterNode n1 failed",
                "afterRun blocked",
            ],
        ),
        (
            "afterNode",
            &[
                "beforeRun",
                "beforeNode n1",
                "afterNode n1 ok",
                "afterRun blocked",
            ],
        ),
        ("afterRun", &whole),
    ] {
        cluster.node("n1").sh("rm -f /run/done");
        let fail = cluster.write_file(&format!("fail-{kind}"), "");
        apply(&cluster, &plan, &[]).exits(1).finds("hook-failed");
        assert_eq!(take_hooks(&cluster), ran);
        std::fs::remove_file(fail).unwrap();
        release().exits(0);
        assert_eq!(
            take_hooks(&cluster).len(),
            usize::from(kind.starts_with("after"))
        );
    }

    a_hook_on_the_node_runs_at_each_turn(&cluster, &plan);
    a_question_that_fails_is_not_a_no(&cluster, &plan);
    trial.assert_clean();
}

fn a_hook_on_the_node_runs_at_each_turn(cluster: &Cluster, plan: &Plan) {
    let hook = |name: &str| json!([{"name": name, "where": "node", "run": "echo $UNMOOR_PLAN $UNMOOR_STEP ${UNMOOR_OUTCOME-} >>/run/hooks"}]);
    let plan = plan
        .clone()
        .with(json!({"hooks": {"beforeNode": hook("out"), "afterNode": hook("in")}}));
    for _ in 0..2 {
        cluster.node("n1").sh("rm /run/done");
        apply(cluster, &plan, &[]).exits(0);
    }
    assert_eq!(
        cluster.node("n1").sh("cat /run/hooks"),
        ["hooks out\nhooks in ok"; 2].join("\n")
    );
}

fn a_question_that_fails_is_not_a_no(cluster: &Cluster, plan: &Plan) {
    cluster.clear_records();
    let ask = |script: &str| {
        apply(
            cluster,
            &plan.clone().with(json!({"nodes": {"when": script}})),
            &[],
        )
    };
    for script in ["cat /no/list; true", "cat /no/list | grep -q kernel"] {
        ask(script)
            .exits(1)
            .finds("step-failed")
            .says("standard error")
            .says("/no/list");
    }
    ask("exit 3").exits(1).says("status 3");
    ask("echo nothing to do; cat /no/list 2>&1")
        .exits(0)
        .says("no node needs the plan");
    assert!(cluster.truth().kubelet_starts("n1").is_empty());
}
