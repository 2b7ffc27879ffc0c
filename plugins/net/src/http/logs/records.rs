//! Events from JSON values, and from batches such as `{"systemName": "shop", "logs": [...]}`.

use anyhow::ensure;
use flumen_engine::{Batch, BatchBuilder, Result};
use hyper::StatusCode;

use super::{MOST_FIELDS, header_value, trim_line_end};
use crate::http::Refusal;
use crate::http::json::reader::Text;
use crate::http::json::values::{Value, Values};

/// Where a request has several batches, each event needs its own copy of its batch's fields.
const MOST_COPIED_BYTES: usize = 128 << 20;
const BYTES_PER_HEADER: usize = 16;

/// What one value holds at the path, and beside it.
#[derive(Default)]
struct Parts<'a> {
    has_path: bool,
    events: Vec<Value<'a>>,
    /// The part of the path that leads to each field, its name and its value.
    others: Vec<(&'a str, Text<'a>, Value<'a>)>,
}

pub fn parse(json: &[u8], path: Option<&str>) -> Result<Batch> {
    let values = Values::check(json)?;
    let (mut builder, mut parts) = (BatchBuilder::with_capacity(json.len()), Parts::default());
    let mut copied = 0;
    for value in values.list()? {
        parts.clear();
        if let Some(path) = path {
            parts.find(value, path, 0);
        }
        let headers = if parts.has_path { parts.headers()? } else { Vec::new() };
        let events = if parts.has_path { &parts.events[..] } else { &[value] };
        let Some((first, rest)) = events.split_first() else { continue };

        let sizes = headers.iter().map(|(name, value)| name.len() + value.len() + BYTES_PER_HEADER);
        copied += sizes.sum::<usize>() * events.len();
        ensure!(
            builder.is_empty() || copied <= MOST_COPIED_BYTES,
            Refusal::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                "the batches' fields take too much room as headers; send one batch in a request"
            )
        );
        let headers = headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        builder.push_with_headers(headers, |body| write(*first, body));
        for event in rest {
            builder.push_with_same_headers(|body| write(*event, body));
        }
    }
    Ok(builder.finish())
}

#[inline]
fn write(value: Value<'_>, body: &mut Vec<u8>) {
    let start = body.len();
    value.write(body);
    trim_line_end(body, start);
}

impl<'a> Parts<'a> {
    fn clear(&mut self) {
        self.has_path = false;
        self.events.clear();
        self.others.clear();
    }

    /// `passed` bytes of `path` lead to `object`.
    fn find(&mut self, object: Value<'a>, path: &'a str, passed: usize) {
        object.fields(|name, value| match path.as_bytes()[passed..].strip_prefix(&*name.bytes()) {
            Some([]) => {
                self.has_path = true;
                if !value.is_null() {
                    value.items(|event| self.events.push(event));
                }
            }
            Some([b'.', rest @ ..]) if value.is_object() => {
                self.find(value, path, path.len() - rest.len());
            }
            _ if value.is_null() || self.others.len() > MOST_FIELDS => {}
            _ => self.others.push((&path[..passed], name, value)),
        });
    }

    fn headers(&self) -> Result<Vec<(String, String)>> {
        ensure!(self.others.len() <= MOST_FIELDS, "a batch has more than {MOST_FIELDS} fields");
        let mut headers = Vec::new();
        for (parents, name, value) in &self.others {
            let mut name = [parents, &*name.string()].concat();
            // The header `id` names one event: stores would take a repeated line for a replay.
            if name == "id" {
                name = "batchId".to_owned();
            }
            let value = header_value(&name, value.into_string().into()).into_owned();
            headers.retain(|(known, _)| *known != name);
            headers.push((name, value));
        }
        Ok(headers)
    }
}
