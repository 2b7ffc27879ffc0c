//! The source's state: a journal with the pointer and the schemas, and a file for each prepared
//! XA transaction.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use flumen_engine::Context;
use flumen_engine::storage::{Access, Journal, Storage};
use serde::{Deserialize, Serialize};

use crate::decoder::spool::Spool;
use crate::decoder::{Checkpoint, Prepared};
use crate::pointer::Pointer;
use crate::schema::Schemas;

const XA_TITLE: &[u8] = b"flumen xa 1\n";
const BLOCK: usize = 256 << 10;

#[derive(Deserialize, Serialize)]
struct Saved {
    at: Pointer,
    stream: Option<u64>,
    /// The table patterns, under which alone the counts of changes hold.
    tables: String,
    prepared: BTreeMap<String, XaFile>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
struct XaFile {
    id: u64,
    length: u64,
    checksum: u32,
}

pub struct Store {
    storage: Arc<dyn Storage>,
    folder: PathBuf,
    journal: Journal,
    tables: String,
    xa_files: BTreeMap<String, XaFile>,
    /// The latest safe checkpoint, if it is not saved.
    safe: Option<Box<Checkpoint>>,
    _lock: Box<dyn Send + Sync>,
}

impl Store {
    /// `tables` is the signature of the table patterns.
    pub fn open(context: &Context, tables: String) -> Result<(Self, Option<Checkpoint>, Schemas)> {
        let (storage, folder) = (context.storage().clone(), context.state_dir().to_owned());
        storage.create_dirs(&folder, Access::Private)?;
        let _lock = storage.lock(&folder)?;
        let path = folder.join("binlog.state");
        let journal = Journal::open(&storage, &path, "binlog")?;
        ensure!(
            !journal.is_damaged(),
            "{} is damaged, so rows could get the wrong columns; remove it to start afresh",
            path.display()
        );
        let (saved, schemas) = (journal.get::<Saved>("pointer")?, Schemas::load(&journal)?);
        let xa_files = saved.as_ref().map(|saved| saved.prepared.clone()).unwrap_or_default();
        let store = Self { storage, folder, journal, tables, xa_files, safe: None, _lock };
        store.remove_finished()?;
        let checkpoint = saved.map(|saved| store.checkpoint_of(saved)).transpose()?;
        Ok((store, checkpoint, schemas))
    }

    fn checkpoint_of(&self, mut saved: Saved) -> Result<Checkpoint> {
        if saved.tables != self.tables {
            (saved.stream, saved.at.sent) = (None, 0);
        }
        let prepared = saved.prepared.into_iter().map(|(xid, file)| {
            let events = self.read_xa(file).with_context(|| format!("XA transaction {xid}"))?;
            Ok((xid, Arc::new(Prepared { id: file.id, events })))
        });
        let prepared = Arc::new(prepared.collect::<Result<_>>()?);
        Ok(Checkpoint {
            pointer: saved.at,
            stream: saved.stream,
            prepared,
            ..Checkpoint::default()
        })
    }

    /// Takes the next checkpoint whose events are all safe.
    pub fn note(&mut self, mut checkpoint: Box<Checkpoint>) {
        if let Some(mut earlier) = self.safe.take() {
            earlier.schemas.append(checkpoint.schemas);
            checkpoint.schemas = earlier.schemas;
        }
        self.safe = Some(checkpoint);
    }

    pub fn is_behind(&self) -> bool {
        self.safe.is_some()
    }

    /// After an error, the store must not be used again.
    pub fn save(&mut self) -> Result<()> {
        let Some(safe) = self.safe.take() else { return Ok(()) };
        let Checkpoint { pointer, stream, schemas: mut changes, prepared } = *safe;
        let files = prepared.iter().map(|(xid, prepared)| {
            let known = self.xa_files.get(xid).filter(|file| file.id == prepared.id);
            Ok((xid.clone(), known.map_or_else(|| self.write_xa(prepared), |file| Ok(*file))?))
        });
        let prepared = files.collect::<Result<_>>()?;
        let saved = Saved { at: pointer, stream, tables: self.tables.clone(), prepared };
        changes.set("pointer", &saved);
        self.journal.commit(changes)?;
        if self.xa_files != saved.prepared {
            self.xa_files = saved.prepared;
            self.remove_finished()?;
        }
        Ok(())
    }

    fn xa_path(&self, id: u64) -> PathBuf {
        self.folder.join(format!("{id:016x}.xa"))
    }

    fn remove_finished(&self) -> Result<()> {
        let live: Vec<_> = self.xa_files.values().map(|file| self.xa_path(file.id)).collect();
        for path in self.storage.list(&self.folder)? {
            if path.extension().is_some_and(|extension| extension == "xa") && !live.contains(&path)
            {
                self.storage.remove(&path)?;
            }
        }
        Ok(())
    }

    fn write_xa(&self, prepared: &Prepared) -> Result<XaFile> {
        let file = self.storage.create(&self.xa_path(prepared.id), Access::Private)?;
        file.append(XA_TITLE)?;
        let (mut events, mut block) = (prepared.events.reader(), vec![0; BLOCK]);
        let mut checksum = crc32fast::Hasher::new();
        while let length @ 1.. = events.read(&mut block)? {
            checksum.update(&block[..length]);
            file.append(&block[..length])?;
        }
        file.sync()?;
        self.storage.sync_dir(&self.folder)?;
        Ok(XaFile { id: prepared.id, length: prepared.events.len(), checksum: checksum.finalize() })
    }

    fn read_xa(&self, saved: XaFile) -> Result<Spool> {
        let path = self.xa_path(saved.id);
        let (file, mut events) = (self.storage.open(&path)?, Spool::default());
        let (mut block, mut checksum) = (vec![0; BLOCK], crc32fast::Hasher::new());
        file.read_at(&mut block[..XA_TITLE.len()], 0)?;
        ensure!(block.starts_with(XA_TITLE), "{} is not of format version 1", path.display());
        while events.len() < saved.length {
            let part = &mut block[..(saved.length - events.len()).min(BLOCK as u64) as usize];
            file.read_at(part, XA_TITLE.len() as u64 + events.len())?;
            checksum.update(part);
            events.append(part, &self.folder)?;
        }
        ensure!(checksum.finalize() == saved.checksum, "{} is damaged", path.display());
        Ok(events)
    }
}
