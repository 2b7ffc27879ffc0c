//! Draining and stopping components, all of them or those that a reload changes.

use std::pin::pin;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::future::{join_all, select};
use tokio::time::{Instant, timeout_at};

use super::agent::Agent;
use super::components::{Components, RunningChannel, all_ended};
use super::running::Running;
use crate::Context;
use crate::cli::plural;
use crate::config::Plan;
use crate::metrics::Metrics;

/// How long a slow disk is waited for, deadline or not: what it is saving may be the only copy.
const TIME_TO_SAVE: Duration = Duration::from_secs(30);

/// What an agent did from its start to its stop.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// Events that sources took in.
    pub read: u64,
    /// The bytes of their bodies.
    pub read_bytes: u64,
    /// Events that sinks stored. One that went to two sinks counts twice.
    pub delivered: u64,
    /// Events that interceptors removed on purpose.
    pub filtered: u64,
    /// Events that became dead letters.
    pub dead_letters: u64,
    /// Events that are lost, as when an optional channel was full.
    pub dropped: u64,
    /// Events that no sink stored. The next start delivers them.
    pub undelivered: u64,
    /// Whether a source failed for good, or a channel could not save what it held.
    pub has_failed: bool,
}

/// The time that a stop may take, shared out among its steps.
#[derive(Clone, Copy)]
struct Deadline {
    start: Instant,
    limit: Duration,
}

impl Deadline {
    fn after(limit: Duration) -> Self {
        Self { start: Instant::now(), limit: limit.min(Duration::from_secs(u32::MAX.into())) }
    }

    /// When `percent` of the time is gone, but late enough for a step to have some of it.
    fn at(self, percent: u32) -> Instant {
        (self.start + self.limit / 100 * percent).max(Instant::now() + self.limit / 20)
    }

    async fn wait(self, percent: u32, work: impl Future) {
        _ = timeout_at(self.at(percent), work).await;
    }
}

impl Agent {
    /// Waits until every source has ended and every channel is drained, but for flows whose sinks
    /// have given up. This happens only under [`once`](super::Options::once).
    pub async fn finished(&self) {
        let blocked = self.components.any_blocked(self.components.channels.keys());
        select(pin!(all_ended(self.housekeeping.iter())), pin!(blocked)).await;
        self.components.drained().await;
    }

    /// Stops intake, delivers what can be delivered within the shutdown timeout, and saves the rest.
    pub async fn shutdown(mut self) -> Summary {
        let _streams = self.live.hold_all();
        let deadline = Deadline::after(self.options.shutdown_timeout);
        // Dead letters that are on their way again would otherwise be sent once more.
        if let Some(housekeeping) = self.housekeeping.take() {
            housekeeping.stop.cancel();
            deadline.wait(20, housekeeping.ended.cancelled()).await;
        }
        let leaving = self.extract_all_but(&Plan::default());
        let undelivered = self.stop(&leaving, deadline).await;
        let dead_letters = &self.dead_letters;
        self.close(&dead_letters.context, Instant::now() + TIME_TO_SAVE, dead_letters.close())
            .await;
        let total = |wanted: &str, count: fn(&Metrics) -> u64| {
            self.metrics()
                .filter(|(kind, ..)| kind.starts_with(wanted))
                .map(|(.., metrics)| count(metrics))
                .sum()
        };
        Summary {
            read: total("source", |metrics| metrics.events.get()),
            read_bytes: total("source", |metrics| metrics.bytes.get()),
            delivered: total("sink", |metrics| metrics.events.get()),
            filtered: total("source", |metrics| metrics.filtered.get()),
            dead_letters: total("", |metrics| metrics.dead_letters.get()),
            dropped: total("", |metrics| metrics.dropped.get()),
            undelivered,
            has_failed: self.has_failed.load(Ordering::Relaxed),
        }
    }

    /// Stops what `kept` does not have with the same settings, and returns the labels.
    pub(super) async fn stop_all_but(&mut self, kept: &Plan) -> Vec<String> {
        let leaving = self.extract_all_but(kept);
        self.stop(&leaving, Deadline::after(self.options.shutdown_timeout / 2)).await;
        leaving.labels()
    }

    fn extract_all_but(&mut self, kept: &Plan) -> Components {
        let leaving = self.components.extract_all_but(kept);
        let labels = leaving.labels();
        self.targets.lock().retain(|label, _| !labels.contains(label));
        leaving
    }

    /// The result is the number of events that the closed channels still had.
    async fn stop(&self, leaving: &Components, deadline: Deadline) -> u64 {
        let sources = || leaving.sources.values().map(|source| &source.task);
        let sinks = || leaving.sinks.values().map(|sink| &sink.task);

        // While the sinks still work, sources see their last batches stored and channels run empty.
        sources().for_each(|task| task.stop.cancel());
        leaving.channels.values().for_each(|channel| channel.draining.cancel());
        deadline.wait(60, leaving.drained()).await;

        leaving.sources.values().for_each(|source| source.intake.let_overflow());
        sinks().for_each(|task| task.stop.cancel());
        let holders = leaving.sources.values().filter(|source| source.has_the_only_copy());
        deadline.wait(80, all_ended(sinks().chain(holders.map(|source| &source.task)))).await;
        sinks().for_each(Running::abort);
        deadline.wait(85, all_ended(sinks())).await;
        leaving.sinks.values().for_each(|sink| sink.outlet.recall(&sink.context));

        // Closing settles or fails the last receipts, upon which sources save their positions.
        let closing =
            leaving.channels.values().map(|channel| self.close_channel(channel, deadline));
        let undelivered = join_all(closing).await.into_iter().sum();
        deadline.wait(95, all_ended(sources())).await;
        sources().for_each(Running::abort);
        deadline.wait(100, all_ended(sources())).await;
        undelivered
    }

    async fn close_channel(&self, channel: &RunningChannel, deadline: Deadline) -> u64 {
        let RunningChannel { plan, outlet, .. } = channel;
        let undelivered = outlet.room().events();
        let latest = match plan.channel.queue_folder(outlet.context.state_dir()) {
            Some(_) => deadline.at(90).max(Instant::now() + TIME_TO_SAVE),
            None => deadline.at(90),
        };
        if self.close(&outlet.context, latest, outlet.close()).await && undelivered > 0 {
            tracing::info!(
                "{}: {} {} left for the next start",
                outlet.context.label(),
                plural(undelivered, "event"),
                if undelivered == 1 { "is" } else { "are" }
            );
        }
        undelivered
    }

    /// Whether `closing` succeeded. If not, the agent has failed.
    async fn close(
        &self,
        context: &Context,
        latest: Instant,
        closing: impl Future<Output = Result<()>>,
    ) -> bool {
        let closed = timeout_at(latest, closing).await;
        let closed = closed.unwrap_or_else(|_| Err(anyhow!("it did not close in time")));
        if let Err(error) = &closed {
            tracing::error!("{}: {error:#}", context.label());
            self.has_failed.store(true, Ordering::Relaxed);
        }
        closed.is_ok()
    }
}
