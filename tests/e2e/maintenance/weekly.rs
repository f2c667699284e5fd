//! One unchanged plan, with the roles that `print rbac` gives: it asks each node, waits for approval, and meets a bad node.

use unmoor_lab::prelude::*;

use super::{BALANCER_LABEL, VERSION, announced, noting_hooks, take_hooks};
use crate::roles::{account_with, assert_not_stored, assert_nothing_forbidden, install_roles_with};
use crate::trial::{Trial, reported};

pub fn scenarios() -> Vec<Scenario> {
    scenarios![a_patch_needs_no_wrapper]
}

const SECRET: &str = "it's $(hunter2) *";

struct Week<'a> {
    cluster: &'a Cluster,
    trial: Trial<'a>,
    file: String,
    kubeconfig: String,
}

fn a_patch_needs_no_wrapper() {
    let cluster = ClusterSpec::new(VERSION).nodes(4, VERSION).start();
    let agents =
        ["shipper", "exporter"].map(|name| Workload::daemon_set(name).tolerates_everything());
    cluster.deploy(&[&agents[0], &agents[1], &health("good")]);
    for node in &cluster.nodes()[..3] {
        node.sh("touch /run/patch-me");
    }
    let trial = Trial::begin(&cluster, "weekly");
    let script = format!(
        "echo \"token: $TOKEN\"; printf %s \"$TOKEN\" >{}; test ! -e /run/broken; rm /run/patch-me; restart-kubelet",
        cluster.file("received")
    );
    let mut patch = trial.step("patch", &script);
    patch["secretEnv"] = json!(["TOKEN"]);
    let gate = json!({"name": "storage", "resource": {"apiVersion": "v1", "kind": "ConfigMap", "namespace": "default", "name": "health"}, "expr": "object.data.state == 'good'"});
    let plan = trial
        .plan(Via::Pod)
        .step_with("upgrade", trial.pause("look"))
        .step_with("upgrade", patch)
        .with(noting_hooks(&cluster))
        .with(json!({
        "nodes": {"when": "test -e /run/patch-me"},
        "drain": {"evictDaemonSets": ["app=shipper"]},
        "rollout": {"pauseAfterCanary": true, "gates": [gate, {"name": "no-secret", "run": "test -z \"${TOKEN-}\""}]},
        }));
    let file = plan.write();
    let kubeconfig = account_with(
        &cluster,
        &install_roles_with(&cluster, &["-f", &file]),
        "patcher",
        &["unmoor-apply"],
    );
    let week = Week {
        cluster: &cluster,
        trial,
        file,
        kubeconfig,
    };

    week.apply(&["--dry-run", "-o", "text"])
        .wait()
        .exits(0)
        .says("afterRun")
        .says("storage")
        .says("daemonset/default/shipper");
    assert_eq!(take_hooks(&cluster), [""; 0]);
    week.the_canary_is_approved_and_the_next_node_fails();
    week.the_bad_node_is_skipped(&plan);
    week.it_is_retried_and_the_report_has_every_run();

    let starts = week.trial.starts();
    week.apply(&[])
        .wait()
        .exits(0)
        .says("no node needs the plan");
    assert_eq!(
        (week.trial.starts(), take_hooks(&cluster)),
        (starts, Vec::new())
    );
    assert!(cluster.truth().kubelet_starts("n4").is_empty());
    assert_nothing_forbidden(&cluster);
    week.trial.assert_clean();
}

fn health(state: &str) -> Value {
    json!({"kind": "ConfigMap", "metadata": {"name": "health"}, "data": {"state": state}})
}

impl Week<'_> {
    fn spawn(&self, arguments: &[&str]) -> Process {
        self.cluster.spawn(
            self.cluster
                .unmoor_command()
                .env("KUBECONFIG", &self.kubeconfig)
                .env("TOKEN", SECRET)
                .args(arguments),
        )
    }

    fn apply(&self, more: &[&str]) -> Process {
        let format: &[&str] = if more.contains(&"-o") {
            &[]
        } else {
            &["-o", "json"]
        };
        self.spawn(
            &[
                &["apply", "-f", &self.file, "--yes", "--trust-plan"],
                format,
                more,
            ]
            .concat(),
        )
    }

    fn the_canary_is_approved_and_the_next_node_fails(&self) {
        let Self { cluster, trial, .. } = self;
        let (canary, next) = (cluster.node("n1"), cluster.node("n2"));
        let exporter = canary.pod("exporter").unwrap();
        let mut run = self.apply(&["-vvv"]);
        trial.reach(&mut run, "n1 look");
        assert_eq!(
            announced(&canary),
            ["Drained", "MaintenanceInProgress", BALANCER_LABEL]
        );
        assert!(
            canary.pod("shipper").is_none() && canary.pod("exporter").unwrap().uid == exporter.uid
        );
        trial.resume("n1 look");

        let says = |run: &Process, text: &str| run.stderr().contains(text);
        wait_until("the run to wait for approval", || {
            says(&run, "needs your approval")
        });
        holds_for(seconds(2), "no node starts", || !next.is_cordoned());
        assert_eq!(
            take_hooks(cluster),
            ["beforeRun", "beforeNode n1", "afterNode n1 ok"]
        );
        assert!(
            announced(&canary).is_empty()
                && canary.pod("shipper").is_some_and(|pod| pod.is_ready())
        );
        self.spawn(&["status", "-f", &self.file, "--via", "none"])
            .wait()
            .exits(0)
            .says("Next: unmoor resume")
            .says("afterRun")
            .says("storage");

        cluster.apply(&[&health("bad")]);
        self.spawn(&["resume"]).wait().exits(0);
        wait_until("the gate to be closed", || {
            says(&run, "the expression is false")
        });
        self.spawn(&["pause", "--reason", "lunch"]).wait().exits(0);
        cluster.apply(&[&health("good")]);
        wait_until("the run to be paused", || says(&run, "(lunch)"));
        assert!(!next.is_cordoned() && take_hooks(cluster).is_empty());

        next.sh("touch /run/broken");
        trial.resume("n2 look");
        self.spawn(&["resume"]).wait().exits(0);
        let stopped = run.wait().exits(4).finds("step-failed").says("token: ***");
        assert_eq!(take_hooks(cluster), ["beforeNode n2", "afterRun held n2"]);
        assert_eq!(cluster.read_file("received"), SECRET);
        assert!(!stopped.to_string().contains("hunter2"));
        assert_not_stored(cluster, "hunter2");
        next.try_sh("grep -r -D skip hunter2 /var/lib/unmoor /var/log")
            .exits(1);
    }

    fn the_bad_node_is_skipped(&self, plan: &Plan) {
        let Self { cluster, trial, .. } = self;
        let with = |fields: Value| {
            plan.clone()
                .with(json!({"rollout": {"pauseAfterCanary": false}}))
                .with(fields)
                .write()
        };
        with(json!({"timeouts": {"gate": "1s"}}));
        self.apply(&["--skip", "n2"])
            .wait()
            .exits_one_of(&[1, 4])
            .finds("rollout-paused")
            .says("held n2");
        assert!(!trial.has_started("n3 look"));
        take_hooks(cluster);

        with(json!({"rollout": {"maxUnavailable": 2}}));
        trial.resume("n3 look");
        let done = self
            .apply(&["--skip", "n2"])
            .wait()
            .exits(0)
            .finds("node-skipped");
        assert_eq!(
            take_hooks(cluster),
            [
                "beforeRun",
                "beforeNode n3",
                "afterNode n3 ok",
                "afterRun ok n2"
            ]
        );
        assert_eq!(reported(&done, "n4")["state"], "not needed, by nodes.when");
        let skipped = cluster.node("n2");
        assert!(
            skipped.is_cordoned()
                && skipped.fences().len() == 1
                && skipped.pod("shipper").is_none()
        );
    }

    fn it_is_retried_and_the_report_has_every_run(&self) {
        let cluster = self.cluster;
        cluster.node("n2").sh("rm /run/broken");
        let done = self
            .apply(&["--retry", "n2", "--report", "run.html"])
            .wait()
            .exits(0);
        // n4 has no journal, and that is no failure to read one.
        assert!(!done.stdout.contains("earlier runs"), "{done}");
        assert_eq!(
            take_hooks(cluster),
            ["beforeRun", "afterNode n2 ok", "afterRun ok"]
        );
        let page = cluster.read_file("run.html");
        for fact in [
            "Earlier runs",
            "pausing on n1",
            "pausing on n2",
            "pausing on n3",
            "afterNode for n2: done",
            "the gates have passed: storage",
        ] {
            assert!(page.contains(fact), "{fact}: {page}");
        }
        assert!(!page.contains("hunter2"));
    }
}
