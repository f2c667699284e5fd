//! Sends evictions, and remembers which were refused and until when.

use std::time::Duration;

use futures::{StreamExt, stream};

use super::Executor;
use crate::engine::{Eviction, Refusal};
use crate::model::finding::Finding;
use crate::model::rule::Rule;
use crate::ports::EvictionAnswer;
use crate::runner::action_error::ActionError;
use crate::runner::lock::LockState;

const EVICTIONS_AT_ONCE: usize = 16;
/// A budget that seems open and still refuses is asked again after this long.
const BUDGET_PATIENCE: Duration = Duration::from_secs(30);

impl Executor<'_> {
    pub(super) async fn evict(&mut self, queues: Vec<Vec<Eviction>>) -> Result<(), ActionError> {
        let queues = stream::iter(queues).map(|queue| self.evict_in_turn(queue));
        let answers: Vec<Vec<_>> = queues.buffer_unordered(EVICTIONS_AT_ONCE).collect().await;
        let (mut going, mut refused) = (Vec::new(), Vec::new());
        for (Eviction { pod, circumstances }, answer) in answers.into_iter().flatten() {
            let (by_budget_in, patience, message) = match answer {
                EvictionAnswer::ByBudget(message) => {
                    (Some(circumstances), BUDGET_PATIENCE, message)
                }
                EvictionAnswer::Later(message, after) => (None, after, message),
                EvictionAnswer::Accepted | EvictionAnswer::Gone => {
                    going.push(pod.uid);
                    continue;
                }
                EvictionAnswer::Never(message) => {
                    let finding = Finding::new(
                        Rule::EvictionRefused,
                        format!("{} cannot be evicted: {message}", pod.object),
                    );
                    refused.push(
                        finding
                            .about(pod.object)
                            .remedy("Remove the cause, and run the command again."),
                    );
                    continue;
                }
            };
            let retry_at = self.context.now() + patience;
            self.memory.refusals.insert(
                pod.uid,
                Refusal {
                    by_budget_in,
                    retry_at,
                    message,
                },
            );
        }
        let (cache, name) = (self.context.cache(), &self.node.name);
        cache
            .catch_up(|cluster| {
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
            Err(ActionError::Stop(refused))
        }
    }

    async fn evict_in_turn(&self, queue: Vec<Eviction>) -> Vec<(Eviction, EvictionAnswer)> {
        let context = self.context;
        let mut answers = Vec::new();
        for eviction in queue {
            if context.lock_state() != LockState::Valid || context.signals.check().is_err() {
                break;
            }
            let answer = context
                .api
                .evict(&eviction.pod, context.plan.spec.drain.grace_period_seconds)
                .await;
            if answer == EvictionAnswer::Accepted {
                self.did(format!("evicted {}", eviction.pod.object));
            }
            answers.push((eviction, answer));
        }
        answers
    }
}
