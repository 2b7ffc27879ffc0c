use flumen_engine::testkit::eventually;

use super::*;
use crate::monitor::Port;
use crate::support::{Signal, free_port, numbered};

/// Kills an agent that copies `topic` to files, until several kills have come before a commit.
pub fn kill_while_copying(broker: &Broker, project: &Project, topic: &str) {
    const WAVE: usize = 9000;
    broker.create_topic(topic, 3, "");
    let (mut count, mut replays) = (0, 0);
    while replays < 3 {
        assert!(count < 40 * WAVE, "no kill comes between a write and its commit");
        broker.fill(topic, "line", count..count + WAVE);
        let agent = project.start(RUN);
        project.wait_for_lines("out", count + fastrand::usize(1..WAVE));
        agent.kill();
        count += WAVE;
        replays += usize::from(broker.committed_count(topic) < project.lines("out").len());
    }
    project.succeed(ONCE);
    assert_once(&project.lines("out"), count, 3);
    assert_eq!(broker.committed_count(topic), count);
}

/// With this the group need not wait for a killed member's session to end.
pub const STATIC_MEMBER: &str = "kafka.consumer.group.instance.id = only";

#[test]
fn kafka_to_files_is_exactly_once_across_kills() {
    let Some(broker) = Broker::shared() else { return };
    for (topic, channel) in [("once-memory", MEMORY), ("once-file", "type = file")] {
        let project = project(&reading(broker, topic, STATIC_MEMBER), channel, FILES);
        kill_while_copying(broker, &project, topic);
    }
}

#[test]
fn a_rewound_group_gets_its_events_again() {
    let Some(broker) = Broker::shared() else { return };
    broker.create_topic("rewound", 1, "");
    broker.fill("rewound", "line", 0..100);
    let project = project(&reading(broker, "rewound", ""), MEMORY, FILES);
    project.succeed(ONCE);
    project.succeed(ONCE);
    assert_eq!(project.lines("out"), numbered(0..100));
    for keeps_metadata in [false, true] {
        broker.rewind("rewound", keeps_metadata);
        project.succeed(ONCE);
    }
    assert_eq!(project.lines("out"), vec![numbered(0..100); 3].concat());
}

#[test]
fn a_recreated_topic_is_read_from_its_start() {
    let Some(broker) = Broker::shared() else { return };
    let renew = |prefix, count| {
        broker.delete_topic("renewed");
        broker.create_topic("renewed", 1, "");
        broker.fill("renewed", prefix, 0..count);
    };
    broker.create_topic("renewed", 1, "");
    broker.fill("renewed", "first", 0..100);
    let source = reading(broker, "renewed", "kafka.consumer.metadata.max.age.ms = 500");
    let project = project(&source, MEMORY, FILES);
    project.succeed(ONCE);

    renew("while-down", 150);
    let agent = project.start(RUN);
    assert_eq!(missing(&project.wait_for_lines("out", 250), "while-down", 150).first(), None);

    // The agent never sees the topic absent, and its old offset may be valid in the new one.
    for (prefix, count) in [("longer", 200), ("shorter", 50)] {
        agent.signal(Signal::STOP);
        renew(prefix, count);
        agent.signal(Signal::CONT);
        eventually(prefix, || missing(&project.lines("out"), prefix, count).is_empty());
    }
}

#[test]
fn a_pattern_finds_whole_names_and_later_topics() {
    let Some(broker) = Broker::shared() else { return };
    for topic in ["web-1", "web-1x"] {
        broker.create_topic(topic, 1, "");
        broker.send(topic, &[&format!("user7|trace=t9|from {topic}")]);
    }
    let source = r"kafka.topics.regex = web-\\d+
                   groupId = web-pattern
                   kafka.consumer.metadata.max.age.ms = 300
                   topicHeader = origin
                   header.id = trace";
    let project = project(&kafka(broker, source), MEMORY, FILES_WITH_HEADERS);
    let agent = project.start(RUN);
    let first = project.wait_for_lines("out", 1).remove(0);
    let timestamp = format!("timestamp={}", broker.records("web-1")[0].timestamp);
    for part in ["origin=web-1", "partition=0", "offset=0", "key=user7", "id=t9", &timestamp] {
        assert!(first.split(['{', '}', ',', ' ']).any(|header| header == part), "{part}: {first}");
    }
    broker.create_topic("web-22", 1, "");
    broker.send("web-22", &["||from web-22"]);
    project.wait_for_lines("out", 2);
    agent.stop();
    let lines = project.lines("out");
    assert!(lines.len() == 2 && lines[1].ends_with("from web-22"), "{lines:?}");
}

#[test]
fn a_topic_that_does_not_exist_fails_a_single_run() {
    let Some(broker) = Broker::shared() else { return };
    let errors = project(&reading(broker, "absent", ""), MEMORY, FILES).fail(ONCE);
    assert!(errors.contains("cannot read `absent`"), "{errors}");
}

#[test]
fn lag_grows_while_the_sink_is_down() {
    let Some(broker) = Broker::shared() else { return };
    broker.create_topic("lagging", 2, "");
    broker.fill("lagging", "line", 0..500);
    let down = format!("type = http\nendpoint = http://127.0.0.1:{}/", free_port());
    let source = reading(broker, "lagging", "");
    let (project, port) = (project(&source, MEMORY, &down), Port::free());
    let _agent = project.start(&format!("{RUN} --monitor {}", port.0));
    port.wait_until_stuck();
    broker.fill("lagging", "line", 500..1500);
    eventually("all that was not read is lag", || {
        let figures = ["lag_events", "events_total"].map(|name| port.series(name, "r"));
        figures[0] >= Some(500.0) && figures.into_iter().sum::<Option<f64>>() == Some(1500.0)
    });
    assert_eq!(port.json("/api/status")["components"][0]["inputs"]["count"], 2);
}
