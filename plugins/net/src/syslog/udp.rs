use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use flumen_engine::config::{Check, Invalid};
use flumen_engine::plugin::{Intake, Plugin, Source, Task};
use flumen_engine::time::Clock;
use flumen_engine::{Batch, Result, async_trait};
use futures_util::{StreamExt, stream};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Host;
use super::format::{Dialect, Format, FormatSettings};
use super::framing::Frame;
use super::parser::{Parser, Unfinished};
use crate::listen::{DatagramSettings, Datagrams, Decoder, Receiver};

const MOST_SENDERS_KNOWN: usize = 10_000;
const SENDERS_KNOWN_MILLIS: i64 = 600_000;
const LOOKUPS_AT_ONCE: usize = 16;

/// Listens for syslog on a UDP port. Each datagram is one event, with the headers of `syslogtcp`.
#[derive(Deserialize, JsonSchema)]
struct Settings {
    /// The port to listen on.
    port: u16,
    #[serde(rename = "+host")]
    host: Host,
    #[serde(rename = "+format")]
    format: FormatSettings,
    #[serde(rename = "+datagrams")]
    datagrams: DatagramSettings,
}

flumen_engine::register!(Settings);

struct SyslogUdp {
    receiver: Receiver,
    format: Arc<Format>,
}

struct Messages {
    format: Arc<Format>,
    clock: Clock,
    /// The headers of recent senders, since looking up a name is slow.
    senders: HashMap<IpAddr, Vec<(String, String)>>,
    senders_since: i64,
}

impl Plugin for Settings {
    type Kind = dyn Source;
    const NAMES: &[&str] = &["syslogudp", "org.apache.flume.source.SyslogUDPSource"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Source>, Invalid> {
        let receiver = self.datagrams.build(self.host.with_ports("port", vec![self.port]), check);
        let format = Arc::new(self.format.build(Dialect::SinglePort, check)?);
        Ok(Box::new(SyslogUdp { receiver: receiver?, format }))
    }
}

#[async_trait]
impl Source for SyslogUdp {
    async fn start(&self, intake: Intake) -> Result<Task> {
        let (format, clock) = (self.format.clone(), intake.context().clock().clone());
        let messages = Messages { format, clock, senders: HashMap::new(), senders_since: 0 };
        self.receiver.start(intake, messages).await
    }
}

impl Messages {
    async fn learn_senders(&mut self, datagrams: &Datagrams, now: i64) {
        let is_stale = now - self.senders_since > SENDERS_KNOWN_MILLIS;
        if is_stale || self.senders.len() > MOST_SENDERS_KNOWN {
            (self.senders, self.senders_since) = (HashMap::new(), now);
        }
        let senders = datagrams.iter().map(|(peer, _)| peer.ip());
        let mut new: Vec<_> = senders.filter(|ip| !self.senders.contains_key(ip)).collect();
        new.sort_unstable();
        new.dedup();
        let format = &self.format;
        let lookups =
            stream::iter(new).map(|ip| async move { (ip, format.sender_headers(ip).await) });
        self.senders.extend(lookups.buffer_unordered(LOOKUPS_AT_ONCE).collect::<Vec<_>>().await);
    }
}

impl Decoder for Messages {
    async fn decode(&mut self, datagrams: Datagrams) -> Batch {
        let now = self.clock.now();
        self.learn_senders(&datagrams, now).await;
        let mut parser = Parser::new(&self.format, now, 0);
        for (peer, datagram) in datagrams.iter() {
            let frame = Frame::whole(datagram);
            if !frame.text.is_empty() {
                let mut event = parser.push(frame, &mut Unfinished::new());
                for (name, value) in &self.senders[&peer.ip()] {
                    event.header(name, value);
                }
            }
        }
        parser.finish()
    }
}
