//! Reads and writes the Lease `kube-system/unmoor`. `runner::lock` knows what it means.

use http::Method;
use k8s_openapi::api::coordination::v1::{Lease as WireLease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use serde_json::json;

use super::api::{Api, decode};
use crate::ports::{ApiError, Lease};

const COLLECTION: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
const PATH: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/unmoor";

fn from_wire(WireLease { metadata, spec }: WireLease) -> Lease {
    let spec = spec.unwrap_or_default();
    Lease {
        uid: metadata.uid,
        version: metadata.resource_version,
        owner: spec.holder_identity.filter(|owner| !owner.is_empty()),
        seconds: spec.lease_duration_seconds,
        acquired: spec.acquire_time.map(|time| time.0),
        renewed: spec.renew_time.map(|time| time.0),
    }
}

pub async fn read(api: &Api) -> Result<Option<Lease>, ApiError> {
    Ok(api.find(PATH).await?.map(from_wire))
}

pub async fn write(api: &Api, lease: &Lease) -> Result<Lease, ApiError> {
    let wire = WireLease {
        metadata: ObjectMeta {
            name: Some("unmoor".into()),
            uid: lease.uid.clone(),
            resource_version: lease.version.clone(),
            ..ObjectMeta::default()
        },
        spec: Some(LeaseSpec {
            holder_identity: lease.owner.clone(),
            lease_duration_seconds: lease.seconds,
            acquire_time: lease.acquired.map(MicroTime),
            renew_time: lease.renewed.map(MicroTime),
            ..LeaseSpec::default()
        }),
    };
    let (method, path) = match lease.version {
        Some(_) => (Method::PUT, PATH),
        None => (Method::POST, COLLECTION),
    };
    decode(&api.call(method, path, Some(&json!(wire))).await?).map(from_wire)
}

pub async fn delete(api: &Api, lease: &Lease) -> Result<(), ApiError> {
    let options = json!({"preconditions": {"resourceVersion": lease.version}});
    api.call(Method::DELETE, PATH, Some(&options))
        .await
        .map(drop)
}
