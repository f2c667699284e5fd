//! The first SIGINT or SIGTERM asks for a clean stop; the second ends the program.

use tokio::process::Command;
use tokio::sync::watch;

use crate::model::report::{Failure, Outcome};

#[derive(Clone)]
pub struct Signals(watch::Receiver<Option<Outcome>>);

#[cfg(unix)]
fn listener() -> std::io::Result<impl AsyncFnMut() -> Outcome> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) = (
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
    );
    Ok(async move || {
        tokio::select! {
            _ = interrupt.recv() => Outcome::Interrupted,
            _ = terminate.recv() => Outcome::Terminated,
        }
    })
}

#[cfg(windows)]
fn listener() -> std::io::Result<impl AsyncFnMut() -> Outcome> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move || {
        interrupt.recv().await;
        Outcome::Interrupted
    })
}

impl Signals {
    pub fn listen() -> Result<Self, Failure> {
        let mut next = listener()
            .map_err(|error| Failure::unknown(format!("cannot listen for signals: {error}"), ""))?;
        let (sender, signals) = Self::channel();
        tokio::task::spawn_local(async move {
            sender.send_replace(Some(next().await));
            std::process::exit(next().await.exit_status().into());
        });
        Ok(signals)
    }

    /// Signals that the caller sends itself.
    pub fn channel() -> (watch::Sender<Option<Outcome>>, Self) {
        let (sender, receiver) = watch::channel(None);
        (sender, Self(receiver))
    }

    pub fn check(&self) -> Result<(), Failure> {
        let Some(outcome) = *self.0.borrow() else {
            return Ok(());
        };
        let message = if outcome == Outcome::Terminated {
            "stopped by SIGTERM"
        } else {
            "interrupted"
        };
        Err(Failure::new(
            outcome,
            message,
            "Run the command again to go on, or give a held node back with unmoor release.",
        ))
    }

    /// Gives up `work` when a signal comes.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T, Failure> {
        let mut receiver = self.0.clone();
        let mut work = std::pin::pin!(work);
        loop {
            self.check()?;
            tokio::select! {
                Ok(()) = receiver.changed() => {}
                done = &mut work => return Ok(done),
            }
        }
    }
}

/// Keeps Ctrl-C at the terminal from reaching a child.
pub fn detach(command: &mut Command) -> &mut Command {
    #[cfg(unix)]
    command.process_group(0);
    command
}
