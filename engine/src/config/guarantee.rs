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

fn guarantee(
    source: Option<&SourcePlan>,
    channel: &str,
    durability: Durability,
    sink: Option<&SinkPlan>,
) -> &'static str {
    if let Some(source) = source {
        let index = source.channels.iter().position(|name| name == channel).unwrap_or_default();
        match (source.source.replay(), durability) {
            _ if source.selector.is_optional(index) => {
                return "best effort: the channel is optional, so events are dropped and counted while it is full";
            }
            (Replay::Never, Durability::Memory) => {
                return "a crash loses the events that are in memory, and a clean stop loses none; a file channel would keep them";
            }
            (Replay::Never, _) => {
                return "at least once: no confirmed event is lost, but one that its sender repeats arrives twice";
            }
            (Replay::Unnumbered, _) => {
                return "at least once: nothing is lost, but the source cannot tell which events it gets again after a crash";
            }
            _ if source.route == 0 => {
                return "at least once: nothing is lost, but an event that is read again may go to another channel";
            }
            (_, Durability::Durable) => {
                return "at least once: nothing is lost, but the channel cannot skip events that are read again after a crash";
            }
            _ => {}
        }
    }
    match sink {
        None => "kept in the channel: no sink of this agent takes from it",
        Some(sink) if sink.shares_channel => {
            "at least once: nothing is lost, but after a crash another of the channel's sinks may get an event again"
        }
        Some(sink) if !sink.sink.keeps_marks() => {
            "at least once: nothing is lost, but the receiver may get the last events again after a crash"
        }
        Some(_) => "exactly once: after a crash or a power cut, nothing is lost or written twice",
    }
}
