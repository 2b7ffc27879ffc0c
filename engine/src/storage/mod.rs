//! Files that must survive a crash.
//!
//! All stored state and output goes through [`Storage`], so that tests can put in its place one
//! that loses unsynced writes. Its calls block: wrap them in [`blocking`](crate::blocking).

mod disk;
mod journal;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use disk::{Disk, open_for_writing};
pub use journal::{Changes, Journal};

/// Who may read a new file or folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Only the agent's user. This is for state.
    Private,
    /// Whoever the umask allows. This is for output.
    Shared,
}

/// What is known of an existing file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    /// Its length in bytes.
    pub length: u64,
    /// A number, such as the inode, that stays with the file when it is renamed.
    pub id: u64,
}

/// The size of a file system and what is left of it, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    /// What the agent may still use.
    pub free: u64,
    /// The whole.
    pub total: u64,
}

/// A file system. A new, changed or removed name is durable only after [`sync_dir`](Self::sync_dir).
///
/// Errors name the path that they are about.
pub trait Storage: Send + Sync + std::fmt::Debug {
    /// Creates a file, failing with [`io::ErrorKind::AlreadyExists`] if there is one.
    fn create(&self, path: &Path, access: Access) -> io::Result<Arc<dyn File>>;

    /// Opens an existing file.
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>>;

    /// Looks at a file, which need not exist.
    fn stat(&self, path: &Path) -> io::Result<Option<Stat>>;

    /// Cuts a file to `length` bytes if it is longer, and makes its bytes and its length durable.
    fn truncate(&self, path: &Path, length: u64) -> io::Result<()>;

    /// [`truncate`](Self::truncate) for many files, which a remote storage can do at once.
    fn truncate_many(&self, files: &[(&Path, u64)]) -> io::Result<()> {
        files.iter().try_for_each(|(path, length)| self.truncate(path, *length))
    }

    /// Changes the byte at `offset` in place, durably. Not every storage can.
    fn set_byte(&self, path: &Path, _offset: u64, _byte: u8) -> io::Result<()> {
        let problem = format!("cannot change {} in place", path.display());
        Err(io::Error::new(io::ErrorKind::Unsupported, problem))
    }

    /// Renames a file, failing with [`io::ErrorKind::AlreadyExists`] if the new name is taken.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Renames a file over another, atomically.
    fn replace(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Removes a file if it exists.
    fn remove(&self, path: &Path) -> io::Result<()>;

    /// The entries of a folder, or none if it does not exist.
    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>>;

    /// Creates a folder and its parents where they are missing. The result is the folders that
    /// have gained an entry, and so need a sync.
    fn make_dirs(&self, folder: &Path, access: Access) -> io::Result<Vec<PathBuf>>;

    /// Makes the names in a folder durable. A folder that is gone has none.
    fn sync_dir(&self, folder: &Path) -> io::Result<()>;

    /// Makes durable the content of these files and the names in these folders.
    fn sync_many(&self, files: &[Written], folders: &[PathBuf]) -> io::Result<()> {
        sync_each(self, files, folders)
    }

    /// Makes durable what another program has written to a local file, or with `is_for_all` to any
    /// on the same file system.
    fn sync_input(&self, file: &std::fs::File, is_for_all: bool) -> io::Result<()> {
        if is_for_all { Ok(rustix::fs::syncfs(file)?) } else { file.sync_data() }
    }

    /// Keeps other owners from a folder until the result is dropped or the process ends.
    fn lock(&self, _folder: &Path) -> io::Result<Box<dyn Send + Sync>> {
        Ok(Box::new(()))
    }

    /// The space on the file system that holds `folder`.
    fn space(&self, _folder: &Path) -> io::Result<Space> {
        Ok(Space { free: u64::MAX, total: u64::MAX })
    }
}

/// A file that needs a sync.
#[derive(Debug)]
pub struct Written {
    /// Where it is.
    pub path: PathBuf,
    /// Its handle, unless that has been dropped.
    pub file: Option<Arc<dyn File>>,
}

/// An open file. One thread may sync it while another appends.
pub trait File: Send + Sync + std::fmt::Debug {
    /// Adds `bytes` at the end. After an error, some of them may have been written.
    fn append(&self, bytes: &[u8]) -> io::Result<()>;

    /// Fills `buffer` from `offset` on.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;

    /// Makes durable all that was appended before the call.
    fn sync(&self) -> io::Result<()>;
}

impl dyn Storage + '_ {
    /// Creates a folder and its parents where they are missing, durably.
    pub fn create_dirs(&self, folder: &Path, access: Access) -> io::Result<()> {
        self.sync_many(&[], &self.make_dirs(folder, access)?)
    }
    /// The content of a file, if it exists.
    pub fn read(&self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        let Some(stat) = self.stat(path)? else { return Ok(None) };
        let mut content = vec![0; stat.length as usize];
        self.open(path)?.read_at(&mut content, 0)?;
        Ok(Some(content))
    }

    /// Gives a private file new content, durably. A crash leaves the old or the new.
    pub fn write_atomically(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        let draft = draft_of(path);
        self.remove(&draft)?;
        let file = self.create(&draft, Access::Private)?;
        file.append(content)?;
        file.sync()?;
        self.replace(&draft, path)?;
        self.sync_dir(folder_of(path))
    }
}

/// The file beside `path` in which its next content is prepared.
pub fn draft_of(path: &Path) -> PathBuf {
    path.with_file_name(format!(".{}.new", path.file_name().unwrap_or_default().display()))
}

/// The folder that holds `path`.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn sync_each(
    storage: &(impl Storage + ?Sized),
    files: &[Written],
    folders: &[PathBuf],
) -> io::Result<()> {
    files.iter().try_for_each(|Written { path, file }| {
        file.clone().map_or_else(|| storage.open(path), Ok)?.sync()
    })?;
    folders.iter().try_for_each(|folder| storage.sync_dir(folder))
}
