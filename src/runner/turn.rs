//! One node's turn: observe, decide, act, until the engine is done or a deadline passes.

use std::mem::{Discriminant, discriminant};
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::Context;
use super::act::Setback;
use super::clocks::Clocks;
use super::link::Link;
use crate::cluster::lease::{Lock, Standing};
use crate::engine::{self, Action, Clock, Decision, Goal, OwnPod, Recent, Then, Wait};
use crate::model::event::Happening;
use crate::model::finding::Finding;
use crate::model::node::Node;
use crate::model::pod::Role;
use crate::model::record::Phase;
use crate::model::report::{Failure, NodeReport};
use crate::model::rule::Rule;
use crate::view::NodeView;

/// How a turn ended.
pub struct Ending {
    pub report: NodeReport,
    pub succeeded: bool,
    pub findings: Vec<Finding>,
    /// A signal, or the loss of the Lease.
    pub halt: Option<Failure>,
}

enum End {
    Done(&'static str),
    Stop(Vec<Finding>),
    Halt(Failure),
}

enum Attempt {
    Succeeded,
    /// The rest of the decision is dropped, and a new one is made.
    DecideAgain,
    Ended(Vec<Finding>),
}

pub struct Turn<'a> {
    pub(super) context: &'a Context,
    pub(super) goal: Goal,
    /// The Node that the last decision was made on.
    pub(super) node: Node,
    pub(super) link: Link,
    pub(super) recent: Recent,
    pub(super) clocks: Clocks,
    pub(super) notes: Vec<Finding>,
    pub(super) announcements: JoinSet<()>,
    /// When the evidence for the latest proof was gathered.
    pub(super) proved: Option<Instant>,
    /// Rechecks in a row at which the watches were behind.
    pub(super) mismatches: u32,
    pub(super) created: Option<Role>,
    pub(super) fences_in_a_row: u32,
    /// Since when each kind of action has been failing.
    failing: Vec<(Discriminant<Action>, Instant)>,
    phase: Option<Phase>,
    deadline: Option<(Instant, Duration)>,
    /// Looks at the host since the last action; each makes the pause before the next longer.
    idle_looks: u32,
}

impl<'a> Turn<'a> {
    pub fn new(context: &'a Context, goal: Goal, node: Node, link: Link) -> Self {
        let (recent, clocks) = (Recent::default(), Clocks::default());
        let (notes, failing) = (Vec::new(), Vec::new());
        Self {
            context,
            goal,
            node,
            link,
            recent,
            clocks,
            notes,
            announcements: JoinSet::new(),
            proved: None,
            mismatches: 0,
            created: None,
            fences_in_a_row: 0,
            failing,
            phase: None,
            deadline: None,
            idle_looks: 0,
        }
    }

    pub fn with_retry(mut self, retry: bool) -> Self {
        self.recent.retry = retry;
        self
    }

    /// A limit on the whole turn, besides those on each wait.
    pub fn within(mut self, limit: Option<Duration>) -> Self {
        self.deadline = limit.and_then(|limit| Some((Instant::now().checked_add(limit)?, limit)));
        self
    }

    pub async fn run(mut self) -> Ending {
        let end = loop {
            match self.step().await {
                Ok(None) => {}
                Ok(Some(end)) => break end,
                Err(failure) => break End::Halt(failure),
            }
        };
        let (state, mut findings, halt) = match end {
            End::Done(state) => (Ok(state), Vec::new(), None),
            End::Stop(findings) => (
                Err(findings
                    .first()
                    .map(|finding| finding.message.clone())
                    .unwrap_or_default()),
                findings,
                None,
            ),
            End::Halt(failure) => (Err(failure.message.clone()), Vec::new(), Some(failure)),
        };
        match &state {
            Ok(_) => self.close_link().await,
            Err(why) => {
                let _ = timeout(Duration::from_mins(1), self.part(why)).await;
                self.link.close(self.context).await;
            }
        }
        let (name, succeeded) = (self.node.name.clone(), state.is_ok());
        let message = state.map_or_else(|why| why, String::from);
        self.context.events.emit(
            Some(&name),
            Happening::Ended {
                success: succeeded,
                message: message.clone(),
            },
        );
        findings.append(&mut self.notes);
        let fetched = timeout(
            Duration::from_secs(3),
            self.context.mirror.fetch_node(&name),
        )
        .await;
        self.announcements.join_all().await;
        let node = fetched.ok().and_then(Result::ok).unwrap_or(Some(self.node));
        let mut report = node.as_ref().map_or_else(
            || NodeReport {
                name: name.clone(),
                ..NodeReport::default()
            },
            NodeReport::from,
        );
        (report.inspected, report.state) = (
            self.link.inspected,
            Some(if succeeded { message } else { "stopped".into() }),
        );
        Ending {
            report,
            succeeded,
            findings: findings
                .into_iter()
                .map(|finding| finding.on(&name))
                .collect(),
            halt,
        }
    }

    /// Runs `judge` on the node as it is now. None if the Node is gone, or is another object of that name.
    pub(super) fn with_view<T>(
        &mut self,
        judge: impl FnOnce(&NodeView, &mut Recent) -> T,
    ) -> Option<T> {
        self.recent.looked = self.link.looked;
        self.context.mirror.read(|cluster| {
            let node = cluster
                .nodes
                .get(&self.node.name)
                .filter(|node| node.uid == self.node.uid)?;
            if node.resource_version != self.node.resource_version {
                self.node = node.clone();
            }
            Some(judge(
                &NodeView::new(cluster, node, &self.link.sight, Timestamp::now()),
                &mut self.recent,
            ))
        })
    }

    async fn step(&mut self) -> Result<Option<End>, Failure> {
        let (context, goal) = (self.context, self.goal);
        context.signals.check()?;
        let doubt = match context.standing() {
            Standing::Lost => return Err(Lock::loss()),
            Standing::InDoubt => Some("the Lease to be renewed".to_owned()),
            Standing::Held => context
                .mirror
                .trouble()
                .map(|why| format!("the API server ({why})")),
        };
        let changes = context.mirror.changes();
        let decision = match doubt {
            Some(why) => {
                let limit = context
                    .plan
                    .spec
                    .timeouts
                    .confirm
                    .max(Duration::from_mins(2));
                Some(Decision::wait(
                    self.phase.unwrap_or(Phase::Inspect),
                    Wait::new(Clock::Trouble, limit, why),
                ))
            }
            None => self.with_view(|view, recent| {
                recent.observe(view);
                engine::decide(goal, &context.plan, view, recent)
            }),
        };
        self.recent.current = false;
        let Some(Decision {
            phase,
            actions,
            then,
        }) = decision
        else {
            return Ok(Some(End::Stop(vec![self.gone()])));
        };
        // The node is inspected again around each `prepare` step, which is no news.
        let phase = if phase == Phase::Inspect && self.phase == Some(Phase::Prepare) {
            Phase::Prepare
        } else {
            phase
        };
        if self.phase.is_none() && matches!(phase, Phase::Prepare | Phase::Cordon) {
            context
                .events
                .emit(Some(&self.node.name), Happening::Entered(Phase::Inspect));
        }
        if self.phase.replace(phase) != Some(phase) {
            context
                .events
                .emit(Some(&self.node.name), Happening::Entered(phase));
            self.idle_looks = 0;
        }
        let wait = if let Then::Wait(wait) = &then {
            Some(wait)
        } else {
            None
        };
        let used = self.clocks.switch(wait.map(|wait| wait.clock));
        let overall = self
            .deadline
            .filter(|&(deadline, _)| Instant::now() >= deadline && phase < Phase::Release)
            .map(|(_, limit)| limit);
        let expired = wait.and_then(|wait| {
            if used >= wait.limit {
                Some(wait.limit)
            } else {
                overall.filter(|_| wait.clock != Clock::Evidence)
            }
        });
        let acted = !actions.is_empty();
        // Anchors and mends are still worth doing when time is up.
        let evicts = |action: &Action| {
            matches!(
                action,
                Action::Evict(_)
                    | Action::Create(OwnPod {
                        role: Role::Interlock,
                        ..
                    })
            )
        };
        for action in actions
            .into_iter()
            .filter(|action| expired.is_none() || !evicts(action))
        {
            match self.attempt(action).await? {
                Attempt::Succeeded => {}
                Attempt::DecideAgain => return Ok(None),
                Attempt::Ended(findings) => return Ok(Some(End::Stop(findings))),
            }
        }
        match (then, expired) {
            (Then::Again, _) => {}
            (Then::Done(state, notes), _) => {
                self.notes.extend(notes);
                return Ok(Some(End::Done(state)));
            }
            (Then::Stop(findings), _) => return Ok(Some(End::Stop(findings))),
            (Then::Wait(wait), Some(limit)) => return self.give_up(*wait, limit).await,
            (Then::Wait(wait), None) => {
                // An old look beside a newer API makes for odd reasons, and the next look is near.
                let is_outdated = matches!(wait.clock, Clock::Unmount)
                    && wait.watch_host
                    && !self.link.has_just_looked();
                let is_hiccup = wait.clock == Clock::Trouble && used < Duration::from_millis(500);
                if !wait.reason.is_empty() && !is_outdated && !is_hiccup {
                    context
                        .events
                        .emit(Some(&self.node.name), Happening::Waiting(wait.reason));
                }
                if !acted {
                    self.pause(wait.watch_host, changes).await?;
                }
            }
        }
        Ok(None)
    }

    async fn attempt(&mut self, action: Action) -> Result<Attempt, Failure> {
        let kind = discriminant(&action);
        if !matches!(action, Action::Look | Action::Recheck) {
            self.idle_looks = 0;
        }
        let (why, pause) = match self.act(action).await {
            Ok(()) => {
                self.failing.retain(|(failing, _)| *failing != kind);
                return Ok(Attempt::Succeeded);
            }
            Err(Setback::Halt(failure)) => return Err(failure),
            Err(Setback::Stop(findings)) => return Ok(Attempt::Ended(findings)),
            Err(Setback::Outdated) => (None, Duration::from_millis(20)),
            Err(Setback::Trouble(why)) => (Some(why), Duration::from_secs(1)),
        };
        let since = self
            .failing
            .iter()
            .find(|(failing, _)| *failing == kind)
            .map(|&(_, since)| since);
        let limit = self
            .context
            .plan
            .spec
            .timeouts
            .unmount
            .max(Duration::from_secs(20));
        match since {
            None => self.failing.push((kind, Instant::now())),
            Some(since) if since.elapsed() >= limit => {
                let why = why.unwrap_or("what it was decided on keeps changing".into());
                return Ok(Attempt::Ended(vec![timed_out(
                    limit,
                    &format!("an action to succeed: {why}"),
                )]));
            }
            Some(_) => {}
        }
        if let Some(why) = why {
            self.context
                .events
                .emit(Some(&self.node.name), Happening::Waiting(why));
        }
        self.context.signals.unless_stopped(sleep(pause)).await?;
        Ok(Attempt::DecideAgain)
    }

    /// Waits for the API to change or, if the host matters, until it is time to look at it again.
    async fn pause(&mut self, watch_host: bool, changes: u64) -> Result<(), Failure> {
        let blind = self.link.sight.host().is_none();
        // A host that is slow to read is a busy one, and is asked less often.
        let interval = Duration::from_millis(if blind {
            500
        } else {
            (50 + 50 * u64::from(self.idle_looks)).min(700)
        });
        let interval = interval.max((self.link.look_took * 2).min(Duration::from_secs(1)));
        let since_look = self.link.looked.map_or(SignedDuration::MAX, |looked| {
            Timestamp::now().duration_since(looked)
        });
        let until_look = interval.saturating_sub(since_look.unsigned_abs());
        if watch_host && until_look.is_zero() {
            self.idle_looks += 1;
            return self.look().await;
        }
        let woken = async {
            let _ = timeout(
                if watch_host {
                    until_look
                } else {
                    Duration::from_millis(500)
                },
                self.context.mirror.changed_since(changes),
            )
            .await;
            // Changes come in bursts, and on a large cluster without end.
            sleep(Duration::from_millis(10)).await;
        };
        self.context.signals.unless_stopped(woken).await
    }

    async fn give_up(&mut self, wait: Wait, limit: Duration) -> Result<Option<End>, Failure> {
        let mut findings = wait.findings;
        if let Some(action) = wait.finally {
            match self.attempt(action).await? {
                Attempt::Succeeded => {}
                Attempt::DecideAgain => return Ok(None),
                Attempt::Ended(more) => findings.extend(more),
            }
        }
        if wait.clock != Clock::Inspect {
            findings.push(timed_out(
                limit,
                if wait.reason.is_empty() {
                    "the node to hold still"
                } else {
                    &wait.reason
                },
            ));
        }
        Ok(Some(End::Stop(findings)))
    }

    fn gone(&self) -> Finding {
        let what = if self.context.mirror.node(&self.node.name).is_some() {
            "deleted and made anew"
        } else {
            "deleted"
        };
        Finding::new(
            Rule::NodeGone,
            format!("the Node was {what} during its turn, and with it the cordon and the record"),
        )
        .about(self.node.object())
        .remedy(
            "If the machine is still there, check it with unmoor scan. Then run the command again.",
        )
    }
}

fn timed_out(limit: Duration, reason: &str) -> Finding {
    let limit = SignedDuration::try_from(limit).unwrap_or(SignedDuration::MAX);
    Finding::new(Rule::TimedOut, format!("waited {limit:#} for: {reason}")).remedy(
        "Remove the cause or allow more time, and run the command again. Or give the node back with unmoor release.",
    )
}
