//! Observes, decides and acts. Everything here runs on one thread.

mod act;
mod clocks;
pub mod fleet;
pub mod gates;
mod http;
pub mod link;
mod operator_step;
mod parting;
pub mod preflight;
pub mod signals;
mod steps;
pub mod survey;
pub mod turn;
pub mod webhook;

use crate::cluster::lease::{Lock, Standing};
use crate::cluster::{Api, Mirror};
use crate::model::event::Happening;
use crate::output::Events;
use crate::plan::Plan;
use signals::Signals;

/// What one command has to work with.
pub struct Context {
    pub api: Api,
    pub mirror: Mirror,
    /// A command that takes no plan has a default one, with its flags applied.
    pub plan: Plan,
    pub events: Events,
    pub signals: Signals,
    /// Only `apply` holds the Lease.
    pub lock: Option<Lock>,
    /// Whether it may change nodes.
    pub acts: bool,
}

impl Context {
    pub fn standing(&self) -> Standing {
        self.lock.as_ref().map_or(Standing::Held, Lock::standing)
    }

    pub fn note_lease_wait(&self, holder: &str) {
        self.events.emit(
            None,
            Happening::Waiting(format!("the Lease of {holder} to lapse")),
        );
    }

    fn did(&self, node: &str, what: impl Into<String>) {
        self.events.emit(Some(node), Happening::Did(what.into()));
    }
}
