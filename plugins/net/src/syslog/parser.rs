//! From messages to events with Flume's headers.

use flumen_engine::lines::CONTINUES_HEADER;
use flumen_engine::pattern::{Replacement, Searcher};
use flumen_engine::time::DateParser;
use flumen_engine::{Batch, BatchBuilder, NewEvent};

use super::fields::{self, Fields};
use super::format::{Dialect, Field, Format, Keep};
use super::framing::{End, Frame};
use super::times::Times;

const STATUS_HEADER: &str = "flume.syslog.status";
const LONGEST_STAMP: usize = 256;

/// The headers of a message whose later parts are still to come.
pub type Unfinished = Vec<(String, String)>;

/// Builds one batch.
pub struct Parser<'a> {
    format: &'a Format,
    builder: BatchBuilder,
    times: Times<'a>,
    custom: Option<CustomParser<'a>>,
    /// How the last message began, up to its body. A sender's messages mostly begin alike.
    last_head: Vec<u8>,
    /// What `keepFields` leaves of that.
    kept: Vec<u8>,
}

struct CustomParser<'a> {
    searcher: Searcher<'a>,
    date: Option<DateParser<'a>>,
    edit: Option<(Searcher<'a>, &'a Replacement)>,
}

impl<'a> Parser<'a> {
    /// A parser for about `bytes` of messages that came at `now`.
    pub fn new(format: &'a Format, now: i64, bytes: usize) -> Self {
        let custom = format.custom.as_ref().map(|custom| CustomParser {
            searcher: custom.pattern.searcher(),
            date: custom.date.as_ref().map(|date| date.parser(format.zone, now)),
            edit: custom
                .edit
                .as_ref()
                .map(|(search, replacement)| (search.searcher(), replacement)),
        });
        Self {
            format,
            builder: BatchBuilder::with_capacity(bytes),
            times: Times::new(format, now),
            custom,
            last_head: Vec::new(),
            kept: Vec::new(),
        }
    }

    pub fn finish(mut self) -> Batch {
        self.builder.finish()
    }

    /// Adds an event for `frame`. All parts of a long message get the headers of the first.
    #[inline]
    pub fn push(&mut self, frame: Frame<'_>, unfinished: &mut Unfinished) -> NewEvent<'_> {
        if frame.is_first && frame.end == End::Clean {
            return self.push_message(frame.text);
        }
        self.last_head.clear();
        let mut body = frame.text.to_vec();
        if frame.is_first {
            let others = std::mem::take(&mut self.builder);
            self.push_message(frame.text).header(STATUS_HEADER, "Incomplete");
            let parsed = std::mem::replace(&mut self.builder, others).finish();
            *unfinished = parsed.event(0).headers().map(|(a, b)| (a.into(), b.into())).collect();
            parsed.event(0).body().clone_into(&mut body);
            self.last_head.clear();
        }
        let headers = unfinished.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let mut event = self.builder.push_with_headers(headers, |out| out.extend(body));
        if frame.end == End::Open {
            event.header(CONTINUES_HEADER, "true");
        }
        event
    }

    #[inline]
    fn push_message(&mut self, text: &[u8]) -> NewEvent<'_> {
        if let Some(message) = text.strip_prefix(&self.last_head[..])
            && !self.last_head.is_empty()
            && !message.is_empty()
        {
            return self.builder.push_with_same_headers(|body| {
                body.extend_from_slice(&self.kept);
                body.extend_from_slice(message);
            });
        }
        self.last_head.clear();
        if let Some((fields, time)) = self.parse_custom(text) {
            return self.push_fields(text, fields, time);
        }
        let Some(fields) = Fields::parse(text) else { return self.push_unparsed(text) };
        let time = self.times.parse(fields.stamp);
        if self.custom.is_none() {
            self.last_head.extend_from_slice(&text[..text.len() - fields.message.len()]);
        }
        self.push_fields(text, fields, time)
    }

    fn parse_custom<'t>(&mut self, text: &'t [u8]) -> Option<(Fields<'t>, Option<i64>)> {
        let CustomParser { searcher, date, edit } = self.custom.as_mut()?;
        let groups = searcher.first(text).ok()??;
        let bytes = |group| groups.get(group).map_or(&[][..], |range| &text[range]);
        let word = |group| str::from_utf8(bytes(group)).unwrap_or_default();
        let fields = Fields {
            priority: word(1),
            version: word(2),
            stamp: bytes(3),
            host: word(4),
            message: bytes(5),
        };
        let mut edited = Vec::new();
        let is_edited = edit.as_mut().is_some_and(|(searcher, replacement)| {
            let replaced =
                replacement.replace_all(searcher, fields.stamp, LONGEST_STAMP, &mut edited);
            replaced.unwrap_or_default()
        });
        let stamp = if is_edited { &edited } else { fields.stamp };
        Some((fields, date.as_mut().and_then(|date| date.parse(stamp))))
    }

    #[inline]
    fn push_fields(&mut self, text: &[u8], fields: Fields<'_>, time: Option<i64>) -> NewEvent<'_> {
        let [priority, version] = match self.format.dialect {
            Dialect::SinglePort => ["priority", "version"],
            Dialect::Multiport => ["Priority", "Version"],
        };
        let [mut facility, mut severity, mut millis] = [itoa::Buffer::new(); 3];
        let level = level(text).unwrap_or_default();
        let headers = [
            ("Facility", facility.format(level / 8)),
            ("Severity", severity.format(level % 8)),
            (priority, fields.priority),
            ("timestamp", time.map_or("", |time| millis.format(time))),
            ("host", if fields.host == "-" { "" } else { fields.host }),
            (version, fields.version),
        ];
        self.kept.clear();
        let rest = match &self.format.keep {
            Keep::None if fields.message.is_empty() => text,
            Keep::None => fields.message,
            Keep::All => {
                self.kept.extend_from_slice(&self.last_head);
                &text[self.last_head.len()..]
            }
            Keep::Some(kept) => {
                kept.iter().for_each(|field| write_field(*field, &fields, &mut self.kept));
                fields.message
            }
        };
        let headers = headers.iter().copied().filter(|(_, value)| !value.is_empty());
        self.builder.push_with_headers(headers, |body| {
            body.extend_from_slice(&self.kept);
            body.extend_from_slice(rest);
        })
    }

    fn push_unparsed(&mut self, text: &[u8]) -> NewEvent<'_> {
        let [mut facility, mut severity] = [itoa::Buffer::new(); 2];
        let level = level(text);
        let all = [
            ("Facility", facility.format(level.unwrap_or_default() / 8)),
            ("Severity", severity.format(level.unwrap_or_default() % 8)),
            (STATUS_HEADER, "Invalid"),
        ];
        let headers = match self.format.dialect {
            Dialect::Multiport => &all[2..],
            Dialect::SinglePort if level.is_some() => &all[..2],
            Dialect::SinglePort => &all,
        };
        self.builder.push_with_headers(headers.iter().copied(), |body| body.extend(text))
    }
}

#[inline]
fn level(text: &[u8]) -> Option<usize> {
    fields::priority(text).map(|(digits, _)| super::number(digits.as_bytes()))
}

fn write_field(field: Field, fields: &Fields<'_>, out: &mut Vec<u8>) {
    let (before, text, after): (&[u8], _, _) = match field {
        Field::Priority => (b"<", fields.priority.as_bytes(), b">"),
        Field::Version => (b"", fields.version.as_bytes(), b" "),
        Field::Timestamp => (b"", fields.stamp, b" "),
        Field::Hostname => (b"", fields.host.as_bytes(), b" "),
    };
    if !text.is_empty() {
        [before, text, after].into_iter().for_each(|part| out.extend_from_slice(part));
    }
}
