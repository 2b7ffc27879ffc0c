//! Writing events to Kafka, and learning what became of each.

mod address;
mod connection;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use flumen_engine::plugin::Outcome;
use flumen_engine::{Batch, Context, Event, Result};
use rdkafka::ClientConfig;
use rdkafka::error::RDKafkaErrorCode as Code;
use tokio::sync::Mutex;

pub use address::{Addressing, Partitioning};
pub use connection::Flight;
use connection::{Connection, Failures, MOST_AT_ONCE};

use crate::settings::number;

/// How and where a component writes.
pub struct Production {
    pub config: ClientConfig,
    pub addressing: Addressing,
}

pub struct Producer {
    production: Arc<Production>,
    context: Context,
    /// The connection, and the `batch.size` that it was opened with.
    main: Mutex<(Connection, u64)>,
    /// Sends suspects with no other record beside them.
    isolation: Mutex<Option<Connection>>,
    /// Lowered when a topic turns out to take only smaller batches.
    batch_bytes: AtomicU64,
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
        let main = Mutex::new((Connection::open(&production.config, &context)?, batch_bytes));
        let (isolation, batch_bytes) = (Mutex::default(), batch_bytes.into());
        Ok(Self { production, context, main, isolation, batch_bytes })
    }

    /// Succeeds if a broker answers.
    pub async fn reach(&self) -> Result<()> {
        let answer = self.main.lock().await.0.reach();
        answer.await
    }

    /// Hands the events to the library, which is not yet delivery. It waits while too many are.
    pub async fn send(&self, batches: impl IntoIterator<Item = Batch>) -> Vec<Flight> {
        let mut main = self.main.lock().await;
        let batch_bytes = self.batch_bytes.load(Ordering::Relaxed);
        if main.0.is_broken() || main.1 != batch_bytes {
            main.0.landed().await;
            let mut config = self.production.config.clone();
            match Connection::open(config.set("batch.size", batch_bytes.to_string()), &self.context)
            {
                Ok(connection) => *main = (connection, batch_bytes),
                Err(error) => self.context.report(error),
            }
        }
        let mut flights = Vec::new();
        for batch in batches.into_iter().collect::<Vec<_>>() {
            for start in (0..batch.len()).step_by(MOST_AT_ONCE) {
                let part = batch.slice(start..batch.len().min(start + MOST_AT_ONCE));
                flights.push(main.0.send(part, &self.production.addressing).await);
            }
        }
        flights
    }

    /// Waits for the brokers' word on every event.
    pub async fn land(&self, flights: Vec<Flight>) -> Outcome {
        let mut outcome = Outcome::stored();
        for flight in flights {
            let (batch, failures) = flight.land().await;
            let suspects = self.sort_out(&batch, &failures, &mut outcome);
            if !suspects.is_empty() {
                self.isolate(suspects, &mut outcome).await;
            }
        }
        outcome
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
    async fn isolate(&self, suspects: Batch, outcome: &mut Outcome) {
        let Production { config, addressing } = &*self.production;
        let mut slot = self.isolation.lock().await;
        let usable = slot.take().filter(|connection| !connection.is_broken());
        let connection = match usable.map_or_else(|| Connection::open(config, &self.context), Ok) {
            Ok(connection) => slot.insert(connection),
            Err(error) => {
                self.context.report(error);
                return outcome.retry.push(suspects);
            }
        };
        let (mut parts, mut least_too_large, mut has_culprit) = (vec![suspects], u64::MAX, false);
        while let Some(part) = parts.pop() {
            let (part, failures) = connection.send(part, addressing).await.land().await;
            let rest = self.sort_out(&part, &failures, outcome);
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
        if !has_culprit {
            self.batch_bytes.fetch_min((least_too_large / 2).max(1024), Ordering::Relaxed);
        }
    }
}
