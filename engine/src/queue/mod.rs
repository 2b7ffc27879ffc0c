//! A durable queue of batches: the file channel, the dead letters and a memory channel's leftovers.
//!
//! The queue is a folder of segments, each a run of checksummed records, and a journal that holds
//! the read cursor, the marks, and the position up to which those marks are complete.
//! `docs/formats.md` has the layout. These hold at all times:
//!
//! - A put is settled, and can be taken, only after it is synced.
//! - Only the newest segment has unsynced bytes, and no segment is appended to after a restart.
//! - Each segment is a stream of its own, so cutting a torn tail never gives an offset a new meaning.
//! - A segment is removed only after a cursor and marks that lie beyond it are durable.

mod appender;
mod inspect;
mod reader;
mod recovery;
mod segment;
mod writer;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, mpsc, oneshot};

pub(crate) use inspect::{Contents, Finding};
use reader::Reader;
use segment::Segment;
use writer::Writer;

use crate::flow::{Limits, Parcel, Receipt, Room, Ticket};
use crate::plugin::Buffer;
use crate::{Batch, Context, async_trait, blocking};

const JOURNAL_FILE: &str = "queue.state";
const JOURNAL_KIND: &str = "queue";
const CURSOR_KEY: &str = "cursor";
const WRITTEN_KEY: &str = "written";

/// The sizes of a [`Queue`].
#[derive(Clone, Copy, Debug)]
pub struct QueueLimits {
    /// The most events that may wait.
    pub events: u64,
    /// The most bytes that they may take.
    pub bytes: u64,
    /// The size at which a segment is closed.
    pub segment_bytes: u64,
    /// The free space below which nothing more is admitted. `None` is 5% of the disk, up to 500 MiB.
    pub free_bytes: Option<u64>,
}

impl Default for QueueLimits {
    fn default() -> Self {
        Self { events: u64::MAX, bytes: u64::MAX, segment_bytes: 64 << 20, free_bytes: None }
    }
}

/// A place between two records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Position {
    /// The number of the segment's first event, which names it.
    segment: u64,
    offset: u64,
    /// The number of events that the queue has ever held before this place.
    events: u64,
}

/// What the writer and the reader share.
struct Shared {
    context: Context,
    folder: PathBuf,
    room: Room,
    /// Each segment's length is its synced length.
    segments: Mutex<BTreeMap<u64, Segment>>,
    synced: Notify,
}

enum Message {
    Put(Parcel),
    Taken(Receipt, Position),
    Close(oneshot::Sender<Result<()>>),
}

/// A durable [`Buffer`] in one folder, which it locks. It skips what its sources replay, and is in
/// turn an origin for its sinks.
pub struct Queue {
    shared: Arc<Shared>,
    reader: Mutex<Reader>,
    writer: mpsc::UnboundedSender<Message>,
}

impl Queue {
    /// Opens or creates the queue in `folder`, and repairs what a crash has left.
    pub fn open(context: &Context, folder: &Path, limits: QueueLimits) -> Result<Self> {
        /// Enough to keep a disk busy while one sync runs.
        const UNSYNCED_BYTES: u64 = 16 << 20;
        Self::open_in_room(
            context,
            folder,
            limits,
            Room::new(Limits {
                events: limits.events,
                memory: UNSYNCED_BYTES,
                bytes: limits.bytes,
            }),
        )
    }

    /// Like [`open`](Self::open), for a queue whose events count towards another channel's room.
    pub fn open_in_room(
        context: &Context,
        folder: &Path,
        limits: QueueLimits,
        room: Room,
    ) -> Result<Self> {
        let mut recovered = blocking(|| recovery::recover(context, folder))?;
        let shared = Arc::new(Shared {
            context: context.clone(),
            folder: folder.to_owned(),
            room,
            segments: Mutex::new(std::mem::take(&mut recovered.segments)),
            synced: Notify::new(),
        });
        let (writer, messages) = mpsc::unbounded_channel();
        let reader = Mutex::new(Reader::new(recovered.cursor));
        tokio::spawn(Writer::new(shared.clone(), recovered, limits).run(messages));
        Ok(Self { shared, reader, writer })
    }

    /// Whether the queue in `folder` has any segment, which a drained and closed queue has not.
    pub fn has_segments(context: &Context, folder: &Path) -> Result<bool> {
        Ok(!segment::list(context.storage().as_ref(), folder)?.is_empty())
    }

    /// Waits for room and puts `batch`. The receipt resolves once it is synced.
    pub async fn append(&self, batch: Batch) -> Receipt {
        let room = self.shared.room.reserve(&batch).await;
        let (ticket, receipt) = Ticket::new();
        self.put(Parcel { batch, ticket, room });
        receipt
    }

    /// The next parcels, or none if all that is synced has been taken.
    pub fn try_take(&self) -> Result<Vec<Parcel>> {
        self.reader.lock().read(&self.shared, |receipt, position| {
            _ = self.writer.send(Message::Taken(receipt, position))
        })
    }
}

#[async_trait]
impl Buffer for Queue {
    fn room(&self) -> &Room {
        &self.shared.room
    }

    fn put(&self, parcel: Parcel) {
        _ = self.writer.send(Message::Put(parcel));
    }

    async fn take(&self) -> Result<Vec<Parcel>> {
        loop {
            let synced = self.shared.synced.notified();
            let parcels = self.try_take()?;
            if !parcels.is_empty() {
                return Ok(parcels);
            }
            synced.await;
        }
    }

    async fn close(&self, undelivered: Vec<Parcel>) -> Result<()> {
        drop(undelivered);
        let (sender, closed) = oneshot::channel();
        _ = self.writer.send(Message::Close(sender));
        closed.await.unwrap_or(Ok(()))
    }
}

#[cfg(test)]
mod tests;
