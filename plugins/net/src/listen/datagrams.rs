//! Listening on UDP. Its senders cannot be slowed, so reading goes on while a channel is full.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;

use flumen_engine::config::{ByteSize, Check, Invalid};
use flumen_engine::plugin::{Intake, Task};
use flumen_engine::{Batch, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use socket2::SockRef;
use tokio::net::UdpSocket;

use super::Endpoints;

const LARGEST_DATAGRAM: usize = 64 << 10;
/// How many are read before other tasks get a turn.
const BURST: usize = 1024;
/// More than the system buffers for one socket.
const MOST_READ_AFTER_STOP: usize = 64 * BURST;

/// The limit of a UDP source, as a `+group`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DatagramSettings {
    /// The memory for datagrams that wait for a full channel. Further ones are dropped and counted.
    #[serde(default = "ByteSize::mib::<8>")]
    max_buffered_bytes: ByteSize,
}

/// A checked UDP listener, not yet bound.
pub struct Receiver {
    endpoints: Endpoints,
    max_buffered_bytes: usize,
}

/// Turns datagrams into events.
pub trait Decoder: Send + 'static {
    fn decode(&mut self, datagrams: Datagrams) -> impl Future<Output = Batch> + Send;
}

/// Received datagrams, in order.
#[derive(Default)]
pub struct Datagrams {
    data: Vec<u8>,
    /// The sender and the length of each.
    index: Vec<(SocketAddr, usize)>,
}

struct Inbox {
    intake: Intake,
    buffer: Vec<u8>,
    waiting: Datagrams,
    limit: usize,
}

impl DatagramSettings {
    pub fn build(
        self,
        endpoints: impl Into<Endpoints>,
        check: &mut Check<'_>,
    ) -> Result<Receiver, Invalid> {
        const LARGEST_BATCH: u64 = 256 << 20;
        let endpoints = endpoints.into();
        endpoints.claim("UDP", check)?;
        let max_buffered_bytes = self.max_buffered_bytes.0.min(LARGEST_BATCH) as usize;
        Ok(Receiver { endpoints, max_buffered_bytes })
    }
}

impl Receiver {
    /// Binds the port, and returns the source's task.
    pub async fn start(&self, intake: Intake, decoder: impl Decoder) -> Result<Task> {
        let limit = self.max_buffered_bytes;
        let bind = |address| {
            let socket = std::net::UdpSocket::bind(address)?;
            socket.set_nonblocking(true)?;
            // The system grants what it allows.
            _ = SockRef::from(&socket).set_recv_buffer_size(limit.max(1 << 20));
            Ok((socket.local_addr()?, socket))
        };
        let socket = self.endpoints.bind(intake.context(), bind).await?.remove(0);
        let (buffer, waiting) = (vec![0; LARGEST_DATAGRAM], Datagrams::default());
        Ok(Box::pin(Inbox { intake, buffer, waiting, limit }.run(socket, decoder)))
    }
}

impl Datagrams {
    pub fn iter(&self) -> impl Iterator<Item = (SocketAddr, &[u8])> {
        let mut rest = &self.data[..];
        self.index.iter().map_while(move |&(peer, length)| Some((peer, rest.split_off(..length)?)))
    }

    fn weight(&self) -> usize {
        self.data.len() + size_of_val(self.index.as_slice())
    }
}

impl Inbox {
    async fn run(mut self, socket: std::net::UdpSocket, mut decoder: impl Decoder) -> Result<()> {
        let (intake, watched) = (self.intake.clone(), UdpSocket::from_std(socket.try_clone()?)?);
        loop {
            if self.waiting.index.is_empty() {
                tokio::select! {
                    () = intake.stopped() => {}
                    received = self.receive(&watched) => received?,
                }
            }
            let is_last = intake.is_stopped();
            if is_last {
                // The runtime may not yet have heard of the last datagrams, so this asks the system.
                self.read(MOST_READ_AFTER_STOP, |buffer| socket.recv_from(buffer))?;
            }
            let datagrams = std::mem::take(&mut self.waiting);
            let mut sent = pin!(async { intake.send(decoder.decode(datagrams).await).await });
            loop {
                tokio::select! {
                    biased;
                    sent = &mut sent => break drop(sent?),
                    received = self.receive(&watched), if !is_last => received?,
                }
            }
            if is_last {
                return Ok(());
            }
        }
    }

    async fn receive(&mut self, socket: &UdpSocket) -> io::Result<()> {
        tokio::task::yield_now().await;
        socket.readable().await?;
        self.read(BURST, |buffer| socket.try_recv_from(buffer))
    }

    fn read(
        &mut self,
        most: usize,
        next: impl Fn(&mut [u8]) -> io::Result<(usize, SocketAddr)>,
    ) -> io::Result<()> {
        let mut dropped = 0;
        for _ in 0..most {
            let (length, peer) = match next(&mut self.buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                received => received?,
            };
            if self.waiting.weight() > self.limit {
                dropped += 1;
                continue;
            }
            self.waiting.data.extend_from_slice(&self.buffer[..length]);
            self.waiting.index.push((super::canonical(peer), length));
        }
        if dropped > 0 {
            let context = self.intake.context();
            context.metrics().dropped.add(dropped);
            context
                .report("datagrams are dropped, since the channel and `maxBufferedBytes` are full");
        }
        Ok(())
    }
}
