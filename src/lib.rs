//! The internals of the `unmoor` command. There is no public Rust API: anything here may change in any release.
//!
//! `model`, `upstream`, `plan`, `rules` and `engine` are pure, and each imports only those before it.
#![doc(hidden)]

pub mod cli;
pub mod cluster;
pub mod engine;
pub mod fate;
pub mod host;
pub mod model;
pub mod output;
pub mod plan;
pub mod rules;
pub mod runner;
pub mod safety;
#[cfg(test)]
mod testing;
pub mod upstream;
pub mod view;
