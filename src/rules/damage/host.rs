//! Damage to a host's directories, devices and kubelet files.

use super::{Cure, Damage};
use crate::model::finding::Finding;
use crate::model::host::{Device, HostPath};
use crate::model::rule::{Rule, Severity};
use crate::model::text::quote;
use crate::rules::inventory::Inventory;
use crate::rules::mends::{self, repair_command};
use crate::rules::scene::Scene;
use crate::upstream::paths::{Place, locate};

pub fn find(scene: &Scene, inventory: &Inventory) -> Vec<Damage> {
    let host = inventory.host;
    let mut found: Vec<Finding> = leaked_loops(inventory).collect();
    // A directory that was mounted while we looked shows the volume's own files.
    found.extend(
        host.occupied
            .iter()
            .filter(|_| host.steady)
            .filter_map(|path| files_under(scene, inventory, path)),
    );
    found.extend(host.unresponsive.iter().map(|path| {
        let object = inventory
            .mounts
            .iter()
            .find(|mount| mount.path() == path)
            .and_then(|mount| mount.object());
        let finding = Finding::new(
            Rule::MountUnresponsive,
            "the mount does not answer, so unmounting it would hang or fail",
        );
        finding
            .about(object)
            .at(path)
            .remedy("Bring its server or FUSE daemon back.")
    }));
    found.extend(host.kubelet.iter().flat_map(|kubelet| &kubelet.changed_files).map(|path| {
        Finding::new(
            Rule::RestartPending,
            "this file has changed since the kubelet started, so its next restart is an undrained change",
        )
        .about(scene.node.object())
        .at(path)
        .remedy("Restart the kubelet only through unmoor apply, or after unmoor drain.")
    }));
    found.extend(idle_mappings(inventory));
    if !host.steady {
        let finding = Finding::new(
            Rule::NotInspected,
            "the mount table kept changing while it was read, so a finding may be missing",
        );
        found.push(
            finding
                .about(scene.node.object())
                .remedy("Scan again when fewer pods are starting or stopping."),
        );
    }
    let leftovers = mends::leftovers(scene, inventory).into_iter().map(|mend| {
        let finding = Finding::new(
            Rule::OrphanedMount,
            "an empty volume directory is left over; nothing is mounted on it",
        )
        .graded(Severity::Note);
        Damage::new(
            finding.at(mend.path()).remedy(repair_command(scene)),
            Cure::Mend,
        )
    });
    found
        .into_iter()
        .map(Damage::from)
        .chain(leftovers)
        .collect()
}

pub fn idle_mappings<'a>(inventory: &'a Inventory) -> impl Iterator<Item = Finding> + 'a {
    let mounts = || inventory.host.tables().flat_map(|table| &table.mounts);
    // A raw block volume is a bind mount of the device's node, and shows no device number of its own.
    let has_raw_image = mounts().any(|mount| {
        mount
            .root
            .as_str()
            .rsplit('/')
            .next()
            .is_some_and(|name| name.starts_with("rbd"))
    });
    let is_idle =
        move |device: Device| !has_raw_image && mounts().all(|mount| mount.device != device);
    inventory.host.rbd_images.iter().filter(move |(_, device)| device.is_some_and(is_idle)).map(|(image, _)| {
        Finding::new(
            Rule::DeviceMappingLeft,
            format!("RBD image {image} is mapped and not mounted; it may keep another node from using it"),
        )
        .remedy(format!("If nothing else needs it, on the node: rbd unmap {}", quote(image)))
    })
}

pub fn leaked_loops<'a>(inventory: &'a Inventory) -> impl Iterator<Item = Finding> + 'a {
    let has_pod = |path: &HostPath| {
        locate(path.as_str())
            .and_then(|at| at.place.pod())
            .is_some_and(|uid| inventory.pods.contains_key(uid))
    };
    inventory
        .host
        .loops
        .iter()
        .filter(move |device| !has_pod(&device.backing))
        .map(|device| {
            Finding::new(
                Rule::LeakedBlockDevice,
                format!(
                    "/dev/{} is backed by a kubelet file that no pod uses",
                    device.name
                ),
            )
            .at(&device.backing)
            .remedy(format!(
                "If no process has it open, on the node: losetup -d /dev/{}",
                device.name
            ))
        })
}

fn files_under(scene: &Scene, inventory: &Inventory, path: &HostPath) -> Option<Finding> {
    let at = locate(path.as_str())?;
    let data = inventory.data.get(at.key);
    let pod = at.place.pod().and_then(|uid| inventory.pods.get(uid));
    let harmless = match at.place {
        Place::Pod { .. } => data.is_some_and(|data| data.volume_lifecycle_mode == "Ephemeral"),
        // A driver that stages without mounting keeps its own notes there while the volume is in use.
        _ => data.is_some_and(|data| {
            inventory.data.iter().any(|(key, other)| {
                key.contains("/volumes/") && other.volume_handle == data.volume_handle
            })
        }),
    };
    let remedy = format!(
        "They may be the only copy. Move them somewhere safe. On {}: ls -la {}",
        scene.node.name,
        path.pasteable()
    );
    let finding = Finding::new(
        Rule::FilesUnderMountPoint,
        "nothing is mounted here and the directory holds files, which are on the node's own disk",
    );
    (!harmless).then(|| {
        finding
            .about(pod.map(|pod| pod.object()))
            .at(path)
            .remedy(remedy)
    })
}
