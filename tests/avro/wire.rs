//! Avro RPC by hand, and Flume's recorded connections.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use flumen_engine::testkit::shared_file;
use serde_json::Value;

pub const OK: &[u8] = &[0, 0, 0];
pub const FAILED: &[u8] = &[0, 0, 2];
/// Flume's answer to a handshake whose hashes are its own.
pub const MATCHED: &[u8] = &[0; 4];
const HASH: [u8; 16] = 0x86aadae2_c45474c0_fe93ffd0_f2350a65_u128.to_be_bytes();

/// One end of a connection.
pub struct Wire(pub TcpStream);

/// One line of a recording.
pub struct Recorded {
    pub is_from_client: bool,
    pub bytes: Vec<u8>,
    pub inflated: Vec<u8>,
}

pub fn recording(name: &str) -> Option<Vec<Recorded>> {
    let decode = |hex: &Value| -> Option<Vec<u8>> {
        let hex = hex.as_str()?;
        (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).ok()).collect()
    };
    let text = shared_file(&format!("flume/golden/rpc/{name}.jsonl"))?;
    let lines = text.lines().map(|line| line.parse::<Value>().unwrap()).map(|line| Recorded {
        is_from_client: line["from"] == "client",
        bytes: decode(&line["hex"]).unwrap(),
        inflated: decode(line.get("inflated_hex").unwrap_or(&line["hex"])).unwrap(),
    });
    Some(lines.collect())
}

pub fn message(serial: u32, content: &[u8]) -> Vec<u8> {
    [&[serial, 1, content.len() as u32].map(u32::to_be_bytes).concat(), content].concat()
}

/// The serial number and the joined buffers of the next message.
pub fn read_message(input: &mut impl Read) -> Option<(u32, Vec<u8>)> {
    let number = |input: &mut dyn Read| {
        let mut bytes = [0; 4];
        input.read_exact(&mut bytes).ok().map(|()| u32::from_be_bytes(bytes))
    };
    let (serial, mut content) = (number(input)?, Vec::new());
    for _ in 0..number(input)? {
        let start = content.len();
        content.resize(start + number(input)? as usize, 0);
        input.read_exact(&mut content[start..]).ok()?;
    }
    Some((serial, content))
}

/// A handshake with no call, as Flume's or as flumen's client would send it.
pub fn handshake(is_pipelined: bool) -> Vec<u8> {
    let metadata: &[u8] = if is_pipelined { b"\x02\x02\x24flumen.pipeline.v1\0\0" } else { b"\0" };
    message(0, &[&HASH[..], &[0], &HASH, metadata, &[0, 0]].concat())
}

/// An `appendBatch` call of fewer than 64 short bodies.
pub fn call(bodies: &[&str]) -> Vec<u8> {
    let mut call = [&b"\0\x16appendBatch"[..], &[2 * bodies.len() as u8]].concat();
    for body in bodies {
        call.extend([0, 2 * body.len() as u8].iter().chain(body.as_bytes()));
    }
    call.push(0);
    call
}

impl Wire {
    pub fn new(stream: TcpStream) -> Self {
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        Self(stream)
    }

    pub fn connect(port: u16) -> Self {
        Self::new(TcpStream::connect(("127.0.0.1", port)).unwrap())
    }

    pub fn greeted(port: u16, is_pipelined: bool) -> Self {
        let mut wire = Self::connect(port);
        wire.0.write_all(&handshake(is_pipelined)).unwrap();
        assert_eq!(wire.read().unwrap().1[0], 0);
        wire
    }

    pub fn read(&mut self) -> Option<(u32, Vec<u8>)> {
        read_message(&mut self.0)
    }

    pub fn send(&mut self, serial: u32, content: &[u8]) {
        self.0.write_all(&message(serial, content)).unwrap();
    }

    pub fn ask(&mut self, content: &[u8]) -> Vec<u8> {
        self.send(7, content);
        let (serial, reply) = self.read().unwrap();
        assert_eq!(serial, 7);
        reply
    }

    /// Whether the other end closes the connection with nothing more to say.
    pub fn is_closed(&mut self) -> bool {
        match self.0.read(&mut [0]) {
            Ok(count) => count == 0,
            Err(error) => error.kind() == std::io::ErrorKind::ConnectionReset,
        }
    }
}
