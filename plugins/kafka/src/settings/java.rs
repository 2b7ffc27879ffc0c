//! The Java client's settings, but for those of security, and the defaults.

use flumen_engine::config::{Check, Invalid, did_you_mean};
use rdkafka::ClientConfig;

use super::{Given, Role, Setting, number};
use Rule::{Choice, Classes, Implied, Number, Text};

enum Rule {
    Text,
    /// It is brought into the range that librdkafka takes.
    Number(i64, i64),
    /// One of these words, each with librdkafka's word for it.
    Choice(&'static [(&'static str, &'static str)]),
    /// Class names. Those that are not among these have no meaning here.
    Classes(&'static [(&'static str, &'static str)]),
    /// These values say what is so anyway. Others have no meaning here.
    Implied(&'static [&'static str]),
}

/// Java's name, librdkafka's if it is another, and the rule for the value.
type Row = (&'static str, &'static str, Rule);

const HOUR: i64 = 3_600_000;
const MOST: i64 = i32::MAX as i64;
const FLAG: Rule = Choice(&[("true", "true"), ("false", "false")]);

#[rustfmt::skip]
const COMMON: &[Row] = &[
    ("client.id", "", Text),
    ("client.rack", "", Text),
    ("client.dns.lookup", "", Choice(&[
        ("default", "use_all_dns_ips"),
        ("use_all_dns_ips", "use_all_dns_ips"),
        ("resolve_canonical_bootstrap_servers_only", "resolve_canonical_bootstrap_servers_only"),
    ])),
    ("connections.max.idle.ms", "", Number(0, MOST)),
    ("enable.metrics.push", "", FLAG),
    ("metadata.max.age.ms", "topic.metadata.refresh.interval.ms", Number(100, HOUR)),
    ("metadata.recovery.strategy", "", Choice(&[("none", "none"), ("rebootstrap", "rebootstrap")])),
    ("metadata.recovery.rebootstrap.trigger.ms", "", Number(0, MOST)),
    ("receive.buffer.bytes", "socket.receive.buffer.bytes", Number(0, 100_000_000)),
    ("send.buffer.bytes", "socket.send.buffer.bytes", Number(0, 100_000_000)),
    ("reconnect.backoff.ms", "", Number(0, HOUR)),
    ("reconnect.backoff.max.ms", "", Number(0, HOUR)),
    ("retry.backoff.ms", "", Number(1, 300_000)),
    ("retry.backoff.max.ms", "", Number(1, 300_000)),
    ("socket.connection.setup.timeout.ms", "", Number(1000, MOST)),
];

#[rustfmt::skip]
const PRODUCER: &[Row] = &[
    ("acks", "", Choice(&[("all", "all"), ("-1", "all"), ("1", "1"), ("0", "0")])),
    // A partition takes one request at a time here, and five in Java, so small ones would crawl.
    ("batch.size", "", Number(1_000_000, MOST)),
    ("compression.type", "", Choice(&[
        ("none", "none"), ("gzip", "gzip"), ("snappy", "snappy"), ("lz4", "lz4"), ("zstd", "zstd"),
    ])),
    ("compression.gzip.level", "compression.level", Number(-1, 9)),
    ("compression.lz4.level", "compression.level", Number(-1, 12)),
    ("compression.zstd.level", "compression.level", Number(-1, 12)),
    ("delivery.timeout.ms", "", Number(100, MOST)),
    ("enable.idempotence", "", FLAG),
    // As in Flume, which flushes each batch, a round does not wait for company.
    ("linger.ms", "", Number(0, 1)),
    ("max.in.flight.requests.per.connection", "", Number(1, 1_000_000)),
    ("max.request.size", "message.max.bytes", Number(1000, 1_000_000_000)),
    ("partitioner.class", "partitioner", Classes(&[
        ("DefaultPartitioner", "murmur2_random"),
        ("RoundRobinPartitioner", "random"),
        ("UniformStickyPartitioner", "random"),
    ])),
    ("partitioner.ignore.keys", "partitioner", Choice(&[("true", "random"), ("false", "murmur2_random")])),
    ("request.timeout.ms", "", Number(1, 900_000)),
    ("retries", "", Number(0, MOST)),
    ("key.serializer", "", Implied(&["StringSerializer"])),
    ("value.serializer", "", Implied(&["ByteArraySerializer"])),
];

#[rustfmt::skip]
const CONSUMER: &[Row] = &[
    ("allow.auto.create.topics", "", FLAG),
    ("auto.offset.reset", "", Choice(&[
        ("earliest", "earliest"), ("latest", "latest"), ("none", "error"),
        ("smallest", "earliest"), ("largest", "latest"),
    ])),
    ("check.crcs", "", FLAG),
    ("fetch.max.bytes", "", Number(1_000_000, 1_000_000_000)),
    ("fetch.max.wait.ms", "fetch.wait.max.ms", Number(0, 300_000)),
    ("fetch.min.bytes", "", Number(0, 100_000_000)),
    ("group.id", "", Text),
    ("group.instance.id", "", Text),
    ("group.protocol", "", Choice(&[("classic", "classic"), ("consumer", "consumer")])),
    ("group.remote.assignor", "", Text),
    ("heartbeat.interval.ms", "", Number(1, HOUR)),
    ("isolation.level", "", Choice(&[
        ("read_committed", "read_committed"), ("read_uncommitted", "read_uncommitted"),
    ])),
    ("max.partition.fetch.bytes", "", Number(1, 1_000_000_000)),
    ("max.poll.interval.ms", "", Number(2000, 24 * HOUR)),
    ("partition.assignment.strategy", "", Classes(&[
        ("RangeAssignor", "range"),
        ("RoundRobinAssignor", "roundrobin"),
        ("CooperativeStickyAssignor", "cooperative-sticky"),
    ])),
    ("request.timeout.ms", "socket.timeout.ms", Number(1000, 300_000)),
    ("session.timeout.ms", "", Number(1, HOUR)),
    ("enable.auto.commit", "", Implied(&["false"])),
    ("key.deserializer", "", Implied(&["StringDeserializer"])),
    ("value.deserializer", "", Implied(&["ByteArrayDeserializer"])),
];

const COMMON_DEFAULTS: &[(&str, &str)] = &[
    ("client.id", "flumen"),
    ("reconnect.backoff.max.ms", "1000"),
    ("socket.keepalive.enable", "true"),
    ("topic.metadata.refresh.interval.ms", "30000"),
];

const PRODUCER_DEFAULTS: &[(&str, &str)] = &[
    ("acks", "all"),
    ("batch.size", "1000000"),
    ("delivery.timeout.ms", "120000"),
    ("linger.ms", "1"),
    ("max.in.flight.requests.per.connection", "5"),
    ("message.max.bytes", "1048576"),
    ("partitioner", "murmur2_random"),
    // What is in flight is bounded before it reaches the library.
    ("queue.buffering.max.messages", "0"),
    ("queue.buffering.max.kbytes", "2147483647"),
];

const CONSUMER_DEFAULTS: &[(&str, &str)] = &[
    ("allow.auto.create.topics", "true"),
    ("auto.offset.reset", "earliest"),
    ("check.crcs", "true"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("group.id", "flume"),
    // A short queue of fetched records, which is refilled as soon as it has room.
    ("queued.min.messages", "50000"),
    ("queued.max.messages.kbytes", "8192"),
    ("fetch.queue.backoff.ms", "5"),
];

pub(super) fn translate(
    given: Given,
    config: &mut ClientConfig,
    check: &mut Check<'_>,
) -> Result<(), Invalid> {
    let (rows, defaults) = match given.role {
        Role::Producer => (PRODUCER, PRODUCER_DEFAULTS),
        Role::Consumer => (CONSUMER, CONSUMER_DEFAULTS),
    };
    COMMON_DEFAULTS.iter().chain(defaults).for_each(|(name, value)| _ = config.set(*name, *value));
    let mut result = Ok(());
    for (name, Setting { key, value }) in &given.settings {
        let known = || COMMON.iter().chain(rows);
        let Some((java, native, rule)) = known().find(|(java, ..)| java == name) else {
            let hint = did_you_mean(name, known().map(|(java, ..)| *java));
            check.warn(key, format_args!("this Java client setting has no meaning here{hint}"));
            continue;
        };
        match rule.apply(value) {
            Ok(Some(value)) => {
                _ = config.set(*if native.is_empty() { java } else { native }, value)
            }
            Ok(None) => {}
            Err(Misfit::Meaningless) => {
                check.warn(key, format_args!("`{value}` has no meaning here, and is left out"));
            }
            Err(Misfit::IsNot(kind)) => {
                result = Err(check.error(key, format_args!("`{value}` is not {kind}")));
            }
        }
    }
    // Java takes a longest pause that is below the shortest, and librdkafka does not.
    let longest =
        ["reconnect.backoff.ms", "reconnect.backoff.max.ms"].map(|key| number(config, key));
    config.set(
        "reconnect.backoff.max.ms",
        longest[0].max(longest[1]).unwrap_or_default().to_string(),
    );
    match given.role {
        Role::Producer => reconcile_producer(&given, config, check),
        Role::Consumer => reconcile_consumer(config),
    }
    result
}

enum Misfit {
    Meaningless,
    IsNot(String),
}

impl Rule {
    fn apply(&self, value: &str) -> Result<Option<String>, Misfit> {
        let translate = |words: &[(&str, &'static str)], word: &str| {
            words.iter().find(|(java, _)| java.eq_ignore_ascii_case(word)).map(|(_, own)| *own)
        };
        Ok(Some(match *self {
            Text => value.to_owned(),
            Number(least, most) => {
                let number: i64 = value.parse().or(Err(Misfit::IsNot("a whole number".into())))?;
                number.clamp(least, most).to_string()
            }
            Choice(words) => translate(words, value).map(str::to_owned).ok_or_else(|| {
                let words: Vec<_> = words.iter().map(|(java, _)| *java).collect();
                Misfit::IsNot(format!("one of {}", words.join(", ")))
            })?,
            Classes(classes) => {
                let listed = value.split(',').filter_map(|name| translate(classes, simple(name)));
                let mut own: Vec<_> = listed.collect();
                // Like Java, use the eager protocol unless every assignor is cooperative.
                if own.len() > 1 {
                    own.retain(|name| *name != "cooperative-sticky");
                }
                Some(own.join(",")).filter(|own| !own.is_empty()).ok_or(Misfit::Meaningless)?
            }
            Implied(values) if values.iter().any(|own| own.eq_ignore_ascii_case(simple(value))) => {
                return Ok(None);
            }
            Implied(_) => return Err(Misfit::Meaningless),
        }))
    }
}

/// The name of one of Kafka's own classes, without its package.
fn simple(class: &str) -> &str {
    let class = class.trim();
    class.strip_prefix("org.apache.kafka.").and_then(|own| own.rsplit('.').next()).unwrap_or(class)
}

fn reconcile_producer(given: &Given, config: &mut ClientConfig, check: &mut Check<'_>) {
    if config.get("acks") == Some("0") {
        let message = "with 0, no broker confirms an event, so any fault loses some; leave it out";
        check.warn(&given.settings["acks"].key, message);
    }
    let can_be_idempotent = config.get("acks") == Some("all")
        && number(config, "retries") != Some(0)
        && number(config, "max.in.flight.requests.per.connection") <= Some(5);
    if !can_be_idempotent && config.get("enable.idempotence") == Some("true") {
        let message =
            "it is off, since it needs `acks = all`, retries and at most 5 requests in flight";
        check.warn(&given.key("enable.idempotence"), message);
    }
    let is_idempotent = can_be_idempotent && config.get("enable.idempotence") != Some("false");
    config.set("enable.idempotence", is_idempotent.to_string());
}

fn reconcile_consumer(config: &mut ClientConfig) {
    // Under the newer protocol the broker sets the session's length.
    if config.get("group.protocol") == Some("consumer") {
        for key in ["session.timeout.ms", "heartbeat.interval.ms", "partition.assignment.strategy"]
        {
            config.remove(key);
        }
    } else {
        // This is the default of the client that Flume ships with.
        let session = number(config, "session.timeout.ms").unwrap_or(10_000);
        let poll = number(config, "max.poll.interval.ms").unwrap_or(300_000);
        config.set("session.timeout.ms", session.to_string());
        config.set("max.poll.interval.ms", poll.max(session).to_string());
    }
}
