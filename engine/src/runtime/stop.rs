//! Draining and stopping components, all of them or those that a reload changes.

use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;

use super::agent::{Agent, RunningChannel};
use super::running::Running;
use crate::config::Plan;
use crate::metrics::Metrics;

/// How long a reload lets a replaced component finish its work.
const RELOAD_TIMEOUT: Duration = Duration::from_secs(4);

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

impl Agent {
    /// Waits until every source has ended and every channel is drained, or until the sinks of some
    /// channel have given up. This happens only under [`once`](super::Options::once).
    pub async fn finished(&self) {
        let channels = self.channels.iter().map(|(name, channel)| async {
            join_all(self.housekeeping.iter().map(|task| task.ended.cancelled())).await;
            drained(channel, self.feeders(name), self.takers(name)).await;
        });
        let given_up = self
            .channels
            .keys()
            .filter(|name| self.takers(name).next().is_some())
            .map(|name| Box::pin(all_ended(self.takers(name))));
        let given_up: Vec<_> = given_up.collect();
        let any_given_up = async {
            match given_up.is_empty() {
                true => std::future::pending().await,
                false => _ = futures_util::future::select_all(given_up).await,
            }
        };
        tokio::select! {
            _ = join_all(channels) => {}
            () = any_given_up => {}
        }
    }

    /// Stops intake, delivers what can be delivered within the shutdown timeout, and saves the rest.
    pub async fn shutdown(mut self) -> Summary {
        let _streams = self.live.hold_all();
        self.housekeeping = None;
        let undelivered =
            self.stop_unless_in(&Plan::default(), self.options.shutdown_timeout).await.1;
        if let Ok(Err(error)) =
            timeout(self.options.shutdown_timeout / 10, self.dead_letters.close()).await
        {
            self.dead_letters.context.report(error);
        }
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
        self.stop_unless_in(kept, RELOAD_TIMEOUT).await.0
    }

    /// The labels of what was stopped, and the number of events that closed channels still had.
    async fn stop_unless_in(&mut self, kept: &Plan, limit: Duration) -> (Vec<String>, u64) {
        let grace = limit / 10;
        let sources: Vec<_> = self
            .sources
            .extract_if(.., |name, (old, _)| {
                kept.sources.get(name).is_none_or(|new| new.digest != old.digest)
            })
            .collect();
        let sinks: Vec<_> = self
            .sinks
            .extract_if(.., |name, (old, _)| {
                kept.sinks.get(name).is_none_or(|new| new.digest != old.digest)
            })
            .collect();
        let channels: Vec<_> = self
            .channels
            .extract_if(.., |name, old| {
                kept.channels.get(name).is_none_or(|new| new.digest != old.plan.digest)
            })
            .collect();
        let source_tasks = || sources.iter().map(|(_, (_, task))| task);
        let sink_tasks = || sinks.iter().map(|(_, (_, task))| task);
        let labels: Vec<_> = (sources.iter().map(|(name, _)| format!("source {name}")))
            .chain(channels.iter().map(|(name, _)| format!("channel {name}")))
            .chain(sinks.iter().map(|(name, _)| format!("sink {name}")))
            .collect();
        self.targets.lock().retain(|label, _| !labels.contains(label));

        // While the sinks still work, sources see their last batches stored and channels run empty.
        source_tasks().for_each(|task| task.stop.cancel());
        let drains = channels.iter().map(|(name, channel)| {
            channel.draining.cancel();
            let feeders = sources
                .iter()
                .filter(|(_, (plan, _))| plan.channels.contains(name))
                .map(|(_, (_, task))| task);
            let takers = sinks
                .iter()
                .filter(|(_, (plan, _))| plan.channel == *name)
                .map(|(_, (_, task))| task);
            async move {
                // With no sink to make room, a blocked sender could only be dropped with its events.
                if takers.clone().next().is_none() {
                    channel.outlet.room().lift();
                }
                tokio::select! {
                    () = drained(channel, feeders, takers.clone()) => {}
                    () = all_ended(takers.clone()), if takers.clone().next().is_some() => {}
                }
            }
        });
        let is_closing = |name: &String| channels.iter().any(|(closing, _)| closing == name);
        let alone = sources
            .iter()
            .filter(|(_, (plan, _))| !plan.channels.iter().any(is_closing))
            .map(|(_, (_, task))| task);
        _ = timeout(grace * 6, async { tokio::join!(join_all(drains), all_ended(alone)) }).await;

        channels.iter().for_each(|(_, channel)| channel.outlet.room().lift());
        sink_tasks().for_each(|task| task.stop.cancel());
        let pushed = sources
            .iter()
            .filter(|(_, (plan, _))| plan.source.replay() == crate::plugin::Replay::Never)
            .map(|(_, (_, task))| task);
        _ = timeout(grace, async { tokio::join!(all_ended(sink_tasks()), all_ended(pushed)) })
            .await;
        sink_tasks().for_each(Running::abort);
        _ = timeout(grace / 2, all_ended(sink_tasks())).await;

        let undelivered = join_all(channels.iter().map(|(_, channel)| self.close(channel, grace)))
            .await
            .into_iter()
            .sum();
        _ = timeout(grace / 2, all_ended(source_tasks())).await;
        source_tasks().for_each(Running::abort);
        _ = timeout(grace / 2, all_ended(source_tasks())).await;
        (labels, undelivered)
    }

    async fn close(&self, channel: &RunningChannel, grace: Duration) -> u64 {
        let RunningChannel { outlet, .. } = channel;
        let undelivered = outlet.room().events();
        // What only a memory channel holds is worth waiting for, deadline or not.
        let closed = timeout(
            if outlet.is_durable { grace } else { grace.max(Duration::from_secs(30)) },
            outlet.close(),
        )
        .await;
        match closed.unwrap_or_else(|_| Err(anyhow::anyhow!("it did not close in time"))) {
            Ok(()) if undelivered > 0 => tracing::info!(
                "{}: {undelivered} events are left for the next start",
                outlet.context.label()
            ),
            Ok(()) => {}
            Err(error) => {
                tracing::error!("{}: {error:#}", outlet.context.label());
                self.has_failed.store(true, Ordering::Relaxed);
            }
        }
        undelivered
    }

    fn feeders<'a>(&'a self, channel: &'a String) -> impl Iterator<Item = &'a Running> + Clone {
        self.sources
            .values()
            .filter(move |(plan, _)| plan.channels.contains(channel))
            .map(|(_, task)| task)
    }

    fn takers<'a>(&'a self, channel: &'a String) -> impl Iterator<Item = &'a Running> + Clone {
        self.sinks.values().filter(move |(plan, _)| plan.channel == *channel).map(|(_, task)| task)
    }
}

async fn all_ended(tasks: impl Iterator<Item = &Running>) {
    for task in tasks {
        task.ended.cancelled().await;
    }
}

/// Waits until no more is put into `channel` and, if it has sinks, all has been delivered.
async fn drained<'a>(
    channel: &RunningChannel,
    feeders: impl Iterator<Item = &'a Running>,
    mut takers: impl Iterator<Item = &'a Running>,
) {
    match takers.next() {
        Some(_) => {
            all_ended(feeders).await;
            channel.outlet.room().emptied().await;
        }
        // Its sources may be waiting for receipts that only a sink could give.
        None if !channel.outlet.is_durable => {}
        None => {
            all_ended(feeders).await;
            channel.outlet.room().flushed().await;
        }
    }
}
