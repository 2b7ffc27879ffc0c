//! Putting events into requests.

use flumen_engine::{Batch, Event, Result};
use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize, Serializer};

use crate::http::client::{compact_json, text, write_message};

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Body,
    Ndjson,
    Json,
}

impl Format {
    pub fn pack(self, request: &[Batch]) -> Result<Vec<u8>> {
        let mut out = Vec::with_capacity(request.iter().map(Batch::body_bytes).sum());
        for event in request.iter().flat_map(Batch::events) {
            match self {
                Self::Body => out.extend_from_slice(event.body()),
                Self::Ndjson => write_line(event.body(), &mut out)?,
                Self::Json => write_item(event, &mut out)?,
            }
        }
        out.extend((self == Self::Json).then_some(b']'));
        Ok(out)
    }
}

fn write_line(body: &[u8], out: &mut Vec<u8>) -> Result<()> {
    let text = text(body);
    if text.trim_ascii_start().starts_with('{') && serde_json::from_str::<IgnoredAny>(&text).is_ok()
    {
        compact_json(text.as_bytes(), out);
    } else {
        write_message(&text, out)?;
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
