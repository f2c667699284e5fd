//! Observes, decides and acts.

pub mod gates;
mod http;
pub mod webhook;
