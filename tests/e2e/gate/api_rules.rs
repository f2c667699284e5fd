//! `check --via none`, as a user who has only the gate's role, on the cluster of [`super::stage`].

use unmoor_lab::api::{items, text};
use unmoor_lab::prelude::*;

use super::{assert_objections, found, stage};

fn hop<'a>(cluster: &'a Cluster, version: &str, nodes: &[&str]) -> Plan<'a> {
    Plan::upgrade(cluster, version, Via::Pod).nodes(nodes)
}

#[track_caller]
fn as_gate(cluster: &Cluster, arguments: &[&str]) -> Output {
    let mut command = cluster.unmoor_command();
    cluster
        .spawn(
            command
                .env("KUBECONFIG", cluster.kubeconfig("gate"))
                .args(arguments)
                .args(["-o", "json"]),
        )
        .wait()
}

#[track_caller]
fn check(cluster: &Cluster, plan: &Plan, flags: &[&str]) -> Output {
    as_gate(
        cluster,
        &[&["check", "-f", &plan.write(), "--via", "none"], flags].concat(),
    )
}

pub fn finds_each_hazard(cluster: &Cluster) {
    let store = json!({"selector": "app=store", "drivers": ["disks.example.com"]});
    let plan = Plan::upgrade(cluster, "1.24.3", Via::Pod)
        .with(json!({"drain": {"storageProviders": [store]}}));
    let output = check(cluster, &plan, &[])
        .exits(1)
        .says("the array is offline");
    assert_objections(
        &output,
        &[
            "blocker attachment-stuck busy stuck-busy",
            "blocker budget-impossible busy strict",
            "blocker budget-overlap busy twice-0",
            "blocker cannot-fence busy self-scheduled",
            "blocker csi-driver-missing busy absent.example.com",
            "blocker empty-dir-data busy scratch-0",
            "blocker node-not-ready down down",
            "blocker provider-cycle busy store-0",
            "blocker static-pod-volume busy static",
            "blocker unmanaged-pod busy bare",
            "blocker unsupported-node windows windows",
            "blocker unsupported-runtime docker",
            "blocker volume-on-two-nodes busy doubled",
            "warning budget-exhausted busy degraded",
            "warning local-volume-pins-pod tied cache-0",
            "warning no-room tied picky-0",
        ],
    );
    let report = output.json();
    assert!(
        items(&report, "/findings")
            .iter()
            .all(|finding| finding["remedy"].is_string()),
        "{report:#}"
    );
    assert!(
        items(&report, "/nodes")
            .iter()
            .all(|node| node["inspected"] == false),
        "{report:#}"
    );
    let unseen = format!("{:?}", output.findings("not-inspected"));
    for what in ["mounts", "removed flags", "feature gates", "permissions"] {
        assert!(
            unseen.contains(what),
            "it does not say that {what} went unseen: {unseen}"
        );
    }

    let allowed =
        plan.with(json!({"drain": {"deleteEmptyDirData": true, "evictUnmanagedPods": true}}));
    let output = check(cluster, &allowed, &[]);
    assert_eq!(
        [
            output.findings("empty-dir-data"),
            output.findings("unmanaged-pod")
        ]
        .concat(),
        [] as [Value; 0]
    );
}

pub fn finds_what_each_change_would_break(cluster: &Cluster) {
    let blocked = |plan: Plan, expected: &[&str]| {
        let output = check(cluster, &plan, &[]).exits(1);
        assert_objections(&output, expected);
        output
    };
    assert_objections(
        &check(
            cluster,
            &hop(cluster, "1.24.3", &["healthy", "old-runtime"]),
            &[],
        )
        .exits(0),
        &[],
    );
    blocked(
        hop(cluster, "1.25.0", &["healthy"]),
        &["blocker version-skew healthy"],
    );
    blocked(
        hop(cluster, "1.23.5", &["healthy"]),
        &["blocker version-skew healthy"],
    );
    blocked(
        hop(cluster, "1.99.0", &["healthy"]),
        &[
            "blocker version-skew healthy",
            "blocker removed-volume-type healthy healthy",
            "warning target-unknown healthy",
            "warning unsupported-runtime healthy",
        ],
    );
    blocked(
        hop(cluster, "1.24.3", &["healthy"]).with(json!({"clusterUID": "another"})),
        &["blocker wrong-cluster"],
    );
    let old_spelling = json!({"target": {"featureGates": {"csiMigrationRBD": false}}});
    blocked(
        hop(cluster, "1.24.3", &["healthy"]).with(old_spelling),
        &["blocker removed-feature-gate healthy"],
    );

    // A long hop answers for every release on the way: 1.26 dropped glusterfs and CRI v1alpha2, and 1.31 rbd.
    let skew_aside =
        json!({"accept": [{"rule": "version-skew", "reason": "The control plane follows."}]});
    let long_hop =
        |version| hop(cluster, version, &["in-tree", "old-runtime"]).with(skew_aside.clone());
    let at_1_26 = [
        "blocker removed-volume-type in-tree gluster",
        "blocker removed-volume-type old-runtime old-runtime",
        "blocker unsupported-runtime old-runtime",
    ];
    check(cluster, &long_hop("1.25.0"), &[]).exits(0);
    blocked(long_hop("1.30.0"), &at_1_26);
    blocked(
        long_hop("1.32.0"),
        &[&at_1_26[..], &["blocker removed-volume-type in-tree rbd"]].concat(),
    );

    let migrate = hop(cluster, "1.24.3", &["in-tree"])
        .with(json!({"target": {"featureGates": {"CSIMigrationRBD": true}}}));
    let no_driver = "blocker csi-driver-missing in-tree rbd";
    let output = blocked(
        migrate.clone(),
        &[no_driver, "warning migration-order in-tree"],
    );
    assert!(
        found(&output).contains("note migration-flips in-tree"),
        "{output}"
    );
    stage::controller_manager(cluster, "CSIMigrationRBD=false");
    blocked(
        migrate.clone(),
        &[no_driver, "blocker migration-order in-tree manager"],
    );
    cluster.force_delete_pod("manager");
    stage::controller_manager(cluster, "CSIMigrationRBD=true");
    blocked(migrate, &[no_driver]);
}

pub fn fail_on_and_waivers_set_the_status(cluster: &Cluster) {
    let [notes, warnings, blocker] =
        ["healthy", "tied", "docker"].map(|node| hop(cluster, "1.24.3", &[node]));
    for (plan, statuses) in [
        (&notes, [0, 0, 1]),
        (&warnings, [0, 1, 1]),
        (&blocker, [1, 1, 1]),
    ] {
        for (severity, status) in ["blocker", "warning", "note"].into_iter().zip(statuses) {
            check(cluster, plan, &["--fail-on", severity]).exits(status);
        }
    }

    let waive = |rule, object| json!({"accept": [{"rule": rule, "object": object, "reason": "Agreed with its owner."}]});
    let waived = check(
        cluster,
        &blocker
            .clone()
            .with(waive("unsupported-runtime", "node/docker")),
        &[],
    )
    .exits(0);
    assert_objections(&waived, &[]);
    assert!(
        text(&waived.findings("unsupported-runtime")[0], "/message")
            .ends_with("Agreed with its owner.")
    );

    let elsewhere = check(
        cluster,
        &blocker.with(waive("unsupported-runtime", "node/healthy")),
        &[],
    )
    .exits(1);
    assert_objections(
        &elsewhere,
        &[
            "blocker unsupported-runtime docker",
            "warning unused-waiver",
        ],
    );

    let one_of_two = check(
        cluster,
        &warnings.with(waive("no-room", "pod/default/picky-*")),
        &[],
    )
    .exits(0);
    assert_objections(&one_of_two, &["warning local-volume-pins-pod tied cache-0"]);
}

pub fn sent_nothing_but_reads(cluster: &Cluster) {
    as_gate(cluster, &["scan", "--via", "none"])
        .exits(1)
        .finds("attachment-stuck")
        .finds("not-inspected");
    as_gate(cluster, &["status", "--via", "none"]).exits(0);
    as_gate(cluster, &["snapshot", "api.json", "--via", "none"]).exits(0);
    as_gate(cluster, &["init"]).exits(0);

    let sent: Vec<_> = cluster
        .audit()
        .into_iter()
        .filter(|request| request.user == "gate")
        .collect();
    assert!(
        sent.iter().any(|request| request.resource == "pods"),
        "the audit log shows no list of pods"
    );
    for request in sent {
        assert!(
            matches!(&*request.verb, "get" | "list") && request.code != 403,
            "{request:#?}"
        );
        let is_kubeadms = request.namespace == "kube-system"
            && matches!(&*request.name, "kubeadm-config" | "kubelet-config");
        assert!(
            request.is_from_unmoor()
                && request.resource != "secrets"
                && (request.resource != "configmaps" || is_kubeadms),
            "{request:#?}"
        );
    }
}

pub fn names_missing_permissions(cluster: &Cluster) {
    let plan = hop(cluster, "1.24.3", &["healthy"]).write();
    let output = as_gate(cluster, &["check", "-f", &plan]).exits(1);
    let missing = output.findings("missing-permission");
    let severity_of = |resource: &str| {
        missing
            .iter()
            .find(|finding| text(finding, "/message").contains(resource))
            .map(|it| text(it, "/severity"))
    };
    // This check needs the first itself; only a later apply needs the second.
    assert_eq!(
        [severity_of("pods/exec"), severity_of("pods/eviction")],
        [Some("blocker"), Some("warning")]
    );
    assert_eq!(cluster.unmoor_changes().len(), 0);
}
