use std::collections::BTreeMap;
use std::ffi::CString;
use std::sync::Arc;

use flumen_engine::config::{Check, Invalid, RegexText, yes};
use flumen_engine::flow::Receipt;
use flumen_engine::pattern::Pattern;
use flumen_engine::plugin::{Intake, Plugin, Replay, Source, Task};
use flumen_engine::{Batch, Context, Refusals, Result, async_trait};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::consume::{Consumer, Consumption, Decoding, Destination};
use crate::settings::{Cluster, JavaSettings, Role};
use crate::topics::{self, Topics};

/// Reads Kafka topics as a member of a consumer group. Agents in one group share the partitions.
///
/// An offset is committed once every event before it is safe. Events get the headers `topic`,
/// `partition`, `offset`, `timestamp` and, if the record has one, `key`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct KafkaSource {
    #[serde(rename = "+cluster")]
    cluster: Cluster,
    /// The topics, separated by commas. It or `kafka.topics.regex` is required.
    #[serde(rename = "kafka.topics")]
    topics: Option<Vec<String>>,
    /// Reads every topic whose whole name matches, those made later too. It wins over
    /// `kafka.topics`.
    #[serde(rename = "kafka.topics.regex")]
    topics_regex: Option<RegexText>,
    /// Whether records are Flume's Avro events, with their headers. One that is not becomes a dead
    /// letter.
    #[serde(default)]
    use_flume_event_format: bool,
    /// Whether an event gets its topic in the header `topicHeader`.
    #[serde(default = "yes")]
    set_topic_header: bool,
    /// The header for the topic.
    #[serde(default = "topic_header")]
    topic_header: String,
    /// `header.a = b` gives the event the header `a`, from the Kafka header `b`.
    #[serde(default)]
    header: BTreeMap<String, String>,
    /// Settings of the Java consumer. By default `group.id` is `flume`, and `auto.offset.reset` is
    /// `earliest`, so that a new group reads all that the topics hold.
    #[serde(default, rename = "kafka.consumer")]
    consumer: JavaSettings,
    /// The old name of `kafka.topics`.
    topic: Option<Vec<String>>,
    /// The old name of `kafka.consumer.group.id`.
    group_id: Option<String>,
}

pub fn topic_header() -> String {
    "topic".to_owned()
}

flumen_engine::register!(KafkaSource);

impl Plugin for KafkaSource {
    type Kind = dyn Source;
    const NAMES: &[&str] = &["kafka", "org.apache.flume.source.kafka.KafkaSource"];
    const IGNORED: &[&str] = &[
        "batchSize",
        "batchDurationMillis",
        "backoffSleepIncrement",
        "maxBackoffSleep",
        "migrateZookeeperOffsets",
    ];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Source>, Invalid> {
        let key =
            if self.topics.is_none() && self.topic.is_some() { "topic" } else { "kafka.topics" };
        let topics = match (self.topics_regex, self.topics.or(self.topic).unwrap_or_default()) {
            (Some(RegexText(text)), _) => Pattern::whole(&text)
                .map(Topics::Matching)
                .map_err(|problem| check.error("kafka.topics.regex", problem)),
            (None, names) if names.is_empty() => {
                Err(check.error(key, "this setting is required. It lists the topics to read."))
            }
            (None, names) => {
                (names.iter().try_for_each(|name| topics::check_name(check, key, name)))
                    .map(|()| Topics::Named(names))
            }
        };
        let brokers = self.cluster.brokers(check)?;
        let old = [("group.id", "groupId", self.group_id)];
        let config = brokers.client_config(Role::Consumer, self.consumer, &old, check)?;
        let headers = self.header.into_iter().map(|(own, name)| match CString::new(name) {
            Ok(name) => Ok((own, name)),
            Err(_) => Err(check.error(&format!("header.{own}"), "the name holds a NUL")),
        });
        let decoding = Decoding {
            as_flume_event: self.use_flume_event_format,
            adds_position: true,
            topic_header: self.set_topic_header.then_some(self.topic_header),
            headers: headers.collect::<Result<_, _>>()?,
        };
        let topics = Arc::new(topics?);
        topics.announce(&brokers);
        Ok(Box::new(Built(Arc::new(Consumption { config, topics, decoding }))))
    }
}

struct Built(Arc<Consumption>);

#[async_trait]
impl Source for Built {
    async fn start(&self, intake: Intake) -> Result<Task> {
        Ok(Box::pin(Consumer::new(self.0.clone(), Arc::new(intake))?.run()))
    }

    fn replay(&self) -> Replay {
        Replay::ByOffset
    }

    fn can_end(&self) -> bool {
        true
    }
}

#[async_trait]
impl Destination for Intake {
    fn context(&self) -> &Context {
        self.context()
    }

    async fn send(&self, batch: Batch) -> Result<Receipt> {
        self.send(batch).await
    }

    async fn refuse(&self, refused: Refusals) -> Result<Receipt> {
        self.refuse(refused).await
    }

    async fn stopped(&self) {
        self.stopped().await;
    }
}
