//! A set of running components, and waiting for its work to end.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{join_all, select};
use futures_util::stream::FuturesUnordered;
use tokio_util::sync::CancellationToken;

use super::Intake;
use super::outlet::Outlet;
use super::running::Running;
use crate::Context;
use crate::config::{ChannelPlan, Plan, SinkPlan, SourcePlan};
use crate::plugin::Replay;

#[derive(Default)]
pub(super) struct Components {
    pub sources: BTreeMap<String, RunningSource>,
    pub channels: BTreeMap<String, RunningChannel>,
    pub sinks: BTreeMap<String, RunningSink>,
}

pub(super) struct RunningSource {
    pub plan: SourcePlan,
    pub intake: Intake,
    pub task: Running,
}

pub(super) struct RunningChannel {
    pub plan: ChannelPlan,
    pub outlet: Arc<Outlet>,
    pub draining: CancellationToken,
}

pub(super) struct RunningSink {
    pub plan: SinkPlan,
    pub context: Context,
    pub outlet: Arc<Outlet>,
    pub task: Running,
}

impl RunningSource {
    /// Whether what it has read and not yet sent exists nowhere else.
    pub fn has_the_only_copy(&self) -> bool {
        self.plan.source.replay() == Replay::Never
    }
}

impl Components {
    /// Takes out what `kept` does not have with the same settings.
    pub fn extract_all_but(&mut self, kept: &Plan) -> Self {
        let sources = self.sources.extract_if(.., |name, old| {
            kept.sources.get(name).is_none_or(|new| new.digest != old.plan.digest)
        });
        let channels = self.channels.extract_if(.., |name, old| {
            kept.channels.get(name).is_none_or(|new| new.digest != old.plan.digest)
        });
        let sinks = self.sinks.extract_if(.., |name, old| {
            kept.sinks.get(name).is_none_or(|new| new.digest != old.plan.digest)
        });
        Self { sources: sources.collect(), channels: channels.collect(), sinks: sinks.collect() }
    }

    pub fn labels(&self) -> Vec<String> {
        let contexts = (self.sources.values().map(|source| source.intake.context()))
            .chain(self.channels.values().map(|channel| &channel.outlet.context))
            .chain(self.sinks.values().map(|sink| &sink.context));
        contexts.map(|context| context.label().to_owned()).collect()
    }

    /// Waits until every source has ended and every channel is empty, but for those that wait for
    /// a sink that has given up.
    pub async fn drained(&self) {
        join_all(self.sources.values().map(|source| self.source_done(source))).await;
        join_all(self.channels.iter().map(|(name, channel)| self.emptied(name, channel))).await;
    }

    async fn source_done(&self, source: &RunningSource) {
        let stuck = self.any_blocked(source.plan.channels.iter());
        select(pin!(source.task.ended.cancelled()), pin!(stuck)).await;
        if source.intake.is_stopped() && source.has_the_only_copy() {
            source.intake.let_overflow();
            source.task.ended.cancelled().await;
        }
    }

    async fn emptied(&self, name: &str, channel: &RunningChannel) {
        let room = channel.outlet.room();
        if self.sinks_of(name).next().is_some() {
            select(pin!(room.emptied()), pin!(all_ended(self.sinks_of(name)))).await;
        } else if channel.outlet.is_durable {
            room.flushed().await;
        }
    }

    /// Waits until one of these channels holds up a sender, with no sink left to relieve it.
    pub async fn any_blocked(&self, names: impl Iterator<Item = &String>) {
        let channels = names.filter_map(|name| self.channels.get_key_value(name));
        let mut blocked: FuturesUnordered<_> =
            channels.map(|(name, channel)| self.blocked(name, channel)).collect();
        if blocked.next().await.is_none() {
            std::future::pending().await
        }
    }

    async fn blocked(&self, name: &str, channel: &RunningChannel) {
        // It may be full only until its next sync, or until another agent has taken from it.
        if channel.outlet.is_durable && self.sinks_of(name).next().is_none() {
            select(pin!(channel.draining.cancelled()), pin!(channel.stays_full())).await;
        }
        all_ended(self.sinks_of(name)).await;
        // Looking now and then spares every put a wake-up that only a failed run would need.
        while !channel.outlet.holds_up_senders() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    fn sinks_of<'a>(&'a self, channel: &'a str) -> impl Iterator<Item = &'a Running> {
        self.sinks.values().filter(move |sink| sink.plan.channel == channel).map(|sink| &sink.task)
    }
}

impl RunningChannel {
    /// Waits until a channel that only this agent can take from has no room for what waits.
    async fn stays_full(&self) {
        let (outlet, room) = (&self.outlet, self.outlet.room());
        let is_local = self.plan.channel.queue_folder(outlet.context.state_dir()).is_some();
        loop {
            room.flushed().await;
            let before = (outlet.holds_up_senders(), room.events());
            tokio::time::sleep(Duration::from_secs(1)).await;
            if is_local && before == (true, room.events()) && outlet.holds_up_senders() {
                return;
            }
        }
    }
}

pub(super) async fn all_ended(tasks: impl Iterator<Item = &Running>) {
    for task in tasks {
        task.ended.cancelled().await;
    }
}
