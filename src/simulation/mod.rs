//! The real runner against a cluster that exists only in memory.
