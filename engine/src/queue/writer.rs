//! The task that appends to a queue, syncs it, and gives back the space of what was delivered.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until};

use super::appender::Appender;
use super::recovery::Recovered;
use super::segment::{START, Segment};
use super::{CURSOR_KEY, Message, Position, QueueLimits, Shared, WRITTEN_KEY};
use crate::blocking;
use crate::flow::{Marks, Parcel, Progress};
use crate::storage::{Changes, Journal};
use crate::task::{Backoff, finished};

/// This bounds both the work of recovery and what a sink without marks gets again after a crash.
const CHECKPOINT_EVERY: Duration = Duration::from_millis(200);

/// Less than this is not written beside a running sync, but left to the next.
const WORTH_A_WRITE: usize = 1 << 20;
/// Small records are gathered into pieces of about this size.
const PIECE_BYTES: usize = 256 << 10;

/// The segment that is being appended to.
struct Active {
    /// Its length is the synced length.
    segment: Segment,
    file: Option<Arc<Appender>>,
}

/// What a finished sync has achieved.
struct Synced {
    parcels: usize,
    position: Position,
    /// The failure of the checkpoint, which leaves the sync itself good.
    checkpoint: Result<()>,
}

pub struct Writer {
    shared: Arc<Shared>,
    limits: QueueLimits,
    /// The lock on the folder goes with the journal, since a sync may outlive the task.
    journal: Arc<Mutex<(Journal, Box<dyn Send + Sync>)>>,
    /// The marks of all that was put, synced or not.
    admitted: Marks,
    /// The marks as of `synced`.
    marks: Marks,
    active: Option<Active>,
    /// Parcels that are not yet synced, oldest first. The first `appended` of them are with the file.
    parcels: VecDeque<Parcel>,
    appended: usize,
    written: Position,
    synced: Position,
    taken: Progress<Position>,
    cursor: Position,
    sync: Option<JoinHandle<Result<Synced>>>,
    checkpoint_due: Option<Instant>,
    /// Set after a failed write or sync: when to cut the segment back and write its parcels again.
    repair_due: Option<Instant>,
    backoff: Backoff,
}

impl Writer {
    pub fn new(shared: Arc<Shared>, recovered: Recovered, limits: QueueLimits) -> Self {
        let writer = Self {
            shared,
            limits,
            journal: Arc::new(Mutex::new((recovered.journal, recovered.lock))),
            admitted: recovered.marks.clone(),
            marks: recovered.marks,
            active: None,
            parcels: VecDeque::new(),
            appended: 0,
            written: recovered.written,
            synced: recovered.written,
            taken: Progress::default(),
            cursor: recovered.cursor,
            sync: None,
            checkpoint_due: Some(Instant::now() + CHECKPOINT_EVERY),
            repair_due: None,
            backoff: Backoff::default(),
        };
        writer.publish_backlog();
        writer
    }

    pub async fn run(mut self, mut messages: mpsc::UnboundedReceiver<Message>) {
        let mut inbox = Vec::new();
        let reply = 'running: loop {
            self.work();
            let alarm = self
                .checkpoint_due
                .into_iter()
                .chain(self.repair_due)
                .min()
                .filter(|_| self.sync.is_none());
            tokio::select! {
                count = messages.recv_many(&mut inbox, 1024) => {
                    if count == 0 {
                        return;
                    }
                    for message in inbox.drain(..) {
                        match message {
                            Message::Put(parcel) => self.admit(parcel),
                            Message::Taken(receipt, position) => self.taken.push(receipt, position),
                            Message::Close(reply) => break 'running reply,
                        }
                    }
                }
                synced = finished(&mut self.sync) => self.finish_sync(synced),
                Ok(position) = self.taken.next() => self.advance_cursor(position),
                () = sleep_until(alarm.unwrap_or_else(Instant::now)), if alarm.is_some() => {}
            }
        };
        let closed = self.close().await;
        // The lock must be free by the time the closer goes on.
        drop(self);
        _ = reply.send(closed);
    }

    fn admit(&mut self, mut parcel: Parcel) {
        self.admitted.skip_stored(&mut parcel.batch);
        // Even an emptied parcel waits its turn: what it repeats may not be synced yet.
        self.parcels.push_back(parcel);
    }

    fn advance_cursor(&mut self, position: Position) {
        self.cursor = position;
        while let Some(Ok(position)) = tokio::task::unconstrained(self.taken.next()).now_or_never()
        {
            self.cursor = position;
        }
        self.want_checkpoint();
        self.publish_backlog();
    }

    fn want_checkpoint(&mut self) {
        self.checkpoint_due.get_or_insert_with(|| Instant::now() + CHECKPOINT_EVERY);
    }

    fn work(&mut self) {
        let due = |time: Option<Instant>| time.is_some_and(|time| time <= Instant::now());
        if self.sync.is_none() && due(self.repair_due) {
            match blocking(|| self.cut_back()) {
                Ok(()) => self.repair_due = None,
                Err(error) => self.fail(&error),
            }
        }
        if self.repair_due.is_none()
            && self.appended < self.parcels.len()
            && let Err(error) = self.append()
        {
            self.fail(&error);
        }
        if self.sync.is_none() && (self.appended > 0 || due(self.checkpoint_due)) {
            self.start_sync(due(self.checkpoint_due));
        }
    }

    fn fail(&mut self, error: &anyhow::Error) {
        self.shared
            .context
            .report(format_args!("{error:#}; senders wait until it can write again"));
        self.shared.room.set_paused(true);
        self.appended = 0;
        self.repair_due = Some(Instant::now() + self.backoff.next_delay());
    }

    /// After a failed sync the page cache cannot be trusted, so all unsynced bytes are written anew.
    fn cut_back(&mut self) -> Result<()> {
        let storage = self.shared.context.storage();
        match &self.active {
            Some(Active { segment, .. }) if segment.length > START => {
                storage.truncate(&segment.path, segment.length)?
            }
            Some(Active { segment, .. }) => {
                storage.remove(&segment.path)?;
                storage.sync_dir(&self.shared.folder)?;
            }
            None => {}
        }
        self.active = None;
        self.written = self.synced;
        self.want_checkpoint();
        Ok(())
    }

    fn append(&mut self) -> Result<()> {
        if self.active.is_some() && self.written.offset >= self.limits.segment_bytes.max(START + 1)
        {
            if self.appended > 0 {
                return Ok(());
            }
            self.active = None;
        }
        self.append_waiting()?;
        match self.active.as_ref().and_then(|active| active.file.as_ref()) {
            Some(file) if self.sync.is_some() && file.waiting_bytes() >= WORTH_A_WRITE => {
                blocking(|| file.write())
            }
            _ => Ok(()),
        }
    }

    fn append_waiting(&mut self) -> Result<()> {
        let storage = self.shared.context.storage();
        let mut piece = Vec::new();
        for parcel in self.parcels.range(self.appended..) {
            self.appended += 1;
            if parcel.batch.is_empty() {
                continue;
            }
            let Active { segment, file } = self.active.get_or_insert_with(|| {
                let segment =
                    Segment::new(&self.shared.context, &self.shared.folder, self.written.events);
                self.written = segment.start();
                Active { segment, file: None }
            });
            let file = match file {
                Some(file) => file,
                None => file.insert(Appender::new(blocking(|| segment.create(storage.as_ref()))?)),
            };
            let before = piece.len();
            let bodies = segment.encode(&parcel.batch, self.written, segment.length, &mut piece);
            self.written.offset +=
                (piece.len() - before + bodies.as_ref().map_or(0, |bodies| bodies.len())) as u64;
            self.written.events += parcel.batch.len() as u64;
            if bodies.is_some() || piece.len() >= PIECE_BYTES {
                file.push(std::mem::take(&mut piece).into());
                file.push(bodies.unwrap_or_default());
            }
            if self.written.offset >= self.limits.segment_bytes {
                break;
            }
        }
        if let Some(Active { file: Some(file), .. }) = &self.active {
            file.push(piece.into());
        }
        Ok(())
    }

    fn start_sync(&mut self, with_checkpoint: bool) {
        let (parcels, position) =
            (self.appended, if self.appended > 0 { self.written } else { self.synced });
        let active = self.active.as_ref().filter(|_| position != self.synced);
        let (file, is_new) = (
            active.and_then(|active| active.file.clone()),
            active.is_some_and(|active| active.segment.length == START),
        );
        let checkpoint = with_checkpoint.then(|| self.checkpoint());
        let (shared, journal, free_bytes) =
            (self.shared.clone(), self.journal.clone(), self.limits.free_bytes);
        self.sync = Some(tokio::task::spawn_blocking(move || {
            let storage = shared.context.storage();
            let mut synced = file.map_or(Ok(()), |file| file.sync());
            if is_new {
                synced = synced.and_then(|()| Ok(storage.sync_dir(&shared.folder)?));
            }
            // It is about earlier syncs, and its marks would be lost if it were left out.
            let checkpoint = checkpoint.map_or(Ok(()), |checkpoint| {
                checkpoint.save(&shared, &mut journal.lock().0, free_bytes)
            });
            synced.map(|()| Synced { parcels, position, checkpoint })
        }));
    }

    fn checkpoint(&mut self) -> Checkpoint {
        self.checkpoint_due = None;
        let active = self.active.as_ref().map(|active| active.segment.first_event);
        let delivered = |segment: &&Segment| {
            Some(segment.first_event) != active
                && (segment.first_event, segment.length)
                    <= (self.cursor.segment, self.cursor.offset)
        };
        let segments = self.shared.segments.lock();
        let finished = segments
            .values()
            .take_while(delivered)
            .map(|segment| (segment.first_event, segment.path.clone()))
            .collect();
        self.admitted.changes();
        let mut changes = self.marks.changes();
        changes.set(CURSOR_KEY, &self.cursor);
        changes.set(WRITTEN_KEY, &self.synced);
        Checkpoint { changes, finished }
    }

    fn finish_sync(&mut self, synced: Result<Synced>) {
        let Synced { parcels, position, checkpoint } = match synced {
            Ok(synced) => synced,
            Err(error) => return self.fail(&error),
        };
        if position != self.synced
            && let Some(active) = &mut self.active
        {
            active.segment.length = position.offset;
            self.shared.segments.lock().insert(position.segment, active.segment.clone());
            self.synced = position;
            self.backoff.reset();
            self.want_checkpoint();
        }
        self.publish_backlog();
        self.shared.synced.notify_waiters();
        self.appended = self.appended.saturating_sub(parcels);
        for parcel in self.parcels.drain(..parcels) {
            self.marks.cover(&parcel.batch);
            parcel.ticket.settle();
        }
        if self.repair_due.is_some() {
            self.shared.room.set_paused(true);
        }
        if let Err(error) = checkpoint {
            self.shared.context.report(format_args!("{error:#}"));
            self.want_checkpoint();
        }
    }

    fn publish_backlog(&self) {
        let segments = self.shared.segments.lock();
        let unread = |segment: &Segment| {
            segment.length.saturating_sub(self.cursor.max(segment.start()).offset)
        };
        let bytes = segments.range(self.cursor.segment..).map(|(_, segment)| unread(segment)).sum();
        let events = if bytes == 0 {
            0
        } else {
            self.synced.events.saturating_sub(self.cursor.events).max(1)
        };
        self.shared.room.set_stored(events, bytes);
    }

    async fn close(&mut self) -> Result<()> {
        self.advance_cursor(self.cursor);
        self.repair_due = self.repair_due.map(|_| Instant::now());
        loop {
            self.work();
            if self.sync.is_none() {
                break;
            }
            let synced = finished(&mut self.sync).await;
            self.finish_sync(synced);
        }
        if self.repair_due.is_some() {
            blocking(|| self.cut_back())?;
        }
        anyhow::ensure!(
            self.parcels.iter().all(|parcel| parcel.ticket.is_awaited()),
            "cannot write to {}",
            self.shared.folder.display()
        );
        self.active = None;
        let checkpoint = self.checkpoint();
        blocking(|| checkpoint.save(&self.shared, &mut self.journal.lock().0, Some(0)))
    }
}

struct Checkpoint {
    changes: Changes,
    /// The segments that the new cursor leaves behind.
    finished: Vec<(u64, PathBuf)>,
}

impl Checkpoint {
    /// It fails while the disk is short of space, so that it is tried again until that has passed.
    fn save(self, shared: &Shared, journal: &mut Journal, free_bytes: Option<u64>) -> Result<()> {
        let storage = shared.context.storage();
        journal.commit(self.changes)?;
        for (first_event, path) in self.finished {
            storage.remove(&path)?;
            shared.segments.lock().remove(&first_event);
        }
        let space = storage.space(&shared.folder)?;
        let wanted = free_bytes.unwrap_or((space.total / 20).min(500 << 20));
        shared.room.set_paused(space.free < wanted);
        anyhow::ensure!(
            space.free >= wanted,
            "the disk of {} has under {wanted} bytes free; senders wait until the backlog is delivered",
            shared.folder.display()
        );
        Ok(())
    }
}
