//! The kernel and root disk from which every virtual machine starts.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use crate::home;
use crate::process::run_visibly;
use crate::wait::seconds;

const RECIPE: &str = include_str!("../../guest/build-image.sh");

/// Named after the recipe, so that a changed one is built again.
pub fn directory() -> PathBuf {
    let digest = format!("{:x}", Sha256::digest(RECIPE));
    home::home().join("guests").join(&digest[..12])
}

pub(super) fn build() -> Result<()> {
    let unfinished = directory().with_file_name("unfinished");
    if unfinished.exists() {
        fs::remove_dir_all(&unfinished)?;
    }
    fs::create_dir_all(&unfinished)?;
    // Its mounts and processes end with this process. It keeps the environment, which may name a proxy.
    let mut build = std::process::Command::new("setpriv");
    build
        .env("PATH", crate::PATH)
        .args("--pdeathsig KILL unshare --mount-proc --pid --fork --kill-child".split(' '))
        .args(["sh", "-c", RECIPE, "build-image"])
        .arg(&unfinished);
    run_visibly(&mut build, seconds(3600)).context("cannot build the virtual machines' image")?;
    Ok(fs::rename(unfinished, directory())?)
}
