use bytes::Bytes;
use flumen_engine::config::{Check, Invalid, yes};
use flumen_engine::plugin::{Plugin, Serializer};
use flumen_engine::{Batch, Result};
use schemars::JsonSchema;
use serde::Deserialize;

/// Writes each body as it is. This is the default.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Text {
    /// Whether a newline follows each event.
    #[serde(default = "yes")]
    append_newline: bool,
}

flumen_engine::register!(Text);

impl Plugin for Text {
    type Kind = dyn Serializer;
    const NAMES: &[&str] =
        &["text", "org.apache.flume.serialization.BodyTextEventSerializer$Builder"];

    fn build(self, _: &mut Check<'_>) -> Result<Box<dyn Serializer>, Invalid> {
        Ok(Box::new(self))
    }
}

impl Serializer for Text {
    fn serialize(&self, batch: &Batch, out: &mut Vec<u8>) -> Result<()> {
        if self.append_newline {
            batch.write_lines(out);
        } else {
            batch.events().for_each(|event| out.extend_from_slice(event.body()));
        }
        Ok(())
    }

    fn borrow(&self, batch: &Batch) -> Option<Bytes> {
        batch.as_lines().filter(|_| self.append_newline)
    }
}
