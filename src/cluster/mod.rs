//! Observes and acts through the API server. The only user of kube.

pub mod access;
mod api;
mod client;
mod connect;
mod feed;
pub mod host_pod;
pub mod lease;
mod manifests;
mod mirror;
pub mod nodes;
pub mod permissions;
pub mod pods;
mod wire;

pub use api::{Api, ApiError};
pub use connect::{Connection, connect};
pub use mirror::{Mirror, Scope};
