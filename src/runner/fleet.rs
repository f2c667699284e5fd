//! Gives each node of a plan its turn, as fast as the rollout rules allow.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::time::{Duration, Instant};

use futures::stream::{FuturesUnordered, StreamExt};
use jiff::Timestamp;
use tokio::time::sleep;

use super::link::Link;
use super::turn::{Ending, Turn};
use super::{Context, gates, webhook};
use crate::cluster::lease::{Lock, Standing};
use crate::engine::Goal;
use crate::engine::rollout::{self, Next, Progress};
use crate::model::event::Happening;
use crate::model::finding::Finding;
use crate::model::report::Failure;
use crate::model::rule::{Rule, Severity};
use crate::model::text::count;

const GATE_INTERVAL: Duration = Duration::from_secs(5);

/// The limits that the command line puts on one run.
#[derive(Default)]
pub struct Limits {
    pub retry: Vec<String>,
    pub max_nodes: Option<usize>,
    pub deadline: Option<Timestamp>,
    /// The node that this program runs on, in a pod. It goes last.
    pub own_node: Option<String>,
}

#[derive(Default)]
pub struct Outcomes {
    pub endings: Vec<Ending>,
    /// Why no further node was started, and nodes that vanished.
    pub findings: Vec<Finding>,
    pub halt: Option<Failure>,
}

/// What the dispatcher found out about the next node.
enum Clearance {
    Go(String),
    Later,
    Never(Finding),
}

type Task<'a, T> = Pin<Box<dyn Future<Output = T> + 'a>>;

pub struct Fleet<'a> {
    context: &'a Context,
    limits: &'a Limits,
    links: BTreeMap<String, Link>,
    pending: Vec<String>,
    active: Vec<String>,
    done: usize,
    started: usize,
    last_done: Option<Timestamp>,
    began: Timestamp,
    stalled_since: Option<Instant>,
    outcomes: Outcomes,
}

impl<'a> Fleet<'a> {
    /// `pending` is in order, and `done` counts the selected nodes that need nothing.
    pub fn new(context: &'a Context, limits: &'a Limits, pending: Vec<Link>, done: usize) -> Self {
        let names = pending.iter().map(|link| link.node.clone()).collect();
        let links = pending
            .into_iter()
            .map(|link| (link.node.clone(), link))
            .collect();
        let (active, outcomes) = (Vec::new(), Outcomes::default());
        Self {
            context,
            limits,
            links,
            pending: names,
            active,
            done,
            started: 0,
            last_done: None,
            began: Timestamp::now(),
            stalled_since: None,
            outcomes,
        }
    }

    pub async fn run(mut self) -> Outcomes {
        let context = self.context;
        notify(
            context,
            "started",
            None,
            &format!("{} to do", count(self.pending.len(), "node")),
        )
        .await;
        let mut turns: FuturesUnordered<Task<Ending>> = FuturesUnordered::new();
        // Held nodes are down already, so each is resumed whatever would keep a new one from starting.
        let held = |name: &&String| {
            context
                .mirror
                .node(name)
                .is_some_and(|node| node.run().is_some())
        };
        for name in self
            .pending
            .iter()
            .filter(held)
            .cloned()
            .collect::<Vec<_>>()
        {
            turns.extend(self.start(&name));
        }
        let mut open = true;
        loop {
            open &= !self.pending.is_empty();
            if !open && turns.is_empty() {
                break;
            }
            // A turn that ends gives up the question, so a gate's answer is never older than the last node's end.
            tokio::select! {
                Some(ending) = turns.next() => open &= self.finish(ending),
                clearance = self.clearance(), if open => match clearance {
                    Ok(Clearance::Go(name)) => turns.extend(self.start(&name)),
                    Ok(Clearance::Later) => {}
                    Ok(Clearance::Never(finding)) => {
                        self.outcomes.findings.push(finding);
                        open = false;
                    }
                    Err(failure) => (self.outcomes.halt, open) = (Some(failure), false),
                },
            }
        }
        let mut unused: Vec<Link> = self.links.into_values().collect();
        super::survey::close(context, &mut unused).await;
        self.outcomes
    }

    fn start(&mut self, name: &str) -> Option<Task<'a, Ending>> {
        self.pending.retain(|pending| pending != name);
        let context = self.context;
        let Some(node) = context.mirror.node(name) else {
            let finding = Finding::new(Rule::NodeGone, "the node was deleted before its turn")
                .graded(Severity::Warning);
            self.outcomes
                .findings
                .push(finding.on(name).remedy("Nothing, if it was scaled away."));
            return None;
        };
        let link = self.links.remove(name)?;
        self.active.push(name.to_owned());
        (self.started, self.stalled_since) = (self.started + 1, None);
        let turn = Turn::new(context, Goal::Apply, node, link)
            .with_retry(self.limits.retry.iter().any(|retry| retry == name));
        Some(Box::pin(async move {
            let ending = turn.run().await;
            let (event, name) = (
                if ending.succeeded {
                    "node-done"
                } else {
                    "node-failed"
                },
                &ending.report.name,
            );
            let why = ending
                .findings
                .iter()
                .find(|finding| finding.is_blocker())
                .map(|finding| &finding.message);
            notify(
                context,
                event,
                Some(name),
                why.or(ending.report.state.as_ref())
                    .map_or("", String::as_str),
            )
            .await;
            ending
        }))
    }

    /// False if no further node may start.
    fn finish(&mut self, mut ending: Ending) -> bool {
        self.active.retain(|name| *name != ending.report.name);
        let succeeded = ending.succeeded;
        if succeeded {
            (self.done, self.last_done) = (self.done + 1, Some(Timestamp::now()));
        }
        self.outcomes.halt = self.outcomes.halt.take().or(ending.halt.take());
        self.outcomes.endings.push(ending);
        succeeded
    }

    async fn clearance(&mut self) -> Result<Clearance, Failure> {
        let (context, spec) = (self.context, &self.context.plan.spec);
        context.signals.check()?;
        if context.standing() == Standing::Lost {
            return Err(Lock::loss());
        }
        if let Some(finding) = self.limit_reached() {
            return Ok(Clearance::Never(finding));
        }
        if let Some(vanished) = self.pending.iter().find(|name| {
            context
                .mirror
                .read(|cluster| !cluster.nodes.contains_key(*name))
        }) {
            return Ok(Clearance::Go(vanished.clone()));
        }
        let others: Vec<String> = self
            .pending
            .iter()
            .filter(|name| self.limits.own_node.as_ref() != Some(name))
            .cloned()
            .collect();
        let pending = if others.is_empty() && self.active.is_empty() {
            &self.pending
        } else {
            &others
        };
        let progress = Progress {
            pending,
            active: &self.active,
            done: self.done,
            last_done: self.last_done,
            run_started: self.began,
        };
        let next = if pending.is_empty() {
            Next::Wait("the other nodes".into())
        } else {
            context
                .mirror
                .read(|cluster| rollout::next(spec, cluster, &progress, Timestamp::now()))
        };
        let (obstacle, pause) = match next {
            Next::Wait(reason) => {
                self.stalled_since = None;
                if self.active.is_empty() {
                    context.events.emit(None, Happening::Waiting(reason));
                }
                context
                    .signals
                    .unless_stopped(sleep(Duration::from_millis(250)))
                    .await?;
                return Ok(Clearance::Later);
            }
            Next::Stalled(finding) => (finding, Duration::from_millis(500)),
            Next::Start(name) => match context
                .signals
                .unless_stopped(gates::closed(&spec.rollout.gates, &name))
                .await?
            {
                None => {
                    return Ok(self
                        .limit_reached()
                        .map_or(Clearance::Go(name), Clearance::Never));
                }
                Some(reason) => (
                    Finding::new(Rule::RolloutPaused, reason)
                        .remedy("Run apply again once the gate passes."),
                    GATE_INTERVAL,
                ),
            },
        };
        // What our own nodes in progress cause ends with them.
        let since = if self.active.is_empty() {
            *self.stalled_since.get_or_insert_with(Instant::now)
        } else {
            Instant::now()
        };
        if since.elapsed() >= spec.timeouts.gate {
            return Ok(Clearance::Never(obstacle));
        }
        context
            .events
            .emit(None, Happening::Waiting(obstacle.message));
        context
            .signals
            .unless_stopped(sleep(pause.min(spec.timeouts.gate)))
            .await?;
        Ok(Clearance::Later)
    }

    fn limit_reached(&self) -> Option<Finding> {
        let limit = if self
            .limits
            .max_nodes
            .is_some_and(|most| self.started >= most)
        {
            "--max-nodes is reached"
        } else if self
            .limits
            .deadline
            .is_some_and(|deadline| Timestamp::now() >= deadline)
        {
            "--deadline has passed"
        } else {
            return None;
        };
        let finding = Finding::new(
            Rule::RolloutPaused,
            format!(
                "{limit}, with {} still to do",
                count(self.pending.len(), "node")
            ),
        );
        Some(finding.remedy("Run apply again to go on."))
    }
}

/// A notification that fails is reported and stops nothing.
pub async fn notify(context: &Context, event: &str, node: Option<&str>, text: &str) {
    let Some(hook) = &context.plan.spec.rollout.webhook else {
        return;
    };
    if let Err(problem) =
        webhook::notify(hook, &context.plan.metadata.name, event, node, text).await
    {
        context.events.emit(
            None,
            Happening::Did(format!("the webhook was not notified: {problem}")),
        );
    }
}
