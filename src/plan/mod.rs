//! The plan: its schema, loading and validation. The only user of YAML.

mod schema;

pub use schema::*;
