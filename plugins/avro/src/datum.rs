//! Flume's `AvroFlumeEvent` record, `{headers: map<string>, body: bytes}`, as a bare Avro datum.
//!
//! ```
//! use flumen_avro::datum;
//! use flumen_engine::{Batch, BatchBuilder};
//!
//! let mut bytes = Vec::new();
//! datum::encode(Batch::from_bodies(["hello"]).event(0), &mut bytes);
//! let mut builder = BatchBuilder::default();
//! datum::decode(&bytes, &mut builder).unwrap().header("topic", "logs");
//! assert_eq!(builder.finish().event(0).body(), b"hello");
//! ```

use std::borrow::Cow;

use flumen_engine::{BatchBuilder, Event, MAX_HEADERS, NewEvent};

pub use crate::binary::Malformed;
use crate::binary::{Reader, put_bytes, put_count};

/// Appends the datum of `event` to `out`.
#[inline]
pub fn encode(event: Event<'_>, out: &mut Vec<u8>) {
    encode_headers(event, out);
    put_bytes(out, event.body());
}

#[inline]
fn encode_headers(event: Event<'_>, out: &mut Vec<u8>) {
    let count = event.headers().count();
    if count > 0 {
        put_count(out, count);
        for (name, value) in event.headers() {
            put_bytes(out, name.as_bytes());
            put_bytes(out, value.as_bytes());
        }
    }
    put_count(out, 0);
}

/// Adds the event that is the whole of `bytes` to `builder`. An error adds nothing.
///
/// In headers, bytes that are not UTF-8 become U+FFFD, as in Java.
#[inline]
pub fn decode<'a>(bytes: &[u8], builder: &'a mut BatchBuilder) -> Result<NewEvent<'a>, Malformed> {
    let mut reader = Reader(bytes);
    let (headers, body) = (Headers::read(&mut reader)?, reader.bytes()?);
    if !reader.0.is_empty() {
        return Err(Malformed("bytes follow the event"));
    }
    let mut event = builder.push(body);
    headers.for_each(|name, value| _ = event.header(name, value));
    Ok(event)
}

/// An encoded map of headers that is known to be well formed.
#[derive(Clone, Copy)]
struct Headers<'a>(&'a [u8]);

impl<'a> Headers<'a> {
    #[inline]
    fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let (start, mut count) = (reader.0, 0);
        reader.items(|entry| {
            count += 1;
            if count > MAX_HEADERS {
                return Err(Malformed("an event has more than 1000 headers"));
            }
            entry.bytes().and_then(|_| entry.bytes()).map(drop)
        })?;
        Ok(Self(&start[..start.len() - reader.0.len()]))
    }

    #[inline]
    fn for_each(self, mut header: impl FnMut(&str, &str)) {
        let visited = Reader(self.0).items(|entry| {
            header(&text(entry.bytes()?), &text(entry.bytes()?));
            Ok(())
        });
        visited.expect("the map was read before");
    }
}

#[inline]
fn text(bytes: &[u8]) -> Cow<'_, str> {
    // The strict check is much the faster.
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

#[cfg(test)]
mod tests {
    use flumen_engine::Batch;

    use super::*;

    fn decoded(bytes: &[u8]) -> Result<String, Malformed> {
        let mut builder = BatchBuilder::default();
        let outcome = decode(bytes, &mut builder).map(drop);
        assert_eq!(builder.len(), usize::from(outcome.is_ok()));
        outcome.map(|()| format!("{:?}", builder.finish().event(0)))
    }

    #[test]
    fn an_event_is_encoded_as_flume_does() {
        let (mut batch, mut out) = (Batch::from_bodies(["one"]), Vec::new());
        encode(batch.event(0), &mut out);
        batch.set_header("k", "v");
        encode(batch.event(0), &mut out);
        assert_eq!(out, b"\x00\x06one\x02\x02k\x02v\x00\x06one");
    }

    #[test]
    fn a_map_may_come_in_blocks_with_sizes() {
        let bytes = b"\x01\x08\x02a\x02b\x02\x02c\x02\xff\x00\x02x";
        assert_eq!(decoded(bytes).unwrap(), "{\"a\": \"b\", \"c\": \"\u{fffd}\"} x");
    }

    #[test]
    fn what_is_not_exactly_one_event_adds_nothing() {
        let whole = b"\x02\x02k\x02v\x00\x06one";
        assert!((0..whole.len()).all(|length| decoded(&whole[..length]).is_err()));
        assert_eq!(decoded(b"\x00\x00!"), Err(Malformed("bytes follow the event")));
        assert_eq!(decoded(b"\x00\x01"), Err(Malformed("a length is negative")));
        assert_eq!(decoded(&[0xff; 11]), Err(Malformed("a number is too long")));
        let crowded = [&b"\xd2\x0f"[..], &[0; 2004]].concat();
        assert_eq!(decoded(&crowded), Err(Malformed("an event has more than 1000 headers")));
    }
}
