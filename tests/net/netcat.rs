use std::io::{Read, Write};

use super::Server;
use crate::support::{numbered, text};

const NETCAT: &str = "type: netcat, port: PORT";

#[test]
fn each_line_is_an_event_and_is_answered() {
    let server = Server::start(NETCAT);
    let long = "x".repeat(100_000);
    let reply = server.exchange(format!("a\ncrlf\r\n\n{long}\nno newline"));
    assert_eq!(reply, "OK\n".repeat(5));
    assert_eq!(server.lines(5), ["a", "crlf", "", &long, "no newline"]);
}

#[test]
fn the_answer_comes_while_the_connection_is_open() {
    let server = Server::start(NETCAT);
    let mut stream = server.connect();
    for part in ["one\ntw", "o\n"] {
        stream.write_all(part.as_bytes()).unwrap();
        let mut reply = [0; 3];
        stream.read_exact(&mut reply).unwrap();
        assert_eq!(&reply, b"OK\n");
    }
    assert_eq!(server.lines(2), ["one", "two"]);
}

#[test]
fn a_line_past_the_limit_is_split_and_answered_once() {
    let server = Server::start(&format!("{NETCAT}, max-line-length: 10"));
    assert_eq!(server.exchange("123456789é12345678\nnext\n"), "OK\nOK\n");
    assert_eq!(server.lines(3), ["123456789", "é12345678", "next"]);
}

#[test]
fn text_is_decoded_and_answers_can_be_turned_off() {
    let server = Server::start(&format!("{NETCAT}, encoding: GBK, ack-every-event: false"));
    assert_eq!(server.exchange(b"\xC8\xD5\xD6\xBE\n"), "");
    assert_eq!(server.lines(1), ["日志"]);
}

#[test]
fn a_sender_that_never_reads_its_answers_is_not_held_up() {
    // Their answers are more than the system buffers.
    const LINES: usize = 4_000_000;
    let server = Server::start(NETCAT);
    let mut stream = server.connect();
    stream.write_all(&b"\n".repeat(LINES)).unwrap();
    stream.write_all(b"last\n").unwrap();
    let size = |file| std::fs::metadata(file).map_or(0, |file| file.len() as usize);
    flumen_engine::testkit::eventually("all is written", || {
        server.project.files("out").into_iter().map(size).sum::<usize>() == LINES + 5
    });
}

#[test]
fn every_line_of_a_datagram_is_an_event() {
    let server = Server::start("type: netcatudp, port: PORT");
    let lines = numbered(0..1000);
    server.send_datagram(text(&lines) + "last");
    assert_eq!(server.lines(1001), [lines, vec!["last".to_owned()]].concat());
}
