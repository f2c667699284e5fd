//! Asks nodes the plan's `nodes.when`. Only a clear no spares a node, and only a clear yes drains it.

use futures::{StreamExt, stream};

use super::context::Context;
use super::host_link::HostLink;
use super::survey::{self, HOSTS_AT_ONCE};
use crate::model::finding::Finding;
use crate::model::report::Failure;
use crate::model::rule::{Reason, Rule};
use crate::ports::HostError;
use crate::rules::inspect;
use crate::view::NodeView;

/// How `ask.sh` reports status 1 from a script that wrote to standard error.
const NO_WITH_ERRORS: i32 = 121;

pub enum Answer {
    Yes,
    No,
    Unknown(Box<Finding>),
}

/// A node that unmoor has begun with is finished whatever it would say.
pub async fn ask(context: &Context, name: &str) -> Result<Answer, Failure> {
    let node = context
        .cache()
        .node(name)
        .filter(|node| !context.work.has_begun_with(node) && inspect::unsupported(node).is_none());
    let Some((script, node)) = context.work.when.as_ref().zip(node) else {
        return Ok(Answer::Yes);
    };
    if let Some(finding) = context
        .signals
        .unless_stopped(unidentified(context, name))
        .await?
    {
        return Ok(Answer::Unknown(Box::new(finding)));
    }
    let environment = vec![
        ("UNMOOR_NODE", node.name.clone()),
        ("UNMOOR_PLAN", context.work.plan_name.clone()),
    ];
    let asking =
        context.once_in_charge(async || context.hosts.ask(&node, script, &environment).await);
    let answer = context.signals.unless_stopped(asking).await?;
    let finding = match answer
        .unwrap_or_else(|| Err(HostError("this run's Lease was not renewed".into())))
    {
        Ok((0, _)) => return Ok(Answer::Yes),
        Ok((1, _)) => return Ok(Answer::No),
        Ok((NO_WITH_ERRORS, log)) => Finding::new(
            Rule::StepFailed,
            "nodes.when ended with status 1 and wrote to standard error, so it may have failed",
        )
        .with_last_lines(&log)
        .remedy(
            "Fix the error. If that output is harmless, add 2>&1 to the command that wrote it.",
        ),
        Ok((status, log)) => Finding::new(
            Rule::StepFailed,
            format!("nodes.when ended with status {status}"),
        )
        .with_last_lines(&log)
        .remedy(
            "Make it end within 2 minutes, with status 0 if the node needs the plan and 1 if not.",
        ),
        Err(error) => Finding::new(
            Rule::HostUnreachable,
            format!("nodes.when could not be asked: {error}"),
        )
        .remedy("Check the plan's host settings, or leave the node out with --skip."),
    };
    Ok(Answer::Unknown(Box::new(
        finding.on(name).about(node.object()),
    )))
}

/// Another machine's no would spare the node for good, and nothing later looks at a node that has said no.
async fn unidentified(context: &Context, name: &str) -> Option<Finding> {
    let mut link = HostLink::new(name);
    link.inspect(context).await;
    // A connection that has been idle may simply have lapsed.
    if !link.inspected {
        link.inspect(context).await;
    }
    let doubt = |view: &NodeView| view.inventory.is_none().then(|| view.unreachable());
    survey::each_view(context, &[link], doubt).pop().flatten()
}

/// Keeps the nodes that need the plan, and gives the other nodes' answers.
pub async fn keep_needy(
    context: &Context,
    names: &mut Vec<String>,
) -> Result<Vec<(String, Answer)>, Failure> {
    if context.work.when.is_none() {
        return Ok(Vec::new());
    }
    let keeps_links = names.len() <= HOSTS_AT_ONCE;
    let ask = async |name: String| {
        let answer = ask(context, &name).await;
        if !keeps_links || !matches!(answer, Ok(Answer::Yes)) {
            HostLink::new(&name).close_shared(context).await;
        }
        (name, answer)
    };
    let answers: Vec<_> = stream::iter(std::mem::take(names))
        .map(ask)
        .buffered(HOSTS_AT_ONCE)
        .collect()
        .await;
    let mut others = Vec::new();
    for (name, answer) in answers {
        match answer? {
            Answer::Yes => names.push(name),
            answer => others.push((name, answer)),
        }
    }
    Ok(others)
}

/// For a node that has just had the plan's steps.
pub async fn still_needy(context: &Context, name: &str) -> Option<Finding> {
    context.work.when.as_ref()?;
    let answer = ask(context, name).await;
    HostLink::new(name).close_shared(context).await;
    matches!(answer, Ok(Answer::Yes)).then(|| {
        Finding::new(
            Reason::Possible(Rule::NotConfirmed),
            "nodes.when is still true after the steps, so every later run drains the node again",
        )
        .on(name)
        .remedy("Make nodes.when ask for something that the steps change.")
    })
}
