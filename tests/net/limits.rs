//! What every listener does at its limits.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use super::{MEMORY, Server, TO_FILES, problems, write_config};
use crate::support::{Project, Signal, numbered, text};

const NETCAT: &str = "type: netcat, port: PORT";

fn is_answered(stream: &mut TcpStream) -> bool {
    stream.read_exact(&mut [0; 3]).is_ok()
}

#[test]
fn with_no_address_a_listener_is_on_loopback_and_says_so() {
    for kind in ["netcat", "netcatudp", "syslogtcp", "syslogudp", "http"] {
        let server = Server::start(&format!("type: {kind}, port: PORT"));
        let log = server.process.log();
        assert!(log.contains(&format!("listens on 127.0.0.1:{}", server.port)), "{log}");
        assert!(log.contains("only this machine can connect"), "{log}");
    }
}

#[test]
fn a_port_that_is_taken_is_an_error_that_names_the_key() {
    let twin = "sources.r2: {type: http, port: 9, channels: c1}";
    let report = problems(&Project::new(), "type: netcat, bind: 0.0.0.0, port: 9", &[twin, MEMORY]);
    assert!(report.contains("listens on TCP port 9 too"), "{report}");

    let (first, second) = (Server::start(NETCAT), Project::new());
    write_config(&second, first.port, NETCAT, &[MEMORY, TO_FILES]);
    let error = second.fail("agent -f a.yaml");
    assert!(error.contains("`port`: cannot listen on 127.0.0.1"), "{error}");
}

#[test]
fn connections_past_the_limit_wait_for_a_place() {
    let server = Server::start(&format!("{NETCAT}, maxConnections: 2"));
    let mut streams: Vec<_> = (0..3).map(|_| server.connect()).collect();
    streams[2].write_all(b"waiting\n").unwrap();
    server.process.wait_for_log("2 connections are open");
    streams[0].write_all(b"placed\n").unwrap();
    assert!(is_answered(&mut streams[0]));
    assert_eq!(server.lines(1), ["placed"]);
    streams.remove(0);
    assert!(is_answered(&mut streams[1]));
    assert_eq!(server.lines(2), ["placed", "waiting"]);
}

#[test]
fn a_silent_connection_is_closed_and_its_last_bytes_are_kept() {
    let server = Server::start(&format!("{NETCAT}, idleTimeout: 1s"));
    let mut stream = server.connect();
    stream.write_all(b"half a li").unwrap();
    assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    assert_eq!(server.lines(1), ["half a li"]);
    server.process.wait_for_log("silent for too long");
}

#[test]
fn an_endless_line_takes_bounded_memory() {
    for kind in ["netcat", "syslogtcp"] {
        let sink = "sinks.k1: {type: 'null', channel: c1}";
        let source = format!("type: {kind}, port: PORT");
        let server = Server::start_in(Project::new(), &source, &[MEMORY, sink]);
        server.exchange(vec![b'x'; 100 << 20]);
        assert!(server.peak_mebibytes() < 80, "{kind}: {} MiB", server.peak_mebibytes());
        let log = server.process.stop();
        assert!(log.contains("100 delivered"), "{log}");
    }
}

#[test]
fn a_full_channel_slows_a_tcp_sender_and_loses_nothing() {
    let lines: Vec<_> = (0..40_000).map(|number| format!("{number:x>1000}")).collect();
    let input = text(&lines);
    for kind in ["netcat", "syslogtcp"] {
        let source = format!("type: {kind}, port: PORT");
        let server = Server::start_in(Project::new(), &source, &[MEMORY]);
        let (mut stream, mut rest) = (server.connect(), input.as_bytes());
        stream.set_write_timeout(Some(Duration::from_millis(300))).unwrap();
        let held_up = loop {
            match stream.write(rest) {
                Ok(count) => rest = &rest[count..],
                Err(error) => break error,
            }
            assert!(!rest.is_empty(), "{kind} took everything");
        };
        assert_eq!(held_up.kind(), ErrorKind::WouldBlock);

        write_config(&server.project, server.port, &source, &[MEMORY, TO_FILES]);
        server.process.signal(Signal::HUP);
        stream.set_write_timeout(None).unwrap();
        stream.write_all(rest).unwrap();
        assert!(server.lines(lines.len()) == lines, "{kind} lost or changed a line");
    }
}

#[test]
fn datagrams_wait_for_a_full_channel_and_past_their_limit_are_counted() {
    let source = "type: netcatudp, port: PORT, maxBufferedBytes: 1KiB";
    let server =
        Server::start_in(Project::new(), source, &["channels.c1: {type: memory, capacity: 1}"]);
    numbered(0..100).iter().for_each(|line| _ = server.send_datagram(line));
    server.process.wait_for_log("datagrams are dropped");
    let log = server.process.stop();
    let server = Server::start_in(server.project, source, &[MEMORY, TO_FILES]);
    let kept = server.stop().lines("out");
    assert!(kept.len() > 10 && kept[..10] == numbered(0..10), "{kept:?}");
    assert!(log.contains(&format!(" {} dropped", 100 - kept.len())), "{log}");
}
