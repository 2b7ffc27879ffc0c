//! Which files some process still has open for writing, as far as `/proc` shows them to this user.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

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
            self.files = open_for_writing();
            (self.listed, self.cost) = (Some(Instant::now()), start.elapsed());
        }
        self.files.contains(&id)
    }
}

fn open_for_writing() -> HashSet<FileId> {
    let entries = |folder| std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries("/proc".into())
        .filter(|entry| entry.file_name().to_str().is_some_and(|name| name.parse::<u32>().is_ok()))
        .flat_map(|process| entries(process.path().join("fd")))
        // The mode of the link itself says how the descriptor was opened.
        .filter(|link| link.metadata().is_ok_and(|link| link.mode() & 0o200 != 0))
        .filter_map(|link| std::fs::metadata(link.path()).ok())
        .filter(std::fs::Metadata::is_file)
        .map(|metadata| FileId::of(&metadata))
        .collect()
}
