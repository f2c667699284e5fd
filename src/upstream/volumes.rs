//! The counted volumes of a pod, resolved through their claims.

use crate::model::cluster::Cluster;
use crate::model::finding::ObjectRef;
use crate::model::node::Node;
use crate::model::pod::Pod;
use crate::model::volume::{PersistentVolume, Source, VolumeKind};
use crate::upstream::backends::in_tree_attaches;
use crate::upstream::migration::{self, Plugin};

#[derive(Clone, Copy, Debug)]
pub struct Volume<'a> {
    /// The name of its directory on the host: the PersistentVolume's, or an inline volume's own.
    pub name: &'a str,
    pub source: &'a Source,
    pub persistent: Option<&'a PersistentVolume>,
}

impl<'a> From<&'a PersistentVolume> for Volume<'a> {
    fn from(volume: &'a PersistentVolume) -> Self {
        Self {
            name: &volume.name,
            source: &volume.source,
            persistent: Some(volume),
        }
    }
}

/// A claim that is not bound yet has no volume, and is left out.
pub fn of_pod<'a>(cluster: &'a Cluster, pod: &'a Pod) -> impl Iterator<Item = Volume<'a>> {
    let counted = pod.has_counted_volume();
    pod.volumes
        .iter()
        .filter(move |_| counted)
        .filter_map(|volume| match &volume.kind {
            VolumeKind::Claim(claim) => cluster
                .volume_of_claim(&pod.namespace, claim)
                .map(Volume::from),
            VolumeKind::Inline(source) => Some(Volume {
                name: &volume.name,
                source,
                persistent: None,
            }),
            _ => None,
        })
}

pub fn is_migrated(cluster: &Cluster, node: &Node, plugin: &Plugin) -> bool {
    cluster
        .csi_nodes
        .get(&node.name)
        .is_some_and(|csi| csi.migrated_plugins.iter().any(|name| name == plugin.name))
}

pub fn has_driver(cluster: &Cluster, node: &Node, driver: &str) -> bool {
    cluster
        .csi_nodes
        .get(&node.name)
        .is_some_and(|csi| csi.drivers.iter().any(|own| own == driver))
}

impl<'a> Volume<'a> {
    pub fn object(&self) -> ObjectRef {
        ObjectRef::new(
            if self.persistent.is_some() {
                "PersistentVolume"
            } else {
                "Volume"
            },
            "",
            self.name,
        )
    }

    /// Its in-tree plugin, if that is one with a CSI migration.
    pub fn plugin(&self) -> Option<&'static Plugin> {
        migration::by_field(&self.source.field)
    }

    /// The CSI driver that serves it on this node, directly or by migration.
    pub fn driver(&self, cluster: &Cluster, node: &Node) -> Option<&'a str> {
        if self.source.is_csi() {
            return Some(&self.source.driver);
        }
        self.plugin()
            .filter(|plugin| is_migrated(cluster, node, plugin))
            .map(|plugin| plugin.driver)
    }

    pub fn attaches(&self, cluster: &Cluster) -> bool {
        if self.source.is_csi() {
            !cluster.unattached_drivers.contains(&self.source.driver)
        } else {
            in_tree_attaches(&self.source.field)
        }
    }

    /// Whether an entry of a node's `volumesInUse` or `volumesAttached` names it.
    pub fn is_named_by(&self, unique_name: &str) -> bool {
        let before = unique_name.strip_suffix(&self.source.id);
        !self.source.id.is_empty() && before.is_some_and(|before| before.ends_with(['/', '^', ':']))
    }

    pub fn has_attachment(&self, cluster: &Cluster, node: &Node) -> bool {
        cluster
            .attachments
            .of(&node.name)
            .any(|attachment| attachment.volume == self.name)
    }

    /// Whether the API shows it on the node, under either of its names.
    pub fn is_attached(&self, cluster: &Cluster, node: &Node) -> bool {
        self.has_attachment(cluster, node)
            || node
                .volumes_attached
                .iter()
                .chain(&node.volumes_in_use)
                .any(|name| self.is_named_by(name))
    }
}
