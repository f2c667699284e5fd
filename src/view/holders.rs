//! Finds what has a volume besides the kubelet and the volume's own pods.

use std::collections::{HashMap, HashSet};

use super::inventory::{Holder, Inventory};
use crate::fate::providers::is_csi_plugin;
use crate::model::host::{Device, HostPath};
use crate::safety::Stray;
use crate::upstream::paths::{Place, locate};

pub(super) fn find(inventory: &mut Inventory) {
    let mut found: Vec<(usize, Holder)> = open_files(inventory);
    let (own_mounts, host_devices) = other_mounts_on_host(inventory);
    found.extend(own_mounts);
    found.extend(other_namespaces(inventory, &host_devices));
    inventory.host_devices = host_devices;
    for (index, holder) in found {
        let holders = &mut inventory.mounts[index].holders;
        if holders.len() < 5 && !holders.contains(&holder) {
            holders.push(holder);
        }
    }
}

/// The kubelet and the CSI plugins do the unmounting, and a pod that is terminating is about to let go.
fn is_foreign(inventory: &Inventory, pid: u32) -> bool {
    inventory
        .host
        .kubelet
        .as_ref()
        .is_none_or(|kubelet| kubelet.pid != pid)
        && inventory
            .pod_of_process(pid)
            .is_none_or(|pod| !pod.is_terminating() && !is_csi_plugin(pod))
}

fn open_files(inventory: &Inventory) -> Vec<(usize, Holder)> {
    let host = inventory.host;
    let by_processes = host
        .open_paths
        .iter()
        .filter(|open| is_foreign(inventory, open.pid));
    let by_processes = by_processes.map(|open| {
        (
            &open.path,
            Holder::Process {
                pid: open.pid,
                path: open.path.clone(),
            },
        )
    });
    let by_loops = host
        .loops
        .iter()
        .map(|device| (&device.backing, Holder::Loop(device.name.clone())));
    let holding = |(path, holder): (&HostPath, Holder)| {
        // The kubelet itself locks each raw block device with a loop device.
        let at = locate(path.as_str())
            .filter(|at| !matches!((at.place, &holder), (Place::Block { .. }, Holder::Loop(_))))?;
        let within = |suffix: &str| {
            at.suffix
                .strip_prefix(suffix)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        let index = inventory
            .mounts
            .iter()
            .rposition(|mount| within(mount.at.suffix))?;
        let by_own_pod = |pid: u32| {
            inventory
                .host
                .pod_of(pid)
                .is_some_and(|uid| at.place.pod() == Some(uid))
        };
        (!matches!(holder, Holder::Process { pid, .. } if by_own_pod(pid)))
            .then_some((index, holder))
    };
    by_processes.chain(by_loops).filter_map(holding).collect()
}

/// One mount for each device that holds a volume: its staging mount, if it has one.
fn by_device(inventory: &Inventory) -> HashMap<Device, usize> {
    let mut by_device = HashMap::new();
    for (index, mount) in inventory.mounts.iter().enumerate() {
        match mount.at.place {
            Place::SubPath { .. } | Place::Block { .. } => {}
            Place::Pod { .. } => drop(by_device.entry(mount.mount.device).or_insert(index)),
            _ => drop(by_device.insert(mount.mount.device, index)),
        }
    }
    by_device
}

/// Second mounts of staged volumes in the kubelet's own table, and the devices that are the host's own.
fn other_mounts_on_host(inventory: &Inventory) -> (Vec<(usize, Holder)>, HashSet<Device>) {
    let volumes = by_device(inventory);
    let (mut found, mut host_devices) = (Vec::new(), HashSet::new());
    let tables = inventory
        .host
        .tables()
        .enumerate()
        .filter(|(index, table)| *index == 0 || table.pid == Some(1));
    for mount in tables
        .flat_map(|(_, table)| &table.mounts)
        .filter(|mount| locate(mount.point.as_str()).is_none())
    {
        // A volume that is not staged is often carved out of a mount that its driver, or the host, keeps elsewhere.
        let staged = volumes.get(&mount.device).filter(|&&index| {
            let volume = &inventory.mounts[index];
            volume.at.place.pod().is_none() && mount.root.is_at_or_below(&volume.mount.root)
        });
        match staged {
            Some(&index) => found.push((
                index,
                Holder::Mount {
                    pid: None,
                    point: mount.point.clone(),
                },
            )),
            None => drop(host_devices.insert(mount.device)),
        }
    }
    found.retain(|&(index, _)| !host_devices.contains(&inventory.mounts[index].mount.device));
    (found, host_devices)
}

/// Mounts in other namespaces of what the kubelet has mounted too. What only they have is in the census already.
fn other_namespaces(
    inventory: &mut Inventory,
    host_devices: &HashSet<Device>,
) -> Vec<(usize, Holder)> {
    let host = inventory.host;
    let volumes = by_device(inventory);
    let mut found = Vec::new();
    for table in &host.other_tables {
        let uid = table.pid.and_then(|pid| host.pod_of(pid));
        let forgotten = uid.is_some_and(|uid| inventory.census.is_forgotten(uid));
        let foreign = table.pid.is_none_or(|pid| {
            is_foreign(inventory, pid)
                && inventory
                    .pod_of_process(pid)
                    .is_none_or(|pod| !pod.has_counted_volume())
        });
        let image = table.root_device();
        for mount in &table.mounts {
            let Some(&index) = volumes.get(&mount.device) else {
                continue;
            };
            if host_devices.contains(&mount.device)
                || image == Some(mount.device)
                || locate(mount.point.as_str()).is_some()
            {
                continue;
            }
            if forgotten {
                inventory.strays.push(Stray {
                    table,
                    mount,
                    copy: false,
                });
            } else if foreign
                && mount
                    .root
                    .is_at_or_below(&inventory.mounts[index].mount.root)
            {
                found.push((
                    index,
                    Holder::Mount {
                        pid: table.pid,
                        point: mount.point.clone(),
                    },
                ));
            }
        }
    }
    found
}
