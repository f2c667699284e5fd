//! `check --via none` on large clusters.

use super::fleet::{Fleet, PODS_PER_NODE};
use super::measure::Run;
use super::stencil::curl_arguments;
use super::table::Unit;
use super::{Bench, NEW};
use crate::api::items;
use crate::prelude::*;

type Reader = fn(&Bench, &Fleet) -> Run;

pub fn beside_kubectl(bench: &Bench) {
    let (table, mut fleet) = (&bench.table, Fleet::start());
    let on_fewer = time_on(bench, &mut fleet, 100);

    prepare(bench, &mut fleet, bench.size(1000, 200));
    let work = work(&fleet);
    let [ours, theirs, least] =
        bench.alternate([unmoor, kubectl, floor], |read: Reader| read(bench, &fleet));
    let time = table.cost(&work, "unmoor", &ours);
    table.ratio(
        &work,
        "kubectl / unmoor",
        table.cost(&work, "kubectl", &theirs) / time,
    );
    report_floor(bench, &work, time, &least);
    table.ratio(&work, "unmoor / unmoor on 100 nodes", time / on_fewer);
    for (who, runs) in [("unmoor", &ours), ("kubectl", &theirs)] {
        table.count(
            &work,
            &format!("{who}, requests"),
            runs.iter().map(|run| run.requests.len()),
        );
    }
}

/// The most nodes and pods that Kubernetes supports.
pub fn largest(bench: &Bench) {
    let (table, mut fleet) = (&bench.table, Fleet::start());
    let fewer = bench.size(500, 100);
    let on_fewer = time_on(bench, &mut fleet, fewer);

    prepare(bench, &mut fleet, bench.size(5000, 200));
    let work = work(&fleet);
    let [ours, least] = bench.alternate([unmoor, floor], |read: Reader| read(bench, &fleet));
    let time = table.cost(&work, "unmoor", &ours);
    report_floor(bench, &work, time, &least);
    table.ratio(
        &work,
        &format!("unmoor / unmoor on {fewer} nodes"),
        time / on_fewer,
    );
    table.count(
        &work,
        "unmoor, requests",
        ours.iter().map(|run| run.requests.len()),
    );
}

fn time_on(bench: &Bench, fleet: &mut Fleet, nodes: usize) -> f64 {
    prepare(bench, fleet, nodes);
    let [runs] = bench.alternate([unmoor], |read| read(bench, fleet));
    bench.table.cost(&work(fleet), "unmoor", &runs)
}

fn work(fleet: &Fleet) -> String {
    format!(
        "check, {} nodes and {} pods",
        fleet.nodes,
        fleet.nodes * PODS_PER_NODE
    )
}

/// A first, untimed check warms the server for all contenders alike, and shows that unmoor sees every node.
fn prepare(bench: &Bench, fleet: &mut Fleet, nodes: usize) {
    fleet.grow_to(nodes);
    let mut check = fleet.cluster.operator(&bench.unmoor);
    check.args(["check", "-f", &plan(fleet), "--via=none", "--output=json"]);
    assert_eq!(
        items(
            &fleet.cluster.spawn(&mut check).wait().exits(0).json(),
            "/nodes"
        )
        .len(),
        nodes
    );
    eprintln!("lab: the cluster has {nodes} nodes");
}

fn plan(fleet: &Fleet) -> String {
    Plan::upgrade(&fleet.cluster, NEW, Via::Pod).write()
}

fn unmoor(bench: &Bench, fleet: &Fleet) -> Run {
    bench.measure(
        &fleet.cluster,
        &bench.unmoor,
        &["check", "-f", &plan(fleet), "--via=none"],
    )
}

fn kubectl(bench: &Bench, fleet: &Fleet) -> Run {
    bench.measure_script(
        &fleet.cluster,
        "exec kubectl get pods,nodes -A -o json >/dev/null",
    )
}

/// The pod list in one piece, thrown away unread. Prints its size.
fn floor(bench: &Bench, fleet: &Fleet) -> Run {
    let fetch = curl_arguments(
        &fleet.cluster,
        "/api/v1/pods",
        "application/json",
        "/dev/null",
    );
    let arguments: Vec<&str> = fetch
        .iter()
        .map(String::as_str)
        .chain(["--write-out", "%{size_download}"])
        .collect();
    bench.measure(&fleet.cluster, "curl", &arguments)
}

fn report_floor(bench: &Bench, work: &str, ours: f64, runs: &[Run]) {
    bench.table.ratio(
        work,
        "unmoor / floor",
        ours / bench.table.time(work, "floor", runs),
    );
    let bytes: f64 = runs[0].stdout.parse().expect("curl prints a number");
    bench.table.row(
        work,
        "size of the pod list",
        Unit::Mebibytes,
        [bytes / 1024.0 / 1024.0],
    );
}
