//! A plan as its file has it, with the header that says what it is.

use schemars::JsonSchema;
use serde::Deserialize;

use super::schema::{Metadata, Spec};
use crate::formats::API_VERSION;

pub(super) const KIND: &str = "UpgradePlan";

/// One change to the kubelets of some nodes.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[schemars(title = KIND, extend("required" = ["apiVersion", "kind", "metadata", "spec"]))]
pub(super) struct Document {
    #[schemars(extend("const" = API_VERSION))]
    pub api_version: String,
    #[schemars(extend("const" = KIND))]
    pub kind: String,
    pub metadata: Metadata,
    pub spec: Spec,
}
