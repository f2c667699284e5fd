//! Which mounts on a host are counted volumes. A mount counts unless there is evidence that it does not.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::identity;
use crate::model::cluster::Cluster;
use crate::model::host::{Device, Host, Mount, MountTable, VolumeData};
use crate::model::node::Node;
use crate::model::pod::Pod;
use crate::model::volume::VolumeKind;
use crate::upstream::backends::{is_disk, is_fuse, is_network};
use crate::upstream::paths::{Located, Place, is_api_uid, locate};
use crate::upstream::volumes;

/// A volume in a table other than the kubelet's.
#[derive(Clone, Copy)]
pub struct Stray<'a> {
    pub table: &'a MountTable,
    pub mount: &'a Mount,
    /// A private copy of a mount that the kubelet still has. It goes when the kubelet removes the directory.
    pub copy: bool,
}

/// The counted volumes on one node's own host.
pub struct Census<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) node: &'a Node,
    pub(super) host: &'a Host,
    /// In the kubelet's own table.
    pub(super) mounted: Vec<(&'a Mount, Located<'a>)>,
    pub(super) strays: Vec<Stray<'a>>,
    /// Pod volumes, by [`Located::key`], that look counted and are not: inline CSI, and subPaths of ConfigMaps.
    pub uncounted: BTreeSet<&'a str>,
    /// The node's pods, by the UID that the host knows them by.
    pub pods: HashMap<&'a str, &'a Pod>,
    /// The UIDs of pods that have a process.
    pub running: HashSet<&'a str>,
    /// Readable `vol_data.json` files, by [`Located::key`].
    pub data: HashMap<&'a str, &'a VolumeData>,
}

impl<'a> Census<'a> {
    /// Fails if `host` is not the node's.
    pub fn take(cluster: &'a Cluster, node: &'a Node, host: &'a Host) -> Result<Self, String> {
        identity::check(cluster, node, host)?;
        let data = host.volume_data.iter();
        let mut census = Self {
            cluster,
            node,
            host,
            mounted: Vec::new(),
            strays: Vec::new(),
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
            data: data
                .filter_map(|(path, data)| Some((locate(path.as_str())?.key, data)))
                .collect(),
        };
        census.count_the_kubelets_table();
        census.count_other_tables();
        Ok(census)
    }

    pub fn mounted(&self) -> &[(&'a Mount, Located<'a>)] {
        &self.mounted
    }

    pub fn strays(&self) -> &[Stray<'a>] {
        &self.strays
    }

    /// Pods that still have a process although the API has dropped them.
    pub fn forgotten_pods(&self) -> BTreeSet<&'a str> {
        self.running
            .iter()
            .copied()
            .filter(|uid| self.is_forgotten(uid))
            .collect()
    }

    pub fn is_forgotten(&self, uid: &str) -> bool {
        is_api_uid(uid) && !self.pods.contains_key(uid)
    }

    /// A volume's path is known by its shape, wherever the kubelet's root is.
    fn count_the_kubelets_table(&mut self) {
        for mount in &self.host.table.mounts {
            if let Some(at) = locate(mount.point.as_str())
                && self.counts(&at)
            {
                self.mounted.push((mount, at));
            }
        }
    }

    /// In other namespaces, a volume's path counts, and so does any storage that the host has not mounted.
    fn count_other_tables(&mut self) {
        let host = self.host;
        let suffixes: HashSet<&str> = self.mounted.iter().map(|(_, at)| at.suffix).collect();
        let on_host = devices_on_host(host);
        for table in &host.other_tables {
            let uid = table.pid.and_then(|pid| host.pod_of(pid));
            // Desktops and sidecars mount FUSE for themselves; it is a volume only in a pod that may have had one.
            let fuse_counts = uid.is_some_and(|uid| {
                self.is_forgotten(uid)
                    || self
                        .pods
                        .get(uid)
                        .is_some_and(|pod| pod.has_counted_volume())
            });
            let image = table.root_device();
            for mount in &table.mounts {
                if let Some(at) = locate(mount.point.as_str()) {
                    let copy = suffixes.contains(at.suffix);
                    if !(copy && mount.propagated) && self.counts(&at) {
                        self.strays.push(Stray { table, mount, copy });
                    }
                    continue;
                }
                let is_storage =
                    is_disk(mount) || is_network(mount) || (fuse_counts && is_fuse(mount));
                if is_storage && image != Some(mount.device) && !on_host.contains(&mount.device) {
                    self.strays.push(Stray {
                        table,
                        mount,
                        copy: false,
                    });
                }
            }
        }
    }

    fn counts(&mut self, at: &Located<'a>) -> bool {
        let (uid, name, is_sub_path) = match at.place {
            Place::Pod {
                uid,
                plugin: "csi",
                name,
            } => (uid, name, false),
            Place::SubPath { uid, name } => (uid, name, true),
            other => return !other.is_uncounted(),
        };
        let is_uncounted = match self.pods.get(uid) {
            Some(pod) if volumes::of_pod(self.cluster, pod).any(|volume| volume.name == name) => {
                false
            }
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
                    || (is_sub_path && self.has_only_uncounted_directories(uid, name))
            }
        };
        if is_uncounted {
            self.uncounted.insert(at.key);
        }
        !is_uncounted
    }

    fn has_only_uncounted_directories(&self, pod: &str, volume: &str) -> bool {
        let paths = self
            .host
            .directories
            .iter()
            .filter(|path| path.as_str().ends_with(volume));
        let mut places = paths
            .filter_map(|path| Some(locate(path.as_str())?.place))
            .filter(|place| matches!(place, Place::Pod { uid, name, .. } if *uid == pod && *name == volume))
            .peekable();
        places.peek().is_some() && places.all(Place::is_uncounted)
    }
}

/// What the kubelet's table has, which is judged there, and what the first process has mounted for the host itself.
fn devices_on_host(host: &Host) -> HashSet<Device> {
    let of_init = host
        .other_tables
        .iter()
        .filter(|table| table.pid == Some(1));
    let own = of_init
        .flat_map(|table| &table.mounts)
        .filter(|mount| locate(mount.point.as_str()).is_none());
    host.table
        .mounts
        .iter()
        .chain(own)
        .map(|mount| mount.device)
        .collect()
}
