//! What draining some nodes would cost each workload, by the decision that the drain itself will ask for. It assumes
//! that replacements start.

use std::collections::{HashMap, HashSet};

use super::budgets::{self, Opener};
use super::{losses, shortage, surge};
use crate::fate;
use crate::fate::room::{Moves, Search};
use crate::model::forecast::{Forecast, Impact};
use crate::model::node::{Node, Resources};
use crate::model::pod::Pod;
use crate::safety::eviction::{Finish, Going, Hold, Key, Loss, Tally, Verdict, Workloads};

const CROWDED: &str = "the node's other pods may take the room that it needs";

type Cost = (Impact, String);

/// Worst first. `leaving` has the pods that each node's drain evicts.
pub fn of<'a>(workloads: &Workloads<'a>, leaving: &[Vec<&'a Pod>]) -> Vec<Forecast> {
    // With how many of its pods stay up.
    let mut worst: HashMap<&str, (Forecast, usize)> = HashMap::new();
    for pods in leaving {
        let mut drain = Drain::of(workloads, pods);
        for &pod in pods.iter().filter(|pod| pod.is_live()) {
            let owner = workloads.cluster.top_owner(pod);
            let key = owner.map_or(&pod.uid, |owner| &owner.uid).as_str();
            let outlook = drain.outlook(pod);
            let rank = outlook.rank();
            if worst
                .get(key)
                .is_none_or(|(known, floor)| rank < (known.impact, *floor))
            {
                let forecast = Forecast {
                    impact: rank.0,
                    workload: owner
                        .map_or_else(|| pod.object(), |owner| owner.object(&pod.namespace)),
                    node: pod.node.clone(),
                    reason: outlook.describe(workloads, pod),
                };
                worst.insert(key, (forecast, rank.1));
            }
        }
    }
    let mut forecasts: Vec<Forecast> = worst.into_values().map(|(forecast, _)| forecast).collect();
    forecasts.sort();
    forecasts
}

enum Outlook {
    Costs(Cost),
    /// This is the usual case, so its text is made only where it is shown.
    StaysUp {
        floor: usize,
        until_node_returns: bool,
    },
}

impl Outlook {
    fn rank(&self) -> (Impact, usize) {
        match self {
            Self::Costs((impact, _)) => (*impact, 0),
            Self::StaysUp {
                floor,
                until_node_returns,
            } => (
                Impact::StaysUp,
                2 * floor + usize::from(!until_node_returns),
            ),
        }
    }

    fn describe<'a>(self, workloads: &Workloads<'a>, pod: &'a Pod) -> String {
        let reason = match self {
            Self::Costs((_, reason)) => reason,
            Self::StaysUp {
                floor,
                until_node_returns,
            } => format!(
                "at least {floor} {} up{}",
                if floor == 1 { "stays" } else { "stay" },
                if until_node_returns {
                    ", with a pod fewer until the node returns"
                } else {
                    ""
                }
            ),
        };
        let Some(tally) = workloads.tally(pod) else {
            return reason;
        };
        let ready = tally.available + tally.unavailable.iter().filter(|other| other.ready).count();
        let budget = workloads.cluster.budgets_of(pod).next();
        let budget = budget.map_or("no budget".into(), |budget| {
            format!("under {}", budget.object())
        });
        format!("{ready} of {} ready, {budget}; {reason}", tally.desired)
    }
}

/// One node's drain.
struct Drain<'w, 'a> {
    workloads: &'w Workloads<'a>,
    /// The UIDs of the pods whose replacements may find no place.
    homeless: HashSet<&'a str>,
    /// How many pods of each workload have found no place.
    stranded: HashMap<Key<'a>, usize>,
}

impl<'w, 'a> Drain<'w, 'a> {
    fn of(workloads: &'w Workloads<'a>, pods: &[&'a Pod]) -> Self {
        let (room, mut moves) = (&workloads.room, Moves::new());
        let moving = pods
            .iter()
            .filter(|pod| pod.is_live() && workloads.tally(pod).is_some());
        let with_places = moving.map(|&pod| (pod, room.places(pod, Search::AFTER_EVICTION)));
        let (placed, unplaced): (Vec<_>, Vec<_>) =
            with_places.partition(|(pod, places)| room.reserve(pod, places, &mut moves));
        // Nothing says which workload gets the last room on a node, so each that wants it may lose.
        let is_at_risk = |(pod, places): &&(&Pod, Vec<&Node>)| {
            let rivals = || {
                unplaced
                    .iter()
                    .filter(|(other, _)| other.owner_uid() != pod.owner_uid())
            };
            let is_contested = |place: &&Node| {
                rivals().any(|(_, wanted)| wanted.iter().any(|node| node.name == place.name))
            };
            pod.requests != Resources::default() && places.iter().all(is_contested)
        };
        let homeless = placed.iter().filter(is_at_risk).chain(&unplaced);
        Self {
            workloads,
            homeless: homeless.map(|(pod, _)| pod.uid.as_str()).collect(),
            stranded: HashMap::new(),
        }
    }

    fn outlook(&mut self, pod: &'a Pod) -> Outlook {
        let workloads = self.workloads;
        let tally = workloads.tally(pod);
        let cost = match (workloads.judge(pod, &Going::default(), false), &tally) {
            (Verdict::Refuse(Loss::Unmanaged), _) => (Impact::Lost, "it has no controller".into()),
            (Verdict::Refuse(loss), _) => (
                Impact::Blocks,
                losses::explain(workloads, pod, &loss).message,
            ),
            (Verdict::Wait(Hold::Unfinished), _) => {
                let or_else = match workloads.finish(pod) {
                    Finish::OrStop => "the run stops",
                    _ => "it is evicted",
                };
                let limit = workloads.work.drain.job_limit().as_secs();
                (Impact::Finishes, format!("within {limit} s, or {or_else}"))
            }
            (Verdict::Wait(Hold::Succeeding), _) => {
                (Impact::Finishes, "its containers have exited".into())
            }
            (Verdict::Wait(Hold::Short), Some(tally)) => {
                (Impact::Waits, shortage::missing(tally, pod))
            }
            (Verdict::Wait(Hold::Replacement | Hold::OtherSurge), _) => surged(),
            (Verdict::Surge, _) if self.finds_place(pod) => surged(),
            (Verdict::Surge, _)
                if workloads.work.drain.insists_on_surge()
                    || budgets::closed(workloads.cluster, pod).is_some() =>
            {
                (
                    Impact::Blocks,
                    "no other node has room for its replacement".into(),
                )
            }
            (Verdict::Surge, _) => (Impact::DownUntilNodeReturns, CROWDED.into()),
            (_, tally) => match (self.under_closed_budget(pod), tally) {
                (Some(cost), _) => cost,
                (None, Some(tally)) => return self.after_eviction(pod, tally),
                (None, None) => standing_alone(pod),
            },
        };
        Outlook::Costs(cost)
    }

    fn finds_place(&self, pod: &Pod) -> bool {
        !self.homeless.contains(pod.uid.as_str())
    }

    fn under_closed_budget(&self, pod: &Pod) -> Option<Cost> {
        let peers = self.workloads.peers();
        let budget = budgets::closed(peers.cluster, pod)?;
        Some(match budgets::opener(peers, budget, pod) {
            Opener::Job => (Impact::Finishes, "its budget keeps it until then".into()),
            Opener::Nobody(_) => (Impact::Blocks, format!("{} never opens", budget.object())),
            Opener::Recovery => (Impact::Waits, budgets::explain(peers, budget, pod).message),
            _ => (
                Impact::UpToOperator,
                budgets::explain(peers, budget, pod).message,
            ),
        })
    }

    fn after_eviction(&mut self, pod: &'a Pod, tally: &Tally<'a>) -> Outlook {
        let workloads = self.workloads;
        let moves = !workloads.shares_a_disk(pod) && self.finds_place(pod);
        let stranded = self.stranded.entry(tally.key).or_default();
        *stranded += usize::from(!moves && pod.ready);
        let ready = tally.available + tally.unavailable.iter().filter(|other| other.ready).count();
        let left = ready.saturating_sub(*stranded);
        let kept = workloads.fewest_kept(pod, tally);
        let mut budgets = budgets::of(workloads.cluster, pod).into_iter();
        let closes_budget = budgets
            .any(|budget| usize::try_from(budget.allowed).is_ok_and(|allowed| *stranded > allowed));
        Outlook::Costs(match (moves, left) {
            (false, _) if closes_budget => (
                Impact::Blocks,
                "its budget needs a pod on another node, and none fits".into(),
            ),
            (false, 0) if workloads.shares_a_disk(pod) => (
                Impact::DownUntilReplaced,
                "its pods share a disk for one node".into(),
            ),
            (false, 0) if workloads.can_move(pod) => (Impact::DownUntilNodeReturns, CROWDED.into()),
            (false, 0) => (Impact::DownUntilNodeReturns, "no other node fits it".into()),
            (false, floor) => {
                return Outlook::StaysUp {
                    floor,
                    until_node_returns: true,
                };
            }
            (true, _) => {
                let elsewhere =
                    ready.saturating_sub(tally.available_on(&pod.node).len().max(pod.ready.into()));
                let floor = if kept == 0 {
                    elsewhere.min(1)
                } else {
                    kept.min(ready)
                };
                match (
                    floor,
                    (floor == 0).then(|| workloads.surge_bar(pod)).flatten(),
                ) {
                    (0, Some(bar)) => (
                        Impact::DownUntilReplaced,
                        format!(
                            "it has no ready pod on another node, and is not surged: {}",
                            surge::describe(bar)
                        ),
                    ),
                    (0, None) if pod.ready => surged(),
                    (0, None) => (Impact::DownUntilReplaced, "it is down already".into()),
                    _ => {
                        return Outlook::StaysUp {
                            floor,
                            until_node_returns: false,
                        };
                    }
                }
            }
        })
    }
}

fn surged() -> Cost {
    (Impact::Surged, "its replacement starts first".into())
}

fn standing_alone(pod: &Pod) -> Cost {
    if pod.owner.is_none() {
        (Impact::Lost, "it has no controller".into())
    } else if fate::runs_to_completion(pod) {
        (Impact::Killed, "it is not waited for".into())
    } else {
        (
            Impact::DownUntilNodeReturns,
            "on each node in its turn".into(),
        )
    }
}
