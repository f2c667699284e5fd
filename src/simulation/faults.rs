//! What goes wrong in one history.

#[derive(Clone, Debug, Default)]
pub struct Faults {
    /// At the write, to the API or to the host, with this number. They are counted through the whole history.
    pub at_write: Option<(usize, WriteFault)>,
    /// It happens just after that write.
    pub meanwhile: Option<Meanwhile>,
    /// In the first run of the step with this entry.
    pub in_step: Option<(&'static str, StepFault)>,
    /// For the first minute, at random: faults at writes, stale watches, lost hosts, and people who meddle.
    pub chaos: bool,
    /// The replacements of evicted pods do not become ready until the operator sees to it.
    pub replacements_fail: bool,
    /// The watches go on, and new connections to the API servers fail.
    pub versions_are_unanswered: bool,
    /// The watches and the writes go on, and each read of a Node fails.
    pub nodes_are_unanswered: bool,
    /// The control plane's steps succeed, and upgrade no API server.
    pub servers_stay: bool,
    /// The kind of object whose gate does not pass.
    pub closed_gate: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteFault {
    KilledBefore,
    KilledAfter,
    Refused,
    /// It is applied, and the caller gets an error.
    ReplyLost,
    /// SIGINT comes while it is under way.
    Interrupted,
    /// The API server has only just started, and answers 403.
    Forbidden,
    /// It is applied, and then the program stands still for longer than its Lease lasts.
    Paused,
    /// Nothing is wrong with the write itself.
    Unhindered,
}

/// What others do to a fleet with a control plane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meanwhile {
    /// Another run takes the Lease, and is then killed.
    LeaseTaken,
    /// Someone takes every API server to the route's last release.
    UpgradedByHand,
    /// Its kubelet is as old as the skew policy allows.
    OldWorkerJoins,
    WorkerReplaced,
    FirstControlPlaneNodeLeaves,
    ControlPlaneNodeJoins,
}

impl Faults {
    pub fn in_step(entry: &'static str, fault: StepFault) -> Self {
        Self {
            in_step: Some((entry, fault)),
            ..Self::default()
        }
    }
}

impl WriteFault {
    pub const ALL: [Self; 7] = [
        Self::KilledBefore,
        Self::KilledAfter,
        Self::Refused,
        Self::ReplyLost,
        Self::Interrupted,
        Self::Forbidden,
        Self::Paused,
    ];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepFault {
    Fails,
    /// Until the operator ends it.
    Hangs,
    /// Its process goes and leaves no status.
    Vanishes,
    /// It succeeds, and the kubelet stays down.
    BreaksKubelet,
}
