//! What `drain`, `repair` and `release` share: one goal on single nodes, without the Lease.

use std::time::Duration;

use jiff::Timestamp;

use super::options::Consent;
use super::{Invocation, Stop, session};
use crate::cluster::permissions::Work;
use crate::cluster::{Scope, lease};
use crate::engine::{self, Goal, preview};
use crate::model::finding::Finding;
use crate::model::report::{Failure, NodeReport, Outcome, Report};
use crate::model::rule::Severity;
use crate::model::text::some_of;
use crate::plan::Plan;
use crate::rules::fleet;
use crate::runner::link::Link;
use crate::runner::turn::{Ending, Turn};
use crate::runner::{Context, preflight, survey};
use crate::view::NodeView;

/// Connects to act on `names`, or on any node if there are none.
pub async fn open(
    invocation: &Invocation,
    plan: Plan,
    names: &[String],
    acts: bool,
) -> Result<Context, Stop> {
    let scope = if let [only] = names {
        Scope::Node(only)
    } else {
        Scope::Everything
    };
    let mut context = session::open(invocation, plan, scope).await?;
    let names = context
        .mirror
        .read(|cluster| session::named_nodes(cluster, names))?;
    if let Some(wrong) = context
        .mirror
        .read(|cluster| fleet::wrong_cluster(cluster, &context.plan.spec))
    {
        return Err(session::refused(invocation, vec![wrong]).into());
    }
    let missing = preflight::permissions(&context, Work::Drain).await?;
    if !missing.is_empty() {
        let mut report = session::refused(invocation, missing);
        let is_held =
            |name: &String| acts && context.mirror.node(name).is_some_and(|node| node.is_held());
        let held: Vec<String> = names.into_iter().filter(is_held).collect();
        if !held.is_empty() {
            (report.outcome, report.summary) = (Outcome::Held, still_holding(&held));
        }
        return Err(report.into());
    }
    context.mirror.watch();
    // A node that a plan holds is left alone for as long as that plan runs.
    if acts
        && names.iter().any(|name| {
            context
                .mirror
                .node(name)
                .is_some_and(|node| node.run().is_some())
        })
    {
        let waiting = |holder: &str| context.note_lease_wait(holder);
        context
            .signals
            .unless_stopped(lease::until_free(&context.api, waiting))
            .await??;
    }
    context.acts = acts;
    Ok(context)
}

/// One node's work: inspect, show or ask, and run.
pub struct Errand<'a> {
    pub node: &'a str,
    pub goal: Goal,
    pub consent: &'a Consent,
    pub limit: Option<Duration>,
    /// What to report before acting. A blocker ends the errand.
    pub inspect: &'a dyn Fn(&NodeView) -> Vec<Finding>,
}

impl Errand<'_> {
    /// The turn's ending, with the inspection's findings.
    pub async fn run(
        &self,
        invocation: &Invocation,
        context: &Context,
    ) -> Result<(Ending, Vec<Finding>), Stop> {
        let mut links = vec![Link::new(self.node)];
        let cleared = self.clear(invocation, context, &mut links).await;
        match (cleared, context.mirror.node(self.node)) {
            (Ok(report), Some(node)) if report.outcome == Outcome::Ok && !self.consent.dry_run => {
                let link = links.swap_remove(0);
                Ok((
                    Turn::new(context, self.goal, node, link)
                        .within(self.limit)
                        .run()
                        .await,
                    report.findings,
                ))
            }
            (cleared, _) => {
                survey::close(context, &mut links).await;
                Err(cleared?.into())
            }
        }
    }

    async fn clear(
        &self,
        invocation: &Invocation,
        context: &Context,
        links: &mut [Link],
    ) -> Result<Report, Failure> {
        let (mirror, plan) = (&context.mirror, &context.plan);
        let judge = |links: &[Link]| {
            mirror.read(|cluster| {
                let looks = session::looks(links);
                let inspect = |view: NodeView| {
                    engine::foreign_hold(self.goal, plan, view.node)
                        .map_or_else(|| (self.inspect)(&view), |hold| vec![hold])
                };
                fleet::views(cluster, &looks, Timestamp::now())
                    .flat_map(inspect)
                    .collect()
            })
        };
        let (findings, refused) = tokio::join!(
            survey::judged(context, links, judge),
            preflight::fences(context, [self.node].into_iter())
        );
        let findings = [findings?, refused?].concat();
        let looks = session::looks(links);
        let nodes: Vec<NodeReport> = mirror.read(|cluster| {
            let describe = |view: NodeView| {
                let preview = view
                    .inventory
                    .is_some()
                    .then(|| preview::of(self.goal, &plan.spec, &view, &findings));
                NodeReport {
                    inspected: view.inventory.is_some(),
                    preview,
                    ..view.node.into()
                }
            };
            fleet::views(cluster, &looks, Timestamp::now())
                .map(describe)
                .collect()
        });
        if nodes.is_empty() {
            return Err(Failure::unknown(
                format!("node {} was deleted while it was looked at", self.node),
                "",
            ));
        }
        let mut report = session::judged(
            invocation,
            nodes,
            findings,
            Severity::Blocker,
            "This was a dry run; nothing was changed.".into(),
        );
        if self.consent.dry_run {
            return Ok(report);
        }
        if report.outcome == Outcome::Ok {
            let question = format!(
                "{} node {} of {}?",
                if self.goal == Goal::Drain {
                    "Drain"
                } else {
                    "Repair"
                },
                self.node,
                context.api.server()
            );
            self.consent.obtain(context, &report, &question).await?;
        } else {
            report.nodes.iter_mut().for_each(|node| node.preview = None);
            if report.nodes.iter().any(|node| node.held) {
                report.outcome = Outcome::Held;
            }
        }
        Ok(report)
    }
}

/// The report of finished turns. `done` is the summary if they all succeeded and no blocker is left.
pub fn conclude(
    invocation: &Invocation,
    endings: Vec<Ending>,
    mut findings: Vec<Finding>,
    halt: Option<Failure>,
    done: String,
) -> Report {
    let (mut nodes, mut halt, mut failed, mut held) = (Vec::new(), halt, false, Vec::new());
    for ending in endings {
        failed |= !ending.succeeded;
        held.extend((!ending.succeeded && ending.report.held).then(|| ending.report.name.clone()));
        findings.extend(ending.findings);
        halt = halt.or(ending.halt);
        nodes.push(ending.report);
    }
    let mut report = session::judged(invocation, nodes, findings, Severity::Blocker, done);
    if failed && report.outcome == Outcome::Ok {
        (report.outcome, report.summary) = (Outcome::Unknown, "Stopped with no node held.".into());
    }
    if !held.is_empty() {
        (report.outcome, report.summary) = (Outcome::Held, still_holding(&held));
    }
    if let Some(halt) = halt {
        if held.is_empty() {
            report.summary = "Stopped with no node held.".into();
        }
        (report.outcome, report.error) = (halt.outcome, Some(halt));
    }
    report
}

pub fn still_holding(nodes: &[String]) -> String {
    format!("unmoor is still holding {}.", some_of(nodes))
}
