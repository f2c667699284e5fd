//! Where the lab keeps its files.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

/// Directories of which every node has its own, on its disk.
pub(crate) const PRIVATE_TO_NODES: [&str; 6] = [
    "/mnt",
    "/root",
    "/tmp",
    "/usr/local",
    "/var/lib",
    "/var/log",
];

/// A socket's path has room for 107 bytes, and the keeper's lies below the home.
const LONGEST_HOME: usize = 40;

pub fn home() -> PathBuf {
    std::env::var_os("UNMOOR_LAB_HOME").map_or_else(|| "/var/tmp/unmoor-lab".into(), PathBuf::from)
}

/// Holds one directory for each installed Kubernetes release.
pub fn releases() -> PathBuf {
    home().join("kubernetes")
}

pub fn kubernetes_program(version: &str, program: &str) -> PathBuf {
    releases().join(version).join("bin").join(program)
}

pub fn clusters() -> PathBuf {
    home().join("clusters")
}

/// Holds the logs of failed scenarios.
pub fn failures() -> PathBuf {
    home().join("failed")
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .ancestors()
        .nth(2)
        .expect("the lab is in tests/lab")
}

pub(crate) fn create() -> Result<()> {
    let home = home();
    check_location(&home)?;
    let created = [releases(), clusters()]
        .iter()
        .try_for_each(|path| DirBuilder::new().mode(0o755).recursive(true).create(path));
    created.with_context(|| format!("cannot create {}", home.display()))?;
    ensure!(
        fs::symlink_metadata(&home)?.uid() == 0,
        "{} belongs to another user, and root would run programs from it; remove it or set UNMOOR_LAB_HOME",
        home.display()
    );
    Ok(())
}

fn check_location(home: &Path) -> Result<()> {
    let text = home.to_string_lossy();
    let is_plain = text
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"/-_.".contains(&byte));
    ensure!(
        home.is_absolute() && is_plain && text.len() <= LONGEST_HOME,
        "UNMOOR_LAB_HOME must be an absolute path of at most {LONGEST_HOME} letters, digits and /-_. characters"
    );
    let hidden = PRIVATE_TO_NODES
        .iter()
        .chain(&["/dev", "/etc", "/run"])
        .find(|private| home.starts_with(private));
    hidden.map_or(Ok(()), |hidden| {
        anyhow::bail!("UNMOOR_LAB_HOME cannot be under {hidden}: nodes have their own")
    })
}

/// Waits for a lock that all of the lab's processes share. Dropping the file releases it.
pub(crate) fn lock(name: &str) -> Result<File> {
    let file = File::create(home().join(format!("{name}.lock")))?;
    file.lock()?;
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_home_must_be_plain_and_visible_on_nodes() {
        for good in ["/var/tmp/unmoor-lab", "/srv/lab", "/tmpfs/lab"] {
            assert!(check_location(Path::new(good)).is_ok(), "{good}");
        }
        for bad in [
            "lab",
            "/tmp/lab",
            "/var/lib/lab",
            "/srv/a b",
            "/srv/a,b",
            &"/long".repeat(9),
        ] {
            assert!(check_location(Path::new(bad)).is_err(), "{bad}");
        }
    }
}
