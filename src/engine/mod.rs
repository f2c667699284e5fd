//! Decides what to do next. No I/O, no clock, and no memory but the record.

pub mod rollout;
