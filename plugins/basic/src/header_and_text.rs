use flumen_engine::config::{Check, Invalid, yes};
use flumen_engine::plugin::{Plugin, Serializer};
use flumen_engine::{Batch, Result};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::prefixed::write_prefixed;

/// Writes each event as `{name=value, name=value} body`, with nothing escaped.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct HeaderAndText {
    /// Whether a newline follows each event.
    #[serde(default = "yes")]
    append_newline: bool,
}

flumen_engine::register!(HeaderAndText);

impl Plugin for HeaderAndText {
    type Kind = dyn Serializer;
    const NAMES: &[&str] = &[
        "header_and_text",
        "org.apache.flume.serialization.HeaderAndBodyTextEventSerializer$Builder",
    ];

    fn build(self, _: &mut Check<'_>) -> Result<Box<dyn Serializer>, Invalid> {
        Ok(Box::new(self))
    }
}

impl Serializer for HeaderAndText {
    fn serialize(&self, batch: &Batch, out: &mut Vec<u8>) -> Result<()> {
        write_prefixed(
            batch,
            out,
            |event, out| {
                out.push(b'{');
                for (index, (name, value)) in event.headers().enumerate() {
                    for part in [if index == 0 { "" } else { ", " }, name, "=", value] {
                        out.extend_from_slice(part.as_bytes());
                    }
                }
                out.extend_from_slice(b"} ");
                Ok(())
            },
            |body, out| {
                out.extend_from_slice(body);
                out.extend(self.append_newline.then_some(b'\n'));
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
    fn headers_come_before_the_body() {
        let mut builder = BatchBuilder::default();
        builder.push("café".as_bytes()).header("zeta", "a, b=c").header("alpha", "");
        builder.push(b"");
        assert_eq!(
            serialized("type = header_and_text", &builder.finish()),
            "{zeta=a, b=c, alpha=} café\n{} \n"
        );
        builder.push(b"one");
        builder.push(b"two");
        let mut batch = builder.finish();
        batch.set_header("host", "web1");
        assert_eq!(
            serialized("type = HEADER_AND_TEXT\nappendNewline = false", &batch),
            "{host=web1} one{host=web1} two"
        );
    }
}
