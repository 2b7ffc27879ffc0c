//! The `redis` sink.

mod round;
mod targets;
mod writer;

use std::sync::Arc;

use flumen_engine::config::{Check, Invalid};
use flumen_engine::plugin::{Plugin, Sink, Writer};
use flumen_engine::template::Template;
use flumen_engine::{Context, Event, Result, async_trait};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::server::{Server, ServerSettings, State, warn_of_unused};
use writer::RedisWriter;

/// Adds events to Redis streams or lists, publishes them, or counts them.
///
/// But for `pubsub`, marks are committed in the same transaction, so entries, items and counts are
/// exact after a crash.
#[derive(Deserialize, JsonSchema)]
struct Settings {
    #[serde(rename = "+server")]
    server: ServerSettings,
    #[serde(rename = "+writing")]
    writing: Writing,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Writing {
    /// `stream`, `list`, `pubsub` or `counter`.
    mode: Mode,
    /// The key or channel, which may hold escapes such as `%{header}` and `%Y`.
    key: Template,
    /// For `counter`, the field to increment in the hash at `key`, with escapes. Without it, `key`
    /// itself is the counter.
    field: Option<Template>,
    /// For `counter`, the whole number that an event adds, with escapes. The default is 1.
    by: Option<Template>,
    /// The field of a stream's entry that holds the body. The headers are its other fields.
    #[serde(default = "default_body_field")]
    body_field: String,
    /// Trims a stream to about this many entries, whether they have been read or not.
    max_length: Option<u64>,
    /// About how many events one transaction holds. The default is 4000, or 32000 for `counter`.
    batch_size: Option<usize>,
}

impl Writing {
    /// Counts are summed first, so more events make hardly more commands.
    fn batch_size(&self) -> usize {
        self.batch_size.unwrap_or(if self.mode == Mode::Counter { 32_000 } else { 4000 })
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Mode {
    Stream,
    List,
    Pubsub,
    Counter,
}

pub fn default_body_field() -> String {
    "body".to_owned()
}

flumen_engine::register!(Settings);

impl Plugin for Settings {
    type Kind = dyn Sink;
    const NAMES: &[&str] = &["redis"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Sink>, Invalid> {
        let (server, writing) = (self.server.build(check), self.writing);
        let unused: &[&str] = match writing.mode {
            Mode::Stream => &["field", "by"],
            Mode::List | Mode::Pubsub => &["field", "by", "bodyField", "maxLength"],
            Mode::Counter => &["bodyField", "maxLength"],
        };
        warn_of_unused(check, unused);
        if writing.by.as_ref().is_some_and(|by| !by.varies()) {
            check.value::<i64>("by")?;
        }
        for (key, is_zero) in
            [("batchSize", writing.batch_size() == 0), ("maxLength", writing.max_length == Some(0))]
        {
            if is_zero {
                return Err(check.error(key, "it must be at least 1"));
            }
        }
        Ok(Box::new(Built { server: Arc::new(server?), writing: Arc::new(writing) }))
    }
}

struct Built {
    server: Arc<Server>,
    writing: Arc<Writing>,
}

#[async_trait]
impl Sink for Built {
    async fn open(&self, context: Context) -> Result<Box<dyn Writer>> {
        let state = self.keeps_marks().then(|| State::open(&context)).transpose()?;
        let marks_key = state.map(|state| format!("flumen:1:marks:{}", state.id));
        Ok(Box::new(RedisWriter::new(
            self.server.clone(),
            self.writing.clone(),
            marks_key,
            context,
        )))
    }

    fn destination(&self, event: Event<'_>) -> Option<String> {
        let mut place = String::from(match self.writing.mode {
            Mode::Stream => "stream ",
            Mode::List => "list ",
            Mode::Pubsub => "channel ",
            Mode::Counter => "counter ",
        });
        self.writing.key.render(event, &mut place);
        if let Some(field) = self.writing.field() {
            place.push_str(", field ");
            field.render(event, &mut place);
        }
        Some(place)
    }

    fn keeps_marks(&self) -> bool {
        self.writing.mode != Mode::Pubsub
    }
}
