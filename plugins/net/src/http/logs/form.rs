//! Form posts, among them those of Python's `HTTPHandler`.

use anyhow::ensure;
use flumen_engine::config::{Check, Invalid};
use flumen_engine::plugin::Plugin;
use flumen_engine::{Batch, BatchBuilder, Result};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{check_is_text, lines, records, trim_line_end, with_headers};
use crate::http::{HttpHandler, Request};

/// More than any form has, even with a field for each line.
const MOST_PAIRS: usize = 1_000_000;
/// The fields by which a record of Python's is known.
const OF_ANY_RECORD: [&str; 4] = ["msg", "args", "levelname", "created"];
/// Those that make up its body.
const OF_ITS_TEXT: [&str; 6] = ["message", "msg", "args", "exc_text", "exc_info", "stack_info"];

/// Reads a form, posted or in the query. One field holds the events, and the others become headers.
///
/// A record from Python's `HTTPHandler` is known by its fields, and needs no setting.
#[derive(Deserialize, JsonSchema)]
struct Settings {
    /// The field that holds the events. It may be repeated.
    #[serde(default = "message")]
    field: String,
    /// What the field holds: `text`, which is one event, `lines` or `json`, as the handlers `lines`
    /// and `ndjson` read them. It is `text` unless `split` is set.
    format: Option<Format>,
    /// In JSON, the path of the field that holds a batch's events, as for the handler `ndjson`.
    split: Option<String>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Format {
    Text,
    Lines,
    #[serde(alias = "ndjson")]
    Json,
}

fn message() -> String {
    "message".to_owned()
}

flumen_engine::register!(Settings);

impl Plugin for Settings {
    type Kind = dyn HttpHandler;
    const NAMES: &[&str] = &["form"];

    fn build(mut self, check: &mut Check<'_>) -> Result<Box<dyn HttpHandler>, Invalid> {
        if self.split.is_some() && *self.format.get_or_insert(Format::Json) != Format::Json {
            return Err(check.error("split", "only the format `json` can be split"));
        }
        Ok(Box::new(self))
    }
}

impl HttpHandler for Settings {
    fn events(&self, request: &Request) -> Result<Batch> {
        check_is_text(request)?;
        let form = Form::read(request)?;
        let is_own_field = !OF_ITS_TEXT.contains(&&*self.field) && form.get(&self.field).is_some();
        if !is_own_field && OF_ANY_RECORD.iter().all(|name| form.get(name).is_some()) {
            return form.python_record();
        }
        let (payloads, others): (Vec<_>, _) =
            form.0.into_iter().partition(|(name, _)| *name == self.field);
        ensure!(!payloads.is_empty(), "the form lacks `{}`, the `handler.field`", self.field);
        let payloads: Vec<_> = payloads.into_iter().map(|(_, text)| text).collect();
        let batch = match self.format.unwrap_or(Format::Text) {
            Format::Text => whole(&payloads),
            Format::Lines => lines(payloads.join("\n").into(), None),
            Format::Json => records::parse(payloads.join("\n").as_bytes(), self.split.as_deref())?,
        };
        with_headers(batch, others.into_iter())
    }
}

/// The fields of the body, then those of the query.
struct Form(Vec<(String, String)>);

impl Form {
    fn read(request: &Request) -> Result<Self> {
        // The charset is that of the bytes behind the percent signs.
        let (charset, mark) = request.charset()?.for_stream(request.body());
        let decode = |text: &[u8]| {
            let spaced: Vec<_> =
                text.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
            let bytes: Vec<_> = percent_encoding::percent_decode(&spaced).collect();
            String::from_utf8_lossy(&charset.decode(&bytes)).into_owned()
        };
        let mut fields = Vec::new();
        let pairs = request.body()[mark..].trim_ascii_end().split(|byte| *byte == b'&');
        for pair in pairs.filter(|pair| !pair.is_empty()) {
            ensure!(fields.len() < MOST_PAIRS, "the form has more than {MOST_PAIRS} fields");
            let (name, value) = pair.split_at(memchr::memchr(b'=', pair).unwrap_or(pair.len()));
            fields.push((decode(name), decode(value.get(1..).unwrap_or_default())));
        }
        fields.extend(request.parameters().map(|(name, value)| (name.into(), value.into())));
        Ok(Self(fields))
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    fn python_record(&self) -> Result<Batch> {
        let given = |name| self.get(name).filter(|value| !["None", "()"].contains(value));
        let template = self.get("msg").unwrap_or_default();
        let mut text = match (self.get("message"), given("args")) {
            (Some(formatted), _) => formatted.to_owned(),
            // No formatter has seen the record, and its arguments come only as Python prints them.
            (None, Some(arguments)) => format!("{template} % {arguments}"),
            (None, None) => template.to_owned(),
        };
        for trace in given("exc_text").or(given("exc_info")).into_iter().chain(given("stack_info"))
        {
            text.extend(["\n", trace]);
        }
        let mut batch = whole(&[text]);
        if let Some(seconds) = given("created").and_then(|seconds| seconds.parse::<f64>().ok()) {
            batch.set_header("timestamp", &((seconds * 1000.0) as i64).to_string());
        }
        let others = self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        with_headers(
            batch,
            others.filter(|(name, value)| !OF_ITS_TEXT.contains(name) && *value != "None"),
        )
    }
}

fn whole(texts: &[String]) -> Batch {
    let mut builder = BatchBuilder::default();
    for text in texts {
        builder.push_with(|body| {
            let start = body.len();
            body.extend_from_slice(text.as_bytes());
            trim_line_end(body, start);
        });
    }
    builder.finish()
}
