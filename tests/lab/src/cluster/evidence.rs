//! The records by which scenarios judge, and the logs that a failed one leaves.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;

use super::Cluster;
use crate::audit::{self, Request};
use crate::home;
use crate::truth::Truth;
use crate::wait::{OrFail, PATIENCE, poll};

/// How much of the truth and of the audit log has been cleared, in bytes.
#[derive(Clone, Copy, Default)]
pub(super) struct Offsets {
    truth: usize,
    audit: usize,
}

impl Cluster {
    /// The lab's record since the cluster was ready, or since [`Self::clear_records`].
    #[track_caller]
    pub fn truth(&self) -> Truth {
        self.try_truth().or_fail()
    }

    /// Fails unless the record is whole, since an empty one would show no harm.
    pub fn try_truth(&self) -> Result<Truth> {
        let read = || {
            ensure!(self.dir.is_kept(), "its keeper has ended");
            let lines = whole_lines(&self.dir.truth())?;
            let entries = parse_from(&lines, 0)?;
            Truth { entries }.check_beginning(&self.dir.spec()?.node_names())?;
            let entries = parse_from(&lines, self.offsets().truth)?;
            Ok(Truth { entries })
        };
        read().context("the lab's record is not whole")
    }

    /// The audit log since the cluster was ready, or since [`Self::clear_records`].
    #[track_caller]
    pub fn audit(&self) -> Vec<Request> {
        self.try_audit().or_fail()
    }

    /// Fails unless the log is whole, since an empty one would show no change.
    pub fn try_audit(&self) -> Result<Vec<Request>> {
        let read = || {
            let lines = whole_lines(&self.dir.audit())?;
            let mut each = lines.split(|byte| *byte == b'\n');
            ensure!(
                each.any(|line| String::from_utf8_lossy(line).contains(audit::OPENING)),
                "it lacks the lab's first request"
            );
            parse_from(&lines, self.offsets().audit)
        };
        read().context("the audit log is not whole")
    }

    /// Makes [`Self::truth`] and [`Self::audit`] start from now.
    #[track_caller]
    pub fn clear_records(&self) {
        let [truth, audit] =
            [self.dir.truth(), self.dir.audit()].map(|path| whole_lines(&path).or_fail().len());
        *self.cleared.lock().expect("no panic holds it") = Offsets { truth, audit };
    }

    /// Makes the request with which a whole audit log begins.
    pub(super) fn open_audit_log(&self) -> Result<()> {
        self.api.find(audit::OPENING)?;
        poll("the audit log", PATIENCE, || self.try_audit().ok()).map(drop)
    }

    fn offsets(&self) -> Offsets {
        *self.cleared.lock().expect("no panic holds it")
    }

    /// Prints the end of unmoor's last runs, and says where the rest is. It runs during a panic, so it must not panic.
    pub(super) fn report_failure(&self) {
        let mut report = String::new();
        let mut outputs: Vec<_> = fs::read_dir(self.dir.runs())
            .into_iter()
            .flatten()
            .flatten()
            .map(|e| e.path())
            .collect();
        outputs.sort();
        for path in last(&outputs, 6) {
            let output = String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
            let lines: Vec<_> = output.lines().collect();
            if !lines.is_empty() {
                let name = path.file_name().unwrap_or_default().display();
                report += &format!("--- runs/{name}\n{}\n", last(&lines, 60).join("\n"));
            }
        }
        match self.keep_logs() {
            Ok(path) => eprintln!("{report}--- the cluster's logs are in {}\n", path.display()),
            Err(error) => {
                eprintln!("{report}--- the cluster's logs could not be kept: {error:#}\n")
            }
        }
    }

    pub(super) fn keep_logs(&self) -> Result<PathBuf> {
        let kept =
            home::failures().join(crate::scenario::current().unwrap_or_else(|| self.dir.name()));
        let _ = fs::remove_dir_all(&kept);
        copy_files(self.dir.path(), &kept, |name| {
            name.ends_with(".log") || name.ends_with(".jsonl")
        })?;
        copy_files(&self.dir.runs(), &kept.join("runs"), |_| true)?;
        copy_files(&self.dir.work(), &kept.join("work"), |name| {
            !name.ends_with(".tar")
        })?;
        for node in self.dir.spec()?.node_names() {
            copy_files(
                &self.dir.on_disk(&node, "/var/log"),
                &kept.join(&node),
                |_| true,
            )?;
            if let Some(Ok(table)) = self
                .dir
                .init_pid(&node)
                .filter(|_| !self.dir.is_vm(&node))
                .map(|pid| fs::read(format!("/proc/{pid}/mountinfo")))
            {
                fs::write(kept.join(node).join("mountinfo"), table)?;
            }
        }
        for collection in [
            "api/v1/nodes",
            "api/v1/pods",
            "api/v1/events",
            "apis/storage.k8s.io/v1/volumeattachments",
        ] {
            if let Ok(list) = self.api.get(&format!("/{collection}")) {
                let name = collection.rsplit('/').next().unwrap_or_default();
                fs::write(kept.join(format!("{name}.json")), format!("{list:#}"))?;
            }
        }
        Ok(kept)
    }
}

/// Leaves out a line that is still being written.
fn whole_lines(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    bytes.truncate(
        bytes
            .iter()
            .rposition(|byte| *byte == b'\n')
            .map_or(0, |end| end + 1),
    );
    Ok(bytes)
}

fn parse_from<T: DeserializeOwned>(lines: &[u8], offset: usize) -> Result<Vec<T>> {
    let rest = lines.get(offset..).context("it has become shorter")?;
    let values = serde_json::Deserializer::from_slice(rest).into_iter();
    Ok(values.collect::<Result<_, _>>()?)
}

fn last<T>(all: &[T], count: usize) -> &[T] {
    &all[all.len().saturating_sub(count)..]
}

fn copy_files(from: &Path, to: &Path, is_wanted: impl Fn(&str) -> bool) -> Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        if entry.file_type()?.is_file() && is_wanted(&entry.file_name().to_string_lossy()) {
            fs::copy(entry.path(), to.join(entry.file_name()))?;
        }
    }
    Ok(())
}
