//! A process that is started again whenever it ends, for as long as it is wanted.

use std::fs::File;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::Result;
use rustix::process::{Pid, Signal, kill_process};

use crate::process::command;
use crate::wait::seconds;

pub struct Launched {
    pub child: Child,
    /// The process whose death ends `child`.
    pub vital: Pid,
}

#[derive(Default)]
pub struct Service {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    wanted: bool,
    retired: bool,
    vital: Option<Pid>,
}

impl Service {
    /// A service that is not yet wanted.
    pub fn new(launch: impl Fn() -> Result<Launched> + Send + 'static) -> Arc<Self> {
        let service = Arc::new(Self::default());
        let supervised = Arc::clone(&service);
        std::thread::spawn(move || {
            loop {
                if let Err(error) = supervised.run_once(&launch) {
                    eprintln!("{error:#}");
                }
                std::thread::sleep(Duration::from_millis(300));
            }
        });
        service
    }

    pub fn start(&self) {
        self.state().wanted = true;
        self.changed.notify_all();
    }

    /// Kills the process and waits for its end.
    pub fn stop(&self) {
        let mut state = self.state();
        state.wanted = false;
        if let Some(pid) = state.vital {
            let _ = kill_process(pid, Signal::KILL);
        }
        drop(
            self.changed
                .wait_timeout_while(state, seconds(30), |state| state.vital.is_some()),
        );
    }

    /// Stops it for good.
    pub fn retire(&self) {
        self.state().retired = true;
        self.stop();
    }

    fn run_once(&self, launch: impl Fn() -> Result<Launched>) -> Result<()> {
        let idle = |state: &mut State| !state.wanted || state.retired;
        let mut state = self
            .changed
            .wait_while(self.state(), idle)
            .expect("no panic holds it");
        let Launched { mut child, vital } = launch()?;
        state.vital = Some(vital);
        drop(state);

        let ended = child.wait();
        self.state().vital = None;
        self.changed.notify_all();
        Ok(ended.map(drop)?)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no panic holds it")
    }
}

/// A command that writes to `log`, and that the kernel kills if the keeper dies.
pub fn tethered(program: impl AsRef<Path>, log: &Path) -> Result<Command> {
    let log = File::options().append(true).create(true).open(log)?;
    let mut command = command("setpriv");
    command
        .args(["--pdeathsig", "KILL", "--"])
        .arg(program.as_ref());
    command
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log);
    Ok(command)
}
