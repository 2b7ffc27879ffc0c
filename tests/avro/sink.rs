//! The avro sink against another flumen, and against a server that misbehaves.

use std::net::TcpListener;

use super::wire::{FAILED, MATCHED, OK, Wire, call, read_message, recording};
use super::{Collector, MEMORY, bodies, events, sender, sequence};
use crate::support::{Project, free_port, numbered, text};

const ONCE: &str = "agent -f a.yaml --once";
/// The answer of a server that takes pipelined calls of up to 4 KiB.
const PIPELINED: &[u8] = b"\0\0\0\x02\x02\x24flumen.pipeline.v1\x04\x80\x40\0";

struct Receiver(TcpListener, u16);

impl Receiver {
    fn new() -> Self {
        let port = free_port();
        Self(TcpListener::bind(("127.0.0.1", port)).unwrap(), port)
    }

    fn accept(&self, answer: &[u8]) -> Wire {
        let mut wire = Wire::new(self.0.accept().unwrap().0);
        let (serial, _) = wire.read().unwrap();
        wire.send(serial, answer);
        wire
    }
}

#[track_caller]
fn expect(wire: &mut Wire, bodies: &[&str], reply: Option<&[u8]>) {
    let (serial, content) = wire.read().unwrap();
    assert_eq!(content.escape_ascii().to_string(), call(bodies).escape_ascii().to_string());
    reply.into_iter().for_each(|reply| wire.send(serial, reply));
}

/// A folder whose `a.yaml` sends the lines of its file `lines`, with the header `k=v`.
fn line_sender(lines: &str, sinks: &str) -> Project {
    let project = Project::new();
    project.write("lines", lines);
    let config = format!(
        "a:
          sources.r: {{type: exec, command: cat lines, channels: c, interceptors.i: {{type: static, key: k, value: v}}}}
          channels.c: {{type: memory}}
          {sinks}"
    );
    project.write("a.yaml", config);
    project
}

fn sink(name: &str, port: u16, more: &str) -> String {
    format!("sinks.{name}: {{type: avro, channel: c, hostname: 127.0.0.1, port: {port}, {more}}}")
}

#[test]
fn calls_are_those_that_flumes_sink_makes() {
    let Some(recorded) = recording("avro-sink-plain") else { return };
    let receiver = Receiver::new();
    let project = line_sender("one\ntwo\nthree\n", &sink("k", receiver.1, "batch-size: 2"));
    let _agent = project.start("-f a.yaml");
    let mut wire = receiver.accept(MATCHED);
    for line in recorded.iter().filter(|line| line.is_from_client) {
        let (flumes, (serial, own)) =
            (read_message(&mut &line.bytes[..]).unwrap(), wire.read().unwrap());
        // Flume's first call carries its handshake.
        assert_eq!((serial, &own[..]), (flumes.0, &flumes.1[if serial == 1 { 35 } else { 0 }..]));
        wire.send(serial, OK);
    }
}

#[test]
fn after_a_refusal_a_break_or_silence_only_what_is_unconfirmed_is_sent_again() {
    let receiver = Receiver::new();
    let project = sender(6, receiver.1, "batch-size: 2, request-timeout: 5s");
    let agent = project.start("-f a.yaml");
    let mut wire = receiver.accept(MATCHED);
    expect(&mut wire, &["0", "1"], Some(OK));
    expect(&mut wire, &["2", "3"], None);
    drop(wire);
    let mut silent = receiver.accept(MATCHED);
    expect(&mut silent, &["2", "3"], None);
    expect(&mut receiver.accept(MATCHED), &["2", "3"], Some(FAILED));
    let mut wire = receiver.accept(MATCHED);
    ["2", "3", "4", "5"].into_iter().for_each(|body| expect(&mut wire, &[body], Some(OK)));
    agent.stop();
    assert!(wire.is_closed());
}

#[test]
fn pipelined_calls_do_not_wait_and_resume_at_the_one_that_failed() {
    let receiver = Receiver::new();
    let project = sender(4000, receiver.1, "request-timeout: 60s");
    let _agent = project.start("-f a.yaml");
    let mut wire = receiver.accept(PIPELINED);
    let (serial, first) = wire.read().unwrap();
    assert!(first.len() <= 4096);
    wire.send(serial, OK);
    let calls = [(); 3].map(|()| wire.read().unwrap());
    wire.send(calls[0].0, OK);
    wire.send(calls[1].0, FAILED);
    let mut wire = receiver.accept(PIPELINED);
    assert!(wire.read().unwrap().1 == calls[1].1 && wire.read().unwrap().1 == calls[2].1);
}

#[test]
fn an_old_connection_is_renewed_between_calls() {
    let receiver = Receiver::new();
    let project = sender(2, receiver.1, "batch-size: 1, reset-connection-interval: 10ms");
    let _agent = project.start("-f a.yaml");
    let mut wire = receiver.accept(MATCHED);
    expect(&mut wire, &["0"], None);
    std::thread::sleep(std::time::Duration::from_millis(20));
    wire.send(1, OK);
    assert!(wire.is_closed());
    expect(&mut receiver.accept(MATCHED), &["1"], Some(OK));
}

#[test]
fn a_hop_keeps_order_through_a_full_channel_and_a_restart_with_no_repeats() {
    const COUNT: usize = 60_000;
    for both in ["", "compression-type: deflate"] {
        let source = format!("maxRequestSize: 4KiB, {both}");
        let Collector { process, project, port } = Collector::start_with(
            Project::new(),
            free_port(),
            &source,
            "capacity: 10000, keep-alive: 50ms",
            false,
        );
        let sender = sender(COUNT, port, both);
        let agent = sender.start("-f a.yaml");
        agent.wait_for_log("as when its channel is full");
        process.stop();
        let collector = Collector::start_with(project, port, &source, "capacity: 10000", true);
        collector.project.wait_for_lines("out", 15_000);
        collector.process.stop();
        let collector =
            Collector::start_with(collector.project, port, &source, "capacity: 10000", true);
        assert!(bodies(&collector.finish(COUNT)) == sequence(COUNT));
    }
}

#[test]
fn an_event_that_the_receiver_can_never_take_becomes_a_dead_letter() {
    let collector = Collector::start("maxRequestSize: 4KiB", MEMORY);
    let lines = format!("before\n{}\nafter\n", "x".repeat(5000));
    let project = line_sender(&lines, &sink("k", collector.port, ""));
    let agent = project.start("-f a.yaml");
    agent.wait_for_log("larger than the receiver's `maxRequestSize` of 4KiB");
    assert_eq!(bodies(&collector.finish(2)), ["before", "after"]);
}

#[test]
fn ends_that_differ_say_so() {
    let collector = Collector::start("compression-type: deflate", MEMORY);
    let problems = sender(1, collector.port, "").fail(ONCE);
    assert!(problems.contains("are `ssl` and `compression-type` the same"), "{problems}");
    collector.process.wait_for_log("does not use `compression-type = deflate`");
}

#[test]
fn a_standby_takes_over_in_mid_call_and_the_primary_gets_its_traffic_back() {
    let (primary, standby) = (Receiver::new(), Collector::start("", MEMORY));
    let port = primary.1;
    let sinks = [
        sink("k1", port, "batch-size: 10"),
        sink("k2", standby.port, ""),
        "sinkgroups.g: {sinks: k1 k2, processor: {type: failover, maxpenalty: 100, priority: {k1: 2, k2: 1}}}".to_owned(),
    ];
    let project = line_sender(&text(&numbered(0..100)), &sinks.join("\n          "));
    let config = std::fs::read_to_string(project.path("a.yaml")).unwrap();
    project.write("a.yaml", config.replace("cat lines", "tail -n +1 -f lines"));
    let _agent = project.start("-f a.yaml");
    let mut wire = primary.accept(MATCHED);
    wire.read().unwrap();
    drop((wire, primary));
    standby.project.wait_for_lines("out", 100);

    let primary = Collector::start_with(Project::new(), port, "", MEMORY, true);
    let mut count = 100;
    flumen_engine::testkit::eventually("the primary gets events", || {
        project.append("lines", text(&numbered(count..count + 1)));
        count += 1;
        !primary.project.lines("out").is_empty()
    });
    primary.wait_for_body(&format!("line {}", count - 1));
    standby.process.stop();
    let arrived = [events(&standby.project, "out"), primary.finish(1)].concat();
    // A group does not keep the order across a failure.
    let mut arrived = bodies(&arrived);
    arrived.sort_by_key(|body| (body.len(), body.clone()));
    assert_eq!(arrived, numbered(0..count));
}

#[test]
fn an_event_with_more_headers_than_the_receiver_takes_becomes_a_dead_letter() {
    let collector = Collector::start("", MEMORY);
    let project = Project::new();
    let headers: String = (0..=1000).map(|number| format!("crowded.h{number}: v, ")).collect();
    project.write("in/crowded", "crowded\n");
    project.write("in/plain", "plain\n");
    let groups = "{crowded: in/crowded, plain: in/plain}";
    let source =
        format!("{{type: taildir, channels: c, filegroups: {groups}, headers: {{{headers}}}}}");
    let sink = sink("k", collector.port, "");
    project
        .write("a.yaml", format!("a:\n  sources.r: {source}\n  channels.c.type: memory\n  {sink}"));
    let agent = project.start("-f a.yaml");
    agent.wait_for_log("more than the 1000 headers");
    assert_eq!(bodies(&collector.finish(1)), ["plain"]);
}
