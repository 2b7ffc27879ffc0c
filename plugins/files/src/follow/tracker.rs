//! All the files of one source: whose turn it is, which are open, and what is still to be saved.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use flumen_engine::metrics::UNREAD_BYTES;
use flumen_engine::{Batch, Context, Verdict, new_stream};

use super::Follower;
use super::content::{Content, Cursor};
use super::file::{Followed, Inspection, Step};
use super::listing::{FileId, Look};
use super::position_file::{Entry, PositionFiles};
use super::positions::{Position, Store};
use super::watch::Hints;
use super::writers::Writers;

/// After this many batches, a file that is still growing lets the others have their turn.
const TURN_BATCHES: u32 = 16;

/// From this many waiting files on, one sync of their file system beats a sync of each.
const MANY_FILES: usize = 200;

pub struct Tracker {
    pub follower: Arc<Follower>,
    pub context: Context,
    pub store: Store,
    pub files: HashMap<u64, Followed>,
    pub by_id: HashMap<FileId, u64>,
    pub open: HashSet<u64>,
    /// The streams whose stored position is out of date.
    pub unsaved: HashSet<u64>,
    /// Whether some of those must be durable before anything more is read.
    pub must_save: bool,
    pub needs_scan: bool,
    /// Contents that have lost their file, for the next scan to look for.
    pub orphans: Vec<u64>,
    /// The number of scans so far.
    pub scans: u64,
    /// What the last scan took to find out which files had changed.
    pub survey_time: Duration,
    /// Whether nothing has ever been read with these positions.
    pub is_first_start: bool,
    /// Whether something could not be read.
    pub has_failed: bool,
    /// Whether something has failed since the last scan began that the next will try again.
    pub is_failing: bool,
    pub writers: Writers,
    /// The follower's own state, which it never reads as a log.
    pub own_paths: Vec<PathBuf>,
    queue: VecDeque<u64>,
    turn_batches: u32,
    reported: HashSet<String>,
}

impl Tracker {
    pub fn load(follower: Arc<Follower>, context: Context) -> Result<Self> {
        let folder = follower.position_files.journal_folder(&context);
        let store = Store::open(&context, &folder)?;
        let (stored, is_first_start) = (store.positions()?, PositionFiles::is_first_start(&store)?);
        let replacement =
            follower.position_files.replacement(&context, &store, &follower.groups)?;
        let draft = |file: &PathBuf| [file.clone(), flumen_engine::storage::draft_of(file)];
        let mut tracker = Self {
            own_paths: follower.position_files.own.iter().flat_map(draft).chain([folder]).collect(),
            follower,
            context,
            store,
            files: HashMap::new(),
            by_id: HashMap::new(),
            open: HashSet::new(),
            unsaved: HashSet::new(),
            must_save: replacement.is_some(),
            needs_scan: true,
            orphans: Vec::new(),
            scans: 0,
            is_first_start,
            survey_time: Duration::ZERO,
            has_failed: false,
            is_failing: false,
            writers: Writers::default(),
            queue: VecDeque::new(),
            turn_batches: 0,
            reported: HashSet::new(),
        };
        match replacement {
            None => {
                stored.into_iter().for_each(|(stream, position)| tracker.insert(stream, position))
            }
            Some(positions) => {
                // New streams, so that no store skips what the user wants again.
                tracker.unsaved.extend(stored.iter().map(|(stream, _)| stream));
                for position in positions {
                    if position.id.is_some_and(|id| !tracker.by_id.contains_key(&id)) {
                        tracker.register(position);
                    }
                }
            }
        }
        Ok(tracker)
    }

    pub fn register(&mut self, position: Position) -> u64 {
        let stream = new_stream();
        self.insert(stream, position);
        self.unsaved.insert(stream);
        stream
    }

    fn insert(&mut self, stream: u64, position: Position) {
        self.by_id.extend(position.id.map(|id| (id, stream)));
        self.files.insert(stream, Followed::new(position, self.context.hold_stream(stream)));
    }

    pub fn forget(&mut self, stream: u64) -> Option<Followed> {
        let file = self.files.remove(&stream)?;
        file.position.id.and_then(|id| self.by_id.remove(&id));
        self.open.remove(&stream);
        self.unsaved.insert(stream);
        Some(file)
    }

    /// A file that is tracked. The caller changes nothing that is stored.
    pub fn file(&mut self, stream: u64) -> &mut Followed {
        self.files.get_mut(&stream).expect("a tracked stream")
    }

    /// The position of a file that is tracked, to be changed and saved.
    pub fn edit(&mut self, stream: u64) -> &mut Position {
        self.unsaved.insert(stream);
        &mut self.file(stream).position
    }

    pub fn enqueue(&mut self, stream: u64) {
        if !std::mem::replace(&mut self.file(stream).is_queued, true) {
            self.queue.push_back(stream);
        }
    }

    pub fn has_queued(&self) -> bool {
        !self.queue.is_empty()
    }

    /// Takes in the paths that may have changed. Anything but growth is left to a scan.
    pub fn take_hints(&mut self, hints: Hints) {
        self.needs_scan |= hints.needs_scan;
        for path in hints.paths {
            if self.is_own(&path) || !self.follower.groups.iter().any(|group| group.holds(&path)) {
                continue;
            }
            let known = path.metadata().ok().and_then(|metadata| {
                let stream = *self.by_id.get(&FileId::of(&metadata))?;
                let file = &self.files[&stream];
                let is_usual =
                    file.position.path == path && file.has_begun() && file.seen.is_some();
                is_usual.then(|| (stream, file.seen != Some(Look::of(&metadata))))
            });
            match known {
                Some((stream, true)) => self.refresh(stream),
                Some((_, false)) => {}
                None => self.needs_scan = true,
            }
        }
    }

    pub fn is_own(&self, path: &Path) -> bool {
        self.own_paths.iter().any(|own| own.file_name() == path.file_name() && own == path)
    }

    fn refresh(&mut self, stream: u64) {
        match self.inspect(stream) {
            Some(Inspection::Continued { .. }) => self.enqueue(stream),
            _ => self.leave_to_scan(stream),
        }
    }

    fn leave_to_scan(&mut self, stream: u64) {
        self.file(stream).seen = None;
        self.needs_scan = true;
    }

    /// What has become of a file, unless it cannot be read.
    pub fn inspect(&mut self, stream: u64) -> Option<Inspection> {
        let follower = self.follower.clone();
        let inspected =
            self.ensure_open(stream).and_then(|()| self.file(stream).inspect(&follower.framing));
        if let Ok(Inspection::Continued { has_longer_head }) = inspected {
            self.unsaved.insert(stream);
            self.must_save |= has_longer_head;
        }
        inspected.map_err(|error| self.fail(stream, &error)).ok()
    }

    /// The next events, and the cursor after them. Nothing is read while a save is due.
    pub fn next_batch(&mut self) -> Option<(Batch, (u64, Cursor))> {
        let follower = self.follower.clone();
        while let Some(&stream) = self.queue.front().filter(|_| !self.must_save) {
            if self.files.get(&stream).is_none_or(|file| file.seen.is_none()) || self.yields(stream)
            {
                self.end_turn(stream);
                continue;
            }
            let start = self.files[&stream].sent.offset;
            let ready = self.ensure_open(stream).map(|()| self.sync_input(stream));
            match ready.and_then(|()| self.file(stream).read(stream, &follower.framing)) {
                Ok(Step::Events(mut batch)) => {
                    self.turn_batches += 1;
                    let file = &self.files[&stream];
                    self.describe(&file.position, &mut batch);
                    let metrics = self.context.metrics();
                    let unread =
                        metrics.gauge(UNREAD_BYTES).saturating_sub(file.sent.offset - start);
                    metrics.set_gauge(UNREAD_BYTES, unread);
                    return Some((batch, (stream, file.sent)));
                }
                Ok(Step::CaughtUp) if self.files[&stream].is_packed() => _ = self.edit(stream),
                Ok(Step::CaughtUp) => {}
                Ok(Step::Replaced) => {
                    self.replace(stream);
                    self.needs_scan = true;
                }
                Err(error) => self.fail(stream, &error),
            }
            self.end_turn(stream);
        }
        None
    }

    /// Applications seldom sync their logs. If a power cut took bytes that we had sent, later lines
    /// would get their offsets, and be skipped as replays.
    fn sync_input(&mut self, stream: u64) {
        let file = &self.files[&stream];
        let (Some(content), Some(look)) = (&file.content, file.seen) else { return };
        let has_news = if content.is_packed() {
            file.position.seal.is_none()
        } else {
            file.unread_bytes() > 0
        };
        if !self.follower.syncs_input || !has_news || file.synced == look.size {
            return;
        }
        let is_for_all = self.queue.len() >= MANY_FILES;
        // A file system that cannot sync, such as a read-only one, is read all the same.
        _ = self.context.storage().sync_input(content.as_file(), is_for_all);
        for stream in self.queue.iter().take(if is_for_all { usize::MAX } else { 1 }) {
            if let Some(file) = self.files.get_mut(stream)
                && let Some(seen) = file.seen.filter(|seen| seen.device == look.device)
            {
                file.synced = seen.size;
            }
        }
    }

    /// Whether the file at the front has had its share and is still being written.
    fn yields(&mut self, stream: u64) -> bool {
        if self.turn_batches < TURN_BATCHES || self.queue.len() == 1 {
            return false;
        }
        self.turn_batches = 0;
        let file = &self.files[&stream];
        let is_growing =
            file.quiet().as_secs() < 1 && !file.position.is_rotated() && !file.is_packed();
        if is_growing {
            self.queue.push_back(stream);
        }
        is_growing
    }

    fn end_turn(&mut self, stream: u64) {
        self.queue.pop_front();
        self.turn_batches = 0;
        if let Some(file) = self.files.get_mut(&stream) {
            file.is_queued = self.queue.back() == Some(&stream);
        }
    }

    fn describe(&self, position: &Position, batch: &mut Batch) {
        let Follower { groups, path_header, name_header, offset_header, .. } = &*self.follower;
        let group = groups.iter().find(|group| group.name == position.group);
        for (name, value) in group.iter().flat_map(|group| &group.headers) {
            batch.set_header(name, value);
        }
        if let Some(header) = path_header {
            batch.set_header(header, &position.name.to_string_lossy());
        }
        if let Some(header) = name_header {
            batch.set_header(
                header,
                &position.name.file_name().unwrap_or_default().to_string_lossy(),
            );
        }
        if let Some((header, origin)) = offset_header.zip(batch.origin()) {
            let ends: Vec<u64> = batch.events().map(|event| event.offset()).collect();
            let mut starts = std::iter::once(origin.base).chain(ends);
            _ = batch.edit(|event| {
                event.set_header(
                    header,
                    itoa::Buffer::new().format(starts.next().unwrap_or_default()),
                );
                Verdict::Keep
            });
        }
    }

    /// Notes that the events of `stream` are safe up to `cursor`.
    pub fn settle(&mut self, stream: u64, cursor: Cursor) {
        if self.files.contains_key(&stream) {
            self.edit(stream).settle(cursor);
        }
    }

    /// Hands the unsaved positions to the store.
    pub fn stage(&mut self) {
        let files = &self.files;
        let position = |stream| (stream, files.get(&stream).map(|file| &file.position));
        self.store.stage_positions(self.unsaved.drain().map(position));
    }

    pub fn save(&mut self) -> Result<()> {
        self.stage();
        self.store.save()?;
        self.must_save = false;
        Ok(())
    }

    pub fn position_entries(&self) -> Vec<Entry> {
        let mut positions: Vec<_> = self.files.values().map(|file| &file.position).collect();
        positions.sort_by_key(|position| position.path.as_os_str());
        positions.into_iter().filter_map(Entry::of).collect()
    }

    pub fn ensure_open(&mut self, stream: u64) -> io::Result<()> {
        if self.files[&stream].content.is_some() {
            return Ok(());
        }
        // A deleted file can be read only through the descriptor that we hold.
        while self.open.len() >= self.follower.max_open_files {
            let closable = self
                .open
                .iter()
                .map(|stream| (*stream, &self.files[stream]))
                .filter(|(_, file)| !file.is_deleted);
            let least_needed = closable
                .min_by_key(|(_, file)| (!file.is_read, file.seen.map(|look| look.modified)));
            let Some((victim, _)) = least_needed else { break };
            let file = self.file(victim);
            file.is_deleted = file.content.as_ref().is_some_and(Content::is_deleted);
            if !file.is_deleted {
                self.close(victim);
            }
        }
        let follower = self.follower.clone();
        self.file(stream).open(&follower.framing)?;
        self.open.insert(stream);
        Ok(())
    }

    pub fn close(&mut self, stream: u64) {
        let file = self.file(stream);
        (file.content, file.is_deleted) = (None, false);
        self.open.remove(&stream);
    }

    /// Damage stays until the file changes. Anything else is tried again at the next scan.
    pub fn fail(&mut self, stream: u64, error: &io::Error) {
        self.close(stream);
        let file = self.file(stream);
        if error.kind() != ErrorKind::InvalidData {
            file.seen = None;
        }
        if error.kind() == ErrorKind::NotFound {
            self.needs_scan = true;
        } else {
            let problem = format!("cannot read {}: {error}", file.position.path.display());
            self.has_failed |= error.kind() != ErrorKind::Unsupported;
            self.is_failing |=
                !matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::InvalidData);
            self.report_once(problem);
        }
    }

    pub fn report_once(&mut self, problem: String) {
        const MOST_REMEMBERED: usize = 100_000;
        if !self.reported.contains(&problem) {
            self.context.report(&problem);
            if self.reported.len() >= MOST_REMEMBERED {
                self.reported.clear();
            }
            self.reported.insert(problem);
        }
    }
}
