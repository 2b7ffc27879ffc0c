use flumen_engine::config::{Check, Invalid};
use flumen_engine::plugin::{Outcome, Plugin, Sink, Writer};
use flumen_engine::{Batch, Context, Result, async_trait};
use schemars::JsonSchema;
use serde::Deserialize;

/// Discards every event.
#[derive(Deserialize, JsonSchema)]
struct Null {}

flumen_engine::register!(Null);

impl Plugin for Null {
    type Kind = dyn Sink;
    const NAMES: &[&str] = &["null", "org.apache.flume.sink.NullSink"];
    const IGNORED: &[&str] = &["batchSize", "logEveryNEvents"];

    fn build(self, _: &mut Check<'_>) -> Result<Box<dyn Sink>, Invalid> {
        Ok(Box::new(self))
    }
}

#[async_trait]
impl Sink for Null {
    async fn open(&self, _: Context) -> Result<Box<dyn Writer>> {
        Ok(Box::new(Self {}))
    }
}

#[async_trait]
impl Writer for Null {
    async fn write(&mut self, _: Vec<Batch>) -> Result<Outcome> {
        Ok(Outcome::stored())
    }
}
