//! Installs what the lab lacks.

mod debian;
mod kubernetes;

use std::io::{IsTerminal, stdin};

use anyhow::{Result, ensure};

use crate::home;

/// Makes sure that the machine can run clusters of these Kubernetes releases.
pub fn ensure_installed(versions: &[&str]) -> Result<()> {
    require_root()?;
    home::create()?;
    for version in versions {
        crate::version::minor(version)?;
    }
    let missing_releases = || {
        let mut missing: Vec<_> = versions
            .iter()
            .copied()
            .filter(|version| !kubernetes::is_installed(version))
            .collect();
        missing.sort_unstable();
        missing.dedup();
        missing
    };
    if debian::missing().is_empty() && missing_releases().is_empty() {
        return Ok(());
    }

    let _lock = home::lock("install")?;
    let (packages, releases, source) = (
        debian::missing(),
        missing_releases(),
        kubernetes::Source::choose(),
    );
    if !packages.is_empty() {
        ask(&format!("the Debian packages {}", packages.join(", ")))?;
        debian::install(&packages)?;
    }
    if !releases.is_empty() {
        ask(&format!(
            "Kubernetes {} from {source} into {}",
            releases.join(", "),
            home::releases().display()
        ))?;
        releases
            .iter()
            .try_for_each(|version| source.install(version))?;
    }
    Ok(())
}

pub fn require_root() -> Result<()> {
    ensure!(
        rustix::process::geteuid().is_root(),
        "the lab needs root, for namespaces and loop devices; run it as root, for example with \
         `sudo -E env \"PATH=$PATH\" cargo lab ...`"
    );
    Ok(())
}

fn ask(what: &str) -> Result<()> {
    if std::env::var_os("CI").is_some() || !stdin().is_terminal() {
        eprintln!("lab: installing {what}");
        return Ok(());
    }
    eprint!("lab: install {what}? [y/N] ");
    let mut answer = String::new();
    stdin().read_line(&mut answer)?;
    ensure!(
        matches!(answer.trim(), "y" | "Y" | "yes"),
        "the lab cannot run without {what}"
    );
    Ok(())
}
