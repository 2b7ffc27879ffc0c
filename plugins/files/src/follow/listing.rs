//! Finding the files that a source is to read.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::Metadata;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

/// What stays with a file when it is renamed. The birth time tells a reused inode apart. The device
/// counts only where there is none, since its number may change at a reboot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileId {
    pub inode: u64,
    pub birth: u64,
    device: u64,
}

/// What changes when a file is written.
#[derive(Clone, Copy, Debug)]
pub struct Look {
    pub size: u64,
    pub modified: SystemTime,
    /// When it was last written or renamed. Unlike `modified`, no program can set this back.
    touched: SystemTime,
    pub device: u64,
}

/// Says whether a path is wanted.
pub type Filter = Box<dyn Fn(&Path) -> bool + Send + Sync>;

/// Some files below one folder, and the headers for their events.
pub struct Group {
    pub name: String,
    pub root: PathBuf,
    /// 1 is the folder's own files.
    pub depth: usize,
    pub takes_file: Filter,
    pub takes_folder: Filter,
    pub headers: Vec<(String, String)>,
}

/// A file of a group.
pub struct Found {
    pub path: PathBuf,
    pub group: usize,
    pub id: FileId,
    pub look: Look,
    pub is_link: bool,
}

/// What the groups hold now.
#[derive(Default)]
pub struct Listing {
    pub files: Vec<Found>,
    /// The folders and links in which changes show.
    pub places: Vec<PathBuf>,
    /// Entries that are passed over.
    pub oddities: Vec<String>,
    /// Folders that cannot be listed.
    pub failures: Vec<String>,
}

impl FileId {
    pub fn of(metadata: &Metadata) -> Self {
        let born = metadata.created().ok();
        let birth = born.and_then(|born| born.duration_since(SystemTime::UNIX_EPOCH).ok());
        let birth = birth.map_or(0, |birth| birth.as_nanos() as u64);
        Self { inode: metadata.ino(), birth, device: if birth == 0 { metadata.dev() } else { 0 } }
    }

    /// The look of this file, if it is the one at `path`.
    pub fn look_at(self, path: &Path) -> std::io::Result<Option<Look>> {
        match std::fs::metadata(path) {
            Ok(metadata) => Ok((Self::of(&metadata) == self).then(|| Look::of(&metadata))),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }
}

impl PartialEq for Look {
    fn eq(&self, other: &Self) -> bool {
        (self.size, self.modified) == (other.size, other.modified)
    }
}

impl Look {
    pub fn of(metadata: &Metadata) -> Self {
        let touched = Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
        Self {
            size: metadata.len(),
            modified: metadata.modified().unwrap_or(SystemTime::UNIX_EPOCH),
            touched: SystemTime::UNIX_EPOCH + touched,
            device: metadata.dev(),
        }
    }

    pub fn is_touched_within(self, time: Duration) -> bool {
        self.touched.elapsed().is_ok_and(|elapsed| elapsed < time)
    }

    pub fn age(self) -> Duration {
        self.modified.elapsed().unwrap_or_default()
    }
}

impl Group {
    pub fn holds(&self, path: &Path) -> bool {
        let below = path.strip_prefix(&self.root);
        below.is_ok_and(|below| below.components().count() <= self.depth) && (self.takes_file)(path)
    }
}

impl Listing {
    pub fn of(groups: &[Group], is_own: impl Fn(&Path) -> bool) -> Self {
        let mut listing = Self::default();
        for (index, group) in groups.iter().enumerate() {
            let walk = WalkDir::new(&group.root).follow_links(true).max_depth(group.depth);
            let wanted = walk.into_iter().filter_entry(|entry| match entry.path() {
                _ if entry.depth() == 0 => true,
                path if entry.file_type().is_dir() => {
                    entry.depth() < group.depth && (group.takes_folder)(path) && !is_own(path)
                }
                path => (group.takes_file)(path) && !is_own(path),
            });
            for entry in wanted {
                if let Err(error) = entry.and_then(|entry| listing.add(index, entry)) {
                    listing.note(group, &error);
                }
            }
        }
        listing
    }

    fn add(&mut self, group: usize, entry: walkdir::DirEntry) -> walkdir::Result<()> {
        let (metadata, is_link) = (entry.metadata()?, entry.path_is_symlink());
        let (depth, path) = (entry.depth(), entry.into_path());
        if metadata.is_dir() {
            self.places.push(path);
        } else if depth == 0 {
            self.failures.push(format!("{} is not a folder", path.display()));
        } else if metadata.is_file() {
            self.places.extend(is_link.then(|| path.clone()));
            let (id, look) = (FileId::of(&metadata), Look::of(&metadata));
            self.files.push(Found { path, group, id, look, is_link });
        } else {
            self.oddities
                .push(format!("{} is not a regular file, so it is not read", path.display()));
        }
        Ok(())
    }

    fn note(&mut self, group: &Group, error: &walkdir::Error) {
        let path = error.path().unwrap_or(&group.root);
        let cause = error.io_error().map_or("it is a link loop".to_owned(), ToString::to_string);
        if error.depth() == 0 || (path.is_dir() && error.loop_ancestor().is_none()) {
            self.failures.push(format!("cannot list {}: {cause}", path.display()));
        } else if path.is_symlink() && (group.takes_file)(path) {
            self.oddities.push(format!("cannot follow the link {}: {cause}", path.display()));
        }
    }
}

/// The entries of folders, each listed once, for finding what rotation has made of a file.
#[derive(Default)]
pub struct Neighbours(HashMap<PathBuf, Folder>);

#[derive(Default)]
struct Folder {
    by_inode: HashMap<u64, PathBuf>,
    by_stem: HashMap<Vec<u8>, Vec<PathBuf>>,
}

impl Neighbours {
    /// The entry beside `path` that has this inode.
    pub fn with_inode(&mut self, path: &Path, inode: u64) -> Option<PathBuf> {
        self.beside(path).by_inode.get(&inode).cloned()
    }

    /// The entries beside `path` whose names begin with its [`stem`].
    pub fn named_after(&mut self, path: &Path) -> &[PathBuf] {
        self.beside(path).by_stem.get(stem(path)).map_or(&[], Vec::as_slice)
    }

    fn beside(&mut self, path: &Path) -> &Folder {
        let parent = flumen_engine::storage::folder_of(path);
        self.0.entry(parent.to_owned()).or_insert_with(|| {
            let mut folder = Folder::default();
            for entry in std::fs::read_dir(parent).into_iter().flatten().flatten() {
                let path = entry.path();
                for stem in possible_stems(&path) {
                    folder.by_stem.entry(stem.to_owned()).or_default().push(path.clone());
                }
                folder.by_inode.insert(entry.ino(), path);
            }
            folder
        })
    }
}

/// What a file's copies and archives keep of its name: `app` of `app.log`.
pub fn stem(path: &Path) -> &[u8] {
    path.file_stem().map_or(&[], OsStr::as_bytes)
}

/// The stems of the files that `path` could be a copy or archive of.
pub fn possible_stems(path: &Path) -> impl Iterator<Item = &[u8]> {
    let name = path.file_name().map_or(&[][..], OsStr::as_bytes);
    let ends =
        (1..=name.len()).filter(|&end| matches!(name.get(end), None | Some(b'.' | b'-' | b'_')));
    ends.map(|end| &name[..end])
}
