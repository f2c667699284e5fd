//! What is done before leaving a node unfinished.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::turn::Turn;
use crate::cluster::lease::Standing;
use crate::cluster::nodes::Mark;
use crate::cluster::pods;
use crate::engine::{self, Action, Goal, PodRef};
use crate::model::finding::Finding;
use crate::model::pod::Role;
use crate::model::record::{Phase, Record};
use crate::model::rule::Rule;

/// How long a stop waits for volumes that are unmounting by themselves before it anchors them.
const PARTING_PATIENCE: Duration = Duration::from_secs(8);

impl Turn<'_> {
    /// Anchors what is stuck, and notes why for `status`.
    pub(super) async fn part(&mut self, why: &str) {
        let context = self.context;
        if context.standing() != Standing::Held {
            return;
        }
        if self.with_view(|_, _| ()).is_none() {
            return self.remove_orphaned_pods().await;
        }
        let ours = |record: &Record| {
            record.run.is_some() == (self.goal == Goal::Apply)
                && engine::foreign_hold(self.goal, &context.plan, &self.node).is_none()
        };
        let Some(record) = self.node.record().ok().flatten().filter(ours) else {
            return;
        };
        let began = Instant::now();
        while record.phase <= Phase::Verify && self.link.inspected {
            self.link.look(context).await;
            let Some(parting) = self.with_view(|view, _| engine::parting(view)) else {
                return;
            };
            if parting.in_flight && began.elapsed() < PARTING_PATIENCE {
                sleep(Duration::from_millis(300)).await;
                continue;
            }
            let mut exposed: Vec<String> =
                parting.exposed.iter().map(ToString::to_string).collect();
            exposed.extend(
                self.link
                    .sight
                    .host()
                    .is_none()
                    .then(|| "any volume that is still unmounting".into()),
            );
            for action in parting.actions {
                let anchored = if let Action::Create(anchor) = &action {
                    anchor.covers.clone()
                } else {
                    Vec::new()
                };
                if self.act(action).await.is_err() {
                    exposed.extend(anchored.iter().map(|volume| format!("pv/{volume}")));
                }
            }
            self.notes.extend(exposed.into_iter().map(|volume| {
                Finding::new(
                    Rule::ForceDetachRisk,
                    format!(
                        "{volume} could not be anchored, and may be detached while it is mounted"
                    ),
                )
                .remedy(
                    "Within six minutes, end whatever holds the mount and run the command again.",
                )
            }));
            break;
        }
        if self.with_view(|_, _| ()).is_some()
            && let Ok(Some(record)) = self.node.record()
        {
            let _ = self
                .write(
                    &Record {
                        stopped: Some(format!("{why:.500}")),
                        ..record
                    },
                    Mark::RecordOnly,
                )
                .await;
        }
        self.announce(
            "UnmoorStopped",
            format!("unmoor has stopped and still holds the node: {why}"),
            true,
        );
    }

    /// The garbage collector would get to them too, but a new Node of this name must not wait for that.
    async fn remove_orphaned_pods(&self) {
        let context = self.context;
        let orphans: Vec<PodRef> = context.mirror.read(|cluster| {
            let ours = cluster
                .pods_on(&self.node.name)
                .filter(|pod| pod.role().is_some_and(|role| role != Role::Anchor));
            ours.filter(|pod| {
                pod.owner
                    .as_ref()
                    .is_some_and(|owner| owner.uid == self.node.uid)
            })
            .map(PodRef::from)
            .collect()
        });
        for pod in orphans {
            let _ = pods::delete_now(&context.api, &pod, false).await;
        }
    }
}
