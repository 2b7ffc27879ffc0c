//! One binlog file, which may still be growing.

use std::borrow::Borrow;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, bail, ensure};

use super::events::Phase;
use super::folder::ENCRYPTED_MAGIC;
use super::frame::{Description, HEADER, Header, MAGIC, WRONG_CHECKSUM, first_event, kind};

const BLOCK: u64 = 256 << 10;
const FIRST: u64 = MAGIC.len() as u64;

/// The next stretch of a file, verified.
#[derive(Debug)]
pub enum Piece {
    Events(Vec<u8>),
    /// A compressed transaction that is larger than a block, and its body.
    Payload(Header, Part<File>),
}

/// A range of a file. Reading it does not move the file's own position, which threads may share.
#[derive(Debug)]
pub struct Part<F>(pub F, pub Range<u64>);

impl<F: Borrow<File>> Read for Part<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(file, range) = self;
        let wanted = (range.end - range.start).min(buffer.len() as u64) as usize;
        (*file).borrow().read_exact_at(&mut buffer[..wanted], range.start)?;
        range.start += wanted as u64;
        Ok(wanted)
    }
}

impl Part<File> {
    /// The body of the long event that this is, if its checksum is right.
    pub fn verified_body(self, description: Description) -> Result<Self> {
        let Self(file, Range { start, mut end }) = self;
        if description.has_checksums {
            end -= 4;
            verify(&file, start..end)?;
        }
        Ok(Self(file, start + HEADER as u64..end))
    }
}

/// Compares an event's header and body with the checksum after them, a block at a time.
fn verify(file: &File, content: Range<u64>) -> Result<()> {
    let mut sum = crc32fast::Hasher::new();
    for start in content.clone().step_by(BLOCK as usize) {
        sum.update(&read_at(file, start, BLOCK.min(content.end - start))?);
    }
    ensure!(read_at(file, content.end, 4)? == sum.finalize().to_le_bytes(), WRONG_CHECKSUM);
    Ok(())
}

/// Gives verified events, but none of a transaction whose end is not yet in the file: should the
/// server die before it writes that, the transaction never happened.
#[derive(Debug)]
pub struct LogFile {
    pub file: File,
    pub name: String,
    /// The format description event.
    pub first: Vec<u8>,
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
            description: Description::read_stored(first)?,
            first: first.to_vec(),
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

    /// Whether the file's last bytes are the event of a server that shut down in good order.
    pub fn ends_in_a_stop(&self) -> Result<bool> {
        let length = (HEADER + 4 * usize::from(self.description.has_checksums)) as u64;
        let last = read_at(&self.file, self.position + self.unread()? - length, length)?;
        let is_stop =
            matches!(first_event(&last), Ok(Some((header, _))) if header.kind == kind::STOP);
        Ok(is_stop && self.description.verified_body(&last).is_ok())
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
    pub fn read(&mut self) -> Result<Option<Piece>> {
        let length = self.position + self.unread()?;
        // Verifying a little again saves reading the block after it twice.
        if self.whole == self.position && self.scanned - self.position < BLOCK / 2 {
            self.seek(self.position);
        }
        let mut scanned = None;
        while self.whole == self.position {
            let start = self.scanned;
            let found = self.scan_on(length);
            let Some(mut found) =
                found.with_context(|| format!("{}:{}", self.name, self.scanned))?
            else {
                return Ok(None);
            };
            if start == self.position && self.whole > start {
                if let Piece::Events(events) = &mut found {
                    events.truncate((self.whole - start) as usize);
                }
                scanned = Some(found);
            }
        }
        let piece =
            if scanned.is_some() { scanned } else { self.piece_at(self.position, self.whole)? };
        let piece =
            piece.with_context(|| format!("{} has changed while it was read", self.name))?;
        self.position += match &piece {
            Piece::Events(events) => events.len(),
            Piece::Payload(header, _) => header.length,
        } as u64;
        Ok(Some(piece))
    }

    /// About a block of the whole events between two positions.
    fn piece_at(&self, start: u64, end: u64) -> Result<Option<Piece>> {
        let mut block = read_at(&self.file, start, end.saturating_sub(start).min(BLOCK))?;
        let Some(header) = Header::read(&block)? else { return Ok(None) };
        if header.length > block.len() {
            let after = start + header.length as u64;
            // Else a damaged length would pass for an event that is still being written.
            ensure!([0, after as u32].contains(&header.end), "the event's header is damaged");
            if after > end {
                return Ok(None);
            } else if header.kind == kind::TRANSACTION_PAYLOAD {
                let body =
                    start + HEADER as u64..after - 4 * u64::from(self.description.has_checksums);
                return Ok(Some(Piece::Payload(header, Part(self.file.try_clone()?, body))));
            }
            block = read_at(&self.file, start, after - start)?;
        }
        let mut length = 0;
        while let Ok(Some((header, _))) = first_event(&block[length..]) {
            length += header.length;
        }
        block.truncate(length);
        Ok(Some(Piece::Events(block)))
    }

    /// Verifies the next piece. Damage is an error only once all before it is given.
    fn scan_on(&mut self, end: u64) -> Result<Option<Piece>> {
        let piece = self.piece_at(self.scanned, end)?;
        let result = match &piece {
            Some(Piece::Events(events)) => self.scan(events),
            Some(Piece::Payload(header, body)) => self.scan_payload(header, body.1.end),
            None => Ok(()),
        };
        if self.whole == self.position { result.map(|()| piece) } else { Ok(piece) }
    }

    fn scan_payload(&mut self, header: &Header, body_end: u64) -> Result<()> {
        if self.description.has_checksums {
            verify(&self.file, self.scanned..body_end)?;
        }
        self.scanned += header.length as u64;
        (self.whole, self.phase, self.has_ended) = (self.scanned, Phase::Between, false);
        Ok(())
    }

    fn scan(&mut self, mut events: &[u8]) -> Result<()> {
        while let Some((header, event)) = first_event(events)? {
            events = &events[event.len()..];
            match header.kind {
                kind::FORMAT_DESCRIPTION => self.description = Description::read_stored(event)?,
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
