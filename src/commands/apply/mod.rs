//! `unmoor apply`: run a plan, or resume it.

mod nodes;
mod options;
mod route;

use std::rc::Rc;

pub use self::options::Options;
use super::conclusion::Conclusion;
use crate::engine::rollout::{self, selection};
use crate::model::cluster::Cluster;
use crate::model::control_plane::CONTROL_PLANE;
use crate::model::finding::Finding;
use crate::model::hooks::OwedHooks;
use crate::model::report::{EarlierChange, Failure, NodeReport, Outcome, Report, RunReport};
use crate::model::rule::{Rule, Severity};
use crate::model::state::NodeState;
use crate::model::text::some_of;
use crate::plan::Plan;
use crate::ports::Access;
use crate::rules::{self, fleet, missing_steps};
use crate::runner::control_plane::servers;
use crate::runner::lock::{self, Lock, LockState};
use crate::runner::rollout::{gates, webhook};
use crate::runner::{Context, HostLink, history, hooks, pause, preflight, survey, taints};

/// The context has the plan's own work.
pub async fn run(context: &Context, plan: &Plan, options: &Options) -> Report {
    let work = &context.work;
    let began = context.now();
    let report = |conclusion: Conclusion| Report {
        run: Some(RunReport {
            cluster: context.api.server(),
            plan: Some(context.work.plan_name.clone()),
            operator: Some(options.identity.clone()),
            since: Some(began),
            ..RunReport::default()
        }),
        ..conclusion.report("apply", Severity::Blocker, &work.accept)
    };
    if let Some(wrong) = context
        .cache()
        .read(|cluster| fleet::wrong_cluster(cluster, work))
    {
        return report(Conclusion::refused(vec![wrong]));
    }
    context
        .progress
        .borrow_mut()
        .plan
        .clone_from(&context.work.plan_name);
    let (mut links, mut earlier) = (Vec::new(), Default::default());
    let (mut conclusion, has_run) =
        match inspect_and_run(context, plan, options, &mut links, &mut earlier).await {
            Ok(ended) => ended,
            Err(failure) => (failure.into(), false),
        };
    conclusion.findings.extend(earlier.notes);
    add_skipped(context, &mut conclusion);
    if options.consent.is_dry_run() {
        gates::try_readers(context).await;
        conclusion.findings.extend(
            context
                .cache()
                .read(|cluster| rules::gates::findings(cluster, work)),
        );
        conclusion.findings.extend(pause::warning(context).await);
        survey::close(context, &links).await;
        return report(conclusion);
    }
    survey::close_shared(context, &links).await;
    context.await_renewal().await;
    // What it found may be the other run's doing.
    if context.lock_state() == LockState::Lost && conclusion.is_blocked() {
        conclusion.failure.get_or_insert_with(lock::loss);
    }
    // The pending taints go, including those of a run that crashed. Once the Lease is lost, they are another run's.
    if context.lock.get().is_some() && context.lock_state() != LockState::Lost {
        conclusion
            .findings
            .extend(taints::remove(context, None).await);
    }
    conclusion
        .held
        .extend(context.cache().read(|cluster| held_by_plans(cluster, plan)));
    conclusion.add_hooks(hooks::end_run(context, conclusion.outcome(Severity::Blocker)).await);
    if conclusion.outcome(Severity::Blocker) == Outcome::Ok {
        conclusion.findings.extend(hooks::still_owed(context).await);
    }
    conclusion.list_gates_and_hooks(work, &OwedHooks::default());
    conclusion.hooks = context.hooks.reports.take();
    let report = Report {
        earlier: earlier.changes,
        is_end_of_run: true,
        ..report(conclusion)
    };
    if has_run {
        webhook::notify(context, "finished", None, &report.summary).await;
    }
    if let Some(lock) = context.lock.get() {
        lock.release().await;
    }
    report
}

/// What earlier runs have left, which is reported however this run ends.
#[derive(Default)]
struct Earlier {
    changes: Vec<EarlierChange>,
    notes: Vec<Finding>,
}

/// Runs the `afterRun` that an earlier run of this plan owes. Another plan's can only be reported.
async fn pay_earlier_run(context: &Context, options: &Options) -> Result<Vec<Finding>, Failure> {
    let (work, owed) = (&context.work, hooks::load(context).await?);
    if owed.is_empty() {
        return Ok(Vec::new());
    }
    let finding = rules::hooks::owed(&owed);
    if owed.plan != work.plan_name {
        // There is one Lease for what is owed.
        return Ok(vec![if work.hooks.is_empty() {
            finding.temporary()
        } else {
            finding
        }]);
    }
    if options.consent.is_dry_run() {
        return Ok(vec![
            finding.temporary().remedy("Nothing: apply runs them."),
        ]);
    }
    if owed.after_run.is_some() {
        let question = format!(
            "An earlier run of plan {} did not run its afterRun hooks. Run them now?",
            owed.plan
        );
        options
            .consent
            .obtain(context, &Conclusion::default(), &question)
            .await?;
    }
    hooks::finish_earlier_run(context).await
}

fn add_skipped(context: &Context, conclusion: &mut Conclusion) {
    let skipped = &context.work.skipped;
    for node in skipped.iter().filter_map(|name| context.cache().node(name)) {
        let state = if node.is_held() {
            "skipped, and still held"
        } else {
            "skipped"
        };
        let finding = Finding::new(Rule::NodeSkipped, format!("the node was {state}"))
            .on(&node.name)
            .about(node.object());
        conclusion
            .findings
            .push(finding.remedy("Run apply again without --skip."));
        conclusion.nodes.push(NodeReport {
            state: Some(state.into()),
            ..(&node).into()
        });
    }
    if !skipped.is_empty() {
        conclusion.success += &format!(" Skipped: {}.", some_of(skipped));
    }
}

/// The flag is false if no work was begun. Links that are left in `links` are the caller's to close.
async fn inspect_and_run(
    context: &Context,
    plan: &Plan,
    options: &Options,
    links: &mut Vec<HostLink>,
    earlier: &mut Earlier,
) -> Result<(Conclusion, bool), Failure> {
    if plan.control_plane.is_some() {
        // It tells whether the plan is under way. If it cannot be read, the review of permissions says why.
        let _ = servers::read_open_upgrade(context).await;
    }
    context
        .cache()
        .read(|cluster| check_usage(cluster, plan, options))?;
    let missing = preflight::permissions(context, Access::Apply).await?;
    if !missing.is_empty() {
        return Ok((Conclusion::refused(missing), false));
    }
    context.api.watch();
    if !options.consent.is_dry_run() {
        take_lock(context, &options.identity).await?;
    }
    let owed = pay_earlier_run(context, options).await?;
    if owed.iter().any(Finding::is_blocker) {
        return Ok((Conclusion::refused(owed), false));
    }
    earlier.notes = owed;
    if options.reads_history && !options.consent.is_dry_run() {
        let (changes, notes) = history::read(context, plan).await?;
        earlier.changes = changes;
        earlier.notes.extend(notes);
    }
    context
        .signals
        .unless_stopped(servers::read_for_plan(context, plan))
        .await??;
    if plan.control_plane.is_some() {
        // These futures are large, and an unoptimised build would copy them into every frame above.
        return Box::pin(route::run(context, plan, options, links)).await;
    }
    let (conclusion, due) = Box::pin(nodes::run(context, options, links)).await?;
    Ok((conclusion, due > 0))
}

fn check_usage(cluster: &Cluster, plan: &Plan, options: &Options) -> Result<(), Failure> {
    selection::check(cluster, &plan.work)?;
    let names = rollout::ordered_nodes(cluster, &plan.work);
    let control_plane = plan.control_plane.as_ref();
    let is_control_plane = |name: &String| {
        cluster
            .nodes
            .get(name)
            .is_some_and(|node| node.is_control_plane())
    };
    let is_known = |name: &String| {
        names.contains(name)
            || (control_plane.is_some() && (name == CONTROL_PLANE || is_control_plane(name)))
    };
    if let Some(stranger) = options.retry.iter().find(|name| !is_known(name)) {
        return Err(Failure::invalid(
            format!("--retry names {stranger}, which is not one of the plan's nodes"),
            "unmoor status shows which nodes are held.",
        ));
    }
    let is_skippable = |name: &&String| {
        cluster
            .nodes
            .get(*name)
            .is_some_and(|node| plan.work.nodes.selects(node) || node.run().is_some())
    };
    if let Some(stranger) = plan.work.skipped.iter().find(|name| !is_skippable(name)) {
        return Err(Failure::invalid(
            format!("--skip names {stranger}, which is not one of the plan's nodes"),
            "unmoor status -f PLAN lists the plan's nodes.",
        ));
    }
    if options.consent.is_dry_run() && missing_steps::is_draft(&plan.work) {
        return Ok(());
    }
    missing_steps::of_nodes(
        plan,
        names.iter().filter_map(|name| cluster.nodes.get(name)),
    )
}

pub(super) async fn take_lock(context: &Context, identity: &str) -> Result<(), Failure> {
    let (api, clock) = (Rc::clone(&context.api), Rc::clone(&context.clock));
    let acquiring = Lock::acquire(
        api,
        clock,
        identity.to_owned(),
        Rc::clone(&context.progress),
        |owner| context.note_lease_wait(owner),
    );
    let lock = context.signals.unless_stopped(acquiring).await??;
    context.lock.get_or_init(|| lock);
    context.await_renewal().await;
    Ok(())
}

/// However a run ends, these are named, and a failure with any of them is exit status 4.
fn held_by_plans(cluster: &Cluster, plan: &Plan) -> Vec<String> {
    let held = cluster
        .nodes
        .values()
        .filter(|node| match (node.state(), node.run()) {
            (_, Some(run)) => run.plan == plan.work.plan_name || plan.work.nodes.selects(node),
            (state, None) => {
                matches!(state, NodeState::Unreadable { .. }) && plan.work.nodes.selects(node)
            }
        });
    held.map(|node| node.name.clone()).collect()
}
