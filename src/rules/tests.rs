//! Tables for the rules about one node. Each case starts from a healthy, busy node and changes one thing.

use proptest::prelude::*;

use super::mends::{self, Mend};
use super::pods::{self, Tier};
use super::{clean, damage, fence, inspect, target};
use crate::model::host::{HostPath, LoopDevice, Mount, OpenPath, Sight};
use crate::model::record::{Change, Disks, Record};
use crate::model::selector::Selector;
use crate::model::volume::{PodVolume, Source, VolumeKind};
use crate::model::workload::Budget;
use crate::plan::{Spec, StorageProvider};
use crate::rules::scene::Scene;
use crate::testing::*;

type Case = (&'static str, fn(&mut World, &str), &'static [&'static str]);

fn busy_node() -> (World, String) {
    let mut world = World::new("v1.24.9");
    let db = world.run("StatefulSet", "db", Some("db"));
    world.run("DaemonSet", "agent", Some("agent"));
    world.run("ReplicaSet", "web", None);
    (world, db)
}

fn add(world: &mut World, device: (u32, u32), point: &str) {
    world.host.table.mounts.push(mount(device, point));
}

fn private(mount: Mount) -> Mount {
    Mount { propagated: false, ..mount }
}

fn hold_open(world: &mut World, pod: Option<&str>, path: &str) {
    let pid = world.process(pod, Vec::new());
    world.host.open_paths.push(OpenPath { pid, path: path.into() });
}

fn toggle_under_rbd(world: &mut World, db: &str) {
    world.cluster.volumes.get_mut("db").unwrap().source =
        Source { field: "rbd".into(), driver: String::new(), id: "pool:db".into() };
    let csi = world.cluster.csi_nodes.get_mut(NODE).unwrap();
    (csi.migrated_plugins, csi.drivers) =
        (vec!["kubernetes.io/rbd".into()], vec![DRIVER.into(), "rbd.csi.ceph.com".into()]);
    add(world, device_of("db"), &format!("{ROOT}/plugins/kubernetes.io/rbd/mounts/pool-image-db"));
    add(world, device_of("db"), &format!("{ROOT}/pods/{db}/volumes/kubernetes.io~rbd/db"));
}

fn run_cases(cases: &[Case], judge: impl Fn(&Scene) -> Vec<crate::model::finding::Finding>) {
    for (name, change, expected) in cases {
        let (mut world, db) = busy_node();
        change(&mut world, &db);
        assert_eq!(verdicts(world.judge(&judge)), *expected, "{name}");
    }
}

fn scan(scene: &Scene) -> Vec<crate::model::finding::Finding> {
    damage::find(scene).into_iter().map(|damage| damage.finding).collect()
}

#[test]
fn ordinary_nodes_raise_no_alarm() {
    let cases: &[Case] = &[
        ("as it is", |_, _| {}, &[]),
        (
            "a driver that mounts deeper",
            |world, _| {
                world.unmount(&staging_path("db"));
                add(world, device_of("db"), &format!("{}/volume-id", staging_path("db")));
            },
            &[],
        ),
        ("a driver that does not stage", |world, _| world.unmount(&staging_path("db")), &[]),
        (
            "a driver with a mount of its own",
            |world, _| {
                world.unmount(&staging_path("db"));
                add(world, device_of("db"), "/var/lib/driver/db");
            },
            &[],
        ),
        (
            "an agent that sees the host's mounts",
            |world, _| {
                world.process(
                    None,
                    vec![mount(device_of("db"), &format!("/host{}", staging_path("db"))), mount(HOST_DISK, "/host")],
                );
            },
            &[],
        ),
        (
            "a snap and a desktop",
            |world, _| {
                let kind = |name: &str, mount: Mount| Mount { file_system: name.into(), ..mount };
                world.process(
                    None,
                    vec![
                        kind("squashfs", mount((7, 99), "/snap/core")),
                        kind("fuse.portal", mount((0, 70), "/run/doc")),
                    ],
                );
            },
            &[],
        ),
        (
            "a bind-mounted root under a kubelet that copes",
            |world, _| {
                add(world, device_of("db"), &staging_path("db").replace(ROOT, "/mnt/disk/kubelet"));
            },
            &[],
        ),
        (
            "the kubelet measuring a volume",
            |world, db| world.host.open_paths.push(OpenPath { pid: 2, path: pod_path(db, "db").as_str().into() }),
            &[],
        ),
    ];
    run_cases(cases, scan);
}

#[test]
fn each_kind_of_damage_is_named() {
    let cases: &[Case] = &[
        (
            "staged twice",
            |world, _| world.mount_csi("db", &legacy_path("db")),
            &["blocker legacy-staging-path", "warning force-detach-risk"],
        ),
        ("toggled under a pod", toggle_under_rbd, &["blocker pre-migration-mount", "warning force-detach-risk"]),
        (
            "held open",
            |world, db| hold_open(world, None, &format!("{}/file", pod_path(db, "db"))),
            &["blocker mount-busy", "warning force-detach-risk"],
        ),
        (
            "bound elsewhere",
            |world, _| add(world, device_of("db"), "/mnt/backup"),
            &["blocker mount-busy", "warning force-detach-risk"],
        ),
        (
            "bound in another namespace",
            |world, _| _ = world.process(None, vec![mount(device_of("db"), "/x")]),
            &["blocker mount-busy", "warning force-detach-risk"],
        ),
        (
            "detached",
            |world, _| drop(world.cluster.attachments.remove(NODE, "db")),
            &["blocker detached-while-mounted"],
        ),
        (
            "no vol_data.json",
            |world, db| {
                world.host.volume_data.remove(&HostPath::from(pod_path(db, "db").as_str()).parent());
                world.strand(db);
            },
            &["blocker pod-stuck-terminating", "blocker volume-data-unreadable", "warning force-detach-risk"],
        ),
        ("forgotten staging", |world, _| world.mount_csi("old", &staging_path("old")), &["blocker orphaned-mount"]),
        (
            "a container that the API has dropped",
            |world, _| {
                let uid = world.next_uid();
                world.process(Some(&uid), vec![mount(device_of("old"), "/data")]);
            },
            &["blocker mount-in-other-namespace"],
        ),
        (
            "an agent with no propagation",
            |world, _| _ = world.process(None, vec![private(mount(device_of("db"), &staging_path("db")))]),
            &["warning mount-in-other-namespace"],
        ),
        (
            "files on the node's disk",
            |world, db| world.host.occupied.push(pod_path(db, "other").as_str().into()),
            &["blocker files-under-mount-point"],
        ),
        (
            "a dead server",
            |world, db| world.host.unresponsive.push(pod_path(db, "db").as_str().into()),
            &["blocker mount-unresponsive"],
        ),
        ("stacked", |world, db| add(world, device_of("db"), &pod_path(db, "db")), &["warning stacked-mounts"]),
        (
            "stacked to the limit",
            |world, db| {
                (0..50).for_each(|_| add(world, device_of("db"), &pod_path(db, "db")));
                world.host.mount_max = 100;
            },
            &["blocker stacked-mounts"],
        ),
        (
            "a leaked loop device",
            |world, _| {
                let backing = format!("{ROOT}/plugins/kubernetes.io/csi/volumeDevices/raw/dev/gone (deleted)");
                world.host.loops.push(LoopDevice { name: "loop3".into(), backing: backing.as_str().into() });
            },
            &["blocker leaked-block-device"],
        ),
        (
            "a bind-mounted root under an old kubelet",
            |world, _| {
                world.node().kubelet = Some("v1.24.3".parse().unwrap());
                add(world, device_of("db"), &staging_path("db").replace(ROOT, "/mnt/disk/kubelet"));
            },
            &["blocker aliased-kubelet-root"],
        ),
        (
            "no driver",
            |world, _| world.cluster.csi_nodes.get_mut(NODE).unwrap().drivers.clear(),
            &["blocker csi-driver-missing"],
        ),
        (
            "the wrong host",
            |world, _| (world.host.hostname, world.host.pod_uids) = ("n2".into(), Vec::new()),
            &["blocker host-unreachable"],
        ),
        (
            "a clone with the same name",
            |world, _| (world.host.boot_id, world.host.pod_uids) = ("other".into(), Vec::new()),
            &["blocker host-unreachable"],
        ),
    ];
    run_cases(cases, scan);
}

fn budget(world: &mut World, name: &str, change: fn(&mut Budget)) {
    let selector = Some("app=db".parse().unwrap());
    let mut budget = Budget {
        namespace: "default".into(),
        name: name.into(),
        selector,
        current: true,
        expected: 2,
        healthy: 1,
        desired_healthy: 1,
        ..Budget::default()
    };
    change(&mut budget);
    world.cluster.put_budget(budget);
}

fn edit_agent(world: &mut World, change: fn(&mut crate::model::workload::Template)) {
    let mut set = world.cluster.workloads.remove("DaemonSet", "uid-agent").unwrap();
    change(&mut set.template);
    world.cluster.workloads.insert("DaemonSet", "uid-agent", set);
}

#[test]
fn what_would_stop_a_drain_is_found_first() {
    let cases: &[Case] = &[
        ("healthy", |_, _| {}, &[]),
        (
            "damage that the drain mends",
            |world, _| world.mount_csi("db", &legacy_path("db")),
            &["warning force-detach-risk", "warning legacy-staging-path"],
        ),
        ("no controller", |world, db| world.edit(db, |pod| pod.owner = None), &["blocker unmanaged-pod"]),
        (
            "an emptyDir",
            |world, db| {
                world.edit(db, |pod| pod.volumes.push(PodVolume { name: "tmp".into(), kind: VolumeKind::EmptyDir }))
            },
            &["blocker empty-dir-data"],
        ),
        (
            "a static pod",
            |world, db| world.edit(db, |pod| pod.static_uid = Some(pod.uid.clone())),
            &["blocker static-pod-volume"],
        ),
        ("a closed budget", |world, _| budget(world, "a", |_| {}), &["warning budget-exhausted"]),
        (
            "an impossible budget",
            |world, _| budget(world, "a", |budget| budget.expected = 1),
            &["blocker budget-impossible"],
        ),
        (
            "one that opens on cordon",
            |world, _| budget(world, "a", |budget| (budget.expected, budget.opens_on_cordon) = (1, true)),
            &["warning budget-exhausted"],
        ),
        (
            "two budgets",
            |world, _| ["a", "b"].into_iter().for_each(|name| budget(world, name, |budget| budget.allowed = 1)),
            &["blocker budget-overlap"],
        ),
        (
            "another scheduler",
            |world, _| edit_agent(world, |template| template.placement.scheduler = Some("x".into())),
            &["blocker cannot-fence"],
        ),
        (
            "a pinned template",
            |world, _| edit_agent(world, |template| template.node_name = Some(NODE.into())),
            &["blocker cannot-fence"],
        ),
        ("full once drained", |world, _| world.node().max_pods = 1, &["blocker cannot-fence"]),
        ("full until drained", |world, _| world.node().max_pods = 3, &[]),
        (
            "a provider on its own storage",
            |world, db| {
                world.cluster.volumes.get_mut("db").unwrap().source.driver = "rook.rbd.csi.ceph.com".into();
                world.cluster.csi_nodes.get_mut(NODE).unwrap().drivers.push("rook.rbd.csi.ceph.com".into());
                world.edit(db, |pod| drop(pod.labels.insert("app".into(), "rook-ceph-mon".into())));
            },
            &["blocker provider-cycle"],
        ),
        ("not Ready", |world, _| world.node().ready = false, &["blocker node-not-ready"]),
        ("Windows", |world, _| world.node().operating_system = "windows".into(), &["blocker unsupported-node"]),
    ];
    run_cases(cases, |scene| inspect::for_drain(scene, &Spec::default()));
}

#[test]
fn providers_go_last_and_plain_daemon_sets_stay() {
    let (mut world, _) = busy_node();
    world.run("DaemonSet", "logs", None);
    let mut spec = Spec::default();
    spec.drain
        .storage_providers
        .push(StorageProvider { selector: "app=web".parse().unwrap(), ..StorageProvider::default() });
    let order = world.judge(|scene| {
        pods::to_evict(scene, &spec.drain, None)
            .iter()
            .map(|(tier, pod)| (*tier, pod.labels["app"].clone()))
            .collect::<Vec<_>>()
    });
    assert_eq!(order, [(Tier::Ordinary, "db".into()), (Tier::Daemon, "agent".into()), (Tier::Provider, "web".into())]);
}

#[test]
fn a_fence_term_spares_a_plugin_that_its_selector_would_catch() {
    let (mut world, _) = busy_node();
    let mut plugin = world.workload("DaemonSet", "plugin", None);
    plugin.template.labels.extend([("app".into(), "agent".into()), ("part".into(), "csi".into())]);
    world.cluster.workloads.insert("DaemonSet", "uid-plugin", plugin.clone());
    let selectors: Vec<Selector> =
        world.judge(|scene| fence::terms(scene).into_iter().map(|term| term.selector).collect());
    let held = |labels: &crate::model::selector::Labels| {
        let labels = labels.clone().into_iter().chain([("pod-template-generation".into(), "1".into())]).collect();
        selectors.iter().any(|selector| selector.matches(&labels))
    };
    assert!(held(&world.cluster.workloads.get("DaemonSet", "uid-agent").unwrap().template.labels));
    assert!(!held(&plugin.template.labels));
}

fn due_unmounts(world: &World) -> Vec<String> {
    let mends = world.judge(|scene| mends::unmounts(scene.inventory.as_ref().unwrap(), |mount| !mount.in_use));
    mends.iter().filter(|mend| matches!(mend, Mend::Unmount(_))).map(|mend| mend.path().to_string()).collect()
}

#[test]
fn nothing_in_use_is_unmounted_and_pod_paths_go_first() {
    let (mut world, db) = busy_node();
    toggle_under_rbd(&mut world, &db);
    assert_eq!(due_unmounts(&world), [""; 0]);

    world.strand(&db);
    let (in_pod, global) = (
        format!("{ROOT}/pods/{db}/volumes/kubernetes.io~rbd/db"),
        format!("{ROOT}/plugins/kubernetes.io/rbd/mounts/pool-image-db"),
    );
    assert_eq!(due_unmounts(&world), [in_pod.as_str()]);
    world.unmount(&pod_path(&db, "db"));
    add(&mut world, device_of("db"), &global.replace(ROOT, "/alias"));
    assert_eq!(due_unmounts(&world), [in_pod, global]);

    world.process(None, vec![mount(device_of("db"), "/elsewhere")]);
    assert_eq!(due_unmounts(&world), [""; 0]);
}

#[test]
fn a_pod_is_force_deleted_only_when_nothing_of_it_is_left() {
    let (mut world, db) = busy_node();
    let can = |world: &World| {
        world.judge(|scene| {
            mends::can_force_delete(
                scene,
                scene.inventory.as_ref().unwrap(),
                scene.cluster.pods.get(NODE, &db).unwrap(),
            )
        })
    };
    world.strand(&db);
    assert!(!can(&world));
    world.unmount(&pod_path(&db, "db"));
    assert!(can(&world));
    world.process(None, vec![mount(device_of("db"), &pod_path(&db, "db"))]);
    assert!(!can(&world));
}

/// Each alone keeps an otherwise empty node from being clean.
const REMAINS: [fn(&mut World); 13] = [
    |world| add(world, (7, 1), &staging_path("db")),
    |world| add(world, (7, 1), &legacy_path("db").replace(ROOT, "/moved")),
    |world| add(world, (0, 50), &format!("{ROOT}/pods/x/volumes/kubernetes.io~nfs/share")),
    |world| add(world, HOST_DISK, &format!("{ROOT}/pods/x/volume-subpaths/db/app/0")),
    |world| _ = world.process(None, vec![mount((7, 1), "/data")]),
    |world| _ = world.process(None, vec![mount((7, 1), &format!("/host{}", staging_path("db")))]),
    |world| add(world, (7, 42), "/mnt/recorded"),
    |world| {
        world.host.loops.push(LoopDevice { name: "loop1".into(), backing: format!("{ROOT}/plugins/x").as_str().into() })
    },
    |world| {
        let uid = world.next_uid();
        world.process(Some(&uid), Vec::new());
    },
    |world| world.node().volumes_in_use.push("kubernetes.io/csi/x^y".into()),
    |world| world.cluster.attachments.insert(NODE, "a", Default::default()),
    |world| {
        let uid = world.run("ReplicaSet", "web", None);
        world.strand(&uid);
    },
    |world| world.host.steady = false,
];

fn is_clean(world: &World, sight: &Sight) -> bool {
    let record = Record {
        disks: Some(Disks { boot_id: "boot".into(), devices: vec![(7, 42)] }),
        ..Record::new("uid-n1", world.now)
    };
    clean::prove(&Scene::new(&world.cluster, &world.cluster.nodes[NODE], sight, world.now), Some(&record)).is_ok()
}

fn fenced_node() -> World {
    let mut world = World::new("v1.24.3");
    (world.node().cordoned, world.node().labels) = (true, [(fence::TOPOLOGY_LABEL.into(), "uid-n1".into())].into());
    let holds = world.judge(|scene| fence::terms(scene).iter().map(fence::Term::key).collect());
    let owner = Some(crate::model::pod::Owner { kind: "Node".into(), ..Default::default() });
    let labels = [(crate::model::pod::ROLE_LABEL.into(), "fence".into())].into();
    world.cluster.put_pod(crate::model::pod::Pod {
        uid: "fence".into(),
        node: NODE.into(),
        holds,
        owner,
        labels,
        ..Default::default()
    });
    world
}

#[test]
fn clean_needs_the_fence_the_cordon_and_the_host() {
    let seen = |world: &World| is_clean(world, &Sight::Seen(Box::new(world.host.clone())));
    assert!(seen(&fenced_node()));
    assert!(!is_clean(&fenced_node(), &Sight::Skipped) && !is_clean(&fenced_node(), &Sight::Failed(String::new())));
    let lapses: [fn(&mut World); 5] = [
        |world| world.node().cordoned = false,
        |world| world.node().labels.clear(),
        |world| world.edit("fence", |fence| fence.phase = crate::model::pod::PodPhase::Failed),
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
        prop_assert!(!is_clean(&world, &Sight::Seen(Box::new(world.host.clone()))));
    }
}

#[test]
fn only_a_new_kubelets_own_heartbeat_confirms() {
    let at = |millis: i64| Some(World::new("v1.24.3").now + jiff::SignedDuration::from_millis(millis));
    // The new kubelet's pid, its start, the last heartbeat, the node's clock, and whether that confirms it.
    for (pid, started, heartbeat, now, confirmed) in [
        (2, -9000, 1000, 2000, false),
        (3, 500, -5000, 60_000, false),
        (3, 500, 0, 2000, false),
        (3, 500, 0, 20_000, true),
        (3, 500, 1000, 2000, true),
    ] {
        let mut world = World::new("v1.24.3");
        let change = Change { old_kubelet: world.host.kubelet_id(), old_heartbeat: world.node().heartbeat };
        let kubelet = world.host.kubelet.as_mut().unwrap();
        (kubelet.pid, kubelet.started) = (pid, at(started).unwrap());
        (world.node().heartbeat, world.host.now) = (at(heartbeat), at(now).unwrap());
        assert_eq!(
            world.judge(|scene| target::restart_gap(scene, &change, None)).is_none(),
            confirmed,
            "{pid} {started} {heartbeat} {now}"
        );
    }
}
