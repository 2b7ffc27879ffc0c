//! Handlers for the logs that applications post. The query's parameters become headers.

mod form;
mod records;

use std::borrow::Cow;

use anyhow::{bail, ensure};
use bytes::Bytes;
use chrono::DateTime;
use flumen_engine::config::{Check, Invalid};
use flumen_engine::lines::{LineFormat, Multiline, MultilineSettings};
use flumen_engine::plugin::Plugin;
use flumen_engine::time::since_1970;
use flumen_engine::{Batch, Result};
use hyper::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{HttpHandler, Refusal, Request};

/// The most parameters, form fields or fields beside a batch that become headers.
const MOST_FIELDS: usize = 200;

/// Makes an event of each line of a request that is not blank.
///
/// The parameters of the query become headers.
#[derive(Deserialize, JsonSchema)]
struct LinesSettings {
    #[serde(rename = "+multiline")]
    multiline: MultilineSettings,
}

struct Lines(Option<Multiline>);

flumen_engine::register!(LinesSettings);

impl Plugin for LinesSettings {
    type Kind = dyn HttpHandler;
    const NAMES: &[&str] = &["lines"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn HttpHandler>, Invalid> {
        Ok(Box::new(Lines(self.multiline.build(check)?)))
    }
}

impl HttpHandler for Lines {
    fn events(&self, request: &Request) -> Result<Batch> {
        check_is_text(request)?;
        // A small body lies in the connection's large buffer, which its events must not keep alive.
        let text = Bytes::copy_from_slice(&request.text()?);
        with_headers(lines(text, self.0.clone()), request.parameters())
    }

    fn multiline(&self) -> Option<Multiline> {
        self.0.clone()
    }
}

/// Makes an event of each JSON value of a request, or of each item of a JSON array.
///
/// A string gives its text, and any other value its JSON on one line. The parameters of the query
/// become headers.
#[derive(Deserialize, JsonSchema)]
struct Ndjson {
    /// The path of the field that holds a batch's events, such as `logs` or `data.logs`. The
    /// batch's other fields become headers. A value without that field is one event.
    split: Option<String>,
}

flumen_engine::register!(Ndjson);

impl Plugin for Ndjson {
    type Kind = dyn HttpHandler;
    const NAMES: &[&str] = &["ndjson", "json_lines", "jsonl", "json_array"];

    fn build(self, _: &mut Check<'_>) -> Result<Box<dyn HttpHandler>, Invalid> {
        Ok(Box::new(self))
    }
}

impl HttpHandler for Ndjson {
    fn events(&self, request: &Request) -> Result<Batch> {
        check_is_text(request)?;
        with_headers(records::parse(&request.text()?, self.split.as_deref())?, request.parameters())
    }
}

/// Cut into lines, these would be stored as rubbish, with a 200 for their sender.
fn check_is_text(request: &Request) -> Result<()> {
    let kind = request.header("content-type").unwrap_or_default().to_ascii_lowercase();
    let problem = if request.body().starts_with(b"\x1f\x8b\x08") {
        "the body is gzip; send it with `Content-Encoding: gzip`"
    } else if kind.starts_with("multipart/") {
        "a multipart body is not read; send the text itself, or a URL-encoded form"
    } else {
        return Ok(());
    };
    bail!(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, problem))
}

fn lines(text: Bytes, multiline: Option<Multiline>) -> Batch {
    let format = LineFormat { multiline, ..LineFormat::new(LineFormat::LONGEST) };
    let (mut batch, _) = format.split(text, true);
    batch.retain(|event| !event.body().trim_ascii().is_empty());
    batch
}

/// Gives each event those of `fields` for which it has no header yet.
fn with_headers(
    mut batch: Batch,
    fields: impl Iterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
) -> Result<Batch> {
    for (index, (name, value)) in fields.enumerate() {
        ensure!(index < MOST_FIELDS, "there are more than {MOST_FIELDS} parameters");
        let value = header_value(name.as_ref(), value.as_ref().into());
        batch.set_header_if_absent(name.as_ref(), &value);
    }
    Ok(batch)
}

/// The header `timestamp` is in milliseconds, and an application's seconds would be a day in 1970.
fn header_value<'a>(name: &str, value: Cow<'a, str>) -> Cow<'a, str> {
    if name != "timestamp" {
        return value;
    }
    let written_out = || Some(DateTime::parse_from_rfc3339(&value).ok()?.timestamp_millis());
    let millis = since_1970(value.as_bytes()).or_else(written_out);
    millis.map_or(value, |millis| millis.to_string().into())
}

/// The newline with which a logger's layout ends is no part of the event.
fn trim_line_end(body: &mut Vec<u8>, start: usize) {
    if let Some(line) = body[start..].strip_suffix(b"\n") {
        body.truncate(start + line.strip_suffix(b"\r").unwrap_or(line).len());
    }
}
