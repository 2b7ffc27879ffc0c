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

use flumen_engine::{Batch, BatchBuilder, Event, MAX_HEADERS, NewEvent};

pub use crate::binary::Malformed;
use crate::binary::{Reader, put_bytes, put_count};

/// The most events and unshared headers in an array. Each may take two bytes, but 16 once decoded.
const MOST_ITEMS: usize = 4_000_000;

/// Appends the datum of `event` to `out`.
#[inline]
pub fn encode(event: Event<'_>, out: &mut Vec<u8>) {
    encode_headers(event, out);
    put_bytes(out, event.body());
}

/// Encodes the events of one batch, whose headers are encoded only once if they are all the same.
pub(crate) struct Encoder {
    uniform_headers: Option<Vec<u8>>,
}

impl Encoder {
    pub fn new(batch: &Batch) -> Self {
        let first = batch.events().next().filter(|_| batch.has_uniform_headers());
        let uniform_headers = first.map(|event| {
            let mut headers = Vec::new();
            encode_headers(event, &mut headers);
            headers
        });
        Self { uniform_headers }
    }

    #[inline]
    pub fn encode(&self, event: Event<'_>, out: &mut Vec<u8>) {
        match &self.uniform_headers {
            Some(headers) => out.extend_from_slice(headers),
            None => encode_headers(event, out),
        }
        put_bytes(out, event.body());
    }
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
    reader.end()?;
    let mut event = builder.push(body);
    headers.for_each(|name, value| _ = event.header(name, value));
    Ok(event)
}

/// The events of the array that is the whole of `bytes`.
pub(crate) fn decode_array(bytes: &[u8]) -> Result<Batch, Malformed> {
    if let Some(batch) = decode_uniform_array(bytes) {
        return Ok(batch);
    }
    let (mut builder, mut items) = (BatchBuilder::with_capacity(bytes.len()), 0);
    let mut reader = Reader(bytes);
    reader.items(|reader| {
        let headers = Headers::read(reader)?;
        let mut event = builder.push(reader.bytes()?);
        headers.for_each(|name, value| _ = event.header(name, value));
        items += 1 + headers.count;
        check_items(items)
    })?;
    reader.end().map(|()| builder.finish())
}

/// The usual case, in which all events have the same headers, and so share them in the batch.
fn decode_uniform_array(bytes: &[u8]) -> Option<Batch> {
    let (mut builder, mut shared) = (BatchBuilder::with_capacity(bytes.len()), None);
    let mut reader = Reader(bytes);
    let read = reader.items(|reader| {
        match shared {
            None => shared = Some(Headers::read(reader)?),
            Some(Headers { encoded, .. }) => {
                reader.0 = reader.0.strip_prefix(encoded).ok_or(Malformed("the headers differ"))?;
            }
        }
        builder.push(reader.bytes()?);
        check_items(builder.len())
    });
    read.and_then(|()| reader.end()).ok()?;
    let mut batch = builder.finish();
    shared?.for_each(|name, value| batch.set_header(name, value));
    Some(batch)
}

#[inline]
fn check_items(items: usize) -> Result<(), Malformed> {
    if items > MOST_ITEMS {
        return Err(Malformed("a call has more than 4,000,000 events and headers"));
    }
    Ok(())
}

/// A map of headers that is known to be well formed.
#[derive(Clone, Copy)]
struct Headers<'a> {
    encoded: &'a [u8],
    count: usize,
}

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
        Ok(Self { encoded: &start[..start.len() - reader.0.len()], count })
    }

    #[inline]
    fn for_each(self, mut header: impl FnMut(&str, &str)) {
        let visited = Reader(self.encoded).items(|entry| {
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
    fn equal_headers_in_an_array_are_shared() {
        let equal =
            decode_array(b"\x04\x02\x02k\x02v\x00\x02a\x02\x02k\x02v\x00\x02b\x00").unwrap();
        assert!(equal.has_uniform_headers());
        assert_eq!(format!("{:?}", equal.event(1)), r#"{"k": "v"} b"#);
        let unequal = decode_array(b"\x04\x02\x02k\x02v\x00\x02a\x00\x02b\x00").unwrap();
        let events: Vec<_> = unequal.events().collect();
        assert_eq!(format!("{events:?}"), r#"[{"k": "v"} a, {} b]"#);
    }

    #[test]
    fn an_array_that_would_swell_in_memory_is_refused() {
        let mut array = Vec::new();
        put_count(&mut array, MOST_ITEMS / MAX_HEADERS + 1);
        array.extend([0, 0]);
        for _ in 0..MOST_ITEMS / MAX_HEADERS {
            put_count(&mut array, MAX_HEADERS);
            array.extend([0; 2 * MAX_HEADERS + 2]);
        }
        array.push(0);
        assert_eq!(decode_array(&array).unwrap_err(), check_items(usize::MAX).unwrap_err());
    }

    #[test]
    fn what_is_not_exactly_one_event_adds_nothing() {
        let whole = b"\x02\x02k\x02v\x00\x06one";
        assert!((0..whole.len()).all(|length| decoded(&whole[..length]).is_err()));
        assert_eq!(decoded(b"\x00\x00!"), Err(Malformed("bytes follow its end")));
        assert_eq!(decoded(b"\x00\x01"), Err(Malformed("a length is negative")));
        assert_eq!(decoded(&[0xff; 11]), Err(Malformed("a number is too long")));
        let crowded = [&b"\xd2\x0f"[..], &[0; 2004]].concat();
        assert_eq!(decoded(&crowded), Err(Malformed("an event has more than 1000 headers")));
    }
}
