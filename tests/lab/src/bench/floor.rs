//! The least that a drain can take: no checks, every eviction at once, and a refused one again after 50 ms.

use std::thread::{scope, sleep};

use super::measure::Run;
use crate::prelude::*;
use crate::wait::{OrFail, PATIENCE};

const RETRY: Duration = Duration::from_millis(50);

/// It is told which pods to evict, so it does not even list them.
pub fn drain(node: &Node, pods: &[Pod]) -> Run {
    let cluster = node.cluster();
    let started = Instant::now();
    let pause = || {
        assert!(
            started.elapsed() < PATIENCE,
            "{} was not drained within {PATIENCE:?}",
            node.name
        );
        sleep(RETRY);
    };
    node.set_cordoned(true);
    let mut refused: Vec<&Pod> = scope(|scope| {
        let attempts: Vec<_> = pods
            .iter()
            .map(|pod| scope.spawn(move || (!evict(cluster, pod)).then_some(pod)))
            .collect();
        attempts
            .into_iter()
            .filter_map(|attempt| attempt.join().expect("the eviction is answered"))
            .collect()
    });
    while !refused.is_empty() {
        pause();
        // They share one budget: while it refuses one, asking for the rest would only slow the server down.
        while refused.pop_if(|pod| evict(cluster, pod)).is_some() {}
    }
    for pod in pods {
        while cluster.find("Pod", &pod.full_name()).is_some() {
            pause();
        }
    }
    eprintln!("lab: {:.2?} for the floor", started.elapsed());
    Run {
        seconds: started.elapsed().as_secs_f64(),
        ..Run::default()
    }
}

fn evict(cluster: &Cluster, pod: &Pod) -> bool {
    let path = format!("{}/eviction", cluster.path("Pod", &pod.full_name()));
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}});
    let (status, answer) = cluster
        .api()
        .send("POST", &path, "application/json", Some(&eviction))
        .or_fail();
    assert!(matches!(status, 201 | 429), "{path}: {answer}");
    status == 201
}
