//! Reaches a node's host, runs the three scripts there, and parses what they print.

pub mod collect;
pub mod frame;
pub mod mend;
pub mod mountinfo;
pub mod session;
pub mod steps;
pub mod survey;
pub mod transport;

/// The scripts that unmoor sends to a node, by name.
pub const SCRIPTS: [(&str, &str); 3] = [
    ("collect.sh", COLLECT),
    ("step.sh", STEP),
    ("mend.sh", MEND),
];

const COLLECT: &str = include_str!("scripts/collect.sh");
const STEP: &str = include_str!("scripts/step.sh");
const MEND: &str = include_str!("scripts/mend.sh");

/// Why a host gave no usable answer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct HostError(pub String);

impl HostError {
    fn garbled(what: &str) -> Self {
        Self(format!("the host's {what} cannot be read"))
    }
}
