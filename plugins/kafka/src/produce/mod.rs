//! Writing events to Kafka, and learning what became of each.

mod address;
mod connection;

use std::sync::Arc;

use flumen_engine::plugin::{Outcome, requests};
use flumen_engine::{Batch, Context, Event, Result};
use rdkafka::ClientConfig;
use rdkafka::error::RDKafkaErrorCode as Code;

pub use address::{Addressing, Partitioning};
use connection::{Connection, Failures};

use crate::settings::number;

/// The library needs some hundred bytes for each record, however small, beside a copy of it.
const ROUND_EVENTS: usize = 1 << 13;
/// About one request, so that few records wait behind another.
const ROUND_BYTES: usize = 1 << 20;

/// How and where a component writes.
pub struct Production {
    pub config: ClientConfig,
    pub addressing: Addressing,
}

pub struct Producer {
    production: Arc<Production>,
    context: Context,
    connection: Connection,
    /// The connection's `batch.size`, which is lowered if a topic takes only smaller batches.
    batch_bytes: u64,
    has_reached: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Retry,
    Refuse,
    /// A broker refuses a whole request for its size, whichever record is to blame.
    Isolate,
}

impl Producer {
    pub fn new(production: Arc<Production>, context: Context) -> Result<Self> {
        let batch_bytes = number(&production.config, "batch.size").unwrap_or_default();
        let connection = Connection::open(&production.config, &context)?;
        Ok(Self { production, context, connection, batch_bytes, has_reached: false })
    }

    /// Succeeds if a broker answers, or has done since events last had to be sent again.
    pub async fn reach(&mut self) -> Result<()> {
        if !self.has_reached {
            self.connection.reach().await?;
            self.has_reached = true;
        }
        Ok(())
    }

    /// Sends the events, and waits for the brokers' word on each. Once some must be sent again, the
    /// later rounds are given back unsent, so that they do not overtake those.
    pub async fn store(&mut self, batches: Vec<Batch>) -> Outcome {
        let mut outcome = Outcome::stored();
        for round in rounds(batches) {
            if !outcome.retry.is_empty() {
                outcome.retry.extend(round);
                continue;
            }
            if self.connection.is_broken() {
                self.reopen();
            }
            let failures = self.connection.send(&round, &self.production.addressing).await;
            for (batch, failures) in round.iter().zip(failures).filter(|(_, own)| !own.is_empty()) {
                let suspects = self.sort_out(batch, &failures, &mut outcome);
                if !suspects.is_empty() {
                    self.isolate(suspects, &mut outcome).await;
                }
            }
        }
        self.has_reached &= outcome.retry.is_empty();
        outcome
    }

    fn reopen(&mut self) {
        let mut config = self.production.config.clone();
        config.set("batch.size", self.batch_bytes.to_string());
        match Connection::open(&config, &self.context) {
            Ok(connection) => self.connection = connection,
            Err(error) => self.context.report(error),
        }
    }

    /// Adds the failed events to `outcome`, but for those that must be isolated, which it returns.
    fn sort_out(&self, batch: &Batch, failures: &Failures, outcome: &mut Outcome) -> Batch {
        let addressing = &self.production.addressing;
        let fate = |&(index, code): &(usize, Code)| self.fate(code, batch.event(index));
        let having = |wanted| failures.iter().filter(move |failure| fate(failure) == wanted);
        let reason = |&(index, code): &(usize, Code)| {
            let topic = addressing.topic_of(batch.event(index));
            format!("topic `{topic:.249}` did not take it: {code}")
        };
        let refused: Vec<_> =
            having(Fate::Refuse).map(|failure| (failure.0, reason(failure))).collect();
        for alike in refused.chunk_by(|one, other| one.1 == other.1) {
            outcome.refused.push(batch.select(alike.iter().map(|(index, _)| *index)), &alike[0].1);
        }
        if let Some(failure) = having(Fate::Retry).next() {
            self.context
                .report(format_args!("an event will be sent again, since {}", reason(failure)));
            outcome.retry.push(batch.select(having(Fate::Retry).map(|(index, _)| *index)));
        }
        batch.select(having(Fate::Isolate).map(|(index, _)| *index))
    }

    fn fate(&self, code: Code, event: Event<'_>) -> Fate {
        let addressing = &self.production.addressing;
        match code {
            Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => Fate::Isolate,
            Code::InvalidRecord | Code::InvalidTimestamp => Fate::Refuse,
            Code::InvalidTopic
            | Code::UnknownTopic
            | Code::UnknownTopicOrPartition
            | Code::TopicAuthorizationFailed
                if addressing.chooses_topic(event) =>
            {
                Fate::Refuse
            }
            Code::UnknownPartition if addressing.named_partition(event).is_some() => Fate::Refuse,
            _ => Fate::Retry,
        }
    }

    /// Sends `suspects` in ever smaller parts, until each is stored or has been too large alone.
    async fn isolate(&mut self, suspects: Batch, outcome: &mut Outcome) {
        let addressing = &self.production.addressing;
        let (mut parts, mut least_too_large, mut has_culprit) = (vec![suspects], u64::MAX, false);
        while let Some(part) = parts.pop() {
            let failures = self.connection.send(std::slice::from_ref(&part), addressing).await;
            let rest = self.sort_out(&part, &failures[0], outcome);
            if part.len() == 1 && rest.len() == 1 {
                has_culprit = true;
                let (bytes, topic) = (rest.body_bytes(), addressing.topic_of(rest.event(0)));
                let limits = format!("`max.request.size` or the limit of topic `{topic}`");
                outcome.refused.push(rest, format!("its {bytes} bytes are too large for {limits}"));
            } else if !rest.is_empty() {
                least_too_large = least_too_large.min(rest.body_bytes() as u64);
                let halves = [rest.len() / 2..rest.len(), 0..rest.len() / 2];
                parts.extend(
                    halves.into_iter().filter(|half| !half.is_empty()).map(|half| rest.slice(half)),
                );
            }
        }
        let fitting = (least_too_large / 2).max(1024);
        if !has_culprit && fitting < self.batch_bytes {
            self.batch_bytes = fitting;
            self.reopen();
        }
    }
}

fn rounds(batches: Vec<Batch>) -> Vec<Vec<Batch>> {
    let events: usize = batches.iter().map(Batch::len).sum();
    let bytes: usize = batches.iter().map(Batch::body_bytes).sum();
    let average = bytes.div_ceil(events.max(1)).max(1);
    requests(batches, (ROUND_BYTES / average).clamp(1, ROUND_EVENTS))
}
