//! A small durable map, changed in atomic commits.
//!
//! The file is text. Its first line is `flumen <kind> <version>`. Each further line is one commit:
//! a CRC-32 in hex, a space, and a JSON object of the keys that changed, `null` for a removed one.
//! A commit is synced before the next begins, so only the last line can be torn. When dead lines
//! outweigh live ones, the file is replaced by one that holds only the present entries.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::{File, Storage, folder_of};

const VERSION: u32 = 1;
const SLACK_BYTES: u64 = 256 << 10;

/// A map from strings to JSON values that survives a crash as of its last commit.
#[derive(Debug)]
pub struct Journal {
    storage: Arc<dyn Storage>,
    path: PathBuf,
    kind: &'static str,
    entries: BTreeMap<String, Box<RawValue>>,
    live_bytes: u64,
    /// The length of the file's whole lines, or 0 if the next commit must write a new file.
    length: u64,
    /// `None` while the file may end in a torn line.
    file: Option<Arc<dyn File>>,
    /// Changes whose commit failed. They go out with the next.
    unsaved: Changes,
    damaged: bool,
}

/// Changes to a [`Journal`] that are to be committed together.
#[derive(Debug, Default)]
pub struct Changes(BTreeMap<String, Option<Box<RawValue>>>);

impl Changes {
    /// Sets `key`. It panics if `value` has no JSON form, such as a path that is not UTF-8.
    pub fn set(&mut self, key: impl Into<String>, value: &impl Serialize) {
        self.0.insert(
            key.into(),
            Some(serde_json::value::to_raw_value(value).expect("state must have a JSON form")),
        );
    }

    /// Removes `key`.
    pub fn remove(&mut self, key: impl Into<String>) {
        self.0.insert(key.into(), None);
    }

    /// Adds `later`, whose keys win.
    pub fn append(&mut self, mut later: Self) {
        if self.0.len() < later.0.len() {
            self.0.append(&mut later.0);
        } else {
            self.0.extend(later.0);
        }
    }

    /// Each key with its value as JSON, or with none if it is removed.
    pub fn iter(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_deref().map(RawValue::get)))
    }

    /// Whether nothing changes.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Journal {
    /// Opens the journal at `path` for its one owner. The first commit creates the file.
    pub fn open(storage: &Arc<dyn Storage>, path: &Path, kind: &'static str) -> Result<Self> {
        let mut journal = Self::read(storage, path, kind)?;
        if journal.length > 0 {
            // A killed owner may have left its last commit unsynced, and we are about to act on it.
            journal.reopen()?;
            storage.sync_dir(folder_of(path))?;
        }
        if journal.damaged {
            tracing::error!("{} is damaged; some events may be delivered again", path.display());
            journal.length = 0;
        }
        Ok(journal)
    }

    /// Reads the journal without touching it, so that its owner may be running.
    pub(crate) fn read(
        storage: &Arc<dyn Storage>,
        path: &Path,
        kind: &'static str,
    ) -> Result<Self> {
        let mut journal = Self {
            storage: storage.clone(),
            path: path.to_owned(),
            kind,
            entries: BTreeMap::new(),
            live_bytes: 0,
            length: 0,
            file: None,
            unsaved: Changes::default(),
            damaged: false,
        };
        let Some(content) = storage.read(path)? else { return Ok(journal) };
        let mut lines = content.split_inclusive(|byte| *byte == b'\n');
        let title = String::from_utf8_lossy(lines.next().unwrap_or_default());
        match title
            .strip_prefix(&format!("flumen {kind} "))
            .and_then(|version| version.trim().parse::<u32>().ok())
        {
            Some(VERSION) => {}
            Some(version) => bail!(
                "{} has format version {version}; this flumen reads version {VERSION}",
                path.display()
            ),
            None => bail!(
                "{} is not a flumen {kind} file; move it away to start afresh",
                path.display()
            ),
        }
        let mut read = title.len() as u64;
        journal.length = read;
        for line in lines {
            let after_a_bad_line = journal.length < read;
            read += line.len() as u64;
            if let Some(changes) = parse_commit(line) {
                journal.apply(&changes);
                journal.damaged |= after_a_bad_line;
                journal.length = read;
            }
        }
        Ok(journal)
    }

    /// Whether a commit in the middle was unreadable, so that entries may be older than they should.
    pub fn is_damaged(&self) -> bool {
        self.damaged
    }

    /// The value of `key`.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.entries.get(key).map(|value| self.parse(key, value)).transpose()
    }

    /// A random name that lasts as long as the journal, for its owner to go by on a server.
    pub fn id(&mut self) -> Result<String> {
        if let Some(id) = self.get("id")? {
            return Ok(id);
        }
        let (id, mut changes) = (format!("{:016x}", crate::new_stream()), Changes::default());
        changes.set("id", &id);
        self.commit(changes)?;
        Ok(id)
    }

    /// The entries whose keys start with `prefix`, in the order of their keys and without it.
    pub fn entries<T: DeserializeOwned>(&self, prefix: &str) -> Result<Vec<(String, T)>> {
        let later = self.entries.range(prefix.to_owned()..);
        let matching =
            later.map_while(|(key, value)| Some((key, key.strip_prefix(prefix)?, value)));
        matching.map(|(key, rest, value)| Ok((rest.to_owned(), self.parse(key, value)?))).collect()
    }

    /// Makes `changes` durable, all or none. After an error they go out with the next commit.
    pub fn commit(&mut self, changes: Changes) -> Result<()> {
        self.apply(&changes);
        self.unsaved.append(changes);
        if self.unsaved.is_empty() {
            return Ok(());
        }
        let bloated = self.length > 2 * self.live_bytes + SLACK_BYTES;
        // A full disk may have room for one more line though not for a second file.
        if self.length == 0 || bloated {
            match self.rewrite() {
                Err(_) if self.length > 0 => self.append()?,
                other => other?,
            }
        } else {
            self.append()?;
        }
        self.unsaved.0.clear();
        Ok(())
    }

    fn parse<T: DeserializeOwned>(&self, key: &str, value: &RawValue) -> Result<T> {
        serde_json::from_str(value.get())
            .with_context(|| format!("{}: unreadable entry {key}", self.path.display()))
    }

    fn apply(&mut self, changes: &Changes) {
        for (key, value) in &changes.0 {
            let size = |value: &RawValue| (key.len() + value.get().len() + 4) as u64;
            let old = match value {
                Some(value) => self.entries.insert(key.clone(), value.clone()),
                None => self.entries.remove(key),
            };
            self.live_bytes += value.as_deref().map_or(0, size);
            self.live_bytes -= old.as_deref().map_or(0, size);
        }
    }

    fn append(&mut self) -> Result<()> {
        let line = commit_line(&self.unsaved.0)?;
        if self.file.is_none() {
            self.reopen()?;
        }
        let file = self.file.take().context("the journal is not open")?;
        file.append(line.as_bytes())?;
        file.sync()?;
        self.length += line.len() as u64;
        self.file = Some(file);
        Ok(())
    }

    fn reopen(&mut self) -> Result<()> {
        self.storage.truncate(&self.path, self.length)?;
        self.file = Some(self.storage.open(&self.path)?);
        Ok(())
    }

    fn rewrite(&mut self) -> Result<()> {
        let mut text = format!("flumen {} {VERSION}\n", self.kind);
        // Short lines keep what one damaged byte can take small.
        let mut entries = self.entries.iter().peekable();
        while entries.peek().is_some() {
            text += &commit_line(&entries.by_ref().take(16).collect::<BTreeMap<_, _>>())?;
        }
        let old = self.storage.stat(&self.path)?;
        if let Err(error) = self.storage.write_atomically(&self.path, text.as_bytes()) {
            if self.storage.stat(&self.path).ok() != Some(old) {
                self.length = 0;
            }
            return Err(error.into());
        }
        self.length = text.len() as u64;
        self.file = None;
        self.file = Some(self.storage.open(&self.path)?);
        Ok(())
    }
}

fn commit_line(changes: &impl Serialize) -> Result<String> {
    let json = serde_json::to_string(changes)?;
    Ok(format!("{:08x} {json}\n", crc32fast::hash(json.as_bytes())))
}

fn parse_commit(line: &[u8]) -> Option<Changes> {
    let (checksum, json) = std::str::from_utf8(line).ok()?.strip_suffix('\n')?.split_once(' ')?;
    (u32::from_str_radix(checksum, 16).ok()? == crc32fast::hash(json.as_bytes())).then_some(())?;
    serde_json::from_str(json).ok().map(Changes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testkit::LossyDisk;

    fn open(disk: &LossyDisk) -> Result<Journal> {
        Journal::open(&disk.boot(), Path::new("/state/journal"), "test")
    }

    fn commit(journal: &mut Journal, number: u32) -> Result<()> {
        let mut changes = Changes::default();
        changes.set("first", &number);
        changes.set("padding", &"x".repeat(40_000));
        changes.set("second", &number);
        journal.commit(changes)
    }

    #[test]
    fn a_power_cut_leaves_the_last_commit_or_the_one_under_way() {
        for seed in 0..30 {
            let disk = LossyDisk::new(seed);
            let mut confirmed = 0;
            for life in 0..6 {
                let mut journal = open(&disk).unwrap();
                let found = journal.get("first").unwrap().unwrap_or(0);
                assert!(
                    found == confirmed || found == confirmed + 1,
                    "seed {seed}: {found} after {confirmed}"
                );
                assert_eq!(journal.get("second").unwrap().unwrap_or(0), found);
                confirmed = found;
                disk.die_after(seed + life * 3);
                while commit(&mut journal, confirmed + 1).is_ok() {
                    confirmed += 1;
                }
                disk.cut_power();
            }
        }
    }

    #[test]
    fn a_commit_that_met_a_full_disk_goes_out_with_the_next() {
        let disk = LossyDisk::new(0);
        let mut journal = open(&disk).unwrap();
        commit(&mut journal, 1).unwrap();
        disk.set_free_space(100);
        assert!(commit(&mut journal, 2).is_err());
        disk.set_free_space(u64::MAX);
        journal.commit(Changes::default()).unwrap();
        disk.cut_power();
        let journal = open(&disk).unwrap();
        assert_eq!((journal.get("first").unwrap(), journal.is_damaged()), (Some(2), false));
    }

    #[test]
    fn a_later_version_is_refused() {
        let disk = LossyDisk::new(0);
        disk.boot().write_atomically(Path::new("/state/journal"), b"flumen test 2\n").unwrap();
        assert!(open(&disk).unwrap_err().to_string().contains("format version 2"));
    }
}
