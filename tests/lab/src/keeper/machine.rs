//! Boots a node: new namespaces, a cgroup, a cable to the bridge, then `node/boot.sh`.

use std::fs;
use std::io::Write;
use std::process::{Child, Stdio};

use anyhow::{Context, Result};
use rustix::process::Pid;

use super::service::{Launched, tethered};
use super::{cgroups, disks, ip};
use crate::cluster::ClusterDir;
use crate::network::{GATEWAY, node_address, pod_range};
use crate::process::{capture, command};
use crate::truth::{self, Event};
use crate::wait::{poll, seconds};

/// A cgroup namespace is rooted where its creator stands, so the first process waits until it has been moved.
const FIRST_PROCESS: &str = r#"read -r _ && exec unshare --cgroup "$@" </dev/null"#;

pub fn boot(dir: &ClusterDir, node: &str, number: usize) -> Result<Launched> {
    cgroups::remove(&dir.cgroup(node))?;
    disks::release_locks_of_dead_nodes(dir)?;

    let mut unshare = tethered("unshare", &dir.join(format!("{node}.log")))?;
    unshare.args([
        "--mount",
        "--uts",
        "--ipc",
        "--net",
        "--pid",
        "--fork",
        "--kill-child",
        "--mount-proc",
    ]);
    unshare
        .args(["sh", "-c", FIRST_PROCESS, "sh"])
        .arg(dir.on_disk(node, "/usr/local/libexec/boot"));
    let mut child = unshare
        .arg(dir.path())
        .arg(node)
        .current_dir("/")
        .stdin(Stdio::piped())
        .spawn()?;
    match switch_on(dir, node, number, &mut child) {
        Ok(vital) => Ok(Launched { child, vital }),
        Err(error) => {
            child.kill()?;
            child.wait()?;
            Err(error.context(format!("cannot boot {node}")))
        }
    }
}

fn switch_on(dir: &ClusterDir, node: &str, number: usize, unshare: &mut Child) -> Result<Pid> {
    let children = format!("/proc/{0}/task/{0}/children", unshare.id());
    let init: u32 = poll("its first process", seconds(30), || {
        fs::read_to_string(&children).ok()?.trim().parse().ok()
    })?;
    cgroups::create(&dir.cgroup(node), init)?;
    plug_in(node, number, init)?;
    dir.set_init_pid(node, init)?;
    truth::record(dir, node, Event::Booted)?;
    unshare
        .stdin
        .take()
        .context("stdin is a pipe")?
        .write_all(b"\n")?;
    Pid::from_raw(init.try_into()?).context("a process has an id")
}

fn plug_in(node: &str, number: usize, init: u32) -> Result<()> {
    // The kernel takes a while to remove the cable of the previous boot.
    capture(command("ip").args(["link", "delete", node]))?;
    let address = node_address(number);
    ip(
        command("ip"),
        &[
            &format!(
                "link add {node} type veth peer name eth0 address 02:00:00:00:00:{number:02x} netns {init}"
            ),
            &format!("link set {node} master br0 up"),
            &format!("route replace {} via {address}", pod_range(number)),
        ],
    )?;
    let mut inside = command("nsenter");
    inside.arg(format!("--net=/proc/{init}/ns/net")).arg("ip");
    ip(
        inside,
        &[
            "link set lo up",
            &format!("address add {address}/24 dev eth0"),
            "link set eth0 up",
            &format!("route add default via {GATEWAY}"),
        ],
    )
}
