//! Asks the API servers about themselves. One answer through a load balancer says nothing of the others.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use futures::future::join_all;
use http::Method;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::api::{Api, decode};
use crate::model::control_plane::{ApiServer, DeprecatedApi, ServerMetrics};
use crate::model::setup::KubeadmConfig;
use crate::model::version::Version;
use crate::plan::kubeadm_config;
use crate::ports::{ApiError, Probe};

/// Their own addresses are often out of the operator's reach.
const DIRECT_WAIT: Duration = Duration::from_secs(2);
/// Each API server renews its own every 10 seconds.
const LEASES_ARE_RENEWED_WITHIN: Duration = Duration::from_secs(11);
const SAMPLES_PER_SERVER: usize = 3;
const MOST_SERVERS: usize = 9;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ServerVersion {
    pub git_version: Version,
    /// From 1.33 on.
    emulation_minor: Option<String>,
}

pub async fn probe(api: &Api, server: Version, known: usize) -> Result<Probe, ApiError> {
    let addresses = match addresses(api, server).await {
        Err(error) if error.is_transient() => return Err(error),
        other => other.ok(),
    };
    let count = addresses.as_ref().map(Vec::len);
    let unknown = addresses
        .into_iter()
        .filter(|all| all.len() > known.max(1))
        .flatten();
    let direct = unknown.take(MOST_SERVERS).map(async |address| {
        let own = api.at(address)?;
        timeout(DIRECT_WAIT, ask(&own, address.to_string()))
            .await
            .ok()?
            .ok()
    });
    let anew = api.with_new_connections()?;
    let samples = (0..SAMPLES_PER_SERVER * count.unwrap_or(3).clamp(1, MOST_SERVERS))
        .map(|_| ask(&anew, api.server()));
    let (direct, samples) = tokio::join!(join_all(direct), join_all(samples));
    let mut probe = Probe {
        addresses: count,
        direct: direct.into_iter().flatten().collect(),
        samples: Vec::new(),
    };
    // A load balancer takes a while to notice that a server has stopped.
    let (answers, failures): (Vec<_>, Vec<_>) = samples.into_iter().partition(Result::is_ok);
    probe.samples.extend(answers.into_iter().flatten());
    match failures.into_iter().find_map(Result::err) {
        Some(error) if probe.samples.is_empty() => Err(error),
        _ => Ok(probe),
    }
}

/// Each server that is ready keeps its own address there.
async fn addresses(api: &Api, server: Version) -> Result<Vec<SocketAddr>, ApiError> {
    let group = if server >= Version::v1(21, 0) {
        "v1"
    } else {
        "v1beta1"
    };
    let path =
        format!("/apis/discovery.k8s.io/{group}/namespaces/default/endpointslices/kubernetes");
    let slice: Value = api.get(&path).await?;
    let address = |endpoint: &Value| {
        let port = slice["ports"][0]["port"].as_u64()?.try_into().ok()?;
        Some(SocketAddr::new(
            endpoint["addresses"][0].as_str()?.parse().ok()?,
            port,
        ))
    };
    Ok(slice["endpoints"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(address)
        .collect())
}

async fn ask(api: &Api, name: String) -> Result<ApiServer, ApiError> {
    let version: ServerVersion = decode(&api.send(Method::GET, "/version", None).await?)?;
    let readiness = api.send(Method::GET, "/readyz", None).await;
    Ok(ApiServer {
        name,
        version: version.git_version,
        emulated_minor: version
            .emulation_minor
            .and_then(|minor| minor.parse().ok())
            .filter(|&minor| minor < version.git_version.minor),
        // Some clusters let nobody ask.
        is_ready: readiness
            .err()
            .is_none_or(|error| matches!(error.code, Some(403 | 404))),
    })
}

/// Each server counts only the calls that it has served, so as many are asked as there are.
pub async fn metrics(api: &Api, servers: usize) -> Result<ServerMetrics, ApiError> {
    let read = async |api: &Api| {
        api.call(Method::GET, "/metrics", None)
            .await
            .map(|text| String::from_utf8_lossy(&text).into_owned())
    };
    // A second client may run a credential plugin again, and one server needs none.
    let anew = if servers > 1 {
        api.with_new_connections()?
    } else {
        api.clone()
    };
    let (mut calls, mut has_been_full) = (BTreeSet::new(), false);
    for _ in 0..servers.clamp(1, MOST_SERVERS) {
        let text = read(&anew).await?;
        calls.extend(text.lines().filter_map(deprecated_call));
        has_been_full |= refused_writes(&text) > 0.0;
    }
    // The count includes the past, so one server is asked twice. Leases are being written all the time.
    let is_etcd_full = has_been_full && {
        let before = refused_writes(&read(api).await?);
        sleep(LEASES_ARE_RENEWED_WITHIN).await;
        refused_writes(&read(api).await?) > before
    };
    Ok(ServerMetrics {
        deprecated_calls: calls.into_iter().collect(),
        is_etcd_full,
    })
}

/// etcd answers "database space exceeded" with this gRPC code, and stays ready meanwhile.
fn refused_writes(metrics: &str) -> f64 {
    let counts = metrics.lines().filter_map(|line| {
        line.strip_prefix("grpc_client_handled_total{grpc_code=\"ResourceExhausted\"")
    });
    counts
        .filter_map(|rest| rest.rsplit(' ').next()?.parse::<f64>().ok())
        .sum()
}

/// None if the ConfigMaps are not as kubeadm writes them.
pub async fn kubeadm_config(api: &Api, server: Version) -> Result<Option<KubeadmConfig>, ApiError> {
    let read = async |name: &str, key: &str| {
        let map: Value = api
            .get(&format!("/api/v1/namespaces/kube-system/configmaps/{name}"))
            .await?;
        Ok::<_, ApiError>(map["data"][key].as_str().unwrap_or_default().to_owned())
    };
    let of_kubelet = if server.minor < 24 {
        format!("kubelet-config-1.{}", server.minor)
    } else {
        "kubelet-config".into()
    };
    let (cluster, kubelet) = tokio::try_join!(
        read("kubeadm-config", "ClusterConfiguration"),
        read(&of_kubelet, "kubelet")
    )?;
    Ok(kubeadm_config::read(&cluster, &kubelet))
}

fn deprecated_call(line: &str) -> Option<DeprecatedApi> {
    let (labels, _) = line
        .strip_prefix("apiserver_requested_deprecated_apis{")?
        .split_once('}')?;
    let label = |key: &str| {
        let mut pairs = labels.split(',').filter_map(|pair| pair.split_once('='));
        Some(pairs.find(|(own, _)| *own == key)?.1.trim_matches('"'))
    };
    let group_version = format!("{}/{}", label("group")?, label("version")?);
    Some(DeprecatedApi {
        name: format!(
            "{} {}",
            group_version.trim_start_matches('/'),
            label("resource")?
        ),
        removed_in: label("removed_release")?.strip_prefix("1.")?.parse().ok()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_api_with_a_removal_counts() {
        let line = |group: &str, release: &str| {
            deprecated_call(&format!(
                r#"apiserver_requested_deprecated_apis{{group="{group}",removed_release="{release}",resource="r",subresource="",version="v1beta1"}} 1"#
            ))
            .map(|api| (api.name, api.removed_in))
        };
        assert_eq!(
            line("policy", "1.25"),
            Some(("policy/v1beta1 r".into(), 25))
        );
        assert_eq!(line("", "1.40"), Some(("v1beta1 r".into(), 40)));
        assert_eq!(line("", ""), None);
    }
}
