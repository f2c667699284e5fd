//! Matches a host's mounts with the pods and volumes of the API.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::holders::{self, Holder, Stray};
use super::volumes::{self, Volume};
use crate::model::cluster::Cluster;
use crate::model::finding::ObjectRef;
use crate::model::host::{Device, Host, HostPath, Mount, VolumeData};
use crate::model::node::Node;
use crate::model::pod::Pod;
use crate::model::text::digest;
use crate::model::volume::VolumeKind;
use crate::upstream::migration;
use crate::upstream::paths::{
    Located, Place, attachment_name, is_api_uid, is_directory_of, locate,
};
use crate::upstream::releases::stages_by_handle;

/// Why the kubelet may never unmount something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stale {
    /// Staged in the layout of a kubelet on the other side of 1.24.
    Legacy,
    /// Mounted on the other side of a CSI migration toggle.
    PreMigration,
    Orphaned,
}

/// One counted path in the kubelet's table, however many mounts and aliases it has.
pub struct VolumeMount<'a> {
    pub mount: &'a Mount,
    pub at: Located<'a>,
    /// How many mounts lie on the path.
    pub stacked: usize,
    /// The same mount under other names of the root.
    pub twins: Vec<&'a HostPath>,
    pub volume: Option<Volume<'a>>,
    /// The pod whose directory it is in.
    pub pod: Option<&'a Pod>,
    /// A container runs with it, or a live pod wants it.
    pub in_use: bool,
    pub stale: Option<Stale>,
    pub holders: Vec<Holder>,
}

impl VolumeMount<'_> {
    pub fn path(&self) -> &HostPath {
        &self.mount.point
    }

    pub fn is_volume(&self, name: &str) -> bool {
        self.volume.is_some_and(|volume| volume.name == name)
    }

    /// The volume where it is known, or else the pod.
    pub fn object(&self) -> Option<ObjectRef> {
        self.volume
            .map(|volume| volume.object())
            .or(self.pod.map(Pod::object))
    }

    pub fn label(&self) -> String {
        self.volume.map_or_else(
            || self.path().to_string(),
            |volume| volume.object().to_string(),
        )
    }
}

pub struct Inventory<'a> {
    pub host: &'a Host,
    pub mounts: Vec<VolumeMount<'a>>,
    /// Volumes that only another mount namespace still has.
    pub strays: Vec<Stray<'a>>,
    /// File systems that the host has mounted for itself.
    pub host_devices: HashSet<Device>,
    /// Pod volumes, by [`Located::key`], that look counted and are not: inline CSI, and subPaths of ConfigMaps.
    pub uncounted: BTreeSet<&'a str>,
    /// The node's pods, by the UID that the host knows them by.
    pub pods: HashMap<&'a str, &'a Pod>,
    /// The UIDs of pods that have a process.
    pub running: HashSet<&'a str>,
    /// Readable `vol_data.json` files, by [`Located::key`].
    pub data: HashMap<&'a str, &'a VolumeData>,
}

impl<'a> Inventory<'a> {
    pub fn take(cluster: &'a Cluster, node: &'a Node, host: &'a Host) -> Self {
        let mut inventory = Self {
            host,
            mounts: Vec::new(),
            strays: Vec::new(),
            host_devices: HashSet::new(),
            uncounted: BTreeSet::new(),
            pods: cluster
                .pods_on(&node.name)
                .map(|pod| (pod.host_uid(), pod))
                .collect(),
            running: host
                .processes
                .values()
                .filter_map(|process| process.pod.as_deref())
                .collect(),
            data: host
                .volume_data
                .iter()
                .filter_map(|(path, data)| Some((locate(path.as_str())?.key, data)))
                .collect(),
        };
        inventory.list_mounts(cluster);
        inventory.name_shared_mounts(cluster, node);
        inventory.judge_use(cluster, node);
        holders::find(cluster, &mut inventory);
        inventory
    }

    /// Pods that still have a process although the API has dropped them.
    pub fn forgotten_pods(&self) -> BTreeSet<&'a str> {
        self.running
            .iter()
            .copied()
            .filter(|uid| is_api_uid(uid) && !self.pods.contains_key(uid))
            .collect()
    }

    /// A volume counts unless there is evidence that it does not.
    pub fn counts(&mut self, cluster: &Cluster, at: &Located<'a>) -> bool {
        let (uid, name, is_sub_path) = match at.place {
            Place::Pod {
                uid,
                plugin: "csi",
                name,
            } => (uid, name, false),
            Place::SubPath { uid, name } => (uid, name, true),
            other => return !other.is_uncounted(),
        };
        let exempt = match self.pods.get(uid) {
            Some(pod) if volumes::of_pod(cluster, pod).any(|volume| volume.name == name) => false,
            Some(pod) => pod
                .volumes
                .iter()
                .filter(|volume| volume.name == name)
                .any(|volume| {
                    matches!(volume.kind, VolumeKind::InlineCsi(_))
                        || (is_sub_path && !volume.is_counted())
                }),
            None => {
                let inline = self
                    .data
                    .get(format!("{uid}/volumes/kubernetes.io~csi/{name}").as_str());
                inline.is_some_and(|data| data.volume_lifecycle_mode == "Ephemeral")
                    || (is_sub_path && self.has_plain_directory(uid, name))
            }
        };
        if exempt {
            self.uncounted.insert(at.key);
        }
        !exempt
    }

    fn has_plain_directory(&self, pod: &str, volume: &str) -> bool {
        let places = self
            .host
            .directories
            .iter()
            .filter(|path| path.as_str().ends_with(volume))
            .filter_map(|path| locate(path.as_str()));
        let mut own = places
            .map(|at| at.place)
            .filter(|place| matches!(place, Place::Pod { uid, name, .. } if *uid == pod && *name == volume))
            .peekable();
        own.peek().is_some() && own.all(Place::is_uncounted)
    }

    fn list_mounts(&mut self, cluster: &'a Cluster) {
        let host = self.host;
        let mut position: HashMap<(&str, Device), usize> = HashMap::new();
        for mount in &host.table.mounts {
            let Some(at) = locate(mount.point.as_str()).filter(|at| self.counts(cluster, at))
            else {
                continue;
            };
            if let Some(&known) = position.get(&(at.suffix, mount.device)) {
                let known = &mut self.mounts[known];
                if known.mount.point == mount.point {
                    known.stacked += 1;
                } else if mount.point.is_at_or_below(&host.root)
                    && !known.path().is_at_or_below(&host.root)
                {
                    known.twins.push(&known.mount.point);
                    (known.mount, known.at, known.stacked) = (mount, at, 1);
                } else if !known.twins.contains(&&mount.point) {
                    known.twins.push(&mount.point);
                }
                continue;
            }
            position.insert((at.suffix, mount.device), self.mounts.len());
            let pod = at.place.pod().and_then(|uid| self.pods.get(uid).copied());
            let volume = match at.place {
                Place::Pod { name, .. }
                | Place::SubPath { name, .. }
                | Place::LegacyStaging { volume: name }
                | Place::Block { volume: name, .. }
                | Place::Global {
                    plugin: "local-volume",
                    disk: name,
                } => pod
                    .and_then(|pod| {
                        volumes::of_pod(cluster, pod).find(|volume| volume.name == name)
                    })
                    .or_else(|| cluster.volumes.get(name).map(Volume::from)),
                Place::Staging { .. } | Place::Global { .. } => None,
            };
            let (twins, holders) = (Vec::new(), Vec::new());
            self.mounts.push(VolumeMount {
                mount,
                at,
                stacked: 1,
                twins,
                volume,
                pod,
                in_use: false,
                stale: None,
                holders,
            });
        }
    }

    /// Staging and global paths hold no volume name, so it is found by handle, by disk name or by device.
    fn name_shared_mounts(&mut self, cluster: &'a Cluster, node: &Node) {
        let wanted: Vec<Volume> = self
            .pods
            .values()
            .flat_map(|pod| volumes::of_pod(cluster, pod))
            .collect();
        let mut by_digest: HashMap<String, Volume> = wanted
            .iter()
            .map(|volume| (digest(&volume.source.id), *volume))
            .collect();
        let mut by_device: HashMap<Device, Volume> = HashMap::new();
        for (mount, volume) in self
            .mounts
            .iter()
            .filter_map(|mount| Some((mount, mount.volume?)))
        {
            by_device.insert(mount.mount.device, volume);
            // A migrated volume's handle is known only from this file.
            by_digest.extend(
                self.data
                    .get(mount.at.key)
                    .map(|data| (digest(&data.volume_handle), volume)),
            );
        }
        let every = || {
            wanted
                .iter()
                .copied()
                .chain(cluster.volumes.values().map(Volume::from))
        };
        for mount in self
            .mounts
            .iter_mut()
            .filter(|mount| mount.volume.is_none())
        {
            let same_device = by_device.get(&mount.mount.device).copied();
            mount.volume = match mount.at.place {
                Place::Staging {
                    driver,
                    handle_digest,
                } => by_digest.get(handle_digest).copied().or_else(|| {
                    let Some(data) = self.data.get(mount.at.key) else {
                        return same_device;
                    };
                    // The attachment leads to a migrated volume too, whose handle is not in its PersistentVolume.
                    let attachment = cluster.attachments.get(
                        &node.name,
                        &attachment_name(&data.volume_handle, driver, &node.name),
                    );
                    let attached = attachment
                        .and_then(|attachment| cluster.volumes.get(&attachment.volume))
                        .map(Volume::from);
                    let by_handle = || {
                        every().find(|volume| {
                            volume.source.driver == driver && volume.source.id == data.volume_handle
                        })
                    };
                    attached.or_else(by_handle).or(same_device)
                }),
                Place::Global { plugin, disk }
                | Place::Block {
                    plugin,
                    volume: disk,
                    ..
                } if plugin != "csi" => same_device.or_else(|| {
                    every().find(|volume| is_directory_of(plugin, disk, volume.source))
                }),
                _ => None,
            };
        }
    }

    fn judge_use(&mut self, cluster: &Cluster, node: &Node) {
        // For each volume name and device that some pod has: whether any such pod is active.
        let (mut names, mut devices) =
            (HashMap::<&str, bool>::new(), HashMap::<Device, bool>::new());
        let is_active = |uid: &str, pod: Option<&Pod>| {
            self.running.contains(uid) || pod.is_some_and(Pod::is_live)
        };
        for (uid, pod) in &self.pods {
            for volume in volumes::of_pod(cluster, pod) {
                *names.entry(volume.name).or_default() |= is_active(uid, Some(pod));
            }
        }
        for mount in &mut self.mounts {
            let Some(uid) = mount.at.place.pod() else {
                continue;
            };
            mount.in_use = is_active(uid, mount.pod);
            // A static pod whose mirror is missing is unknown to the API, and no orphan.
            let owned = mount.pod.is_some() || (mount.in_use && !is_api_uid(uid));
            mount.stale = mismatch(cluster, node, mount).or((!owned).then_some(Stale::Orphaned));
            if owned || mount.in_use {
                *devices.entry(mount.mount.device).or_default() |= mount.in_use;
            }
        }
        for mount in self
            .mounts
            .iter_mut()
            .filter(|mount| mount.at.place.pod().is_none())
        {
            let users = [
                mount.volume.and_then(|volume| names.get(volume.name)),
                devices.get(&mount.mount.device),
            ];
            mount.in_use = users.contains(&Some(&true));
            mount.stale = mismatch(cluster, node, mount)
                .or((users == [None, None]).then_some(Stale::Orphaned));
        }
    }
}

/// Whether the running kubelet would have mounted this somewhere else.
fn mismatch(cluster: &Cluster, node: &Node, mount: &VolumeMount) -> Option<Stale> {
    let migrated = |plugin| volumes::is_migrated(cluster, node, plugin);
    let other_side = match mount.at.place.plugin()? {
        "csi" => {
            cluster.csi_nodes.contains_key(&node.name)
                && mount
                    .volume
                    .and_then(|volume| volume.plugin())
                    .is_some_and(|plugin| !migrated(plugin))
        }
        in_tree => migration::by_name(&format!("kubernetes.io/{in_tree}")).is_some_and(migrated),
    };
    if other_side {
        return Some(Stale::PreMigration);
    }
    match (mount.at.place, stages_by_handle(node.version()?)) {
        (Place::LegacyStaging { .. }, true) | (Place::Staging { .. }, false) => Some(Stale::Legacy),
        _ => None,
    }
}
