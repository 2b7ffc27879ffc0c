use flumen_engine::config::{Check, Invalid};
use flumen_engine::plugin::{Intake, Plugin, Source, Task};
use flumen_engine::{BatchBuilder, Result, async_trait};
use schemars::JsonSchema;
use serde::Deserialize;

const EVENTS_PER_BATCH: u64 = 4096;

/// Generates the events `0`, `1`, `2` and so on, from 0 at every start.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Sequence {
    /// How many events to generate. Without it there is no end.
    total_events: Option<u64>,
}

flumen_engine::register!(Sequence);

impl Plugin for Sequence {
    type Kind = dyn Source;
    const NAMES: &[&str] = &["seq", "org.apache.flume.source.SequenceGeneratorSource"];
    const IGNORED: &[&str] = &["batchSize", "backoffSleepIncrement", "maxBackoffSleep"];

    fn build(self, _: &mut Check<'_>) -> Result<Box<dyn Source>, Invalid> {
        Ok(Box::new(self))
    }
}

#[async_trait]
impl Source for Sequence {
    async fn start(&self, intake: Intake) -> Result<Task> {
        let total = self.total_events.unwrap_or(u64::MAX);
        Ok(Box::pin(async move {
            let mut builder = BatchBuilder::default();
            for start in (0..total).step_by(EVENTS_PER_BATCH as usize) {
                for number in start..total.min(start + EVENTS_PER_BATCH) {
                    builder.push(itoa::Buffer::new().format(number).as_bytes());
                }
                tokio::select! {
                    biased;
                    () = intake.stopped() => break,
                    sent = intake.send(builder.finish()) => drop(sent?),
                }
            }
            Ok(())
        }))
    }

    fn can_end(&self) -> bool {
        self.total_events.is_some()
    }
}
