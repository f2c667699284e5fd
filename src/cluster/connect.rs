//! Finds the cluster as kubectl does: `--kubeconfig`, then `KUBECONFIG`, `~/.kube/config`, and last the pod's own account.

use std::env;
use std::error::Error;
use std::net::IpAddr;
use std::path::PathBuf;

use http::{HeaderValue, Uri, header};
use kube::config::{AuthInfo, KubeConfigOptions, Kubeconfig};

use super::api::Api;
use super::causes::with_causes;
use super::kubeconfig;
use crate::model::report::Failure;
use crate::net;

/// kubectl's flags for choosing a cluster and an identity.
#[derive(Clone, Debug, Default)]
pub struct Connection {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub cluster: Option<String>,
    pub user: Option<String>,
    pub impersonate: Option<String>,
    pub impersonate_groups: Vec<String>,
}

impl Connection {
    fn names_an_entry(&self) -> bool {
        self.context.is_some() || self.cluster.is_some() || self.user.is_some()
    }
}

pub async fn connect(connection: &Connection) -> Result<Api, Failure> {
    let mut merged: Option<Kubeconfig> = None;
    for file in files(connection) {
        let name = format!("the kubeconfig {}", file.display());
        let next = kubeconfig::read(&file).map_err(|error| unusable(&name, &*error))?;
        merged = Some(match merged {
            Some(earlier) => earlier
                .merge(next)
                .map_err(|error| unusable(&name, &error))?,
            None => next,
        });
    }
    let mut config = match merged {
        Some(kubeconfig) => choose(kubeconfig, connection).await?,
        // The pod's own cluster may not be the one that was named.
        None if connection.names_an_entry() => {
            return Err(Failure::invalid(
                "--context, --cluster and --user choose from a kubeconfig, and none was found",
                "Set KUBECONFIG to a file that exists, or pass --kubeconfig FILE.",
            ));
        }
        None => kube::Config::incluster().map_err(|_| {
            Failure::unknown(
                "no kubeconfig was found, and this is not a pod in a cluster",
                "Set KUBECONFIG, or pass --kubeconfig FILE.",
            )
        })?,
    };
    if config.accept_invalid_certs && config.root_cert.is_some() {
        return Err(Failure::invalid(
            "the kubeconfig has both a certificate authority and insecure-skip-tls-verify",
            "Remove one of the two. kubectl refuses that pair too.",
        ));
    }
    if config.cluster_url.scheme_str() != Some("https") {
        // As in kubectl, credentials are sent only over TLS.
        let AuthInfo {
            impersonate,
            impersonate_groups,
            ..
        } = std::mem::take(&mut config.auth_info);
        (
            config.auth_info.impersonate,
            config.auth_info.impersonate_groups,
        ) = (impersonate, impersonate_groups);
    }
    if connection.impersonate.is_some() {
        config
            .auth_info
            .impersonate
            .clone_from(&connection.impersonate);
    }
    if !connection.impersonate_groups.is_empty() {
        config.auth_info.impersonate_groups = Some(connection.impersonate_groups.clone());
    }

    config.headers.push((
        header::USER_AGENT,
        HeaderValue::from_static(net::USER_AGENT),
    ));
    Api::new(config).map_err(|error| {
        let message = format!(
            "the kubeconfig's credentials cannot be used: {}",
            with_causes(&*error)
        );
        Failure::unknown(
            message,
            "Check that kubectl works with the same kubeconfig.",
        )
    })
}

async fn choose(kubeconfig: Kubeconfig, connection: &Connection) -> Result<kube::Config, Failure> {
    // kube would go on with no credentials.
    if let Some(user) = &connection.user
        && !kubeconfig
            .auth_infos
            .iter()
            .any(|known| known.name == *user)
    {
        return Err(Failure::invalid(
            format!("the kubeconfig has no user {user}"),
            "List its users with: kubectl config get-users",
        ));
    }
    let options = KubeConfigOptions {
        context: connection.context.clone(),
        cluster: connection.cluster.clone(),
        user: connection.user.clone(),
    };
    let own_proxies: Vec<Uri> = kubeconfig
        .clusters
        .iter()
        .filter_map(|named| named.cluster.as_ref()?.proxy_url.as_ref()?.parse().ok())
        .collect();
    let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &options)
        .await
        .map_err(|error| unusable("the kubeconfig", &error))?;
    // As in kubectl, the environment's proxy is not for this machine.
    if config.cluster_url.host().is_some_and(is_loopback) {
        config.proxy_url.take_if(|url| !own_proxies.contains(url));
    }
    Ok(config)
}

fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host == "localhost" || address.is_ok_and(|address| address.is_loopback())
}

fn unusable(name: &str, error: &(dyn Error + 'static)) -> Failure {
    Failure::invalid(
        format!("{name} cannot be used: {}", with_causes(error)),
        "Check it with kubectl config view, or name another with --kubeconfig or --context.",
    )
}

/// As in kubectl, a file named by the flag must exist, and missing ones in `KUBECONFIG` are passed over.
fn files(connection: &Connection) -> Vec<PathBuf> {
    if let Some(file) = &connection.kubeconfig {
        return vec![file.clone()];
    }
    let mut files: Vec<PathBuf> = match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => env::split_paths(&list).collect(),
        None => env::home_dir()
            .map(|home| home.join(".kube").join("config"))
            .into_iter()
            .collect(),
    };
    files.retain(|file| file.exists());
    files
}
