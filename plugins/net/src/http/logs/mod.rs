//! Handlers for the logs that applications post. The query's parameters become headers.

mod form;
mod records;

use anyhow::ensure;
use bytes::Bytes;
use flumen_engine::config::{Check, Invalid};
use flumen_engine::lines::{LineFormat, Multiline, MultilineSettings};
use flumen_engine::plugin::Plugin;
use flumen_engine::{Batch, Result};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{HttpHandler, Request};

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
        // A small body lies in the connection's large buffer, which its events must not keep alive.
        let text = Bytes::copy_from_slice(&request.text()?);
        with_headers(lines(text, self.0.clone()), request.parameters())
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
        with_headers(records::parse(&request.text()?, self.split.as_deref())?, request.parameters())
    }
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
        batch.set_header_if_absent(name.as_ref(), value.as_ref());
    }
    Ok(batch)
}

/// The newline with which a logger's layout ends is no part of the event.
fn trim_line_end(body: &mut Vec<u8>, start: usize) {
    if let Some(line) = body[start..].strip_suffix(b"\n") {
        body.truncate(start + line.strip_suffix(b"\r").unwrap_or(line).len());
    }
}
