use flumen_engine::config::{Check, Invalid};
use flumen_engine::plugin::{Plugin, Serializer, Unavailable};
use flumen_engine::{Batch, Result};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::container::{Container, ContainerSettings};
use crate::datum::Encoder;

const SCHEMA: &str = concat!(
    r#"{"type":"record","name":"Event","fields":["#,
    r#"{"name":"headers","type":{"type":"map","values":"string"}},"#,
    r#"{"name":"body","type":"bytes"}]}"#
);

/// Writes an Avro file of records that hold each event's `headers` and `body`.
#[derive(Deserialize, JsonSchema)]
struct AvroEvent {
    #[serde(rename = "+container")]
    container: ContainerSettings,
}

flumen_engine::register!(AvroEvent);

impl Plugin for AvroEvent {
    type Kind = dyn Serializer;
    const NAMES: &[&str] =
        &["avro_event", "org.apache.flume.serialization.FlumeEventAvroEventSerializer$Builder"];

    fn build(self, _: &mut Check<'_>) -> Result<Box<dyn Serializer>, Invalid> {
        Ok(Box::new(EventFile(Container::new(self.container, SCHEMA.to_owned()))))
    }
}

struct EventFile(Container);

impl Serializer for EventFile {
    fn begin_file(&self, out: &mut Vec<u8>) {
        self.0.write_header(out);
    }

    fn serialize(&self, batch: &Batch, out: &mut Vec<u8>) -> Result<()> {
        let encoder = Encoder::new(batch);
        let encode = |event, block: &mut Vec<u8>| {
            encoder.encode(event, block);
            Ok(())
        };
        self.0.write_blocks(batch.events(), encode, out)
    }
}

flumen_engine::inventory::submit!(Unavailable {
    advise: |kind, name| {
        (kind == "serializer" && name.ends_with(".AvroEventSerializer$Builder")).then(|| {
            "flumen cannot write Avro files in a schema that the events name; `avro_event` keeps \
             each body as bytes, beside its headers"
                .to_owned()
        })
    }
});
