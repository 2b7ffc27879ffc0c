use std::pin::Pin;
use std::time::Duration;

use bytes::Bytes;

use super::Kind;
use crate::{Batch, Context, Event, Refusals, Result, async_trait};

/// Sends events out.
#[async_trait]
pub trait Sink: Send + Sync {
    /// Makes a writer: at the start, and again after every failure of the last one.
    ///
    /// An error from the first call stops the agent's start, so connecting to a server belongs in
    /// [`Writer::write`].
    async fn open(&self, context: Context) -> Result<Box<dyn Writer>>;

    /// The absolute path of a local file such as it writes, if it writes any.
    fn sample_path(&self) -> Option<std::path::PathBuf> {
        None
    }

    /// Where `event` would go, such as a path or `topic orders`, for `flumen try` to show. It must
    /// touch nothing.
    fn destination(&self, _event: Event<'_>) -> Option<String> {
        None
    }

    /// Whether its writers commit [`Marks`](crate::flow::Marks) with the data, and so skip replays.
    fn keeps_marks(&self) -> bool {
        false
    }
}

/// The wait for earlier writes to be stored. It runs as a task of its own, beside further writes.
pub type Commit = Pin<Box<dyn Future<Output = Result<Outcome>> + Send>>;

/// An open sink. The engine takes, retries, backs off, counts and stops.
///
/// After an error or a panic the writer is dropped, and all that was written since its last
/// finished commit goes back to the channel, to be written again in the same order.
#[async_trait]
pub trait Writer: Send {
    /// Writes the events. They count as stored when a later [`commit`](Self::commit) has finished.
    async fn write(&mut self, batches: Vec<Batch>) -> Result<Outcome>;

    /// Starts to make all earlier writes safe. One commit runs at a time. The default is for a
    /// writer whose events are safe when `write` returns.
    fn commit(&mut self) -> Commit {
        Box::pin(async { Ok(Outcome::stored()) })
    }

    /// The most events that one `write` may be given.
    fn batch_limit(&self) -> usize {
        usize::MAX
    }

    /// How long a small write may wait for others before it is committed.
    fn commit_delay(&self) -> Duration {
        Duration::ZERO
    }

    /// Whether a commit has so much to do already that it should come before any further write.
    fn is_full(&self) -> bool {
        false
    }

    /// A time on the agent's clock at which to call `commit` even if nothing was written.
    fn alarm(&self) -> Option<i64> {
        None
    }

    /// Called at a clean stop, after the last commit.
    async fn close(&mut self) -> Result<()> {
        Ok(())
    }
}

/// What became of written events. Those that it does not name are stored.
#[derive(Debug, Default)]
#[must_use]
pub struct Outcome {
    /// Events that the receiver will never take, as parts of the batches that were written. A writer that keeps marks must name them in the
    /// outcome of `write`, so that they are dead letters before a mark covers them.
    pub refused: Refusals,
    /// Events to write again after a pause. A writer that keeps marks fails instead.
    pub retry: Vec<Batch>,
}

impl Outcome {
    /// Every event was stored.
    pub fn stored() -> Self {
        Self::default()
    }

    /// For the commit of a writer that sends events again by itself, and still has some. It counts
    /// as a retry: the commit is repeated after a pause, and nothing is written twice.
    pub fn not_yet() -> Self {
        Self { retry: vec![Batch::default()], ..Self::default() }
    }
}

/// Turns events into the bytes of a file. A file must be valid after any call, since a crash
/// leaves no chance to end it.
pub trait Serializer: Send + Sync {
    /// Appends the events to `out`. After an error they are tried one by one, and those that fail
    /// become dead letters.
    fn serialize(&self, batch: &Batch, out: &mut Vec<u8>) -> Result<()>;

    /// Appends what every file begins with.
    fn begin_file(&self, _out: &mut Vec<u8>) {}

    /// The bytes that `serialize` would append, if they can be had without a copy.
    fn borrow(&self, _batch: &Batch) -> Option<Bytes> {
        None
    }
}

impl Kind for dyn Sink {
    const NAME: &str = "sink";
}

impl Kind for dyn Serializer {
    const NAME: &str = "serializer";
}
