//! `unmoor status`: where a run stands, from its Lease, the records on the nodes and their journals.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::conclusion::Conclusion;
use crate::engine::node::transitions::APPLY_ITS_PLAN;
use crate::engine::{rollout, status};
use crate::formats::markers::Marker;
use crate::formats::open_upgrade;
use crate::model::cluster::Cluster;
use crate::model::control_plane::UpgradeKind;
use crate::model::node::Node;
use crate::model::report::{Failure, NodeReport, Report, RunReport};
use crate::model::rule::Severity;
use crate::model::text::{count, some_of};
use crate::plan::{Plan, Selection, Work};
use crate::ports::{ApiError, Lease};
use crate::rules::{self, route};
use crate::runner::control_plane::servers;
use crate::runner::{Context, HostLink, hooks, pause, survey};

const WATCH_INTERVAL: Duration = Duration::from_secs(2);
/// Twice the Lease's duration, since the two clocks may differ.
const LIVE_SECONDS: i64 = 30;

/// A run goes in order, so a node that it has failed on without holding it is among the first that are still to do.
const MOST_UNHELD_INSPECTED: usize = 16;

/// What the command line says.
#[derive(Default)]
pub struct Request<'a> {
    pub plan: Option<&'a Plan>,
    /// The plan's file, quoted for a shell.
    pub file: Option<&'a str>,
    /// The flags that reach the cluster and its hosts, each after a space. The next command needs them too.
    pub flags: &'a str,
}

impl Request<'_> {
    /// The command that goes on with the plan of this name.
    fn apply(&self, name: &str) -> String {
        match self.plan {
            Some(plan) if plan.work.plan_name != name => APPLY_ITS_PLAN.into(),
            _ => format!("unmoor apply -f {}", self.file.unwrap_or("PLAN")),
        }
    }
}

pub async fn run(context: &Context, request: &Request<'_>) -> Result<Report, Failure> {
    describe(context, request, context.api.read_lease().await, true).await
}

/// Gives `show` each change for as long as a run has the Lease, and then ends as [`run`] does.
///
/// Until then it inspects no host: a host pod would be in the way of the run's proofs.
pub async fn watch(
    context: &Context,
    request: &Request<'_>,
    show: impl Fn(&Report),
) -> Result<Report, Failure> {
    let (mut shown, mut answered, mut failed) = (None, context.now(), Timestamp::default());
    context.api.watch();
    loop {
        match context
            .signals
            .unless_stopped(context.api.read_lease())
            .await?
        {
            Ok(lease) if is_live(context, lease.as_ref()) => {
                answered = context.now();
                let report = describe(context, request, Ok(lease), false).await?;
                let news = Some((
                    report.nodes.clone(),
                    report
                        .run
                        .clone()
                        .map(|run| (run.count, run.waiting_for, run.paused)),
                ));
                if news != shown {
                    show(&report);
                    shown = news;
                }
            }
            // The run may be restarting the API server, and then needs a moment to renew its Lease.
            Err(_)
                if shown.is_some() && context.now() < answered + context.work.timeouts.confirm =>
            {
                failed = context.now()
            }
            Ok(Some(_)) if context.now().duration_since(failed).as_secs() < LIVE_SECONDS => {}
            lease => return describe(context, request, lease, true).await,
        }
        context.sleep(WATCH_INTERVAL).await?;
    }
}

fn is_live(context: &Context, lease: Option<&Lease>) -> bool {
    let renewed = lease
        .filter(|lease| lease.owner.is_some())
        .and_then(|lease| lease.renewed);
    renewed.is_some_and(|renewed| context.now().duration_since(renewed).as_secs() < LIVE_SECONDS)
}

async fn describe(
    context: &Context,
    request: &Request<'_>,
    lease: Result<Option<Lease>, ApiError>,
    may_inspect: bool,
) -> Result<Report, Failure> {
    let live = lease
        .as_ref()
        .ok()
        .and_then(Option::as_ref)
        .filter(|lease| is_live(context, Some(lease)));
    let progress = live.and_then(|lease| lease.progress.as_ref());
    let open = context.api.read_open_upgrade().await;
    context
        .cache()
        .update(|cluster| cluster.control_plane.open_upgrade = open.clone().unwrap_or_default());
    if live.is_none()
        && request
            .plan
            .is_some_and(|plan| plan.control_plane.is_some())
    {
        // Without them, the route is worked out from the one server that has answered.
        let _ = servers::read_versions(context).await;
    }
    let mut nodes = nodes(context, request, live, may_inspect).await?;
    if let Ok(Some(open)) = &open {
        let apply = live.is_none().then(|| request.apply(&open.plan));
        let mut report = status::describe_control_plane(open, apply.as_deref());
        // There is one command to type, and a node's own says more.
        let has_one = report.stopped.is_none() && nodes.iter().any(|node| node.next.is_some());
        report.next = report
            .next
            .filter(|_| !has_one)
            .map(|next| next + request.flags);
        nodes.insert(0, report);
    }
    let held: Vec<&String> = nodes
        .iter()
        .filter(|node| node.held)
        .map(|node| &node.name)
        .collect();
    let holding = match held.len() {
        0 => "No node is held.".into(),
        number => format!("{} held: {}.", count(number, "node"), some_of(&held)),
    };
    let lock = match &lease {
        Ok(Some(Lease {
            owner: Some(owner),
            renewed: Some(renewed),
            ..
        })) => {
            let seconds = context.now().duration_since(*renewed).as_secs().max(0);
            let whose = if live.is_some() {
                String::new()
            } else {
                format!(", by {owner}")
            };
            format!("The lock was last renewed {seconds}s ago{whose}.")
        }
        Ok(_) => "No apply has the lock.".into(),
        Err(_) => "The lock could not be read.".into(),
    };
    let (paused, owed) = tokio::join!(pause::read(context), hooks::load_if_allowed(context));
    let (mut findings, paused) = match paused {
        Err(error) if error.is_unauthorized() => {
            (vec![rules::markers::unread(Marker::Pause)], Ok(None))
        }
        read => (Vec::new(), read),
    };
    findings.extend(matches!(owed, Ok(None)).then(|| rules::markers::unread(Marker::OwedHooks)));
    let owed = owed.map(Option::unwrap_or_default);
    let run = context.cache().read(|cluster| {
        let recorded = cluster
            .nodes
            .values()
            .find_map(|node| Some(node.run()?.plan.clone()));
        let given = request.plan.map(|_| context.work.plan_name.clone());
        RunReport {
            cluster: context.api.server(),
            plan: progress.map(|own| own.plan.clone()).or(given).or(recorded),
            operator: live.and_then(|lease| lease.owner.clone()),
            since: live.and_then(|lease| lease.acquired),
            count: progress
                .filter(|own| own.total > 0)
                .map(|own| (own.done, own.total))
                .or_else(|| status::count_done(cluster, &context.work)),
            time_left: progress.and_then(|own| own.time_left(context.now())),
            waiting_for: progress.and_then(|own| Some(own.waiting.as_ref()?.reason.clone())),
            paused: paused
                .as_ref()
                .ok()
                .and_then(Option::as_ref)
                .map(ToString::to_string),
        }
    });
    let stopped = nodes.iter().find_map(|node| {
        Some(format!(
            "Stopped on {}: {}. ",
            node.name,
            node.stopped.as_ref()?.trim_end_matches('.')
        ))
    });
    let has_work_left = |plan: &&Plan| {
        let has_route =
            |cluster: &Cluster| route::of(cluster, plan).is_ok_and(|route| route.len() > 1);
        live.is_none()
            && (run.count.is_some_and(|(done, total)| done < total)
                || context.cache().read(has_route))
    };
    let of_plan = request
        .plan
        .filter(has_work_left)
        .map(|plan| request.apply(&plan.work.plan_name) + request.flags);
    // A live run owes its hooks in the ordinary course of things.
    let debt = owed
        .as_ref()
        .ok()
        .filter(|owed| live.is_none() && !owed.is_empty());
    let next = nodes
        .iter()
        .filter(|_| live.is_none() || run.paused.is_none())
        .find_map(|node| node.next.clone())
        .or(run.paused.as_ref().map(|_| "unmoor resume".to_owned()))
        .or(of_plan)
        .or(debt.map(|owed| request.apply(&owed.plan) + request.flags))
        .map(|next| format!(" Next: {next}"));
    let summary = format!(
        "{}{holding} {lock}{}{}{}",
        stopped.filter(|_| live.is_none()).unwrap_or_default(),
        debt.map(|owed| format!(" Plan {} still owes hooks.", owed.plan))
            .unwrap_or_default(),
        run.paused
            .as_ref()
            .map(|pause| format!(" The rollout is {pause}."))
            .unwrap_or_default(),
        next.unwrap_or_default()
    );
    let unread = |name: &str, error: ApiError| {
        error.into_failure(&format!("read the Lease kube-system/{name}"))
    };
    findings.extend(debt.map(|owed| rules::hooks::owed(owed).temporary()));
    let mut conclusion = Conclusion {
        nodes,
        findings,
        failure: (lease.err().map(|error| unread("unmoor", error)))
            .or(open.err().map(|error| unread(open_upgrade::LEASE, error)))
            .or(paused
                .err()
                .map(|error| unread(Marker::Pause.lease(), error)))
            .or(owed.clone().err()),
        ..Conclusion::default()
    };
    conclusion.list_gates_and_hooks(&context.work, &owed.unwrap_or_default());
    let report = conclusion.report("status", Severity::Blocker, &[]);
    Ok(Report {
        summary,
        run: Some(run),
        ..report
    })
}

/// Each node's state. Hosts are inspected only where a journal may tell why a run has stopped.
async fn nodes(
    context: &Context,
    request: &Request<'_>,
    live: Option<&Lease>,
    may_inspect: bool,
) -> Result<Vec<NodeReport>, Failure> {
    let (cache, progress) = (
        context.cache(),
        live.and_then(|lease| lease.progress.as_ref()),
    );
    let (names, current) = cache.read(|cluster| {
        (
            listed_nodes(cluster, request.plan),
            current_work(context, cluster, request.plan),
        )
    });
    let is_current = |node: &Node| {
        current
            .as_ref()
            .is_some_and(|work| work.nodes.selects(node))
    };
    let (its_names, other_names): (Vec<String>, Vec<String>) = names
        .iter()
        .cloned()
        .partition(|name| cache.node(name).is_some_and(|node| is_current(&node)));
    let mut reports = BTreeMap::new();
    for (names, work) in [(its_names, current.as_ref()), (other_names, None)] {
        let own = context.with_work(work.unwrap_or(&context.work).clone());
        let mut links = survey::links(&names);
        let mut unheld_left = if work.is_some() && live.is_none() {
            MOST_UNHELD_INSPECTED
        } else {
            0
        };
        let needs_inspection = |link: &&mut HostLink| {
            let Some(node) = cache.node(&link.node).filter(|_| may_inspect) else {
                return false;
            };
            let may_have_failed =
                unheld_left > 0 && status::may_have_failed_unheld(&node, &own.work);
            unheld_left -= usize::from(may_have_failed);
            may_have_failed || status::needs_inspection(&node, own.work.host.via)
        };
        let inspected_at =
            survey::inspect(&own, links.iter_mut().filter(needs_inspection).collect()).await;
        survey::close(&own, &links).await;
        inspected_at?;
        reports.extend(survey::each_view(&own, &links, |view| {
            let mut report = status::describe(view, &own.work, request.plan.is_some());
            match progress.and_then(|progress| progress.active.get(&view.node.name)) {
                Some(own_word) if view.inventory.is_none() => {
                    report.waiting_for = own_word.as_ref().map(|wait| wait.reason.clone())
                }
                _ => {}
            }
            if live.is_none() || view.node.run().is_none() {
                let holder = view.node.run().map(|run| run.plan.as_str());
                let next = status::next_command(
                    view,
                    &own.work,
                    &request.apply(holder.unwrap_or(&own.work.plan_name)),
                );
                report.next = next.map(|next| next + request.flags);
            }
            (view.node.name.clone(), report)
        }));
    }
    Ok(names
        .iter()
        .filter_map(|name| reports.remove(name))
        .collect())
}

fn listed_nodes(cluster: &Cluster, plan: Option<&Plan>) -> Vec<String> {
    let Some(plan) = plan else {
        return cluster.nodes.keys().cloned().collect();
    };
    let planned = rollout::ordered_nodes(cluster, &plan.work);
    let open = cluster
        .control_plane
        .open_upgrade
        .iter()
        .flat_map(|open| &open.nodes);
    open.filter(|name| !planned.contains(name))
        .chain(&planned)
        .cloned()
        .collect()
}

/// The work that `apply` would do next, as far as that is known. Its name and target lead to each node's journal.
fn current_work(context: &Context, cluster: &Cluster, plan: Option<&Plan>) -> Option<Work> {
    if let Some(open) = &cluster.control_plane.open_upgrade {
        let unknown = Plan {
            work: Work {
                plan_name: open.plan.clone(),
                ..context.work.clone()
            },
            control_plane: None,
        };
        let plan = plan
            .filter(|plan| plan.work.plan_name == open.plan)
            .unwrap_or(&unknown);
        return Some(plan.control_plane_work(&open.version, None, Selection::named(&open.nodes)));
    }
    let plan = plan?;
    let route = route::of(cluster, plan).unwrap_or_default();
    let is_kubelets = route
        .first()
        .is_some_and(|first| first.kind == UpgradeKind::Kubelets);
    Some(if is_kubelets {
        route::work_of(cluster, plan, &route, 0)
    } else {
        plan.work.clone()
    })
}
