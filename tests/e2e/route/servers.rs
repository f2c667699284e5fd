//! API servers at mixed versions behind one address, and kubelets that are hard to read.

use unmoor_lab::api::items;
use unmoor_lab::prelude::*;
use unmoor_lab::process;

use crate::harm::{alarms, names, scan};
use crate::trial::apply;

pub fn scenarios() -> Vec<Scenario> {
    scenarios![
        the_oldest_server_counts.long,
        servers_that_cannot_be_told_apart.long
    ]
}

const OLD: &str = "1.32.3";
const NEW: &str = "1.33.4";

fn upgrade_server(cluster: &Cluster, number: usize) {
    unmoor_lab::install::ensure_installed(&[NEW]).unwrap();
    process::run(cluster.operator("sh").args([
        "-c",
        &format!("{} {NEW} {number}", cluster.upgrade_command()),
    ]))
    .unwrap();
    let readiness = format!(
        "https://{}:6443/readyz",
        unmoor_lab::network::api_server_address(number)
    );
    wait_until("the server to be ready", || {
        process::run(cluster.operator("curl").args(["-fsk", "-m5", &readiness])).is_ok()
    });
    wait_until("both servers to be in the Service", || {
        let slice = cluster
            .api()
            .get("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes");
        slice.is_ok_and(|slice| items(&slice, "/endpoints").len() == 2)
    });
}

fn check(cluster: &Cluster, plan: &Plan) -> Output {
    cluster.unmoor(&["check", "--trust-plan", "-f", &plan.write(), "-o", "json"])
}

fn the_oldest_server_counts() {
    let node = NodeSpec::new(OLD).flag("--config-dir=/etc/kubernetes/drop-ins");
    let cluster = ClusterSpec::new(OLD).api_servers(2).node(node).start();
    let alone = json!({"accept": [{"rule": "single-node-cluster", "reason": "There is one."}]});
    drop_ins_are_read(
        &cluster.node("n1"),
        &Plan::upgrade(&cluster, NEW, Via::Ssh).with(alone.clone()),
    );
    a_restart_that_changes_nothing_is_confirmed(&cluster, &alone);
    let plan = Plan::upgrade(&cluster, NEW, Via::Ssh).with(alone);

    upgrade_server(&cluster, 1);
    cluster.clear_records();
    for output in [
        check(&cluster, &plan),
        check(&cluster, &plan),
        apply(&cluster, &plan, &[]),
    ] {
        let output = output.exits(1);
        names(
            &output,
            "blocker",
            "version-skew",
            &["oldest API server, v1.32.3"],
        );
        assert!(!output.stdout.contains("told apart"), "{output}");
    }
    cluster.assert_untouched();

    upgrade_server(&cluster, 2);
    apply(&cluster, &plan, &[]).exits(0);
    assert_eq!(cluster.truth().versions_started("n1"), [NEW]);
}

fn drop_ins_are_read(node: &Node, plan: &Plan) {
    let (cluster, file) = (
        node.cluster(),
        "/etc/kubernetes/drop-ins/more/10-gates.conf",
    );
    let text = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nfeatureGates: {CPUManager: true}\n";
    node.sh(&format!(
        "sleep 1; mkdir -p $(dirname {file}); printf '{text}' >{file}"
    ));
    names(&scan(node), "warning", "restart-pending", &[file]);
    node.restart_kubelet();
    assert!(alarms(&scan(node)).is_empty());
    // These credentials cannot ask the kubelet itself.
    let roles = crate::roles::install_roles(cluster);
    let gate = crate::roles::account_with(cluster, &roles, "gate", &["unmoor-gate"]);
    let report = cluster.unmoor(&[
        "check",
        "--trust-plan",
        "-f",
        &plan.write(),
        "-o",
        "json",
        "--kubeconfig",
        &gate,
    ]);
    names(&report, "blocker", "removed-feature-gate", &["CPUManager"]);
    node.sh(&format!("rm {file}"));
}

fn a_restart_that_changes_nothing_is_confirmed(cluster: &Cluster, waiver: &Value) {
    let before = cluster.truth().versions_started("n1").len();
    let plan =
        Plan::new(cluster, "restart", Via::Ssh).step("upgrade", "restart", "restart-kubelet");
    apply(
        cluster,
        &plan
            .with(waiver.clone())
            .with(json!({"timeouts": {"confirm": "90s"}})),
        &[],
    )
    .exits(0);
    assert!(cluster.truth().versions_started("n1").len() > before);
}

fn servers_that_cannot_be_told_apart() {
    let spec = ClusterSpec {
        hides_api_servers: true,
        ..ClusterSpec::new(OLD).api_servers(2)
    };
    let cluster = spec.start();
    let status = json!({"nodeInfo": {"kubeletVersion": format!("v{OLD}")}});
    cluster
        .api()
        .post(
            "/api/v1/nodes",
            &json!({"metadata": {"name": "n1"}, "status": status}),
        )
        .unwrap();
    upgrade_server(&cluster, 1);

    let plan = Plan::upgrade(&cluster, NEW, Via::Ssh).write();
    let report = cluster.unmoor(&["check", "-f", &plan, "--via=none", "-o", "json"]);
    names(
        &report,
        "note",
        "not-inspected",
        &["cannot be told apart", "there are 2"],
    );
    names(
        &report,
        "blocker",
        "version-skew",
        &["oldest API server, v1.32.3"],
    );

    // A snapshot's lists leave connections open. If its samples used those, they could all go to one server.
    let file = cluster.file("saved.json");
    for _ in 0..20 {
        cluster.unmoor(&["snapshot", &file, "--via=none"]).exits(0);
        let saved = cluster
            .spawn_unmoor(&["check", "-f", &plan, "--snapshot", &file, "-o", "json"])
            .wait();
        names(
            &saved,
            "blocker",
            "version-skew",
            &["oldest API server, v1.32.3"],
        );
    }
}
