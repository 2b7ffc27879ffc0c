//! What record an event becomes, and where it goes.

use std::collections::BTreeMap;

use flumen_engine::Event;
use flumen_engine::template::Template;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::settings::Brokers;
use crate::topics;

/// The choice of a partition, as a `+group`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Partitioning {
    /// The partition for all events. Without it, the `key` header chooses one as it would in
    /// Java, and events with no key are spread.
    default_partition_id: Option<u16>,
    /// A header that holds the partition, and wins over `defaultPartitionId`. An event that names
    /// one that does not exist becomes a dead letter.
    partition_id_header: Option<String>,
}

pub struct Addressing {
    pub brokers: Brokers,
    pub topic: Template,
    pub topic_header: Option<String>,
    pub partitioning: Partitioning,
    pub as_flume_event: bool,
    pub timestamp_header: Option<String>,
    /// The event's headers that the record gets, each with its name there.
    pub headers: BTreeMap<String, String>,
}

impl Addressing {
    /// Whether two events are sure to go to the same topic.
    #[inline]
    pub fn share_topic(&self, one: Event<'_>, other: Event<'_>) -> bool {
        let named = self.named_topic(one);
        named == self.named_topic(other)
            && (named.is_none() || was_consumed(one) == was_consumed(other))
            && self.topic.is_same_for(one, other)
    }

    pub fn topic_of(&self, event: Event<'_>) -> String {
        self.overriding_topic(event).map_or_else(
            || {
                let mut topic = String::new();
                self.topic.render(event, &mut topic);
                topic
            },
            str::to_owned,
        )
    }

    /// Whether it is the event's doing, and not the config's, if its topic is no good.
    pub fn chooses_topic(&self, event: Event<'_>) -> bool {
        self.topic.varies() || self.overriding_topic(event).is_some()
    }

    /// A source's `topic` header must not send the event back to where it was read.
    fn overriding_topic<'a>(&self, event: Event<'a>) -> Option<&'a str> {
        self.named_topic(event).filter(|topic| {
            !(was_consumed(event) && topics::is_read_by_a_source(&self.brokers, topic))
        })
    }

    #[inline]
    fn named_topic<'a>(&self, event: Event<'a>) -> Option<&'a str> {
        event.header(self.topic_header.as_ref()?)
    }

    #[inline]
    pub fn named_partition<'a>(&self, event: Event<'a>) -> Option<&'a str> {
        event.header(self.partitioning.partition_id_header.as_ref()?)
    }

    /// A header that is no number names a partition that no topic has.
    #[inline]
    pub fn partition_of(&self, event: Event<'_>) -> Option<i32> {
        let parse = |text: &str| text.trim().parse().ok().filter(|id| *id >= 0).unwrap_or(i32::MAX);
        (self.named_partition(event).map(parse))
            .or(self.partitioning.default_partition_id.map(i32::from))
    }

    pub fn timestamp_of(&self, event: Event<'_>) -> Option<i64> {
        let text = event.header(self.timestamp_header.as_ref()?)?;
        text.trim().parse().ok().filter(|millis| *millis > 0)
    }
}

fn was_consumed(event: Event<'_>) -> bool {
    event.header("partition").is_some() && event.header("offset").is_some()
}
