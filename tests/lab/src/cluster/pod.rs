//! A pod as it was when read.

use serde_json::Value;

use crate::api::{is_ready, items, text};

#[derive(Clone)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// Empty until it is scheduled.
    pub node: String,
    pub object: Value,
}

impl From<Value> for Pod {
    fn from(object: Value) -> Self {
        let [namespace, name, uid, node] = [
            "/metadata/namespace",
            "/metadata/name",
            "/metadata/uid",
            "/spec/nodeName",
        ]
        .map(|pointer| text(&object, pointer).to_owned());
        Self {
            namespace,
            name,
            uid,
            node,
            object,
        }
    }
}

impl Pod {
    /// `NAMESPACE/NAME`.
    pub fn full_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    pub fn phase(&self) -> &str {
        text(&self.object, "/status/phase")
    }

    pub fn is_terminating(&self) -> bool {
        self.object["metadata"]["deletionTimestamp"].is_string()
    }

    pub fn is_ready(&self) -> bool {
        is_ready(&self.object) && !self.is_terminating()
    }

    pub fn label(&self, key: &str) -> &str {
        self.object["metadata"]["labels"][key]
            .as_str()
            .unwrap_or_default()
    }

    /// The runtime's id of its first container, which changes at every restart. Empty before the first start.
    pub fn container_id(&self) -> &str {
        let first = items(&self.object, "/status/containerStatuses").first();
        first
            .map_or("", |status| text(status, "/containerID"))
            .trim_start_matches("containerd://")
    }
}

impl std::fmt::Debug for Pod {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let state = if self.is_terminating() {
            "Terminating"
        } else {
            self.phase()
        };
        write!(
            f,
            "{} ({state}, ready: {}, node: {:?})",
            self.full_name(),
            self.is_ready(),
            self.node
        )
    }
}
