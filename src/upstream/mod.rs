//! Facts about Kubernetes, as tables.
