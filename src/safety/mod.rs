//! The promise, and nothing else:
//!
//! **unmoor starts a step that changes a kubelet only when the node itself shows, at that moment, no counted volume
//! mounted in any mount namespace, mapped or attached, and no pod still terminating. Missing evidence is never
//! "clean".**
//!
//! Read in this order:
//!
//! 1. `identity`: the host that answered is the Node's.
//! 2. `census`: which of its mounts are counted volumes.
//! 3. `fence`: what keeps volumes from coming back.
//! 4. `clauses`: one check for each clause of the promise.
//! 5. `proof`: [`Clean`], which only those checks can make.
//! 6. `launch`: the only way to start a step, which for an `upgrade` step takes a [`Clean`].
//! 7. `guard.sh`: the node's own last check, just before such a step.
//! 8. `confirm`: when the new kubelet is known to run, so that workloads may return.
//!
//! No finding, remedy or waiver is made here: `rules` explains what these checks find.
//!
//! The one exception is a `rollback` step. The node starts it by itself, on the guard alone.
//!
//! The checks trust three things from elsewhere: `upstream::paths::locate` to know a volume's path, `engine::begin` to
//! record the volumes' disks, and the executor's `recheck` to make a [`Moment`].

mod census;
mod clauses;
pub mod confirm;
pub mod fence;
mod identity;
mod launch;
mod proof;
#[cfg(test)]
mod tests;

pub use census::{Census, Stray};
pub use clauses::{Breach, breaches_in_api};
pub use launch::{Launch, Permit};
pub use proof::{Clean, Moment, prove};

/// Shell functions that `step.sh` calls before it claims a guarded step.
pub const GUARD_SCRIPT: &str = include_str!("guard.sh");
