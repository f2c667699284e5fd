//! Follows a volume past its paths: what still keeps its file system or its disk, once the kubelet has let it go.

use std::collections::BTreeSet;

use super::holder::{self, Holder};
use super::storage::HostStorage;
use crate::model::host::{Device, Host, Mount};
use crate::model::kernel::{Disk, Use};
use crate::model::witness::Witness;
use crate::upstream::backends;

/// A volume that is not dead.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Live<'a> {
    /// With none, nothing tells any more whether it was a volume, so it counts.
    pub witness: Option<&'a Witness>,
    pub holder: Holder<'a>,
}

impl Live<'_> {
    /// Whether a detach would take the disk from under something.
    pub fn is_in_use(&self) -> bool {
        !matches!(self.holder, Holder::Mapping(_))
    }
}

/// Every witnessed volume that the kubelet no longer has, and every unlisted file system that a process has.
pub fn find<'a>(storage: &HostStorage<'a>) -> Vec<Live<'a>> {
    let mut found = Vec::new();
    let is_local = |witness: &&Witness| {
        let volume = storage.cluster.volumes.get(&witness.volume);
        volume.is_some_and(|volume| volume.source.field == "local")
    };
    // Nothing can detach a local volume or mount it elsewhere, so it is out of use once the kubelet has let it go.
    for witness in storage
        .node
        .record
        .witnesses
        .iter()
        .filter(|witness| !is_local(witness))
    {
        let witnessed = |holder| Live {
            witness: Some(witness),
            holder,
        };
        found.extend(holders(storage, witness).into_iter().map(witnessed));
    }
    let witnessed = found.iter().filter_map(|live| match live.holder {
        Holder::Process(usage) => Some(usage),
        _ => None,
    });
    let witnessed: BTreeSet<&Use> = witnessed.collect();
    let uses = storage.host.kernel.uses.iter();
    let unwitnessed = uses.filter(|usage| !usage.is_listed && !witnessed.contains(usage));
    found.extend(unwitnessed.map(|usage| Live {
        witness: None,
        holder: Holder::Process(usage),
    }));
    found
}

/// File systems that only the kernel keeps, and that no witness knows. On a shared kernel they may be a neighbour's.
pub(super) fn unexplained<'a>(storage: &HostStorage<'a>, live: &[Live]) -> Vec<&'a str> {
    let kernel = &storage.host.kernel;
    let is_explained = |name: &str| {
        let is_its = |device: Device| match kernel.disk(name) {
            Some(disk) => disk.device == device,
            None if name.contains(':') => name == number(device),
            // Its disk has been taken away, and its number with it.
            None => device.0 != 0 && kernel.disk_at(device).is_none(),
        };
        live.iter().any(|live| match live.holder {
            Holder::Kernel(own) => own == name,
            Holder::Process(usage) => usage.device.is_none_or(is_its),
            _ => false,
        })
    };
    let names = kernel.unlisted.iter().map(String::as_str);
    names
        .filter(|name| !kernel.is_shared && !is_explained(name))
        .collect()
}

fn holders<'a>(storage: &HostStorage<'a>, witness: &'a Witness) -> Vec<Holder<'a>> {
    let host = storage.host;
    let mut found = Vec::new();
    if witness.boot_id == host.boot_id {
        if is_with_the_kubelet(storage, witness) {
            return found;
        }
        found.extend(mounts(host, witness));
        found.extend(processes(host, witness));
        if found.is_empty() {
            found.extend(superblock(storage, witness).map(Holder::Kernel));
        }
        found.extend(users_of_the_disk(host, witness));
    }
    if found.is_empty() {
        let disks = |mapping| {
            host.kernel
                .disks
                .iter()
                .find(|disk| disk.mapping.as_ref() == Some(mapping))
        };
        found.extend(
            witness
                .mappings
                .iter()
                .filter_map(disks)
                .map(Holder::Mapping),
        );
    }
    found
}

/// Such a mount is a violation by itself, and its pod's processes are no news.
fn is_with_the_kubelet(storage: &HostStorage, witness: &Witness) -> bool {
    let mut nodes = storage.host.kernel.device_nodes.iter();
    storage
        .mounted
        .iter()
        .any(|(mount, _)| witness.is_shown_by(mount))
        || nodes.any(|(point, device)| {
            *device == witness.device
                && storage
                    .mounted
                    .iter()
                    .any(|(mount, _)| mount.point == *point)
        })
}

/// Its disk and that one's partitions, unless the name has passed to another disk.
fn disks<'a>(
    host: &'a Host,
    witness: &Witness,
) -> impl Iterator<Item = &'a Disk> + Clone + use<'a> {
    let same = witness.disk.as_ref().and_then(|(name, sequence)| {
        host.kernel
            .disk(name)
            .filter(|disk| disk.sequence == *sequence)
    });
    same.into_iter().flat_map(|disk| host.kernel.parts_of(disk))
}

fn is_renumbered(host: &Host, witness: &Witness) -> bool {
    let is_taken = |(name, _): &(String, _)| host.kernel.disk(name).is_some();
    witness.disk.as_ref().is_some_and(is_taken) && disks(host, witness).next().is_none()
}

fn mounts<'a>(host: &'a Host, witness: &Witness) -> Vec<Holder<'a>> {
    let disks: Vec<&Disk> = disks(host, witness).collect();
    let is_current = !is_renumbered(host, witness);
    let is_its = |mount: &Mount| {
        (is_current && witness.is_shown_by(mount))
            || disks.iter().any(|disk| disk.device == mount.device)
            || (mount.file_system == "btrfs"
                && host
                    .kernel
                    .disk_of(mount)
                    .is_some_and(|disk| disks.contains(&disk)))
    };
    let mut found: Vec<Holder> = Vec::new();
    for table in host.tables() {
        // With no disk, a volume's number passes to the next file system, which under ZFS may be a container's image.
        // A root that a server or a FUSE process provides is no image.
        let is_pods = table.pid.and_then(|pid| host.pod_of(pid)).is_some();
        let image = table
            .root_device()
            .filter(|device| is_pods && device.0 == 0 && disks.is_empty());
        let is_image = |mount: &Mount| image == Some(mount.device) && !backends::may_hang(mount);
        for mount in table
            .mounts
            .iter()
            .filter(|mount| !is_image(mount) && is_its(mount))
        {
            // It goes with the mount that it was copied from.
            if found.is_empty() || !mount.propagated {
                found.push(Holder::Mount(table, mount));
            }
        }
    }
    found
}

/// A file system that the host has mounted too is the volume only through one of the kubelet's old mounts.
fn processes<'a>(host: &'a Host, witness: &'a Witness) -> impl Iterator<Item = Holder<'a>> {
    let devices: Vec<Device> = disks(host, witness)
        .map(|disk| disk.device)
        .chain([witness.device])
        .collect();
    let is_its = move |usage: &&Use| {
        usage.device.is_some_and(|device| devices.contains(&device))
            && (!usage.is_listed
                || usage
                    .mount_id
                    .is_some_and(|id| witness.mount_ids.contains(&id)))
    };
    host.kernel.uses.iter().filter(is_its).map(Holder::Process)
}

fn superblock<'a>(storage: &HostStorage<'a>, witness: &Witness) -> Option<&'a str> {
    let host = storage.host;
    let is_its = |name: &&String| match &witness.disk {
        Some((own, _)) => *name == own || disks(host, witness).any(|disk| disk.name == **name),
        None => **name == number(witness.device),
    };
    let name = host.kernel.unlisted.iter().find(is_its)?;
    (answers_for_superblock(storage, witness) && !is_renumbered(host, witness)).then_some(name)
}

/// On a shared kernel, a neighbour that has the volume now keeps the very same file system alive.
fn answers_for_superblock(storage: &HostStorage, witness: &Witness) -> bool {
    let cluster = storage.cluster;
    let is_here_alone = || {
        let volume = cluster.volumes.get(&witness.volume);
        let mut attachments = cluster
            .attachments
            .all()
            .filter(|attachment| attachment.volume == witness.volume);
        volume.is_some_and(|volume| {
            volume.source.is_csi() && !cluster.unattached_drivers.contains(&volume.source.driver)
        }) && attachments.all(|attachment| attachment.node == storage.node.name)
    };
    !storage.host.kernel.is_shared || (witness.disk.is_some() && is_here_alone())
}

fn users_of_the_disk<'a>(host: &'a Host, witness: &Witness) -> Vec<Holder<'a>> {
    let mut found = Vec::new();
    for disk in disks(host, witness) {
        found.extend(holder::openers(host, disk));
        found.extend(disk.uppers.iter().map(|upper| Holder::Upper(upper, disk)));
    }
    // Nothing tells any more which disk such a loop device is on, so it counts against each raw block volume.
    if witness.file_system.is_empty()
        && !host.kernel.is_shared
        && let Some(disk) = disks(host, witness).next()
    {
        found.extend(
            host.kernel
                .lost_loops
                .iter()
                .map(|name| Holder::Upper(name, disk)),
        );
    }
    found
}

/// As the kernel writes it.
fn number((major, minor): Device) -> String {
    format!("{major}:{minor}")
}
