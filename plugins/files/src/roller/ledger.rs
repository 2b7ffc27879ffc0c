//! A roller's durable state: the commit record, the renames that follow it, and recovery.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use flumen_engine::Context;
use flumen_engine::flow::Marks;
use flumen_engine::plugin::NewFile;
use flumen_engine::storage::{Access, Changes, File, Journal, Storage, Written, folder_of};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Rolling;
use super::naming::{Names, Numbers};
use super::retention::{Closed, Kept};

const KEY_PREFIX: &str = "open/";

/// An open file, as the journal has it.
#[derive(Serialize, Deserialize)]
pub struct Record {
    place: String,
    opened: i64,
    period_start: i64,
    /// Its hidden first path, which no other file can have.
    draft: String,
    /// The bytes that are committed.
    length: u64,
    /// Tells it from another file that has taken one of its names.
    id: u64,
    names: Option<Names>,
    /// Where it is now. Recovery finds that out by looking.
    #[serde(skip)]
    path: PathBuf,
}

/// What one commit says of one file.
pub struct Update {
    pub number: u64,
    pub length: u64,
    pub file: Option<Arc<dyn File>>,
    pub needs_sync: bool,
    pub closes: bool,
}

pub struct Ledger {
    rolling: Arc<Rolling>,
    output: Arc<dyn Storage>,
    context: Context,
    started: i64,
    journal: Journal,
    /// By the order in which they were opened.
    records: BTreeMap<u64, Record>,
    numbers: Numbers,
    kept: Kept,
    /// What went wrong after the last commit had stored its events. It fails the next.
    failure: Option<anyhow::Error>,
    _lock: Box<dyn Send + Sync>,
}

fn key(number: u64) -> String {
    format!("{KEY_PREFIX}{number:020}")
}

impl Record {
    pub fn new(place: &str, opened: i64, period_start: i64) -> Self {
        let draft = format!(
            "{}/.flumen-{:016x}",
            place.rsplit_once('/').unwrap_or_default().0,
            flumen_engine::new_stream()
        );
        Self {
            place: place.to_owned(),
            opened,
            period_start,
            path: draft.clone().into(),
            draft,
            length: 0,
            id: 0,
            names: None,
        }
    }
}

impl Ledger {
    /// Opens the sink's state, and closes the files that its last writer left open.
    pub fn recover(
        rolling: Arc<Rolling>,
        output: Arc<dyn Storage>,
        context: Context,
    ) -> Result<(Self, Marks)> {
        let state = context.storage();
        state.create_dirs(context.state_dir(), Access::Private)?;
        let _lock = state.lock(context.state_dir())?;
        let journal = Journal::open(state, &context.state_dir().join("files.state"), "roller")?;
        let marks = Marks::load(&journal, &context)?;
        let left_open: Vec<(String, Record)> = journal.entries(KEY_PREFIX)?;
        let (numbers, kept) = (Numbers::load(&journal)?, Kept::load(&journal, rolling.retention)?);
        let mut ledger = Self {
            rolling,
            output,
            started: context.clock().now(),
            context,
            journal,
            records: BTreeMap::new(),
            numbers,
            kept,
            failure: None,
            _lock,
        };

        let (mut changes, mut folders) = (Changes::default(), BTreeSet::new());
        for (number, mut record) in left_open {
            if ledger.find(&mut record)? {
                ledger.records.insert(number.parse()?, record);
            } else {
                changes.remove(key(number.parse()?));
                folders.insert(folder_of(record.draft.as_ref()).to_owned());
            }
        }
        let committed =
            ledger.records.values().map(|record| (record.path.as_path(), record.length));
        ledger.output.truncate_many(&Vec::from_iter(committed))?;
        folders.iter().try_for_each(|folder| ledger.output.sync_dir(folder))?;
        let found: Vec<_> = ledger.records.keys().map(|number| (*number, true)).collect();
        ledger.commit_and_rename(&found, changes)?;
        ledger.take_failure()?;
        Ok((ledger, marks))
    }

    /// Finds a recorded file. False if it is gone, or was removed since none of it was committed.
    fn find(&self, record: &mut Record) -> Result<bool> {
        let visible = record.names.iter().flat_map(|names| [&names.in_use, &names.closed]);
        for path in std::iter::once(&record.draft).chain(visible) {
            let Some(found) = self
                .output
                .stat(path.as_ref())?
                .filter(|found| *path == record.draft || found.id == record.id)
            else {
                continue;
            };
            // A damaged journal may have lost a later length, and a repeat is better than a loss.
            if self.journal.is_damaged() {
                record.length = found.length;
            }
            (record.path, record.id) = (path.into(), found.id);
            if record.length == 0 {
                self.output.remove(&record.path)?;
                return Ok(false);
            }
            return Ok(true);
        }
        Ok(false)
    }

    /// Records files that are about to be created.
    pub fn announce(&mut self, files: Vec<(u64, Record)>) -> Result<()> {
        let mut changes = Changes::default();
        files.iter().for_each(|(number, record)| changes.set(key(*number), record));
        self.records.extend(files);
        self.journal.commit(changes)
    }

    pub fn path(&self, number: u64) -> &Path {
        &self.records[&number].path
    }

    /// When a commit is needed even if nothing is written.
    pub fn next_expiry(&self) -> Option<i64> {
        if self.failure.is_some() { Some(0) } else { self.kept.next_expiry() }
    }

    pub fn take_failure(&mut self) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err)
    }

    /// Syncs the files, and commits their lengths with `marks`. `folders` have new subfolders.
    ///
    /// The ledger is not locked during the sync, so that writing can go on.
    pub fn commit(
        ledger: &Mutex<Self>,
        updates: Vec<Update>,
        mut folders: BTreeSet<PathBuf>,
        mut marks: Changes,
    ) -> Result<()> {
        let (mut written, mut moves) = (Vec::new(), Vec::new());
        let mut locked = ledger.lock();
        locked.take_failure()?;
        let output = locked.output.clone();
        for Update { number, length, file, needs_sync, closes } in updates {
            let record = locked.records.get_mut(&number).context("a file has no record")?;
            let is_new = record.names.is_none();
            let found = output.stat(&record.path)?.filter(|found| is_new || found.id == record.id);
            // Events in a file that is gone are not stored. Those of earlier commits were.
            ensure!(
                found.is_some() || !needs_sync,
                "{} was moved or removed while it was open",
                record.path.display()
            );
            let Some(found) = found else {
                locked.records.remove(&number);
                marks.remove(key(number));
                continue;
            };
            (record.length, record.id) = (length, found.id);
            folders.extend(is_new.then(|| folder_of(&record.path).to_owned()));
            written.extend(needs_sync.then(|| Written { path: record.path.clone(), file }));
            moves.push((number, closes));
        }
        drop(locked);
        output.sync_many(&written, &Vec::from_iter(folders))?;
        drop(written);
        ledger.lock().commit_and_rename(&moves, marks)
    }

    /// `files` are the numbers of synced files, each with whether it is to be closed.
    fn commit_and_rename(&mut self, files: &[(u64, bool)], mut changes: Changes) -> Result<()> {
        for (number, _) in files {
            if self.records[number].names.is_none() {
                self.choose_names(*number, &mut changes)?;
            }
            changes.set(key(*number), &self.records[number]);
        }
        self.journal.commit(changes)?;
        // The events are stored. To fail now would have those without marks written twice.
        self.failure = self.rename_all(files).err();
        Ok(())
    }

    fn rename_all(&mut self, files: &[(u64, bool)]) -> Result<()> {
        let (mut changes, mut folders) = (Changes::default(), BTreeSet::new());
        let now = self.context.clock().now();
        for &(number, closes) in files {
            self.rename(number, closes)?;
            if closes && let Some(Record { path, id, length, .. }) = self.records.remove(&number) {
                changes.remove(key(number));
                folders.insert(folder_of(&path).to_owned());
                self.kept.add(
                    Closed { path: path.to_string_lossy().into_owned(), id, length, time: now },
                    &mut changes,
                );
            }
        }
        self.output.sync_many(&[], &Vec::from_iter(folders))?;
        if let Err(error) = self.kept.expire(self.output.as_ref(), now, &mut changes) {
            self.context.report(format_args!("retention: {error:#}"));
        }
        self.journal.commit(changes)
    }

    fn choose_names(&mut self, number: u64, changes: &mut Changes) -> Result<()> {
        let record = self.records.get_mut(&number).context("a file has no record")?;
        let file = NewFile {
            sink_started: self.started,
            opened: record.opened,
            period_start: record.period_start,
            number: 0,
        };
        let mut names = self.numbers.choose(
            &self.rolling.naming,
            self.output.as_ref(),
            &record.place,
            file,
            changes,
        )?;
        if record.path != Path::new(&record.draft) {
            names.in_use = record.path.to_string_lossy().into_owned();
        }
        record.names = Some(names);
        changes.set(key(number), record);
        Ok(())
    }

    fn rename(&mut self, number: u64, closes: bool) -> Result<()> {
        loop {
            let record = self.records.get_mut(&number).context("a file has no record")?;
            let names = record.names.as_ref().context("a file has no name")?;
            let target = PathBuf::from(if closes { &names.closed } else { &names.in_use });
            if record.path == target {
                return Ok(());
            }
            // An in-use prefix may name a subfolder.
            if folder_of(&target) != folder_of(record.draft.as_ref()) {
                self.output.create_dirs(folder_of(&target), Access::Shared)?;
            }
            match self.output.rename(&record.path, &target) {
                Ok(()) => record.path = target,
                // Another sink that shares the folder was quicker.
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    let mut changes = Changes::default();
                    self.choose_names(number, &mut changes)?;
                    self.journal.commit(changes)?;
                }
                Err(error) => return Err(error.into()),
            }
        }
    }
}
