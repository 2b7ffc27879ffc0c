//! The roller as a sink's writer: it puts events in files, and closes files when they are due.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use flumen_engine::flow::Marks;
use flumen_engine::plugin::{Commit, Outcome, Writer};
use flumen_engine::storage::{Access, Storage};
use flumen_engine::time::Clock;
use flumen_engine::{Batch, Context, Refusals, Result, async_trait, blocking};
use parking_lot::Mutex;

use super::Rolling;
use super::file::{Fill, OpenFile};
use super::ledger::{Ledger, Record, Update};
use super::sorting::{Bucket, sort};

/// Beyond this many files that still take events, the longest idle are closed to bound memory.
const MOST_FILES: usize = 20_000;
/// With this many files waiting to be closed, writing waits too, so that no commit takes long.
const MOST_CLOSING: usize = 512;
/// Output that is to be compressed is gathered up to this size, or until the commit.
const FRAME_BYTES: usize = 1 << 20;

/// A [`Writer`] that keeps marks, and so writes each event once.
pub struct Roller {
    rolling: Arc<Rolling>,
    output: Arc<dyn Storage>,
    clock: Clock,
    ledger: Arc<Mutex<Ledger>>,
    marks: Marks,
    /// Every file whose last commit has not begun, by the order in which they were opened.
    files: BTreeMap<u64, OpenFile>,
    opened: u64,
    /// The file that takes each bucket's events. Any other is to be closed.
    current: HashMap<Bucket, u64>,
    /// The files that the next commit is about.
    changed: BTreeSet<u64>,
    unwritten: BTreeSet<u64>,
    unwritten_bytes: usize,
    /// The files that were given a handle, oldest first.
    handles: VecDeque<u64>,
    /// Folders that have new subfolders.
    unsynced_folders: BTreeSet<PathBuf>,
    /// No file is due before this.
    next_due: i64,
    next_expiry: Arc<AtomicI64>,
    scratch: Vec<u8>,
}

impl Roller {
    /// A roller that writes to `output`, once it has recovered what the last one left open there.
    /// Its journal is in the state folder of `context`.
    pub fn open(rolling: Arc<Rolling>, output: Arc<dyn Storage>, context: Context) -> Result<Self> {
        let clock = context.clock().clone();
        let (ledger, marks) = blocking(|| {
            output.create_dirs(rolling.naming.place.fixed_folder().as_ref(), Access::Shared)?;
            Ledger::recover(rolling.clone(), output.clone(), context)
        })?;
        Ok(Self {
            next_expiry: Arc::new(ledger.next_expiry().unwrap_or(i64::MAX).into()),
            ledger: Arc::new(Mutex::new(ledger)),
            rolling,
            output,
            clock,
            marks,
            files: BTreeMap::new(),
            opened: 0,
            current: HashMap::new(),
            changed: BTreeSet::new(),
            unwritten: BTreeSet::new(),
            unwritten_bytes: 0,
            handles: VecDeque::new(),
            unsynced_folders: BTreeSet::new(),
            next_due: i64::MAX,
            scratch: Vec::new(),
        })
    }

    /// Spreads `batch` over as many of the bucket's files as the limits call for.
    fn place(
        &mut self,
        bucket: &Bucket,
        batch: &Batch,
        now: i64,
        refused: &mut Refusals,
    ) -> Result<()> {
        let limits = self.rolling.limits;
        let (mut start, mut most) = (0, usize::MAX);
        while start < batch.len() {
            let current = self.current.get(bucket).map(|number| &self.files[number]);
            // A clock that was set back would keep the file open for that much longer.
            if current.is_some_and(|file| now < file.opened) {
                self.retire(bucket);
                continue;
            }
            let fill = current.map_or(Fill::default(), |file| file.fill);
            let count = fill.admits(&limits, batch, start).min(most);
            let part =
                if count == batch.len() { batch } else { &batch.slice(start..start + count) };
            let (bytes, unfit) = self.serialize(part);
            if bytes.len() as u64 > fill.bytes_left(&limits) && (count > 1 || fill.events > 0) {
                most =
                    (count as u64 * fill.bytes_left(&limits) / bytes.len() as u64).max(1) as usize;
                if count == 1 {
                    self.retire(bucket);
                    most = usize::MAX;
                }
                continue;
            }
            (start, most) = (start + count, usize::MAX);
            if let Some(reason) =
                if bytes.is_empty() { None } else { self.add(bucket, part, bytes, now)? }
            {
                refused.push(part.clone(), reason);
            } else {
                refused.append(unfit);
            }
        }
        Ok(())
    }

    fn serialize(&self, batch: &Batch) -> (Bytes, Refusals) {
        let (serializer, mut refused) = (&self.rolling.serializer, Refusals::none());
        if let Some(bytes) = serializer.borrow(batch) {
            return (bytes, refused);
        }
        let mut out = Vec::new();
        if serializer.serialize(batch, &mut out).is_err() {
            out.clear();
            for event in (0..batch.len()).map(|index| batch.slice(index..index + 1)) {
                let length = out.len();
                if let Err(error) = serializer.serialize(&event, &mut out) {
                    out.truncate(length);
                    refused.push(event, format!("{error:#}"));
                }
            }
        }
        (out.into(), refused)
    }

    /// Adds `bytes`, the form of `batch`, to the bucket's file. If headers have made a folder's name
    /// that can never be used, the result says why.
    fn add(
        &mut self,
        bucket: &Bucket,
        batch: &Batch,
        bytes: Bytes,
        now: i64,
    ) -> Result<Option<String>> {
        let limits = self.rolling.limits;
        let number = match self.current.get(bucket) {
            Some(number) => *number,
            None => {
                match self.output.make_dirs(
                    Path::new(bucket.place.rsplit_once('/').unwrap_or_default().0),
                    Access::Shared,
                ) {
                    Ok(parents) => self.unsynced_folders.extend(parents),
                    Err(error)
                        if self.rolling.naming.place.varies()
                            && matches!(
                                error.kind(),
                                ErrorKind::AlreadyExists
                                    | ErrorKind::NotADirectory
                                    | ErrorKind::InvalidFilename
                            ) =>
                    {
                        return Ok(Some(error.to_string()));
                    }
                    Err(error) => return Err(error.into()),
                }
                self.open_file(bucket, now)
            }
        };
        let file = self.files.get_mut(&number).expect("every current file is known");
        file.fill.events += batch.len() as u64;
        file.fill.bytes += bytes.len() as u64;
        file.fill.body_bytes += if limits.body_bytes > 0 { batch.body_bytes() as u64 } else { 0 };
        file.last_event = now;
        self.unwritten_bytes += bytes.len();
        file.unwritten.push(bytes);
        self.unwritten.insert(number);
        self.changed.insert(number);
        self.next_due = self.next_due.min(file.due(&limits).unwrap_or(i64::MAX));
        if file.fill.is_full(&limits) {
            self.retire(bucket);
        }
        Ok(None)
    }

    fn open_file(&mut self, bucket: &Bucket, now: i64) -> u64 {
        let most = Some(self.rolling.limits.files)
            .filter(|most| (1..MOST_FILES).contains(most))
            .unwrap_or(MOST_FILES);
        if self.current.len() >= most {
            let mut by_idleness: Vec<_> = self
                .current
                .values()
                .map(|number| (self.files[number].last_event, *number))
                .collect();
            let (_, &mut newest_to_close, _) = by_idleness.select_nth_unstable(most / 8);
            self.retire_if(|number, file| (file.last_event, number) <= newest_to_close);
        }
        let (mut file, mut start) = (OpenFile::new(bucket.clone(), now), Vec::new());
        self.rolling.serializer.begin_file(&mut start);
        file.fill.bytes = start.len() as u64;
        file.unwritten.push(start.into());
        self.opened += 1;
        self.files.insert(self.opened, file);
        self.current.insert(bucket.clone(), self.opened);
        self.opened
    }

    /// Leaves the bucket's file for the next commit to close.
    fn retire(&mut self, bucket: &Bucket) {
        self.changed.extend(self.current.remove(bucket));
    }

    fn retire_if(&mut self, mut is_done: impl FnMut(u64, &OpenFile) -> bool) {
        self.changed.extend(
            self.current
                .extract_if(|_, number| is_done(*number, &self.files[number]))
                .map(|(_, number)| number),
        );
    }

    fn retire_due(&mut self, now: i64) {
        if self.next_due <= now {
            let limits = self.rolling.limits;
            self.retire_if(|_, file| file.due(&limits).is_some_and(|due| due <= now));
            self.next_due = self
                .current
                .values()
                .filter_map(|number| self.files[number].due(&limits))
                .min()
                .unwrap_or(i64::MAX);
        }
    }

    /// Writes all that waits. New files are recorded together, in one commit of the journal.
    fn flush(&mut self) -> Result<()> {
        let new = self
            .unwritten
            .iter()
            .map(|number| (*number, &self.files[number]))
            .filter(|(_, file)| file.length == 0);
        let record = |file: &OpenFile| {
            Record::new(
                &file.bucket.place,
                file.opened,
                file.bucket.period.as_ref().map_or(file.opened, |period| period.start),
            )
        };
        let new: Vec<_> = new.map(|(number, file)| (number, record(file))).collect();
        if !new.is_empty() {
            self.ledger.lock().announce(new)?;
        }
        self.unwritten_bytes = 0;
        let has_handle = |file: &OpenFile| file.handle.is_some();
        self.handles.retain(|number| self.files.get(number).is_some_and(has_handle));
        for number in std::mem::take(&mut self.unwritten) {
            let file = &self.files[&number];
            // A file that is open in HDFS has room for a whole block set aside.
            let stays_open = self.current.get(&file.bucket) == Some(&number);
            if file.handle.is_none() {
                self.make_room_for_handle();
                self.handles.extend(stays_open.then_some(number));
            }
            let file = self.files.get_mut(&number).expect("every unwritten file is known");
            let handle = match file.handle.take() {
                Some(handle) => handle,
                None if file.length == 0 => {
                    self.output.create(self.ledger.lock().path(number), Access::Shared)?
                }
                None => self.output.open(self.ledger.lock().path(number))?,
            };
            file.write(handle.as_ref(), self.rolling.codec.as_deref(), &mut self.scratch)?;
            file.handle = stays_open.then_some(handle);
        }
        self.scratch.clear();
        self.scratch.shrink_to(2 * FRAME_BYTES);
        Ok(())
    }

    /// A running commit may hold as many handles again, so each gets half of the cap.
    fn most_handles(&self) -> usize {
        (self.rolling.max_open_files / 2).max(1)
    }

    /// Whether each write would have to reopen files, so that it pays to gather all until the commit.
    fn is_scattered(&self) -> bool {
        self.unwritten.len() > self.most_handles()
    }

    fn make_room_for_handle(&mut self) {
        if self.handles.len() >= self.most_handles()
            && let Some(oldest) =
                self.handles.pop_front().and_then(|number| self.files.get_mut(&number))
        {
            oldest.handle = None;
        }
    }

    /// The blocking work of a commit of all that has been written.
    fn prepare_commit(&mut self) -> Result<impl FnOnce() -> Result<()> + use<>> {
        if !self.unwritten.is_empty() {
            blocking(|| self.flush())?;
        }
        let mut updates = Vec::new();
        for number in std::mem::take(&mut self.changed) {
            let file = self.files.get_mut(&number).expect("every changed file is known");
            let closes = self.current.get(&file.bucket) != Some(&number);
            updates.push(Update {
                number,
                length: file.length,
                file: file.handle.clone(),
                needs_sync: std::mem::take(&mut file.needs_sync),
                closes,
            });
            if closes {
                self.files.remove(&number);
            }
        }
        let (ledger, next_expiry) = (self.ledger.clone(), self.next_expiry.clone());
        let (folders, marks) = (std::mem::take(&mut self.unsynced_folders), self.marks.changes());
        Ok(move || {
            Ledger::commit(&ledger, updates, folders, marks)?;
            next_expiry.store(ledger.lock().next_expiry().unwrap_or(i64::MAX), Ordering::Relaxed);
            Ok(())
        })
    }
}

#[async_trait]
impl Writer for Roller {
    async fn write(&mut self, batches: Vec<Batch>) -> Result<Outcome> {
        let now = self.clock.now();
        self.retire_due(now);
        blocking(|| {
            let mut outcome = Outcome::stored();
            for mut batch in batches {
                self.marks.skip_stored(&mut batch);
                if !batch.is_empty() {
                    for (bucket, part) in sort(batch, &self.rolling.naming) {
                        self.place(&bucket, &part, now, &mut outcome.refused)?;
                    }
                }
            }
            let is_ripe = self.rolling.codec.is_none() || self.unwritten_bytes >= FRAME_BYTES;
            if is_ripe && !self.is_scattered() {
                self.flush()?;
            }
            Ok(outcome)
        })
    }

    fn commit(&mut self) -> Commit {
        self.retire_due(self.clock.now());
        let work = self.prepare_commit();
        Box::pin(
            async move { tokio::task::spawn_blocking(work?).await?.map(|()| Outcome::stored()) },
        )
    }

    fn commit_delay(&self) -> Duration {
        self.rolling.commit_delay
    }

    fn is_full(&self) -> bool {
        self.files.len() - self.current.len() >= MOST_CLOSING
    }

    fn alarm(&self) -> Option<i64> {
        Some(self.next_due.min(self.next_expiry.load(Ordering::Relaxed)))
            .filter(|time| *time < i64::MAX)
    }

    async fn close(&mut self) -> Result<()> {
        self.retire_if(|_, _| true);
        _ = self.commit().await?;
        self.ledger.lock().take_failure()
    }
}
