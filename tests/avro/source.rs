//! The avro source against recorded and hand-made bytes.

use std::io::{Read, Write};

use flate2::read::ZlibDecoder;
use flate2::write::ZlibEncoder;
use flumen_engine::testkit::shared_file;
use serde_json::{Value, json};

use super::wire::{FAILED, OK, Wire, call, handshake, message, read_message, recording};
use super::{Collector, MEMORY, bodies};
use crate::support::{Project, free_port};

const DEFLATE: &str = "compression-type: deflate";
const TINY: &str = "capacity: 1, keep-alive: 50ms";

/// Plays the client's part of a recording, and checks each answer against Flume's.
fn replay(name: &str, port: u16) -> Option<()> {
    let mut stream = Wire::connect(port).0;
    let mut input: Box<dyn Read> = Box::new(stream.try_clone().unwrap());
    if name.ends_with("deflate") {
        input = Box::new(ZlibDecoder::new(input));
    }
    for line in recording(name)? {
        if line.is_from_client {
            stream.write_all(&line.bytes).unwrap();
        } else if let Some((serial, flumes)) = read_message(&mut &line.inflated[..]) {
            let (own_serial, own) = read_message(&mut input).unwrap();
            // An error's text is Java's own.
            let length =
                if flumes.starts_with(&[0, 1, 0]) { 3 } else { flumes.len().max(own.len()) };
            assert_eq!((own_serial, &own[..length]), (serial, &flumes[..length]), "{name}");
        }
    }
    Some(())
}

#[test]
fn recorded_clients_get_flumes_answers() {
    for (kind, source) in [("plain", ""), ("deflate", DEFLATE)] {
        let collector = Collector::start(source, MEMORY);
        let Some(()) = replay(&format!("avro-client-{kind}"), collector.port) else { return };
        replay(&format!("avro-sink-{kind}"), collector.port);
        let expected = shared_file("flume/golden/rpc/client-events.json").unwrap();
        let mut expected: Vec<Value> = serde_json::from_str(&expected).unwrap();
        // Beside the exact form of a body that is not UTF-8, JSON lines have a readable one.
        expected[2]["body"] = json!("\0\u{fffd}\n");
        expected.extend(
            ["one", "two", "three"].map(|body| json!({"headers": {"k": "v"}, "body": body})),
        );
        assert_eq!(collector.finish(7), expected);
    }
}

#[test]
fn recorded_handshakes_get_flumes_answers() {
    let collector = Collector::start("", MEMORY);
    for name in ["foreign-hash", "foreign-hash-cached", "ping-and-unknown-message", "cli"] {
        let Some(()) = replay(&format!("avro-{name}"), collector.port) else { return };
    }
    assert_eq!(bodies(&collector.finish(11)).join(" "), "x x x x l0 l1 l2 l3 l4 l5 l6");
}

#[test]
fn a_full_channel_fails_the_call_and_stores_none_of_it() {
    let Collector { process, project, port } =
        Collector::start_with(Project::new(), free_port(), "", TINY, false);
    let Some(()) = replay("avro-client-channel-full", port) else { return };
    // What was confirmed is on disk.
    process.kill();
    let collector = Collector::start_with(project, port, "", TINY, true);
    assert_eq!(bodies(&collector.finish(1)), ["one"]);
}

#[test]
fn a_call_may_be_larger_than_the_channel() {
    for kind in ["memory", "file"] {
        let channel = format!("type: {kind}, capacity: 2, transactionCapacity: 1, keep-alive: 60");
        let collector = Collector::start("", &channel);
        let mut wire = Wire::greeted(collector.port, false);
        (0..3).for_each(|_| assert_eq!(wire.ask(&call(&["x"; 60])), OK));
        assert_eq!(collector.finish(180).len(), 180);
    }
}

#[test]
fn a_pipelined_connection_stores_nothing_after_a_call_that_failed() {
    let collector = Collector::start("", MEMORY);
    let cut_short = &call(&["lost"])[..17];
    for (is_pipelined, body, expected) in [(true, "late", FAILED), (false, "next", OK)] {
        let mut wire = Wire::greeted(collector.port, is_pipelined);
        assert_eq!(wire.ask(&call(&["first"])), OK);
        assert!(wire.ask(cut_short).ends_with(b"malformed Avro data: it ends too early"));
        assert_eq!(wire.ask(&call(&[body])), expected);
    }
    assert_eq!(bodies(&collector.finish(3)), ["first", "first", "next"]);
}

#[test]
fn what_is_no_whole_call_ends_only_its_own_connection() {
    let collector = Collector::start("maxRequestSize: 64KiB", MEMORY);
    let mut good = Wire::greeted(collector.port, false);
    let too_large = [1u32, 1, 65537].map(u32::to_be_bytes).concat();
    for (bytes, logged) in [
        (&b"GET / HTTP/1.1\r\n\r\n"[..], "this is not Avro RPC"),
        (&too_large, "raise `maxRequestSize`"),
        (&message(1, b"hello"), "the Avro handshake failed"),
    ] {
        let mut wire = Wire::connect(collector.port);
        wire.0.write_all(bytes).unwrap();
        assert!(wire.is_closed());
        collector.process.wait_for_log(logged);
    }
    let (mut cut, whole) = (Wire::greeted(collector.port, false), message(1, &call(&["cut"])));
    cut.0.write_all(&whole[..whole.len() - 1]).unwrap();
    cut.0.shutdown(std::net::Shutdown::Write).unwrap();
    assert!(cut.is_closed());
    assert_eq!(good.ask(&call(&["good"])), OK);
    assert_eq!(bodies(&collector.finish(1)), ["good"]);
}

#[test]
fn memory_stays_bounded_when_many_senders_inflate_past_the_limit() {
    let source = format!("{DEFLATE}, maxRequestSize: 8MiB, maxBufferedBytes: 4MiB");
    let collector = Collector::start(&source, MEMORY);
    let mut bomb = ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    bomb.write_all(&[1u32, 9].map(u32::to_be_bytes).concat()).unwrap();
    for _ in 0..9 {
        bomb.write_all(&[&(1u32 << 20).to_be_bytes()[..], &vec![0; 1 << 20]].concat()).unwrap();
    }
    let (bomb, before) = (bomb.finish().unwrap(), collector.process.peak_mebibytes());
    let mut wires: Vec<_> = (0..30).map(|_| Wire::connect(collector.port)).collect();
    wires.iter_mut().for_each(|wire| _ = wire.0.write_all(&bomb));
    wires.iter_mut().for_each(|wire| _ = wire.0.read_to_end(&mut Vec::new()));
    collector.process.wait_for_log("a message is larger than 8MiB");
    let grown = collector.process.peak_mebibytes() - before;
    assert!(grown < 80, "{grown} MiB");
    super::sender(1, collector.port, DEFLATE).succeed("agent -f a.yaml --once");
    assert_eq!(bodies(&collector.finish(1)), ["0"]);
}

#[test]
fn a_silent_connection_gives_its_place_to_one_that_waits() {
    let collector = Collector::start("maxConnections: 1, idleTimeout: 1s", MEMORY);
    let mut silent = Wire::connect(collector.port);
    let mut waiting = Wire::connect(collector.port);
    waiting.0.write_all(&[handshake(false), message(1, &call(&["x"]))].concat()).unwrap();
    assert!(silent.is_closed() && waiting.read().is_some());
    assert_eq!(waiting.read().unwrap().1, OK);
}

#[test]
fn a_denied_sender_is_not_answered() {
    let rules =
        "ipFilter: true, ipFilterRules: 'allow:ip:10.*, deny:ip:127.*, allow:name:localhost'";
    let collector = Collector::start(rules, MEMORY);
    let mut wire = Wire::connect(collector.port);
    _ = wire.0.write_all(&handshake(false));
    assert!(wire.is_closed());
    collector.process.wait_for_log("`ipFilterRules` deny it");
}
