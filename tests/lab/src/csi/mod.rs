//! The lab's CSI drivers. One process on each node serves them all.

mod grpc;
mod manifests;
mod messages;
mod plugin;

pub(crate) use manifests::{MOVED_ROOT_LABEL, manifests};
pub use plugin::serve;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    /// Attaches and stages, like a cloud disk.
    Disk,
    /// Stages but does not attach, and many nodes may use a volume.
    Share,
    /// Neither attaches nor stages: it mounts straight into the pod, like NFS. Many nodes may use a volume.
    Direct,
    /// Attaches, and stages one directory below the one it is given, as Ceph's driver does.
    Deep,
    /// Serves inline volumes, as a tmpfs.
    Inline,
    /// What in-tree RBD volumes migrate to.
    Rbd,
}

impl Driver {
    pub const ALL: [Self; 6] = [
        Self::Disk,
        Self::Share,
        Self::Direct,
        Self::Deep,
        Self::Inline,
        Self::Rbd,
    ];

    /// Also the name of its StorageClass.
    pub fn name(self) -> &'static str {
        match self {
            Self::Disk => "disk.lab.test",
            Self::Share => "share.lab.test",
            Self::Direct => "direct.lab.test",
            Self::Deep => "deep.lab.test",
            Self::Inline => "inline.lab.test",
            Self::Rbd => "rbd.csi.ceph.com",
        }
    }

    pub fn attaches(self) -> bool {
        matches!(self, Self::Disk | Self::Deep | Self::Rbd)
    }

    pub fn stages(self) -> bool {
        !matches!(self, Self::Direct | Self::Inline)
    }

    pub fn access_mode(self) -> &'static str {
        if self.attaches() {
            "ReadWriteOnce"
        } else {
            "ReadWriteMany"
        }
    }
}

/// Migration can translate only images that are named as the in-tree provisioner named them.
pub(crate) const RBD_IMAGE_PREFIX: &str = "kubernetes-dynamic-pvc-";

/// The disk behind a CSI volume handle or an RBD image. A migrated volume has both names.
pub(crate) fn disk_name(handle: &str) -> &str {
    let migrated = handle
        .strip_prefix("mig_")
        .and_then(|rest| rest.split_once("_image-")?.1.rsplit_once('_'));
    migrated
        .map(|(image, _pool)| image)
        .or(handle.strip_prefix(RBD_IMAGE_PREFIX))
        .unwrap_or(handle)
}

#[cfg(test)]
mod tests {
    #[test]
    fn both_names_of_a_migrated_volume_mean_one_disk() {
        for handle in [
            "db",
            "kubernetes-dynamic-pvc-db",
            "mig_mons-b7f67366bb43f32e07d8a261a7840da9_image-db_6c6162",
        ] {
            assert_eq!(super::disk_name(handle), "db");
        }
    }
}
