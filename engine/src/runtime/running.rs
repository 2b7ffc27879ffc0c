//! The tasks of sources and sinks, and what the agent keeps of each.

use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::Intake;
use crate::flow::Unsettled;
use crate::metrics::Metrics;
use crate::plugin::{Source, Task};
use crate::task::{Backoff, catching};

/// A task that is aborted when this is dropped.
pub(crate) struct Running {
    pub stop: CancellationToken,
    /// Cancelled once the task has ended and dropped all that it held.
    pub ended: CancellationToken,
    task: JoinHandle<()>,
}

impl Running {
    pub fn spawn(stop: CancellationToken, work: impl Future<Output = ()> + Send + 'static) -> Self {
        let ended = CancellationToken::new();
        let on_end = ended.clone().drop_guard();
        let task = tokio::spawn(async move {
            let _on_end = on_end;
            work.await;
        });
        Self { stop, ended, task }
    }

    pub fn abort(&self) {
        self.task.abort();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Tasks that a source has spawned of its own see only this.
        self.stop.cancel();
        self.abort();
    }
}

/// Runs a source's task, and starts the source again whenever that fails. Under `--once` it is
/// not started again, and the failure is the result.
pub(crate) async fn supervise(source: &dyn Source, intake: &Intake, mut task: Task) -> Result<()> {
    let context = intake.context();
    let (mut backoff, mut lived) = (Backoff::default(), Duration::ZERO);
    loop {
        let (events, started) = (context.metrics().events.get(), Instant::now());
        let Err(mut error) = on_probation(task, context.metrics(), lived).await else {
            return Ok(());
        };
        lived = started.elapsed();
        let _streams = context.hold_all_streams();
        if context.metrics().events.get() > events {
            backoff.reset();
        }
        task = loop {
            if intake.is_stopped() && error.is::<Unsettled>() {
                return Ok(());
            }
            if intake.is_stopped() || context.is_once() {
                return Err(error);
            }
            context.report(format_args!("{error:#}; starting it again"));
            context.metrics().retries.add(1);
            context.metrics().set_failing(true);
            tokio::select! {
                () = intake.stopped() => return Ok(()),
                () = tokio::time::sleep(backoff.next_delay()) => {}
            }
            match catching(source.start(intake.clone())).await {
                Ok(task) => break task,
                Err(again) => error = again,
            }
        };
    }
}

/// A source with nothing to read cannot show that it works again. It is believed to once it has
/// well outlived its last try, unless that was too long to have been a failed start.
async fn on_probation(task: Task, metrics: &Metrics, last_try: Duration) -> Result<()> {
    const LONGEST_START: Duration = Duration::from_secs(60);
    const MARGIN: Duration = Duration::from_secs(2);
    let mut task = std::pin::pin!(catching(task));
    let probation = MARGIN + if last_try < LONGEST_START { last_try * 2 } else { Duration::ZERO };
    if let Ok(result) = tokio::time::timeout(probation, &mut task).await {
        return result;
    }
    metrics.set_failing(false);
    task.await
}
