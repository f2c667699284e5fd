//! A Ceph cluster of one monitor and one OSD, which keeps its data in memory.

use std::fs;
use std::process::Command;

use anyhow::Result;
use rustix::process::Pid;

use super::service::{Launched, tethered};
use crate::cluster::ClusterDir;
use crate::network::GATEWAY;
use crate::process::{command, run};

pub const MONITOR: &str = "ceph-mon";
pub const OSD: &str = "ceph-osd";
pub const POOL: &str = "lab";

const FSID: &str = "1ab00000-0000-4000-8000-000000000000";

pub fn monitor_address() -> String {
    format!("{GATEWAY}:6789")
}

/// Writes the configuration, the keys and the monitor's store.
pub fn write_files(dir: &ClusterDir) -> Result<()> {
    let path = dir.join("ceph");
    fs::create_dir_all(path.join("osd.0"))?;
    let config = format!(
        "[global]\nfsid = {FSID}\nmon host = v1:{}\npublic addr = {GATEWAY}\nrun dir = {1}\ncrash dir = {1}\n\
         keyring = {1}/keyring\nmon data = {1}/$name\nosd data = {1}/$name\n{2}",
        monitor_address(),
        path.display(),
        include_str!("../../guest/ceph.conf"),
    );
    fs::write(path.join("ceph.conf"), config)?;
    fs::write(path.join("keyring"), "")?;
    for name in ["mon.", "osd.0", "client.admin"] {
        let rights = ["mon", "osd", "mgr"].map(|service| ["--cap", service, "allow *"]);
        run(command("ceph-authtool")
            .arg(path.join("keyring"))
            .args(["--gen-key", "--name", name])
            .args(rights.as_flattened()))?;
    }
    run(configured(&mut command(MONITOR), dir).args(["--mkfs", "--id", "0"])).map(drop)
}

/// Points one of Ceph's programs at this cluster.
pub fn configured<'a>(program: &'a mut Command, dir: &ClusterDir) -> &'a mut Command {
    program.env("CEPH_CONF", dir.join("ceph/ceph.conf"))
}

pub(super) fn launch(daemon: &str, dir: &ClusterDir) -> Result<Launched> {
    let mut command = tethered(daemon, &dir.join(format!("{daemon}.log")))?;
    let child = configured(&mut command, dir)
        .args(["-d", "--id", "0"])
        .spawn()?;
    Ok(Launched {
        vital: Pid::from_child(&child),
        child,
    })
}
