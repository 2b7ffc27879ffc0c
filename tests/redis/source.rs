use std::collections::HashMap;

use flumen_engine::testkit::eventually;
use serde_json::json;

use super::*;
use crate::support::flow::{JSON_FILES, agent, events};
use crate::support::{Process, Project, text};

/// Starts an agent that stores the events in `out`, but can never acknowledge them: a second
/// channel has a sink that is never reached. [`mend`] gives that one a folder.
fn stuck(source: &str) -> (Project, Process) {
    let project = project(source, MEMORY, FILES);
    let more = format!(
        "a.channels = c d\na.sinks = k l\na.sources.r.channels = c d\na.channels.d.type = memory
         a.sinks.l.channel = d\na.sinks.l.type = avro\na.sinks.l.hostname = 127.0.0.1
         a.sinks.l.port = {}\n",
        crate::support::free_port()
    );
    project.append("agent.conf", more);
    let process = project.start(RUN);
    (project, process)
}

fn mend(project: &Project) {
    let config = std::fs::read_to_string(project.path("agent.conf")).unwrap();
    let kept =
        config.lines().filter(|line| !line.contains("l.hostname") && !line.contains("l.port"));
    project.write("agent.conf", kept.collect::<Vec<_>>().join("\n").replace("= avro", "= null"));
}

#[test]
fn an_entrys_fields_are_headers_and_a_body() {
    let Some(server) = Redis::shared() else { return };
    server.run("XADD fields 1700000000000-0 host web1 body hello");
    server.run("XADD fields 1700000000000-1 article 7 title \"é\"");
    let project = project(&redis(server, "stream", "fields", ""), MEMORY, JSON_FILES);
    assert!(project.succeed("check --strict -f agent.conf").contains("exactly once"));
    project.succeed(ONCE);
    let [first, second] = &events(&project, 2)[..] else { panic!("more than two") };
    let headers = json!({
        "host": "web1", "stream": "fields", "entryId": "1700000000000-0",
        "timestamp": "1700000000000",
    });
    assert_eq!(*first, json!({"headers": headers, "body": "hello"}));
    assert_eq!(second["body"], r#"{"article":"7","title":"\"é\""}"#);
    assert_eq!(second["headers"]["article"], "7");
    assert_eq!(server.pending("fields"), 0);
}

#[test]
fn stored_entries_that_are_still_pending_are_skipped_though_some_were_trimmed() {
    let Some(server) = Redis::shared() else { return };
    server.feed("XADD trimmed * body", &numbered(0..200));
    let (project, process) = stuck(&redis(server, "stream", "trimmed", ""));
    project.wait_for_lines("out", 200);
    process.kill();
    assert_eq!(server.pending("trimmed"), 200);
    server.run("XTRIM trimmed MAXLEN 170");
    server.feed("XADD trimmed * body", &numbered(200..210));
    mend(&project);
    assert!(project.run(ONCE).stderr.contains("pending entries were deleted"));
    let lines = project.lines("out");
    // The kill may have come before the commit of those that are gone now.
    assert!(numbered(0..210).ends_with(&lines) && lines.len() >= 180, "{lines:?}");
    assert_eq!(server.pending("trimmed"), 0);
}

#[test]
fn a_rewound_group_and_a_stream_that_is_made_again_give_their_entries_anew() {
    let Some(server) = Redis::shared() else { return };
    let fill =
        |body: &str| (1..=3).for_each(|id| server.run(&format!("XADD again {id} body {body}")));
    fill("old");
    let project = project(&redis(server, "stream", "again", ""), MEMORY, FILES);
    let agent = project.start(RUN);
    project.wait_for_lines("out", 3);
    eventually("they are acknowledged", || server.pending("again") == 0);
    server.run("XGROUP SETID again flumen 0");
    project.wait_for_lines("out", 6);
    server.run("DEL again");
    fill("new");
    project.wait_for_lines("out", 9);
    agent.stop();
    assert_eq!(project.lines("out"), [["old"; 3], ["old"; 3], ["new"; 3]].concat());
}

#[test]
fn other_entries_under_the_ids_of_pending_ones_are_not_skipped() {
    let Some(server) = Redis::shared() else { return };
    server.run("XADD twins 1 body old");
    let (project, process) = stuck(&redis(server, "stream", "twins", "consumer = me"));
    project.wait_for_lines("out", 1);
    server.run("XADD twins 2 body later");
    project.wait_for_lines("out", 2);
    process.kill();
    server.run("DEL twins");
    server.run("XADD twins 1 body new");
    server.run("XGROUP CREATE twins flumen 0");
    server.run("XREADGROUP GROUP flumen me STREAMS twins >");
    mend(&project);
    project.succeed(ONCE);
    assert_eq!(project.lines("out").last().unwrap(), "new");
}

#[test]
fn what_a_consumer_that_is_gone_held_is_taken_over_after_later_events() {
    let Some(server) = Redis::shared() else { return };
    for (mode, add) in [("stream", "XADD left-stream * body"), ("list", "RPUSH left-list")] {
        let source = redis(server, mode, &format!("left-{mode}"), "");
        server.feed(add, &numbered(0..50));
        let (gone, process) = stuck(&source);
        gone.wait_for_lines("out", 50);
        process.kill();
        server.feed(add, &numbered(50..60));
        let heir = project(&source, MEMORY, FILES);
        heir.succeed(ONCE);
        assert_eq!(heir.lines("out"), numbered(50..60));
        heir.write("agent.conf", agent(&format!("{source}claimAfter = 1ms"), MEMORY, FILES));
        let _agent = heir.start(RUN);
        assert_eq!(heir.wait_for_lines("out", 60)[10..], numbered(0..50));
    }
}

#[test]
fn a_full_server_can_be_drained_from_either_end_of_a_list() {
    let Some(server) = Redis::start() else { return };
    server.feed("LPUSH full", &numbered(0..100));
    server.run("CONFIG SET maxmemory 1");
    let project = project(&redis(&server, "list", "full", "popFrom = right"), MEMORY, FILES);
    project.succeed(ONCE);
    assert_eq!(project.lines("out"), numbered(0..100));
    assert_eq!(server.ask::<Vec<String>>("KEYS *"), ["flumen:1:holders:full"]);
}

#[test]
fn channels_and_patterns_are_subscribed_to() {
    let Some(server) = Redis::shared() else { return };
    let project =
        project(&redis(server, "pubsub", "news", "patterns = views.*"), MEMORY, JSON_FILES);
    let agent = project.start(RUN);
    agent.wait_for_log("subscribed to views.*");
    for channel in ["news", "other", "views.7"] {
        server.run(&format!("PUBLISH {channel} hello"));
    }
    agent.stop();
    let event = |channel| json!({"headers": {"channel": channel}, "body": "hello"});
    assert_eq!(events(&project, 2), [event("news"), event("views.7")]);
}

#[test]
fn a_consumer_whose_sink_is_down_keeps_showing_that_it_is_alive() {
    let Some(server) = Redis::shared() else { return };
    server.feed("XADD alive * body", &numbered(0..5));
    let (project, _agent) = stuck(&redis(server, "stream", "alive", ""));
    project.wait_for_lines("out", 5);
    let idle = || {
        let consumers: Vec<::redis::Value> = server.ask("XINFO CONSUMERS alive flumen");
        let fields: HashMap<String, ::redis::Value> =
            ::redis::from_redis_value_ref(&consumers[0]).unwrap();
        ::redis::from_redis_value_ref::<u64>(&fields["idle"]).unwrap()
    };
    let mut longest = 0;
    eventually("its idle time starts again", || {
        let now = idle();
        longest = longest.max(now);
        now < longest
    });
}

#[test]
fn binary_fields_and_fields_with_the_names_of_our_headers_are_kept() {
    let Some(server) = Redis::shared() else { return };
    let mut add = ::redis::cmd("XADD");
    add.arg(&["binary", "1", "stream", "stderr", "data"]).arg(b"\x82\xff");
    add.exec(&mut server.connect()).unwrap();
    let project = project(&redis(server, "stream", "binary", ""), MEMORY, JSON_FILES);
    project.succeed(ONCE);
    let headers = json!({"stream": "stderr", "data_base64": "gv8=", "entryId": "1-0"});
    let body = r#"{"stream":"stderr","data":{"base64":"gv8="}}"#;
    assert_eq!(events(&project, 1), [json!({"headers": headers, "body": body})]);
}

#[test]
fn large_events_after_small_ones_take_bounded_memory() {
    let Some(server) = Redis::start() else { return };
    server.run("CONFIG SET appendonly no");
    let large = numbered(0..1200).into_iter().map(|line| line + &" ".repeat(100_000));
    let lines: Vec<_> = numbered(0..1400).into_iter().chain(large).collect();
    for (mode, add) in [("stream", "XADD stream * body"), ("list", "RPUSH list")] {
        server.feed(add, &lines);
        let channel = format!("{MEMORY}\nbyteCapacity = 8MiB");
        let project = project(&redis(&server, mode, mode, ""), &channel, FILES);
        let (agent, all) = (project.start(RUN), text(&lines));
        eventually("all are stored", || {
            let sizes = project.files("out").into_iter().flat_map(std::fs::metadata);
            sizes.map(|file| file.len()).sum::<u64>() >= all.len() as u64
        });
        assert!(agent.peak_mebibytes() < 150, "{mode}: {} MiB", agent.peak_mebibytes());
        agent.stop();
        assert!(project.lines("out") == lines, "{mode}");
        server.run("FLUSHALL");
    }
}
