//! Pieces of JSON.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;

use crate::binlog::value::Value;

#[inline]
pub fn json(value: &(impl Serialize + ?Sized), out: &mut Vec<u8>) {
    serde_json::to_writer(out, value).expect("numbers and strings have a JSON form");
}

#[inline]
pub fn string(text: &str, out: &mut Vec<u8>) {
    // With no early exit, this is done many bytes at a time.
    let is_special = |byte: u8| (byte < b' ') | (byte == b'"') | (byte == b'\\');
    if text.bytes().fold(false, |found, byte| found | is_special(byte)) {
        json(text, out);
    } else {
        quoted(text.as_bytes(), out);
    }
}

/// Text that is written for every row. Copying a fixed length and cutting it needs no call.
#[derive(Debug)]
pub struct Label {
    padded: Vec<u8>,
    length: usize,
}

impl Label {
    const SHORT: usize = 32;

    pub fn new(mut text: Vec<u8>) -> Self {
        let length = text.len();
        text.resize(length.max(Self::SHORT), 0);
        Self { padded: text, length }
    }

    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        let end = out.len() + self.length;
        match <&[u8; Self::SHORT]>::try_from(&self.padded[..]) {
            Ok(short) => out.extend_from_slice(short),
            Err(_) => out.extend_from_slice(&self.padded),
        }
        out.truncate(end);
    }
}

/// For text that needs no escapes.
#[inline]
pub fn quoted(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    out.extend_from_slice(text);
    out.push(b'"');
}

fn bare_base64(bytes: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + bytes.len().div_ceil(3) * 4, 0);
    BASE64_STANDARD.encode_slice(bytes, &mut out[start..]).expect("room was made");
}

pub fn base64(bytes: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    bare_base64(bytes, out);
    out.push(b'"');
}

/// Makes an object of the members from `start` on, each of which has a comma before it.
#[inline]
pub fn close_object(start: usize, out: &mut Vec<u8>) {
    match out.get_mut(start) {
        Some(comma) => *comma = b'{',
        None => out.push(b'{'),
    }
    out.push(b'}');
}

/// `"<label>":"shop","table":"item"`.
pub fn name_fields(label: &str, database: &str, table: Option<&str>, out: &mut Vec<u8>) {
    string(label, out);
    out.push(b':');
    string(database, out);
    out.extend_from_slice(br#","table":"#);
    json(&table, out);
}

/// A value in the default format.
#[inline(always)]
pub fn value(value: Value<'_>, out: &mut Vec<u8>) {
    match value {
        Value::Null => out.extend_from_slice(b"null"),
        Value::Int(number) => json(&number, out),
        Value::Uint(number) => json(&number, out),
        Value::Float(number) => json(&number, out),
        Value::Double(number) => json(&number, out),
        Value::Plain(text) => quoted(text, out),
        Value::Text(text) => string(text, out),
        Value::Bytes(bytes) => base64(bytes, out),
        Value::Undecoded(bytes) => {
            out.extend_from_slice(br#"{"base64":"#);
            base64(bytes, out);
            out.push(b'}');
        }
        Value::Edits(object) => out.extend_from_slice(object),
    }
}

/// A value in the `key` header. In a key of several columns, commas are escaped.
#[inline]
pub fn key_part(part: Value<'_>, is_alone: bool, out: &mut Vec<u8>) {
    match part {
        Value::Plain(text) => out.extend_from_slice(text),
        Value::Text(text) if is_alone => out.extend_from_slice(text.as_bytes()),
        Value::Text(text) => {
            for byte in text.bytes() {
                out.extend(b",\\".contains(&byte).then_some(b'\\').into_iter().chain([byte]));
            }
        }
        Value::Bytes(bytes) | Value::Undecoded(bytes) => bare_base64(bytes, out),
        number => value(number, out),
    }
}
