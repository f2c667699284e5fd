//! The scripts that unmoor sends to a node.

use std::sync::LazyLock;

use crate::safety::GUARD_SCRIPT;

pub const COLLECT: &str = include_str!("scripts/collect.sh");
pub const MEND: &str = include_str!("scripts/mend.sh");
const STEP_ALONE: &str = include_str!("scripts/step.sh");

/// With the guard that it calls.
pub static STEP: LazyLock<String> = LazyLock::new(|| format!("{GUARD_SCRIPT}{STEP_ALONE}"));

/// By name.
pub const ALL: [(&str, &str); 4] = [
    ("collect.sh", COLLECT),
    ("guard.sh", GUARD_SCRIPT),
    ("step.sh", STEP_ALONE),
    ("mend.sh", MEND),
];
