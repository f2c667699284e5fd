//! The commented plan that `unmoor init` prints.

mod gates;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use super::document::KIND;
use crate::formats::API_VERSION;
use crate::model::cluster::Cluster;
use crate::model::node::Node;
use crate::model::report::Failure;
use crate::model::text::{count, some_of};
use crate::model::version::{Build, Version};
use crate::upstream::distribution::Installer;
use crate::upstream::etcd;
use crate::upstream::operators::Operator;
use crate::upstream::releases::known_release;

/// Labels that name a node's pool, the most specific first.
const POOL_LABELS: [&str; 9] = [
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "kubernetes.azure.com/agentpool",
    "karpenter.sh/nodepool",
    "kops.k8s.io/instancegroup",
    "doks.digitalocean.com/node-pool",
    "nodepool",
    "node-pool",
    "pool",
];
const MAX_POOLS_SHOWN: usize = 20;
const MOST_RELEASES: u32 = 30;

const OPEN_STEPS: &str = "  steps:
    # `check` works as it is; `apply` needs steps that install the new kubelet and restart it.
    # They run as root on the drained node, and see $UNMOOR_KUBELET_VERSION.
    upgrade: []
    # upgrade:
    #   - name: kubelet
    #     run: |
    #       install -m 0755 \"/opt/kubelet-$UNMOOR_KUBELET_VERSION\" /usr/bin/kubelet
    #       systemctl restart kubelet
";

const OPEN_CONTROL_PLANE_STEPS: &str = "    steps:
      # For a managed control plane: one command that waits for the upgrade, such as your provider's.
      # Without `where: operator`, a step runs as root on each control-plane node in turn.
      - name: upgrade
        where: operator
        run: |
          echo \"write the step that takes the control plane to $UNMOOR_CONTROL_PLANE_VERSION\" >&2; exit 1
";

const UNTESTED: &str = "  # They follow the distribution's documentation, and have never been run on it. Try them on a test cluster first.\n";

const K3S_WAIVERS: &str = "  accept:
    - rule: empty-dir-data
      object: pod/kube-system/metrics-server-*
      reason: Its emptyDir holds only a certificate that it makes at each start.
    - rule: empty-dir-data
      object: pod/kube-system/traefik-*
      reason: As k3s ships it, its emptyDirs hold nothing. Remove this if it keeps ACME certificates there.
";

const RKE2_WAIVERS: &str = "  accept:
    - rule: empty-dir-data
      object: pod/kube-system/*metrics-server-*
      reason: Its emptyDir holds only a certificate that it makes at each start.
";

/// With `to`, the plan takes the control plane there too. `installer` is what the cluster looks like.
pub fn for_cluster(
    cluster: &Cluster,
    installer: Option<Installer>,
    to: Option<&Build>,
    operators: &[(&Operator, bool)],
) -> Result<String, Failure> {
    let server = cluster.server;
    let builds = || {
        cluster
            .nodes
            .values()
            .filter_map(|node| node.kubelet.as_ref())
    };
    let servers = cluster
        .nodes
        .values()
        .filter(|node| node.is_control_plane());
    let oldest = servers
        .filter_map(|node| node.kubelet.as_ref())
        .min_by_key(|build| (build.version, build.revision()));
    let oldest = oldest.or(builds().next());
    let mut through = to
        .map(|to| releases_up_to(server, to, oldest))
        .transpose()?
        .unwrap_or_default();
    if let Some((installer, oldest)) = installer.filter(|own| own.bundle().is_some()).zip(oldest) {
        through = with_etcd_bridges(installer, oldest, through);
    }
    // k3s and RKE2 need their suffix, which only a node that is already there can tell.
    let reached = builds()
        .filter(|build| build.version == server)
        .max_by_key(|build| (build.revision(), build.to_string()));
    let target = through
        .last()
        .or(reached)
        .cloned()
        .unwrap_or_else(|| oldest.map_or(server.into(), |build| build.sibling(server)));
    let (kind, advice) = match through.is_empty() {
        true => (
            "kubelet",
            "no kubelet may be newer. To go further: unmoor init --to VERSION",
        ),
        false => ("cluster", "controlPlane, below, takes it further"),
    };
    let running = tally(builds().map(ToString::to_string));
    let running = match running.is_empty() {
        true => "no node reports a version".to_owned(),
        false => some_of(
            running
                .iter()
                .map(|(version, &nodes)| format!("{version} on {}", count(nodes, "node"))),
        ),
    };
    let pin = match cluster.uid.trim() {
        "" => String::new(),
        _ => format!(
            "  # Any other cluster is refused.\n  clusterUID: {}\n",
            quoted(&cluster.uid)
        ),
    };
    Ok(format!(
        "# Read this through, then: unmoor check -f PLAN, unmoor apply -f PLAN --dry-run, unmoor apply -f PLAN
apiVersion: {API_VERSION}
kind: {KIND}
metadata:
  name: {kind}-{}
spec:
{pin}  target:
    # The API server is at {server}, and {advice}.
    # Kubelets now: {running}.
    kubeletVersion: {target}
  nodes:
    # Nodes that are already at the target are left alone.
    all: true
{}  host:
    # A pod needs no setup, but is lost if the new kubelet does not start and no rollback step brings the old one back.
    via: pod
    # Any image with busybox, which the fence needs too.
    # pod: {{image: registry.example.com/busybox:1.37}}
    # via: ssh
    # ssh: {{address: InternalIP, user: ops, sudo: true}}
  # As in kubectl drain, pods with emptyDir data or no controller stop a node until you allow them to go.
  # drain: {{deleteEmptyDirData: true, evictUnmanagedPods: true}}
{}{}",
        target.version.to_string().trim_start_matches('v'), pools(cluster), gates::rollout(operators), steps(installer, &through)))
}

/// One release of each minor one after the server's. `kubelet` lends them its vendor's suffix.
fn releases_up_to(
    server: Version,
    to: &Build,
    kubelet: Option<&Build>,
) -> Result<Vec<Build>, Failure> {
    if to.version < server
        || to.version.major != server.major
        || to.version.minor > server.minor + MOST_RELEASES
    {
        return Err(Failure::invalid(
            format!(
                "the API server is at {server}, so {to} is a downgrade or more than {MOST_RELEASES} releases away"
            ),
            "Give --to a later release of Kubernetes.",
        ));
    }
    let build = |version: Version| {
        kubelet.map_or_else(|| version.into(), |kubelet| kubelet.sibling(version))
    };
    let on_the_way = (server.minor + 1..to.version.minor).map(|minor| build(known_release(minor)));
    let last = if *to == to.version.into() {
        build(to.version)
    } else {
        to.clone()
    };
    let is_ahead = to.version > server
        || kubelet.is_some_and(|own| own.version == server && own.is_older_than(to));
    Ok(on_the_way.chain(is_ahead.then_some(last)).collect())
}

/// Adds the releases of k3s or RKE2 that take etcd to the patch release that its next minor release requires.
fn with_etcd_bridges(installer: Installer, running: &Build, releases: Vec<Build>) -> Vec<Build> {
    let mut route: Vec<Build> = Vec::new();
    for release in releases {
        let previous = route.last().unwrap_or(running).clone();
        let [before, after] = [&previous, &release].map(|own| etcd::shipped_with(installer, own));
        route.extend(etcd::required_before(before, after).and(etcd::bridge(&previous)));
        route.push(release);
    }
    route
}

fn tally(items: impl Iterator<Item = String>) -> BTreeMap<String, usize> {
    items.fold(BTreeMap::new(), |mut counts, item| {
        *counts.entry(item).or_default() += 1;
        counts
    })
}

/// A YAML string of printable ASCII, so that it is also safe in a comment.
fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        ' '..='~' if c != '"' && c != '\\' => c.to_string(),
        _ => format!("\\U{:08X}", u32::from(c)),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

fn pools(cluster: &Cluster) -> String {
    let pool = |node: &Node| {
        POOL_LABELS
            .iter()
            .find_map(|&key| Some(format!("{key}={}", node.labels.get(key)?)))
    };
    let pools = tally(cluster.nodes.values().filter_map(pool));
    let line = |(selector, &nodes): (&String, &usize)| {
        format!(
            "    # selector: {} # {}\n",
            quoted(selector),
            count(nodes, "node")
        )
    };
    let selectors: String = pools.iter().take(MAX_POOLS_SHOWN).map(line).collect();
    let names = cluster
        .nodes
        .values()
        .find(|node| !node.is_control_plane())
        .map(|node| quoted(&node.name));
    let names = names.unwrap_or_else(|| "node-1".to_owned());
    format!("    # Or one of these in its place:\n{selectors}    # names: [{names}]\n")
}

/// The plan's last keys: the installer or places for steps, and the route.
fn steps(installer: Option<Installer>, through: &[Build]) -> String {
    let versions: Vec<String> = through.iter().map(Build::to_string).collect();
    let route = match versions.join(", ").as_str() {
        "" => String::new(),
        versions => format!(
            "  controlPlane:\n    # unmoor asks nobody which patch releases exist. Take later ones if your distribution has them.\n    through: [{versions}]\n"
        ),
    };
    let Some(installer) = installer else {
        return if route.is_empty() {
            OPEN_STEPS.into()
        } else {
            route + OPEN_CONTROL_PLANE_STEPS + OPEN_STEPS
        };
    };
    let (caution, waivers) = match installer {
        Installer::Kubeadm => ("", ""),
        Installer::K3s => (UNTESTED, K3S_WAIVERS),
        Installer::Rke2 => (UNTESTED, RKE2_WAIVERS),
    };
    format!(
        "  # To read its steps: unmoor print steps -f PLAN\n{caution}  installer: {}\n{route}{waivers}",
        installer.name()
    )
}
