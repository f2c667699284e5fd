//! JSON Schemas of the values that a type alone does not describe.

use schemars::{Schema, SchemaGenerator};

use crate::model::rule::Rule;

pub(super) fn waivable_rule(_: &mut SchemaGenerator) -> Schema {
    let names: Vec<&str> = Rule::ALL
        .iter()
        .filter(|rule| rule.is_waivable())
        .map(|rule| rule.name())
        .collect();
    schemars::json_schema!({"type": "string", "enum": names})
}

pub(super) fn count_or_percent(_: &mut SchemaGenerator) -> Schema {
    schemars::json_schema!({"type": ["integer", "string"], "minimum": 1, "pattern": "^[0-9]+ ?%?$"})
}
