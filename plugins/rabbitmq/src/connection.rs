//! A connection with its one channel.

use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use flumen_net::Stream;
use flumen_net::remote::Remote;
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use crate::wire::{self, Fields, Method, Put};

const HEARTBEAT_SECONDS: u16 = 30;
const SILENCE: Duration = Duration::from_secs(2 * HEARTBEAT_SECONDS as u64);
const READ_BYTES: usize = 256 << 10;
const CAPABILITIES: [&str; 5] = [
    "authentication_failure_close",
    "basic.nack",
    "connection.blocked",
    "consumer_cancel_notify",
    "publisher_confirms",
];

pub struct Connection {
    input: ReadHalf<Stream>,
    buffer: Vec<u8>,
    /// How much of `buffer` has been handed out.
    used: usize,
    /// Frames for the broker. A failure to write them shows when reading.
    pub output: UnboundedSender<Vec<u8>>,
    /// Writes beside the reading, so that heartbeats go out whatever the owner waits for.
    _writer: JoinSet<std::io::Result<()>>,
    pub largest_frame: usize,
    /// How long to let more arrive after a small read.
    pub gathering: Duration,
    next_read: Option<Instant>,
    content: Content,
}

/// The message that is being put together from its frames.
#[derive(Default)]
struct Content {
    method: Method,
    arguments: Vec<u8>,
    properties: Vec<u8>,
    body: Vec<u8>,
    body_length: u64,
}

/// A method from the broker. Only a delivered or returned message has properties and a body.
pub struct Incoming<'a> {
    pub method: Method,
    pub arguments: Fields<'a>,
    pub properties: &'a [u8],
    pub body: &'a [u8],
}

/// The broker has closed the channel or the connection.
#[derive(Debug)]
pub struct Closed {
    pub code: u16,
    pub text: String,
}

impl std::fmt::Display for Closed {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "the broker says {}", self.text)
    }
}

impl std::error::Error for Closed {}

impl Connection {
    /// Logs in and opens the channel. The broker lists the connection under `label`.
    pub async fn open(stream: Stream, remote: &Remote, label: &str) -> Result<Self> {
        let ((input, output), (sender, frames)) = (tokio::io::split(stream), unbounded_channel());
        _ = sender.send(b"AMQP\0\0\x09\x01".to_vec());
        let mut writer = JoinSet::new();
        writer.spawn(write(output, frames));
        let mut this = Self {
            input,
            buffer: Vec::new(),
            used: 0,
            output: sender,
            _writer: writer,
            largest_frame: wire::LARGEST_FRAME,
            gathering: Duration::ZERO,
            next_read: None,
            content: Content::default(),
        };
        this.wait_for(wire::START).await?;
        let user = remote.username.as_deref().unwrap_or("guest");
        let password = remote.password.as_ref().map_or("guest", |secret| &secret.0);
        this.send(wire::START_OK, |out| {
            out.long(|out| {
                out.entry("product", "flumen").entry("connection_name", label);
                out.short("capabilities").raw(b"F").long(|out| {
                    CAPABILITIES.iter().fold(out, |out, name| out.short(name).raw(b"t\x01"))
                })
            });
            let login = format!("\0{user}\0{password}");
            out.short("PLAIN").long(|out| out.raw(login.as_bytes())).short("en_US")
        });
        let tune = this.wait_for(wire::TUNE).await?;
        let offered = Fields(tune.get(2..).unwrap_or_default()).u32()? as usize;
        let largest = if offered == 0 { usize::MAX } else { offered.max(4096) };
        this.largest_frame = largest.min(wire::LARGEST_FRAME);
        this.send(wire::TUNE_OK, |out| {
            out.raw(&wire::CHANNEL.to_be_bytes()).raw(&(this.largest_frame as u32).to_be_bytes());
            out.raw(&HEARTBEAT_SECONDS.to_be_bytes())
        });
        let host = if remote.path.is_empty() { "/" } else { &remote.path };
        this.call(wire::OPEN, |out| out.short(host).raw(&[0, 0])).await?;
        this.open_channel().await?;
        Ok(this)
    }

    pub async fn open_channel(&mut self) -> Result<()> {
        self.call(wire::CHANNEL_OPEN, |out| out.short("")).await.map(drop)
    }

    pub fn send(&self, method: Method, fill: impl FnOnce(&mut Vec<u8>) -> &mut Vec<u8>) {
        let mut frame = Vec::new();
        frame.method(method, fill);
        _ = self.output.send(frame);
    }

    /// Sends a method, and returns the arguments of its answer.
    pub async fn call(
        &mut self,
        method: Method,
        fill: impl FnOnce(&mut Vec<u8>) -> &mut Vec<u8>,
    ) -> Result<Vec<u8>> {
        self.send(method, fill);
        self.wait_for((method.0, method.1 + 1)).await
    }

    /// The arguments of the next such method. Others before it are passed over.
    pub async fn wait_for(&mut self, method: Method) -> Result<Vec<u8>> {
        loop {
            while let Some(incoming) = self.next()? {
                if incoming.method == method {
                    return Ok(incoming.arguments.0.to_vec());
                }
            }
            self.read().await?;
        }
    }

    /// Waits for more from the broker. It may be cancelled.
    pub async fn read(&mut self) -> Result<()> {
        if let Some(moment) = self.next_read.filter(|moment| *moment > Instant::now()) {
            sleep_until(moment).await;
        }
        self.buffer.drain(..std::mem::take(&mut self.used));
        self.buffer.reserve(READ_BYTES);
        let read = timeout(SILENCE, self.input.read_buf(&mut self.buffer)).await;
        let count = read.ok().context("the broker has fallen silent")?;
        let count = count.context("the connection broke")?;
        ensure!(count > 0, "the broker closed the connection");
        self.next_read = (count < READ_BYTES / 4).then(|| Instant::now() + self.gathering);
        Ok(())
    }

    /// The next whole method among what has been read.
    pub fn next(&mut self) -> Result<Option<Incoming<'_>>> {
        let content = &mut self.content;
        while let Some((kind, payload)) = wire::split_frame(&self.buffer[self.used..])? {
            self.used += payload.len() + wire::FRAME_OVERHEAD;
            let mut fields = Fields(payload);
            match kind {
                wire::METHOD => match (fields.u16()?, fields.u16()?) {
                    wire::CLOSE | wire::CHANNEL_CLOSE => {
                        let code = fields.u16()?;
                        let text = String::from_utf8_lossy(fields.short()?).into_owned();
                        bail!(Closed { code, text });
                    }
                    method @ (wire::DELIVER | wire::RETURN) => {
                        content.method = method;
                        fields.0.clone_into(&mut content.arguments);
                        continue;
                    }
                    method => {
                        let arguments = fields;
                        return Ok(Some(Incoming {
                            method,
                            arguments,
                            properties: &[],
                            body: &[],
                        }));
                    }
                },
                wire::HEADER => {
                    fields.take(4)?;
                    content.body_length = fields.u64()?;
                    fields.0.clone_into(&mut content.properties);
                    content.body.clear();
                    content.body.shrink_to(READ_BYTES);
                }
                wire::BODY => content.body.extend_from_slice(payload),
                _ => continue,
            }
            if content.body.len() as u64 >= content.body_length {
                let Content { method, arguments, properties, body, .. } = content;
                let (method, arguments) = (*method, Fields(arguments));
                return Ok(Some(Incoming { method, arguments, properties, body }));
            }
        }
        Ok(None)
    }

    /// Says goodbye, after which the broker has dealt with all that was sent.
    pub async fn close(&mut self) -> Result<()> {
        for method in [wire::CHANNEL_CLOSE, wire::CLOSE] {
            self.call(method, |out| out.raw(&200_u16.to_be_bytes()).short("").raw(&[0; 4])).await?;
        }
        Ok(())
    }
}

async fn write(
    mut output: WriteHalf<Stream>,
    mut frames: UnboundedReceiver<Vec<u8>>,
) -> std::io::Result<()> {
    let mut heartbeat = Vec::new();
    heartbeat.frame(wire::HEARTBEAT, 0, |out| out);
    while let Some(frames) =
        timeout(SILENCE / 4, frames.recv()).await.unwrap_or_else(|_| Some(heartbeat.clone()))
    {
        output.write_all(&frames).await?;
        output.flush().await?;
    }
    Ok(())
}
