//! One librdkafka producer, and the account of what it has yet to report on.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use flumen_avro::datum;
use flumen_engine::{Batch, Context, Event, Result};
use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::task::JoinHandle;

use super::Addressing;
use crate::client::{Detached, PATIENCE, report_error, report_log};
use crate::native::{Outgoing, Queue};
use crate::topics;

/// The library needs some hundred bytes for each record, however small, so their number is bounded.
const MOST_IN_FLIGHT: u32 = 1 << 16;
/// The most events that one [`Connection::send`] takes.
pub const MOST_AT_ONCE: usize = 1 << 13;

/// The events of a batch that were not stored, by index, and why.
pub type Failures = Vec<(usize, RDKafkaErrorCode)>;

pub struct Connection {
    reports: Arc<Detached<Queue<BaseProducer<Account>>>>,
    poller: JoinHandle<()>,
    in_flight: Arc<Semaphore>,
}

/// A batch that the library has.
pub struct Flight {
    batch: Batch,
    failures: oneshot::Receiver<Failures>,
}

struct Account {
    context: Context,
    ledger: Mutex<Ledger>,
}

/// Records are numbered as they are sent, and each report carries its record's number.
#[derive(Default)]
struct Ledger {
    entries: VecDeque<Entry>,
    next_number: usize,
}

struct Entry {
    first_number: usize,
    unreported: usize,
    failures: Failures,
    waiter: Option<(oneshot::Sender<Failures>, OwnedSemaphorePermit)>,
}

impl Connection {
    pub fn open(config: &ClientConfig, context: &Context) -> Result<Self> {
        let account = Account { context: context.clone(), ledger: Mutex::default() };
        let producer = config.create_with_context(account).context("cannot make a producer")?;
        let reports = Arc::new(Detached::new(Queue::of_reports(producer)));
        let polled = reports.clone();
        let poller = tokio::spawn(async move {
            loop {
                while !polled.is_empty() {
                    polled.client().poll(Duration::ZERO);
                    tokio::task::coop::consume_budget().await;
                }
                polled.filled().await;
            }
        });
        Ok(Self { reports, poller, in_flight: Arc::new(Semaphore::new(MOST_IN_FLIGHT as usize)) })
    }

    /// Succeeds if a broker answers.
    pub fn reach(&self) -> impl Future<Output = Result<()>> + use<> {
        let reports = self.reports.clone();
        let ask = move || reports.client().client().fetch_metadata(None, PATIENCE).map(drop);
        async { tokio::task::spawn_blocking(ask).await?.context("no broker answers") }
    }

    /// Whether the library has given up for good, as when a broker has lost track of its records.
    pub fn is_broken(&self) -> bool {
        self.reports.client().client().fatal_error().is_some()
    }

    /// Waits until every record has been reported on.
    pub async fn landed(&self) {
        _ = self.in_flight.acquire_many(MOST_IN_FLIGHT).await;
    }

    /// Sends a batch of 1 to [`MOST_AT_ONCE`] events.
    pub async fn send(&self, batch: Batch, addressing: &Addressing) -> Flight {
        let room = self.in_flight.clone().acquire_many_owned(batch.len() as u32).await;
        let (waiter, failures) = oneshot::channel();
        let first =
            self.ledger().lock().open(batch.len(), (waiter, room.expect("it is never closed")));
        let mut start = 0;
        while start < batch.len() {
            let leader = batch.event(start);
            let end = (start + 1..batch.len())
                .find(|index| !addressing.share_topic(leader, batch.event(*index)))
                .unwrap_or(batch.len());
            self.send_to(&addressing.topic_of(leader), &batch, start..end, first, addressing);
            start = end;
        }
        Flight { batch, failures }
    }

    fn send_to(
        &self,
        topic: &str,
        batch: &Batch,
        range: Range<usize>,
        first_number: usize,
        addressing: &Addressing,
    ) {
        let declined = |number, code| self.ledger().lock().report(number, Some(code));
        let (mut encoded, mut bounds) = (Vec::new(), vec![0]);
        for index in range.clone().filter(|_| addressing.as_flume_event) {
            datum::encode(batch.event(index), &mut encoded);
            bounds.push(encoded.len());
        }
        let records = range.clone().enumerate().map(|(nth, index)| {
            let event = batch.event(index);
            Outgoing {
                key: event.header("key").map(str::as_bytes),
                value: bounds.get(nth + 1).map_or(event.body(), |end| &encoded[bounds[nth]..*end]),
                partition: addressing.partition_of(event),
                number: first_number.wrapping_add(index),
            }
        });
        if !topics::is_legal(topic) {
            records.for_each(|record| declined(record.number, RDKafkaErrorCode::InvalidTopic));
        } else if addressing.headers.is_empty() && addressing.timestamp_header.is_none() {
            self.reports.produce(topic, records, declined);
        } else {
            // The call for many records takes neither headers nor timestamps.
            for (record, index) in records.zip(range) {
                let whole = in_full(topic, &record, batch.event(index), addressing);
                if let Err((error, _)) = self.reports.client().send(whole) {
                    declined(record.number, code_of(&error));
                }
            }
        }
    }

    fn ledger(&self) -> &Mutex<Ledger> {
        &self.reports.client().context().ledger
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.poller.abort();
    }
}

fn in_full<'a>(
    topic: &'a str,
    record: &Outgoing<'a>,
    event: Event<'_>,
    addressing: &Addressing,
) -> BaseRecord<'a, [u8], [u8], usize> {
    let headers = (addressing.headers.iter())
        .filter_map(|(own, key)| Some(Header { key, value: Some(event.header(own)?) }));
    BaseRecord {
        topic,
        partition: record.partition,
        payload: Some(record.value),
        key: record.key,
        timestamp: addressing.timestamp_of(event),
        headers: Some(headers.fold(OwnedHeaders::new(), OwnedHeaders::insert)),
        delivery_opaque: record.number,
    }
}

fn code_of(error: &KafkaError) -> RDKafkaErrorCode {
    error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Unknown)
}

impl Flight {
    /// Waits for the brokers' answers. The failures are in the batch's order.
    pub async fn land(self) -> (Batch, Failures) {
        let all = |_| (0..self.batch.len()).map(|index| (index, RDKafkaErrorCode::PurgeQueue));
        let mut failures = self.failures.await.unwrap_or_else(|closed| all(closed).collect());
        failures.sort_unstable_by_key(|(index, _)| *index);
        (self.batch, failures)
    }
}

impl Ledger {
    /// Returns the number of the first record.
    fn open(
        &mut self,
        count: usize,
        waiter: (oneshot::Sender<Failures>, OwnedSemaphorePermit),
    ) -> usize {
        let first_number = self.next_number;
        self.next_number = first_number.wrapping_add(count);
        let waiter = Some(waiter);
        self.entries.push_back(Entry {
            first_number,
            unreported: count,
            failures: Vec::new(),
            waiter,
        });
        first_number
    }

    #[inline]
    fn report(&mut self, number: usize, failure: Option<RDKafkaErrorCode>) {
        let oldest = self.entries[0].first_number;
        let age = |number: usize| number.wrapping_sub(oldest);
        let place = self.entries.partition_point(|entry| age(entry.first_number) <= age(number));
        let entry = &mut self.entries[place - 1];
        entry.failures.extend(failure.map(|code| (number.wrapping_sub(entry.first_number), code)));
        entry.unreported -= 1;
        if let Some((waiter, _room)) = entry.waiter.take_if(|_| entry.unreported == 0) {
            _ = waiter.send(std::mem::take(&mut entry.failures));
            while self.entries.pop_front_if(|entry| entry.unreported == 0).is_some() {}
        }
    }
}

impl ClientContext for Account {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, line: &str) {
        report_log(&self.context, level, facility, line);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        report_error(&self.context, &error, reason);
    }
}

impl ProducerContext for Account {
    type DeliveryOpaque = usize;

    #[inline]
    fn delivery(&self, result: &DeliveryResult<'_>, number: usize) {
        self.ledger.lock().report(number, result.as_ref().err().map(|(error, _)| code_of(error)));
    }
}
