//! Just enough gRPC to answer a kubelet: unary calls with small messages, one at a time on each connection.
//!
//! tonic cannot be used. Older kubelets send the socket's path as `:authority`, which the h2 crate refuses.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};

use anyhow::{Context, Result, anyhow, ensure};
use loona_hpack::{Decoder, Encoder};

// Frame types and flags, from RFC 9113.
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const WINDOW_UPDATE: u8 = 8;
const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;

const PREFACE_LENGTH: usize = 24;
/// A compression flag and a length come before each message.
const MESSAGE_PREFIX_LENGTH: usize = 5;

/// Answers for ever. `handler` gets a method's bare name and its request, and gives `None` for an unknown method.
pub fn serve(
    listener: &UnixListener,
    handler: impl Fn(&str, &[u8]) -> Result<Option<Vec<u8>>> + Sync,
) {
    std::thread::scope(|scope| {
        for stream in listener.incoming().flatten() {
            // A connection always ends in an error: the kubelet just closes it.
            scope.spawn(|| {
                Connection {
                    stream,
                    encoder: Encoder::new(),
                }
                .answer(&handler)
            });
        }
    });
}

struct Connection {
    stream: UnixStream,
    encoder: Encoder<'static>,
}

impl Connection {
    fn answer(mut self, handler: impl Fn(&str, &[u8]) -> Result<Option<Vec<u8>>>) -> Result<()> {
        self.stream.read_exact(&mut [0; PREFACE_LENGTH])?;
        self.write(SETTINGS, 0, 0, &[])?;
        let mut decoder = Decoder::new();
        let mut calls: HashMap<u32, (String, Vec<u8>)> = HashMap::new();
        loop {
            let (kind, flags, id, payload) = self.read()?;
            match kind {
                SETTINGS if flags & ACK == 0 => self.write(SETTINGS, ACK, 0, &[])?,
                PING if flags & ACK == 0 => self.write(PING, ACK, 0, &payload)?,
                HEADERS => {
                    ensure!(
                        flags == END_HEADERS,
                        "headers must come plain and in one frame"
                    );
                    let headers = decoder
                        .decode(&payload)
                        .map_err(|error| anyhow!("{error:?}"))?;
                    let (_, path) = headers
                        .into_iter()
                        .find(|(name, _)| name == b":path")
                        .context("no :path")?;
                    calls.insert(id, (String::from_utf8(path)?, Vec::new()));
                }
                DATA => {
                    if !payload.is_empty() {
                        self.write(WINDOW_UPDATE, 0, 0, &(payload.len() as u32).to_be_bytes())?;
                    }
                    calls
                        .get_mut(&id)
                        .context("data before headers")?
                        .1
                        .extend(payload);
                    if flags & END_STREAM != 0
                        && let Some((path, body)) = calls.remove(&id)
                    {
                        let method = path.rsplit('/').next().unwrap_or_default();
                        self.reply(
                            id,
                            handler(
                                method,
                                body.get(MESSAGE_PREFIX_LENGTH..).context("no message")?,
                            ),
                        )?;
                    }
                }
                _ => {}
            }
        }
    }

    fn reply(&mut self, id: u32, outcome: Result<Option<Vec<u8>>>) -> Result<()> {
        self.write_headers(
            0,
            id,
            [(":status", "200"), ("content-type", "application/grpc")],
        )?;
        let (status, explanation) = match outcome {
            Ok(Some(message)) => {
                self.write(
                    DATA,
                    0,
                    id,
                    &[&[0], &(message.len() as u32).to_be_bytes()[..], &message].concat(),
                )?;
                ("0", String::new())
            }
            Ok(None) => ("12", "unimplemented".to_owned()),
            Err(error) => (
                "13",
                format!("{error:#}")
                    .bytes()
                    .map(|byte| format!("%{byte:02X}"))
                    .collect(),
            ),
        };
        self.write_headers(
            END_STREAM,
            id,
            [("grpc-status", status), ("grpc-message", &explanation)],
        )
    }

    fn read(&mut self) -> Result<(u8, u8, u32, Vec<u8>)> {
        let mut header = [0; 9];
        self.stream.read_exact(&mut header)?;
        let [high, middle, low, kind, flags, id @ ..] = header;
        let mut payload = vec![0; u32::from_be_bytes([0, high, middle, low]) as usize];
        self.stream.read_exact(&mut payload)?;
        Ok((kind, flags, u32::from_be_bytes(id), payload))
    }

    fn write_headers(&mut self, flags: u8, id: u32, headers: [(&str, &str); 2]) -> Result<()> {
        let block = self
            .encoder
            .encode(headers.map(|(name, value)| (name.as_bytes(), value.as_bytes())));
        self.write(HEADERS, flags | END_HEADERS, id, &block)
    }

    fn write(&mut self, kind: u8, flags: u8, id: u32, payload: &[u8]) -> Result<()> {
        let length = (payload.len() as u32).to_be_bytes();
        Ok(self
            .stream
            .write_all(&[&length[1..], &[kind, flags], &id.to_be_bytes(), payload].concat())?)
    }
}
