use std::time::Duration;

use flumen_engine::config::{ByteSize, Check, Invalid};
use flumen_engine::plugin::{Intake, Plugin, Source, Task};
use flumen_engine::{Batch, Result, async_trait};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::{Instant, sleep_until};

const BATCH_BYTES: u64 = 256 << 10;
const LARGEST_BODY: u64 = 256 << 20;
/// How far a source that a full channel has held up may run above its rate to make up for it.
const MOST_CATCHING_UP: Duration = Duration::from_secs(1);

/// Generates events of one size for load tests. Every byte is 0x7F.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Stress {
    /// The length of each body, at most 256MiB.
    #[serde(default = "default_size")]
    size: ByteSize,
    /// How many events to generate. Without it, or below 0, there is no end.
    max_total_events: Option<i64>,
    /// The same as `maxTotalEvents`, since a full channel fails no event. The lower one counts.
    max_successful_events: Option<i64>,
    /// The most events in a second. 0 is no limit.
    #[serde(default)]
    max_events_per_second: i64,
}

fn default_size() -> ByteSize {
    ByteSize(500)
}

flumen_engine::register!(Stress);

impl Plugin for Stress {
    type Kind = dyn Source;
    const NAMES: &[&str] = &["stress", "org.apache.flume.source.StressSource"];
    const IGNORED: &[&str] = &["batchSize", "backoffSleepIncrement", "maxBackoffSleep"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Source>, Invalid> {
        if self.size.0 > LARGEST_BODY {
            return Err(check.error("size", "a body may have at most 256MiB"));
        }
        Ok(Box::new(self))
    }
}

impl Stress {
    fn total(&self) -> Option<u64> {
        let limits = [self.max_total_events, self.max_successful_events];
        limits.into_iter().filter_map(|limit| u64::try_from(limit?).ok()).min()
    }
}

#[async_trait]
impl Source for Stress {
    async fn start(&self, intake: Intake) -> Result<Task> {
        let rate = u64::try_from(self.max_events_per_second).ok().filter(|rate| *rate > 0);
        let in_10_millis = rate.map_or(u64::MAX, |rate| rate / 100);
        let per_batch = (BATCH_BYTES / (self.size.0 + 16)).min(in_10_millis).max(1);
        let pause = rate.map(|rate| Duration::from_secs_f64(per_batch as f64 / rate as f64));
        let body = vec![0x7F; self.size.0 as usize];
        let full = Batch::from_bodies(std::iter::repeat_n(&body, per_batch as usize));
        let total = self.total().unwrap_or(u64::MAX);
        Ok(Box::pin(async move {
            let generate = async {
                let mut due = Instant::now();
                for sent in (0..total).step_by(full.len()) {
                    if let Some(pause) = pause {
                        sleep_until(due).await;
                        due += pause + due.elapsed().saturating_sub(MOST_CATCHING_UP);
                    }
                    intake.send(full.slice(0..per_batch.min(total - sent) as usize)).await?;
                }
                Ok(())
            };
            tokio::select! {
                () = intake.stopped() => Ok(()),
                result = generate => result,
            }
        }))
    }

    fn can_end(&self) -> bool {
        self.total().is_some()
    }
}
