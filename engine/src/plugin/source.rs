use std::pin::Pin;

use super::{Intake, Kind};
use crate::lines::Multiline;
use crate::{Result, async_trait};

/// The work of a started source.
pub type Task = Pin<Box<dyn Future<Output = Result<()>> + Send>>;

/// Whether a source can get an event again after a crash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replay {
    /// No. Its receipts resolve once the channels have the events: synced, or queued in memory.
    Never,
    /// Yes, but with no stable offsets. Its receipts resolve once the events are safe.
    Unnumbered,
    /// Yes, and its batches carry an [`Origin`](crate::Origin), so that stores skip the repeats.
    /// Its receipts resolve once the events are safe.
    ByOffset,
}

/// Takes events in.
#[async_trait]
pub trait Source: Send + Sync {
    /// Binds ports or loads positions, and returns the task that sends batches to `intake`.
    ///
    /// An error from the first call stops the agent's start, so connecting to a server belongs in
    /// the task. When the task fails or panics, this is called again after a pause.
    ///
    /// Once [`Intake::stopped`] resolves, the task sends only what it alone holds, waits for its
    /// receipts, saves its position and ends. If it takes too long, it is dropped.
    async fn start(&self, intake: Intake) -> Result<Task>;

    /// Whether the source can get an event again.
    fn replay(&self) -> Replay {
        Replay::Never
    }

    /// Whether it would read a local file at this absolute path. Checking refuses a route that does
    /// so with its own output.
    fn would_read(&self, _path: &std::path::Path) -> bool {
        false
    }

    /// The headers that its settings give an event, for `flumen try`.
    fn sample_headers(&self) -> &[(String, String)] {
        &[]
    }

    /// How it joins lines into one event, for `flumen try`.
    fn multiline(&self) -> Option<Multiline> {
        None
    }

    /// Whether the task ends by itself under `--once`. Other sources are not started then.
    fn can_end(&self) -> bool {
        false
    }
}

impl Kind for dyn Source {
    const NAME: &str = "source";
}
