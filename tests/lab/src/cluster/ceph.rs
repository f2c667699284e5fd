//! The cluster's own Ceph, for virtual machines.

use anyhow::Result;
use serde_json::Value;

use super::Cluster;
use crate::api::items;
use crate::csi::RBD_IMAGE_PREFIX;
use crate::keeper::ceph::{self, MONITOR, OSD, POOL};
use crate::keeper::{Request, ask};
use crate::objects::Volume;
use crate::process::run;
use crate::wait::OrFail;

impl Cluster {
    /// Makes an RBD image, and gives an in-tree volume on it. The cluster needs [`super::ClusterSpec::ceph`].
    #[track_caller]
    pub fn ceph_volume(&self, name: &str) -> Volume {
        let create = format!("rbd create --size 64M {POOL}/{RBD_IMAGE_PREFIX}{name}");
        self.ceph(&create).or_fail();
        let key = self.ceph("ceph auth get-key client.admin").or_fail();
        Volume::rbd(name, &ceph::monitor_address(), &key)
    }

    /// How many clients have an image mapped, as Ceph sees it.
    #[track_caller]
    pub fn ceph_watchers(&self, name: &str) -> usize {
        let status = format!("rbd status --format json {POOL}/{RBD_IMAGE_PREFIX}{name}");
        let status: Value = serde_json::from_str(&self.ceph(&status).or_fail()).or_fail();
        items(&status, "/watchers").len()
    }

    pub(super) fn start_ceph(&self) -> Result<()> {
        ask(&self.dir, &Request::Start(MONITOR.into()))?;
        self.ceph("ceph osd create")?;
        self.ceph("ceph-osd --mkfs --id 0")?;
        ask(&self.dir, &Request::Start(OSD.into()))?;
        self.ceph(&format!("ceph osd pool create {POOL} 1"))?;
        self.ceph(&format!("rbd pool init {POOL}")).map(drop)
    }

    fn ceph(&self, command_line: &str) -> Result<String> {
        let mut command = self.operator("env");
        run(ceph::configured(&mut command, &self.dir).args(command_line.split(' ')))
    }
}
