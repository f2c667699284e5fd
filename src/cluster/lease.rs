//! The Lease that keeps a cluster to one `apply`.
//!
//! Clocks are never compared across machines: a newcomer watches whether the Lease is renewed.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use http::Method;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use serde_json::json;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::api::{Api, ApiError, decode};
use crate::model::report::{Failure, Outcome};

const COLLECTION: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
const PATH: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/unmoor";
const DURATION: Duration = Duration::from_secs(15);
const RENEW_EVERY: Duration = Duration::from_secs(3);
/// How long a renewal is relied on. The rest of the Lease's duration covers a request already on its way.
const TRUSTED_FOR: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Held,
    /// Not renewed lately; another run may be about to take it.
    InDoubt,
    Lost,
}

struct State {
    lease: RefCell<Lease>,
    /// Two clocks, since the monotonic one stops while a laptop sleeps.
    renewed: Cell<(Instant, SystemTime)>,
    lost: Cell<bool>,
}

pub struct Lock {
    api: Api,
    state: Rc<State>,
    renewer: JoinHandle<()>,
}

fn holder_of(lease: &Lease) -> Option<&str> {
    lease
        .spec
        .as_ref()?
        .holder_identity
        .as_deref()
        .filter(|holder| !holder.is_empty())
}

fn locked(holder: &str) -> Failure {
    Failure::new(
        Outcome::Locked,
        format!("another run has the lock: {holder}"),
        "Let it finish or stop it. unmoor status shows where it stands.",
    )
}

fn unusable(error: ApiError) -> Failure {
    error.into_failure("use the Lease kube-system/unmoor")
}

/// Who holds the Lease, and when they last renewed it by their own clock.
pub async fn holder(api: &Api) -> Result<Option<(String, Timestamp)>, ApiError> {
    let lease: Option<Lease> = api.find(PATH).await?;
    Ok(lease.and_then(|lease| Some((holder_of(&lease)?.to_owned(), lease.spec?.renew_time?.0))))
}

/// Returns once no run has the Lease, with what is left of it. `on_wait` is told whose Lease is being watched.
pub async fn until_free(api: &Api, on_wait: impl FnOnce(&str)) -> Result<Option<Lease>, Failure> {
    let Some(first) = api.find::<Lease>(PATH).await.map_err(unusable)? else {
        return Ok(None);
    };
    let Some(holder) = holder_of(&first) else {
        return Ok(Some(first));
    };
    on_wait(holder);
    let since = Instant::now();
    while since.elapsed() < DURATION {
        sleep(Duration::from_secs(1)).await;
        match api.find::<Lease>(PATH).await.map_err(unusable)? {
            None => return Ok(None),
            Some(later) if later.spec != first.spec => {
                return holder_of(&later)
                    .map_or(Ok(Some(later.clone())), |holder| Err(locked(holder)));
            }
            Some(_) => {}
        }
    }
    Ok(Some(first))
}

impl Lock {
    pub async fn acquire(
        api: &Api,
        identity: String,
        on_wait: impl FnOnce(&str),
    ) -> Result<Self, Failure> {
        let lapsed = until_free(api, on_wait).await?;
        let (method, path) = if lapsed.is_some() {
            (Method::PUT, PATH)
        } else {
            (Method::POST, COLLECTION)
        };
        let metadata = lapsed.map_or_else(
            || ObjectMeta {
                name: Some("unmoor".into()),
                ..ObjectMeta::default()
            },
            |lease| lease.metadata,
        );
        let now = Some(MicroTime(Timestamp::now()));
        let seconds = i32::try_from(DURATION.as_secs()).ok();
        let spec = LeaseSpec {
            holder_identity: Some(identity),
            lease_duration_seconds: seconds,
            acquire_time: now.clone(),
            renew_time: now,
            ..LeaseSpec::default()
        };
        let asked = (Instant::now(), SystemTime::now());
        let lease = match api
            .call(
                method,
                path,
                Some(&json!(Lease {
                    metadata,
                    spec: Some(spec)
                })),
            )
            .await
        {
            Err(error) if error.code() == Some(409) => {
                return Err(locked("it took the Lease a moment before this one"));
            }
            other => other.and_then(|body| decode(&body)).map_err(unusable)?,
        };
        let state = Rc::new(State {
            lease: RefCell::new(lease),
            renewed: Cell::new(asked),
            lost: Cell::new(false),
        });
        let renewer = tokio::task::spawn_local(keep_renewing(api.clone(), Rc::clone(&state)));
        Ok(Self {
            api: api.clone(),
            state,
            renewer,
        })
    }

    pub fn standing(&self) -> Standing {
        let (monotonic, wall) = self.state.renewed.get();
        if self.state.lost.get() {
            Standing::Lost
        } else if monotonic.elapsed().max(wall.elapsed().unwrap_or_default()) < TRUSTED_FOR {
            Standing::Held
        } else {
            Standing::InDoubt
        }
    }

    pub fn loss() -> Failure {
        Failure::new(
            Outcome::Locked,
            "this run has lost the Lease kube-system/unmoor, and has left everything as it was",
            "Another run has taken over. If none has, run apply again.",
        )
    }

    /// Deletes the Lease if it is still ours. If this fails, it lapses.
    pub async fn release(&self) {
        self.renewer.abort();
        let giving_up = async {
            let current: Lease = self.api.find(PATH).await.ok()??;
            let ours = holder_of(&current) == holder_of(&self.state.lease.borrow());
            let options =
                json!({"preconditions": {"resourceVersion": current.metadata.resource_version}});
            if ours {
                self.api
                    .call(Method::DELETE, PATH, Some(&options))
                    .await
                    .ok()
            } else {
                None
            }
        };
        let _ = timeout(Duration::from_secs(5), giving_up).await;
    }
}

async fn keep_renewing(api: Api, state: Rc<State>) {
    let mut pause = RENEW_EVERY;
    while !state.lost.get() {
        sleep(pause).await;
        let renewed = timeout(Duration::from_secs(5), renew(&api, &state)).await;
        pause = if matches!(renewed, Ok(Ok(true))) {
            RENEW_EVERY
        } else {
            Duration::from_millis(500)
        };
    }
}

async fn renew(api: &Api, state: &State) -> Result<bool, ApiError> {
    let asked = (Instant::now(), SystemTime::now());
    let mut lease = state.lease.borrow().clone();
    lease.spec.get_or_insert_default().renew_time = Some(MicroTime(Timestamp::now()));
    match api.send(Method::PUT, PATH, Some(&json!(lease))).await {
        Ok(body) => {
            let renewed: Lease = decode(&body)?;
            // An update of a Lease that was deleted may create it again; someone else could have had it in between.
            state.lost.set(renewed.metadata.uid != lease.metadata.uid);
            state.lease.replace(renewed);
            state.renewed.set(asked);
            Ok(true)
        }
        // The conflict may be with a renewal of our own whose answer never came.
        Err(error) if !error.is_passing() => {
            match api
                .find::<Lease>(PATH)
                .await?
                .filter(|current| holder_of(current) == holder_of(&lease))
            {
                Some(current) => drop(state.lease.replace(current)),
                None => state.lost.set(true),
            }
            Ok(false)
        }
        Err(error) => Err(error),
    }
}
