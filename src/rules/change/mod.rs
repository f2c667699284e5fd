//! Rules about the change that a plan makes.

mod features;
mod gates;
mod kubeadm;
mod skew;
mod startup;
#[cfg(test)]
mod tests;
mod volumes;

use std::collections::BTreeMap;

use crate::model::cluster::Cluster;
use crate::model::finding::Finding;
use crate::model::host::{Host, Kubelet};
use crate::model::node::Node;
use crate::model::rule::{Reason, Rule};
use crate::model::setup::Setup;
use crate::model::version::Version;
use crate::plan::{Step, Target, Work, step_handling};
use crate::rules::{certificates, installer};
use crate::upstream::distribution::{Bundle, Installer};
use crate::upstream::migration::{PLUGINS, Plugin};
use crate::upstream::releases::{CGROUP_V1_REFUSED, STATIC_POD_REFERENCES_REFUSED, reaches};

pub use gates::without_effect;

/// Everything about the way from the node's kubelet to the target that would stop it, or that someone should know.
///
/// `installer` is the plan's, or else what the cluster looks like. A plan with no target restarts the kubelet too.
pub fn check(
    work: &Work,
    installer: Option<Installer>,
    cluster: &Cluster,
    node: &Node,
    host: Option<&Host>,
) -> Vec<Finding> {
    let findings = match Transition::new(work, installer, cluster, node, host) {
        Some(change) => {
            let mut findings = skew::check(&change);
            if !work.target.is_empty() {
                findings.extend(volumes::check(&change));
            }
            findings.extend(startup::check(&change));
            findings.extend(gates::check(&change));
            findings.extend(features::check(&change));
            findings.extend(kubeadm::check(&change));
            findings.extend(
                host.into_iter()
                    .flat_map(|host| certificates::of_kubelet(node, host)),
            );
            // A route judges the control plane's own upgrades.
            if let (Some(installer), Some(release), None) =
                (installer, &work.target.kubelet_version, &work.control_plane)
            {
                findings.extend(installer::check(installer, work, node, host, &[release]));
            }
            findings.extend(not_inspected(&change));
            findings
        }
        None if work.target.is_empty() => Vec::new(),
        None => vec![
            Finding::new(
                Rule::NotInspected,
                "the node reports no kubelet version, so the change was not checked",
            )
            .remedy("Look at status.nodeInfo.kubeletVersion in the Node."),
        ],
    };
    findings
        .into_iter()
        .map(|finding| finding.on(&node.name))
        .collect()
}

/// The plugins whose migration the change turns on (true) or off (false), in use or not.
pub fn flips(
    work: &Work,
    cluster: &Cluster,
    node: &Node,
    host: Option<&Host>,
) -> Vec<(&'static Plugin, bool)> {
    Transition::new(work, work.installer, cluster, node, host)
        .map(|change| change.flips())
        .unwrap_or_default()
}

/// One node's way to the target.
struct Transition<'a> {
    work: &'a Work,
    installer: Option<Installer>,
    target: &'a Target,
    cluster: &'a Cluster,
    node: &'a Node,
    host: Option<&'a Host>,
    from: Version,
    to: Version,
    /// The oldest API server at the time of the change.
    server: Version,
    /// The explicit gates that the new kubelet will have, as far as can be told.
    gates: BTreeMap<String, bool>,
}

impl<'a> Transition<'a> {
    fn new(
        work: &'a Work,
        installer: Option<Installer>,
        cluster: &'a Cluster,
        node: &'a Node,
        host: Option<&'a Host>,
    ) -> Option<Self> {
        let (target, from) = (&work.target, node.version()?);
        let to = target
            .kubelet_version
            .as_ref()
            .map_or(from, |build| build.version);
        let mut change = Self {
            work,
            installer,
            target,
            cluster,
            node,
            host,
            from,
            to,
            server: work.expected_server.unwrap_or(cluster.server),
            gates: BTreeMap::new(),
        };
        let on_disk = change
            .setup()
            .and_then(|setup| setup.changed_gates.as_ref());
        change.gates = on_disk
            .or(change.seen_gates())
            .cloned()
            .unwrap_or_else(|| change.inferred_gates());
        kubeadm::rewrite_gates(&mut change);
        for (gate, wanted) in &target.feature_gates {
            match wanted {
                Some(value) => change.gates.insert(gate.clone(), *value),
                None => change.gates.remove(gate),
            };
        }
        Some(change)
    }

    fn kubelet(&self) -> Option<&'a Kubelet> {
        self.host?.kubelet.as_ref()
    }

    fn setup(&self) -> Option<&'a Setup> {
        self.host?.setup.as_ref()
    }

    fn upgrade_steps(&self) -> &'a [Step] {
        &self.work.steps_for(self.node).upgrade
    }

    fn seen_gates(&self) -> Option<&'a BTreeMap<String, bool>> {
        self.kubelet()?.gates.as_ref()
    }

    /// A migration state that is not the release's default can only come from an explicit gate.
    fn inferred_gates(&self) -> BTreeMap<String, bool> {
        let mut gates = self
            .kubelet()
            .map(|kubelet| kubelet.flag_gates.clone())
            .unwrap_or_default();
        for plugin in PLUGINS
            .iter()
            .filter(|plugin| plugin.can_migrate(self.from))
        {
            if let Some(migrated) = self
                .published(plugin)
                .filter(|&own| own != plugin.is_migrated(self.from, &gates))
            {
                gates.insert(plugin.gate(self.from).to_owned(), migrated);
            }
        }
        gates
    }

    /// What the running kubelet says of its own migration state.
    fn published(&self, plugin: &Plugin) -> Option<bool> {
        let listed = &self
            .cluster
            .csi_nodes
            .get(&self.node.name)?
            .migrated_plugins;
        Some(listed.iter().any(|name| name == plugin.name) || plugin.is_locked(self.from))
    }

    fn flips(&self) -> Vec<(&'static Plugin, bool)> {
        if self.target.is_empty() {
            return Vec::new();
        }
        let flip = |plugin: &'static Plugin| {
            let by_gates = || match self.seen_gates() {
                Some(gates) => plugin.is_migrated(self.from, gates),
                None => plugin.is_migrated(self.from, &self.inferred_gates()),
            };
            let after = plugin.is_migrated(self.to, &self.gates);
            (self.published(plugin).unwrap_or_else(by_gates) != after).then_some((plugin, after))
        };
        PLUGINS.iter().filter_map(flip).collect()
    }

    /// Whether 1.`minor` begins between the running kubelet and the target.
    fn crosses(&self, minor: u32) -> bool {
        !reaches(self.from, minor) && reaches(self.to, minor)
    }

    /// A finding that blocks, unless a step says that it takes care of `subject`.
    fn unless_handled(&self, rule: Rule, message: String, subject: &str) -> Finding {
        match step_handling(self.upgrade_steps(), subject) {
            Some(step) => Finding::new(
                Reason::Handled(rule),
                format!("{message}; step {:?} handles that", step.name),
            ),
            None => Finding::new(rule, message),
        }
    }

    /// The same, for a setting that a distribution may have made, and would then change by itself.
    fn refusal(&self, rule: Rule, message: String, subject: &str) -> Finding {
        let finding = self.unless_handled(rule, message, subject);
        match Bundle::of(self.node).filter(|_| finding.is_blocker()) {
            Some(bundle) => Finding::new(
                Reason::Possible(rule),
                format!(
                    "{}; {bundle} sees to that unless you set it yourself",
                    finding.message
                ),
            ),
            None => finding,
        }
    }
}

fn not_inspected(change: &Transition) -> Option<Finding> {
    let new_minor = change.to.minor > change.from.minor;
    let unseen: Vec<&str> = [
        (new_minor && change.kubelet().is_none(), "removed flags"),
        (
            new_minor && change.seen_gates().is_none(),
            "removed or locked feature gates",
        ),
        (
            !change.target.feature_gates.is_empty() && change.kubelet().is_none(),
            "gates that a flag overrides",
        ),
        (
            change.crosses(CGROUP_V1_REFUSED) && change.host.is_none(),
            "cgroup v1",
        ),
        (
            change.crosses(STATIC_POD_REFERENCES_REFUSED) && change.host.is_none(),
            "static pods",
        ),
        (
            new_minor && change.host.is_none(),
            "the kubelet's certificate, free disk",
        ),
    ]
    .into_iter()
    .filter_map(|(unseen, what)| unseen.then_some(what))
    .collect();
    let (cause, remedy) = match (change.host, change.kubelet()) {
        (None, _) => (
            "the host was not seen",
            "Check again with access to the host: --via pod or --via ssh.",
        ),
        (Some(_), None) => (
            "no kubelet is running",
            "Start the kubelet and check again.",
        ),
        (Some(_), Some(_)) => (
            "the kubelet's config was not seen",
            "Look at featureGates in the kubelet's config.",
        ),
    };
    (!unseen.is_empty()).then(|| {
        Finding::new(
            Reason::OutOfSight,
            format!("{cause}, so these were not checked: {}", unseen.join(", ")),
        )
        .remedy(remedy)
    })
}
