//! Just enough HTTP to see every byte of a test's requests and answers.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use flate2::write::GzEncoder;
use serde_json::{Value, json};

use super::Server;

pub struct Client(BufReader<TcpStream>);

/// A request or an answer.
#[derive(Clone, Debug)]
pub struct Message {
    pub head: String,
    pub body: Vec<u8>,
}

impl Client {
    pub fn at(port: u16) -> Self {
        Self(BufReader::new(TcpStream::connect(("127.0.0.1", port)).unwrap()))
    }

    pub(super) fn of(server: &Server) -> Self {
        Self(BufReader::new(server.connect()))
    }

    /// `target` is a method and a path, and each of `headers` ends in CRLF.
    pub fn request(&mut self, target: &str, headers: &str, body: &[u8]) -> (u16, String) {
        let length = body.len();
        let head =
            format!("{target} HTTP/1.1\r\nHost: test\r\n{headers}Content-Length: {length}\r\n\r\n");
        self.0.get_mut().write_all(&[head.as_bytes(), body].concat()).unwrap();
        let answer = Message::read(&mut self.0).unwrap();
        (answer.head["HTTP/1.1 ".len()..][..3].parse().unwrap(), answer.text())
    }

    pub fn post(&mut self, bodies: &[String]) -> u16 {
        self.request("POST /", "", array(bodies).as_bytes()).0
    }
}

impl Message {
    pub fn read(input: &mut BufReader<TcpStream>) -> Option<Self> {
        let mut message = Self { head: String::new(), body: Vec::new() };
        while !message.head.ends_with("\r\n\r\n") {
            input.read_line(&mut message.head).ok().filter(|count| *count > 0)?;
        }
        message.body = vec![0; message.header("content-length").map_or(0, |n| n.parse().unwrap())];
        input.read_exact(&mut message.body).ok().map(|()| message)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(": "));
        headers.find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }
}

/// Flume's JSON for events with these bodies.
pub fn array(bodies: &[String]) -> String {
    bodies.iter().map(|body| json!({"body": body})).collect::<Value>().to_string()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}
