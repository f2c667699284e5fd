//! Kernel states, written as short facts, for the tests of the proof and of the node's guard.

mod guard;
mod proof;

use super::kernel::Tables;
use crate::model::host::{Device, MountTable, Process};
use crate::model::kernel::{Disk, How, Kernel, Use};
use crate::plan::Waiver;
use crate::rules::unclean;
use crate::safety::GuardTerms;
use crate::testing::*;
use crate::upstream::paths::tests::UID;
use crate::view::witnesses;

/// A state is facts with `;` between them. A mount is `WHERE DEVICE ROOT POINT TYPE SOURCE`, where `host` is the first
/// process, `service` another, and `kept` a namespace that the service has open. [`add_fact`] has the other facts.
fn state(facts: &str) -> (Vec<(String, String)>, Kernel) {
    let facts = format!("disk sda 8:0 1 - -; host 8:0 / / ext4 /dev/sda; {facts}")
        .replace("$POD", &pod_path(UID, "db"))
        .replace("$STAGED", &staging_path("db"))
        .replace("$RAW", RAW);
    let (mut mounts, mut kernel) = (Vec::new(), Kernel::default());
    for (id, fact) in facts.split(';').enumerate() {
        match fact.split_whitespace().collect::<Vec<_>>()[..] {
            [
                place @ ("host" | "service" | "kept"),
                device,
                root,
                point,
                kind,
                source,
            ] => {
                let id = match (point.contains("/pods/"), place) {
                    (true, "host") => 500,
                    (true, _) => 600,
                    _ => id,
                };
                mounts.push((
                    place.into(),
                    format!("{id} 1 {device} {root} {point} rw shared:1 - {kind} {source} rw"),
                ));
            }
            ref words => add_fact(words, &mut kernel),
        }
    }
    (mounts, kernel)
}

fn add_fact(words: &[&str], kernel: &mut Kernel) {
    let device = |word: &str| -> Option<Device> {
        let (major, minor) = word.split_once(':')?;
        major.parse().ok().zip(minor.parse().ok())
    };
    let text = |word: &str| (word != "-").then(|| word.to_owned());
    let position = |name: &str| {
        kernel
            .disks
            .iter()
            .position(|disk| disk.name == name)
            .unwrap()
    };
    match *words {
        [] => {}
        ["kernel", "shared"] => kernel.is_shared = true,
        ["disk", name, number, sequence, mapping, label] => kernel.disks.push(Disk {
            name: name.into(),
            device: device(number).unwrap(),
            sequence: sequence.parse().ok(),
            mapping: text(mapping),
            label: text(label),
            ..Disk::default()
        }),
        ["part", name, whole] => {
            let at = position(name);
            kernel.disks[at].whole = text(whole);
        }
        ["on", upper, name] => {
            let at = position(name);
            kernel.disks[at].uppers.push(upper.into());
        }
        ["unlisted", name] => {
            kernel.unlisted.push(name.into());
            kernel.superblocks.push((7, name.into()));
        }
        ["use", pid, how, mount_id, number, state] => kernel.uses.push(Use {
            pid: pid.parse().unwrap(),
            how: serde_json::from_value::<How>(how.into()).unwrap(),
            mount_id: mount_id.parse().ok(),
            device: device(number),
            is_listed: state == "listed",
        }),
        ["open", pid, number] => kernel
            .openers
            .push((pid.parse().unwrap(), device(number).unwrap())),
        ["node", point, number] => kernel
            .device_nodes
            .push((point.into(), device(number).unwrap())),
        ["loop", name, number] => kernel
            .loop_files
            .push((name.into(), device(number).unwrap())),
        ["lost", name] => kernel.lost_loops.push(name.into()),
        ["swap", file] => kernel.lost_swap_files.push(file.into()),
        ["layer", point, layer] => kernel.layers.push((point.into(), layer.into())),
        _ => panic!("{words:?}"),
    }
}

fn show(world: &mut World, facts: &str) {
    let ((mounts, kernel), mut tables) = (state(facts), Tables::default());
    for (place, namespace, pid, keeper) in [
        ("host", 1, Some(1), None),
        ("service", 9, Some(9), None),
        ("kept", 7, None, Some(9)),
    ] {
        let lines = mounts
            .iter()
            .filter(|(own, _)| own == place)
            .map(|(_, line)| line.as_bytes());
        let table = MountTable {
            namespace,
            pid,
            keeper,
            ..MountTable::default()
        };
        tables.add(table, &Vec::from_iter(lines)).unwrap();
    }
    tables.store(1, &mut world.host).unwrap();
    world.host.kernel = kernel;
}

/// A node on which the pod `UID` has the volume `db`.
fn in_use(facts: &str) -> World {
    let mut world = World::new("v1.34.3");
    let workload = world.workload("StatefulSet", "db", Some("db"));
    let uid = world.bind(&workload, NODE);
    world.edit(&uid, |pod| pod.uid = UID.into());
    let backup = Process {
        name: "rsync".into(),
        pod: None,
        unit: Some("backup.service".into()),
    };
    world.host.processes.insert(9, backup);
    world.mount_csi("db", &pod_path(UID, "db"));
    world.mount_csi("db", &staging_path("db"));
    let attachment = crate::model::volume::Attachment {
        node: NODE.into(),
        volume: "db".into(),
        ..Default::default()
    };
    world.cluster.attachments.insert(NODE, "db", attachment);
    show(&mut world, facts);
    world
}

const RAW: &str = "/var/lib/kubelet/plugins/kubernetes.io/csi/volumeDevices/db/dev/0a1b2c3d-0000-4000-8000-123456789abc";
const NONE: &str = "";

fn drained(before: &str) -> World {
    let mut world = in_use(before);
    world.node().record.witnesses =
        world.judge(|view| witnesses::extended(view.inventory.as_ref().unwrap(), &[]));
    world.cluster.pods.clear(NODE);
    world.cluster.attachments.clear(NODE);
    show(
        &mut world,
        if before.contains("kernel shared") {
            "kernel shared"
        } else {
            ""
        },
    );
    world
}

fn terms(world: &World, accept: &[Waiver]) -> Option<GuardTerms> {
    world.judge(|view| unclean::guard_terms(view, accept))
}
