//! What each route of a plan promises, in plain words.

use super::plan::{Plan, SinkPlan, SourcePlan};
use crate::plugin::{Durability, Replay};

impl Plan {
    /// Each route from a source through a channel to a sink, and its guarantee after a crash.
    pub fn guarantees(&self) -> Vec<(String, &'static str)> {
        let mut routes = Vec::new();
        for (name, channel) in &self.channels {
            let sources = self.sources.iter().filter(|(_, source)| source.channels.contains(name));
            let sinks = self.sinks.iter().filter(|(_, sink)| sink.channel == *name);
            for source in or_none(sources) {
                for sink in or_none(sinks.clone()) {
                    let path = [source.map(|source| source.0), Some(name), sink.map(|sink| sink.0)];
                    let route = path
                        .into_iter()
                        .flatten()
                        .map(String::as_str)
                        .collect::<Vec<_>>()
                        .join(" -> ");
                    routes.push((
                        route,
                        guarantee(
                            source.map(|source| source.1),
                            name,
                            channel.channel.durability(),
                            sink.map(|sink| sink.1),
                        ),
                    ));
                }
            }
        }
        routes
    }
}

fn or_none<T>(items: impl Iterator<Item = T>) -> impl Iterator<Item = Option<T>> {
    let mut items = items.map(Some);
    std::iter::once(items.next().flatten()).chain(items)
}

/// The weakest link of the route decides.
fn guarantee(
    source: Option<&SourcePlan>,
    channel: &str,
    durability: Durability,
    sink: Option<&SinkPlan>,
) -> &'static str {
    let replay = source.map(|source| source.source.replay());
    let is_optional = source.is_some_and(|source| {
        let index = source.channels.iter().position(|name| name == channel);
        index.is_some_and(|index| source.selector.is_optional(index))
    });
    match (replay, durability, sink) {
        _ if is_optional => {
            "best effort: the channel is optional, so events are dropped and counted while it is full, and a crash may lose some"
        }
        (Some(Replay::Never), Durability::Memory, _) => {
            "a crash loses the events that are in memory, and a clean stop loses none; a file channel would keep them"
        }
        (.., None) => "kept in the channel: no sink of this agent takes from it",
        (Some(Replay::Never), ..) => {
            "at least once from the channel on: a crash loses what has not reached the channel, unless its sender waits for an answer and sends it again"
        }
        (Some(Replay::Unnumbered), ..) => {
            "at least once: nothing is lost, but the source cannot tell which events it gets again after a crash"
        }
        _ if source.is_some_and(|source| source.route == 0) => {
            "at least once: nothing is lost, but an event that is read again may go to another channel"
        }
        (Some(_), Durability::Durable, _) => {
            "at least once: nothing is lost, but the channel may store events again after a crash"
        }
        (.., Some(sink)) if sink.shares_channel => {
            "at least once: nothing is lost, but after a failure another of the channel's sinks may get an event again"
        }
        (.., Some(sink)) if !sink.sink.keeps_marks() => {
            "at least once: nothing is lost, but the receiver may get the last events again after a failure"
        }
        _ => "exactly once: after a crash or a power cut, nothing is lost or written twice",
    }
}
