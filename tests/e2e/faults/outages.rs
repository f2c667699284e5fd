//! The API server or the host stops answering for a while. One run must ride it out.

use unmoor_lab::api::text;
use unmoor_lab::audit::Request;
use unmoor_lab::keeper::Component;
use unmoor_lab::prelude::*;

use super::{
    NEW, OLD, assert_volumes_back, deploy_lingerer, evicted_lingerer, let_go, with_volumes,
};
use crate::trial::{Trial, spawn_apply};

pub fn scenarios() -> Vec<Scenario> {
    scenarios![the_api_server_and_ssh_come_and_go]
}

const THROTTLED: &str = "throttled";

fn the_api_server_and_ssh_come_and_go() {
    let cluster = with_volumes(ClusterSpec::new(NEW).nodes(2, OLD).user(THROTTLED));
    a_restart_expires_the_watches(&cluster);
    throttled_and_cut_off_in_mid_step(&cluster);
}

fn a_restart_expires_the_watches(cluster: &Cluster) {
    deploy_lingerer(cluster);
    let trial = Trial::begin(cluster, "restarted");
    // The restart also ends the exec into the host pod.
    let plan = trial
        .plan(Via::Pod)
        .nodes(&["n1"])
        .step_with("upgrade", trial.step("kubelet", "restart-kubelet"));
    let mut run = spawn_apply(cluster, &plan, &[]);
    run.runs_until("only the lingerer is left to move", || {
        evicted_lingerer(cluster).is_some()
            && cluster.pods("lingerer").iter().any(Pod::is_ready)
            && cluster.pods("db").iter().any(|pod| pod.node.is_empty())
    });

    // A new API server cannot resume a watch from before the last write, of whatever kind.
    cluster.apply(&[&json!({"kind": "ConfigMap", "metadata": {"name": "last-write"}})]);
    cluster.stop_component(Component::ApiServer);
    let lists_all_pods =
        |it: &Request| it.verb == "list" && it.resource == "pods" && !it.uri.contains("Selector=");
    let pod_lists = || count(cluster, lists_all_pods);
    let before = pod_lists();
    cluster.start_component(Component::ApiServer);
    run.runs_until("the pods are listed afresh", || pod_lists() > before);

    let_go(cluster);
    run.wait().exits(0);
    trial.assert_over(&["n1 kubelet"]);
    assert_volumes_back(cluster);
}

fn throttled_and_cut_off_in_mid_step(cluster: &Cluster) {
    allow_one_request_at_a_time(cluster);
    let (node, trial) = (cluster.node("n1"), Trial::begin(cluster, "throttled"));
    let plan = trial
        .plan(Via::Ssh)
        .nodes(&["n1"])
        .step_with("upgrade", trial.pause("install"))
        .step_with("upgrade", trial.step("kubelet", "restart-kubelet"));
    let kubeconfig = cluster.kubeconfig(THROTTLED).display().to_string();
    let mut run = spawn_apply(cluster, &plan, &["--kubeconfig", &kubeconfig]);

    trial.reach(&mut run, "n1 install");
    let logins = || {
        node.sh("cat /var/log/sshd.log")
            .matches("Accepted publickey")
            .count()
    };
    let before = logins();
    node.sh("kill -KILL $(ps -o pid= --ppid \"$(cat /run/sshd.pid)\")");
    run.runs_until("it logs in again", || logins() > before);
    trial.resume("n1 install");

    run.wait().exits(0);
    assert!(
        count(cluster, |it| it.code == 429
            && it.resource != "pods/eviction")
            > 0,
        "nothing was throttled"
    );
    trial.assert_over(&["n1 install", "n1 kubelet"]);
    assert_volumes_back(cluster);
}

/// Makes [`THROTTLED`] an administrator whose requests get 429 whenever two overlap.
fn allow_one_request_at_a_time(cluster: &Cluster) {
    cluster.kubectl(&[
        "create",
        "clusterrolebinding",
        THROTTLED,
        "--clusterrole=cluster-admin",
        "--user",
        THROTTLED,
    ]);
    let metadata = json!({"name": THROTTLED});
    let limited = json!({"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}});
    let level = json!({"type": "Limited", "limited": limited});
    let everything = json!({"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": true});
    let schema = json!({
        "priorityLevelConfiguration": metadata,
        "matchingPrecedence": 2,
        "rules": [{"subjects": [{"kind": "User", "user": metadata}], "resourceRules": [everything]}],
    });
    cluster.apply(&[
        &json!({"kind": "PriorityLevelConfiguration", "metadata": metadata, "spec": level}),
        &json!({"kind": "FlowSchema", "metadata": metadata, "spec": schema}),
    ]);
    wait_until("the API server to take up the FlowSchema", || {
        text(
            &cluster.get("FlowSchema", THROTTLED),
            "/status/conditions/0/reason",
        ) == "Found"
    });
}

fn count(cluster: &Cluster, matches: impl Fn(&Request) -> bool) -> usize {
    cluster
        .audit()
        .iter()
        .filter(|request| request.is_from_unmoor() && matches(request))
        .count()
}
