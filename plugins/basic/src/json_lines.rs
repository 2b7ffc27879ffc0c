use base64::prelude::{BASE64_STANDARD, Engine};
use flumen_engine::config::{Check, Invalid};
use flumen_engine::plugin::{Plugin, Serializer};
use flumen_engine::{Batch, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serializer as _};

use crate::prefixed::write_prefixed;

/// Writes each event as one line of JSON: `{"headers":{"name":"value"},"body":"text"}`.
///
/// Bytes that are not UTF-8 become U+FFFD in `body`, and `body_base64` then has the exact body.
#[derive(Deserialize, JsonSchema)]
struct JsonLines {}

flumen_engine::register!(JsonLines);

impl Plugin for JsonLines {
    type Kind = dyn Serializer;
    const NAMES: &[&str] = &["json", "json_lines", "jsonl", "ndjson"];

    fn build(self, _: &mut Check<'_>) -> Result<Box<dyn Serializer>, Invalid> {
        Ok(Box::new(self))
    }
}

impl Serializer for JsonLines {
    fn serialize(&self, batch: &Batch, out: &mut Vec<u8>) -> Result<()> {
        write_prefixed(
            batch,
            out,
            |event, out| {
                out.extend_from_slice(br#"{"headers":"#);
                serde_json::Serializer::new(&mut *out).collect_map(event.headers())?;
                out.extend_from_slice(br#","body":"#);
                Ok(())
            },
            |body, out| {
                if let Ok(text) = str::from_utf8(body) {
                    serde_json::to_writer(&mut *out, text)?;
                } else {
                    serde_json::to_writer(&mut *out, &String::from_utf8_lossy(body))?;
                    out.extend_from_slice(br#","body_base64":"#);
                    serde_json::to_writer(&mut *out, &BASE64_STANDARD.encode(body))?;
                }
                out.extend_from_slice(b"}\n");
                Ok(())
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use flumen_engine::BatchBuilder;

    use crate::prefixed::tests::serialized;

    #[test]
    fn any_event_is_one_line_of_json() {
        let mut builder = BatchBuilder::default();
        builder.push(b"two\n\"lines\"").header("a\"", "é\n").header("b", "");
        builder.push(b"caf\xE9");
        assert_eq!(
            serialized("type = json", &builder.finish()).lines().collect::<Vec<_>>(),
            [
                r#"{"headers":{"a\"":"é\n","b":""},"body":"two\n\"lines\""}"#,
                "{\"headers\":{},\"body\":\"caf\u{FFFD}\",\"body_base64\":\"Y2Fm6Q==\"}"
            ]
        );
    }
}
