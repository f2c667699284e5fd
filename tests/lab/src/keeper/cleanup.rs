//! Removes what a cluster has outside its namespaces: cgroups, loop devices and its directory.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};

use super::cgroups;
use crate::cluster::ClusterDir;
use crate::home;
use crate::loops::Loop;

/// Removes the clusters whose keeper was killed; their processes died with it. The caller holds the clusters' lock.
pub fn remove_abandoned_clusters() -> Result<()> {
    for entry in fs::read_dir(home::clusters())? {
        let dir = ClusterDir::at(entry?.path());
        if !dir.is_kept() && dir.path().exists() {
            remove(&dir)
                .with_context(|| format!("cannot remove the abandoned cluster {}", dir.name()))?;
        }
    }
    Ok(())
}

/// The cluster's processes must be dead or dying.
pub fn remove(dir: &ClusterDir) -> Result<()> {
    for node in dir.spec().map(|spec| spec.node_names()).unwrap_or_default() {
        cgroups::remove(&dir.cgroup(&node))?;
    }

    let mut files = HashSet::new();
    collect_files(dir.path(), &mut files);
    let ours: Vec<_> = Loop::all()
        .filter(|device| files.contains(&device.backing_file()))
        .collect();
    let is_ours = |number| ours.iter().any(|device| device.number() == number);
    Loop::all()
        .filter(|lock| lock.stacked_on().is_some_and(is_ours))
        .try_for_each(Loop::detach)?;
    ours.into_iter().try_for_each(Loop::detach)?;

    // Nothing is mounted below it here: every mount was made in a node's namespace. The lock goes last, or another
    // process would take the cluster for abandoned and join in.
    for entry in fs::read_dir(dir.path())? {
        let path = entry?.path();
        if path != dir.lock() {
            fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path))?;
        }
    }
    match fs::remove_dir_all(dir.path()) {
        Err(_) if !dir.path().exists() => Ok(()),
        result => Ok(result?),
    }
}

/// Ends what was run as the operator, such as unmoor's own children. Only the lab puts processes in this network.
pub fn kill_others_in_network() {
    let Ok(network) = fs::read_link("/proc/self/ns/net") else {
        return;
    };
    for process in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let pid = process
            .file_name()
            .to_str()
            .and_then(|name| Pid::from_raw(name.parse().ok()?));
        if let Some(pid) = pid.filter(|pid| *pid != rustix::process::getpid())
            && fs::read_link(process.path().join("ns/net")).is_ok_and(|theirs| theirs == network)
        {
            let _ = kill_process(pid, Signal::KILL);
        }
    }
}

fn collect_files(directory: &Path, files: &mut HashSet<(u64, u64)>) {
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        match entry.metadata() {
            Ok(metadata) if metadata.is_dir() => collect_files(&entry.path(), files),
            Ok(metadata) => drop(files.insert((metadata.dev(), metadata.ino()))),
            Err(_) => {}
        }
    }
}
