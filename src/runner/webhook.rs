//! Tells a chat channel, or any other receiver, how a run is going.

use serde_json::json;

use super::http;
use crate::model::text::printable;
use crate::plan::Webhook;

/// `event` is `started`, `node-done`, `node-failed` or `finished`.
pub async fn notify(webhook: &Webhook, plan: &str, event: &str, node: Option<&str>, text: &str) -> Result<(), String> {
    let url = match (&webhook.url, &webhook.url_env) {
        (Some(url), _) => url.clone(),
        (None, Some(variable)) => http::secret(variable)?,
        (None, None) => return Err("the webhook has no URL".to_owned()),
    };
    let subject = node.filter(|node| !text.contains(node)).map(|node| format!("{node}: ")).unwrap_or_default();
    let body = json!({
        "apiVersion": "unmoor/v1",
        "kind": "Notification",
        "time": jiff::Timestamp::now(),
        "plan": plan,
        "event": event,
        "node": node,
        "message": text,
        "text": chat_text(&format!("unmoor {plan}: {subject}{text}")),
    });
    let post =
        move |agent: &ureq::Agent, url: &str| agent.post(url).content_type("application/json").send(body.to_string());
    // The reply's body is left out, since a server may repeat the path in it.
    match http::request(url, post).await?.status {
        status if status.is_success() => Ok(()),
        status => Err(format!("the receiver answered {status}")),
    }
}

/// Slack reads `<...>` as a link or a mention.
fn chat_text(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
