//! Observes, decides and acts.

pub mod gates;
pub mod webhook;
