mod open;

use std::collections::BTreeMap;
use std::sync::Arc;

use flumen_engine::config::{Check, Invalid, yes};
use flumen_engine::plugin::{Buffer, Channel, Durability, Plugin};
use flumen_engine::template::Template;
use flumen_engine::{Context, Result, async_trait};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::consume::{Consumption, Decoding};
use crate::produce::{Addressing, Partitioning, Production};
use crate::settings::{Cluster, JavaSettings, Role};
use crate::topics::{self, Topics};

/// Holds events in a Kafka topic. The `key` header is the record's key.
///
/// With no sink it only writes, and with no source it only reads. Agents with the same topic and
/// group share its events.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct KafkaChannel {
    #[serde(rename = "+cluster")]
    cluster: Cluster,
    /// The topic. The default is `flume-channel`.
    #[serde(rename = "kafka.topic")]
    topic: Option<String>,
    /// Whether records are Flume's Avro events, with their headers. If not they are bare bodies,
    /// as other programs write and read them, and no header but `key` passes through the channel.
    #[serde(default = "yes")]
    parse_as_flume_event: bool,
    #[serde(rename = "+partitioning")]
    partitioning: Partitioning,
    /// Settings of the Java producer. By default `acks` is `all` and idempotence is on.
    #[serde(default, rename = "kafka.producer")]
    producer: JavaSettings,
    /// Settings of the Java consumer. By default `group.id` is `flume`, and `auto.offset.reset` is
    /// `earliest`.
    #[serde(default, rename = "kafka.consumer")]
    consumer: JavaSettings,
    /// The old name of `kafka.topic`.
    #[serde(rename = "topic")]
    old_topic: Option<String>,
    /// The old name of `kafka.consumer.group.id`.
    group_id: Option<String>,
    /// The old form of `kafka.consumer.auto.offset.reset`: `true` is `earliest`.
    read_smallest_offset: Option<bool>,
}

flumen_engine::register!(KafkaChannel);

impl Plugin for KafkaChannel {
    type Kind = dyn Channel;
    const NAMES: &[&str] = &["kafka", "org.apache.flume.channel.kafka.KafkaChannel"];
    const IGNORED: &[&str] = &[
        "capacity",
        "transactionCapacity",
        "kafka.pollTimeout",
        "pollTimeout",
        "migrateZookeeperOffsets",
    ];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Channel>, Invalid> {
        let key = if self.topic.is_some() { "kafka.topic" } else { "topic" };
        let topic = self.topic.or(self.old_topic).unwrap_or("flume-channel".into());
        topics::check_name(check, key, &topic)?;
        let brokers = self.cluster.brokers(check)?;
        let reset =
            self.read_smallest_offset.map(|is_set| if is_set { "earliest" } else { "latest" });
        let old = [
            ("group.id", "groupId", self.group_id),
            ("auto.offset.reset", "readSmallestOffset", reset.map(str::to_owned)),
        ];
        let consumer = brokers.client_config(Role::Consumer, self.consumer, &old, check);
        let producer = brokers.client_config(Role::Producer, self.producer, &[], check);
        let as_flume_event = self.parse_as_flume_event;
        let addressing = Addressing {
            brokers,
            topic: Template::new(&topic).map_err(|problem| check.error(key, problem))?,
            topic_header: None,
            partitioning: self.partitioning,
            as_flume_event,
            timestamp_header: None,
            headers: BTreeMap::new(),
        };
        Ok(Box::new(Built {
            production: Arc::new(Production { config: producer?, addressing }),
            consumption: Arc::new(Consumption {
                config: consumer?,
                topics: Arc::new(Topics::Named(vec![topic])),
                decoding: Decoding { as_flume_event, ..Decoding::default() },
            }),
        }))
    }
}

struct Built {
    production: Arc<Production>,
    consumption: Arc<Consumption>,
}

#[async_trait]
impl Channel for Built {
    async fn open(&self, context: Context) -> Result<Box<dyn Buffer>> {
        Ok(Box::new(open::Open::new(self.production.clone(), self.consumption.clone(), context)))
    }

    fn durability(&self) -> Durability {
        Durability::Durable
    }
}
