//! Volumes on real storage, which a virtual machine serves to itself.

use serde_json::json;

use crate::cluster::Node;
use crate::objects::Volume;

#[derive(Clone, Copy, Debug)]
pub enum Storage {
    /// An export of the kernel's NFS server, the unit `nfs-server`.
    Nfs,
    /// A target of tgt. The name may have up to 16 characters.
    Iscsi,
    /// A local volume on a logical volume.
    Lvm,
    /// A local volume on LUKS.
    Crypt,
}

impl Node<'_> {
    /// Makes storage on this virtual machine, and gives a volume on it, for the kubelet's own plugin.
    #[track_caller]
    pub fn serve(&self, storage: Storage, name: &str) -> Volume {
        let address = self.address();
        let here =
            json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [self.name]});
        let local = |path: String| {
            json!({
                "local": {"path": path, "fsType": "ext4"},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
            })
        };
        let (kind, source) = match storage {
            Storage::Nfs => (
                "nfs",
                json!({"nfs": {"server": address, "path": format!("/srv/nfs/{name}")}}),
            ),
            Storage::Iscsi => {
                // Without the port, a restarted kubelet takes the mount for another volume's, and logs out under it.
                let portal = format!("{address}:3260");
                let iqn = format!("iqn.2001-01.test.lab:{name}");
                let disk = json!({"targetPortal": portal, "iqn": iqn, "lun": 1, "fsType": "ext4"});
                ("iscsi", json!({"iscsi": disk}))
            }
            Storage::Lvm => ("lvm", local(format!("/dev/lab/{name}"))),
            Storage::Crypt => ("crypt", local(format!("/dev/mapper/lab-{name}"))),
        };
        self.sh(&format!("serve {kind} {name}"));
        Volume::with_source(name, source)
    }
}
