//! A reply to `XREADGROUP`, as a batch.

use std::borrow::Cow;

use anyhow::{Context as _, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use flumen_engine::{Batch, BatchBuilder, MAX_HEADERS};
use serde::{Deserialize, Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_64;

use super::Reading;
use crate::resp::{Replies, Request};

/// An id whose first part is lower was not made from the clock.
const YEAR_2001: u64 = 978_307_200_000;

/// An entry's id: milliseconds, and a number within them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct Id(pub u64, pub u64);

impl Id {
    fn parse(text: &str) -> Option<Self> {
        let (millis, number) = text.split_once('-')?;
        Some(Self(millis.parse().ok()?, number.parse().ok()?))
    }

    pub fn previous(self) -> Self {
        match self {
            Self(millis, 0) => Self(millis.saturating_sub(1), u64::MAX),
            Self(millis, number) => Self(millis, number - 1),
        }
    }
}

impl std::fmt::Display for Id {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}-{}", self.0, self.1)
    }
}

/// What tells the entries of one read from any others.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Fingerprint {
    pub first: Id,
    pub count: usize,
    /// A digest of the command that acknowledges them, which has the key, the group and every id.
    ids: u64,
    /// A digest of the last one's fields, unless it has been deleted. A stream that is made again
    /// can have the same ids.
    last_fields: Option<u64>,
}

impl Fingerprint {
    pub fn is_read_again_as(&self, again: &Self) -> bool {
        self.ids == again.ids && again.last_fields.is_none_or(|own| self.last_fields == Some(own))
    }
}

pub struct Entries {
    /// Each event's offset is its entry's place in the reply, in which deleted entries count too.
    pub batch: Batch,
    pub fingerprint: Fingerprint,
    pub last: Id,
    pub acknowledgement: Request,
    pub bytes: usize,
}

impl Entries {
    pub fn read(mut reply: Replies<'_>, reading: &Reading) -> Result<Option<Self>> {
        if reply.array()? == 0 {
            return Ok(None);
        }
        let (bytes, _pair, _key, count) =
            (reply.0.len(), reply.array()?, reply.text()?, reply.array()?);
        let (mut events, mut acknowledgement) = (BatchBuilder::default(), Request::default());
        acknowledgement.command(&["XACK", &reading.key[0], &reading.group], count);
        let (mut fingerprint, mut last) = (Fingerprint { count, ..Default::default() }, None);
        let mut fields = Vec::new();
        for place in 1..=count {
            reply.array()?;
            let text = str::from_utf8(reply.text()?)?;
            let id = Id::parse(text).context("an entry's id cannot be read")?;
            acknowledgement.argument(text.as_bytes());
            if last.replace(id).is_none() {
                fingerprint.first = id;
            }
            let rest = reply.0;
            fields.clear();
            for _ in 0..reply.array()? / 2 {
                fields.push((String::from_utf8_lossy(reply.text()?), reply.text()?));
            }
            if !fields.is_empty() {
                push(&mut events, &mut fields, &reading.body_field, (text, id), place);
                fingerprint.last_fields = (place == count).then(|| xxh3_64(rest));
            }
        }
        fingerprint.ids = xxh3_64(&acknowledgement.bytes);
        let mut batch = events.finish();
        batch.set_header_if_absent("stream", &reading.key[0]);
        Ok(last.map(|last| Self { batch, fingerprint, last, acknowledgement, bytes }))
    }
}

#[derive(Serialize)]
#[serde(untagged)]
enum Json<'a> {
    Text(&'a str),
    Binary { base64: String },
}

impl<'a> Json<'a> {
    fn of(value: &'a [u8]) -> Self {
        let binary = |_| Self::Binary { base64: BASE64_STANDARD.encode(value) };
        str::from_utf8(value).map_or_else(binary, Self::Text)
    }
}

fn push(
    events: &mut BatchBuilder,
    fields: &mut Vec<(Cow<'_, str>, &[u8])>,
    body_field: &str,
    (text, id): (&str, Id),
    place: usize,
) {
    let body = fields.iter().rposition(|(name, _)| name == body_field);
    // Fields that would not all fit among the headers are kept in the body.
    let mut event = match body.filter(|_| fields.len() <= MAX_HEADERS) {
        Some(index) => events.push(fields.remove(index).1),
        None => events.push_with(|out| {
            let pairs = fields.iter().map(|(name, value)| (name, Json::of(value)));
            serde_json::Serializer::new(out).collect_map(pairs).expect("text fits in memory");
        }),
    };
    event.offset(place as u32);
    for (name, value) in fields.iter().take(MAX_HEADERS) {
        match Json::of(value) {
            Json::Text(text) => event.header(name, text),
            Json::Binary { base64 } => event.header(&format!("{name}_base64"), &base64),
        };
    }
    event.header_if_absent("entryId", text);
    if id.0 >= YEAR_2001 {
        event.header_if_absent("timestamp", itoa::Buffer::new().format(id.0));
    }
}
