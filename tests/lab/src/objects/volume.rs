use serde_json::{Value, json};

use super::{Manifest, merge};
use crate::csi::{Driver, RBD_IMAGE_PREFIX};

/// A PersistentVolume and its claim. They and the lab's disk all have the same name.
#[derive(Clone)]
pub struct Volume {
    pub(super) name: String,
    pub(super) block: bool,
    namespace: String,
    access_mode: &'static str,
    source: Value,
    ceph_key: Option<String>,
}

impl Volume {
    pub fn new(name: &str, driver: Driver) -> Self {
        let source = json!({"csi": {"driver": driver.name(), "volumeHandle": name}});
        Self {
            access_mode: driver.access_mode(),
            ..Self::with_source(name, source)
        }
    }

    pub fn disk(name: &str) -> Self {
        Self::new(name, Driver::Disk)
    }

    pub fn share(name: &str) -> Self {
        Self::new(name, Driver::Share)
    }

    /// Served by the kubelet's own RBD plugin, or by [`Driver::Rbd`] once migration is on.
    pub fn in_tree_rbd(name: &str) -> Self {
        Self::rbd(name, "127.0.0.1:6789", "lab")
    }

    pub(crate) fn rbd(name: &str, monitor: &str, key: &str) -> Self {
        let rbd = json!({
            "monitors": [monitor],
            "pool": crate::keeper::ceph::POOL,
            "image": format!("{RBD_IMAGE_PREFIX}{name}"),
            "fsType": "ext4",
            "secretRef": {"namespace": "default", "name": "ceph"},
        });
        Self {
            ceph_key: Some(key.into()),
            ..Self::with_source(name, json!({"rbd": rbd}))
        }
    }

    /// `source` is merged into the PersistentVolume's spec.
    pub fn with_source(name: &str, source: Value) -> Self {
        Self {
            name: name.into(),
            block: false,
            namespace: "default".into(),
            access_mode: "ReadWriteOnce",
            source,
            ceph_key: None,
        }
    }

    pub fn block(self) -> Self {
        Self {
            block: true,
            ..self
        }
    }

    pub fn namespace(self, namespace: &str) -> Self {
        Self {
            namespace: namespace.into(),
            ..self
        }
    }
}

impl Manifest for Volume {
    fn objects(&self) -> Vec<Value> {
        let (name, size) = (&self.name, json!({"storage": "16Mi"}));
        let claim_name = json!({"namespace": self.namespace, "name": name});
        let mode = if self.block { "Block" } else { "Filesystem" };
        let spec_with = |own: Value| {
            let mut spec = json!({"accessModes": [self.access_mode], "storageClassName": "", "volumeMode": mode});
            merge(&mut spec, own);
            spec
        };
        let mut volume = spec_with(json!({"capacity": size, "claimRef": claim_name}));
        merge(&mut volume, self.source.clone());
        let claim = spec_with(json!({"volumeName": name, "resources": {"requests": size}}));

        let secret = |key| {
            json!({
                "kind": "Secret", "metadata": {"name": "ceph"}, "type": "kubernetes.io/rbd", "stringData": {"key": key},
            })
        };
        let pair = [
            json!({"kind": "PersistentVolume", "metadata": {"name": name}, "spec": volume}),
            json!({"kind": "PersistentVolumeClaim", "metadata": claim_name, "spec": claim}),
        ];
        self.ceph_key.iter().map(secret).chain(pair).collect()
    }
}
