//! The phases of a turn, as progress lines and reports name them.
//!
//! They are finer than states. `NodeState::showing` moves a state along with its turn's phase.

use std::fmt;

/// In the order of a turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Inspect,
    Prepare,
    Cordon,
    Evict,
    Verify,
    Upgrade,
    Confirm,
    Release,
    Settle,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Inspect => "inspect",
            Self::Prepare => "prepare",
            Self::Cordon => "cordon",
            Self::Evict => "evict",
            Self::Verify => "verify",
            Self::Upgrade => "upgrade",
            Self::Confirm => "confirm",
            Self::Release => "release",
            Self::Settle => "settle",
        })
    }
}
