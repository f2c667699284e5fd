//! Nodes that reboot, and nodes whose first process is systemd.

use unmoor_lab::prelude::*;

use super::{NEW, OLD, assert_held, assert_volumes_back, with_volumes};
use crate::trial::{Trial, apply, spawn_apply};

pub fn scenarios() -> Vec<Scenario> {
    scenarios![systemd_and_reboots.long]
}

fn systemd_and_reboots() {
    let cluster = with_volumes(
        ClusterSpec::new(NEW)
            .node(NodeSpec::new(OLD).systemd())
            .nodes(1, OLD),
    );
    a_step_is_a_unit_of_its_own(&cluster);
    a_step_reboots(&cluster, "reboot-by-ssh", Via::Ssh, "n1");
    a_step_reboots(&cluster, "reboot-by-pod", Via::Pod, "n2");
}

fn a_step_is_a_unit_of_its_own(cluster: &Cluster) {
    let (node, trial) = (cluster.node("n1"), Trial::begin(cluster, "systemd"));
    let plan = trial
        .plan(Via::Pod)
        .nodes(&["n1"])
        .step_with("upgrade", trial.pause("install"))
        .step_with(
            "upgrade",
            trial.step("kubelet", "systemctl restart kubelet"),
        );
    let mut run = spawn_apply(cluster, &plan, &[]);

    trial.reach(&mut run, "n1 install");
    let units = node.sh("systemctl list-units --state=running --no-legend --full 'run-*.service'");
    assert!(units.contains("unmoor"), "the step is not among {units:?}");
    let launcher = cluster.unmoor_pods("host").pop().expect("a host pod");
    cluster.delete("Pod", &launcher.full_name());
    run.runs_until("the step's launcher is gone", || {
        cluster
            .unmoor_pods("host")
            .iter()
            .all(|pod| pod.uid != launcher.uid)
    });
    trial.resume("n1 install");

    run.wait().exits(0);
    trial.assert_over(&["n1 install", "n1 kubelet"]);
    assert_eq!(cluster.truth().versions_started("n1"), [OLD]);
    assert_volumes_back(cluster);
}

fn a_step_reboots(cluster: &Cluster, name: &'static str, via: Via, node: &str) {
    let (node, trial) = (cluster.node(node), Trial::begin(cluster, name));
    // The sleep ends with the machine, so the step leaves no exit status.
    let mut reboot = trial.step("reboot", "reboot; sleep 600");
    reboot["reboots"] = true.into();
    let plan = trial
        .plan(via)
        .nodes(&[&node.name])
        .step_with("upgrade", reboot);
    let plan = plan.step_with("upgrade", trial.pause("after"));
    let [reboot, after] = ["reboot", "after"].map(|step| format!("{} {step}", node.name));

    let mut run = spawn_apply(cluster, &plan, &[]);
    trial.reach(&mut run, &after);
    assert_eq!(
        cluster.truth().boots(&node.name),
        1,
        "the next step did not wait for the reboot"
    );
    assert_held(&node);
    trial.resume(&after);
    run.wait().exits(0);
    assert_volumes_back(cluster);

    // Only the node's journal can tell that a plan with no target is done.
    apply(cluster, &plan, &[]).exits(0);
    trial.assert_over(&[&reboot, &after]);
    assert_eq!(cluster.truth().boots(&node.name), 1);
}
