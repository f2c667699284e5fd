//! What goes wrong in one history.

#[derive(Clone, Debug, Default)]
pub struct Faults {
    /// At the write, to the API or to the host, with this number. They are counted through the whole history.
    pub at_write: Option<(usize, WriteFault)>,
    /// In the first run of the step with this entry.
    pub in_step: Option<(&'static str, StepFault)>,
    /// For the first minute, at random: faults at writes, stale watches, lost hosts, and people who meddle.
    pub chaos: bool,
    /// The replacements of evicted pods do not become ready until the operator sees to it.
    pub replacements_fail: bool,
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
}

impl WriteFault {
    pub const ALL: [Self; 6] = [
        Self::KilledBefore,
        Self::KilledAfter,
        Self::Refused,
        Self::ReplyLost,
        Self::Interrupted,
        Self::Forbidden,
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
