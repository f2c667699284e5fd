//! When a node is clean, and when a kubelet is new.

use proptest::prelude::*;

use super::*;
use crate::model::journal::{Journal, StepEntry, StepState};
use crate::model::record::ANNOTATION;

/// Each alone keeps an otherwise empty node from being clean.
const REMAINS: [fn(&mut World); 13] = [
    |world| add(world, (7, 1), &staging_path("db")),
    |world| add(world, (7, 1), &legacy_path("db").replace(ROOT, "/moved")),
    |world| {
        add(
            world,
            (0, 50),
            &format!("{ROOT}/pods/x/volumes/kubernetes.io~nfs/share"),
        )
    },
    |world| {
        add(
            world,
            HOST_DISK,
            &format!("{ROOT}/pods/x/volume-subpaths/db/app/0"),
        )
    },
    |world| _ = world.process(None, vec![mount((7, 1), "/data")]),
    |world| {
        _ = world.process(
            None,
            vec![mount((7, 1), &format!("/host{}", staging_path("db")))],
        )
    },
    |world| add(world, (7, 42), "/mnt/recorded"),
    |world| {
        world.host.loops.push(LoopDevice {
            name: "loop1".into(),
            backing: format!("{ROOT}/plugins/x").as_str().into(),
        })
    },
    |world| {
        let uid = world.next_uid();
        world.process(Some(&uid), Vec::new());
    },
    |world| {
        world
            .node()
            .volumes_in_use
            .push("kubernetes.io/csi/x^y".into())
    },
    |world| {
        world
            .cluster
            .attachments
            .insert(NODE, "a", Default::default())
    },
    |world| {
        let uid = world.run("ReplicaSet", "web", None);
        world.strand(&uid);
    },
    |world| world.host.steady = false,
];

fn is_clean(world: &World, look: &Look) -> bool {
    let record = Record {
        disks: Some(Disks {
            boot_id: "boot".into(),
            devices: vec![(7, 42)],
        }),
        ..Record::new("uid-n1", world.now)
    };
    let mut node = world.cluster.nodes[NODE].clone();
    node.annotations.insert(ANNOTATION.into(), record.to_json());
    let moment = Moment {
        look_ended: world.now,
        api_read: world.now,
    };
    matches!(
        unclean::judge(
            &NodeView::new(&world.cluster, &node, look, world.now),
            Some(moment)
        ),
        unclean::Verdict::Clean(_)
    )
}

fn fenced_node() -> World {
    let mut world = World::new("v1.24.3");
    (world.node().cordoned, world.node().labels) = (
        true,
        [(fence::TOPOLOGY_LABEL.into(), "uid-n1".into())].into(),
    );
    let covers = world.judge(|view| {
        fence::terms(view.cluster, view.node)
            .iter()
            .map(crate::model::own_pod::Term::key)
            .collect()
    });
    let owner = Some(crate::model::pod::Owner {
        kind: "Node".into(),
        ..Default::default()
    });
    let labels = [(crate::model::pod::ROLE_LABEL.into(), "fence".into())].into();
    world.cluster.put_pod(crate::model::pod::Pod {
        uid: "fence".into(),
        node: NODE.into(),
        covers,
        owner,
        labels,
        ..Default::default()
    });
    world
}

#[test]
fn clean_needs_the_fence_the_cordon_and_the_host() {
    let seen = |world: &World| is_clean(world, &Look::Seen(Box::new(world.host.clone())));
    assert!(seen(&fenced_node()));
    assert!(
        !is_clean(&fenced_node(), &Look::Skipped)
            && !is_clean(&fenced_node(), &Look::Failed(String::new()))
    );
    let lapses: [fn(&mut World); 5] = [
        |world| world.node().cordoned = false,
        |world| world.node().labels.clear(),
        |world| {
            world.edit("fence", |fence| {
                fence.phase = crate::model::pod::PodPhase::Failed
            })
        },
        |world| world.edit("fence", |fence| fence.owner = None),
        |world| drop(world.workload("DaemonSet", "new", Some("new"))),
    ];
    for (index, lapse) in lapses.iter().chain(&REMAINS).enumerate() {
        let mut world = fenced_node();
        lapse(&mut world);
        assert!(!seen(&world), "case {index}");
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn less_evidence_never_gives_a_cleaner_verdict(remains in prop::sample::subsequence(REMAINS.to_vec(), 1..4), forget in any::<[bool; 4]>()) {
        let mut world = fenced_node();
        remains.iter().for_each(|plant| plant(&mut world));
        let losses: [fn(&mut World); 4] = [
            |world| world.cluster.volumes.clear(),
            |world| world.cluster.csi_nodes.clear(),
            |world| world.host.volume_data.clear(),
            |world| world.host.kubelet = None,
        ];
        losses.iter().zip(forget).filter(|(_, lost)| *lost).for_each(|(lose, _)| lose(&mut world));
        prop_assert!(!is_clean(&world, &Look::Seen(Box::new(world.host.clone()))));
    }
}

#[test]
fn only_a_new_kubelets_own_heartbeat_confirms() {
    let at =
        |millis: i64| Some(World::new("v1.24.3").now + jiff::SignedDuration::from_millis(millis));
    // The new kubelet's pid, its start, the last heartbeat, the node's clock, and whether that confirms it.
    for (pid, started, heartbeat, now, confirmed) in [
        (2, -9000, 1000, 2000, false),
        (3, 500, -5000, 60_000, false),
        (3, 500, 0, 2000, false),
        (3, 500, 0, 20_000, true),
        (3, 500, 1000, 2000, true),
    ] {
        let mut world = World::new("v1.24.3");
        let change = Change {
            old_kubelet: world.host.kubelet_id(),
            old_heartbeat: world.node().heartbeat,
        };
        let kubelet = world.host.kubelet.as_mut().unwrap();
        (kubelet.pid, kubelet.started) = (pid, at(started).unwrap());
        (world.node().heartbeat, world.host.now) = (at(heartbeat), at(now).unwrap());
        assert_eq!(
            world
                .judge(|view| confirm::restart_gap(view.node, view.host(), &change, None))
                .is_none(),
            confirmed,
            "{pid} {started} {heartbeat} {now}"
        );
    }
}

#[test]
fn a_new_version_vouches_for_a_heartbeat_from_the_kubelets_first_second() {
    // The version reported, a step that has run, the kubelet's age in seconds, and whether that confirms it.
    for (reported, step, age, confirmed) in [
        ("v1.24.3", "upgrade-kubelet", 2, true),
        ("v1.24.3", "upgrade-kubelet", 1, false),
        ("v1.23.6", "upgrade-kubelet", 14, false),
        ("v1.24.3", "rollback-kubelet", 14, false),
    ] {
        let mut world = World::new(reported);
        let change = Change {
            old_kubelet: world.host.kubelet_id(),
            old_heartbeat: None,
        };
        let run = serde_json::json!({"plan": "p", "featureGates": {}, "previousVersion": "v1.23.6", "visit": 1});
        let record = Record {
            run: serde_json::from_value(run).unwrap(),
            ..Record::new(&world.node().uid.clone(), world.now)
        };
        world
            .node()
            .annotations
            .insert(ANNOTATION.into(), record.to_json());
        world.node().heartbeat = Some(world.now);
        let entry = StepEntry {
            state: StepState::Exited(0),
            started: 0,
            boot_id: String::new(),
            log: String::new(),
        };
        world.host.journal = Journal {
            visit: 1,
            closed: None,
            steps: [(step.into(), entry)].into(),
        };
        let kubelet = world.host.kubelet.as_mut().unwrap();
        (kubelet.pid, kubelet.started) = (3, world.now + jiff::SignedDuration::from_millis(100));
        world.host.now = kubelet.started + jiff::SignedDuration::from_secs(age);
        let gap = world.judge(|view| confirm::restart_gap(view.node, view.host(), &change, None));
        assert_eq!(gap.is_none(), confirmed, "{reported} {step} {age}");
    }
}
