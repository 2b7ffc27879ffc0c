//! What producers and consumers have in common.

use std::ops::Deref;
use std::time::Duration;

use flumen_engine::Context;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

/// How long a question to the brokers may go unanswered.
pub const PATIENCE: Duration = Duration::from_secs(10);

/// A client that is dropped on a thread of its own, since closing it waits for the network.
pub struct Detached<T: Send + 'static>(Option<T>);

impl<T: Send> Detached<T> {
    pub fn new(client: T) -> Self {
        Self(Some(client))
    }

    /// Drops the client, and waits for that.
    pub async fn close(mut self) {
        let client = self.0.take();
        _ = tokio::task::spawn_blocking(|| drop(client)).await;
    }
}

impl<T: Send> Deref for Detached<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("it is taken only at the end")
    }
}

impl<T: Send> Drop for Detached<T> {
    fn drop(&mut self) {
        if let Some(client) = self.0.take() {
            std::thread::spawn(|| drop(client));
        }
    }
}

pub fn code_of(error: &KafkaError) -> RDKafkaErrorCode {
    error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Unknown)
}

pub fn unanswered(error: KafkaError) -> anyhow::Error {
    anyhow::anyhow!("no broker answers: {}", code_of(&error))
}

pub fn report_error(context: &Context, error: &KafkaError, reason: &str) {
    // This one only sums up failures that were each reported.
    if code_of(error) != RDKafkaErrorCode::AllBrokersDown {
        context.report(reason);
    }
}

pub fn report_log(context: &Context, level: RDKafkaLogLevel, facility: &str, line: &str) {
    match facility {
        // The position had left the log, as when retention deleted unread records.
        "OFFSET" => context.report(line),
        _ => tracing::debug!("{}: librdkafka {level:?} {facility}: {line:?}", context.label()),
    }
}
