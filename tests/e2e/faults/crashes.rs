//! unmoor itself is killed, interrupted, doubled or frozen.

use unmoor_lab::keeper::Component;
use unmoor_lab::prelude::*;
use unmoor_lab::unmoor::program;

use super::{
    NEW, assert_held, assert_volumes_back, deploy_lingerer, evicted_lingerer, let_go, two_nodes,
};
use crate::trial::{LEASE, Trial, apply, reported, spawn_apply};

pub fn scenarios() -> Vec<Scenario> {
    scenarios![killed_in_every_phase, signalled_doubled_and_frozen.long]
}

/// One node's turn is shared by ten runs. Something holds each phase open until its run has been killed.
fn killed_in_every_phase() {
    let cluster = two_nodes();
    deploy_lingerer(&cluster);
    let (node, trial) = (cluster.node("n1"), Trial::begin(&cluster, "killed"));
    let plan = trial
        .plan(Via::Pod)
        .nodes(&["n1"])
        .target(NEW)
        .step_with("prepare", trial.pause("download"))
        .step_with("upgrade", trial.pause("install"))
        .step_with(
            "upgrade",
            trial.step("kubelet", &format!("set-kubelet {NEW}")),
        )
        .step_with("confirm", trial.pause("probe"));
    let kill_when = |what: &str, condition: &dyn Fn(&str) -> bool| {
        let mut run = plan.spawn_apply();
        wait_until(what, || {
            assert!(run.is_running(), "apply ended before {what}");
            condition(&run.stderr())
        });
        run.signal(Signal::KILL);
        run.wait();
    };
    let kill_in = |phase: &str, condition: &dyn Fn() -> bool| {
        // Spares the next run the wait for a lapse.
        cluster.delete("Lease", LEASE);
        kill_when(phase, &|progress| {
            progress.contains(&format!("n1: phase {phase}")) && condition()
        });
    };

    kill_when("inspect", &|_| !cluster.unmoor_pods("host").is_empty());
    kill_in("prepare", &|| trial.has_started("n1 download"));
    assert!(!node.is_cordoned());
    trial.resume("n1 download");
    cluster.delay_detach(seconds(600));
    kill_in("cordon", &|| true);
    kill_in("evict", &|| evicted_lingerer(&cluster).is_some());

    let_go(&cluster);
    kill_in("verify", &|| node.mounts().is_empty());
    assert_eq!(node.attachments(), ["db"]);
    assert_eq!(trial.starts(), ["n1 download"]);
    cluster.delay_detach(Duration::ZERO);

    kill_in("upgrade", &|| trial.has_started("n1 install"));
    assert_held(&node);
    trial.resume("n1 install");
    kill_in("confirm", &|| trial.has_started("n1 probe"));
    assert_held(&node);

    let fence = node.fences()[0].full_name();
    cluster.patch(
        "Pod",
        &fence,
        &json!({"metadata": {"finalizers": ["lab.test/keep"]}}),
    );
    trial.resume("n1 probe");
    kill_in("release", &|| node.fences().is_empty());
    assert!(node.is_cordoned(), "the cordon went before the fence");

    cluster.stop_component(Component::Scheduler);
    cluster.patch("Pod", &fence, &json!({"metadata": {"finalizers": null}}));
    kill_in("settle", &|| node.phase() == "settle");
    cluster
        .unmoor(&["status", "--via", "none"])
        .exits(0)
        .says("has 0 of 1 ready");
    cluster.start_component(Component::Scheduler);

    assert!(
        cluster.find("Lease", LEASE).is_some(),
        "the last run must find a Lease to outwait"
    );
    plan.apply().exits(0);
    trial.assert_over(&["n1 download", "n1 install", "n1 kubelet", "n1 probe"]);
    assert_eq!(cluster.truth().versions_started("n1"), [NEW]);
    assert_volumes_back(&cluster);
}

fn signalled_doubled_and_frozen() {
    let cluster = two_nodes();
    signals_stop_the_run_and_not_the_step(&cluster);
    a_second_operator_waits_for_the_lease(&cluster);
}

fn signals_stop_the_run_and_not_the_step(cluster: &Cluster) {
    let (node, trial) = (cluster.node("n1"), Trial::begin(cluster, "signalled"));
    let plan = trial
        .plan(Via::Pod)
        .nodes(&["n1"])
        .step_with("upgrade", trial.pause("install"))
        .step_with("upgrade", trial.step("kubelet", "restart-kubelet"));
    let with_note = |run: &str| {
        plan.clone().step_with(
            "confirm",
            json!({"name": "note", "where": "operator", "run": run}),
        )
    };
    let (plan, edited) = (with_note("true"), with_note(":"));
    let assert_stopped = || {
        assert_held(&node);
        assert_eq!(cluster.find("Lease", LEASE), None);
        wait_until("the host pod to go", || {
            cluster.unmoor_pods("host").is_empty()
        });
    };
    let stop = |mut run: Process, signal, status| {
        run.signal(signal);
        let output = run.wait().exits(status);
        assert_eq!(reported(&output, "n1")["held"], true, "{output}");
        assert_stopped();
    };

    cluster.delay_detach(seconds(600));
    let mut run = spawn_apply(cluster, &plan, &[]);
    run.runs_until("n1 waits for the detach", || {
        node.phase() == "verify" && node.mounts().is_empty()
    });
    stop(run, Signal::INT, 130);
    cluster.delay_detach(Duration::ZERO);

    let mut run = cluster.spawn(cluster.operator("nohup").arg(program()).args([
        "apply",
        "-f",
        &plan.write(),
        "--yes",
        "-o",
        "json",
    ]));
    trial.reach(&mut run, "n1 install");
    run.signal(Signal::HUP);
    holds_for(seconds(1), "a run under nohup goes on", || run.is_running());
    stop(run, Signal::TERM, 143);

    a_closed_terminal_stops_the_run(cluster, &plan);
    assert_stopped();

    // Had the step died with its pod, this run would ask for --retry.
    trial.resume("n1 install");
    apply(cluster, &plan, &[]).exits(0);
    apply(cluster, &plan, &["--dry-run"])
        .exits(0)
        .says("Nothing to do");
    apply(cluster, &edited, &[])
        .exits(1)
        .says("step confirm-note had another script");
    trial.assert_over(&["n1 install", "n1 kubelet"]);
    assert_volumes_back(cluster);
}

/// `script` owns the terminal. When it dies, unmoor gets SIGHUP and each of its writes fails.
fn a_closed_terminal_stops_the_run(cluster: &Cluster, plan: &Plan) {
    let line = format!(
        "exec {} apply -f {} --yes -vv --report closed.html",
        program().display(),
        plan.write()
    );
    let mut script = cluster.operator("script");
    let mut terminal =
        cluster.spawn(
            script
                .env("TERM", "xterm")
                .args(["-qfc", &line, "/dev/null"]),
        );
    wait_until("the run to wait for the step", || {
        terminal.stdout().contains("step upgrade-install")
    });
    terminal.signal(Signal::KILL);
    terminal.wait();
    wait_until("the report", || {
        cluster.read_file("closed.html").contains("SIGHUP")
    });
}

fn a_second_operator_waits_for_the_lease(cluster: &Cluster) {
    let trial = Trial::begin(cluster, "doubled");
    // Over ssh, the frozen run keeps its shell on the node.
    let plan = trial
        .plan(Via::Ssh)
        .nodes(&["n1"])
        .step_with("upgrade", trial.pause("install"))
        .step_with("upgrade", trial.step("kubelet", "restart-kubelet"));
    let holder = || cluster.get("Lease", LEASE)["spec"]["holderIdentity"].clone();

    let mut first = spawn_apply(cluster, &plan, &[]);
    trial.reach(&mut first, "n1 install");
    let first_holder = holder();
    apply(cluster, &plan, &[]).exits(5);
    assert_eq!(holder(), first_holder);
    assert_held(&cluster.node("n1"));

    first.signal(Signal::STOP);
    let mut second = spawn_apply(cluster, &plan, &[]);
    second.runs_until("the Lease changes hands", || holder() != first_holder);
    trial.resume("n1 install");
    second.wait().exits(0);
    trial.assert_over(&["n1 install", "n1 kubelet"]);
    assert_volumes_back(cluster);

    // The last that it knew, the node was clean and the kubelet's restart was next.
    cluster.clear_records();
    first.signal(Signal::CONT);
    first.wait().exits(5);
    cluster.assert_untouched();
    trial.assert_over(&["n1 install", "n1 kubelet"]);
}
