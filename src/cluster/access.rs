//! Asks the API server what these credentials may do, before anything is touched.

use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use serde_json::json;

use super::api::{Api, decode};
use super::permissions::Need;
use crate::model::finding::Finding;
use crate::model::rule::Rule;
use crate::ports::{ApiError, GRANT_REMEDY};

/// The required permissions that are lacking. Listing is not asked about, as it is done first and fails by itself.
pub async fn missing(api: &Api, needs: Vec<Need>) -> Result<Vec<Need>, ApiError> {
    let everything = ResourceAttributes {
        group: Some("*".into()),
        resource: Some("*".into()),
        verb: Some("*".into()),
        ..Default::default()
    };
    if is_allowed(api, everything).await? {
        return Ok(Vec::new());
    }
    let check = async |need: Need| {
        let attributes = ResourceAttributes {
            group: Some(need.group.into()),
            resource: Some(need.resource.into()),
            subresource: Some(need.subresource.into()),
            verb: Some(need.verb.into()),
            namespace: need.namespace.clone(),
            name: need.name.map(String::from),
            ..Default::default()
        };
        Ok::<_, ApiError>((!is_allowed(api, attributes).await?).then_some(need))
    };
    let asked = stream::iter(
        needs
            .into_iter()
            .filter(|need| need.required && need.verb != "list"),
    )
    .map(check)
    .buffered(4);
    Ok(asked
        .try_collect::<Vec<_>>()
        .await?
        .into_iter()
        .flatten()
        .collect())
}

async fn is_allowed(api: &Api, attributes: ResourceAttributes) -> Result<bool, ApiError> {
    let spec = SelfSubjectAccessReviewSpec {
        resource_attributes: Some(attributes),
        ..Default::default()
    };
    let review = json!(SelfSubjectAccessReview {
        spec,
        ..Default::default()
    });
    let answer = api
        .call(
            Method::POST,
            "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
            Some(&review),
        )
        .await?;
    Ok(decode::<SelfSubjectAccessReview>(&answer)?
        .status
        .is_some_and(|status| status.allowed))
}

pub fn finding(need: &Need) -> Finding {
    let place = need
        .namespace
        .as_ref()
        .map(|namespace| format!(" in namespace {namespace}"))
        .unwrap_or_default();
    Finding::new(
        Rule::MissingPermission,
        format!(
            "these credentials may not {} {}{place}",
            need.verb,
            need.full_resource()
        ),
    )
    .remedy(GRANT_REMEDY)
}
