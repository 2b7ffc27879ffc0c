use flumen_engine::Batch;
use flumen_engine::config::{Check, Invalid};
use flumen_engine::plugin::{Plugin, Route, Routing, Selector};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::members::channel_indexes;

/// Sends every event to all of the source's channels. This is the default.
#[derive(Deserialize, JsonSchema)]
struct Replicating {
    /// Channels that the source does not wait for. While one is full, its copies are dropped and counted.
    #[serde(default)]
    optional: Vec<String>,
}

flumen_engine::register!(Replicating);

impl Plugin for Replicating {
    type Kind = dyn Selector;
    const NAMES: &[&str] = &["replicating", "org.apache.flume.channel.ReplicatingChannelSelector"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Selector>, Invalid> {
        let optional = channel_indexes(check, "optional", &self.optional)?;
        Ok(Box::new(Copies {
            optional: (0..check.members().len()).map(|index| optional.contains(&index)).collect(),
        }))
    }
}

struct Copies {
    /// For each channel, whether it is optional.
    optional: Vec<bool>,
}

impl Selector for Copies {
    fn select(&self, batch: Batch) -> Routing {
        let copies = std::iter::repeat_n(batch, self.optional.len()).enumerate();
        let routes = copies
            .map(|(channel, batch)| Route { channel, optional: self.optional[channel], batch })
            .collect();
        Routing { routes, ..Routing::default() }
    }

    fn is_optional(&self, channel: usize) -> bool {
        self.optional[channel]
    }
}
