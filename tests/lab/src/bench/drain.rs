//! The two drains.

use std::thread::sleep;

use super::measure::Run;
use super::{Bench, NEW, floor};
use crate::keeper::Component;
use crate::prelude::*;

const APP: &str = "web";

#[derive(Clone, Copy)]
enum Drainer {
    Unmoor,
    Kubectl,
    Floor,
}

const DRAINERS: [Drainer; 3] = [Drainer::Unmoor, Drainer::Kubectl, Drainer::Floor];

/// There is no other node, so the replacements stay Pending.
pub fn plain(bench: &Bench) {
    let count = bench.size(100, 3);
    let cluster = ClusterSpec::new(NEW).nodes(1, NEW).start();
    let node = cluster.node("n1");
    cluster.apply(&[&Workload::deployment(APP, count)]);
    let runs = bench.alternate(DRAINERS, |drainer| {
        give_back(bench, &node);
        drain(bench, &node, drainer, count)
    });
    report(bench, &format!("drain, {count} plain pods"), &runs);
}

/// Each drain moves the pods to the other node, which is drained next.
pub fn under_a_budget(bench: &Bench) {
    let count = bench.size(12, 3);
    let work = format!("drain, {count} pods under a budget");
    let cluster = ClusterSpec::new(NEW).nodes(2, NEW).start();
    let (mut full, mut empty) = (cluster.node("n1"), cluster.node("n2"));
    empty.set_cordoned(true);
    cluster.deploy(&[
        &Budget::max_unavailable(APP, 1),
        &Workload::deployment(APP, count),
    ]);
    give_back(bench, &empty);
    let runs = bench.alternate(DRAINERS, |drainer| {
        let run = drain(bench, &full, drainer, count);
        await_ready_on(&empty, count);
        give_back(bench, &full);
        std::mem::swap(&mut full, &mut empty);
        run
    });
    report(bench, &work, &runs);
    for (who, runs) in ["unmoor", "kubectl"].into_iter().zip(&runs) {
        let refused = runs
            .iter()
            .map(|run| run.count(|request| request.code == 429));
        bench
            .table
            .count(&work, &format!("{who}, refused evictions"), refused);
    }
    behind_a_closed_budget(bench, &full, count);
}

/// With no scheduler, the first replacement never starts and the budget stays closed.
fn behind_a_closed_budget(bench: &Bench, node: &Node, count: u32) {
    let (cluster, span) = (node.cluster(), seconds(bench.size(10, 3)));
    cluster.stop_component(Component::Scheduler);
    let mut unmoor = cluster.spawn(&mut bench.unmoor_command(
        cluster,
        Via::Pod,
        &["drain", &node.name, "--yes"],
    ));
    unmoor.runs_until("the first pod is gone", || {
        pods_on(node).len() < count as usize
    });
    cluster.clear_records();
    sleep(span);
    assert!(
        unmoor.is_running() && pods_on(node).len() + 1 == count as usize,
        "the budget did not stay closed"
    );

    let requests = cluster.audit();
    bench
        .table
        .log(&format!("== behind a closed budget\n{}", unmoor.stderr()));
    bench.log_requests(&requests);
    bench.table.count(
        &format!("drain, {span:?} behind a closed budget"),
        "unmoor, requests",
        [requests.len()],
    );
}

fn drain(bench: &Bench, node: &Node, drainer: Drainer, count: u32) -> Run {
    let cluster = node.cluster();
    await_ready_on(node, count);
    let run = match drainer {
        Drainer::Unmoor => bench.measure_unmoor(cluster, Via::Pod, &["drain", &node.name, "--yes"]),
        Drainer::Kubectl => bench.measure(
            cluster,
            "kubectl",
            &["drain", &node.name, "--ignore-daemonsets"],
        ),
        Drainer::Floor => {
            let pods = pods_on(node);
            bench.await_quiet();
            floor::drain(node, &pods)
        }
    };
    assert!(
        pods_on(node).is_empty(),
        "the drain left pods on {}",
        node.name
    );
    run
}

fn pods_on(node: &Node) -> Vec<Pod> {
    node.cluster()
        .pods(APP)
        .into_iter()
        .filter(|pod| pod.node == node.name)
        .collect()
}

fn await_ready_on(node: &Node, count: u32) {
    node.cluster().wait_ready("Deployment", APP);
    wait_until("the pods to be ready", || {
        pods_on(node).iter().filter(|pod| pod.is_ready()).count() == count as usize
    });
}

fn give_back(bench: &Bench, node: &Node) {
    let cluster = node.cluster();
    if node.record().is_some() {
        cluster
            .spawn(&mut bench.unmoor_command(cluster, Via::Pod, &["release", &node.name]))
            .wait()
            .exits(0);
    }
    node.set_cordoned(false);
}

fn report(bench: &Bench, work: &str, [unmoor, kubectl, floor]: &[Vec<Run>; 3]) {
    let table = &bench.table;
    let ours = table.cost(work, "unmoor", unmoor);
    table.ratio(
        work,
        "kubectl / unmoor",
        table.time(work, "kubectl", kubectl) / ours,
    );
    table.ratio(
        work,
        "unmoor / floor",
        ours / table.time(work, "floor", floor),
    );
    for (who, runs) in [("unmoor", unmoor), ("kubectl", kubectl)] {
        table.count(
            work,
            &format!("{who}, requests"),
            runs.iter().map(|run| run.requests.len()),
        );
    }
}
