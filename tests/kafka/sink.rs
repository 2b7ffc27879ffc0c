use flumen_engine::testkit::eventually;

use super::*;
use crate::support::{numbered, text};

#[test]
fn every_codec_is_read_by_java_and_by_us() {
    let Some(broker) = Broker::shared() else { return };
    let codecs = ["none", "gzip", "snappy", "lz4", "zstd"];
    broker.create_topic("codecs", 1, "");
    for (nth, codec) in codecs.iter().enumerate() {
        let sink =
            kafka(broker, &format!("topic = codecs\nkafka.producer.compression.type = {codec}"));
        let project = project(TAILDIR, MEMORY, &sink);
        project.write("in/log", text(&numbered(nth * 5000..(nth + 1) * 5000)));
        project.succeed(ONCE);
    }
    assert_once(&broker.values("codecs"), 25_000, 1);
    let project = project(&reading(broker, "codecs", ""), MEMORY, FILES);
    project.succeed(ONCE);
    assert_once(&project.lines("out"), 25_000, 1);
}

#[test]
fn keys_go_where_java_puts_them_and_never_back_to_their_source() {
    let Some(broker) = Broker::shared() else { return };
    broker.create_topic("keyed", 7, "");
    broker.create_topic("keyed-copy", 7, "");
    let records: Vec<_> = (0..40).map(|number| format!("ключ {number}||line {number}")).collect();
    broker.send("keyed", &Vec::from_iter(records.iter().map(String::as_str)));
    let sink = kafka(broker, "kafka.topic = keyed-copy");
    project(&reading(broker, "keyed", ""), MEMORY, &sink).succeed(ONCE);
    let placed = |topic| {
        let records = broker.records(topic).into_iter();
        BTreeSet::from_iter(records.map(|record| (record.partition, record.key, record.value)))
    };
    assert_eq!(broker.records("keyed").len(), 40);
    assert_eq!(placed("keyed-copy"), placed("keyed"));
}

#[test]
fn headers_choose_the_topic_partition_and_time() {
    let Some(broker) = Broker::shared() else { return };
    for (topic, partitions) in [("routes", 1), ("routes-eu", 3), ("routes-special", 3)] {
        broker.create_topic(topic, partitions, "");
    }
    let records = [
        "|zone=eu,at=1700000000000|by template",
        "|zone=eu,to=routes-special,part=2|by header",
        "|zone=eu,to=no such topic|bad name",
        "|zone=eu,part=9|no such partition",
        "|zone=eu,part=first|no number",
    ];
    broker.send("routes", &records);
    let source = "header.zone = zone\nheader.to = to\nheader.part = part\nheader.at = at";
    let sink = "kafka.topic = routes-%{zone}\ntopicHeader = to\ndefaultPartitionId = 1
                partitionIdHeader = part\ntimestampHeader = at\nheader.zone = region";
    let project = project(&reading(broker, "routes", source), MEMORY, &kafka(broker, sink));
    project.succeed(ONCE);
    let [plain] = &broker.records("routes-eu")[..] else { panic!("not one record") };
    assert_eq!((plain.partition, plain.timestamp), (1, 1_700_000_000_000));
    assert_eq!((plain.headers.as_str(), plain.value.as_str()), ("region=eu", "by template"));
    let [special] = &broker.records("routes-special")[..] else { panic!("not one record") };
    assert_eq!((special.partition, special.value.as_str()), (2, "by header"));
    assert_eq!(dead_letters(&project).len(), 3);
}

#[test]
fn a_record_over_a_size_limit_alone_becomes_a_dead_letter() {
    let Some(broker) = Broker::shared() else { return };
    broker.create_topic("small", 1, "max.message.bytes=20000");
    let sink = kafka(broker, "kafka.topic = small\nkafka.producer.max.request.size = 100000");
    let project = project(TAILDIR, MEMORY, &sink);
    let mut lines = numbered(0..30_000);
    lines.insert(20_000, "over the producer's limit ".repeat(5000));
    lines.insert(10, "over the topic's limit ".repeat(1000));
    project.write("in/log", text(&lines));
    project.succeed(ONCE);
    let stored = broker.values("small");
    assert_eq!((missing(&stored, "line", 30_000), stored.len()), (vec![], 30_000));
    let letters = dead_letters(&project);
    assert!(letters.len() == 2 && letters.iter().all(|letter| letter.contains("too large")));
}

#[test]
fn an_outage_past_the_delivery_timeout_and_then_a_kill_lose_nothing() {
    let Some(broker) = Broker::of_its_own("kafka-outage") else { return };
    broker.create_topic("outage", 2, "");
    let settings = "kafka.topic = outage\nkafka.producer.delivery.timeout.ms = 1500";
    let settings = kafka(&broker, &format!("{settings}\nparseAsFlumeEvent = false"));
    let by_sink =
        project(TAILDIR, MEMORY, &settings.replace("parseAsFlumeEvent", "useFlumeEventFormat"));
    let by_channel = project(TAILDIR, &settings, "");
    let survivor = project(TAILDIR, &settings, "");
    let flows = [(&by_sink, "sink"), (&by_channel, "channel"), (&survivor, "survivor")];
    let append = |numbers: std::ops::Range<usize>| {
        for (project, prefix) in flows {
            project.append("in/log", text(&numbered(numbers.clone())).replace("line", prefix));
        }
    };
    let is_stored = |count| {
        let values = broker.values("outage");
        flows.iter().all(|(_, prefix)| missing(&values, prefix, count).is_empty())
    };
    append(0..1000);
    let [first, second, _survivor] = flows.map(|(project, _)| project.start(RUN));
    eventually("the first lines are stored", || is_stored(1000));

    broker.kill();
    append(1000..2000);
    for agent in [first, second] {
        agent.wait_for_log("Message timed out");
        agent.kill();
    }
    let _again = [&by_sink, &by_channel].map(|project| project.start(RUN));
    broker.start();
    eventually("all lines are stored", || is_stored(2000));
}
