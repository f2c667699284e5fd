//! Flags that several commands share.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::cluster::Connection;
use crate::model::report::Failure;
use crate::model::rule::Severity;

use crate::plan::{self, Drain, HostAccess, SshAddress, Via};

#[derive(Args)]
pub struct WorkloadOptions {
    /// Start a Deployment's replacement pod first, where an eviction would leave it down or its budget is closed [default: wherever that can work]
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL", hide_possible_values = true)]
    surge: Option<bool>,
    /// How long to wait, after the cordon, for pods that run to completion and, if given, for pods that ask not to be evicted [default: 1h]
    #[arg(long, value_name = "DURATION", value_parser = plan::parse_duration)]
    wait_for_jobs: Option<Duration>,
}

impl WorkloadOptions {
    pub fn apply_to(&self, drain: &mut Drain) {
        drain.surge = self.surge.or(drain.surge);
        drain.wait_for_jobs = self.wait_for_jobs.or(drain.wait_for_jobs);
    }
}

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterOptions {
    /// The kubeconfig to use in place of KUBECONFIG and ~/.kube/config
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, global = true, value_name = "NAME", value_parser = name)]
    context: Option<String>,
    /// The kubeconfig's cluster to use
    #[arg(long, global = true, value_name = "NAME", value_parser = name)]
    cluster: Option<String>,
    /// The kubeconfig's user to use
    #[arg(long, global = true, value_name = "NAME", value_parser = name)]
    user: Option<String>,
    /// A user or service account to impersonate
    #[arg(long = "as", global = true, value_name = "USER", value_parser = name)]
    impersonate: Option<String>,
    /// A group to impersonate; may be repeated
    #[arg(
        long = "as-group",
        global = true,
        value_name = "GROUP",
        value_parser = name,
        requires = "impersonate"
    )]
    impersonate_groups: Vec<String>,
}

/// An empty name usually comes from an unset variable, so the default may be the wrong cluster or user.
fn name(text: &str) -> Result<String, &'static str> {
    match text {
        "" => Err("it is empty; give a name, or leave the flag out"),
        name => Ok(name.to_owned()),
    }
}

impl From<ClusterOptions> for Connection {
    fn from(options: ClusterOptions) -> Self {
        let ClusterOptions {
            kubeconfig,
            context,
            cluster,
            user,
            impersonate,
            impersonate_groups,
        } = options;
        Self {
            kubeconfig,
            context,
            cluster,
            user,
            impersonate,
            impersonate_groups,
        }
    }
}

/// Each sets or overrides a key of the plan's `host`.
#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Reaching hosts")]
pub struct HostOptions {
    /// How to reach each host [default: pod, or ssh with an --ssh flag]
    #[arg(long, value_parser = PossibleValuesParser::new(["pod", "ssh", "command", "local", "none"]).try_map(|name| name.parse::<Via>()))]
    via: Option<Via>,
    /// A busybox image for the host pod and the fence
    #[arg(long, value_name = "IMAGE")]
    host_image: Option<String>,
    /// The namespace of the host pod and the fence
    #[arg(long, value_name = "NAMESPACE")]
    host_namespace: Option<String>,
    /// For --via command: what runs a program on {node}, such as 'docker exec -i {node}'
    #[arg(long, value_name = "COMMAND")]
    host_command: Option<String>,
    /// One argument for ssh; may be repeated
    #[arg(long, value_name = "ARGUMENT", allow_hyphen_values = true)]
    ssh_option: Vec<String>,
    /// The user to log in as
    #[arg(long, value_name = "USER")]
    ssh_user: Option<String>,
    /// Become root with sudo -n
    #[arg(long)]
    ssh_sudo: bool,
    /// Which of the Node's addresses to use: InternalIP, ExternalIP, Hostname, InternalDNS, ExternalDNS or Name
    #[arg(long, value_name = "TYPE")]
    ssh_address: Option<SshAddress>,
    /// The kubelet's root directory, where neither its flags nor its mounts show it
    #[arg(long, value_name = "DIRECTORY")]
    kubelet_root: Option<String>,
    /// Let a command that only reads use the plan's host.command, ssh options, pod image, via: local and Prometheus gates
    #[arg(long)]
    pub trust_plan: bool,
}

impl HostOptions {
    /// The key of the plan's `host` that would run a program which this command line has not allowed.
    pub fn untrusted_key(&self, of_plan: &HostAccess, via: Via) -> Option<&'static str> {
        let is_allowed = match via {
            Via::Command | Via::Local => self.via.is_some() || self.host_command.is_some(),
            Via::Pod => self.host_image.is_some(),
            Via::Ssh | Via::None => false,
        };
        of_plan
            .key_that_runs_code(via)
            .filter(|_| !is_allowed && !self.trust_plan)
    }

    /// `via_is_stated`: the plan has a `host.via` of its own.
    pub fn apply_to(self, host: &mut HostAccess, via_is_stated: bool) -> Result<(), Failure> {
        let mentions_ssh = self.ssh_user.is_some()
            || self.ssh_sudo
            || self.ssh_address.is_some()
            || !self.ssh_option.is_empty();
        if mentions_ssh && !via_is_stated {
            host.via = Via::Ssh;
        }
        let invalid = |message: String| {
            Failure::invalid(message, "See the flags under \"Reaching hosts\" in --help.")
        };
        if let Some(line) = self.host_command {
            host.command = shlex::split(&line)
                .ok_or_else(|| invalid("--host-command has an unclosed quote".into()))?;
            host.via = Via::Command;
        }
        host.via = self.via.unwrap_or(host.via);
        host.pod.image = self.host_image.unwrap_or(host.pod.image.clone());
        host.pod.namespace = self.host_namespace.unwrap_or(host.pod.namespace.clone());
        host.kubelet_root = self.kubelet_root.or(host.kubelet_root.take());
        host.ssh.user = self.ssh_user.or(host.ssh.user.take());
        host.ssh.address = self.ssh_address.unwrap_or(host.ssh.address);
        host.ssh.sudo |= self.ssh_sudo;
        // ssh keeps the first value that it is given for a setting.
        host.ssh.options.splice(..0, self.ssh_option);
        plan::check_host(host).map_err(invalid)
    }
}

/// For commands that need no plan, and take their settings from one if it is given.
#[derive(Args)]
pub struct Settings {
    /// A plan to take host, drain and timeout settings and waivers from
    #[arg(short = 'f', long = "filename", value_name = "PLAN")]
    pub plan: Option<PathBuf>,
    #[command(flatten)]
    pub host: HostOptions,
}

#[derive(Args)]
pub struct GateOptions {
    /// The mildest severity that gives exit status 1
    #[arg(long, value_name = "SEVERITY", default_value = "blocker", value_parser = PossibleValuesParser::new(["blocker", "warning", "note"]).map(severity))]
    pub fail_on: Severity,
    /// Read a saved snapshot in place of the cluster
    #[arg(long, value_name = "FILE")]
    pub snapshot: Option<PathBuf>,
}

fn severity(name: String) -> Severity {
    [Severity::Warning, Severity::Note]
        .into_iter()
        .find(|severity| severity.name() == name)
        .unwrap_or(Severity::Blocker)
}

#[derive(Args)]
pub struct ConsentOptions {
    /// Act without asking; needed when there is no terminal
    #[arg(short, long)]
    pub yes: bool,
    /// Show what would be done, and change nothing
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "server", default_value = "none", hide_default_value = true, hide_possible_values = true,
        value_name = "MODE", value_parser = PossibleValuesParser::new(["none", "client", "server"]).map(|mode| mode != "none"), action = clap::ArgAction::Set)]
    pub dry_run: bool,
}

/// kubectl takes `node/NAME` too.
pub fn node_name(text: &str) -> Result<String, String> {
    let name = ["node/", "nodes/", "no/"]
        .iter()
        .find_map(|prefix| text.strip_prefix(prefix))
        .unwrap_or(text);
    let is_name = !name.is_empty()
        && name.len() <= 253
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
    if is_name {
        Ok(name.to_owned())
    } else {
        Err("a node's name has only letters, digits, dots and dashes".into())
    }
}
