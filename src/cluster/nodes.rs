//! Writes to a Node, and what else is asked or said about one.

use std::collections::BTreeMap;
use std::time::Duration;

use http::Method;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::api::{Api, ApiError, decode, encode};
use crate::model::node::Node;
use crate::model::record::{ANNOTATION, AUTOSCALER_GUARDS, Record};
use crate::safety::fence::TOPOLOGY_LABEL;

/// What a write does besides storing the record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    Hold,
    RecordOnly,
    Uncordon,
    /// Removes the record too.
    Forget,
}

fn patch(node: &Node, record: &Record, mark: Mark) -> Value {
    // The version makes the write fail if anyone has touched the Node since we decided.
    let mut patch = json!({"metadata": {"resourceVersion": node.resource_version, "annotations": {ANNOTATION: record.to_json()}}});
    // The record is the kubelet's to write too, so it only chooses among our own keys.
    let guards = AUTOSCALER_GUARDS
        .into_iter()
        .filter(|guard| record.guards.iter().any(|own| own == guard));
    match mark {
        Mark::RecordOnly => {}
        Mark::Uncordon => patch["spec"] = json!({"unschedulable": null}),
        Mark::Hold => {
            patch["spec"] = json!({"unschedulable": true});
            patch["metadata"]["labels"] = json!({TOPOLOGY_LABEL: node.uid});
            guards.for_each(|guard| patch["metadata"]["annotations"][guard] = json!("true"));
        }
        Mark::Forget => {
            patch["metadata"]["labels"] = json!({TOPOLOGY_LABEL: null});
            guards
                .chain([ANNOTATION])
                .for_each(|key| patch["metadata"]["annotations"][key] = Value::Null);
        }
    }
    patch
}

/// Whether the Node was changed; a patch that changes nothing gives no watch event.
pub async fn write(api: &Api, node: &Node, record: &Record, mark: Mark) -> Result<bool, ApiError> {
    let written = api
        .call(
            Method::PATCH,
            &format!("/api/v1/nodes/{}", encode(&node.name)),
            Some(&patch(node, record, mark)),
        )
        .await?;
    Ok(decode::<Value>(&written)?["metadata"]["resourceVersion"] != node.resource_version)
}

/// The gates that the running kubelet was given, from its flags and its config together.
pub async fn running_gates(api: &Api, node: &str) -> Option<BTreeMap<String, bool>> {
    let path = format!("/api/v1/nodes/{}/proxy/configz", encode(node));
    let body = tokio::time::timeout(Duration::from_secs(5), api.send(Method::GET, &path, None))
        .await
        .ok()?
        .ok()?;
    let reply: Value = decode(&body).ok()?;
    let gates = reply.get("kubeletconfig")?.get("featureGates").cloned();
    gates.map_or(Some(BTreeMap::new()), |gates| {
        serde_json::from_value(gates).ok()
    })
}

/// Leaves an Event for `kubectl describe node`. Nothing depends on it, so a failure is ignored.
pub async fn announce(api: &Api, node: &str, reason: &str, message: &str, is_warning: bool) {
    let now = Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    let event = json!({
        "metadata": {"generateName": "unmoor-"},
        // kubectl finds a node's events under its name in place of its UID, as the kubelet writes them.
        "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": node, "uid": node},
        "reason": reason,
        "message": format!("{message:.900}"),
        "type": if is_warning { "Warning" } else { "Normal" },
        "source": {"component": "unmoor"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    });
    let _ = tokio::time::timeout(
        Duration::from_secs(2),
        api.send(
            Method::POST,
            "/api/v1/namespaces/default/events",
            Some(&event),
        ),
    )
    .await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forged_record_removes_no_annotation_of_anyone_elses() {
        let node = Node {
            resource_version: "7".into(),
            ..Node::default()
        };
        let record = Record {
            guards: vec!["theirs".into(), AUTOSCALER_GUARDS[0].into()],
            ..Record::new("", Timestamp::UNIX_EPOCH)
        };
        let metadata = json!({"resourceVersion": "7", "labels": {TOPOLOGY_LABEL: null}, "annotations": {ANNOTATION: null, AUTOSCALER_GUARDS[0]: null}});
        assert_eq!(
            patch(&node, &record, Mark::Forget),
            json!({ "metadata": metadata })
        );
    }
}
