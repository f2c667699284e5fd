//! Pods that other pods' volumes depend on, and the order in which they can go.

use crate::model::cluster::Cluster;
use crate::model::node::Node;
use crate::model::pod::Pod;
use crate::model::volume::VolumeKind;
use crate::plan::Drain;
use crate::upstream::backends::BACKENDS;
use crate::upstream::volumes;

pub struct Provider<'a> {
    /// Endings of the driver names and in-tree fields that it serves; empty if they are not known.
    drivers: Vec<&'a str>,
    /// Its driver makes it again when it is needed.
    pub helper: bool,
}

fn host_paths(pod: &Pod) -> impl Iterator<Item = &str> {
    pod.volumes.iter().filter_map(|volume| match &volume.kind {
        VolumeKind::HostPath(path) => Some(path.trim_end_matches('/')),
        _ => None,
    })
}

/// Every node plugin must reach the kubelet's registration directory.
pub fn is_csi_plugin(pod: &Pod) -> bool {
    host_paths(pod).any(|path| path.ends_with("/plugins_registry"))
}

pub fn of<'a>(pod: &'a Pod, drain: &'a Drain) -> Option<Provider<'a>> {
    let named = drain.storage_providers.iter().find(|provider| {
        provider.selector.matches(&pod.labels)
            && provider
                .namespace
                .as_ref()
                .is_none_or(|namespace| *namespace == pod.namespace)
    });
    if let Some(named) = named {
        return Some(Provider {
            drivers: named.drivers.iter().map(String::as_str).collect(),
            helper: false,
        });
    }
    let known = BACKENDS.iter().find(|backend| {
        pod.labels.get(backend.label).is_some_and(|value| {
            backend.values.is_empty() || backend.values.contains(&value.as_str())
        })
    });
    if let Some(known) = known {
        return Some(Provider {
            drivers: known.drivers.to_vec(),
            helper: known.helper,
        });
    }
    // By convention a plugin keeps its socket in `plugins/DRIVER`.
    let drivers = || {
        host_paths(pod)
            .filter_map(|path| Some(path.rsplit_once("/plugins/")?.1))
            .collect()
    };
    is_csi_plugin(pod).then(|| Provider {
        drivers: drivers(),
        helper: false,
    })
}

impl Provider<'_> {
    /// Whether a volume of `pod` is known to depend on it.
    pub fn serves(&self, cluster: &Cluster, node: &Node, pod: &Pod) -> bool {
        let inline = pod.volumes.iter().filter_map(|volume| match &volume.kind {
            VolumeKind::InlineCsi(driver) => Some(driver.as_str()),
            _ => None,
        });
        let counted = volumes::of_pod(cluster, pod)
            .map(|volume| volume.driver(cluster, node).unwrap_or(&volume.source.field));
        counted
            .chain(inline)
            .any(|driver| self.drivers.iter().any(|own| driver.ends_with(own)))
    }
}

/// Those of `providers` that none of them, itself included, depends on.
pub fn unneeded<'a>(
    cluster: &Cluster,
    node: &Node,
    drain: &Drain,
    providers: &[&'a Pod],
) -> Vec<&'a Pod> {
    let is_needed = |pod: &Pod| {
        of(pod, drain).is_some_and(|provider| {
            providers
                .iter()
                .any(|user| provider.serves(cluster, node, user))
        })
    };
    providers
        .iter()
        .copied()
        .filter(|pod| !is_needed(pod))
        .collect()
}

/// The providers that no order of eviction can remove safely.
pub fn in_cycle<'a>(
    cluster: &Cluster,
    node: &Node,
    drain: &Drain,
    mut providers: Vec<&'a Pod>,
) -> Vec<&'a Pod> {
    loop {
        let free = unneeded(cluster, node, drain, &providers);
        if free.is_empty() {
            return providers;
        }
        providers.retain(|pod| !free.contains(pod));
    }
}
