//! Distributions that build the kubelet's command line themselves and bring their own runtime.

use std::fmt;

use crate::model::node::Node;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bundle {
    K3s,
    Rke2,
    K0s,
    MicroK8s,
}

impl Bundle {
    pub fn of(node: &Node) -> Option<Self> {
        let version = node
            .kubelet
            .as_ref()
            .map(ToString::to_string)
            .unwrap_or_default();
        [
            ("+k3s", Self::K3s),
            ("+rke2", Self::Rke2),
            ("+k0s", Self::K0s),
        ]
        .into_iter()
        .find_map(|(suffix, bundle)| version.contains(suffix).then_some(bundle))
        .or_else(|| {
            node.labels
                .contains_key("microk8s.io/cluster")
                .then_some(Self::MicroK8s)
        })
    }
}

impl fmt::Display for Bundle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::K3s => "k3s",
            Self::Rke2 => "RKE2",
            Self::K0s => "k0s",
            Self::MicroK8s => "MicroK8s",
        })
    }
}
