//! From what was observed to findings. No I/O and no clock.

pub mod change;
pub mod waivers;
