//! A copy of what the API server has, as an informer keeps one.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::timeout;

use crate::model::cluster::Cluster;
use crate::model::node::Node;

/// How long a watch may take to bring a write of ours.
const CATCH_UP_LIMIT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Cache {
    cluster: RefCell<Cluster>,
    changes: Cell<u64>,
    changed: Notify,
    distrusted: Notify,
    /// Why a watch is behind, by its number.
    behind: RefCell<BTreeMap<usize, String>>,
}

impl Cache {
    pub fn read<T>(&self, read: impl FnOnce(&Cluster) -> T) -> T {
        read(&self.cluster.borrow())
    }

    pub fn node(&self, name: &str) -> Option<Node> {
        self.read(|cluster| cluster.nodes.get(name).cloned())
    }

    /// Why the copy may be out of date.
    pub fn trouble(&self) -> Option<String> {
        self.behind.borrow().values().next().cloned()
    }

    /// A count to hand to [`Self::changed_since`].
    pub fn changes(&self) -> u64 {
        self.changes.get()
    }

    pub async fn changed_since(&self, changes: u64) {
        if self.changes() == changes {
            self.changed.notified().await;
        }
    }

    /// Waits a little for the copy to show what a write of ours has done.
    pub async fn catch_up(&self, shows_it: impl Fn(&Cluster) -> bool) {
        let shown = async {
            while !self.read(&shows_it) {
                self.changed_since(self.changes()).await;
            }
        };
        if timeout(CATCH_UP_LIMIT, shown).await.is_err() {
            self.distrust();
        }
    }

    /// Asks the watches to start again from a list.
    pub fn distrust(&self) {
        self.distrusted.notify_waiters();
    }

    pub async fn distrusted(&self) {
        self.distrusted.notified().await;
    }

    pub fn update(&self, change: impl FnOnce(&mut Cluster)) {
        change(&mut self.cluster.borrow_mut());
        self.note_change();
    }

    pub fn set_behind(&self, watch: usize, why: Option<String>) {
        match why {
            Some(why) => self.behind.borrow_mut().insert(watch, why),
            None => self.behind.borrow_mut().remove(&watch),
        };
        self.note_change();
    }

    fn note_change(&self) {
        self.changes.set(self.changes.get() + 1);
        self.changed.notify_waiters();
    }
}
