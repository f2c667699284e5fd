//! The permissions that each kind of work needs.
