//! Each node has a cgroup in every hierarchy. Without it, kubelets remove each other's pods.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::wait::{poll, seconds};

pub fn create(name: &str, pid: u32) -> Result<()> {
    for hierarchy in hierarchies()? {
        let cgroup = hierarchy.join(name);
        fs::create_dir(&cgroup).with_context(|| format!("cannot create {}", cgroup.display()))?;
        // A new version 1 cpuset has no processors and no memory.
        for setting in ["cpuset.cpus", "cpuset.mems"] {
            if let Ok(all) = fs::read(hierarchy.join(setting)) {
                fs::write(cgroup.join(setting), all)?;
            }
        }
        fs::write(cgroup.join("cgroup.procs"), pid.to_string())?;
    }
    Ok(())
}

/// Waits for the cgroup's processes, which must be dying already.
pub fn remove(name: &str) -> Result<()> {
    for cgroup in hierarchies()?.iter().map(|hierarchy| hierarchy.join(name)) {
        let gone = || (!cgroup.exists() || remove_tree(&cgroup).is_ok()).then_some(());
        poll(&format!("{} to empty", cgroup.display()), seconds(30), gone)?;
    }
    Ok(())
}

fn remove_tree(cgroup: &Path) -> io::Result<()> {
    for entry in fs::read_dir(cgroup)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove_tree(&entry.path())?;
        }
    }
    fs::remove_dir(cgroup)
}

fn hierarchies() -> Result<Vec<PathBuf>> {
    let mounts = fs::read("/proc/self/mounts")?;
    let mounts = String::from_utf8_lossy(&mounts);
    let points = mounts
        .lines()
        .filter_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
            [_, point, "cgroup" | "cgroup2", ..] if point.starts_with("/sys/fs/cgroup") => {
                Some(point.into())
            }
            _ => None,
        });
    Ok(points.collect())
}
