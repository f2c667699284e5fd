//! The step journal that each node keeps under `/var/lib/unmoor`.
//!
//! A plan's steps run once in each *visit* to a node. A visit stays open, across any number of `apply` runs, until
//! the node is confirmed or given up.

use std::collections::BTreeMap;
use std::fmt;

use super::record::WantedGates;
use super::text::short_digest;
use super::version::Build;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Prepare,
    Upgrade,
    Confirm,
    Rollback,
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl Stage {
    /// The name of a step's entry, and of its directory.
    pub fn entry(self, step: &str) -> String {
        format!("{self}-{step}")
    }

    pub fn owns(self, entry: &str) -> bool {
        entry.starts_with(&self.entry(""))
    }
}

/// The entry of the process that waits on the node to roll it back.
pub const WATCHDOG: &str = "watchdog";

/// Names the journal of one plan and target. Being a digest, it is safe as a path whatever it was made from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JournalKey(String);

impl JournalKey {
    pub fn new(plan: &str, version: Option<&Build>, gates: &WantedGates) -> Self {
        Self(short_digest(
            serde_json::json!([plan, version, gates]).to_string(),
        ))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepState {
    Running,
    Exited(i32),
    /// Claimed, with neither a process nor an exit status.
    Lost,
}

impl fmt::Display for StepState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Running => f.write_str("running"),
            Self::Exited(0) => f.write_str("done"),
            Self::Exited(status) => write!(f, "failed with status {status}"),
            Self::Lost => f.write_str("ended without an exit status"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StepEntry {
    pub state: StepState,
    /// Seconds since the epoch on the node's clock.
    pub started: i64,
    pub boot_id: String,
    /// The end of its output.
    pub log: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Closed {
    Confirmed,
    Abandoned,
}

/// The latest visit. Number 0 stands for none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Journal {
    pub visit: u32,
    pub closed: Option<Closed>,
    pub steps: BTreeMap<String, StepEntry>,
}

impl Journal {
    /// The visit that work on the node belongs to now.
    pub fn open_visit(&self) -> u32 {
        if self.visit == 0 || self.closed.is_some() {
            self.visit.saturating_add(1)
        } else {
            self.visit
        }
    }

    /// The entries of one visit; none if it has not begun.
    pub fn entries(&self, visit: u32) -> impl Iterator<Item = (&String, &StepEntry)> {
        self.steps.iter().filter(move |_| self.visit == visit)
    }

    pub fn entry(&self, visit: u32, name: &str) -> Option<&StepEntry> {
        self.steps.get(name).filter(|_| self.visit == visit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_key_is_a_released_format() {
        let gates = WantedGates::from([("CSIMigrationRBD".into(), Some(true))]);
        let key = JournalKey::new("hop", Some(&"1.24.3".parse().unwrap()), &gates);
        assert_eq!(
            key.as_str(),
            short_digest(r#"["hop","v1.24.3",{"CSIMigrationRBD":true}]"#)
        );
    }
}
