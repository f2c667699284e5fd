//! Sorts a run's events by node.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::model::event::{Event, Evidence, Happening};
use crate::model::report::{NodeReport, Report};
use crate::output::style;

/// What is known of one node's turn.
pub struct Turn<'a> {
    pub name: &'a str,
    pub report: Option<&'a NodeReport>,
    pub events: Vec<&'a Event>,
}

impl Turn<'_> {
    pub fn ending(&self) -> Option<(bool, &str)> {
        self.events
            .iter()
            .rev()
            .find_map(|event| match &event.happening {
                Happening::Ended { success, message } => Some((*success, message.as_str())),
                _ => None,
            })
    }

    pub fn is_stopped(&self) -> bool {
        self.ending()
            .map_or(self.report.is_some_and(|node| node.held), |(success, _)| {
                !success
            })
    }

    pub fn proofs(&self) -> impl Iterator<Item = (Timestamp, &Evidence)> {
        self.events
            .iter()
            .filter_map(|event| match &event.happening {
                Happening::Proved(evidence) => Some((event.time, evidence)),
                _ => None,
            })
    }
}

/// Nodes in the order in which they started, then those that never did.
pub fn turns<'a>(report: &'a Report, events: &'a [Event]) -> Vec<Turn<'a>> {
    let mut positions: BTreeMap<&str, usize> = BTreeMap::new();
    let mut turns = Vec::new();
    let started = events.iter().filter_map(|event| event.node.as_deref());
    for name in started.chain(report.nodes.iter().map(|node| node.name.as_str())) {
        if *positions.entry(name).or_insert(turns.len()) == turns.len() {
            turns.push(Turn {
                name,
                report: None,
                events: Vec::new(),
            });
        }
    }
    for node in &report.nodes {
        turns[positions[node.name.as_str()]].report = Some(node);
    }
    for event in events {
        if let Some(node) = event.node.as_deref() {
            turns[positions[node]].events.push(event);
        }
    }
    turns
}

pub fn clock(time: Timestamp) -> String {
    time.strftime("%H:%M:%S").to_string()
}

pub fn between(start: Timestamp, end: Timestamp) -> String {
    style::duration(end.duration_since(start).try_into().unwrap_or_default())
}
