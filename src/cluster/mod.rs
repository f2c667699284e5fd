//! Observes and acts through the API server. The only user of kube.

pub mod permissions;
