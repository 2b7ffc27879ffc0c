use std::collections::BTreeMap;
use std::sync::Arc;

use flumen_engine::config::{ByteSize, Check, Invalid};
use flumen_engine::lines::{Charset, LineFormat};
use flumen_engine::plugin::{Intake, Plugin, Source, Task};
use flumen_engine::{Batch, Result, async_trait};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::Host;
use super::format::{Dialect, Format, FormatSettings};
use super::framing::{End, Frame, Framer};
use super::parser::{Parser, Unfinished};
use crate::listen::{Connection, Endpoints, Listener, ListenerSettings, Socket};

const SMALLEST_READ: usize = 4 << 10;
const LARGEST_READ: usize = 256 << 10;

/// Listens for syslog on a TCP port: RFC 3164 and RFC 5424, as lines or with lengths.
///
/// Events get the headers `Facility`, `Severity`, `priority`, `version`, `timestamp` and `host`.
/// While a channel is full, senders wait.
#[derive(Deserialize, JsonSchema)]
struct SyslogTcp {
    /// The port to listen on.
    port: u16,
    #[serde(rename = "+common")]
    common: Common,
}

/// Listens for syslog on several TCP ports, like `syslogtcp`.
///
/// Its headers for the priority and the version are `Priority` and `Version`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Multiport {
    /// The ports to listen on.
    ports: Vec<u16>,
    /// The name of a header for the port that a message came to.
    port_header: Option<String>,
    /// The charset that senders use. Bodies are UTF-8.
    #[serde(rename = "charset.default", default)]
    charset: Charset,
    /// The charset of one port, as in `charset.port.514`.
    #[serde(rename = "charset.port", default)]
    port_charsets: BTreeMap<String, Charset>,
    #[serde(rename = "+common")]
    common: Common,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Common {
    #[serde(rename = "+host")]
    host: Host,
    /// The most bytes in one event. A longer message is split, and each part gets its headers and
    /// `flume.syslog.status=Incomplete`.
    #[serde(default = "ByteSize::mib::<1>")]
    event_size: ByteSize,
    #[serde(rename = "+format")]
    format: FormatSettings,
    #[serde(rename = "+listener")]
    listener: ListenerSettings,
}

flumen_engine::register!(SyslogTcp);
flumen_engine::register!(Multiport);

struct Server {
    listener: Listener,
    protocol: Arc<Protocol>,
}

struct Protocol {
    format: Format,
    longest: usize,
    ports: Ports,
}

/// What depends on the port that a sender chose.
#[derive(Default)]
struct Ports {
    header: Option<String>,
    charset: Charset,
    charsets: BTreeMap<String, Charset>,
}

impl Plugin for SyslogTcp {
    type Kind = dyn Source;
    const NAMES: &[&str] = &["syslogtcp", "org.apache.flume.source.SyslogTcpSource"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Source>, Invalid> {
        let endpoints = |host: Host| host.with_ports("port", vec![self.port]);
        self.common.build(endpoints, Dialect::SinglePort, Ports::default(), check)
    }
}

impl Plugin for Multiport {
    type Kind = dyn Source;
    const NAMES: &[&str] =
        &["multiport_syslogtcp", "org.apache.flume.source.MultiportSyslogTCPSource"];
    const IGNORED: &[&str] = &["batchSize", "readBufferBytes", "numProcessors"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Source>, Invalid> {
        for key in self.port_charsets.keys() {
            if !self.ports.iter().any(|port| port.to_string() == *key) {
                check.warn(&format!("charset.port.{key}"), "this is not one of `ports`");
            }
        }
        let ports =
            Ports { header: self.port_header, charset: self.charset, charsets: self.port_charsets };
        let endpoints = |host: Host| host.with_ports("ports", self.ports);
        self.common.build(endpoints, Dialect::Multiport, ports, check)
    }
}

impl Common {
    fn build(
        self,
        endpoints: impl FnOnce(Host) -> Endpoints,
        dialect: Dialect,
        ports: Ports,
        check: &mut Check<'_>,
    ) -> Result<Box<dyn Source>, Invalid> {
        let listener = self.listener.build(endpoints(self.host), check);
        let longest = self.event_size.0.min(LineFormat::LONGEST as u64) as usize;
        let protocol = Protocol { format: self.format.build(dialect, check)?, longest, ports };
        Ok(Box::new(Server { listener: listener?, protocol: Arc::new(protocol) }))
    }
}

#[async_trait]
impl Source for Server {
    async fn start(&self, intake: Intake) -> Result<Task> {
        let protocol = self.protocol.clone();
        let serve = move |socket, connection| protocol.clone().serve(socket, connection);
        self.listener.start(intake, serve).await
    }
}

impl Protocol {
    async fn serve(self: Arc<Self>, socket: Socket, connection: Connection) -> Result<()> {
        let mut stream = connection.secure(socket.drained_at_stop(&connection)).await?;
        let Connection { peer, port, intake, share, .. } = connection;
        let mut sender = self.format.sender_headers(peer.ip()).await;
        sender.extend(self.ports.header.clone().map(|header| (header, port.to_string())));
        let charset = *self.ports.charsets.get(&port.to_string()).unwrap_or(&self.ports.charset);
        let mut decoder = StreamDecoder::new(self.longest, charset);
        let mut read_size = SMALLEST_READ;
        loop {
            decoder.pending.reserve(read_size);
            let read = (&mut stream).take(read_size as u64).read_buf(&mut decoder.pending).await;
            let end = match read {
                Ok(0) => End::Clean,
                Ok(_) => End::Open,
                Err(_) => End::Broken,
            };
            let undecoded = decoder.pending.len();
            let mut batch = decoder.decode(&self.format, intake.context().clock().now(), end);
            if !batch.is_empty() {
                sender.iter().for_each(|(name, value)| batch.set_header(name, value));
                intake.send(batch).await?;
            }
            read_size = match read? {
                0 => return Ok(stream.shutdown().await?),
                count => (count * 4).clamp(SMALLEST_READ, LARGEST_READ),
            };
            decoder.pending.shrink_to(2 * (decoder.pending.len() + read_size));
            // Giving up an overdraft in the middle of a message would let all connections grow in turn.
            if decoder.pending.len() < undecoded {
                share.keep(decoder.pending.len());
            }
        }
    }
}

/// Turns one connection's bytes into events.
pub(super) struct StreamDecoder {
    /// Bytes that are not yet part of an event.
    pub pending: Vec<u8>,
    framer: Framer,
    charset: Charset,
    unfinished: Unfinished,
}

impl StreamDecoder {
    pub fn new(longest: usize, charset: Charset) -> Self {
        let framer = Framer::new(longest, charset);
        Self { pending: Vec::new(), framer, charset, unfinished: Unfinished::new() }
    }

    /// Takes the messages from `pending`, which `end` follows.
    pub fn decode(&mut self, format: &Format, now: i64, end: End) -> Batch {
        let mut input = &self.pending[..];
        let (mut parser, bytes) = (None, input.len());
        while let Some(frame) = self.framer.next(&mut input, end) {
            let frame = Frame { text: &self.charset.decode(frame.text), ..frame };
            let parser = parser.get_or_insert_with(|| Parser::new(format, now, bytes));
            parser.push(frame, &mut self.unfinished);
        }
        self.pending.drain(..bytes - input.len());
        parser.map(Parser::finish).unwrap_or_default()
    }
}
