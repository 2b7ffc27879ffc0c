use std::sync::Arc;

use flumen_engine::anyhow::ensure;
use flumen_engine::config::{ByteSize, Check, Invalid};
use flumen_engine::plugin::{Intake, Plugin, Source, Task};
use flumen_engine::{Result, async_trait};
use flumen_net::listen::{Address, Connection, Listener, ListenerSettings};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::ip_filter::{IpFilter, IpFilterSettings};
use crate::rpc::{Compression, Server};

/// Takes events by Avro RPC from other agents, and from Flume's client library and log4j appender.
///
/// A call is confirmed once the channels have all its events. If one stays full for its
/// `keep-alive`, the call fails and none of its events is stored.
#[derive(Deserialize, JsonSchema)]
struct Settings {
    #[serde(rename = "+address")]
    address: Address,
    /// `none` or `deflate`. Senders must have the same.
    #[serde(rename = "compression-type", default)]
    compression: Compression,
    /// The largest call, after decompression, from 4KiB to 1GiB. A larger one ends its connection.
    #[serde(rename = "maxRequestSize", default = "ByteSize::mib::<32>")]
    max_request_size: ByteSize,
    #[serde(rename = "+filter")]
    filter: IpFilterSettings,
    #[serde(rename = "+listener")]
    listener: ListenerSettings,
}

flumen_engine::register!(Settings);

impl Plugin for Settings {
    type Kind = dyn Source;
    const NAMES: &[&str] = &["avro", "org.apache.flume.source.AvroSource"];
    const IGNORED: &[&str] = &["threads"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Source>, Invalid> {
        let (listener, filter) =
            (self.listener.build(self.address, check), self.filter.build(check));
        if !(4 << 10..=1 << 30).contains(&self.max_request_size.0) {
            return Err(check.error("maxRequestSize", "it must be from 4KiB to 1GiB"));
        }
        let server = Server::new(self.compression, self.max_request_size.0 as usize);
        Ok(Box::new(AvroSource { listener: listener?, service: Arc::new((filter?, server)) }))
    }
}

struct AvroSource {
    listener: Listener,
    service: Arc<(IpFilter, Server)>,
}

#[async_trait]
impl Source for AvroSource {
    async fn start(&self, intake: Intake) -> Result<Task> {
        let service = self.service.clone();
        let serve = move |socket, connection: Connection| {
            let service = service.clone();
            async move {
                let (filter, server) = &*service;
                ensure!(filter.allows(connection.peer.ip()).await?, "`ipFilterRules` deny it");
                server.serve(socket, &connection).await
            }
        };
        self.listener.start(intake, serve).await
    }
}
