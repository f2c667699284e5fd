//! Version 1 of the snapshot. A field that a file lacks takes its default, so fields may be added.

mod cluster;
mod host;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::stored::Stores;
use crate::model::snapshot::Snapshot;

#[derive(Serialize, Deserialize)]
pub(super) struct SnapshotV1 {
    taken: Timestamp,
    cluster: cluster::ClusterV1,
    hosts: BTreeMap<String, host::LookV1>,
}

impl Stores<Snapshot> for SnapshotV1 {
    fn store(snapshot: &Snapshot) -> Self {
        Self {
            taken: snapshot.taken,
            cluster: Stores::store(&snapshot.cluster),
            hosts: Stores::store(&snapshot.hosts),
        }
    }

    fn load(self) -> Snapshot {
        Snapshot {
            taken: self.taken,
            cluster: self.cluster.load(),
            hosts: self.hosts.load(),
        }
    }
}
