//! Looks at many hosts at once, and at some of them twice.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::{StreamExt, stream};

use super::Context;
use super::link::Link;
use crate::model::finding::Finding;
use crate::model::report::Failure;
use crate::model::rule::Rule;
use crate::plan::Via;
use crate::rules::inspect;

const HOSTS_AT_ONCE: usize = 16;
const SECOND_LOOK_AFTER: Duration = Duration::from_secs(2);

/// What a healthy node shows for a moment while a volume is on its way in or out.
const PASSING: [Rule; 12] = [
    Rule::NotInspected,
    Rule::OrphanedMount,
    Rule::MountBusy,
    Rule::MountInOtherNamespace,
    Rule::DetachedWhileMounted,
    Rule::ForceDetachRisk,
    Rule::VolumeDataUnreadable,
    Rule::FilesUnderMountPoint,
    Rule::MountUnresponsive,
    Rule::LeakedBlockDevice,
    Rule::DeviceMappingLeft,
    Rule::VolumeOnTwoNodes,
];

/// A few links are left open for the work that follows; the caller closes them.
pub async fn look(context: &Context, links: Vec<&mut Link>) -> Result<(), Failure> {
    if context.plan.spec.host.via == Via::None {
        return Ok(());
    }
    let keep_open = links.len() <= HOSTS_AT_ONCE;
    let visit = async |link: &mut Link| {
        if context
            .mirror
            .node(&link.node)
            .is_some_and(|node| inspect::unsupported(&node).is_none())
        {
            let _ = context.signals.unless_stopped(link.look(context)).await;
        }
        if !keep_open {
            link.close(context).await;
        }
    };
    stream::iter(links)
        .for_each_concurrent(HOSTS_AT_ONCE, visit)
        .await;
    context.signals.check()
}

pub async fn close(context: &Context, links: &mut [Link]) {
    stream::iter(links)
        .for_each_concurrent(HOSTS_AT_ONCE, |link| link.close(context))
        .await;
}

/// Looks and judges. A finding that may be a passing state stands only if a second look shows it too.
pub async fn judged(
    context: &Context,
    links: &mut [Link],
    judge: impl Fn(&[Link]) -> Vec<Finding>,
) -> Result<Vec<Finding>, Failure> {
    look(context, links.iter_mut().collect()).await?;
    let first = judge(links);
    let may_pass = |finding: &&Finding| PASSING.contains(&finding.rule);
    let doubtful: BTreeSet<&str> = first
        .iter()
        .filter(may_pass)
        .filter_map(|finding| finding.node.as_deref())
        .collect();
    if doubtful.is_empty() || context.plan.spec.host.via == Via::None {
        return Ok(first);
    }
    context
        .signals
        .unless_stopped(tokio::time::sleep(SECOND_LOOK_AFTER))
        .await?;
    look(
        context,
        links
            .iter_mut()
            .filter(|link| doubtful.contains(link.node.as_str()))
            .collect(),
    )
    .await?;
    context
        .signals
        .unless_stopped(context.mirror.refresh())
        .await??;
    let key = |finding: &Finding| {
        (
            finding.rule,
            finding.node.clone(),
            finding.path.clone().ok_or_else(|| finding.object.clone()),
        )
    };
    let seen_before: BTreeSet<_> = first.iter().filter(may_pass).map(key).collect();
    let mut second = judge(links);
    second.retain(|finding| !may_pass(&finding) || seen_before.contains(&key(finding)));
    Ok(second)
}
