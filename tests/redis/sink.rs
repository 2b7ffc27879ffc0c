use std::collections::BTreeMap;

use flumen_engine::testkit::eventually;

use super::*;
use crate::support::flow::dead_letters;

#[test]
fn counts_from_a_stream_are_exact_after_kills() {
    let Some(server) = Redis::shared() else { return };
    let sink = redis(server, "counter", "counts", "field = %{article}\nbatchSize = 30");
    let project = project(&redis(server, "stream", "seen", "batchSize = 100"), MEMORY, &sink);
    let counts = || server.ask::<BTreeMap<String, usize>>("HGETALL counts");
    let articles: Vec<_> = (0..3000).map(|number| (number % 3).to_string()).collect();
    for round in 0..8 {
        server.feed("XADD seen * article", &articles);
        let agent = project.start(RUN);
        eventually("it counts", || counts().values().sum::<usize>() > round * 3000);
        agent.kill();
    }
    project.succeed(ONCE);
    assert_eq!(counts().into_values().collect::<Vec<_>>(), [8000; 3]);
}

#[test]
fn an_event_whose_key_or_amount_will_not_do_becomes_a_dead_letter_alone() {
    let Some(server) = Redis::shared() else { return };
    server.run("RPUSH sum:list x");
    server.run("SET sum:text x");
    for (name, amount) in [
        ("a", "5"),
        ("list", "1"),
        ("b", "2"),
        ("text", "1"),
        ("a", "9223372036854775800"),
        ("a", "-2"),
    ] {
        server.run(&format!("XADD amounts * name {name} amount {amount}"));
    }
    let sink = redis(server, "counter", "sum:%{name}", "by = %{amount}");
    let project = project(&redis(server, "stream", "amounts", ""), MEMORY, &sink);
    project.run(ONCE);
    assert_eq!(server.ask::<Vec<i64>>("MGET sum:a sum:b"), [3, 2]);
    let dead = dead_letters(&project);
    assert_eq!(dead.len(), 3);
    for (line, reason) in dead.iter().zip(["WRONGTYPE", "not an integer", "whole number"]) {
        assert!(line.contains(reason), "{line}");
    }
}

#[test]
fn events_wait_out_a_server_that_is_full_or_a_replica_and_a_key_of_another_type() {
    let (Some(source), Some(server)) = (Redis::shared(), Redis::start()) else { return };
    let sink = redis(&server, "list", "out", "");
    let project = project(&redis(source, "stream", "waiting", ""), MEMORY, &sink);
    let agent = project.start(RUN);
    let replica = format!("REPLICAOF 127.0.0.1 {}", crate::support::free_port());
    for (fault, error, remedy) in [
        ("CONFIG SET maxmemory 1", "OOM", "CONFIG SET maxmemory 0"),
        (&replica, "READONLY", "REPLICAOF NO ONE"),
        ("SET out text", "WRONGTYPE", "DEL out"),
    ] {
        server.run("DEL out");
        server.run(fault);
        source.feed("XADD waiting * body", &numbered(0..100));
        agent.wait_for_log(error);
        server.run(remedy);
        eventually("they are stored", || source.pending("waiting") == 0);
        assert_eq!(server.ask::<Vec<String>>("LRANGE out 0 -1"), numbered(0..100), "{error}");
    }
}

#[test]
fn a_stream_gets_headers_as_fields_and_is_trimmed() {
    let Some(server) = Redis::shared() else { return };
    server.feed("RPUSH to-trim", &numbered(0..1000));
    let sink = redis(server, "stream", "short:%{list}", "maxLength = 10\nbodyField = message");
    project(&redis(server, "list", "to-trim", ""), MEMORY, &sink).succeed(ONCE);
    let entries = server.entries("short:to-trim");
    assert!((10..200).contains(&entries.len()));
    assert_eq!(entries.last().unwrap(), &["list", "to-trim", "message", "line 999"]);
}

#[test]
fn of_one_pipeline_only_the_publishes_that_failed_are_held_back() {
    let Some(server) = Redis::shared() else { return };
    server.run("ACL SETUSER herald on >pw +@all resetchannels &open");
    for (channel, body) in [("open", "a"), ("shut", "b"), ("open", "c"), ("open", "end")] {
        server.run(&format!("XADD to-publish * to {channel} body {body}"));
    }
    let mut client = server.connect();
    let mut subscriber = client.as_pubsub();
    subscriber.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
    subscriber.subscribe("open").unwrap();
    let sink = redis(server, "pubsub", "%{to}", "username = herald\npassword = pw");
    let project = project(&redis(server, "stream", "to-publish", ""), MEMORY, &sink);
    project.run(ONCE);
    let heard =
        [(); 3].map(|()| subscriber.get_message().unwrap().get_payload::<String>().unwrap());
    assert_eq!(heard, ["a", "c", "end"]);
    let dead = dead_letters(&project);
    assert!(dead.len() == 1 && dead[0].contains("NOPERM"), "{dead:?}");
}

#[test]
fn a_transaction_is_void_if_another_connection_has_touched_the_marks() {
    let Some(server) = Redis::start() else { return };
    let sink = redis(&server, "counter", "count", "");
    let project = project(&redis(&server, "stream", "in", ""), MEMORY, &sink);
    let agent = project.start(RUN);
    let count_up_to = |count: usize| {
        server.run("XADD in * body x");
        eventually("it is counted", || server.ask::<Option<usize>>("GET count") >= Some(count));
    };
    count_up_to(1);
    let marks: Vec<String> = server.ask("KEYS flumen:1:marks:*");
    server.run(&format!("HSET {} other 1", marks[0]));
    count_up_to(2);
    assert!(agent.stop().contains("another connection has changed"));
    assert_eq!(server.ask::<usize>("GET count"), 2);
}
