use bytes::Bytes;
use flumen_engine::config::{Check, Invalid};
use flumen_engine::lines::LineFormat;
use flumen_engine::plugin::{Intake, Plugin, Source, Task};
use flumen_engine::{Batch, BatchBuilder, Result, async_trait};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::listen::{Address, DatagramSettings, Datagrams, Decoder, Receiver};

/// Listens on a UDP port and makes an event of each line of each datagram.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Settings {
    #[serde(rename = "+address")]
    address: Address,
    /// The name of a header for the sender, which it holds as `/address:port`.
    remote_address: Option<String>,
    #[serde(rename = "+datagrams")]
    datagrams: DatagramSettings,
}

flumen_engine::register!(Settings);

struct NetcatUdp {
    receiver: Receiver,
    lines: Lines,
}

#[derive(Clone)]
struct Lines {
    sender_header: Option<String>,
}

impl Plugin for Settings {
    type Kind = dyn Source;
    const NAMES: &[&str] = &["netcatudp", "org.apache.flume.source.NetcatUdpSource"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Source>, Invalid> {
        let receiver = self.datagrams.build(self.address, check)?;
        Ok(Box::new(NetcatUdp { receiver, lines: Lines { sender_header: self.remote_address } }))
    }
}

#[async_trait]
impl Source for NetcatUdp {
    async fn start(&self, intake: Intake) -> Result<Task> {
        self.receiver.start(intake, self.lines.clone()).await
    }
}

impl Decoder for Lines {
    async fn decode(&mut self, datagrams: Datagrams) -> Batch {
        let (format, mut builder) = (LineFormat::new(LineFormat::LONGEST), BatchBuilder::default());
        for (peer, datagram) in datagrams.iter() {
            let sender = self.sender_header.as_deref().map(|name| (name, format!("/{peer}")));
            let headers = sender.iter().map(|(name, value)| (*name, value.as_str()));
            for line in format.split(Bytes::copy_from_slice(datagram), true).0.events() {
                builder.push_with_headers(headers.clone(), |body| body.extend(line.body()));
            }
        }
        builder.finish()
    }
}
