//! From what was observed to findings. No I/O and no clock.

pub mod change;
pub mod clean;
pub mod damage;
pub mod fence;
pub mod fleet;
pub mod holders;
mod identity;
pub mod inspect;
pub mod inventory;
pub mod mends;
pub mod pods;
pub mod providers;
pub mod room;
pub mod scene;
pub mod target;
#[cfg(test)]
mod tests;
pub mod volumes;
pub mod waivers;
