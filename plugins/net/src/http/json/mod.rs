//! Flume's JSON for events.

pub mod reader;
pub mod values;

use std::borrow::Cow;

use flumen_engine::config::{Check, Invalid};
use flumen_engine::plugin::Plugin;
use flumen_engine::{Batch, BatchBuilder, MAX_HEADERS, Result};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{HttpHandler, Request};
use reader::{Malformed, Reader};

const OTHER_JSON: &str = "for any other JSON, set `handler = ndjson` on the source";

/// Reads an array of events: `[{"headers": {"name": "value"}, "body": "text"}]`. This is the default.
///
/// Like Flume, it takes bare keys, single quotes and comments, and numbers and booleans for text.
#[derive(Deserialize, JsonSchema)]
struct Json {}

flumen_engine::register!(Json);

impl Plugin for Json {
    type Kind = dyn HttpHandler;
    const NAMES: &[&str] = &["json", "JSONHandler", "org.apache.flume.source.http.JSONHandler"];

    fn build(self, _: &mut Check<'_>) -> Result<Box<dyn HttpHandler>, Invalid> {
        Ok(Box::new(self))
    }
}

impl HttpHandler for Json {
    fn events(&self, request: &Request) -> Result<Batch> {
        Ok(parse(&request.text()?)?)
    }
}

/// The headers that were read last. The events of a request mostly repeat them.
#[derive(Default)]
struct Headers<'a> {
    list: Vec<(Cow<'a, str>, Cow<'a, str>)>,
    /// The object that they were read from.
    json: &'a [u8],
    are_new: bool,
}

fn parse(json: &[u8]) -> Result<Batch, Malformed> {
    let (mut reader, mut builder) = (Reader::new(json), BatchBuilder::with_capacity(json.len()));
    let mut headers = Headers::default();
    if reader.peek() == Some(b'{') {
        return Err(reader.expected(&format!("an array of events; {OTHER_JSON}")));
    }
    reader.array("an array of events", |reader| {
        let (mut body, mut has_headers, mut has_unknown_fields) = (None, false, false);
        reader.object("an event, which is an object", |reader, key| match &*key.bytes() {
            b"body" => reader.scalar().map(|text| body = text),
            b"headers" => {
                has_headers = true;
                headers.read(reader)
            }
            _ => {
                has_unknown_fields = true;
                reader.skip()
            }
        })?;
        // Flume stores an empty event, and so loses all that was sent.
        if body.is_none() && has_unknown_fields {
            let problem = format!("an event has unknown fields and no `body`; {OTHER_JSON}");
            return Err(reader.malformed(problem));
        }
        let body = body.unwrap_or_default();
        if !has_headers && !headers.list.is_empty() {
            headers.clear();
        }
        if std::mem::take(&mut headers.are_new) {
            let list = headers.list.iter().map(|(name, value)| (name.as_ref(), value.as_ref()));
            builder.push_with_headers(list, |out| body.write(out));
        } else {
            builder.push_with_same_headers(|out| body.write(out));
        }
        Ok(())
    })?;
    reader.end()?;
    Ok(builder.finish())
}

impl<'a> Headers<'a> {
    fn clear(&mut self) {
        self.list.clear();
        (self.json, self.are_new) = (&[], true);
    }

    #[inline]
    fn read(&mut self, reader: &mut Reader<'a>) -> Result<(), Malformed> {
        const EXPECTED: &str = "an object of headers";
        if !self.json.is_empty() && reader.eat_all(self.json) {
            return Ok(());
        }
        self.clear();
        match reader.peek() {
            Some(b'{') => {}
            // PHP writes an empty map so.
            Some(b'[') => return reader.array(EXPECTED, |reader| Err(reader.expected(EXPECTED))),
            _ if reader.eat_all(b"null") => return Ok(()),
            _ => return Err(reader.expected(EXPECTED)),
        }
        let start = reader.rest();
        reader.object(EXPECTED, |reader, name| {
            let name = name.string();
            if self.list.iter().any(|(known, _)| *known == name) {
                return Err(reader.malformed("an event has two headers of one name".into()));
            }
            if self.list.len() == MAX_HEADERS {
                return Err(reader.malformed(format!("an event has over {MAX_HEADERS} headers")));
            }
            self.list.extend(reader.scalar()?.map(|value| (name, value.string())));
            Ok(())
        })?;
        self.json = &start[..start.len() - reader.rest().len()];
        Ok(())
    }
}

#[cfg(test)]
mod tests;
