//! The calls of Flume's protocol, and their replies.
//!
//! A call is a map of metadata, a name and the events. A reply is a map of metadata, a flag, and a
//! status or an error's text. A call with an empty name only carries a handshake.

use anyhow::{Result, bail};
use flumen_engine::{Batch, BatchBuilder};

use super::frame::put_message;
use crate::binary::{Reader, put_bytes, put_count};
use crate::datum;

const NO_METADATA: &[u8] = &[0];

/// What follows a handshake that comes without a call.
pub const PING: &[u8] = &[0, 0];

/// The events of a call, or `None` for a ping.
pub fn read_call(mut reader: Reader<'_>) -> Result<Option<Batch>> {
    reader.find_in_map("")?;
    match reader.bytes()? {
        b"" => Ok(None),
        b"append" => {
            let mut builder = BatchBuilder::default();
            datum::decode(reader.0, &mut builder)?;
            Ok(Some(builder.finish()))
        }
        b"appendBatch" => Ok(Some(datum::decode_array(reader.0)?)),
        name => bail!("there is no call named `{}`", name[..name.len().min(40)].escape_ascii()),
    }
}

/// Appends the message of an `appendBatch` call, given its `count` encoded events, at least one.
pub fn put_call(out: &mut Vec<u8>, serial: u32, count: usize, events: &[u8]) {
    let mut start = b"\x00\x16appendBatch".to_vec();
    put_count(&mut start, count);
    put_message(out, serial, &[&start, events, &[0]]);
}

/// The most that a call's message holds besides its events.
pub const CALL_OVERHEAD: usize = 24;

#[derive(Debug, PartialEq)]
pub enum Reply {
    Ok,
    /// The events may not have been stored.
    Failed,
    /// The call was not understood.
    Error(String),
}

impl Reply {
    pub fn read(mut reader: Reader<'_>) -> Result<Self> {
        reader.find_in_map("")?;
        Ok(match (reader.fixed(1)?, reader.long()?) {
            ([0], 0) => Self::Ok,
            ([0], _) => Self::Failed,
            _ => Self::Error(String::from_utf8_lossy(reader.bytes()?).into_owned()),
        })
    }

    /// Appends the reply's message. `handshake` is empty but in the first.
    pub fn put(&self, out: &mut Vec<u8>, serial: u32, handshake: &[u8]) {
        let result: &[u8] = match self {
            Self::Ok => &[0, 0],
            Self::Failed => &[0, 2],
            Self::Error(text) => &{
                let mut result = vec![1, 0];
                put_bytes(&mut result, text.as_bytes());
                result
            },
        };
        put_message(out, serial, &[handshake, NO_METADATA, result]);
    }
}
