use flumen_engine::config::{Check, Invalid, Millis};
use flumen_engine::plugin::{Intake, Plugin, Source, Task};
use flumen_engine::{Batch, Result, async_trait};

/// Sends an event at a steady pace, to show that a flow is alive.
#[derive(Clone, Copy, serde::Deserialize, schemars::JsonSchema)]
struct Heartbeat {
    /// The time between two events.
    #[serde(default = "Millis::of::<1000>")]
    interval: Millis,
    /// How many events to send. Without it there is no end.
    beats: Option<u64>,
}

flumen_engine::register!(Heartbeat);

impl Plugin for Heartbeat {
    type Kind = dyn Source;
    const NAMES: &[&str] = &["heartbeat"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Source>, Invalid> {
        if self.interval.0.is_zero() {
            return Err(check.error("interval", "it must be more than 0"));
        }
        Ok(Box::new(self))
    }
}

#[async_trait]
impl Source for Heartbeat {
    async fn start(&self, intake: Intake) -> Result<Task> {
        let settings = *self;
        Ok(Box::pin(async move {
            tokio::select! {
                () = intake.stopped() => Ok(()),
                result = settings.beat(&intake) => result,
            }
        }))
    }

    fn can_end(&self) -> bool {
        self.beats.is_some()
    }
}

impl Heartbeat {
    async fn beat(self, intake: &Intake) -> Result<()> {
        let mut pace = tokio::time::interval(self.interval.0);
        for number in 1..=self.beats.unwrap_or(u64::MAX) {
            pace.tick().await;
            let receipt =
                intake.send(Batch::from_bodies([format!("beat {number}: all is well")])).await?;
            receipt.await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use flumen_engine::testkit::{Sandbox, build};

    use super::*;

    #[tokio::test(flavor = "multi_thread")]
    async fn it_ends_after_its_beats() {
        let agent = "a1:
          sources.r1: {type: heartbeat, interval: 1ms, beats: 3, channels: c1}
          channels.c1: {type: memory}
          sinks.k1: {type: 'null', channel: c1}";
        assert_eq!(Sandbox::default().run_once(agent).await.delivered, 3);
    }

    #[test]
    fn it_needs_a_pause() {
        let report = build::<dyn Source>("type = heartbeat\ninterval = 0").err().unwrap();
        assert!(report.contains("`interval`: it must be more than 0"), "{report}");
    }
}
