//! Carries out the engine's actions.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use tokio::time::sleep;

use super::preflight;
use super::turn::Turn;
use crate::cluster::lease::Standing;
use crate::cluster::nodes::{self, Mark};
use crate::cluster::pods::{self, Evicted};
use crate::cluster::{ApiError, access, host_pod};
use crate::engine::{Action, Eviction, OwnPod, PodRef, Refusal};
use crate::host::{HostError, mend};
use crate::model::event::Happening;
use crate::model::finding::Finding;
use crate::model::journal::{Stage, WATCHDOG};
use crate::model::mend::Mend;
use crate::model::pod::Role;
use crate::model::record::Record;
use crate::model::report::Failure;
use crate::model::rule::{Rule, Severity};
use crate::safety::Clean;

const EVICTIONS_AT_ONCE: usize = 16;
/// How long after its evidence was gathered a proof may start a step.
const PROOF_LIFETIME: Duration = Duration::from_secs(5);
/// A budget that seems open and still refuses is asked again after this long.
const BUDGET_PATIENCE: Duration = Duration::from_secs(30);

/// Why an action did not succeed.
pub(super) enum Setback {
    /// The world has moved on; decide again.
    Outdated,
    /// It may succeed later.
    Trouble(String),
    Stop(Vec<Finding>),
    Halt(Failure),
}

impl From<ApiError> for Setback {
    fn from(error: ApiError) -> Self {
        match error.code() {
            Some(404 | 409) => Self::Outdated,
            Some(403) if error.to_string().contains("cannot") => Self::Stop(vec![
                Finding::new(Rule::MissingPermission, error.to_string()).remedy(access::REMEDY),
            ]),
            _ => Self::Trouble(format!("the API server: {error}")),
        }
    }
}

impl From<HostError> for Setback {
    fn from(error: HostError) -> Self {
        Self::Trouble(error.0)
    }
}

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Self {
        Self::Halt(failure)
    }
}

impl Turn<'_> {
    pub(super) async fn act(&mut self, action: Action) -> Result<(), Setback> {
        let context = self.context;
        if context.standing() != Standing::Held {
            return Err(Setback::Outdated);
        }
        match action {
            Action::Look => self.look().await?,
            Action::Recheck => self.recheck().await?,
            Action::Hold(record) => {
                self.write(&record, Mark::Hold).await?;
                self.did(if record.cordoned {
                    "cordoned"
                } else {
                    "held; it was cordoned already"
                });
                self.announce(
                    "UnmoorHeld",
                    "unmoor holds the node and is draining it".into(),
                    false,
                );
            }
            Action::Write(record) => self.write(&record, Mark::RecordOnly).await?,
            Action::Uncordon(record) => {
                self.write(&record, Mark::Uncordon).await?;
                self.did("uncordoned");
            }
            Action::Forget(record) => self.forget(&record).await?,
            Action::Create(own) => self.create(&own).await?,
            Action::Remove(pod) => self.delete(&pod, false, "removed").await?,
            Action::Wake(pod) => self.delete(&pod, true, "woke the held").await?,
            Action::ForceDelete(pod) => {
                self.delete(&pod, false, "force-deleted").await?;
                self.notes.push(
                    Finding::new(Rule::Mended, format!("force-deleted {}", pod.object))
                        .about(pod.object),
                );
            }
            Action::Evict(queues) => self.evict(queues).await?,
            Action::Mend(mends) => self.mend(&mends).await?,
            Action::Tidy(mends) => {
                for one in mends.chunks(1) {
                    if let Err(error) = self.mend(one).await {
                        self.notes.push(
                            Finding::new(
                                Rule::OrphanedMount,
                                format!("a leftover directory stays: {error}"),
                            )
                            .graded(Severity::Note)
                            .at(one[0].path()),
                        );
                    }
                }
            }
            Action::Start { visit, stage, step } => {
                self.start_step(visit, stage, &step, None).await?
            }
            Action::Arm { visit, uncounted } => {
                let (spec, environment) = (&context.plan.spec, self.environment("rollback"));
                let steps = &spec.steps_for(&self.node).rollback;
                self.visit(visit)
                    .await?
                    .arm_rollback(steps, &spec.rollback, &environment, &uncounted)
                    .await?;
            }
            Action::Upgrade { visit, step, proof } => {
                if self
                    .proved
                    .is_none_or(|proved| proved.elapsed() > PROOF_LIFETIME)
                {
                    return Err(Setback::Outdated);
                }
                self.report_proof(&proof);
                self.start_step(visit, Stage::Upgrade, &step, Some(&proof))
                    .await?;
            }
            Action::Retire { visit, entries } => {
                self.visit(visit).await?.retire(&entries).await?;
                if entries != [WATCHDOG] {
                    self.recent.retry = false;
                    self.did(format!("set aside {} to run again", entries.join(", ")));
                }
            }
            Action::Close { visit, how } => self.visit(visit).await?.close(how).await?,
            Action::Announce(proof) => self.report_proof(&proof),
        }
        Ok(())
    }

    fn report_proof(&mut self, proof: &Clean) {
        self.context.events.emit(
            Some(&self.node.name),
            Happening::Proved(proof.evidence().clone()),
        );
        let warnings = self.with_view(|view, _| crate::rules::unclean::warnings(view));
        self.notes.extend(warnings.into_iter().flatten());
    }

    pub(super) fn did(&self, what: impl Into<String>) {
        self.context.did(&self.node.name, what);
    }

    /// The Event is sent beside the work, and waited for when the turn ends.
    pub(super) fn announce(&mut self, reason: &'static str, message: String, is_warning: bool) {
        let (api, node) = (self.context.api.clone(), self.node.name.clone());
        self.announcements.spawn_local(async move {
            nodes::announce(&api, &node, reason, &message, is_warning).await
        });
    }

    pub(super) async fn look(&mut self) -> Result<(), Failure> {
        self.context
            .signals
            .unless_stopped(self.link.look(self.context))
            .await
    }

    /// The host first: whatever the API server then confirms was true while the host was read, or is newer.
    async fn recheck(&mut self) -> Result<(), Setback> {
        let mirror = &self.context.mirror;
        if !self.link.has_just_looked() {
            self.look().await?;
        }
        let looked = Instant::now();
        if mirror.is_current(&self.node.name).await? && mirror.trouble().is_none() {
            (self.recent.current, self.proved, self.mismatches) = (true, Some(looked), 0);
            return Ok(());
        }
        self.mismatches += 1;
        if self.mismatches.is_multiple_of(10) {
            mirror.distrust();
        }
        sleep(Duration::from_millis(50)).await;
        Ok(())
    }

    /// `self.node` is the Node that the decision was made on, so the write fails if it has changed since.
    pub(super) async fn write(&mut self, record: &Record, mark: Mark) -> Result<(), Setback> {
        let (mirror, node) = (&self.context.mirror, &self.node);
        let written = nodes::write(&self.context.api, node, record, mark).await;
        if written.as_ref().map_or_else(
            |error| matches!(error.code(), Some(404 | 409)),
            |&changed| changed,
        ) {
            mirror
                .shows(|cluster| {
                    cluster
                        .nodes
                        .get(&node.name)
                        .is_none_or(|now| now.resource_version != node.resource_version)
                })
                .await;
        }
        written?;
        self.node = mirror
            .node(&node.name)
            .filter(|now| now.uid == node.uid)
            .ok_or(Setback::Outdated)?;
        Ok(())
    }

    async fn forget(&mut self, record: &Record) -> Result<(), Setback> {
        self.close_link().await;
        self.write(record, Mark::Forget).await?;
        self.announce(
            "UnmoorReleased",
            "unmoor has released the node".into(),
            false,
        );
        Ok(())
    }

    /// Also removes the host pod of a run that was killed, which may have reached the host another way than this one.
    pub(super) async fn close_link(&mut self) {
        let context = self.context;
        self.link.close(context).await;
        if !self.link.has_used_a_pod() {
            host_pod::remove_left(&context.api, &context.mirror, &self.node).await;
        }
    }

    async fn create(&mut self, own: &OwnPod) -> Result<(), Setback> {
        let context = self.context;
        let settings = &context.plan.spec.host.pod;
        // One that the kubelet keeps rejecting must not become a flood.
        if self.created.replace(own.role) == Some(own.role) && own.role == Role::Fence {
            self.fences_in_a_row += 1;
            sleep(Duration::from_millis(100) * self.fences_in_a_row.saturating_sub(3).min(30))
                .await;
        }
        if own.role != Role::Anchor
            && let Err(why) = pods::dry_run(&context.api, own, &self.node, settings).await?
        {
            return Err(Setback::Stop(vec![preflight::fence_refused(context, &why)]));
        }
        let pod = pods::create(&context.api, own, &self.node, settings).await?;
        context
            .mirror
            .shows(|cluster| cluster.pods.get(&pod.node, &pod.uid).is_some())
            .await;
        self.did(match own.role {
            Role::Anchor => format!(
                "anchored pv/{} with {}",
                own.covers.join(", "),
                pod.object()
            ),
            Role::Interlock => format!(
                "holding replacements everywhere until pv/{} is let go",
                own.covers.join(", ")
            ),
            _ => format!("fenced with {}", pod.object()),
        });
        Ok(())
    }

    async fn delete(&mut self, pod: &PodRef, unchanged: bool, verb: &str) -> Result<(), Setback> {
        let context = self.context;
        if pods::delete_now(&context.api, pod, unchanged).await? {
            self.did(format!("{verb} {}", pod.object));
        }
        if !unchanged {
            context
                .mirror
                .shows(|cluster| cluster.pods.get(&self.node.name, &pod.uid).is_none())
                .await;
        }
        Ok(())
    }

    async fn evict(&mut self, queues: Vec<Vec<Eviction>>) -> Result<(), Setback> {
        let (context, name) = (self.context, self.node.name.as_str());
        let (server, grace) = (
            context.mirror.read(|cluster| cluster.server),
            context.plan.spec.drain.grace_period_seconds,
        );
        let drain_queue = async |queue: Vec<Eviction>| {
            let mut answers = Vec::new();
            for eviction in queue {
                if context.standing() != Standing::Held || context.signals.check().is_err() {
                    break;
                }
                let answer = pods::evict(&context.api, &eviction.pod, server, grace).await;
                if answer == Evicted::Accepted {
                    context.did(name, format!("evicted {}", eviction.pod.object));
                }
                answers.push((eviction, answer));
            }
            answers
        };
        let answers: Vec<Vec<(Eviction, Evicted)>> = stream::iter(queues)
            .map(drain_queue)
            .buffer_unordered(EVICTIONS_AT_ONCE)
            .collect()
            .await;
        let (mut going, mut refused) = (Vec::new(), Vec::new());
        for (Eviction { pod, circumstances }, answer) in answers.into_iter().flatten() {
            let refusal = |by_budget_in, after, message| Refusal {
                by_budget_in,
                retry_at: Timestamp::now() + after,
                message,
            };
            match answer {
                Evicted::Accepted | Evicted::Gone => going.push(pod.uid),
                Evicted::ByBudget(message) => drop(self.recent.refusals.insert(
                    pod.uid,
                    refusal(Some(circumstances), BUDGET_PATIENCE, message),
                )),
                Evicted::Later(message, after) => drop(
                    self.recent
                        .refusals
                        .insert(pod.uid, refusal(None, after, message)),
                ),
                Evicted::Never(message) => {
                    let finding = Finding::new(
                        Rule::EvictionRefused,
                        format!("{} cannot be evicted: {message}", pod.object),
                    );
                    refused.push(
                        finding
                            .about(pod.object)
                            .remedy("Remove the cause, and run the command again."),
                    );
                }
            }
        }
        context
            .mirror
            .shows(|cluster| {
                going.iter().all(|uid| {
                    cluster
                        .pods
                        .get(name, uid)
                        .is_none_or(|pod| pod.is_terminating())
                })
            })
            .await;
        if refused.is_empty() {
            Ok(())
        } else {
            Err(Setback::Stop(refused))
        }
    }

    async fn mend(&mut self, mends: &[Mend]) -> Result<(), HostError> {
        let enter = self.link.enter;
        self.link.looked = None;
        mend::mend(self.link.session(self.context).await?, mends, enter).await?;
        for mend in mends {
            self.did(format!("mended: {}", mend.describe()));
            self.notes
                .push(Finding::new(Rule::Mended, mend.describe()).at(mend.path()));
        }
        Ok(())
    }
}
