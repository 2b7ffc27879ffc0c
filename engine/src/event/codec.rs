//! A batch as the payload of a stored record. `docs/formats.md` has the layout.

use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};

use super::headers::HeaderTable;
use super::{Batch, Origin, Row};

/// Appends all of the payload but its last part, the bodies, which [`Batch::write_lines`] gives.
pub(crate) fn encode_head(batch: &Batch, out: &mut Vec<u8>) {
    out.put_i64_le(batch.received);
    let origin = batch.origin.zip(batch.events().next_back());
    out.put_u8(u8::from(origin.is_some()) | u8::from(!batch.own.is_empty()) << 1);
    if let Some((origin, last)) = origin {
        out.put_u64_le(origin.stream);
        out.put_u64_le(origin.route);
        out.put_u64_le(last.offset());
    }
    put_number(out, batch.shared.len());
    for (name, value) in batch.shared.iter() {
        put_header(out, name, Some(value));
    }
    for row in &batch.rows {
        put_number(out, row.body().len());
    }
    if !batch.own.is_empty() {
        for row in &batch.rows {
            for (name, value) in batch.own.list(row.headers) {
                put_header(out, name, value);
            }
            out.push(0);
        }
    }
}

/// The batch in `payload`, with events numbered from 1, and its source's origin, whose base is
/// the offset of the last event. `None` if the bytes are not a payload of `count` events.
pub(crate) fn decode(payload: &Bytes, count: usize) -> Option<(Batch, Option<Origin>)> {
    let input = &mut &payload[..];
    let received = input.try_get_i64_le().ok()?;
    let flags = input.try_get_u8().ok()?;
    let mut origin = None;
    if flags & 1 != 0 {
        let (stream, route) = (input.try_get_u64_le().ok()?, input.try_get_u64_le().ok()?);
        origin = Some(Origin { stream, route, base: input.try_get_u64_le().ok()? });
    }
    let mut shared = Vec::new();
    for _ in 0..get_number(input)? {
        shared.push((get_text(input)??.to_owned(), get_text(input)??.to_owned()));
    }
    let mut rows = Vec::with_capacity(count.min(input.len()));
    let mut start = 0;
    for number in 1..=count {
        let end = start + get_number(input).filter(|length| *length < input.len())?;
        rows.push(Row::new(start..end, number));
        start = end + 1;
    }
    let mut own = HeaderTable::default();
    if flags & 2 != 0 {
        own.reserve(count, input.len().checked_sub(start)?);
        for row in &mut rows {
            while let Some(name) = get_text(input)? {
                own.set(&mut row.headers, name, get_text(input)?);
            }
        }
    }
    let data = (input.len() == start).then(|| payload.slice_ref(input))?;
    Some((
        Batch { data, rows, shared: Arc::new(shared), own: Arc::new(own), received, origin: None },
        origin,
    ))
}

#[inline]
fn put_header(out: &mut Vec<u8>, name: &str, value: Option<&str>) {
    for text in [Some(name), value] {
        put_number(out, text.map_or(0, |text| text.len() + 1));
        out.extend_from_slice(text.unwrap_or_default().as_bytes());
    }
}

#[inline]
fn get_text<'a>(input: &mut &'a [u8]) -> Option<Option<&'a str>> {
    let Some(length) = get_number(input)?.checked_sub(1) else { return Some(None) };
    std::str::from_utf8(input.split_off(..length)?).ok().map(Some)
}

#[inline]
fn put_number(out: &mut Vec<u8>, mut number: usize) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline]
fn get_number(input: &mut &[u8]) -> Option<usize> {
    let mut number = 0;
    for shift in [0, 7, 14, 21, 28] {
        let byte = *input.split_off_first()?;
        number |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}
