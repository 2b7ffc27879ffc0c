//! From one line to its JSON.

use chrono::{DateTime, SecondsFormat};
use flumen_engine::time::DateParser;

use super::format::{Field, Format, Kind};

pub struct LineParser<'a> {
    /// A line must fit the first. It may go on with each of the others in turn.
    formats: &'a [Format],
    /// For local and for ISO times.
    times: [DateParser<'a>; 2],
    json: Object,
    time: Option<i64>,
    /// The last time that was read: its text, its value, and how it is written.
    last_time: (Vec<u8>, i64, String),
}

impl<'a> LineParser<'a> {
    pub fn new(formats: &'a [Format], times: [DateParser<'a>; 2]) -> Self {
        Self { formats, times, json: Object::default(), time: None, last_time: Default::default() }
    }

    /// The JSON of `line` and its time, if it fits.
    pub fn parse(&mut self, line: &[u8]) -> Option<(&[u8], Option<i64>)> {
        self.json.text.clear();
        self.json.text.push(b'{');
        self.time = None;
        let (required, optional) = self.formats.split_first()?;
        let mut rest = self.read(required, line.strip_suffix(b"\r").unwrap_or(line))?;
        for format in optional {
            let length = self.json.text.len();
            let Some(after) = self.read(format, rest) else {
                self.json.text.truncate(length);
                break;
            };
            rest = after;
        }
        self.json.string("rest", rest.trim_ascii());
        self.json.text.push(b'}');
        Some((&self.json.text, self.time))
    }

    /// Adds the fields at the start of `line`, and returns what follows them.
    fn read<'l>(&mut self, format: &Format, line: &'l [u8]) -> Option<&'l [u8]> {
        let mut rest = line.strip_prefix(format.start.as_bytes())?;
        for field in &format.fields {
            let (value, after) = rest.split_at(length_of(field, rest)?);
            self.add(field, value)?;
            rest = &after[field.end.needle().len()..];
        }
        Some(rest)
    }

    fn add(&mut self, field: &Field, value: &[u8]) -> Option<()> {
        match (field.kind, value) {
            (Kind::Bytes, b"-") => self.json.number(&field.name, b"0")?,
            (Kind::Number, b"-") => {}
            (Kind::Bytes | Kind::Number, _) => self.json.number(&field.name, value)?,
            (Kind::LocalTime | Kind::IsoTime, _) => {
                if value.is_empty() || self.last_time.0 != value {
                    let time = self.times[usize::from(field.kind == Kind::IsoTime)].parse(value)?;
                    let text = DateTime::from_timestamp_millis(time)?
                        .to_rfc3339_opts(SecondsFormat::AutoSi, true);
                    self.last_time = (value.to_owned(), time, text);
                }
                if self.time.replace(self.last_time.1).is_none() {
                    self.json.string("time", self.last_time.2.as_bytes());
                }
            }
            (Kind::Request, _) => match request_parts(value) {
                Some(parts) => {
                    for (name, part) in ["method", "path", "protocol"].into_iter().zip(parts) {
                        self.json.string(name, part);
                    }
                }
                None => self.json.string(&field.name, value),
            },
            (Kind::Text, _) => self.json.string(&field.name, value),
        }
        Some(())
    }
}

/// The length of the value that `text` begins with.
fn length_of(field: &Field, text: &[u8]) -> Option<usize> {
    match (field.end.needle(), field.kind) {
        ([], Kind::Bytes | Kind::Number) => Some(memchr::memchr(b' ', text).unwrap_or(text.len())),
        ([], _) => Some(text.len()),
        // The time has a space of its own.
        ([b' ', ..], Kind::LocalTime) => {
            field.end.find_iter(text).find(|end| *end > "dd/MMM/yyyy:HH:mm:ss".len())
        }
        (end @ [first, ..], _) => {
            // Apache writes a quote within a value as `\"`.
            let mut from = 0;
            loop {
                let found = from + memchr::memchr2(*first, b'\\', text.get(from..)?)?;
                if text[found..].starts_with(end) {
                    return Some(found);
                }
                from = found + 1 + usize::from(matches!(text[found..], [b'\\', b'"' | b'\\', ..]));
            }
        }
    }
}

/// The method, the path and the protocol, if the request is one.
fn request_parts(request: &[u8]) -> Option<[&[u8]; 3]> {
    let (first, last) = (memchr::memchr(b' ', request)?, memchr::memrchr(b' ', request)?);
    let parts = [&request[..first], request.get(first + 1..last)?, &request[last + 1..]];
    parts[2].starts_with(b"HTTP/").then_some(parts)
}

/// A JSON object that is being written. Its names need no escapes.
#[derive(Default)]
struct Object {
    text: Vec<u8>,
    unescaped: Vec<u8>,
}

impl Object {
    fn name(&mut self, name: &str) {
        self.text.extend_from_slice(if self.text.len() > 1 { b",\"" } else { b"\"" });
        self.text.extend_from_slice(name.as_bytes());
        self.text.extend_from_slice(b"\":");
    }

    fn number(&mut self, name: &str, value: &[u8]) -> Option<()> {
        let mut parts = value.splitn(2, |byte| *byte == b'.');
        parts.all(|part| !part.is_empty() && part.iter().all(u8::is_ascii_digit)).then_some(())?;
        // JSON has no leading zeros, and nginx writes a missing status as 000.
        let zeros = value.windows(2).take_while(|pair| pair[0] == b'0' && pair[1] != b'.').count();
        self.name(name);
        self.text.extend_from_slice(&value[zeros..]);
        Some(())
    }

    /// Adds `value` without the log's escapes, unless it is empty or `-`.
    fn string(&mut self, name: &str, value: &[u8]) {
        if matches!(value, b"" | b"-") {
            return;
        }
        self.name(name);
        let is_plain =
            |byte: &u8| (b' '..=b'~').contains(byte) & (*byte != b'"') & (*byte != b'\\');
        if value.iter().fold(true, |all, byte| all & is_plain(byte)) {
            self.text.push(b'"');
            self.text.extend_from_slice(value);
            self.text.push(b'"');
        } else {
            unescape(value, &mut self.unescaped);
            // Escapes that stand for no text stay as they are, so that nothing is lost.
            let text = str::from_utf8(&self.unescaped)
                .map_or_else(|_| String::from_utf8_lossy(value), Into::into);
            _ = serde_json::to_writer(&mut self.text, &text);
        }
    }
}

fn unescape(mut value: &[u8], out: &mut Vec<u8>) {
    let hex = |digit: u8| char::from(digit).to_digit(16);
    out.clear();
    while let [first, rest @ ..] = value {
        let (byte, length) = match (first, rest) {
            (b'\\', [quoted @ (b'"' | b'\\'), ..]) => (*quoted, 2),
            (b'\\', [b'n', ..]) => (b'\n', 2),
            (b'\\', [b'r', ..]) => (b'\r', 2),
            (b'\\', [b't', ..]) => (b'\t', 2),
            (b'\\', [b'x', high, low, ..]) => hex(*high)
                .zip(hex(*low))
                .map_or((b'\\', 1), |(high, low)| ((high * 16 + low) as u8, 4)),
            _ => (*first, 1),
        };
        out.push(byte);
        value = &value[length..];
    }
}
