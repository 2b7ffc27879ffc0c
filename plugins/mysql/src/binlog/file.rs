//! One binlog file, which may still be growing.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;

use super::events::Phase;
use super::folder::ENCRYPTED_MAGIC;
use super::frame::{Description, HEADER, Header, MAGIC, first_event, kind};

const BLOCK: u64 = 256 << 10;
const FIRST: u64 = MAGIC.len() as u64;

/// Gives verified events, but none of a transaction whose end is not yet in the file: should the
/// server die before it writes that, the transaction never happened.
#[derive(Debug)]
pub struct LogFile {
    pub file: File,
    pub name: String,
    /// The format description event.
    pub first: Bytes,
    /// Whether the last event said that the server has closed the file.
    pub has_ended: bool,
    description: Description,
    /// Up to here events are given.
    position: u64,
    /// Up to here transactions are whole.
    whole: u64,
    /// Up to here events are verified.
    scanned: u64,
    phase: Phase,
}

impl LogFile {
    /// The file from its first event on, or `None` while that is not all there.
    pub fn open(file: File, name: &str) -> Result<Option<Self>> {
        Self::read_head(file, name).with_context(|| name.to_owned())
    }

    fn read_head(file: File, name: &str) -> Result<Option<Self>> {
        let head = read_at(&file, 0, file.metadata()?.len().min(4096))?;
        let Some((magic, events)) = head.split_first_chunk() else { return Ok(None) };
        ensure!(magic != ENCRYPTED_MAGIC, ENCRYPTED);
        ensure!(magic == MAGIC, "it is not a binlog file");
        let Some((_, first)) = first_event(events)? else {
            ensure!(Header::read(events)?.is_none_or(|it| it.length < 4000), "its head is damaged");
            return Ok(None);
        };
        Ok(Some(Self {
            description: Description::read(first)?,
            first: Bytes::copy_from_slice(first),
            file,
            name: name.to_owned(),
            has_ended: false,
            position: FIRST,
            whole: FIRST,
            scanned: FIRST,
            phase: Phase::Between,
        }))
    }

    /// Whether the server began the file as it started, and not by a rotation.
    pub fn follows_a_start(&self) -> bool {
        self.first.get(HEADER + 52..HEADER + 56).is_some_and(|created| created != [0; 4])
    }

    pub fn is_past_its_head(&self) -> bool {
        self.position > FIRST
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    /// How many bytes lie after the events that were given.
    pub fn unread(&self) -> Result<u64> {
        self.file.metadata()?.len().checked_sub(self.position).with_context(|| {
            format!("{} has been cut short of position {}", self.name, self.position)
        })
    }

    /// Goes to a place between two transactions.
    pub fn seek(&mut self, position: u64) {
        (self.position, self.whole, self.scanned) = (position, position, position);
        self.phase = Phase::Between;
    }

    /// The next events, or `None` if there are none for now.
    pub fn read(&mut self) -> Result<Option<Bytes>> {
        let length = self.position + self.unread()?;
        let mut events = Vec::new();
        // Verifying a little again saves reading the block after it twice.
        if self.whole == self.position && self.scanned - self.position < BLOCK / 2 {
            self.seek(self.position);
        }
        while self.whole == self.position {
            let start = self.scanned;
            let found = self.events_at(start, length).and_then(|found| {
                // What precedes the damage is given first.
                self.scan(&found)
                    .or_else(|error| (self.whole > self.position).then_some(()).ok_or(error))?;
                Ok(found)
            });
            let found = found.with_context(|| format!("{}:{}", self.name, self.scanned))?;
            if found.is_empty() {
                return Ok(None);
            }
            if start == self.position && self.whole > start {
                events = found;
                events.truncate((self.whole - start) as usize);
            }
        }
        if events.is_empty() {
            events = self.events_at(self.position, self.whole)?;
            ensure!(!events.is_empty(), "{} has changed while it was read", self.name);
        }
        self.position += events.len() as u64;
        Ok(Some(events.into()))
    }

    /// About a block of the whole events between two positions.
    fn events_at(&self, start: u64, end: u64) -> Result<Vec<u8>> {
        let mut block = read_at(&self.file, start, end.saturating_sub(start).min(BLOCK))?;
        let Some(header) = Header::read(&block)? else { return Ok(Vec::new()) };
        if header.length > block.len() {
            let after = start + header.length as u64;
            // Else a damaged length would pass for an event that is still being written.
            ensure!([0, after as u32].contains(&header.end), "the event's header is damaged");
            return if after > end {
                Ok(Vec::new())
            } else {
                read_at(&self.file, start, after - start)
            };
        }
        let mut length = 0;
        while let Ok(Some((header, _))) = first_event(&block[length..]) {
            length += header.length;
        }
        block.truncate(length);
        Ok(block)
    }

    fn scan(&mut self, mut events: &[u8]) -> Result<()> {
        while let Some((header, event)) = first_event(events)? {
            events = &events[event.len()..];
            match header.kind {
                kind::FORMAT_DESCRIPTION => self.description = Description::read(event)?,
                kind::MARIADB_START_ENCRYPTION => bail!(ENCRYPTED),
                other => {
                    self.phase = self.phase.after(other, self.description.verified_body(event)?)?;
                }
            }
            self.has_ended = matches!(header.kind, kind::ROTATE | kind::STOP);
            self.scanned += event.len() as u64;
            if self.phase == Phase::Between {
                self.whole = self.scanned;
            }
        }
        Ok(())
    }
}

const ENCRYPTED: &str = "the log is encrypted, so it can be read only from its server, with `url`";

fn read_at(file: &File, start: u64, length: u64) -> Result<Vec<u8>> {
    let mut bytes = vec![0; length as usize];
    file.read_exact_at(&mut bytes, start)?;
    Ok(bytes)
}
