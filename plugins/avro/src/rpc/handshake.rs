//! The handshake that precedes the first call on a connection.
//!
//! Two flumen agents recognise each other by an entry in its metadata, which other peers ignore.
//! The server then promises to fail every call after one that has failed. So the client can send
//! calls without waiting, and those that succeed are always the first ones.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use serde_json::Value;

use crate::binary::{Reader, put_bytes, put_count, put_map};

/// Flume's protocol. Peers know it by the MD5 of exactly these bytes.
const PROTOCOL: &[u8] = include_bytes!("flume.avpr");
const PROTOCOL_HASH: Hash = 0x86aadae2_c45474c0_fe93ffd0_f2350a65_u128.to_be_bytes();

/// The client's value is empty. The server's is the size of its largest message, as an Avro long.
const PIPELINE_KEY: &str = "flumen.pipeline.v1";
const MOST_REMEMBERED: usize = 1000;

// The values of `HandshakeMatch`.
const BOTH: usize = 0;
const CLIENT: usize = 1;
const NONE: usize = 2;

// The branches of an optional field.
const ABSENT: usize = 0;
const PRESENT: usize = 1;

type Hash = [u8; 16];

/// Appends a client's handshake. With the protocol's text in it, no server needs a second one.
pub fn put_request(out: &mut Vec<u8>) {
    out.extend(PROTOCOL_HASH);
    put_count(out, PRESENT);
    put_bytes(out, PROTOCOL);
    out.extend(PROTOCOL_HASH);
    put_count(out, PRESENT);
    put_map(out, &[(PIPELINE_KEY, b"")]);
}

/// Reads a server's handshake. If it takes pipelined calls, the result is the size of the largest.
pub fn read_response(reader: &mut Reader<'_>) -> Result<Option<usize>> {
    let matched = reader.long()?;
    ensure!(matched == BOTH as i64 || matched == CLIENT as i64, "it refuses Flume's protocol");
    if reader.is_present()? {
        check_protocol(reader.bytes()?)?;
    }
    if reader.is_present()? {
        reader.fixed(size_of::<Hash>())?;
    }
    let limit = if reader.is_present()? { reader.find_in_map(PIPELINE_KEY)? } else { None };
    limit.map(|limit| Ok(Reader(limit).long()?.try_into()?)).transpose()
}

/// A server's side of handshakes.
#[derive(Default)]
pub struct Greeter {
    /// The hashes of other spellings of the protocol, which clients have sent in full.
    remembered: Mutex<HashSet<Hash>>,
}

/// What a handshake settled.
#[derive(Clone, Copy, PartialEq)]
pub enum Terms {
    /// Nothing yet: the call is not made, and the client repeats it with its protocol's text.
    None,
    Plain,
    Pipelined,
}

impl Greeter {
    /// Reads a client's handshake, and appends the response to `out`.
    pub fn greet(&self, reader: &mut Reader<'_>, limit: usize, out: &mut Vec<u8>) -> Result<Terms> {
        let client_hash = Hash::try_from(reader.fixed(size_of::<Hash>())?)?;
        let protocol = reader.is_present()?.then(|| reader.bytes()).transpose()?;
        let knows_ours = reader.fixed(size_of::<Hash>())? == PROTOCOL_HASH;
        let pipelines = reader.is_present()? && reader.find_in_map(PIPELINE_KEY)?.is_some();

        let terms = match (self.knows(client_hash, protocol)?, pipelines) {
            (false, _) => Terms::None,
            (true, false) => Terms::Plain,
            (true, true) => Terms::Pipelined,
        };
        if knows_ours && terms != Terms::None {
            [BOTH, ABSENT, ABSENT].into_iter().for_each(|index| put_count(out, index));
        } else {
            put_count(out, if terms == Terms::None { NONE } else { CLIENT });
            put_count(out, PRESENT);
            put_bytes(out, PROTOCOL);
            put_count(out, PRESENT);
            out.extend(PROTOCOL_HASH);
        }
        if terms == Terms::Pipelined {
            let mut value = Vec::new();
            put_count(&mut value, limit);
            put_count(out, PRESENT);
            put_map(out, &[(PIPELINE_KEY, &value)]);
        } else {
            put_count(out, ABSENT);
        }
        Ok(terms)
    }

    fn knows(&self, hash: Hash, protocol: Option<&[u8]>) -> Result<bool> {
        if hash == PROTOCOL_HASH {
            return Ok(true);
        }
        protocol.map(check_protocol).transpose()?;
        let mut remembered = self.remembered.lock();
        if protocol.is_some() && remembered.len() < MOST_REMEMBERED {
            remembered.insert(hash);
        }
        Ok(protocol.is_some() || remembered.contains(&hash))
    }
}

/// Checks that a peer's events are laid out as Flume's are.
fn check_protocol(text: &[u8]) -> Result<()> {
    ensure!(text.len() <= 64 << 10, "its protocol is longer than 64KiB");
    let protocol: Value = serde_json::from_slice(text).context("its protocol is not JSON")?;
    let is_event = |schema: &Value| {
        let fields = schema["fields"].as_array().into_iter().flatten();
        fields.map(|field| field["name"].as_str()).eq([Some("headers"), Some("body")])
    };
    ensure!(
        protocol["types"].as_array().is_some_and(|types| types.iter().any(is_event)),
        "its protocol is not Flume's, whose events have `headers` and then `body`"
    );
    Ok(())
}
