//! What is known about storage systems: which attach, and which run as pods that their users depend on.

use crate::model::host::Mount;

/// In-tree volume types that the attach/detach controller handles.
pub fn in_tree_attaches(field: &str) -> bool {
    [
        "awsElasticBlockStore",
        "gcePersistentDisk",
        "azureDisk",
        "cinder",
        "vsphereVolume",
        "rbd",
        "iscsi",
        "fc",
    ]
    .contains(&field)
}

/// Pods that serve other pods' volumes.
pub struct Backend {
    pub label: &'static str,
    /// Empty: any value.
    pub values: &'static [&'static str],
    /// Endings of CSI driver names (Rook prefixes its namespace), or in-tree fields.
    pub drivers: &'static [&'static str],
    /// Its driver makes and removes these pods, so they need no controller.
    pub helper: bool,
}

pub const BACKENDS: [Backend; 5] = [
    Backend {
        label: "app",
        values: &[
            "rook-ceph-osd",
            "rook-ceph-mon",
            "rook-ceph-mds",
            "rook-ceph-nfs",
        ],
        drivers: &["csi.ceph.com", "rbd", "cephfs"],
        helper: false,
    },
    Backend {
        label: "longhorn.io/component",
        values: &["instance-manager", "share-manager"],
        drivers: &["driver.longhorn.io"],
        helper: false,
    },
    Backend {
        label: "app.kubernetes.io/name",
        values: &["juicefs-mount"],
        drivers: &["csi.juicefs.com"],
        helper: true,
    },
    Backend {
        label: "s3.csi.aws.com/mountpoint-version",
        values: &[],
        drivers: &["s3.csi.aws.com"],
        helper: true,
    },
    Backend {
        label: "s3.csi.aws.com/volume-name",
        values: &[],
        drivers: &["s3.csi.aws.com"],
        helper: true,
    },
];

/// Whether the operator that owns a closed budget opens it once a node is cordoned.
pub fn budget_opens_on_cordon(name: &str, selected_labels: &[&str]) -> bool {
    name.starts_with("rook-ceph-osd")
        || selected_labels
            .iter()
            .any(|label| label.starts_with("longhorn.io/") || label.starts_with("cnpg.io/"))
}

pub fn is_fuse(mount: &Mount) -> bool {
    mount.file_system == "fuse" || mount.file_system.starts_with("fuse.")
}

pub fn is_network(mount: &Mount) -> bool {
    [
        "nfs",
        "nfs4",
        "ceph",
        "cifs",
        "smb3",
        "lustre",
        "beegfs",
        "gpfs",
        "wekafs",
        "fuse.glusterfs",
        "fuse.ceph-fuse",
    ]
    .contains(&mount.file_system.as_str())
}

/// A writable file system on a disk. Btrfs and ZFS show no device number of their own.
pub fn is_disk(mount: &Mount) -> bool {
    let file_system = mount.file_system.as_str();
    let image = ["squashfs", "erofs", "iso9660", "vfat"].contains(&file_system);
    (mount.device.0 != 0 && !image) || ["btrfs", "zfs"].contains(&file_system)
}
