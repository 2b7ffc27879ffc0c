use std::collections::{BTreeMap, HashMap};

use flumen_engine::config::{Check, Invalid};
use flumen_engine::plugin::{Plugin, Route, Routing, Selector};
use flumen_engine::{Batch, Event};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::members::channel_indexes;

/// Sends each event to the channels that the value of one of its headers is mapped to.
///
/// An event that has no channel to go to becomes a dead letter.
#[derive(Deserialize, JsonSchema)]
struct Multiplexing {
    /// The header's name.
    #[serde(default = "default_header")]
    header: String,
    /// For each exact value, its channels, as in `mapping.US = c1 c2`.
    #[serde(default)]
    mapping: BTreeMap<String, Vec<String>>,
    /// For each value, more channels, which the source does not wait for while they are full.
    #[serde(default)]
    optional: BTreeMap<String, Vec<String>>,
    /// The channels for events that lack the header, or whose value has no `mapping`.
    #[serde(default)]
    default: Vec<String>,
}

fn default_header() -> String {
    "flume.selector.header".to_owned()
}

flumen_engine::register!(Multiplexing);

impl Plugin for Multiplexing {
    type Kind = dyn Selector;
    const NAMES: &[&str] =
        &["multiplexing", "org.apache.flume.channel.MultiplexingChannelSelector"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Selector>, Invalid> {
        let default = channel_indexes(check, "default", &self.default);
        let mut resolve = |key: &str, lists: BTreeMap<String, Vec<String>>| {
            let resolved = lists.into_iter().map(|(value, names)| {
                channel_indexes(check, &format!("{key}.{value}"), &names).map(|list| (value, list))
            });
            // Collected twice, so that every bad name is reported.
            resolved.collect::<Vec<_>>().into_iter().collect::<Result<BTreeMap<_, _>, _>>()
        };
        let (mapping, optional) =
            (resolve("mapping", self.mapping), resolve("optional", self.optional));
        let (default, mapping, optional) = (default?, mapping?, optional?);
        if default.is_empty() && mapping.is_empty() && optional.is_empty() {
            return Err(
                check.error("", "it has no `mapping` and no `default`, so no event has a channel")
            );
        }
        let targets_of = |value: &String| {
            let optional = optional.get(value).map_or(&[][..], Vec::as_slice);
            (value.clone(), targets(mapping.get(value).unwrap_or(&default), optional))
        };
        Ok(Box::new(ByHeader {
            header: self.header,
            mapped: mapping.keys().chain(optional.keys()).map(targets_of).collect(),
            default: targets(&default, &[]),
            channels: check.members().len(),
        }))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Target {
    channel: usize,
    optional: bool,
}

/// Each channel once. One that is in both lists is required.
fn targets(required: &[usize], optional: &[usize]) -> Vec<Target> {
    let target = |&channel| Target { channel, optional: !required.contains(&channel) };
    let mut targets: Vec<_> = required.iter().chain(optional).map(target).collect();
    targets.sort();
    targets.dedup();
    targets
}

struct ByHeader {
    header: String,
    mapped: HashMap<String, Vec<Target>>,
    default: Vec<Target>,
    channels: usize,
}

/// One channel's part of a batch.
#[derive(Clone, Default)]
struct Share {
    events: Vec<usize>,
    /// One required event makes the source wait anyway, so the optional ones go along with it.
    is_required: bool,
}

impl ByHeader {
    fn targets(&self, event: Event<'_>) -> &[Target] {
        event.header(&self.header).and_then(|value| self.mapped.get(value)).unwrap_or(&self.default)
    }
}

impl Selector for ByHeader {
    fn select(&self, batch: Batch) -> Routing {
        let (mut shares, mut unmatched) = (vec![Share::default(); self.channels], Vec::new());
        let run = if batch.has_uniform_headers() { batch.len().max(1) } else { 1 };
        for first in (0..batch.len()).step_by(run) {
            let targets = self.targets(batch.event(first));
            if targets.is_empty() {
                unmatched.extend(first..first + run);
            }
            for target in targets {
                let share = &mut shares[target.channel];
                share.events.extend(first..first + run);
                share.is_required |= !target.optional;
            }
        }
        let mut routing = Routing::default();
        for (channel, Share { events, is_required }) in shares.into_iter().enumerate() {
            if !events.is_empty() {
                let batch = batch.select(events);
                routing.routes.push(Route { channel, optional: !is_required, batch });
            }
        }
        if !unmatched.is_empty() {
            let reason = format!(
                "the header `{}` matches no `selector.mapping`, and there is no `selector.default`",
                self.header
            );
            routing.refused.push(batch.select(unmatched), reason);
        }
        routing
    }

    fn is_optional(&self, channel: usize) -> bool {
        self.mapped.values().any(|targets| targets.contains(&Target { channel, optional: true }))
    }
}

#[cfg(test)]
mod tests {
    use flumen_engine::BatchBuilder;
    use flumen_engine::testkit::{bodies, build_with_members};

    use super::*;

    fn selector(settings: &str) -> Result<Box<dyn Selector>, String> {
        let settings = format!("type = multiplexing\nheader = s\n{settings}");
        build_with_members(&settings, &["x", "y", "z"])
    }

    /// The events `e0` to `e4`, whose headers are `CZ`, `US`, `DE`, `cz` and none.
    fn mixed() -> Batch {
        let mut builder = BatchBuilder::default();
        for (number, value) in ["CZ", "US", "DE", "cz"].into_iter().enumerate() {
            builder.push(format!("e{number}").as_bytes()).header("s", value);
        }
        builder.push(b"e4");
        builder.finish()
    }

    fn routed(settings: &str, batch: Batch) -> Vec<String> {
        let Routing { routes, refused } = selector(settings).unwrap().select(batch);
        let routes = routes.iter().map(|Route { channel, optional, batch }| {
            let mark = if *optional { "?" } else { "" };
            format!("{}{mark}: {}", ["x", "y", "z"][*channel], bodies(batch).join(" "))
        });
        let dead = refused.iter().map(|(batch, _)| format!("dead: {}", bodies(batch).join(" ")));
        routes.chain(dead).collect()
    }

    #[test]
    fn events_go_where_flume_sends_them() {
        let settings =
            "mapping.CZ = x\nmapping.US = x y\noptional.CZ = z\noptional.DE = z\ndefault = y";
        assert_eq!(routed(settings, mixed()), ["x: e0 e1", "y: e1 e2 e3 e4", "z?: e0 e2"]);
        let selector = selector(settings).unwrap();
        assert_eq!([0, 1, 2].map(|channel| selector.is_optional(channel)), [false, false, true]);
    }

    #[test]
    fn events_with_no_channel_become_dead_letters() {
        assert_eq!(
            routed("mapping.CZ = x\noptional.DE = z", mixed()),
            ["x: e0", "z?: e2", "dead: e1 e3 e4"]
        );
        assert_eq!(routed("mapping.CZ = x", Batch::from_bodies(["a", "b"])), ["dead: a b"]);
    }

    #[test]
    fn a_channel_gets_an_event_once_and_is_required_if_any_event_requires_it() {
        assert_eq!(
            routed("mapping.CZ = x x\noptional.CZ = x y\nmapping.US = y\ndefault = z", mixed()),
            ["x: e0", "y: e0 e1", "z: e2 e3 e4"]
        );
    }

    #[test]
    fn a_shared_header_routes_the_whole_batch_and_may_have_dots() {
        let mut batch = Batch::from_bodies(["a", "b"]);
        batch.set_header("s", "app.log");
        assert_eq!(routed("mapping.app.log = y z\ndefault = x", batch), ["y: a b", "z: a b"]);
    }

    #[test]
    fn every_unknown_channel_is_reported() {
        let report = selector("mapping.A = p\nmapping.B = q\ndefault = r").err().unwrap();
        assert_eq!(report.matches("is not one of the source's channels").count(), 3, "{report}");
        assert!(selector("").err().unwrap().contains("no event has a channel"));
    }
}
