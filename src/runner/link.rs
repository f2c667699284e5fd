//! The way to one node's host, and the last thing seen there.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::Context;
use crate::cluster::host_pod::HostPodLink;
use crate::cluster::lease::Standing;
use crate::cluster::nodes;
use crate::host::collect::{self, Request};
use crate::host::session::Session;
use crate::host::{HostError, transport};
use crate::model::host::{Host, HostPath, Look};
use crate::model::journal::JournalKey;
use crate::model::node::Node;
use crate::model::record::ProcessId;
use crate::plan::Via;

/// How often a mount table that changes while it is read is read again at once.
const READINGS: usize = 3;
const JUST_NOW: Duration = Duration::from_millis(40);

pub struct Link {
    pub node: String,
    pub sight: Look,
    /// When the last look ended; None once we have changed the host since.
    pub looked: Option<Timestamp>,
    pub look_took: Duration,
    /// Whether the host has given evidence at any time.
    pub inspected: bool,
    /// The process whose mount namespace is the kubelet's, if the shell is in another.
    pub enter: Option<u32>,
    /// The last look that was seen through failed.
    unreachable: bool,
    pod: Option<HostPodLink>,
    session: Option<Session>,
    gates: Option<(ProcessId, BTreeMap<String, bool>)>,
}

impl Link {
    pub fn new(node: &str) -> Self {
        Self {
            node: node.to_owned(),
            sight: Look::Skipped,
            looked: None,
            look_took: Duration::ZERO,
            inspected: false,
            enter: None,
            unreachable: false,
            pod: None,
            session: None,
            gates: None,
        }
    }

    pub async fn session(&mut self, context: &Context) -> Result<&mut Session, HostError> {
        let session = match self.session.take().filter(Session::is_usable) {
            Some(session) => session,
            None => self.connect(context).await?,
        };
        Ok(self.session.insert(session))
    }

    async fn connect(&mut self, context: &Context) -> Result<Session, HostError> {
        let access = &context.plan.spec.host;
        let node = context
            .mirror
            .node(&self.node)
            .ok_or_else(|| HostError("the node is gone".into()))?;
        match transport::argv(access, &node)? {
            Some(argv) => transport::spawn(&argv),
            None if access.via == Via::None => {
                Err(HostError("--via none does not reach hosts".into()))
            }
            None => {
                self.pod
                    .get_or_insert_with(|| HostPodLink::new(&node, &access.pod, context.acts))
                    .open(&context.api, &node)
                    .await
            }
        }
    }

    pub async fn look(&mut self, context: &Context) {
        // The old sight goes first: it must not outlive a look that is given up, and may be large.
        (self.sight, self.looked) = (Look::Skipped, None);
        let began = Instant::now();
        self.sight = match self.collect(context).await {
            Ok(host) => Look::Seen(Box::new(host)),
            Err(error) => Look::Failed(error.0),
        };
        self.unreachable = self.sight.host().is_none();
        self.inspected |= !self.unreachable;
        (self.looked, self.look_took) = (Some(Timestamp::now()), began.elapsed());
    }

    async fn collect(&mut self, context: &Context) -> Result<Host, HostError> {
        let node = context
            .mirror
            .node(&self.node)
            .ok_or_else(|| HostError("the node is gone".into()))?;
        let request = request(context, &node);
        let mut reading = 0;
        let mut host = loop {
            let was_open = self.session.as_ref().is_some_and(Session::is_usable);
            reading += 1;
            match collect::collect(self.session(context).await?, &request).await {
                Ok((host, _)) if !host.steady && reading < READINGS => {}
                Ok((host, enter)) => {
                    self.enter = enter;
                    break host;
                }
                // A connection that has been idle may simply have lapsed.
                Err(_) if was_open && reading == 1 => {}
                Err(error) => return Err(error),
            }
        };
        self.ask_for_gates(context, &node, &mut host).await;
        Ok(host)
    }

    /// The kubelet itself knows best which gates it runs with; its files are the fallback.
    async fn ask_for_gates(&mut self, context: &Context, node: &Node, host: &mut Host) {
        let (Some(id), Some(kubelet)) = (host.kubelet_id(), &mut host.kubelet) else {
            return;
        };
        let recorded = node.run().is_some_and(|run| !run.feature_gates.is_empty());
        let wanted = recorded
            || !context.plan.spec.target.feature_gates.is_empty()
            || kubelet.gates.is_none();
        if wanted && self.gates.as_ref().is_none_or(|(known, _)| *known != id) {
            self.gates = nodes::running_gates(&context.api, &node.name)
                .await
                .map(|gates| (id.clone(), gates));
        }
        if let Some((_, gates)) = self.gates.as_ref().filter(|(known, _)| *known == id) {
            kubelet.gates = Some(gates.clone());
        }
    }

    /// Such a look is as good as a new one.
    pub fn has_just_looked(&self) -> bool {
        self.looked.is_some_and(|looked| {
            Timestamp::now().duration_since(looked).unsigned_abs() <= JUST_NOW
        })
    }

    pub fn has_used_a_pod(&self) -> bool {
        self.pod.is_some()
    }

    pub async fn close(&mut self, context: &Context) {
        self.session = None;
        // After losing the Lease the pod is the next run's. And with the kubelet down its container would linger
        // unknown to the API, and keep the node from being clean; the run that resumes removes it.
        let down = self.unreachable
            && context.mirror.node(&self.node).is_some_and(|node| {
                node.record()
                    .is_ok_and(|record| record.is_some_and(|record| record.change.is_some()))
            });
        if let Some(pod) = self
            .pod
            .as_mut()
            .filter(|_| context.standing() != Standing::Lost && !(down && context.acts))
        {
            pod.close(&context.api).await;
        }
    }
}

/// The journal of the run that holds the node, or else the plan's.
pub fn journal_key(context: &Context, node: &Node) -> JournalKey {
    match node.run() {
        Some(run) => JournalKey::new(&run.plan, run.kubelet_version.as_ref(), &run.feature_gates),
        None => context.plan.journal_key(),
    }
}

fn request(context: &Context, node: &Node) -> Request {
    let spec = &context.plan.spec;
    Request {
        journal: Some(journal_key(context, node)),
        kubelet_root: spec.host.kubelet_root.as_deref().map(HostPath::from),
        config_file: spec
            .steps_for(node)
            .upgrade
            .iter()
            .find_map(|step| step.config_file.as_deref())
            .map(HostPath::from),
    }
}
