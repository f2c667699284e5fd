//! How scenarios and nodes talk to the keeper: one line of JSON each way, over its socket.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::cluster::ClusterDir;
use crate::truth::Kubelet;
use crate::wait::PATIENCE;

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Names a control-plane component or a node.
    Start(String),
    Stop(String),
    DelayDetach(Duration),
    KubeletStarts {
        node: String,
        kubelet: Kubelet,
    },
    /// Answered with the disk's device.
    UseDisk {
        node: String,
        disk: String,
        shared: bool,
    },
    Remove,
}

pub fn ask(dir: &ClusterDir, request: &Request) -> Result<String> {
    let stream =
        UnixStream::connect(dir.socket()).context("the cluster's keeper is not running")?;
    send(&stream, request)?;
    receive::<Result<String, String>>(&stream)?.map_err(anyhow::Error::msg)
}

pub fn serve(listener: &UnixListener, handle: impl Fn(Request) -> Result<String> + Sync) {
    let handle = &handle;
    std::thread::scope(|scope| {
        for stream in listener.incoming().flatten() {
            scope.spawn(move || {
                send(
                    &stream,
                    &receive(&stream)
                        .and_then(handle)
                        .map_err(|error| format!("{error:#}")),
                )
            });
        }
    });
}

fn send(mut stream: &UnixStream, message: &impl Serialize) -> Result<()> {
    Ok(writeln!(stream, "{}", serde_json::to_string(message)?)?)
}

fn receive<T: DeserializeOwned>(stream: &UnixStream) -> Result<T> {
    stream.set_read_timeout(Some(PATIENCE))?;
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}
