//! Polling with a deadline.

use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

/// Generous, because several clusters share the processor.
pub const PATIENCE: Duration = seconds(180);

static SLOWNESS: AtomicU32 = AtomicU32::new(1);

/// Lengthens this process's deadlines, once it has a virtual machine to wait for.
pub(crate) fn allow_for_emulation() {
    SLOWNESS.store(5, Ordering::Relaxed);
}

pub(crate) fn stretched(limit: Duration) -> Duration {
    limit * SLOWNESS.load(Ordering::Relaxed)
}

/// [`PATIENCE`], or more with a virtual machine.
pub fn patience() -> Duration {
    stretched(PATIENCE)
}

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Polls until `probe` yields a value: quickly at first, then four times a second.
pub fn poll<T>(what: &str, limit: Duration, mut probe: impl FnMut() -> Option<T>) -> Result<T> {
    let started = Instant::now();
    loop {
        if let Some(value) = probe() {
            return Ok(value);
        }
        if started.elapsed() > limit {
            bail!("timed out after {limit:?} waiting for {what}");
        }
        sleep((started.elapsed() / 4).clamp(Duration::from_millis(5), Duration::from_millis(250)));
    }
}

#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    poll(what, patience(), probe).or_fail()
}

#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    wait_within(patience(), what, condition);
}

#[track_caller]
pub fn wait_within(limit: Duration, what: &str, mut condition: impl FnMut() -> bool) {
    poll(what, limit, || condition().then_some(())).or_fail();
}

/// Asserts that `condition` is true now and stays true for `span`.
#[track_caller]
pub fn holds_for(span: Duration, what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    let broken = poll(what, span, || (!condition()).then_some(()));
    assert!(
        broken.is_err(),
        "after {:?} it was no longer true that {what}",
        started.elapsed()
    );
}

/// Fails the calling scenario with an error's chain of causes.
pub trait OrFail<T> {
    #[track_caller]
    fn or_fail(self) -> T;
}

impl<T, E: Into<anyhow::Error>> OrFail<T> for Result<T, E> {
    fn or_fail(self) -> T {
        match self {
            Ok(value) => value,
            Err(error) => panic!("{:#}", error.into()),
        }
    }
}
