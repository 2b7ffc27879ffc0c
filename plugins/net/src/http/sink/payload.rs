//! Putting events into requests.

use std::io::Write;

use flate2::write::GzEncoder;
use flumen_engine::{Batch, Event, Result};
use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize, Serializer};

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Body,
    Ndjson,
    Json,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    #[default]
    None,
    Gzip,
}

pub struct Packing {
    pub format: Format,
    pub compression: Compression,
    /// The limits of one request.
    pub events: usize,
    pub bytes: u64,
}

impl Packing {
    /// The events in order, cut into requests.
    pub fn cut(&self, batches: &[Batch]) -> Vec<Vec<Batch>> {
        cut(batches, self.events, self.bytes)
    }

    pub fn pack(&self, request: &[Batch]) -> Result<Vec<u8>> {
        let mut out = Vec::with_capacity(request.iter().map(Batch::body_bytes).sum());
        for event in request.iter().flat_map(Batch::events) {
            match self.format {
                Format::Body => out.extend_from_slice(event.body()),
                Format::Ndjson => write_line(event.body(), &mut out)?,
                Format::Json => write_item(event, &mut out)?,
            }
        }
        out.extend((self.format == Format::Json).then_some(b']'));
        if self.compression == Compression::None {
            return Ok(out);
        }
        let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(&out)?;
        Ok(encoder.finish()?)
    }
}

pub fn cut(batches: &[Batch], most_events: usize, most_bytes: u64) -> Vec<Vec<Batch>> {
    let (mut requests, mut request) = (Vec::new(), Vec::new());
    let (mut events, mut bytes) = (0, 0);
    for batch in batches {
        let mut start = 0;
        for (index, event) in batch.events().enumerate() {
            let headers = event.headers().map(|(name, value)| name.len() + value.len());
            let size = (event.body().len() + headers.sum::<usize>()) as u64;
            if events == most_events || (events > 0 && bytes + size > most_bytes) {
                request.extend((start < index).then(|| batch.slice(start..index)));
                requests.push(std::mem::take(&mut request));
                (start, events, bytes) = (index, 0, 0);
            }
            (events, bytes) = (events + 1, bytes + size);
        }
        request.extend((start < batch.len()).then(|| batch.slice(start..batch.len())));
    }
    requests.extend((!request.is_empty()).then_some(request));
    requests
}

fn write_line(body: &[u8], out: &mut Vec<u8>) -> Result<()> {
    let text = text(body);
    if text.trim_ascii_start().starts_with('{') && serde_json::from_str::<IgnoredAny>(&text).is_ok()
    {
        // In valid JSON, a line end is only ever a blank between values.
        let start = out.len();
        out.extend_from_slice(text.trim_ascii().as_bytes());
        for byte in &mut out[start..] {
            *byte = if matches!(*byte, b'\n' | b'\r') { b' ' } else { *byte };
        }
    } else {
        serde_json::Serializer::new(&mut *out).collect_map([("message", &text)])?;
    }
    out.push(b'\n');
    Ok(())
}

fn write_item(event: Event<'_>, out: &mut Vec<u8>) -> Result<()> {
    out.push(if out.is_empty() { b'[' } else { b',' });
    out.extend_from_slice(br#"{"headers":"#);
    serde_json::Serializer::new(&mut *out).collect_map(event.headers())?;
    out.extend_from_slice(br#","body":"#);
    serde_json::to_writer(&mut *out, &text(event.body()))?;
    out.push(b'}');
    Ok(())
}

fn text(body: &[u8]) -> std::borrow::Cow<'_, str> {
    str::from_utf8(body).map_or_else(|_| String::from_utf8_lossy(body), Into::into)
}
