//! One librdkafka consumer: a member of a group. Its methods that ask the brokers block.
//!
//! Records come on a queue of their own. So the group's queue is served, and the member stays in
//! its group, however long the channel is full. Fetching pauses while the records' queue is.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use flumen_engine::Context;
use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, RebalanceProtocol};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};

use super::bookmark::{Bookmark, is_recreated};
use super::partition::{Key, Partition};
use crate::client::{PATIENCE, report_error, report_log, unanswered};
use crate::native::{Incoming, Queue};
use crate::topics::Topics;

pub struct Member {
    records: Queue<BaseConsumer<Events>>,
    group: Queue<BaseConsumer<Events>>,
}

/// What the group asks of a member. The group waits until it is done.
#[derive(Clone)]
pub enum Change {
    Assign(Vec<Key>),
    Revoke(Vec<Key>),
}

/// The wanted topics that exist, with their ids, and why each of the others cannot be had.
#[derive(Default)]
pub struct Survey {
    pub topics: BTreeMap<String, u128>,
    pub missing: Vec<String>,
}

struct Events {
    context: Context,
    changes: Mutex<VecDeque<Change>>,
    is_closing: AtomicBool,
}

impl Member {
    pub fn new(config: &ClientConfig, context: &Context) -> Result<Self> {
        let events = Events {
            context: context.clone(),
            changes: Mutex::default(),
            is_closing: false.into(),
        };
        let consumer = config.create_with_context(events).context("cannot make a consumer")?;
        let (group, records) = Queue::of_group_and_records(consumer);
        Ok(Self { records, group })
    }

    fn consumer(&self) -> &BaseConsumer<Events> {
        self.group.client()
    }

    /// Resolves when there may be records, or something for [`poll`](Self::poll).
    pub async fn news(&self) {
        self.group.filled().await;
    }

    /// Shows the group that the member lives, and returns the change that it waits for, if any.
    pub fn poll(&self) -> Result<Option<Change>> {
        loop {
            if let Some(Ok(_)) = self.consumer().poll(Duration::ZERO) {
                bail!("a record came before its partition was ready");
            }
            if self.group.is_empty() {
                break;
            }
        }
        if let Some((_, reason)) = self.consumer().client().fatal_error() {
            bail!(reason);
        }
        Ok(self.consumer().context().changes.lock().front().cloned())
    }

    pub fn take(&self, most: usize) -> Vec<Incoming<'_>> {
        self.records.take(most)
    }

    pub fn subscribe(&self, topics: &BTreeSet<String>) -> Result<()> {
        let names: Vec<_> = topics.iter().map(String::as_str).collect();
        Ok(self.consumer().subscribe(&names)?)
    }

    /// Patterns are matched here and not by the library, whose dialect is not Java's.
    pub fn survey(&self, wanted: &Topics) -> Result<Survey> {
        let asked = match wanted {
            Topics::Named(names) => names.iter().map(|name| Some(name.as_str())).collect(),
            Topics::Matching(_) => vec![None],
        };
        let (mut found, mut missing) = (BTreeSet::new(), Vec::new());
        for topic in asked {
            let metadata = self.consumer().fetch_metadata(topic, PATIENCE).map_err(unanswered)?;
            for topic in metadata.topics().iter().filter(|topic| wanted.includes(topic.name())) {
                match topic.error().map(Code::from) {
                    Some(error) => missing.push(format!("cannot read `{}`: {error}", topic.name())),
                    None => _ = found.insert(topic.name().to_owned()),
                }
            }
        }
        Ok(Survey { topics: self.group.topic_ids(&found)?, missing })
    }

    /// Answers [`Change::Assign`]: fetching starts where the group has left off.
    pub fn assign(&self, keys: Vec<Key>) -> Result<Vec<(Key, Partition)>> {
        let ids = self.group.topic_ids(&keys.iter().map(|(topic, _)| topic.clone()).collect())?;
        let committed = match keys.is_empty() {
            true => TopicPartitionList::new(),
            false => (self.consumer().committed_offsets(list(&keys, Offset::Invalid)?, PATIENCE))
                .map_err(unanswered)
                .context("cannot get the group's offsets")?,
        };
        let (mut starts, mut partitions) = (TopicPartitionList::new(), Vec::new());
        for entry in committed.elements() {
            let (topic, number) = (entry.topic(), entry.partition());
            let id = *ids.get(topic).with_context(|| format!("`{topic}` is gone"))?;
            entry.error().with_context(|| format!("cannot get the group's offset in `{topic}`"))?;
            let stated = entry.offset().to_raw().unwrap_or(-1);
            let (start, bookmark) = match Bookmark::parse(entry.metadata(), stated) {
                Some(old) if is_recreated(old.topic_id, id) => (Offset::Beginning, None),
                bookmark => (entry.offset(), bookmark),
            };
            self.records.attract(topic, number)?;
            starts.add_partition_offset(topic, number, start)?;
            partitions.push(((topic.to_owned(), number), Partition::new(id, bookmark)));
        }
        self.consumer().context().changes.lock().pop_front();
        take_on(self.consumer(), &starts)?;
        Ok(partitions)
    }

    /// Answers [`Change::Revoke`].
    pub fn revoke(&self) -> Result<()> {
        let change = self.consumer().context().changes.lock().pop_front();
        Ok(change.map_or(Ok(()), |change| comply(self.consumer(), &change))?)
    }

    /// Whether the group has already given the member's partitions to others.
    pub fn is_expelled(&self) -> bool {
        self.consumer().assignment_lost()
    }

    pub fn commit(&self, bookmarks: &[(Key, Bookmark)]) -> KafkaResult<()> {
        let mut offsets = TopicPartitionList::new();
        for ((topic, number), bookmark) in bookmarks {
            let mut entry = offsets.add_partition(topic, *number);
            entry.set_offset(Offset::Offset(bookmark.offset))?;
            entry.set_metadata(bookmark.metadata());
        }
        self.consumer().commit(&offsets, CommitMode::Sync)
    }

    /// The offset after what has been taken of each partition, if anything has.
    pub fn positions(&self) -> Result<BTreeMap<Key, i64>> {
        let positions = self.consumer().position()?.to_topic_map().into_iter();
        let known = positions.filter_map(|(key, offset)| Some((key, offset.to_raw()?)));
        Ok(known.filter(|(_, offset)| *offset >= 0).collect())
    }

    /// The offset at the beginning or at the end of each partition.
    pub fn edges(&self, keys: &[Key], edge: Offset) -> Result<BTreeMap<Key, i64>> {
        if keys.is_empty() {
            return Ok(BTreeMap::new());
        }
        let edges =
            self.consumer().offsets_for_times(list(keys, edge)?, PATIENCE).map_err(unanswered)?;
        let entries = edges.elements().into_iter().map(|entry| {
            let end = entry.error().map(|()| entry.offset().to_raw().unwrap_or_default());
            Ok(((entry.topic().to_owned(), entry.partition()), end?))
        });
        entries.collect()
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        // The library cannot leave the group while a change is unanswered.
        let events = self.consumer().context();
        events.is_closing.store(true, Ordering::Relaxed);
        for change in std::mem::take(&mut *events.changes.lock()) {
            _ = comply(self.consumer(), &change);
        }
    }
}

fn list(keys: &[Key], offset: Offset) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    keys.iter().for_each(|(topic, number)| _ = list.add_partition(topic, *number));
    list.set_all_offsets(offset).map(|()| list)
}

fn is_cooperative(consumer: &BaseConsumer<Events>) -> bool {
    matches!(consumer.rebalance_protocol(), RebalanceProtocol::Cooperative)
}

fn take_on(consumer: &BaseConsumer<Events>, starts: &TopicPartitionList) -> KafkaResult<()> {
    if is_cooperative(consumer) {
        consumer.incremental_assign(starts)
    } else {
        consumer.assign(starts)
    }
}

fn comply(consumer: &BaseConsumer<Events>, change: &Change) -> KafkaResult<()> {
    match change {
        Change::Assign(keys) => take_on(consumer, &list(keys, Offset::Invalid)?),
        Change::Revoke(keys) if is_cooperative(consumer) => {
            consumer.incremental_unassign(&list(keys, Offset::Invalid)?)
        }
        Change::Revoke(_) => consumer.unassign(),
    }
}

impl ClientContext for Events {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, line: &str) {
        report_log(&self.context, level, facility, line);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        report_error(&self.context, &error, reason);
    }
}

impl ConsumerContext for Events {
    fn rebalance(
        &self,
        consumer: &BaseConsumer<Self>,
        kind: RDKafkaRespErr,
        partitions: &mut TopicPartitionList,
    ) {
        let entries = partitions.elements();
        let keys =
            entries.iter().map(|entry| (entry.topic().to_owned(), entry.partition())).collect();
        let change = match kind {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS => Change::Assign(keys),
            _ => Change::Revoke(keys),
        };
        if self.is_closing.load(Ordering::Relaxed) {
            _ = comply(consumer, &change);
        } else {
            self.changes.lock().push_back(change);
        }
    }
}
