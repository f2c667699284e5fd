//! When unmoor cannot be sure, it says why and touches nothing.

use unmoor_lab::prelude::*;

pub fn scenarios() -> Vec<Scenario> {
    scenarios![name_the_cause_and_touch_nothing]
}

fn name_the_cause_and_touch_nothing() {
    let cluster = ClusterSpec::new("1.34.3")
        .nodes(2, "1.33.4")
        .user("reader")
        .start();
    let shared = Volume::share("shared");
    cluster.deploy(&[
        &shared,
        &Workload::daemon_set("agent")
            .mounts(&shared)
            .only_on("n1")
            .tolerates_everything(),
    ]);
    let step_leaves_a_trace = format!("echo ran >{}", cluster.file("trace"));
    let plan =
        Plan::upgrade(&cluster, "1.34.3", Via::Ssh).step("prepare", "trace", &step_leaves_a_trace);

    for refusal in [
        bad_usage,
        missing_permission,
        unreachable_host,
        wrong_host,
        cut_off_collector,
        unreachable_cluster,
    ] {
        refusal(&cluster, plan.clone());
        cluster.assert_untouched();
        assert_eq!(cluster.read_file("trace"), "", "a step ran");
    }
    cluster.assert_nothing_left();
}

#[track_caller]
fn apply(cluster: &Cluster, plan: &Plan) -> Output {
    cluster
        .spawn_unmoor(&["apply", "-f", &plan.write(), "--yes", "-o", "json"])
        .wait_within(seconds(90))
}

fn bad_usage(cluster: &Cluster, plan: Plan) {
    cluster
        .unmoor(&["apply", "-f", &plan.write()])
        .exits(2)
        .says("--yes");
    cluster
        .unmoor(&["apply", "-f", &plan.write(), "--yes", "--via", "none"])
        .exits(2)
        .says("none");
    cluster
        .unmoor(&["apply", "--trust-plan", "-f", &plan.write(), "--dry-run"])
        .exits(0);
    apply(cluster, &plan.clone().with(json!({"rolout": {}})))
        .exits(2)
        .says("rolout");
    apply(cluster, &plan.clone().nodes(&["n1", "n9"]))
        .exits_one_of(&[1, 2])
        .says("n9");
    apply(cluster, &plan.target("1.35.0"))
        .exits(1)
        .finds("version-skew");
}

fn missing_permission(cluster: &Cluster, plan: Plan) {
    let rules = json!([
        {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]},
        {"apiGroups": ["", "coordination.k8s.io"], "resources": ["nodes", "pods", "leases", "events"], "verbs": ["*"]},
    ]);
    cluster.apply(&[
        &json!({"kind": "ClusterRole", "metadata": {"name": "all-but-eviction"}, "rules": rules}),
        &json!({
            "kind": "ClusterRoleBinding",
            "metadata": {"name": "reader"},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "all-but-eviction"},
            "subjects": [{"apiGroup": "rbac.authorization.k8s.io", "kind": "User", "name": "reader"}],
        }),
    ]);
    let mut command = cluster.unmoor_command();
    command
        .env("KUBECONFIG", cluster.kubeconfig("reader"))
        .args(["apply", "-f", &plan.write(), "--yes", "-o", "json"]);
    cluster
        .spawn(&mut command)
        .wait()
        .exits(1)
        .finds("missing-permission")
        .says("eviction");
}

fn unreachable_host(cluster: &Cluster, plan: Plan) {
    // The node's sshd listens only on port 22.
    let closed_port =
        json!({"host": {"ssh": {"options": ["-F", cluster.ssh_config(), "-p", "2222"]}}});
    apply(cluster, &plan.clone().with(closed_port))
        .exits(3)
        .finds("host-unreachable")
        .says("Connection refused");

    let no_image = json!({"host": {"via": "pod", "pod": {"image": "localhost/absent:1"}}});
    apply(cluster, &plan.with(no_image))
        .exits(3)
        .finds("host-unreachable")
        .says("localhost/absent:1");
}

/// n2 is clean, so to take its word for n1 would be to upgrade n1 under a mount.
fn wrong_host(cluster: &Cluster, plan: Plan) {
    let enter = Via::template(cluster);
    let always_n2 = cluster.write_file(
        "always-n2",
        &format!(
            "shift; exec {} n2 \"$@\"",
            enter[..enter.len() - 1].join(" ")
        ),
    );
    let host = json!({"host": {"via": "command", "command": ["sh", always_n2, "{node}"]}});
    let plan = plan.nodes(&["n1"]).with(host);
    let asking = plan.clone().with(json!({"nodes": {"when": "false"}}));
    for plan in [plan, asking] {
        apply(cluster, &plan).exits(3).finds("host-unreachable");
    }
}

/// What is left of a report must not pass for all of it, not even on a node that is clean.
fn cut_off_collector(cluster: &Cluster, plan: Plan) {
    let through = |filter: &str| {
        // After `exec`, only the filter holds stdout, so its end is an orderly end of the output.
        let wrapper = cluster.write_file("filter", &format!("exec \"$@\" > >({filter})"));
        [vec!["bash".to_owned(), wrapper], Via::template(cluster)].concat()
    };
    let verify = |filter: &str| {
        cluster.unmoor(&[
            "verify",
            "n2",
            "-o",
            "json",
            "--via",
            "command",
            "--host-command",
            &through(filter).join(" "),
        ])
    };
    verify("tee whole").exits(0);
    let size = cluster.read_file("whole").len();
    let cut_at = |percent: usize| format!("dd bs=1 count={} status=none", size * percent / 100);
    for percent in [0, 20, 50, 80, 95] {
        verify(&cut_at(percent)).exits(3).finds("host-unreachable");
    }
    let host = json!({"host": {"via": "command", "command": through(&cut_at(50))}});
    apply(cluster, &plan.with(host))
        .exits(3)
        .finds("host-unreachable");
}

fn unreachable_cluster(cluster: &Cluster, plan: Plan) {
    let config = std::fs::read_to_string(cluster.kubeconfig("reader")).expect("the lab wrote it");
    let closed_port =
        cluster.write_file("closed-port", &config.replace("198.18.0.1", "198.18.0.1:1"));
    let refusal = cluster.unmoor(&[
        "apply",
        "-f",
        &plan.write(),
        "--yes",
        "--kubeconfig",
        &closed_port,
    ]);
    refusal.exits(3).says("198.18.0.1:1");
}
