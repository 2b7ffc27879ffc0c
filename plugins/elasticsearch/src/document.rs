//! Events as the lines of a bulk request.

use std::borrow::Cow;
use std::io::Write;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use chrono::{DateTime, SecondsFormat};
use flumen_engine::template::Template;
use flumen_engine::{Batch, Event, Result, json};
use flumen_net::http::client::{compact_json, text, write_message};
use serde::Serializer;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

/// Where the `uuid` interceptor and the `exceptionless` handler put an id.
const STAMP_HEADER: &str = "id";
/// Both end it with at least this many hex digits and dashes.
const STAMP_DIGITS: usize = 29;
/// A data stream needs it in every document.
const TIME_FIELD: &str = "@timestamp";
/// The server takes ids of 512 bytes, and fails the whole request for a longer one.
const LONGEST_ID: usize = 480;

pub struct Documents {
    pub index: Template,
    pub id_header: Option<String>,
    pub headers_field: Option<String>,
}

/// The parts of a document that come from headers and time, which neighbours mostly share.
#[derive(Default)]
struct Parts {
    action: Vec<u8>,
    time: (i64, Vec<u8>),
    headers: Vec<u8>,
}

/// What a JSON object holds already.
#[derive(Default)]
struct Present {
    any: bool,
    time: bool,
    headers: bool,
}

impl Documents {
    /// What a header brings that no index's name can hold is percent-encoded. Left as it is, `<`
    /// would start date math, whose errors fail the whole request.
    pub fn index_of(&self, event: Event<'_>) -> String {
        let mut name = String::new();
        for (place, letter) in self.raw_index_of(event).char_indices() {
            match is_forbidden(place, letter) {
                true => name += &format!("%{:02x}", u32::from(letter)),
                false => name.extend(letter.to_lowercase()),
            }
        }
        name
    }

    fn raw_index_of(&self, event: Event<'_>) -> String {
        let mut name = String::new();
        // In a path's form, a header can make neither an empty name nor a hidden index.
        self.index.render_path(event, &mut name);
        name
    }

    pub fn check_index(&self) -> Result<(), String> {
        let name = self.raw_index_of(Batch::from_bodies([""]).event(0));
        // A header that the sample lacks may come first.
        let shift = usize::from(self.index.varies());
        match name.char_indices().find(|(place, letter)| is_forbidden(place + shift, *letter)) {
            Some((0, letter)) => Err(format!("an index's name cannot start with `{letter}`")),
            Some((_, letter)) => Err(format!("an index's name cannot hold `{letter}`")),
            None => Ok(()),
        }
    }

    /// Two lines for each event, whatever it holds.
    pub fn pack(&self, request: &[Batch]) -> Result<Vec<u8>> {
        let size = |batch: &Batch| batch.body_bytes() + batch.len() * 160;
        let mut out = Vec::with_capacity(request.iter().map(size).sum());
        let mut parts = Parts::default();
        for batch in request {
            let stream = batch.origin().map_or_else(flumen_engine::new_stream, |from| from.stream);
            let mut previous = None;
            for event in batch.events() {
                if previous.is_none() || !batch.has_uniform_headers() {
                    self.update(&mut parts, event, previous)?;
                }
                previous = Some(event);
                out.extend_from_slice(&parts.action);
                self.write_id(event, stream, &mut out)?;
                out.extend_from_slice(b"}}\n");
                self.write_source(event, &parts, &mut out)?;
            }
        }
        Ok(out)
    }

    fn update(&self, parts: &mut Parts, event: Event<'_>, last: Option<Event<'_>>) -> Result<()> {
        if last.is_none_or(|last| !self.index.is_same_for(event, last)) {
            let name = serde_json::to_string(&self.index_of(event))?;
            // Only `create` serves data streams, and it never replaces what a replay finds there.
            parts.action = format!(r#"{{"create":{{"_index":{name},"_id":"#).into_bytes();
        }
        let millis = event.time();
        if last.is_none() || parts.time.0 != millis {
            let time = DateTime::from_timestamp_millis(millis).unwrap_or_default();
            let time = time.to_rfc3339_opts(SecondsFormat::Millis, true);
            parts.time = (millis, format!(r#""{TIME_FIELD}":"{time}""#).into_bytes());
        }
        parts.headers.clear();
        if let Some(field) = &self.headers_field
            && event.headers().next().is_some()
        {
            serde_json::to_writer(&mut parts.headers, field)?;
            parts.headers.push(b':');
            serde_json::Serializer::new(&mut parts.headers).collect_map(event.headers())?;
        }
        Ok(())
    }

    fn write_id(&self, event: Event<'_>, stream: u64, out: &mut Vec<u8>) -> Result<()> {
        let id = match &self.id_header {
            Some(name) => event.header(name).filter(|id| !id.is_empty()),
            None => event.header(STAMP_HEADER).filter(|id| is_stamp(id)),
        };
        let Some(id) = id else {
            // Neighbours share a prefix, which the index stores and looks up fastest.
            let place = u128::from(stream) << 64 | u128::from(event.offset());
            let mut quoted = [b'"'; 24];
            BASE64_URL_SAFE_NO_PAD.encode_slice(place.to_be_bytes(), &mut quoted[1..23])?;
            out.extend_from_slice(&quoted);
            return Ok(());
        };
        if id.len() > LONGEST_ID {
            write!(out, r#""{:032x}""#, xxh3_128(id.as_bytes()))?;
        } else {
            serde_json::to_writer(&mut *out, id)?;
        }
        if self.id_header.is_none() {
            // A header that happens to be called `id` must not make different events one.
            out.pop();
            write!(out, r#"-{:016x}""#, xxh3_64(event.body()))?;
        }
        Ok(())
    }

    fn write_source(&self, event: Event<'_>, parts: &Parts, out: &mut Vec<u8>) -> Result<()> {
        let body = text(event.body());
        let body = body.strip_prefix('\u{feff}').unwrap_or(&body);
        let mut present = Present { any: true, ..Present::default() };
        match self.look_into(body) {
            Some(found) => {
                compact_json(body.as_bytes(), out);
                present = found;
            }
            None => write_message(body, out)?,
        }
        out.pop();
        for (field, is_there) in [(&parts.time.1, present.time), (&parts.headers, present.headers)]
        {
            if !is_there && !field.is_empty() {
                out.extend(std::mem::replace(&mut present.any, true).then_some(b','));
                out.extend_from_slice(field);
            }
        }
        out.extend_from_slice(b"}\n");
        Ok(())
    }

    /// `None` unless `body` is one JSON object.
    fn look_into(&self, body: &str) -> Option<Present> {
        let mut present = Present::default();
        let note = |name: Cow<'_, str>, _| {
            present.any = true;
            present.time |= name == TIME_FIELD;
            present.headers |= self.headers_field.as_deref() == Some(&name);
        };
        json::members(body, note).ok().map(|()| present)
    }
}

/// Under the id of a user or a host, a line that is logged twice would be stored once.
fn is_stamp(id: &str) -> bool {
    let end = id.as_bytes().last_chunk::<STAMP_DIGITS>();
    end.is_some_and(|end| end.iter().all(|byte| byte.is_ascii_hexdigit() || *byte == b'-'))
}

fn is_forbidden(place: usize, letter: char) -> bool {
    "\\/*?\"<>| ,#:".contains(letter) || (place == 0 && "_-+".contains(letter))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn packed(id_header: Option<&str>, batch: Batch) -> Vec<Value> {
        let documents = Documents {
            index: Template::new("Logs-%{app}").unwrap(),
            id_header: id_header.map(str::to_owned),
            headers_field: Some("@headers".to_owned()),
        };
        let lines = String::from_utf8(documents.pack(&[batch]).unwrap()).unwrap();
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[test]
    fn any_body_is_one_object_with_a_time() {
        let bodies: [&[u8]; 6] =
            [b"{\r\n \"a\": [1]\n}\n", b"{ }", br#"{"@timestamp":5}"#, b"{} x", b"[1]", b"a\n\xE9"];
        let time = "1970-01-01T00:00:00.000Z";
        let sources: Vec<_> =
            packed(None, Batch::from_bodies(bodies)).into_iter().skip(1).step_by(2).collect();
        assert_eq!(
            sources,
            [
                json!({"a": [1], "@timestamp": time}),
                json!({"@timestamp": time}),
                json!({"@timestamp": 5}),
                json!({"message": "{} x", "@timestamp": time}),
                json!({"message": "[1]", "@timestamp": time}),
                json!({"message": "a\n\u{fffd}", "@timestamp": time}),
            ]
        );
    }

    #[test]
    fn only_a_header_that_the_config_names_makes_different_events_one() {
        let ids = |id_header, id: &str| {
            let mut batch = Batch::from_bodies(["one", "other", "one"]);
            batch.set_header("id", id);
            batch.set_origin(1, 0);
            let lines = packed(id_header, batch);
            [0, 2, 4].map(|line| lines[line]["create"]["_id"].as_str().unwrap().to_owned())
        };
        let stamp = "web-0b0e1f6c-51a2-4c55-9d0e-3f1c2a7b8d90";
        let [one, other, again] = ids(None, stamp);
        assert!(one.starts_with(stamp) && one != other && one == again);
        let [one, _, again] = ids(None, "user-7");
        assert_ne!(one, again);
        assert_eq!(ids(Some("id"), "7\""), ["7\""; 3]);
        assert!(ids(None, &"7".repeat(600))[0].len() <= 512);
    }
}
