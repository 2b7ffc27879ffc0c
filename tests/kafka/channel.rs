use super::source::{STATIC_MEMBER, kill_while_copying};
use super::*;
use crate::support::java::Peer;
use crate::support::server::Server;
use crate::support::{numbered, text};

fn channel(broker: &Broker, topic: &str, more: &str) -> String {
    kafka(broker, &format!("kafka.topic = {topic}\nkafka.consumer.group.id = {topic}\n{more}"))
}

#[test]
fn a_channel_to_files_is_exactly_once_across_kills() {
    let Some(broker) = Broker::shared() else { return };
    let settings = format!("parseAsFlumeEvent = false\n{STATIC_MEMBER}");
    let project = project("", &channel(broker, "once-channel", &settings), FILES);
    kill_while_copying(broker, &project, "once-channel");
}

#[test]
fn a_single_run_goes_through_the_channel_and_sets_aside_what_does_not_fit() {
    let Some(broker) = Broker::shared() else { return };
    broker.create_topic("through", 1, "");
    broker.send("through", &["||not Avro"]);
    let source = format!("{TAILDIR}\nheaders.all.team = blue");
    let project = project(
        &source,
        &channel(broker, "through", "kafka.producer.max.request.size = 400000"),
        FILES_WITH_HEADERS,
    );
    project.write("in/log", format!("{}\n{}", "x".repeat(500_000), text(&numbered(0..20_000))));
    project.succeed(ONCE);
    let expected: Vec<_> =
        numbered(0..20_000).iter().map(|line| format!("{{team=blue}} {line}")).collect();
    assert!(project.lines("out") == expected);
    let letters = dead_letters(&project);
    assert_eq!(letters.len(), 2);
    assert!(letters.iter().any(|letter| letter.contains("is not in Flume's event format")));
    assert!(letters.iter().any(|letter| letter.contains("too large")));
}

#[test]
fn flume_reads_our_events_and_we_read_its() {
    let Some((broker, flume)) = Broker::shared().zip(Peer::find("flume-kafka")) else { return };
    broker.create_topic("to-flume", 1, "");
    broker.create_topic("from-flume", 1, "");
    let source = format!("{TAILDIR}\nheaders.all.city = Zürich");
    let writer = project(&source, &channel(broker, "to-flume", ""), "");
    writer.write("in/log", "grüß dich\n\nlast\n");
    writer.succeed(ONCE);
    assert!(broker.committed("to-flume").is_empty(), "a channel with no sink has read");

    let source = "type = org.apache.flume.source.kafka.KafkaSource
                  useFlumeEventFormat = true\nkafka.consumer.auto.offset.reset = earliest
                  interceptors = i\ninterceptors.i.type = static\ninterceptors.i.key = via
                  interceptors.i.value = flume";
    let sink = "type = org.apache.flume.sink.kafka.KafkaSink
                useFlumeEventFormat = true\nkafka.topic = from-flume\nallowTopicOverride = false";
    let relay = project(
        &reading(broker, "to-flume", source),
        "type = memory\ncapacity = 1000\ntransactionCapacity = 1000",
        &kafka(broker, sink),
    );
    let arguments = ["org.apache.flume.node.Application", "-n", "a", "-f", "agent.conf"];
    let _flume = Server::start(flume.java(&relay.path("")).args(arguments));

    let source = reading(broker, "from-flume", "useFlumeEventFormat = true");
    let reader = project(&source, MEMORY, FILES_WITH_HEADERS);
    let _agent = reader.start(RUN);
    let lines = reader.wait_for_lines("out", 3);
    for (line, body) in lines.iter().zip(["grüß dich", "", "last"]) {
        let (headers, own) = line.split_once("} ").unwrap();
        assert_eq!(own, body);
        let expected = ["city=Zürich", "via=flume", "topic=to-flume"];
        assert!(expected.iter().all(|header| headers.contains(header)), "{line}");
    }
}

#[test]
fn what_no_broker_has_taken_at_a_stop_is_kept_as_dead_letters() {
    let absent = format!(
        "type = kafka\nkafka.bootstrap.servers = 127.0.0.1:{}",
        crate::support::free_port()
    );
    let project = project("type = seq\ntotalEvents = 3", &absent, "");
    let agent = project.start("-f agent.conf --shutdown-timeout 5s");
    agent.wait_for_log("WARN");
    agent.stop();
    let kept = dead_letters(&project);
    assert!(kept.len() == 3 && kept[0].contains("Kafka had not taken it"), "{kept:?}");
}
