//! Reads and sets the pause of `unmoor pause` and `rollout.pauseAfterCanary`.

use super::context::Context;
use crate::formats::markers::{self, Marker};
use crate::model::finding::Finding;
use crate::model::pause::Pause;
use crate::model::report::Failure;
use crate::model::rule::Rule;
use crate::ports::ApiError;
use crate::rules;

pub async fn read(context: &Context) -> Result<Option<Pause>, ApiError> {
    let text = context.api.read_marker(Marker::Pause).await?;
    Ok(text.as_deref().map(markers::read_pause))
}

/// For a command that does not wait for the pause itself.
pub async fn warning(context: &Context) -> Option<Finding> {
    let Ok(pause) = read(context).await else {
        return Some(rules::markers::unread(Marker::Pause));
    };
    let pause = pause?;
    let finding = Finding::new(
        Rule::RolloutPaused,
        format!("the rollout is {pause}, so apply starts no node"),
    );
    Some(finding.temporary().remedy("unmoor resume"))
}

pub async fn for_canary(context: &Context, canary: &str) -> Result<(), Failure> {
    let pause = Pause {
        by: format!("plan {}", context.work.plan_name),
        since: context.now(),
        reason: Some(format!("the canary {canary} needs your approval")),
    };
    context
        .write_marker(Marker::Pause, Some(&markers::write(&pause)))
        .await
}
