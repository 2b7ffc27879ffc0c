//! Reading a folder's logs as pieces.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use anyhow::{Context as _, Result, bail, ensure};
use flumen_engine::metrics::UNREAD_BYTES;
use flumen_engine::{BatchBuilder, Context};
use serde::{Deserialize, Serialize};

use super::piece::Piece;
use super::{FLAG_AT, Head};
use crate::binlog::folder::{self, name_after, split_name};
use crate::binlog::frame::MAGIC;

const PIECE_BYTES: u64 = 256 << 10;

/// How far the logs have been read.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Place {
    log: Log,
    /// MariaDB clears a log's in-use flag only after it has begun the next.
    before: Option<Log>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
struct Log {
    name: String,
    id: u32,
    offset: u64,
    is_closed: bool,
}

pub struct Logs {
    folder: PathBuf,
    context: Context,
    pub place: Place,
    /// It stays open, so that its end can be read after a purge.
    file: Option<File>,
    synced: u64,
    later_bytes: u64,
    buffer: Vec<u8>,
}

impl Place {
    pub fn at_head_of(name: String) -> Self {
        Self { log: Log { name, ..Log::default() }, before: None }
    }
}

impl Log {
    fn piece<'a>(&'a self, bytes: &'a [u8]) -> Piece<'a> {
        let Self { name: file, id, offset, is_closed } = self;
        Piece { file, id: *id, offset: *offset, bytes, follows: None, closes: *is_closed }
    }
}

impl Logs {
    pub fn new(folder: PathBuf, place: Place, context: Context) -> Self {
        Self { folder, context, place, file: None, synced: 0, later_bytes: 0, buffer: Vec::new() }
    }

    /// Adds what comes next to `batch`, which stays empty if there is nothing yet.
    pub fn read(&mut self, batch: &mut BatchBuilder) -> Result<()> {
        loop {
            let path = self.folder.join(&self.place.log.name);
            let next =
                name_after(&self.place.log.name).context("a log's name must end in its number")?;
            // A log that has a successor has all its bytes, so this is asked first.
            let has_next = self.folder.join(&next).exists();
            self.close_earlier(batch)?;
            self.read_piece(batch).with_context(|| path.display().to_string())?;
            if !batch.is_empty() {
                return Ok(());
            }
            if !has_next {
                return self.check_for_gap(&next);
            }
            ensure!(self.place.log.offset > 0, "{} is too short for a log", path.display());
            let log = std::mem::replace(&mut self.place.log, Log { name: next, ..Log::default() });
            (self.place.before, self.file, self.synced) = (Some(log), None, 0);
        }
    }

    fn close_earlier(&mut self, batch: &mut BatchBuilder) -> Result<()> {
        if let Some(log) = self.place.before.as_mut().filter(|log| !log.is_closed)
            && let Ok(file) = File::open(self.folder.join(&log.name))
            && head_of(&file)?.is_some_and(|head| head.id() == log.id && !head.is_in_use())
        {
            log.is_closed = true;
            log.piece(&[]).push_to(batch);
        }
        Ok(())
    }

    fn read_piece(&mut self, batch: &mut BatchBuilder) -> Result<()> {
        let path = self.folder.join(&self.place.log.name);
        let file = match &self.file {
            Some(file) => file,
            None => match File::open(&path) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
                Err(_) if self.place.log.is_closed => return Ok(()),
                Err(_) => bail!("it was purged before all of it was read"),
                Ok(file) => {
                    let sizes = self
                        .later()?
                        .into_iter()
                        .flat_map(|name| fs::metadata(self.folder.join(name)));
                    self.later_bytes = sizes.map(|metadata| metadata.len()).sum();
                    self.file.insert(file)
                }
            },
        };
        // Likewise, a log whose flag is cleared has its last length.
        let (head, metadata) = (head_of(file)?, file.metadata()?);
        let (Place { log, before }, length) = (&mut self.place, metadata.len());
        let is_same = (log.offset == 0 || head.is_some_and(|head| head.id() == log.id))
            && fs::metadata(&path).ok().is_none_or(|named| named.ino() == metadata.ino());
        ensure!(is_same, "it is not the log that was being read; were the logs reset?");
        let Some(head) = head else { return Ok(()) };
        let unread = length.saturating_sub(log.offset);
        self.context.metrics().set_gauge(UNREAD_BYTES, unread + self.later_bytes);
        if length == log.offset && (log.is_closed || head.is_in_use()) {
            return Ok(());
        }
        ensure!(!log.is_closed, "it has changed since it was closed");
        // Crash recovery cuts off a torn transaction, and closes the log.
        ensure!(length >= log.offset || !head.is_in_use(), "it has lost bytes that were sent");
        if self.synced < length {
            self.context.storage().sync_input(file, false)?;
            self.synced = length;
        }
        let offset = log.offset.min(length);
        self.buffer.resize(unread.min(PIECE_BYTES) as usize, 0);
        file.read_exact_at(&mut self.buffer, offset)?;
        (log.id, log.offset) = (head.id(), offset + self.buffer.len() as u64);
        log.is_closed = log.offset == length && !head.is_in_use();
        let follows = before.as_ref().filter(|_| offset == 0).map(|before| before.offset);
        Piece { offset, follows, ..log.piece(&self.buffer) }.push_to(batch);
        Ok(())
    }

    fn later(&self) -> Result<Vec<String>> {
        let own = split_name(&self.place.log.name);
        let mut names = folder::list(&self.folder, own.map(|(base, _)| base))?;
        names.retain(|name| split_name(name) > own);
        Ok(names)
    }

    /// Checks that the log `next` is still to come.
    fn check_for_gap(&self, next: &str) -> Result<()> {
        let path = self.folder.join(&self.place.log.name);
        let is_there = path.exists();
        if is_there && !self.place.log.is_closed {
            return Ok(());
        }
        match self.later()?.first() {
            Some(later) if later != next && !self.folder.join(next).exists() => {
                bail!("{next} was purged before it was read; the next log is {later}")
            }
            None if !is_there => bail!("{} is gone; were the logs reset?", path.display()),
            _ => Ok(()),
        }
    }
}

fn head_of(file: &File) -> Result<Option<Head>> {
    let mut head = [0; FLAG_AT + 1];
    match file.read_exact_at(&mut head, 0) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(None),
        read => read?,
    }
    ensure!(head.starts_with(MAGIC), "it is no binlog, or an encrypted one");
    Ok(Some(Head(head)))
}
