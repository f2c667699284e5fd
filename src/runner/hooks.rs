//! Runs a plan's hooks. Each `before` hook is followed by its `after` hook, by this run or by the next.

use std::time::Duration;

use tokio::time::timeout;

use super::context::Context;
use super::lock::LockState;
use super::node::repeatable;
use crate::formats::markers::{self, Marker};
use crate::model::event::EventKind;
use crate::model::finding::Finding;
use crate::model::hooks::{HookKind, HookReport, KILLED, OwedHooks};
use crate::model::journal::StepState;
use crate::model::report::{Failure, Outcome};
use crate::model::state::NodeState;
use crate::plan::{Side, Step, Work};
use crate::ports::{ApiError, Environment};
use crate::rules;

/// The hooks that failed. The error is a signal, or a failure to store what is owed.
pub type Failures = Result<Vec<Finding>, Failure>;

/// Reads what earlier runs owe.
pub async fn load(context: &Context) -> Result<OwedHooks, Failure> {
    accept(context, context.api.read_marker(Marker::OwedHooks).await).await
}

/// For a command that would only report the hooks. None if the credentials may not read them.
pub async fn load_if_allowed(context: &Context) -> Result<Option<OwedHooks>, Failure> {
    match context.api.read_marker(Marker::OwedHooks).await {
        Err(error) if error.is_unauthorized() => Ok(None),
        read => accept(context, read).await.map(Some),
    }
}

async fn accept(
    context: &Context,
    read: Result<Option<String>, ApiError>,
) -> Result<OwedHooks, Failure> {
    let doing = format!("read the Lease kube-system/{}", Marker::OwedHooks.lease());
    let text = read.map_err(|error| error.into_failure(&doing))?;
    let owed = text.as_deref().map(markers::read_owed_hooks).transpose().map_err(|problem| {
        let remedy = format!("Use the unmoor that wrote it. Or do the hooks' work by hand, and then: kubectl delete lease -n kube-system {}", Marker::OwedHooks.lease());
        Failure::unknown(format!("cannot {doing}: {problem}"), remedy)
    })?;
    let owed = owed.unwrap_or_default();
    context.hooks.owed.lock().await.clone_from(&owed);
    Ok(owed)
}

async fn note(context: &Context, change: impl FnOnce(&mut OwedHooks)) -> Result<(), Failure> {
    let mut stored = context.hooks.owed.lock().await;
    let mut wanted = stored.clone();
    change(&mut wanted);
    if wanted != *stored {
        wanted.plan.clone_from(&context.work.plan_name);
        let text = (!wanted.is_empty()).then(|| markers::write(&wanted));
        context
            .write_marker(Marker::OwedHooks, text.as_deref())
            .await?;
        *stored = wanted;
    }
    Ok(())
}

/// What is still owed, if it is this plan's.
async fn own_debt(context: &Context) -> OwedHooks {
    let owed = context.hooks.owed.lock().await.clone();
    if owed.plan == context.work.plan_name {
        owed
    } else {
        OwedHooks::default()
    }
}

/// Runs `beforeRun`, and then each `afterNode` that is owed. Only the first call of a run does anything.
pub async fn begin_run(context: &Context) -> Failures {
    if context.hooks.has_begun.get() {
        return Ok(Vec::new());
    }
    if !context.work.hooks.after_run.is_empty() {
        note(context, |owed| owed.after_run = Some(KILLED.into())).await?;
    }
    context.hooks.has_begun.set(true);
    let failures = run(context, HookKind::BeforeRun, None, Vec::new()).await?;
    if failures.is_empty() {
        finish_nodes(context).await
    } else {
        Ok(failures)
    }
}

/// The nodes whose `afterNode` is owed and can run now.
pub async fn unfinished_nodes(context: &Context) -> Vec<(String, String)> {
    let is_due = |name: &String| {
        !context.work.skipped.contains(name)
            && context
                .cache()
                .node(name)
                .is_none_or(|node| *node.state() == NodeState::Free)
    };
    own_debt(context)
        .await
        .after_node
        .into_iter()
        .filter(|(name, _)| is_due(name))
        .collect()
}

pub async fn finish_nodes(context: &Context) -> Failures {
    let mut failures = Vec::new();
    for (name, outcome) in unfinished_nodes(context).await {
        failures.extend(after_node(context, &name, &outcome).await?);
    }
    Ok(failures)
}

/// A node that is held has had its `beforeNode`, unless the plan had no hooks then.
pub async fn before_node(context: &Context, name: &str, is_resumed: bool) -> Failures {
    if !context.work.hooks.after_node.is_empty() {
        note(context, |owed| {
            drop(owed.after_node.insert(name.into(), KILLED.into()))
        })
        .await?;
    }
    if is_resumed {
        return Ok(Vec::new());
    }
    run(context, HookKind::BeforeNode, Some(name), Vec::new()).await
}

/// For a node that is not in service, it stays owed. For a node that was deleted, `beforeNode` must still be undone.
pub async fn after_node(context: &Context, name: &str, outcome: &str) -> Failures {
    if !own_debt(context).await.after_node.contains_key(name) {
        return Ok(Vec::new());
    }
    note(context, |owed| {
        drop(owed.after_node.insert(name.into(), outcome.into()))
    })
    .await?;
    // The watch may not show the release yet.
    let read = context.api.read_node(name).await;
    let node = read.map_err(|error| error.into_failure(&format!("read node/{name}")))?;
    if node
        .as_ref()
        .is_some_and(|node| *node.state() != NodeState::Free)
    {
        return Ok(Vec::new());
    }
    let environment = vec![("UNMOOR_OUTCOME", outcome.into())];
    let mut failures = run(context, HookKind::AfterNode, Some(name), environment).await?;
    if node.is_none() {
        failures = failures
            .into_iter()
            .map(rules::hooks::for_deleted_node)
            .collect();
    }
    if failures.is_empty() {
        note(context, |owed| drop(owed.after_node.remove(name))).await?;
    }
    Ok(failures)
}

/// Runs this run's `afterRun`. A run that has taken the Lease over has run it already.
pub async fn end_run(context: &Context, outcome: Outcome) -> Failures {
    if !context.hooks.has_begun.get()
        || context.work.hooks.after_run.is_empty()
        || context.lock_state() == LockState::Lost
    {
        return Ok(Vec::new());
    }
    // The hooks must run even with the API server down.
    let noting = note(context, |owed| owed.after_run = Some(outcome.name().into()));
    let _ = timeout(Duration::from_secs(5), noting).await;
    after_run(context, outcome.name()).await
}

/// For the end of a command whose hooks have all succeeded: the `afterNode` of a node that is not in service.
pub async fn still_owed(context: &Context) -> Option<Finding> {
    let owed = own_debt(context).await;
    (!owed.after_node.is_empty()).then(|| rules::hooks::owed(&owed).temporary())
}

/// Runs the `afterRun` of an earlier run, if it is owed.
pub async fn finish_earlier_run(context: &Context) -> Failures {
    match own_debt(context).await.after_run {
        Some(outcome) => after_run(context, &outcome).await,
        None => Ok(Vec::new()),
    }
}

async fn after_run(context: &Context, outcome: &str) -> Failures {
    let held = context.cache().read(|cluster| {
        let held = cluster.nodes.values().filter(|node| node.is_held());
        Vec::from_iter(held.map(|node| node.name.as_str())).join(" ")
    });
    let environment = vec![
        ("UNMOOR_OUTCOME", outcome.into()),
        ("UNMOOR_HELD_NODES", held),
    ];
    let failures = run(context, HookKind::AfterRun, None, environment).await?;
    if failures.is_empty() {
        note(context, |owed| owed.after_run = None).await?;
    }
    Ok(failures)
}

/// `before` hooks stop at the first failure. `after` hooks undo things, so each is tried.
async fn run(
    context: &Context,
    kind: HookKind,
    node: Option<&str>,
    mut environment: Environment,
) -> Failures {
    environment.extend([
        ("UNMOOR_PLAN", context.work.plan_name.clone()),
        ("UNMOOR_NODE", node.unwrap_or_default().into()),
    ]);
    let mut failures = Vec::new();
    for hook in context.work.hooks.of(kind) {
        let title = format!(
            "{} hook {}{}",
            kind.name(),
            hook.name,
            node.map(|node| format!(" for {node}")).unwrap_or_default()
        );
        context.emit(None, EventKind::Waiting(title.clone()));
        let (step, environment) = (
            Step::from(hook),
            [&environment[..], &[("UNMOOR_STEP", hook.name.clone())]].concat(),
        );
        if step.place == Side::Node && node.is_some_and(|node| context.cache().node(node).is_none())
        {
            context.emit(
                None,
                EventKind::Acted(format!("{title}: skipped, since the node was deleted")),
            );
            continue;
        }
        let (problem, log) = match (step.place, node) {
            (Side::Node, Some(node)) => on_node(context, node, step, environment).await?,
            // The first signal is what `afterRun` is there for.
            _ if kind == HookKind::AfterRun => here(context, &step, &environment).await,
            _ => {
                context.signals.check()?;
                context
                    .signals
                    .unless_stopped(here(context, &step, &environment))
                    .await?
            }
        };
        let has_failed = problem.is_some();
        let report = HookReport {
            kind,
            name: hook.name.clone(),
            node: node.map(String::from),
            state: problem.unwrap_or("done".into()),
            log,
        };
        context.emit(None, EventKind::Acted(format!("{title}: {}", report.state)));
        failures.extend(has_failed.then(|| rules::hooks::failure(&report)));
        context.hooks.reports.borrow_mut().push(report);
        if has_failed && matches!(kind, HookKind::BeforeRun | HookKind::BeforeNode) {
            break;
        }
    }
    Ok(failures)
}

/// How it failed, if it did, and the end of its output.
type Ended = (Option<String>, String);

async fn here(context: &Context, step: &Step, environment: &Environment) -> Ended {
    let limit = step.timeout.unwrap_or(context.work.timeouts.step);
    match timeout(limit, context.hosts.start_hook(step, environment)).await {
        Ok((status, log)) => (
            (status != 0).then(|| StepState::Exited(status).to_string()),
            String::from_utf8_lossy(&log).into_owned(),
        ),
        Err(_) => (
            Some(format!("was killed after {} s", limit.as_secs())),
            String::new(),
        ),
    }
}

async fn on_node(
    context: &Context,
    node: &str,
    step: Step,
    environment: Environment,
) -> Result<Ended, Failure> {
    let limit = step.timeout.unwrap_or(context.work.timeouts.step);
    let mut work = Work {
        environment,
        ..context.work.repeatable("hooks", vec![step])
    };
    work.timeouts.step = limit;
    let problem = repeatable::run(&context.with_work(work), node).await?.pop();
    Ok(problem.map_or((None, String::new()), |finding| {
        (Some("failed on the node".into()), finding.message)
    }))
}
