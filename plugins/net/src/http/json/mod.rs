//! Flume's JSON for events.

mod reader;

use std::borrow::Cow;

use anyhow::bail;
use flumen_engine::config::{Check, Invalid};
use flumen_engine::lines::Charset;
use flumen_engine::plugin::Plugin;
use flumen_engine::{Batch, BatchBuilder, MAX_HEADERS, Result};
use hyper::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{HttpHandler, Refusal, Request};
use reader::{Malformed, Reader, Text};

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
        let (charset, mark) = charset(request)?.for_stream(request.body());
        Ok(parse(&charset.decode(&request.body()[mark..]))?)
    }
}

fn charset(request: &Request) -> Result<Charset> {
    let parameters = request.header("content-type").unwrap_or_default().split(';');
    let mut parameters = parameters.filter_map(|parameter| parameter.split_once('='));
    let Some((_, name)) = parameters.find(|(key, _)| key.trim().eq_ignore_ascii_case("charset"))
    else {
        return Ok(Charset::default());
    };
    match Charset::try_from(name.trim_matches([' ', '"']).to_owned()) {
        Ok(charset) => Ok(charset),
        Err(problem) => bail!(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, problem)),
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
    reader.array("an array of events", |reader| {
        let (mut body, mut has_headers) = (Text::default(), false);
        reader.object("an event, which is an object", |reader, key| match &*key.bytes() {
            b"body" => reader.scalar().map(|text| body = text.unwrap_or_default()),
            b"headers" => {
                has_headers = true;
                headers.read(reader)
            }
            _ => reader.skip(),
        })?;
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
