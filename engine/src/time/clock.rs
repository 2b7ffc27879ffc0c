use std::time::Duration;

use tokio::sync::watch;

/// The wall clock, or one that a test sets by hand.
#[derive(Clone, Debug, Default)]
pub struct Clock {
    manual: Option<watch::Sender<i64>>,
}

impl Clock {
    /// A clock that stands at `millis` until it is [`set`](Self::set).
    pub fn manual(millis: i64) -> Self {
        Self { manual: Some(watch::Sender::new(millis)) }
    }

    /// Moves a manual clock. It panics on the system's.
    pub fn set(&self, millis: i64) {
        self.manual.as_ref().expect("only a manual clock can be set").send_replace(millis);
    }

    /// The time now.
    pub fn now(&self) -> i64 {
        self.manual
            .as_ref()
            .map_or_else(|| chrono::Utc::now().timestamp_millis(), |time| *time.borrow())
    }

    /// Waits until the clock shows `millis` or later.
    pub async fn sleep_until(&self, millis: i64) {
        if let Some(time) = &self.manual {
            _ = time.subscribe().wait_for(|now| *now >= millis).await;
            return;
        }
        // Timers do not follow the wall clock when it is set, so look at it every second.
        while let left @ 1.. = millis.saturating_sub(self.now()) {
            tokio::time::sleep(Duration::from_millis(left.min(1000) as u64)).await;
        }
    }
}
