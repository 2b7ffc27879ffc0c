//! The Kafka source, sink and channel against a real broker.

pub mod broker;
mod channel;
mod groups;
mod security;
mod sink;
mod source;

use std::collections::BTreeSet;

use broker::Broker;

use crate::support::Project;

const RUN: &str = "-f agent.conf";
const ONCE: &str = "agent --once -f agent.conf";

const TAILDIR: &str = "type = taildir\nfilegroups = all\nfilegroups.all = in/.*";
const MEMORY: &str = "type = memory";
const FILES: &str = "type = file_roll\nsink.directory = out\nsink.rollInterval = 0";
const FILES_WITH_HEADERS: &str =
    "type = file_roll\nsink.directory = out\nsink.serializer = header_and_text";

/// The settings that every Kafka component needs, and `more`.
fn kafka(broker: &Broker, more: &str) -> String {
    format!("type = kafka\nkafka.bootstrap.servers = {}\n{more}", broker.address())
}

/// A source that reads `topic` in the group of that name.
fn reading(broker: &Broker, topic: &str, more: &str) -> String {
    kafka(broker, &format!("kafka.topics = {topic}\nkafka.consumer.group.id = {topic}\n{more}"))
}

/// The agent `a` with one source, channel and sink. Those with no settings are left out.
fn agent(source: &str, channel: &str, sink: &str) -> String {
    let parts = [
        ("sources", "r", source, "channels = c"),
        ("channels", "c", channel, ""),
        ("sinks", "k", sink, "channel = c"),
    ];
    let mut config = String::new();
    for (kind, name, settings, wiring) in parts.into_iter().filter(|part| !part.2.is_empty()) {
        config += &format!("a.{kind} = {name}\n");
        for line in settings.lines().chain([wiring]).map(str::trim).filter(|line| !line.is_empty())
        {
            config += &format!("a.{kind}.{name}.{line}\n");
        }
    }
    config
}

fn project(source: &str, channel: &str, sink: &str) -> Project {
    let project = Project::new();
    project.write("in/log", "");
    project.write("agent.conf", agent(source, channel, sink));
    project
}

fn number_in(line: &str) -> usize {
    line.rsplit(' ').next().and_then(|number| number.parse().ok()).expect(line)
}

/// The numbers below `count` that no line of the form `prefix n` has.
fn missing(lines: &[String], prefix: &str, count: usize) -> Vec<usize> {
    let seen: BTreeSet<_> = lines.iter().map(String::as_str).collect();
    (0..count).filter(|number| !seen.contains(format!("{prefix} {number}").as_str())).collect()
}

/// Asserts that the lines of [`Broker::fill`] are all there, once, and in each partition's order.
#[track_caller]
fn assert_once(lines: &[String], count: usize, partitions: usize) {
    assert_eq!(missing(lines, "line", count).first(), None, "a line is missing");
    assert_eq!(lines.len(), count, "lines are repeated");
    for partition in 0..partitions {
        let numbers = lines.iter().map(|line| number_in(line));
        assert!(numbers.filter(|number| number % partitions == partition).is_sorted());
    }
}

/// Each as a line of JSON.
fn dead_letters(project: &Project) -> Vec<String> {
    project.succeed("queue dump -f agent.conf").lines().map(str::to_owned).collect()
}
