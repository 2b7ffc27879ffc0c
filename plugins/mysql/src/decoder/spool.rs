//! Events that wait for their transaction's outcome: in memory, and past a limit in a file.
//!
//! Each is its type (1 byte), the length of its body (4) and its body.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result};

use crate::binlog::Reader;
use crate::binlog::file::Part;

/// The most that stays in memory.
pub const MEMORY: u64 = 1 << 20;

#[derive(Debug, Default)]
pub struct Spool {
    /// A file with no name, and how much of it counts.
    spilled: Option<(File, u64)>,
    recent: Vec<u8>,
}

impl Spool {
    pub fn len(&self) -> u64 {
        self.spilled.as_ref().map_or(0, |(_, length)| *length) + self.recent.len() as u64
    }

    pub fn push(&mut self, kind: u8, body: &[u8], folder: &Path) -> Result<()> {
        self.recent.push(kind);
        self.recent.extend_from_slice(&(body.len() as u32).to_le_bytes());
        self.append(body, folder)
    }

    /// Adds bytes of events that are already in this form.
    pub fn append(&mut self, bytes: &[u8], folder: &Path) -> Result<()> {
        if (self.recent.len() + bytes.len()) as u64 <= MEMORY {
            self.recent.extend_from_slice(bytes);
            return Ok(());
        }
        self.spill(bytes, folder)
            .with_context(|| format!("cannot hold a transaction in {}", folder.display()))
    }

    fn spill(&mut self, bytes: &[u8], folder: &Path) -> io::Result<()> {
        let (file, length) = match &mut self.spilled {
            Some(spilled) => spilled,
            none => none.insert((tempfile::tempfile_in(folder)?, 0)),
        };
        for part in [&self.recent, bytes] {
            file.write_all_at(part, *length)?;
            *length += part.len() as u64;
        }
        self.recent.clear();
        Ok(())
    }

    pub fn truncate(&mut self, mut length: u64) {
        if let Some((_, spilled)) = &mut self.spilled {
            *spilled = length.min(*spilled);
            length -= *spilled;
        }
        self.recent.truncate(length as usize);
        self.spilled.take_if(|(_, spilled)| *spilled == 0);
    }

    /// All its bytes.
    pub fn reader(&self) -> Box<dyn Read + '_> {
        match &self.spilled {
            Some((file, length)) => Box::new(Part(file, 0..*length).chain(&self.recent[..])),
            None => Box::new(&self.recent[..]),
        }
    }

    pub fn each(&self, mut take: impl FnMut(u8, &[u8]) -> Result<()>) -> Result<()> {
        if self.spilled.is_none() {
            let mut events = Reader(&self.recent);
            while !events.is_empty() {
                take(events.byte()?, events.counted(4)?)?;
            }
            return Ok(());
        }
        let (mut reader, mut left) =
            (BufReader::with_capacity(256 << 10, self.reader()), self.len());
        let (mut head, mut body) = ([0; 5], Vec::new());
        while left > 0 {
            reader.read_exact(&mut head)?;
            let [kind, length @ ..] = head;
            body.resize(u32::from_le_bytes(length) as usize, 0);
            reader.read_exact(&mut body)?;
            left -= (head.len() + body.len()) as u64;
            take(kind, &body)?;
        }
        Ok(())
    }
}
