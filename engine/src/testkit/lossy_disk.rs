use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use crate::storage::{Access, File, Space, Stat, Storage, folder_of};

/// A file system in memory that can lose power.
///
/// A power cut keeps what was synced. Of the rest it keeps a random part: a file's unsynced bytes
/// may be missing, cut short or holed, and each unsynced creation, rename or removal may be undone.
#[derive(Clone, Debug)]
pub struct LossyDisk(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    rng: fastrand::Rng,
    boot: u64,
    /// The number of changes until the process dies.
    fuse: Option<u64>,
    free: Option<u64>,
    bytes_read: u64,
    /// The synced lengths of real files, by their inodes.
    inputs: BTreeMap<u64, u64>,
    /// Syncs of paths that end in this do nothing.
    unsynced: Option<String>,
    contents: Vec<Content>,
    names: BTreeMap<PathBuf, usize>,
    durable_names: BTreeMap<PathBuf, usize>,
    pending: Vec<NameChange>,
}

#[derive(Debug, Default)]
struct Content {
    bytes: Vec<u8>,
    synced: usize,
}

#[derive(Debug)]
struct NameChange {
    file: usize,
    from: Option<PathBuf>,
    to: Option<PathBuf>,
}

/// One process's view of the disk. Once that process has died, all its calls fail.
#[derive(Clone, Debug)]
struct Boot {
    disk: LossyDisk,
    number: u64,
}

#[derive(Debug)]
struct OpenFile {
    boot: Boot,
    file: usize,
    path: PathBuf,
}

impl LossyDisk {
    /// An empty disk whose losses follow `seed`.
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            rng: fastrand::Rng::with_seed(seed),
            ..State::default()
        })))
    }

    /// The storage for a new process. The one before it is killed, and loses nothing by that.
    pub fn boot(&self) -> Arc<dyn Storage> {
        let mut state = self.0.lock();
        (state.boot, state.fuse) = (state.boot + 1, None);
        Arc::new(Boot { disk: self.clone(), number: state.boot })
    }

    /// Kills the process in the place of its next change but `changes`.
    pub fn die_after(&self, changes: u64) {
        self.0.lock().fuse = Some(changes);
    }

    /// Whether the process has met the end that [`die_after`](Self::die_after) set.
    pub fn has_died(&self) -> bool {
        self.0.lock().fuse == Some(0)
    }

    /// Kills the process, and loses a random part of what was not synced.
    pub fn cut_power(&self) {
        let State { rng, boot, contents, names, durable_names, pending, .. } = &mut *self.0.lock();
        *boot += 1;
        for Content { bytes, synced } in contents {
            bytes.truncate(if rng.bool() {
                rng.usize(*synced..=bytes.len())
            } else {
                [*synced, bytes.len()][rng.usize(..2)]
            });
            if *synced < bytes.len() && rng.bool() {
                let hole = rng.usize(*synced..bytes.len());
                let end = rng.usize(hole..=bytes.len());
                bytes[hole..end].fill(0);
            }
            *synced = bytes.len();
        }
        pending.drain(..).filter(|_| rng.bool()).for_each(|change| change.apply(durable_names));
        names.clone_from(durable_names);
    }

    /// Lets appends write only `bytes` more, until files are cut or removed.
    pub fn set_free_space(&self, bytes: u64) {
        self.0.lock().free = Some(bytes).filter(|bytes| *bytes < u64::MAX);
    }

    /// Turns each sync of a file or folder whose path holds `part` into nothing, to show that a test
    /// notices. A folder's path ends in `/./`, and that of any input is `<input>`.
    pub fn skip_syncs_of(&self, part: &str) {
        self.0.lock().unsynced = Some(part.to_owned());
    }

    /// How much of a real file has been synced through [`Storage::sync_input`].
    pub fn synced_input(&self, file: &std::fs::Metadata) -> u64 {
        self.0.lock().inputs.get(&file.ino()).copied().unwrap_or_default()
    }

    /// How much has ever been read.
    pub fn bytes_read(&self) -> u64 {
        self.0.lock().bytes_read
    }

    /// The files below `folder`, with their content.
    pub fn files(&self, folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
        let state = self.0.lock();
        state
            .names
            .iter()
            .filter(|(path, _)| path.starts_with(folder))
            .map(|(path, file)| (path.clone(), state.contents[*file].bytes.clone()))
            .collect()
    }

    /// Changes the stored bytes of a file, as a failing disk would.
    pub fn damage(&self, path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
        let State { contents, names, .. } = &mut *self.0.lock();
        let content = &mut contents[names[path]];
        change(&mut content.bytes);
        content.synced = content.bytes.len();
    }
}

impl NameChange {
    fn apply(&self, names: &mut BTreeMap<PathBuf, usize>) {
        if self.from.as_ref().is_none_or(|from| names.get(from) == Some(&self.file)) {
            self.from.iter().for_each(|from| _ = names.remove(from));
            names.extend(self.to.clone().map(|to| (to, self.file)));
        }
    }
}

impl State {
    fn file(&self, path: &Path) -> io::Result<usize> {
        self.names.get(path).copied().ok_or_else(|| {
            io::Error::new(ErrorKind::NotFound, format!("{} does not exist", path.display()))
        })
    }

    fn vacant(&self, path: &Path) -> io::Result<()> {
        if self.names.contains_key(path) {
            Err(io::Error::new(ErrorKind::AlreadyExists, format!("{} exists", path.display())))
        } else {
            Ok(())
        }
    }

    fn rename(&mut self, file: usize, from: Option<&Path>, to: Option<&Path>) {
        let change =
            NameChange { file, from: from.map(Path::to_owned), to: to.map(Path::to_owned) };
        change.apply(&mut self.names);
        self.pending.push(change);
    }

    fn syncs(&self, name: &str) -> bool {
        self.unsynced.as_ref().is_none_or(|part| !name.contains(part))
    }

    fn release(&mut self, bytes: usize) {
        self.free = self.free.map(|free| free + bytes as u64);
    }
}

impl Boot {
    fn look(&self) -> io::Result<MutexGuard<'_, State>> {
        let state = self.disk.0.lock();
        if state.boot == self.number && state.fuse != Some(0) {
            Ok(state)
        } else {
            Err(io::Error::other("the process has died"))
        }
    }

    fn change(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.look()?;
        state.fuse = state.fuse.map(|fuse| fuse - 1);
        Ok(state)
    }

    fn opened(&self, file: usize, path: &Path) -> Arc<dyn File> {
        Arc::new(OpenFile { boot: self.clone(), file, path: path.to_owned() })
    }
}

impl Storage for Boot {
    fn create(&self, path: &Path, _: Access) -> io::Result<Arc<dyn File>> {
        let mut state = self.change()?;
        state.vacant(path)?;
        let file = state.contents.len();
        state.contents.push(Content::default());
        state.rename(file, None, Some(path));
        Ok(self.opened(file, path))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(self.opened(self.look()?.file(path)?, path))
    }

    fn stat(&self, path: &Path) -> io::Result<Option<Stat>> {
        let state = self.look()?;
        Ok(state
            .names
            .get(path)
            .map(|&file| Stat { length: state.contents[file].bytes.len() as u64, id: file as u64 }))
    }

    fn truncate(&self, path: &Path, length: u64) -> io::Result<()> {
        let mut state = self.change()?;
        let (file, syncs) = (state.file(path)?, state.syncs(&path.to_string_lossy()));
        let content = &mut state.contents[file];
        let freed = content.bytes.len().saturating_sub(length as usize);
        content.bytes.truncate(length as usize);
        content.synced =
            if syncs { content.bytes.len() } else { content.synced.min(content.bytes.len()) };
        state.release(freed);
        Ok(())
    }

    fn set_byte(&self, path: &Path, offset: u64, byte: u8) -> io::Result<()> {
        let mut state = self.change()?;
        let file = state.file(path)?;
        *state.contents[file].bytes.get_mut(offset as usize).ok_or(ErrorKind::UnexpectedEof)? =
            byte;
        Ok(())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.change()?;
        state.vacant(to)?;
        let file = state.file(from)?;
        state.rename(file, Some(from), Some(to));
        Ok(())
    }

    fn replace(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.change()?;
        let file = state.file(from)?;
        state.rename(file, Some(from), Some(to));
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut state = self.change()?;
        if let Ok(file) = state.file(path) {
            let length = state.contents[file].bytes.len();
            state.release(length);
            state.rename(file, Some(path), None);
        }
        Ok(())
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        Ok(self.look()?.names.keys().filter(|path| folder_of(path) == folder).cloned().collect())
    }

    fn make_dirs(&self, _: &Path, _: Access) -> io::Result<Vec<PathBuf>> {
        self.look().map(|_| Vec::new())
    }

    fn sync_dir(&self, folder: &Path) -> io::Result<()> {
        let mut state = self.change()?;
        if state.syncs(&format!("{}/./", folder.display())) {
            let State { pending, durable_names, .. } = &mut *state;
            let is_inside = |change: &mut NameChange| {
                change.from.iter().chain(&change.to).any(|path| folder_of(path) == folder)
            };
            pending.extract_if(.., is_inside).for_each(|change| change.apply(durable_names));
        }
        Ok(())
    }

    fn sync_input(&self, file: &std::fs::File, _: bool) -> io::Result<()> {
        let (mut state, metadata) = (self.change()?, file.metadata()?);
        if state.syncs("<input>") {
            state.inputs.insert(metadata.ino(), metadata.len());
        }
        Ok(())
    }

    fn space(&self, _: &Path) -> io::Result<Space> {
        Ok(Space { free: self.look()?.free.unwrap_or(u64::MAX), total: 0 })
    }
}

impl File for OpenFile {
    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        let mut state = self.boot.change()?;
        let fits = state.free.map_or(bytes.len(), |free| bytes.len().min(free as usize));
        state.free = state.free.map(|free| free - fits as u64);
        state.contents[self.file].bytes.extend_from_slice(&bytes[..fits]);
        if fits < bytes.len() {
            Err(io::Error::new(
                ErrorKind::StorageFull,
                format!("no space for {}", self.path.display()),
            ))
        } else {
            Ok(())
        }
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let mut state = self.boot.look()?;
        state.bytes_read += buffer.len() as u64;
        buffer.copy_from_slice(
            state.contents[self.file]
                .bytes
                .get(offset as usize..offset as usize + buffer.len())
                .ok_or(ErrorKind::UnexpectedEof)?,
        );
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.boot.change()?;
        if state.syncs(&self.path.to_string_lossy()) {
            let content = &mut state.contents[self.file];
            content.synced = content.bytes.len();
        }
        Ok(())
    }
}
