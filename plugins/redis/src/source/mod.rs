//! The `redis` source.

mod entries;
mod list;
mod numbering;
mod pubsub;
mod pull;
mod stream;

use std::sync::Arc;
use std::time::Duration;

use flumen_engine::config::{Check, Invalid, Seconds, count};
use flumen_engine::plugin::{Intake, Plugin, Replay, Source, Task};
use flumen_engine::{Result, async_trait};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::server::{Server, ServerSettings, State};
use list::List;
use numbering::Numbering;
use stream::Stream;

/// Redis serves nobody else during a read.
const LARGEST_BATCH: usize = 7000;

/// Reads a Redis stream in a consumer group, takes from a list, or subscribes to channels.
///
/// Entries and items stay in Redis until their events are safe. Pub/sub keeps nothing for an agent
/// that is away.
#[derive(Deserialize, JsonSchema)]
struct Settings {
    #[serde(rename = "+server")]
    server: ServerSettings,
    #[serde(rename = "+reading")]
    reading: Reading,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Reading {
    /// `stream`, `list` or `pubsub`.
    mode: Mode,
    /// The stream or the list. For `pubsub`, any number of channels.
    #[serde(default)]
    key: Vec<String>,
    /// For `pubsub`, patterns of channels, such as `views.*`.
    #[serde(default)]
    patterns: Vec<String>,
    /// The stream's consumer group. It is created if it does not exist.
    #[serde(default = "default_group")]
    group: String,
    /// Where a new group begins in the stream: `beginning` or `end`.
    #[serde(default)]
    start_from: Start,
    /// The field of a stream's entry that is the body. The others become headers. An entry without
    /// it has a JSON object of all its fields as the body.
    #[serde(default = "crate::sink::default_body_field")]
    body_field: String,
    /// The end of the list to take from: `left` goes with RPUSH, and `right` with LPUSH.
    #[serde(default)]
    pop_from: End,
    /// The name under which it holds entries or items, which no other reader may have. By default
    /// one is made up and kept in the agent's state.
    consumer: Option<String>,
    /// How long another consumer must be gone until what it holds is taken over. 0 is never.
    #[serde(default = "Seconds::of::<900>")]
    claim_after: Seconds,
    /// The most entries or items in one read, up to 7000.
    #[serde(default = "count::<4000>")]
    batch_size: usize,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Mode {
    Stream,
    List,
    Pubsub,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Start {
    #[default]
    Beginning,
    End,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum End {
    #[default]
    Left,
    Right,
}

fn default_group() -> String {
    "flumen".to_owned()
}

flumen_engine::register!(Settings);

impl Plugin for Settings {
    type Kind = dyn Source;
    const NAMES: &[&str] = &["redis"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Source>, Invalid> {
        let (server, reading) = (self.server.build(check), self.reading);
        let unused: &[&str] = match reading.mode {
            Mode::Stream => &["patterns", "popFrom"],
            Mode::List => &["patterns", "group", "startFrom", "bodyField"],
            Mode::Pubsub => {
                &["group", "startFrom", "bodyField", "popFrom", "consumer", "claimAfter"]
            }
        };
        crate::server::warn_of_unused(check, unused);
        if (Duration::from_millis(1)..5 * pull::SIGN_OF_LIFE).contains(&reading.claim_after.0) {
            check.warn("claimAfter", "under 10s, a consumer that is alive may be taken for gone");
        }
        match reading.mode {
            _ if !(1..=LARGEST_BATCH).contains(&reading.batch_size) => {
                Err(check.error("batchSize", format!("it goes from 1 to {LARGEST_BATCH}")))
            }
            Mode::Pubsub if reading.key.is_empty() && reading.patterns.is_empty() => {
                Err(check.error("key", "it or `patterns` is required"))
            }
            Mode::Stream | Mode::List if reading.key.len() != 1 => {
                Err(check.error("key", "it must name one key; give each a source of its own"))
            }
            _ => Ok(Box::new(Built { server: Arc::new(server?), reading: Arc::new(reading) })),
        }
    }
}

struct Built {
    server: Arc<Server>,
    reading: Arc<Reading>,
}

#[async_trait]
impl Source for Built {
    async fn start(&self, intake: Intake) -> Result<Task> {
        let (server, reading) = (self.server.clone(), self.reading.clone());
        let context = intake.context().clone();
        if reading.mode == Mode::Pubsub {
            return Ok(Box::pin(async move { pubsub::run(&server, &reading, &intake).await }));
        }
        let (state, key) = (State::open(&context)?, reading.key.join(" or "));
        let explain = move |error: anyhow::Error| match format!("{error:#}").contains("WRONGTYPE") {
            true => error.context(format!("the key {key} is not of the type that `mode` says")),
            false => error,
        };
        let consumer = reading.consumer.clone().unwrap_or_else(|| format!("flumen-{}", state.id));
        if reading.mode == Mode::List {
            let list = async move {
                List::join(server.connect().await?, reading, consumer, context).await
            };
            return Ok(Box::pin(async { pull::run(list, intake).await.map_err(explain) }));
        }
        let numbering = Numbering::load(state, &context)?;
        let stream = async move {
            Stream::join(server.connect().await?, reading, consumer, numbering, context).await
        };
        Ok(Box::pin(async { pull::run(stream, intake).await.map_err(explain) }))
    }

    fn replay(&self) -> Replay {
        match self.reading.mode {
            Mode::Stream => Replay::ByOffset,
            Mode::List => Replay::Unnumbered,
            Mode::Pubsub => Replay::Never,
        }
    }

    fn can_end(&self) -> bool {
        self.reading.mode != Mode::Pubsub
    }
}
