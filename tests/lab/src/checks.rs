//! `cargo lab test`: every check and test of the repository, cheapest first.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::cluster::{ClusterSpec, NodeSpec};
use crate::home::{kubernetes_program, repository};
use crate::install::tools::{ACTIONLINT, CARGO_DENY, MDBOOK};
use crate::install::{
    debian, ensure_installed, ensure_installed_for, ensure_packages, ensure_servers_installed,
};
use crate::process::{run, run_visibly};
use crate::wait::seconds;

/// Installed beforehand, so that any question comes before the long part. A scenario installs others as it starts.
const RELEASES: [&str; 8] = [
    "1.20.3", "1.23.6", "1.24.3", "1.25.3", "1.31.4", "1.32.3", "1.33.4", "1.34.3",
];

// Always the whole workspace: a single package would get other features, and its dependencies be built again.
const BUILD: &str = "build --locked --workspace --all-targets";
const TEST: &str = "test --locked --workspace";
const TABLES: &str = "--test kubelet_tables -- --ignored";
const LONG: &str = "--no-fail-fast --lib --test e2e --test machines -- --ignored";

pub fn run_all() -> Result<()> {
    ensure_installed(&RELEASES)?;
    ensure_packages(debian::FOR_CHECKS)?;
    ensure_packages(debian::OTHER_TOOLS)?;
    let (deny, mdbook, actionlint) = (
        CARGO_DENY.ensure_installed()?,
        MDBOOK.ensure_installed()?,
        ACTIONLINT.ensure_installed()?,
    );
    ensure!(
        actionlint.is_some() || std::env::var_os("CI").is_none(),
        "put actionlint or micromamba on the PATH"
    );

    stage("rustfmt", cargo("fmt --all --check"))?;
    let mut shellcheck = in_repository("shellcheck", "--");
    shellcheck.args(shell_scripts(repository())?);
    stage("shellcheck", shellcheck)?;
    stage(
        "the example alerts",
        in_repository("promtool", "test rules tests/alerts.yaml"),
    )?;
    for (name, program, arguments) in [
        (
            "licences and duplicate crates",
            deny,
            "--locked check --hide-inclusion-graph licenses bans sources",
        ),
        ("the manual", mdbook, "build"),
        ("the workflows", actionlint, "-no-color"),
    ] {
        match program {
            Some(program) => stage(name, in_repository(program, arguments))?,
            None => {
                eprintln!("lab: {name} are not checked; put actionlint or micromamba on the PATH")
            }
        }
    }
    stage(
        "cargo check",
        cargo("check --locked --workspace --all-targets"),
    )?;
    stage(
        "clippy",
        cargo("clippy --locked --workspace --all-targets -- --deny warnings"),
    )?;
    stage("build", cargo(BUILD))?;
    stage("unit and command-line tests", tests("-- --skip e2e::"))?;
    check_tables(None)?;
    stage("end-to-end tests", tests("--test e2e --"))
}

/// Runs the tests whose name contains `filter`, and no check. A scenario installs what it needs as it starts.
pub fn run_matching(filter: &str) -> Result<()> {
    stage("build", cargo(BUILD))?;
    if has_match(TABLES, filter)? {
        check_tables(Some(filter))?;
    }
    become_tests("--", filter)
}

/// `cargo lab machines`: the scenarios that take too long for [`run_all`].
pub fn run_on_machines(filter: Option<&str>) -> Result<()> {
    if let Some(filter) = filter {
        return stage("build", cargo(BUILD)).and_then(|()| become_tests(LONG, filter));
    }
    ensure_installed(&RELEASES)?;
    ensure_installed_for(&ClusterSpec::new("1.34.3").kubeadm(1))?;
    let guest = ClusterSpec::new("1.34.3").node(NodeSpec::new("1.34.3").vm());
    ensure_installed_for(&guest.ceph())?;
    ensure_servers_installed()?;
    for packages in [
        debian::OTHER_TOOLS,
        debian::PROMETHEUS,
        debian::FOR_RECIPES,
        debian::FOR_RELEASES,
        debian::SQLITE,
        debian::MUSL,
        debian::FOR_ARM64,
    ] {
        ensure_packages(packages)?;
    }
    stage("build", cargo(BUILD))?;
    // Each wait in them has its own deadline, and emulation on a busy machine can take hours.
    run_visibly(&mut tests(LONG), seconds(6 * 3600))
}

fn tests(selection: &str) -> Command {
    cargo(&format!("{TEST} {selection}"))
}

fn has_match(selection: &str, filter: &str) -> Result<bool> {
    Ok(run(tests(selection).args(["--list", filter]))?
        .lines()
        .any(|line| line.ends_with(": test")))
}

/// The tests keep the terminal, so that the lab can ask before it installs anything.
fn become_tests(selection: &str, filter: &str) -> Result<()> {
    ensure!(
        has_match(selection, filter)?,
        "no test's name contains {filter:?}"
    );
    Err(tests(selection).arg(filter).exec()).context("cannot run cargo")
}

fn check_tables(filter: Option<&str>) -> Result<()> {
    ensure_installed(&RELEASES)?;
    let mut tables = tests(TABLES);
    let kubelets = RELEASES.map(|version| kubernetes_program(version, "kubelet"));
    tables
        .args(filter)
        .env("UNMOOR_KUBELETS", std::env::join_paths(kubelets)?);
    stage("the flag and gate tables against real kubelets", tables)
}

fn in_repository(program: impl AsRef<std::ffi::OsStr>, arguments: &str) -> Command {
    let mut command = Command::new(program);
    command.current_dir(repository()).args(arguments.split(' '));
    command
}

/// Builds the product, unless `UNMOOR_BIN` names one.
pub fn build_unmoor() -> Result<()> {
    if std::env::var_os("UNMOOR_BIN").is_some() {
        return Ok(());
    }
    stage("build", cargo("build --locked --package unmoor"))
}

pub fn cargo(arguments: &str) -> Command {
    let mut command = in_repository(
        std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()),
        arguments,
    );
    // `cargo run` sets these for the lab. Some build scripts watch them, and would run again at every change.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"]
            .iter()
            .any(|prefix| name.to_string_lossy().starts_with(prefix))
        {
            command.env_remove(name);
        }
    }
    command
}

pub(crate) fn stage(name: &str, mut command: Command) -> Result<()> {
    eprintln!("lab: {name}");
    let started = Instant::now();
    run_visibly(&mut command, seconds(3600))?;
    eprintln!("lab: {name} took {} s", started.elapsed().as_secs());
    Ok(())
}

/// Files that end in `.sh` or start with a shell's `#!` line.
fn shell_scripts(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut scripts = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let (path, kind) = (entry.path(), entry.file_type()?);
        let is_generated = path.ends_with(".git")
            || path.ends_with("target")
            || path.join("CACHEDIR.TAG").exists();
        if kind.is_dir() && !is_generated {
            scripts.extend(shell_scripts(&path)?);
        } else if kind.is_file()
            && (path.extension().is_some_and(|end| end == "sh")
                || starts_a_shell(&fs::read(&path)?))
        {
            scripts.push(path);
        }
    }
    Ok(scripts)
}

fn starts_a_shell(content: &[u8]) -> bool {
    let first_line = String::from_utf8_lossy(
        content
            .split(|byte| *byte == b'\n')
            .next()
            .unwrap_or_default(),
    );
    first_line.starts_with("#!")
        && first_line
            .split(['/', ' '])
            .any(|word| word == "sh" || word == "bash")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scripts_are_found_by_suffix_and_by_first_line() {
        let scripts = shell_scripts(repository()).unwrap();
        for expected in [".ci/run", "tests/lab/node/boot.sh"] {
            assert!(
                scripts.contains(&repository().join(expected)),
                "{expected} is not in {scripts:?}"
            );
        }
        assert!(!scripts.contains(&repository().join("Cargo.toml")));
    }
}
