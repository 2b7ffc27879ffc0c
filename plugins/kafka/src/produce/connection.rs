//! One librdkafka producer, used in rounds: each ends when every record has been reported on.
//!
//! The library's idempotent producer sends nothing to a partition that has a request out, and its
//! thread spins for as long as records wait behind one. So events wait here instead.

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
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use super::Addressing;
use crate::client::{Detached, PATIENCE, code_of, report_error, report_log, unanswered};
use crate::native::{Outgoing, Queue};
use crate::topics;

/// The events of a batch that were not stored, by index, and why.
pub type Failures = Vec<(usize, RDKafkaErrorCode)>;

pub struct Connection {
    reports: Arc<Detached<Queue<BaseProducer<Account>>>>,
    poller: JoinHandle<()>,
}

struct Account {
    context: Context,
    round: Mutex<Round>,
    round_ended: Notify,
}

/// The records of a round are numbered from 0, and each report carries its record's number.
#[derive(Default)]
struct Round {
    unreported: usize,
    failures: Failures,
}

impl Connection {
    pub fn open(config: &ClientConfig, context: &Context) -> Result<Self> {
        let (round, round_ended) = Default::default();
        let account = Account { context: context.clone(), round, round_ended };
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
        Ok(Self { reports, poller })
    }

    /// Succeeds if a broker answers.
    pub fn reach(&self) -> impl Future<Output = Result<()>> + use<> {
        let reports = self.reports.clone();
        let ask = move || reports.client().client().fetch_metadata(None, PATIENCE).map(drop);
        async { tokio::task::spawn_blocking(ask).await?.map_err(unanswered) }
    }

    /// Whether the library has given up for good, as when a broker has lost track of its records.
    pub fn is_broken(&self) -> bool {
        self.reports.client().client().fatal_error().is_some()
    }

    /// Sends a round, and returns the failures of each batch, in its order.
    pub async fn send(&mut self, batches: &[Batch], addressing: &Addressing) -> Vec<Failures> {
        // A round that was cancelled may still be running.
        self.account().end_of_round().await;
        self.account().round.lock().unreported = batches.iter().map(Batch::len).sum();
        let (mut firsts, mut first) = (Vec::new(), 0);
        for batch in batches {
            let mut start = 0;
            while start < batch.len() {
                let leader = batch.event(start);
                let end = (start + 1..batch.len())
                    .find(|index| !addressing.share_topic(leader, batch.event(*index)))
                    .unwrap_or(batch.len());
                self.send_to(&addressing.topic_of(leader), batch, start..end, first, addressing);
                start = end;
            }
            firsts.push(first);
            first += batch.len();
        }
        let mut failures = self.account().end_of_round().await;
        failures.sort_unstable_by_key(|(number, _)| *number);
        let mut by_batch = vec![Failures::new(); batches.len()];
        for (number, code) in failures {
            let nth = firsts.partition_point(|first| *first <= number) - 1;
            by_batch[nth].push((number - firsts[nth], code));
        }
        by_batch
    }

    fn send_to(
        &self,
        topic: &str,
        batch: &Batch,
        range: Range<usize>,
        first_number: usize,
        addressing: &Addressing,
    ) {
        let declined = |number, code| self.account().report(number, Some(code));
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
                number: first_number + index,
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

    fn account(&self) -> &Account {
        self.reports.client().context()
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

impl Account {
    #[inline]
    fn report(&self, number: usize, failure: Option<RDKafkaErrorCode>) {
        let mut round = self.round.lock();
        round.failures.extend(failure.map(|code| (number, code)));
        round.unreported -= 1;
        if round.unreported == 0 {
            self.round_ended.notify_one();
        }
    }

    async fn end_of_round(&self) -> Failures {
        while self.round.lock().unreported > 0 {
            self.round_ended.notified().await;
        }
        std::mem::take(&mut self.round.lock().failures)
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
        self.report(number, result.as_ref().err().map(|(error, _)| code_of(error)));
    }
}
