//! Which files some process still has open for writing, as far as `/proc` shows them to this user.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use flumen_engine::storage::open_for_writing;

use super::listing::FileId;

#[derive(Default)]
pub struct Writers {
    files: HashSet<FileId>,
    listed: Option<Instant>,
    cost: Duration,
}

impl Writers {
    /// Whether a file that has not changed for `quiet` may yet be written.
    pub fn hold(&mut self, id: FileId, quiet: Duration) -> bool {
        let good_for = (self.cost * 100).max(Duration::from_secs(1)).min(quiet);
        if self.listed.is_none_or(|listed| listed.elapsed() > good_for) {
            let start = Instant::now();
            self.files = open_for_writing().map(|file| FileId::of(&file)).collect();
            (self.listed, self.cost) = (Some(Instant::now()), start.elapsed());
        }
        self.files.contains(&id)
    }
}
