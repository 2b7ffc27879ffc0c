use std::collections::BTreeMap;
use std::sync::Arc;

use flumen_engine::config::{Check, Invalid, yes};
use flumen_engine::plugin::{Commit, Outcome, Plugin, Sink, Writer};
use flumen_engine::template::Template;
use flumen_engine::{Batch, Context, Event, Result, async_trait};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::Mutex;

use crate::produce::{Addressing, Partitioning, Producer, Production};
use crate::settings::{Cluster, JavaSettings, Role};
use crate::topics;

/// Writes events to Kafka topics. The `key` header is the record's key.
///
/// An event leaves the channel once every in-sync replica has it. One that Kafka will never take,
/// such as one over the size limit, becomes a dead letter.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct KafkaSink {
    #[serde(rename = "+cluster")]
    cluster: Cluster,
    /// The topic, which may hold escapes such as `%{header}`. The default is `default-flume-topic`.
    #[serde(rename = "kafka.topic")]
    topic: Option<String>,
    /// Whether the header `topicHeader` wins over `kafka.topic`. It never sends an event that one
    /// of the agent's Kafka sources has read back to a topic of that source.
    #[serde(default = "yes")]
    allow_topic_override: bool,
    /// The header that names an event's topic.
    #[serde(default = "crate::source::topic_header")]
    topic_header: String,
    #[serde(rename = "+partitioning")]
    partitioning: Partitioning,
    /// Whether a record is Flume's Avro event, with all headers, and not the bare body.
    #[serde(default)]
    use_flume_event_format: bool,
    /// A header with the record's time, in milliseconds. Without it, the time is that of sending.
    timestamp_header: Option<String>,
    /// `header.a = b` sends the event's header `a` as the Kafka header `b`.
    #[serde(default)]
    header: BTreeMap<String, String>,
    /// Settings of the Java producer, such as `compression.type` or `security.protocol`. By
    /// default `acks` is `all` and idempotence is on.
    #[serde(default, rename = "kafka.producer")]
    producer: JavaSettings,
    /// The old name of `kafka.topic`.
    #[serde(rename = "topic")]
    old_topic: Option<String>,
    /// The old name of `kafka.producer.acks`.
    required_acks: Option<String>,
}

flumen_engine::register!(KafkaSink);

impl Plugin for KafkaSink {
    type Kind = dyn Sink;
    const NAMES: &[&str] = &["kafka", "org.apache.flume.sink.kafka.KafkaSink"];
    const IGNORED: &[&str] = &["flumeBatchSize", "kafka.flumeBatchSize", "batchSize"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Sink>, Invalid> {
        let key = if self.topic.is_some() { "kafka.topic" } else { "topic" };
        let text = self.topic.or(self.old_topic).unwrap_or("default-flume-topic".into());
        let topic = Template::new(&text).map_err(|problem| check.error(key, problem));
        if !text.contains('%') {
            topics::check_name(check, key, &text)?;
        }
        let brokers = self.cluster.brokers(check)?;
        let old = [("acks", "requiredAcks", self.required_acks)];
        let config = brokers.client_config(Role::Producer, self.producer, &old, check)?;
        let addressing = Addressing {
            brokers,
            topic: topic?,
            topic_header: self.allow_topic_override.then_some(self.topic_header),
            partitioning: self.partitioning,
            as_flume_event: self.use_flume_event_format,
            timestamp_header: self.timestamp_header,
            headers: self.header,
        };
        Ok(Box::new(Built(Arc::new(Production { config, addressing }))))
    }
}

struct Built(Arc<Production>);

#[async_trait]
impl Sink for Built {
    async fn open(&self, context: Context) -> Result<Box<dyn Writer>> {
        let producer = Arc::new(Mutex::new(Producer::new(self.0.clone(), context)?));
        Ok(Box::new(Open { producer, written: Vec::new() }))
    }

    fn destination(&self, event: Event<'_>) -> Option<String> {
        Some(format!("topic {}", self.0.addressing.topic_of(event)))
    }
}

/// Each commit sends all that was written while the last one ran. It fails if no broker answers,
/// so that a standby sink can take over.
struct Open {
    producer: Arc<Mutex<Producer>>,
    written: Vec<Batch>,
}

#[async_trait]
impl Writer for Open {
    async fn write(&mut self, batches: Vec<Batch>) -> Result<Outcome> {
        self.written.extend(batches);
        Ok(Outcome::stored())
    }

    fn commit(&mut self) -> Commit {
        let (producer, written) = (self.producer.clone(), std::mem::take(&mut self.written));
        Box::pin(async move {
            let mut producer = producer.lock().await;
            producer.reach().await?;
            Ok(producer.store(written).await)
        })
    }
}
