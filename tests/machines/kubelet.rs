//! A kubelet's upgrade and its rollback, under a real systemd.

use unmoor_lab::prelude::*;

use crate::guest::{self, App, GUEST, NEW, OLD};

pub fn scenarios() -> Vec<Scenario> {
    scenarios![is_rolled_back_and_upgraded]
}

fn is_rolled_back_and_upgraded() {
    let cluster = guest::start(OLD);
    let node = cluster.node(GUEST);
    let app = App::deploy(&cluster, &[(Storage::Lvm, "lvm")]);

    // unmoor loses its pod with the kubelet, so only the node itself can go back.
    let broken = guest::plan(&cluster, "broken", Via::Pod)
        .target(NEW)
        .step("upgrade", "kubelet", &guest::broken_kubelet())
        .step("rollback", "back", &format!("set-kubelet {OLD}"))
        .with(json!({"rollback": {"after": "20s"}}));
    guest::apply(&cluster, &broken)
        .exits(1)
        .finds("rolled-back");
    guest::assert_rolled_back(&node);
    app.assert_back();

    upgrade(&node, &app, Via::Pod);
    node.set_kubelet(OLD, "");
    upgrade(&node, &app, Via::Ssh);
}

fn upgrade(node: &Node, app: &App, via: Via) {
    let cluster = node.cluster();
    let plan = guest::plan(cluster, &format!("by-{via:?}"), via)
        .target(NEW)
        .step("upgrade", "kubelet", &format!("set-kubelet {NEW}"));
    guest::apply(cluster, &plan).exits(0);
    assert_eq!(cluster.truth().versions_started(GUEST), [NEW]);
    assert_eq!(node.kubelet_version(), NEW);
    app.assert_back();
}
