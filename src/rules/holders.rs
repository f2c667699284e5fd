//! Finds what has a volume besides the kubelet and the volume's own pods.

use std::collections::{HashMap, HashSet};

use super::inventory::Inventory;
use super::providers::is_csi_plugin;
use crate::model::cluster::Cluster;
use crate::model::host::{Device, HostPath, Mount, MountTable};
use crate::model::pod::Pod;
use crate::upstream::backends::{is_disk, is_fuse, is_network};
use crate::upstream::paths::{Place, is_api_uid, locate};

/// Something that would make an unmount fail, or keep the file system alive after it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Holder {
    Process {
        pid: u32,
        path: HostPath,
    },
    /// Another mount of the same data; in another namespace if `pid` is set.
    Mount {
        pid: Option<u32>,
        point: HostPath,
    },
    Loop(String),
}

/// A volume in a table other than the kubelet's.
pub struct Stray<'a> {
    pub table: &'a MountTable,
    pub mount: &'a Mount,
    /// A private copy of a mount that the kubelet still has. It goes when the kubelet removes the directory.
    pub copy: bool,
}

/// Whether a drain removes the pod, and with it whatever the pod holds.
pub fn leaves(pod: &Pod) -> bool {
    pod.static_uid.is_none() && (!pod.is_owned_by("DaemonSet") || pod.has_counted_volume())
}

pub fn find(cluster: &Cluster, inventory: &mut Inventory) {
    let mut found: Vec<(usize, Holder)> = open_files(inventory);
    let (own_mounts, host_devices) = other_mounts_on_host(inventory);
    found.extend(own_mounts);
    found.extend(other_namespaces(cluster, inventory, &host_devices));
    inventory.host_devices = host_devices;
    for (index, holder) in found {
        let holders = &mut inventory.mounts[index].holders;
        if holders.len() < 5 && !holders.contains(&holder) {
            holders.push(holder);
        }
    }
}

impl<'a> Inventory<'a> {
    pub fn pod_of_process(&self, pid: u32) -> Option<&'a Pod> {
        self.pods.get(self.host.pod_of(pid)?).copied()
    }

    /// "process 812 (rsync) of pod/backup/agent".
    pub fn describe_process(&self, pid: Option<u32>) -> String {
        let Some(pid) = pid else {
            return "a mount namespace with no process".into();
        };
        let name = self
            .host
            .processes
            .get(&pid)
            .map_or("?", |process| process.name.as_str());
        let owner = match (self.pod_of_process(pid), self.host.pod_of(pid)) {
            (Some(pod), _) => format!(" of {}", pod.object()),
            (None, Some(uid)) => format!(" of pod {uid}, which the API does not know"),
            (None, None) => String::new(),
        };
        format!("process {pid} ({name}){owner}")
    }

    pub fn describe(&self, holder: &Holder) -> String {
        match holder {
            Holder::Process { pid, path } => {
                format!("{} has {path} open", self.describe_process(Some(*pid)))
            }
            Holder::Mount { pid: None, point } => format!("it is also mounted at {point}"),
            Holder::Mount { pid, point } => {
                format!("{} has it mounted at {point}", self.describe_process(*pid))
            }
            Holder::Loop(name) => format!("/dev/{name} is backed by a file in it"),
        }
    }

    /// The kubelet and the CSI plugins do the unmounting, and a pod that is terminating is about to let go.
    fn is_foreign(&self, pid: u32) -> bool {
        self.host
            .kubelet
            .as_ref()
            .is_none_or(|kubelet| kubelet.pid != pid)
            && self
                .pod_of_process(pid)
                .is_none_or(|pod| !pod.is_terminating() && !is_csi_plugin(pod))
    }
}

fn open_files(inventory: &Inventory) -> Vec<(usize, Holder)> {
    let host = inventory.host;
    let by_processes = host
        .open_paths
        .iter()
        .filter(|open| inventory.is_foreign(open.pid));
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

fn other_namespaces(
    cluster: &Cluster,
    inventory: &mut Inventory,
    host_devices: &HashSet<Device>,
) -> Vec<(usize, Holder)> {
    let host = inventory.host;
    let volumes = by_device(inventory);
    let suffixes: HashSet<&str> = inventory
        .mounts
        .iter()
        .map(|mount| mount.at.suffix)
        .collect();
    let devices: HashSet<Device> = host.table.mounts.iter().map(|mount| mount.device).collect();
    let mut found = Vec::new();
    for table in &host.other_tables {
        let uid = table.pid.and_then(|pid| host.pod_of(pid));
        let pod = uid.and_then(|uid| inventory.pods.get(uid).copied());
        let forgotten = pod.is_none() && uid.is_some_and(is_api_uid);
        let foreign = table.pid.is_none_or(|pid| inventory.is_foreign(pid))
            && pod.is_none_or(|pod| !pod.has_counted_volume());
        let image = table
            .mounts
            .iter()
            .find(|mount| mount.point.as_str() == "/")
            .map(|mount| mount.device);
        for mount in &table.mounts {
            if let Some(at) = locate(mount.point.as_str()) {
                let copy = suffixes.contains(at.suffix);
                if (!copy || !mount.propagated) && inventory.counts(cluster, &at) {
                    inventory.strays.push(Stray { table, mount, copy });
                }
                continue;
            }
            if host_devices.contains(&mount.device) || image == Some(mount.device) {
                continue;
            }
            // Desktops and sidecars mount FUSE for themselves; it is a volume only in a pod that may have had one.
            let may_be_volume = forgotten || pod.is_some_and(Pod::has_counted_volume);
            let is_storage =
                is_disk(mount) || is_network(mount) || (is_fuse(mount) && may_be_volume);
            match volumes.get(&mount.device) {
                Some(_) if forgotten => inventory.strays.push(Stray {
                    table,
                    mount,
                    copy: false,
                }),
                Some(&index)
                    if foreign
                        && mount
                            .root
                            .is_at_or_below(&inventory.mounts[index].mount.root) =>
                {
                    found.push((
                        index,
                        Holder::Mount {
                            pid: table.pid,
                            point: mount.point.clone(),
                        },
                    ));
                }
                None if is_storage && !devices.contains(&mount.device) => {
                    inventory.strays.push(Stray {
                        table,
                        mount,
                        copy: false,
                    })
                }
                _ => {}
            }
        }
    }
    found
}
