//! What the runner has noticed lately. Losing it only costs time: no safety rests on remembering.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;

use crate::rules::mends;
use crate::view::NodeView;

/// How old a look at the host may be when something is evicted or mended on its strength.
const FRESH_MILLISECONDS: i128 = 2000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// [`super::Eviction::circumstances`] if a budget refused; None for throttling, webhooks and the like.
    pub by_budget_in: Option<String>,
    pub retry_at: Timestamp,
    pub message: String,
}

#[derive(Clone, Debug, Default)]
pub struct Recent {
    /// When the last look at the host ended; None once we have changed the host since.
    pub looked: Option<Timestamp>,
    /// The host has just been looked at, and the API server has just confirmed the node and its pods.
    pub current: bool,
    /// `--retry` was given for this node and has not been used.
    pub retry: bool,
    /// By pod UID.
    pub refusals: BTreeMap<String, Refusal>,
    /// Since when each unused mount and leftover directory has been seen so.
    idle_since: HashMap<String, Timestamp>,
}

impl Recent {
    pub fn observe(&mut self, view: &NodeView) {
        let Some(inventory) = &view.inventory else {
            return;
        };
        let mounts = inventory
            .mounts
            .iter()
            .filter(|mount| !mount.in_use)
            .map(|mount| mount.path().to_string());
        let directories = mends::leftovers(view, inventory)
            .into_iter()
            .map(|mend| mend.path().to_string());
        let since = |path: String| {
            (
                self.idle_since.get(&path).copied().unwrap_or(view.now),
                path,
            )
        };
        self.idle_since = mounts
            .chain(directories)
            .map(since)
            .map(|(since, path)| (path, since))
            .collect();
    }

    /// For how many seconds looks at the host have shown the path unused.
    pub fn idle_seconds(&self, path: &str) -> i64 {
        self.idle_since
            .get(path)
            .zip(self.looked)
            .map_or(0, |(&since, looked)| looked.duration_since(since).as_secs())
    }

    pub fn has_fresh_look(&self, now: Timestamp) -> bool {
        self.looked
            .is_some_and(|looked| now.duration_since(looked).as_millis() <= FRESH_MILLISECONDS)
    }
}
