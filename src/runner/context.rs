//! What one command has to work with.

use std::cell::{Cell, OnceCell, RefCell};
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::lock::{self, Lock, LockState, WallClock};
use super::signals::Signals;
use super::suspensions::Suspensions;
use crate::formats::markers::Marker;
use crate::model::event::EventKind;
use crate::model::finding::Finding;
use crate::model::hooks::{HookReport, OwedHooks};
use crate::model::progress::Progress;
use crate::model::report::Failure;
use crate::plan::Work;
use crate::ports::{ApiError, Cache, ClusterApi, Extra, Hosts};

const RENEWAL_AFTER_PAUSE: Duration = Duration::from_secs(10);
const MARKER_WAIT: Duration = Duration::from_secs(15);

/// Is told what happens, and on which node.
type Listener = Rc<dyn Fn(Option<&str>, EventKind)>;

#[derive(Default)]
pub struct HookState {
    /// As it is stored. Nodes in parallel take turns to write it.
    pub owed: tokio::sync::Mutex<OwedHooks>,
    /// This run has come to its `beforeRun`, and so owes its `afterRun`.
    pub has_begun: Cell<bool>,
    pub reports: RefCell<Vec<HookReport>>,
}

#[derive(Clone)]
pub struct Context {
    pub api: Rc<dyn ClusterApi>,
    pub hosts: Rc<dyn Hosts>,
    pub work: Work,
    pub signals: Signals,
    pub clock: WallClock,
    pub listener: Listener,
    pub progress: Rc<RefCell<Progress>>,
    pub suspensions: Rc<Suspensions>,
    /// When the API servers last told their versions.
    pub servers_read: Rc<Cell<Option<Instant>>>,
    /// `apply` takes it, and so does a `release` that runs hooks.
    pub lock: Rc<OnceCell<Lock>>,
    pub hooks: Rc<HookState>,
}

impl Context {
    pub fn new(
        api: Rc<dyn ClusterApi>,
        hosts: Rc<dyn Hosts>,
        work: Work,
        signals: Signals,
        clock: WallClock,
        listener: Listener,
    ) -> Self {
        Self {
            suspensions: Suspensions::watch(Rc::clone(&api), Rc::clone(&clock)),
            api,
            hosts,
            work,
            signals,
            clock,
            listener,
            progress: Rc::default(),
            servers_read: Rc::default(),
            lock: Rc::default(),
            hooks: Rc::default(),
        }
    }

    pub async fn include(&self, extra: Extra) -> Result<(), Failure> {
        let listed = self.signals.unless_stopped(self.api.include(extra)).await?;
        listed.map_err(|error| {
            error.into_failure_to_list(match extra {
                Extra::EveryPod => "pods",
                Extra::Webhooks => "webhooks",
                Extra::Budgets => "poddisruptionbudgets",
            })
        })
    }

    /// For one upgrade of a route.
    pub fn with_work(&self, work: Work) -> Self {
        Self {
            work,
            ..self.clone()
        }
    }

    pub fn cache(&self) -> &Cache {
        self.api.cache()
    }

    pub fn now(&self) -> Timestamp {
        (self.clock)()
    }

    /// A command with no Lease is in doubt only after a pause.
    pub fn lock_state(&self) -> LockState {
        match self.lock.get().map_or(LockState::Valid, Lock::state) {
            LockState::Valid if self.suspensions.is_recovering() => {
                LockState::InDoubt("the cluster to be read again after a pause".into())
            }
            state => state,
        }
    }

    /// What must come back before anything can be decided. Fails once the Lease is lost.
    pub fn trouble(&self) -> Result<Option<String>, Failure> {
        match self.lock_state() {
            LockState::Lost => Err(lock::loss()),
            LockState::InDoubt(awaited) => Ok(Some(awaited)),
            LockState::Valid => Ok(self
                .cache()
                .trouble()
                .map(|why| format!("the API server ({why})"))),
        }
    }

    /// Every write to the cluster or a host goes through here. It is given up, wherever it stands, as soon as the
    /// Lease is in doubt or the program has been paused: its next request would rest on an old decision.
    pub async fn while_in_charge<T>(&self, write: impl Future<Output = T>) -> Option<T> {
        let (last_suspension, mut write) = (self.suspensions.last_ended(), pin!(write));
        poll_fn(|task| {
            if self.lock_state() == LockState::Valid
                && self.suspensions.last_ended() == last_suspension
            {
                write.as_mut().poll(task).map(Some)
            } else {
                Poll::Ready(None)
            }
        })
        .await
    }

    /// For a write that stays right for as long as the Lease is ours, such as removing a taint. It outlasts one pause.
    pub async fn once_in_charge<T>(&self, write: impl AsyncFn() -> T) -> Option<T> {
        if let Some(done) = self.while_in_charge(write()).await {
            return Some(done);
        }
        self.await_renewal().await;
        self.while_in_charge(write()).await
    }

    /// After a pause, the next renewal shows whether the Lease is still ours.
    pub async fn await_renewal(&self) {
        let is_awaited = |ended: Instant| ended.elapsed() < RENEWAL_AFTER_PAUSE;
        while matches!(self.lock_state(), LockState::InDoubt(_))
            && self.suspensions.last_ended().is_some_and(is_awaited)
        {
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// It tries for a few seconds, since a step may just have restarted an API server. None removes the marker.
    pub async fn write_marker(&self, marker: Marker, text: Option<&str>) -> Result<(), Failure> {
        let began = Instant::now();
        loop {
            let written = self
                .once_in_charge(async || self.api.write_marker(marker, text).await)
                .await;
            match written.unwrap_or_else(|| {
                Err(ApiError::unreachable(
                    "this run's Lease was not renewed".into(),
                ))
            }) {
                Ok(()) => return Ok(()),
                Err(_) if self.lock_state() == LockState::Lost => return Err(lock::loss()),
                Err(_) if began.elapsed() < MARKER_WAIT => sleep(Duration::from_secs(1)).await,
                Err(error) => {
                    return Err(error
                        .into_failure(&format!("write the Lease kube-system/{}", marker.lease())));
                }
            }
        }
    }

    pub async fn sleep(&self, span: Duration) -> Result<(), Failure> {
        self.signals.unless_stopped(sleep(span)).await
    }

    pub fn emit(&self, node: Option<&str>, kind: EventKind) {
        self.progress.borrow_mut().note(node, &kind, self.now());
        (self.listener)(node, kind);
    }

    /// Tells what the run waits for. The progress is kept in the Lease, so it gets no gate's output.
    pub fn emit_obstacle(&self, obstacle: &Finding) {
        let public = EventKind::Waiting(obstacle.public_message().to_owned());
        self.progress.borrow_mut().note(None, &public, self.now());
        (self.listener)(None, EventKind::Waiting(obstacle.message.clone()));
    }

    pub fn note_lease_wait(&self, owner: &str) {
        self.emit(
            None,
            EventKind::Waiting(format!("the Lease of {owner} to lapse")),
        );
    }
}
