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
use crate::support::flow::{FILES, MEMORY, ONCE, RUN, TAILDIR, agent, dead_letters, project};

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
