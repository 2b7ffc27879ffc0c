//! The values that are bound to statements. They travel as text, which the server reads by its
//! column's type, so no number passes through a float on the way.

use std::fmt::Display;
use std::io::Write;

use chrono::DateTime;
use flumen_engine::json;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Value<'a> {
    Null,
    /// UTF-8.
    Text(&'a [u8]),
    /// Text to bind as a number if it is one. MySQL reads `'5'` and `5` differently for `BIT`.
    Number(&'a [u8]),
    Bytes(&'a [u8]),
}

/// As much of a column's type as bears on how its values are written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// The server reads the text as it is.
    Plain,
    Integer,
    /// MySQL's `FLOAT`, which reads text as a double and then checks its range.
    Single,
    /// PostgreSQL's string of this many bits.
    Bits(usize),
    Binary,
    Json,
    Timestamp,
    /// SQLite's column with no type.
    Untyped,
}

/// Many values in one buffer.
#[derive(Default)]
pub struct Cells {
    bytes: Vec<u8>,
    ends: Vec<(Tag, usize)>,
}

#[derive(Clone, Copy)]
enum Tag {
    Null,
    Text,
    Number,
    Bytes,
}

impl<'a> Value<'a> {
    pub fn text(text: &'a str) -> Self {
        Self::Text(text.as_bytes())
    }

    pub fn bytes(self) -> &'a [u8] {
        match self {
            Self::Null => &[],
            Self::Text(bytes) | Self::Number(bytes) | Self::Bytes(bytes) => bytes,
        }
    }

    pub fn parse<T: std::str::FromStr>(self) -> Option<T> {
        str::from_utf8(self.bytes()).ok()?.parse().ok()
    }
}

impl Cells {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn truncate(&mut self, length: usize) {
        self.ends.truncate(length);
        self.bytes.truncate(self.ends.last().map_or(0, |(_, end)| *end));
    }

    pub fn values(&self) -> Vec<Value<'_>> {
        let mut start = 0;
        let values = self.ends.iter().map(|&(tag, end)| {
            let bytes = &self.bytes[std::mem::replace(&mut start, end)..end];
            match tag {
                Tag::Null => Value::Null,
                Tag::Text => Value::Text(bytes),
                Tag::Number => Value::Number(bytes),
                Tag::Bytes => Value::Bytes(bytes),
            }
        });
        values.collect()
    }

    pub fn last_bytes(&self) -> &[u8] {
        &self.bytes[self.ends.iter().nth_back(1).map_or(0, |(_, end)| *end)..]
    }

    pub fn last_is_null(&self) -> bool {
        matches!(self.ends.last(), Some((Tag::Null, _)))
    }

    pub fn push_null(&mut self) {
        self.push(Tag::Null, &[]);
    }

    pub fn push_bytes(&mut self, bytes: &[u8]) {
        self.push(Tag::Bytes, bytes);
    }

    pub fn push_number(&mut self, number: impl Display) {
        self.print(Tag::Number, number);
    }

    #[inline]
    pub fn push_text(&mut self, text: &str, kind: Kind) {
        match kind {
            Kind::Binary => self.push_bytes(text.as_bytes()),
            Kind::Integer => self.push(Tag::Number, text.as_bytes()),
            // MySQL refuses a `Z`, and PostgreSQL drops the offset for a column with no zone.
            Kind::Timestamp if let Ok(time) = DateTime::parse_from_rfc3339(text) => {
                self.print(Tag::Text, time.naive_utc());
            }
            _ => self.push(Tag::Text, text.as_bytes()),
        }
    }

    /// Adds one valid JSON value.
    #[inline]
    pub fn push_json(&mut self, json: &str, kind: Kind) {
        match (kind, json.as_bytes()) {
            (_, b"null") => self.push_null(),
            (Kind::Json, bytes) => self.push(Tag::Text, bytes),
            (Kind::Integer | Kind::Untyped, b"true") => self.push(Tag::Number, b"1"),
            (Kind::Integer | Kind::Untyped, b"false") => self.push(Tag::Number, b"0"),
            (Kind::Untyped, bytes @ [b'-' | b'0'..=b'9', ..]) => self.push(Tag::Number, bytes),
            (Kind::Bits(width), _) if let Ok(bits) = json.parse::<u64>() => {
                self.print(Tag::Text, format_args!("{bits:0width$b}"));
            }
            (Kind::Single, _) if let Ok(single) = json.parse::<f32>() => {
                self.print(Tag::Text, format_args!("{:e}", f64::from(single)));
            }
            _ => self.push_text(&json::text_of(json).unwrap_or_default(), kind),
        }
    }

    /// Adds a time: as milliseconds to a column of integers, and else as text in UTC.
    pub fn push_time(&mut self, millis: i64, kind: Kind) {
        match DateTime::from_timestamp_millis(millis).filter(|_| kind != Kind::Integer) {
            Some(time) => self.print(Tag::Text, time.naive_utc()),
            None => self.push(Tag::Number, itoa::Buffer::new().format(millis).as_bytes()),
        }
    }

    #[inline]
    fn push(&mut self, tag: Tag, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        self.ends.push((tag, self.bytes.len()));
    }

    fn print(&mut self, tag: Tag, value: impl Display) {
        _ = write!(self.bytes, "{value}");
        self.ends.push((tag, self.bytes.len()));
    }
}
