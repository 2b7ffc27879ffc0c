//! One suite for every source and sink. A connector says how to reach it ([`flow::Connector`]), and
//! is listed here with the [`scenarios`] that have a meaning for it.

mod flow;
mod local;
mod peers;
mod proxy;
mod queues;
mod scenarios;
mod stores;

use crate::sql::databases::Kind;
use crate::support::Project;

macro_rules! tests {
    ($make:expr, ALL) => {
        tests!($make, [order, shutdown, redelivery, reconnecting, down_at_start]);
    };
    ($make:expr, [$($scenario:ident),+]) => {
        $(#[test]
        fn $scenario() {
            let Some(connector) = $make else { return };
            scenarios::$scenario(&flow::Flow::new(connector));
        })+
    };
}

macro_rules! suite {
    ($($case:ident: $kind:literal $name:literal = $make:expr => $scenarios:tt;)+) => {
        const COVERED: &[(&str, &str)] = &[$(($kind, $name)),+];
        $(mod $case {
            use super::*;
            tests!($make, $scenarios);
        })+
    };
}

suite! {
    taildir: "Sources" "taildir" = Some(local::Files) => [order, shutdown, redelivery];
    spooldir: "Sources" "spooldir" = Some(local::Spool) => [order, shutdown, redelivery];
    file_roll: "Sinks" "file_roll" = Some(local::Rolling) => [order, shutdown, redelivery];
    netcat: "Sources" "netcat" = peers::Lines::to("netcat") => [order, shutdown];
    syslogtcp: "Sources" "syslogtcp" = peers::Lines::to("syslogtcp") => [order, shutdown];
    multiport: "Sources" "multiport_syslogtcp" = peers::Lines::to("multiport_syslogtcp") => [order, shutdown];
    avro_source: "Sources" "avro" = peers::Sender::by(peers::AVRO) => [order, shutdown, redelivery, reconnecting];
    http_source: "Sources" "http" = peers::Sender::by(peers::HTTP) => [order, shutdown, redelivery, reconnecting];
    avro_sink: "Sinks" "avro" = peers::Collector::by(peers::AVRO) => ALL;
    http_sink: "Sinks" "http" = peers::Collector::by(peers::HTTP) => ALL;
    kafka_source: "Sources" "kafka" = queues::Topic::new().map(queues::Reading) => ALL;
    kafka_sink: "Sinks" "kafka" = queues::Topic::new().map(queues::Writing) => ALL;
    rabbitmq_source: "Sources" "rabbitmq" = queues::Rabbit::new().map(queues::Reading) => ALL;
    rabbitmq_sink: "Sinks" "rabbitmq" = queues::Rabbit::new().map(queues::Writing) => ALL;
    redis_stream_source: "Sources" "redis" = queues::Key::new("stream").map(queues::Reading) => ALL;
    redis_list_source: "Sources" "redis" = queues::Key::new("list").map(queues::Reading) => ALL;
    redis_pubsub_source: "Sources" "redis" = queues::Key::new("pubsub").map(queues::Reading) => [order, shutdown, reconnecting, down_at_start];
    redis_stream_sink: "Sinks" "redis" = queues::Key::new("stream").map(queues::Writing) => ALL;
    redis_list_sink: "Sinks" "redis" = queues::Key::new("list").map(queues::Writing) => ALL;
    redis_pubsub_sink: "Sinks" "redis" = queues::Key::listened_to().map(queues::Writing) => ALL;
    sqlite: "Sinks" "sql" = stores::Table::new(Kind::Sqlite) => [order, shutdown, redelivery];
    mariadb: "Sinks" "sql" = stores::Table::new(Kind::MariaDb) => ALL;
    postgres: "Sinks" "sql" = stores::Table::new(Kind::Postgres) => ALL;
    binlog_files: "Sources" "mysql_binlog" = stores::Binlog::in_files() => [order, shutdown, redelivery];
    binlog_replica: "Sources" "mysql_binlog" = stores::Binlog::as_replica() => ALL;
    hdfs: "Sinks" "hdfs" = stores::Hdfs::new() => ALL;
    elasticsearch: "Sinks" "elasticsearch" = stores::Index::new() => ALL;
}

const EXEMPT: &[(&str, &str, &str)] = &[
    (
        "Sources",
        "exec",
        "its input is a child that ends with the agent; tests/exec.rs has its stop",
    ),
    ("Sources", "embedded", "only a program that embeds the agent can feed it"),
    ("Sources", "netcatudp", "datagrams have no order, answer or connection"),
    ("Sources", "syslogudp", "datagrams have no order, answer or connection"),
    ("Sources", "seq", "it makes its events up"),
    ("Sources", "stress", "it makes its events up"),
    (
        "Sinks",
        "binlog_mirror",
        "it takes only the raw bytes of a binlog, and has its own test of kills",
    ),
    ("Sinks", "logger", "it stores nothing"),
    ("Sinks", "null", "it stores nothing"),
];

#[test]
fn every_source_and_sink_is_in_the_suite_or_exempt_for_a_reason() {
    let (listing, mut kind) = (Project::new().succeed("components"), "");
    let mut registered = std::collections::BTreeSet::new();
    for line in listing.lines() {
        match line.strip_prefix("  ").and_then(|entry| entry.split(' ').next()) {
            Some(name) if ["Sources", "Sinks"].contains(&kind) => {
                _ = registered.insert((kind, name))
            }
            Some(_) => {}
            None => kind = line,
        }
    }
    let exempt = EXEMPT.iter().map(|(kind, name, _reason)| (*kind, *name));
    let listed = COVERED.iter().copied().chain(exempt).collect();
    let unmatched: Vec<_> = registered.symmetric_difference(&listed).collect();
    assert!(unmatched.is_empty(), "registered or listed, but not both: {unmatched:?}");
}

/// A name that no other test uses on a shared server.
fn unique_name() -> String {
    format!("suite_{:x}", fastrand::u64(..))
}
