//! From what was observed to findings and their remedies. No I/O and no clock.

pub mod budgets;
pub mod certificates;
pub mod change;
pub mod damage;
pub mod earlier_runs;
pub mod etcd;
pub mod fencing;
pub mod fixes;
pub mod fleet;
pub mod forecast;
pub mod gates;
pub mod health;
pub mod hooks;
pub mod inspect;
pub mod installer;
pub mod losses;
pub mod markers;
pub mod missing_steps;
pub mod pods;
pub mod repair;
pub mod room;
pub mod route;
pub mod settle;
pub mod shortage;
pub mod surge;
pub mod target;
#[cfg(test)]
mod tests;
pub mod unclean;
pub mod verdicts;
pub mod waivers;
