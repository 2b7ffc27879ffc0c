//! What is particular to the RabbitMQ source and sink. `connectors` has what they share with others.

use flumen_engine::testkit::eventually;
use lapin::BasicProperties;
use lapin::options::{QueueBindOptions, QueueDeleteOptions};
use lapin::types::{AMQPValue, FieldTable};
use serde_json::json;

use crate::support::flow::{
    FILES, JSON_FILES, MEMORY, ONCE, RUN, TAILDIR, dead_letters, events, project,
};
use crate::support::rabbitmq::{LARGEST_MESSAGE, RabbitMq};
use crate::support::{Project, free_port, numbered, text};

fn rabbitmq(broker: &RabbitMq, more: &str) -> String {
    format!("type = rabbitmq\nurl = {}\n{more}", broker.url())
}

/// An agent that publishes these lines, each with its first word as the header `word`.
fn publishing(sink: &str, lines: &[String]) -> Project {
    let source = format!(
        "{TAILDIR}\ninterceptors = i\ninterceptors.i.type = regex_extractor
         interceptors.i.regex = ^([a-z]+)\ninterceptors.i.serializers = s
         interceptors.i.serializers.s.name = word"
    );
    let project = project(&source, MEMORY, sink);
    project.write("in/log", text(lines));
    project
}

fn bind(broker: &RabbitMq, queue: &str, key: &str) {
    broker.declare(queue, FieldTable::default());
    broker.with(async |channel| {
        let (options, arguments) = (QueueBindOptions::default(), FieldTable::default());
        channel.queue_bind(queue.into(), "amq.topic".into(), key.into(), options, arguments).await
    });
}

fn delete(broker: &RabbitMq, queue: &str) {
    broker.with(async |channel| {
        channel.queue_delete(queue.into(), QueueDeleteOptions::default()).await
    });
}

fn table<const N: usize>(entries: [(&str, AMQPValue); N]) -> FieldTable {
    let mut table = FieldTable::default();
    entries.into_iter().for_each(|(name, value)| _ = table.insert(name.into(), value));
    table
}

#[test]
fn headers_of_every_type_go_through_a_source_and_a_sink() {
    let Some(broker) = RabbitMq::shared() else { return };
    let headers = table([
        ("id", AMQPValue::LongString("é-7".into())),
        ("replyTo", AMQPValue::LongString("amq.rabbitmq.reply-to".into())),
        ("count", AMQPValue::LongInt(-3)),
        ("nested", AMQPValue::FieldTable(table([("ok", AMQPValue::Boolean(true))]))),
    ]);
    let properties = BasicProperties::default().with_headers(headers).with_priority(1);
    let properties = properties.with_message_id("m1".into()).with_timestamp(1_700_000_000);
    let bodies = ["x".repeat(300_000), String::new()];
    broker.declare("typed", FieldTable::default());
    broker.publish("typed", &bodies, properties);
    let source = "queue = typed\ninterceptors = i\ninterceptors.i.type = static
                  interceptors.i.key = CC\ninterceptors.i.value = ann";
    let sink = rabbitmq(broker, "queue = relayed\ndeclare = true\nqueueType = quorum");
    let relay = project(&rabbitmq(broker, source), MEMORY, &sink);
    relay.succeed(ONCE);
    assert_eq!(broker.depth("typed"), 0);

    let reader = project(&rabbitmq(broker, "queue = relayed\ndeclare = true"), MEMORY, JSON_FILES);
    reader.succeed(ONCE);
    let headers = json!({
        "id": "é-7", "count": "-3", "nested": r#"{"ok":true}"#, "messageId": "m1", "cc": "ann",
        "timestamp": "1700000000000", "routingKey": "relayed", "replyTo": "amq.rabbitmq.reply-to",
    });
    assert!(events(&reader, 2) == bodies.map(|body| json!({"headers": headers, "body": body})));
}

#[test]
fn a_broker_that_is_killed_with_publishes_unconfirmed_loses_nothing() {
    let Some(mut broker) = RabbitMq::start() else { return };
    let (queue, lines) = (rabbitmq(&broker, "queue = q\ndeclare = true"), numbered(0..20_000));
    let publisher = publishing(&queue, &lines);
    let agent = publisher.start(RUN);
    eventually("messages arrive", || broker.depth("q") > 4000);
    broker.kill();
    publisher.append("in/log", "last\n");
    agent.wait_for_log("cannot connect");
    let reader = project(&queue, MEMORY, FILES);
    let _reading = reader.start(RUN);
    broker.resume();
    eventually("the last line arrives", || reader.lines("out").contains(&"last".to_owned()));
    let arrived: std::collections::HashSet<_> = reader.lines("out").into_iter().collect();
    assert_eq!(lines.iter().find(|line| !arrived.contains(*line)), None);
}

#[test]
fn events_wait_until_a_queue_is_bound_to_their_key() {
    let Some(broker) = RabbitMq::shared() else { return };
    let sink = rabbitmq(broker, "exchange = amq.topic\nroutingKey = late");
    let project = publishing(&sink, &numbered(0..50));
    let agent = project.start(RUN);
    agent.wait_for_log("no queue is bound");
    bind(broker, "late", "late");
    eventually("they arrive", || broker.depth("late") == 50);
    agent.stop();
    let taken = broker.take("late");
    assert_eq!(taken.len(), 50);
    assert!(taken.iter().all(|message| *message.properties.delivery_mode() == Some(2)));
}

#[test]
fn only_the_events_that_the_broker_cannot_take_become_dead_letters() {
    let Some(broker) = RabbitMq::shared() else { return };
    bind(broker, "picky", "line");
    let mut lines = numbered(0..300);
    lines.insert(200, "stray 1".to_owned());
    lines.insert(100, "k".repeat(256));
    lines.insert(0, format!("line {}", "x".repeat(LARGEST_MESSAGE)));
    let sink = rabbitmq(broker, "exchange = amq.topic\nroutingKey = %{word}");
    let project = publishing(&sink, &lines);
    project.append("agent.conf", "a.sources.r.maxLineLength = 2MiB\n");
    project.run(ONCE);
    assert_eq!(broker.take_bodies("picky"), numbered(0..300));
    let dead = dead_letters(&project);
    for (reason, body) in
        [("max_message_size", "line xx"), ("255 bytes", "kkk"), ("no queue is bound", "stray 1")]
    {
        assert!(dead.iter().any(|line| line.contains(reason) && line.contains(body)), "{reason}");
    }
    assert!(!dead.iter().any(|line| line.contains("line 1")));
}

#[test]
fn a_forbidden_key_makes_a_dead_letter_only_if_it_comes_from_the_event() {
    let Some(broker) = RabbitMq::shared() else { return };
    bind(broker, "guarded", "line.guarded");
    // The broker cuts the longest of these short in its refusal.
    let forbidden =
        Vec::from_iter((0..20).map(|count| format!("private{}", "s".repeat(count * 12))));
    let mut lines = numbered(0..100);
    forbidden.iter().enumerate().for_each(|(index, line)| lines.insert(index * 5, line.clone()));
    let to = |key| rabbitmq(broker, &format!("exchange = amq.topic\nroutingKey = {key}"));
    let project = publishing(&to("%{word}.guarded"), &lines);
    project.run(ONCE);
    assert_eq!(broker.take_bodies("guarded"), numbered(0..100));
    let dead = dead_letters(&project);
    assert_eq!(dead.len(), forbidden.len());
    assert!(
        dead.iter().all(|line| line.contains("permissions forbid") && line.contains("private"))
    );

    let project = publishing(&to("private"), &lines);
    let errors = project.fail(ONCE);
    assert!(
        errors.contains("access to topic 'private'") && errors.contains("giving up"),
        "{errors}"
    );
    assert!(dead_letters(&project).is_empty());
}

#[test]
fn messages_that_a_full_queue_rejects_are_sent_again_and_no_others() {
    let Some(broker) = RabbitMq::shared() else { return };
    let limit = ("x-max-length", AMQPValue::LongInt(60));
    broker.declare(
        "full",
        table([limit, ("x-overflow", AMQPValue::LongString("reject-publish".into()))]),
    );
    let project = publishing(&rabbitmq(broker, "queue = full"), &numbered(0..100));
    let agent = project.start(RUN);
    agent.wait_for_log("the broker rejects messages");
    let mut taken = Vec::new();
    eventually("all arrive", || {
        taken.extend(broker.take_bodies("full"));
        taken.len() >= 100
    });
    agent.stop();
    taken.extend(broker.take_bodies("full"));
    taken.sort_by_key(|line| line[5..].parse::<usize>().unwrap());
    assert_eq!(taken, numbered(0..100));
}

#[test]
fn a_deleted_queue_is_declared_and_bound_again_and_has_one_consumer() {
    let Some(broker) = RabbitMq::shared() else { return };
    let source = "queue = gone\ndeclare = true\nexchange = amq.topic\nbindingKeys = gone.*";
    let reader = project(&rabbitmq(broker, source), MEMORY, FILES);
    let agent = reader.start(RUN);
    agent.wait_for_log("consuming the queue gone");
    delete(broker, "gone");
    agent.wait_for_log("the queue was deleted");
    let sink = rabbitmq(broker, "exchange = amq.topic\nroutingKey = gone.again");
    let publisher = publishing(&sink, &numbered(0..1));
    let _publishing = publisher.start(RUN);
    assert_eq!(reader.wait_for_lines("out", 1), numbered(0..1));
    assert_eq!(broker.status("gone"), Some((0, 1)));
}

#[test]
fn tls_needs_trust_and_a_wrong_password_is_named_but_not_shown() {
    let Some(broker) = RabbitMq::shared() else { return };
    let (port, certificate) = (broker.tls_port, broker.folder.join("cert.pem"));
    let sink =
        format!("type = rabbitmq\nqueue = tls\ndeclare = true\nurl = amqps://127.0.0.1:{port}");
    let trusting = format!("{sink}\ntruststore = {}\nusername = flumen", certificate.display());
    for (settings, problem) in [
        (sink, "the TLS handshake failed"),
        (format!("{trusting}\npassword = sesame"), "ACCESS_REFUSED"),
    ] {
        let project = publishing(&settings, &numbered(0..3));
        let agent = project.start(RUN);
        agent.wait_for_log(problem);
        assert!(!agent.log().contains("sesame"));
    }
    let with_a_dead_node = format!("url = amqp://127.0.0.1:{}, ", free_port());
    let sink = format!("{trusting}\npassword = secret").replace("url = ", &with_a_dead_node);
    publishing(&sink, &numbered(0..3)).succeed(ONCE);
    assert_eq!(broker.take_bodies("tls"), numbered(0..3));
}
