//! Removing a sink's own closed files. It knows them from its journal, never from their names.

use std::collections::VecDeque;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use flumen_engine::storage::{Changes, Journal, Storage};
use serde::{Deserialize, Serialize};

const KEY_PREFIX: &str = "closed/";

/// When closed files are removed. Zero is no limit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retention {
    /// This long after they were closed.
    pub age: Duration,
    /// Oldest first while they take more than this, but never the newest.
    pub bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Closed {
    pub path: String,
    pub id: u64,
    pub length: u64,
    pub time: i64,
}

/// The closed files that retention will one day remove, oldest first.
pub struct Kept {
    retention: Retention,
    files: VecDeque<(u64, Closed)>,
    bytes: u64,
}

fn key(number: u64) -> String {
    format!("{KEY_PREFIX}{number:020}")
}

impl Kept {
    pub fn load(journal: &Journal, retention: Retention) -> Result<Self> {
        let files = journal
            .entries(KEY_PREFIX)?
            .into_iter()
            .map(|(number, file)| Ok((number.parse()?, file)));
        let files: VecDeque<(u64, Closed)> = files.collect::<Result<_>>()?;
        Ok(Self { retention, bytes: files.iter().map(|(_, file)| file.length).sum(), files })
    }

    pub fn add(&mut self, file: Closed, changes: &mut Changes) {
        if !self.retention.age.is_zero() || self.retention.bytes > 0 {
            let number = self.files.back().map_or(0, |(last, _)| last + 1);
            changes.set(key(number), &file);
            self.bytes += file.length;
            self.files.push_back((number, file));
        }
    }

    /// When the oldest file is to go.
    pub fn next_expiry(&self) -> Option<i64> {
        let (_, oldest) = self.files.front().filter(|_| !self.retention.age.is_zero())?;
        Some(oldest.time + self.retention.age.as_millis() as i64)
    }

    /// Removes what is due. A file that cannot be removed is given up, and its error returned.
    pub fn expire(&mut self, storage: &dyn Storage, now: i64, changes: &mut Changes) -> Result<()> {
        let mut result = Ok(());
        while (self.next_expiry().is_some_and(|expiry| expiry <= now)
            || ((1..self.bytes).contains(&self.retention.bytes) && self.files.len() > 1))
            && let Some((number, file)) = self.files.pop_front()
        {
            self.bytes -= file.length;
            changes.remove(key(number));
            let path = Path::new(&file.path);
            let is_ours = storage.stat(path).map(|found| {
                found.is_some_and(|found| (found.id, found.length) == (file.id, file.length))
            });
            result = result.and(
                is_ours.and_then(|is_ours| if is_ours { storage.remove(path) } else { Ok(()) }),
            );
        }
        Ok(result?)
    }
}
