//! Small tools for the tasks of a running agent.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use anyhow::Result;
use futures_util::FutureExt;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::JoinHandle;

/// Runs `work`, which may block on a disk, while the agent's other tasks move to another thread.
pub fn blocking<T>(work: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}

/// The result of the task in `slot`, which it empties. With no task it waits for ever.
pub async fn finished<T>(slot: &mut Option<JoinHandle<Result<T>>>) -> Result<T> {
    let Some(task) = slot else { return std::future::pending().await };
    let result = task.await;
    *slot = None;
    result.map_err(|error| {
        error.try_into_panic().map_or_else(anyhow::Error::from, |panic| Panic::from(panic).into())
    })?
}

/// The one retry policy: delays that double from 100 ms to 5 s, less up to a quarter at random.
#[derive(Clone, Debug, Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    /// Counts a failure, and says how long to wait before the next try.
    pub fn next_delay(&mut self) -> Duration {
        let millis = (100 << self.failures.min(6)).min(5000);
        self.failures = self.failures.saturating_add(1);
        Duration::from_millis(millis - fastrand::u64(..=millis / 4))
    }

    /// The number of failures in a row.
    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// Counts a success.
    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

/// A plugin's panic, as an error.
#[derive(Debug)]
pub(crate) struct Panic(String);

impl From<Box<dyn Any + Send>> for Panic {
    fn from(payload: Box<dyn Any + Send>) -> Self {
        let text = payload
            .downcast_ref::<&str>()
            .copied()
            .or(payload.downcast_ref::<String>().map(String::as_str));
        Self(text.unwrap_or("no message").to_owned())
    }
}

impl std::fmt::Display for Panic {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "a plugin panicked: {}", self.0)
    }
}

impl std::error::Error for Panic {}

pub(crate) async fn catching<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(work).catch_unwind().await.map_err(Panic::from)?
}
