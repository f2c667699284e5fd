//! Runs a step on the operator's side.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::process::Stdio;

use tokio::process::{Child, Command};

use crate::ports::Environment;
use crate::runner::detach;

/// How much of the end of its output goes into the node's journal.
const LOG_BYTES: u64 = 16 << 10;

/// Dropping it ends the waiting, never the step: its output goes to a file and not to a pipe of ours.
pub struct OperatorStep {
    child: Child,
    log: File,
}

impl OperatorStep {
    pub fn start(script: &str, environment: &Environment) -> io::Result<Self> {
        let log = tempfile::tempfile().map_err(|error| {
            io::Error::other(format!(
                "no temporary file for its output; set TMPDIR: {error}"
            ))
        })?;
        let mut command = Command::new("sh");
        command
            .args(["-eu", "-c", script])
            .envs(environment.iter().cloned());
        command
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log.try_clone()?);
        Ok(Self {
            child: detach(&mut command).spawn()?,
            log,
        })
    }

    /// Its exit status, as a shell would give it, and the end of its output.
    pub async fn wait(mut self) -> io::Result<(i32, Vec<u8>)> {
        let status = self.child.wait().await?.code().unwrap_or(128);
        let length = self.log.metadata()?.len();
        self.log
            .seek(SeekFrom::Start(length.saturating_sub(LOG_BYTES)))?;
        let mut output = Vec::new();
        self.log.take(LOG_BYTES).read_to_end(&mut output)?;
        Ok((status, output))
    }
}
