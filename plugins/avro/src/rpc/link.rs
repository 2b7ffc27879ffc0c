//! A client's connection, up to the end of its handshake.

use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use flumen_engine::config::{Check, Invalid, Millis, Seconds, count};
use flumen_net::Stream;
use flumen_net::tls::{ClientSettings, ClientTls};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::io::{AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::net::TcpStream;

use super::call::PING;
use super::frame::{MessageReader, put_message};
use super::{Compression, handshake};
use crate::binary::Reader;

const LARGEST_REPLY: usize = 1 << 20;
const DEFAULT_TIMEOUT_MILLIS: u64 = 20_000;

/// The settings that the sink and `avro-client` share.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub struct LinkSettings {
    /// The most events in a call to Flume. Calls to flumen are sized in bytes instead.
    #[serde(default = "count::<100>")]
    batch_size: usize,
    /// How long connecting and the handshakes may take. As in Flume, under 1s means the default.
    #[serde(default = "Millis::of::<DEFAULT_TIMEOUT_MILLIS>")]
    connect_timeout: Millis,
    /// How long the answer to a call may take. As in Flume, under 1s means the default.
    #[serde(default = "Millis::of::<DEFAULT_TIMEOUT_MILLIS>")]
    request_timeout: Millis,
    /// The age at which a connection is renewed, so that a load balancer can move it. 0 is never.
    #[serde(default)]
    reset_connection_interval: Seconds,
    /// `none` or `deflate`. The receiver must have the same.
    #[serde(default)]
    compression_type: Compression,
    /// From 1, the fastest, to 9, the smallest. 0 does not compress.
    #[serde(default = "count::<6>")]
    compression_level: usize,
    /// Whether the connection uses TLS.
    #[serde(default)]
    ssl: bool,
    #[serde(rename = "+tls")]
    tls: ClientSettings,
}

/// Where events go, and how.
pub struct Target {
    /// Hosts and ports. After a failure the next one is tried.
    pub addresses: Vec<(String, u16)>,
    pub batch_size: usize,
    pub request_timeout: Duration,
    pub(super) lifetime: Option<Duration>,
    connect_timeout: Duration,
    compression: (Compression, u32),
    tls: ClientTls,
}

pub(super) struct Link {
    pub input: MessageReader<ReadHalf<Stream>>,
    pub output: WriteHalf<Stream>,
    /// The size of the largest call, if the server takes pipelined ones.
    pub pipeline_limit: Option<usize>,
}

impl LinkSettings {
    pub fn build(
        self,
        addresses: Vec<(String, u16)>,
        check: &mut Check<'_>,
    ) -> Result<Target, Invalid> {
        let tls = self.tls.build(self.ssl, check);
        if self.compression_level > 9 {
            return Err(check.error("compression-level", "it must be from 0 to 9"));
        }
        let timeout = |Millis(time)| match time.as_secs() {
            0 => Duration::from_millis(DEFAULT_TIMEOUT_MILLIS),
            _ => time,
        };
        Ok(Target {
            addresses,
            batch_size: self.batch_size.max(1),
            request_timeout: timeout(self.request_timeout),
            lifetime: Some(self.reset_connection_interval.0).filter(|time| !time.is_zero()),
            connect_timeout: timeout(self.connect_timeout),
            compression: (self.compression_type, self.compression_level as u32),
            tls: tls?,
        })
    }
}

impl Target {
    pub(super) async fn connect(&self, host: &str, port: u16) -> Result<Link> {
        const HINT: &str = "no Avro handshake; are `ssl` and `compression-type` the same at both \
            ends, and does `ipFilter` let this machine in?";
        let connect = async {
            let socket = TcpStream::connect((host.trim_matches(['[', ']']), port)).await?;
            socket.set_nodelay(true)?;
            let (compression, level) = self.compression;
            let stream = self.tls.secure(host, compression.wrap(socket, level)).await?;
            greet(stream).await.context(HINT)
        };
        let connected = tokio::time::timeout(self.connect_timeout, connect).await;
        connected.map_err(|_| anyhow!("no answer within `connect-timeout`"))?
    }
}

async fn greet(stream: Stream) -> Result<Link> {
    let (input, mut output) = tokio::io::split(stream);
    let (mut request, mut message) = (Vec::new(), Vec::new());
    handshake::put_request(&mut request);
    put_message(&mut message, 0, &[&request, PING]);
    output.write_all(&message).await?;
    output.flush().await?;
    let mut input = MessageReader::new(input, LARGEST_REPLY, None);
    let pipeline_limit = handshake::read_response(&mut Reader(&input.read().await?.bytes))?;
    Ok(Link { input, output, pipeline_limit })
}
