//! A rollout with surge over a mixed cluster, under the printed roles, beside what `check` said of it.

use std::collections::BTreeSet;

use unmoor_lab::prelude::*;

use super::{NEW, impact};
use crate::harm::names;
use crate::roles::{account_with, assert_nothing_forbidden, install_roles};
use crate::trial::{Trial, apply};

pub fn scenarios() -> Vec<Scenario> {
    scenarios![a_rollout_costs_what_was_forecast.long]
}

/// Each workload, with its impact without surge and with it.
const EXPECTED: [(&str, &str, &str); 12] = [
    ("first", "down-until-replaced", "surged"),
    ("second", "down-until-replaced", "surged"),
    ("third", "down-until-replaced", "surged"),
    ("twins", "stays-up", "stays-up"),
    ("strict", "blocks", "surged"),
    ("recreated", "down-until-replaced", "down-until-replaced"),
    ("capped", "down-until-replaced", "down-until-replaced"),
    ("disk", "down-until-replaced", "down-until-replaced"),
    ("db", "down-until-replaced", "down-until-replaced"),
    (
        "pinned",
        "down-until-node-returns",
        "down-until-node-returns",
    ),
    ("apart", "stays-up", "stays-up"),
    ("spread", "stays-up", "stays-up"),
];

fn a_rollout_costs_what_was_forecast() {
    let cluster = ClusterSpec::new(NEW).nodes(3, "1.33.4").start();
    deploy(&cluster);
    let roles = install_roles(&cluster);
    let [gate, applier] = [("gate", "unmoor-gate"), ("applier", "unmoor-apply")]
        .map(|(account, role)| account_with(&cluster, &roles, account, &[role]));
    let trial = Trial::begin(&cluster, "mixed");
    let plan =
        trial
            .plan(Via::Ssh)
            .target(NEW)
            .step("upgrade", "kubelet", &format!("set-kubelet {NEW}"));
    let file = plan.write();
    let check = |flags: &[&str]| {
        cluster.unmoor(
            &[
                &[
                    "check",
                    "-f",
                    &file,
                    "--via=none",
                    "-o",
                    "json",
                    "--kubeconfig",
                    &gate,
                ],
                flags,
            ]
            .concat(),
        )
    };

    let (plain, surging) = (check(&["--surge=false"]).exits(1), check(&[]).exits(0));
    let preview = apply(&cluster, &plan, &["--dry-run"]).exits(0);
    for (name, without, with) in EXPECTED {
        assert_eq!(
            [&plain, &surging, &preview].map(|output| impact(output, name)),
            [without, with, with],
            "{name}"
        );
    }
    names(&surging, "warning", "no-room", &["apart-", "anti-affinity"]);
    names(
        &surging,
        "warning",
        "no-room",
        &["spread-", "topology spread"],
    );
    for reason in [
        "Recreate",
        "maxSurge: 0",
        "pv/disk allows one node",
        "it is a StatefulSet",
    ] {
        assert!(
            surging.json()["workloads"].to_string().contains(reason),
            "{reason}: {surging}"
        );
    }

    let generations = || {
        cluster
            .list("Deployment", "")
            .iter()
            .map(|it| it["metadata"]["generation"].clone())
            .collect::<Vec<_>>()
    };
    let (before, endpoints) = (
        generations(),
        Endpoints::watch(&cluster, &EXPECTED.map(|(name, ..)| name)),
    );
    apply(&cluster, &plan, &["--kubeconfig", &applier]).exits(0);

    let down: BTreeSet<String> = endpoints.outages().into_keys().collect();
    let forecast = EXPECTED
        .iter()
        .filter(|(.., with)| with.starts_with("down"));
    assert_eq!(
        down,
        forecast.map(|(name, ..)| (*name).to_owned()).collect()
    );
    assert_eq!(generations(), before);
    let changes = cluster.unmoor_changes();
    assert!(
        !changes
            .iter()
            .any(|change| ["deployments", "replicasets"].contains(&change.resource.as_str())),
        "{changes:#?}"
    );

    let evictions = cluster.evictions();
    let moves = |name: &str| evictions.iter().filter(|pod| pod.starts_with(name)).count();
    assert_eq!(
        ["first", "second", "third", "recreated", "capped"].map(moves),
        [2, 1, 1, 1, 1],
        "{evictions:?}"
    );
    assert_nothing_forbidden(&cluster);
    trial.assert_clean();
}

fn deploy(cluster: &Cluster) {
    let single = |name| Workload::deployment(name, 1);
    let (volume, key) = (Volume::disk("disk"), "kubernetes.io/hostname");
    let among = |name| json!({"topologyKey": key, "labelSelector": {"matchLabels": {"app": name}}});
    let mut spread = among("spread");
    (spread["maxSkew"], spread["whenUnsatisfiable"]) = (1.into(), "DoNotSchedule".into());
    let apart = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [among("apart")]}});
    let capped = json!({"strategy": {"rollingUpdate": {"maxSurge": "0%", "maxUnavailable": 1}}});
    cluster.apply(&[&volume, &Budget::min_available("strict", 1)]);
    let places = [
        (
            Some("n1"),
            vec![
                single("first"),
                single("strict"),
                Workload::stateful_set("db", 1),
            ],
        ),
        (
            Some("n2"),
            vec![
                single("second"),
                Workload::deployment("twins", 2),
                single("pinned").only_on("n2"),
                single("recreated").spec(json!({"strategy": {"type": "Recreate"}})),
            ],
        ),
        (
            Some("n3"),
            vec![
                single("third"),
                single("capped").spec(capped),
                single("disk").mounts(&volume),
            ],
        ),
        (
            None,
            vec![
                Workload::deployment("apart", 3).pod_spec(json!({"affinity": apart})),
                Workload::deployment("spread", 3)
                    .pod_spec(json!({"topologySpreadConstraints": [spread]})),
            ],
        ),
    ];
    for (node, workloads) in places {
        let workloads: Vec<Workload> = workloads
            .into_iter()
            .map(|workload| workload.starts_in(2))
            .collect();
        workloads
            .iter()
            .for_each(|workload| cluster.apply(&[&workload.service()]));
        let manifests: Vec<&dyn Manifest> =
            workloads.iter().map(|workload| workload as _).collect();
        match node {
            Some(node) => cluster.deploy_on(node, &manifests),
            None => cluster.deploy(&manifests),
        }
    }
}
