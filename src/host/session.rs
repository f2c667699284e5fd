//! One shell on a host, kept open and fed scripts, so that a node costs one connection whatever the transport.

use std::any::Any;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::frame::{self, Reply};
use crate::ports::HostError;

const SILENCE_LIMIT: Duration = Duration::from_secs(30);
const REPLY_TIME_LIMIT: Duration = Duration::from_mins(3);
const REPLY_SIZE_LIMIT: usize = 512 << 20;

pub type Reader = Pin<Box<dyn AsyncRead + Send>>;
pub type Writer = Pin<Box<dyn AsyncWrite + Send>>;

pub struct Session {
    stdin: Writer,
    stdout: Reader,
    /// The end of what the transport itself has complained of.
    complaints: Arc<Mutex<Vec<u8>>>,
    listener: JoinHandle<()>,
    /// Dropping it ends the connection.
    _connection: Box<dyn Any + Send>,
    /// Set while a reply is outstanding, so that a call that was abandoned half-way spoils the session.
    spoilt: bool,
}

/// A mark that nothing on the host can have known in advance.
pub fn new_mark() -> String {
    format!("unmoor-{}", uuid::Uuid::new_v4().simple())
}

impl Session {
    pub fn new(
        stdin: Writer,
        stdout: Reader,
        mut stderr: Reader,
        connection: Box<dyn Any + Send>,
    ) -> Self {
        let complaints = Arc::new(Mutex::new(Vec::new()));
        let heard = Arc::clone(&complaints);
        let listener = tokio::spawn(async move {
            let mut chunk = [0; 1024];
            while let (Ok(length @ 1..), Ok(mut heard)) =
                (stderr.read(&mut chunk).await, heard.lock())
            {
                heard.extend_from_slice(&chunk[..length]);
                let excess = heard.len().saturating_sub(600);
                heard.drain(..excess);
            }
        });
        Self {
            stdin,
            stdout,
            complaints,
            listener,
            _connection: connection,
            spoilt: false,
        }
    }

    pub fn is_usable(&self) -> bool {
        !self.spoilt
    }

    /// Runs `script`, inside the mount namespace of process `enter` if given.
    pub async fn run(
        &mut self,
        script: &str,
        arguments: &[Vec<u8>],
        enter: Option<u32>,
    ) -> Result<Reply, HostError> {
        self.spoilt = true;
        let mark = new_mark();
        let request = frame::request(&mark, script, arguments, enter);
        let stdin = &mut self.stdin;
        let send = async {
            // A failed write shows as the end of the output, which comes with a better explanation.
            let _ = stdin.write_all(&request).await.and(stdin.flush().await);
            Ok(())
        };
        let exchange = async { tokio::try_join!(send, receive(&mut self.stdout, &mark)) };
        let received = match timeout(REPLY_TIME_LIMIT, exchange).await {
            Ok(Ok(((), received))) => received,
            Ok(Err(problem)) => return Err(self.explain(problem).await),
            Err(_) => return Err(self.explain("the host took too long to answer").await),
        };
        let reply = frame::reply(&mark, received)?;
        self.spoilt = false;
        Ok(reply)
    }

    async fn explain(&mut self, problem: &str) -> HostError {
        if !self.listener.is_finished() {
            let _ = timeout(Duration::from_millis(300), &mut self.listener).await;
        }
        let heard = self
            .complaints
            .lock()
            .map(|heard| String::from_utf8_lossy(&heard).into_owned())
            .unwrap_or_default();
        match heard
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
            .as_str()
        {
            "" => HostError(problem.to_owned()),
            heard => HostError(format!("{problem}: {heard}")),
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.listener.abort();
    }
}

async fn receive(stdout: &mut Reader, mark: &str) -> Result<Vec<u8>, &'static str> {
    let mut received = Vec::with_capacity(64 << 10);
    while !frame::is_complete(mark, &received) {
        match timeout(SILENCE_LIMIT, stdout.read_buf(&mut received)).await {
            Err(_) => return Err("the host stopped answering"),
            Ok(Ok(0) | Err(_)) if received.is_empty() => {
                return Err("the connection ended with no answer");
            }
            Ok(Ok(0) | Err(_)) => return Err("the host's answer was cut off"),
            Ok(Ok(_)) if received.len() > REPLY_SIZE_LIMIT => {
                return Err("the host's answer is over 512 MiB");
            }
            Ok(Ok(_)) => {}
        }
    }
    Ok(received)
}
