//! From fetched records to batches.

use std::borrow::Cow;
use std::ffi::CString;

use flumen_avro::datum;
use flumen_engine::{Batch, BatchBuilder, NewEvent, Refusals};

use super::partition::Key;
use crate::native::Incoming;

const BATCH_BYTES: usize = 512 << 10;

/// What event a record becomes.
#[derive(Default)]
pub struct Decoding {
    pub as_flume_event: bool,
    /// Whether it gets the headers `timestamp`, `partition` and `offset`.
    pub adds_position: bool,
    pub topic_header: Option<String>,
    /// Headers for the event, each with the name of the record's header that it copies.
    pub headers: Vec<(String, CString)>,
}

/// Records of one partition and one leader epoch. The batch's offsets count from `first`.
pub struct Run {
    pub key: Key,
    pub leader_epoch: i32,
    pub first: i64,
    pub next: i64,
    pub batch: Batch,
    pub refused: Refusals,
}

impl Decoding {
    /// The run with which `records`, the first of which is no error, begin, and its length.
    pub fn run(&self, records: &[Incoming<'_>]) -> (Run, usize) {
        let head = &records[0];
        let (source, leader_epoch, first) = (head.source(), head.leader_epoch(), head.offset());
        let (mut bytes, mut next) = (0, first);
        let belongs = |record: &&Incoming<'_>| {
            let belongs = bytes < BATCH_BYTES
                && record.source() == source
                && record.error().is_none()
                && record.leader_epoch() == leader_epoch
                && (next..first + i64::from(u32::MAX)).contains(&record.offset());
            if belongs {
                (bytes, next) = (bytes + record.value().len() + 1, record.offset() + 1);
            }
            belongs
        };
        let count = records.iter().take_while(belongs).count();

        let (mut events, mut malformed) =
            (BatchBuilder::with_capacity(bytes), BatchBuilder::default());
        if self.adds_position {
            events.reserve_headers(2 * count, 40 * count);
        }
        let mut problem = None;
        for record in &records[..count] {
            let event = match self.as_flume_event {
                true => datum::decode(record.value(), &mut events),
                false => Ok(events.push(record.value())),
            };
            let mut event = event.unwrap_or_else(|error| {
                problem = Some(error);
                malformed.push(record.value())
            });
            self.add_headers(record, event.offset((record.offset() + 1 - first) as u32));
        }

        let key = (head.topic(), head.partition());
        let mut refused = Refusals::none();
        if let Some(problem) = problem {
            let reason =
                format!("a record in `{}` is not in Flume's event format: {problem}", key.0);
            refused.push(self.finish(malformed, &key), reason);
        }
        let batch = self.finish(events, &key);
        (Run { key, leader_epoch, first, next, batch, refused }, count)
    }

    #[inline]
    fn add_headers(&self, record: &Incoming<'_>, event: &mut NewEvent<'_>) {
        if self.adds_position {
            event.header_if_absent("timestamp", itoa::Buffer::new().format(record.timestamp()));
            event.header_if_absent("offset", itoa::Buffer::new().format(record.offset()));
        }
        for (own, name) in &self.headers {
            record.header(name).into_iter().for_each(|value| _ = event.header(own, &text(value)));
        }
        if let Some(key) = record.key() {
            event.header("key", &text(key));
        }
    }

    fn finish(&self, mut builder: BatchBuilder, (topic, partition): &Key) -> Batch {
        let mut batch = builder.finish();
        if let Some(name) = &self.topic_header {
            batch.set_header_if_absent(name, topic);
        }
        if self.adds_position {
            batch.set_header_if_absent("partition", &partition.to_string());
        }
        batch
    }
}

fn text(bytes: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(bytes)
}
