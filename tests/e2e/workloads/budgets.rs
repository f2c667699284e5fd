//! Budgets and eviction webhooks in the shapes that operators give them. The scenario plays each operator.

use unmoor_lab::prelude::*;

use super::jobs::{assert_ran_once, start_job};
use super::{NEW, check, drain, gated, impact, owned_by, release, set_gate, spawn_drain};
use crate::harm::{exists, names, only_pod};
use crate::http::{Server, base64_of};

pub fn scenarios() -> Vec<Scenario> {
    scenarios![each_is_read_by_its_shape]
}

fn each_is_read_by_its_shape() {
    let cluster = ClusterSpec::new(NEW).nodes(2, NEW).start();
    hopeless_ones_are_refused_before_the_cordon(&cluster);
    those_that_someone_opens_are_waited_for(&cluster);
    a_sick_replica_is_waited_for_first(&cluster);
    a_finished_pod_is_not_waited_for(&cluster);
    webhooks_are_not_flooded(&cluster);
}

fn operators_pod(name: &str, kind: &str) -> Workload {
    Workload::pod(name)
        .pod_metadata(owned_by(kind, name))
        .only_on("n1")
}

fn await_status(cluster: &Cluster, budgets: &[&str]) {
    wait_until("the budgets to be judged", || {
        budgets.iter().all(|name| {
            let status = &cluster.get("PodDisruptionBudget", name)["status"];
            status["currentHealthy"] != 0 || status["conditions"][0]["reason"] == "SyncFailed"
        })
    });
}

fn attempts(cluster: &Cluster, pod: &str) -> usize {
    let requests = cluster.audit().into_iter();
    requests
        .filter(|request| request.resource == "pods/eviction" && request.name.starts_with(pod))
        .count()
}

fn hopeless_ones_are_refused_before_the_cordon(cluster: &Cluster) {
    let by_role = json!({"metadata": owned_by("Cluster", "cnpg"), "spec": {"selector": {"matchLabels": {"cnpg.io/instanceRole": "primary"}}}});
    let objects: [&dyn Manifest; 4] = [
        &operators_pod("unscaled", "Widget"),
        &operators_pod("cnpg", "Cluster").label("cnpg.io/instanceRole", "primary"),
        &Budget::max_unavailable("unscaled", 1),
        &Budget::min_available("cnpg", 1).with(by_role),
    ];
    cluster.deploy(&objects);
    await_status(cluster, &["unscaled", "cnpg"]);
    let status = cluster.get("PodDisruptionBudget", "unscaled")["status"].take();
    let own_words = status["conditions"][0]["message"].to_string();
    cluster.clear_records();

    for output in [check(cluster, &[]).exits(1), drain(cluster, &[]).exits(1)] {
        names(
            &output,
            "blocker",
            "budget-impossible",
            &["pdb/default/unscaled", own_words.trim_matches('"')],
        );
        names(
            &output,
            "blocker",
            "budget-impossible",
            &["pdb/default/cnpg", "only one", "enablePDB"],
        );
    }
    cluster.assert_untouched();

    let standby = Workload::pod("standby")
        .pod_metadata(owned_by("Cluster", "cnpg"))
        .only_on("n2");
    cluster.deploy(&[&standby]);
    names(
        &check(cluster, &[]),
        "warning",
        "budget-exhausted",
        &["the operator of cluster/default/cnpg"],
    );
    cluster.undeploy(&[&standby]);
    cluster.undeploy(&objects);
}

fn those_that_someone_opens_are_waited_for(cluster: &Cluster) {
    let (zalando, eck) = (
        Workload::stateful_set("zalando", 2),
        Workload::stateful_set("eck", 1),
    );
    cluster.deploy_on(
        "n1",
        &[
            &zalando,
            &eck,
            &operators_pod("kubevirt", "VirtualMachineInstance"),
        ],
    );
    let (job, _) = start_job(cluster, "batch");
    let set_role = |role: &str| {
        cluster.patch(
            "Pod",
            "zalando-0",
            &json!({"metadata": {"labels": {"spilo-role": role}}}),
        )
    };
    set_role("master");
    let budgets: [&dyn Manifest; 4] = [
        &Budget::min_available("kubevirt", 1)
            .with(json!({"metadata": owned_by("VirtualMachineInstance", "kubevirt")})),
        &Budget::min_available("zalando", 1)
            .with(json!({"spec": {"selector": {"matchLabels": {"spilo-role": "master"}}}})),
        &Budget::min_available("eck", 1)
            .with(json!({"metadata": owned_by("Elasticsearch", "eck")})),
        &Budget::min_available("batch", 1),
    ];
    cluster.apply(&budgets);
    await_status(cluster, &["kubevirt", "zalando", "eck", "batch"]);
    cluster.clear_records();

    for output in [
        check(cluster, &[]).exits(0),
        drain(cluster, &["--timeout=5s", "--wait-for-jobs=0s"]).exits(4),
    ] {
        let severity = if output.code == Some(0) {
            "warning"
        } else {
            "blocker"
        };
        for who in [
            "the operator of virtualmachineinstance/default/kubevirt",
            "whoever sets the label spilo-role",
            "the operator of elasticsearch/default/eck",
            "has finished",
        ] {
            names(&output, severity, "budget-exhausted", &[who]);
        }
    }
    assert_eq!(impact(&check(cluster, &[]), "eck"), "up-to-operator");

    let mut run = spawn_drain(cluster, &["--wait-for-jobs=0s"]);
    run.runs_until("its eviction is tried again", || {
        attempts(cluster, "kubevirt") == 2
    });
    cluster.delete("Pod", "kubevirt");
    set_role("replica");
    cluster.patch(
        "PodDisruptionBudget",
        "eck",
        &json!({"spec": {"minAvailable": 0}}),
    );
    assert_eq!(attempts(cluster, "batch"), 0);
    cluster.node("n1").sh("touch /mnt/batch/done");
    run.wait().exits(0);
    assert_ran_once(cluster, "batch");
    release(cluster);
    cluster.undeploy(&budgets);
    cluster.undeploy(&[&zalando, &eck, &job]);
}

fn a_sick_replica_is_waited_for_first(cluster: &Cluster) {
    let (pair, bystander) = (
        gated(Workload::stateful_set("pair", 1)),
        Workload::deployment("bystander", 1),
    );
    set_gate(cluster, "n1", true);
    cluster.deploy_on("n1", &[&pair, &bystander]);
    let sick = gated(Workload::pod("sick"))
        .label("app", "pair")
        .only_on("n2");
    let budget = Budget::min_available("pair", 1);
    cluster.apply(&[&sick, &budget]);
    wait_until("the budget to count both", || {
        cluster.get("PodDisruptionBudget", "pair")["status"]["expectedPods"] == 2
    });
    cluster.clear_records();

    let stopped = drain(cluster, &["--timeout=5s"]).exits(4);
    names(
        &stopped,
        "blocker",
        "budget-exhausted",
        &[
            "until 2 of its 2 pods are ready",
            "not ready: pod/default/sick",
        ],
    );
    assert_eq!(attempts(cluster, ""), 0);

    let run = spawn_drain(cluster, &[]);
    set_gate(cluster, "n2", true);
    run.wait().exits(0);
    release(cluster);
    cluster.undeploy(&[&pair, &bystander, &sick, &budget]);
}

fn a_finished_pod_is_not_waited_for(cluster: &Cluster) {
    let web = Workload::deployment("web", 2);
    cluster.deploy_on("n1", &[&web]);
    let done = Workload::pod("done")
        .label("app", "web")
        .only_on("n2")
        .pod_spec(json!({"restartPolicy": "Never"}))
        .script("true");
    let budget = Budget::min_available("web", 2);
    cluster.apply(&[&done, &budget]);
    wait_until("the budget to count the finished pod", || {
        let status = cluster.get("PodDisruptionBudget", "web")["status"].take();
        cluster.get("Pod", "done")["status"]["phase"] == "Succeeded"
            && status["expectedPods"] == 3
            && status["currentHealthy"] == 2
    });
    drain(cluster, &["--timeout=90s"]).exits(0);
    assert!(
        cluster
            .pods("web")
            .iter()
            .any(|pod| pod.node == "n2" && pod.is_ready())
    );
    release(cluster);
    cluster.undeploy(&[&done, &web, &budget]);
}

fn webhooks_are_not_flooded(cluster: &Cluster) {
    cluster.deploy(&[
        &operators_pod("strimzi", "StrimziPodSet"),
        &operators_pod("launcher", "VirtualMachineInstance"),
    ]);
    let pods = ["strimzi", "launcher"].map(|name| only_pod(cluster, name));
    let webhook = start_denying_evictions(cluster);
    let asked = |requests: &[Value], pod: &Pod| {
        requests
            .iter()
            .filter(|it| it["request"]["name"] == pod.name)
            .count()
    };

    let stopped = drain(cluster, &["--timeout=4s"]).exits(4);
    for pod in &pods {
        names(
            &stopped,
            "blocker",
            "eviction-refused",
            &[&pod.name, "operator", "it will be moved"],
        );
    }
    webhook.take();

    let (began, mut run) = (Instant::now(), spawn_drain(cluster, &[]));
    holds_for(seconds(20), "the drain waits", || run.is_running());
    assert!(pods.iter().all(|pod| exists(cluster, pod)));
    pods.iter().for_each(|pod| cluster.delete("Pod", &pod.name));
    let waited = began.elapsed().as_secs();
    run.wait().exits(0);
    // At once, and then after 5, 15, 35 and 75 seconds.
    let most = 1 + [5, 15, 35, 75]
        .iter()
        .filter(|due| **due <= waited + 1)
        .count();
    let requests = webhook.take();
    for pod in &pods {
        assert!((2..=most).contains(&asked(&requests, pod)), "{requests:#?}");
    }
    release(cluster);
}

/// It denies with 500 as Strimzi does, and with 429 as KubeVirt does.
fn start_denying_evictions(cluster: &Cluster) -> Server {
    let file = |name: &str| cluster.dir().join(name);
    let server = Server::admitting(
        cluster,
        &file("server.crt"),
        &file("server.key"),
        |request| {
            let code = if request["name"] == "strimzi" {
                500
            } else {
                429
            };
            json!({"allowed": false, "status": {"code": code, "message": "it will be moved"}})
        },
    );
    let authority = base64_of(&file("ca.crt"));
    cluster.apply(&[&json!({"kind": "ValidatingWebhookConfiguration", "metadata": {"name": "mover"}, "webhooks": [{
        "name": "mover.lab.test",
        "clientConfig": {"url": format!("https://{}/", server.address), "caBundle": authority},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/eviction"]}],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }]})]);
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "strimzi"}});
    let path = format!("{}/eviction?dryRun=All", cluster.path("Pod", "strimzi"));
    wait_until("the webhook to be called", || {
        cluster
            .api()
            .post(&path, &eviction)
            .is_err_and(|error| error.to_string().contains("it will be moved"))
    });
    server
}
