//! The API and the hosts at one time.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::cluster::Cluster;
use super::host::Look;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    pub taken: Timestamp,
    pub cluster: Cluster,
    /// By node name.
    pub hosts: BTreeMap<String, Look>,
}

impl Snapshot {
    pub fn looks<'a>(&'a self, nodes: &'a [String]) -> Vec<(&'a str, &'a Look)> {
        nodes
            .iter()
            .map(|node| {
                (
                    node.as_str(),
                    self.hosts.get(node).unwrap_or(&Look::Skipped),
                )
            })
            .collect()
    }
}
