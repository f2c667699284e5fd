//! Which nodes start next.
