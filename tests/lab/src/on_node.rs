//! What the `lab` program does when a node runs it.

use std::fs;

use anyhow::Result;
use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};

use crate::cluster::ClusterDir;
use crate::keeper::{Request, ask};
use crate::truth::Kubelet;

pub const KUBELET_CONFIG: &str = "/etc/kubernetes/kubelet.yaml";

/// Enough for all the clusters that fit on one machine. Each privileged container gets a copy of every one.
const LOOP_NODES: u32 = 128;

/// A node's `/dev` is not the kernel's, so devices do not appear in it by themselves.
pub fn make_loop_nodes() -> Result<()> {
    for number in 0..LOOP_NODES {
        let device = makedev(crate::loops::MAJOR, number);
        mknodat(
            CWD,
            format!("/dev/loop{number}"),
            FileType::BlockDevice,
            Mode::RUSR | Mode::WUSR,
            device,
        )?;
    }
    Ok(())
}

pub fn record_kubelet_start() -> Result<()> {
    let config = fs::read_to_string(KUBELET_CONFIG).unwrap_or_default();
    let kubelet = Kubelet {
        version: setting("version")?,
        gates: setting("gates")?,
        config,
    };
    ask(
        &cluster()?,
        &Request::KubeletStarts {
            node: setting("node")?,
            kubelet,
        },
    )
    .map(drop)
}

/// The device of the disk with this CSI volume handle or RBD image name.
pub fn use_disk(handle: &str, shared: bool) -> Result<String> {
    let disk = crate::csi::disk_name(handle).to_owned();
    ask(
        &cluster()?,
        &Request::UseDisk {
            node: setting("node")?,
            disk,
            shared,
        },
    )
}

pub(crate) fn setting(name: &str) -> Result<String> {
    Ok(fs::read_to_string(format!("/etc/lab/{name}"))?
        .trim()
        .to_owned())
}

fn cluster() -> Result<ClusterDir> {
    Ok(ClusterDir::at(setting("cluster")?))
}
