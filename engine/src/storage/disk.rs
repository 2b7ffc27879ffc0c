use std::collections::HashSet;
use std::fs::{self, DirBuilder, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{CWD, RenameFlags};
use rustix::io::Errno;

use super::{Access, File, Space, Stat, Storage, Written, folder_of, sync_each};

/// From this many files and folders on, one sync of their file system beats a sync of each.
const MANY: usize = 32;

/// The machine's own file systems.
#[derive(Clone, Copy, Debug)]
pub struct Disk;

#[derive(Debug)]
struct DiskFile {
    file: fs::File,
    path: PathBuf,
}

fn named<'a, E: Into<io::Error>>(
    action: &'a str,
    path: &'a Path,
) -> impl FnOnce(E) -> io::Error + 'a {
    move |error| {
        let error = error.into();
        io::Error::new(error.kind(), format!("cannot {action} {}: {error}", path.display()))
    }
}

fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

fn open(options: &mut OpenOptions, action: &str, path: &Path) -> io::Result<Arc<dyn File>> {
    let file = options.read(true).append(true).open(path).map_err(named(action, path))?;
    Ok(Arc::new(DiskFile { file, path: path.to_owned() }))
}

impl Storage for Disk {
    fn create(&self, path: &Path, access: Access) -> io::Result<Arc<dyn File>> {
        open(
            OpenOptions::new().create_new(true).mode(if access == Access::Private {
                0o600
            } else {
                0o666
            }),
            "create",
            path,
        )
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        open(&mut OpenOptions::new(), "open", path)
    }

    fn stat(&self, path: &Path) -> io::Result<Option<Stat>> {
        let found = if_present(fs::metadata(path)).map_err(named("look at", path))?;
        Ok(found.map(|metadata| Stat { length: metadata.len(), id: metadata.ino() }))
    }

    fn truncate(&self, path: &Path, length: u64) -> io::Result<()> {
        let cut = |file: fs::File| {
            file.set_len(length.min(file.metadata()?.len())).and_then(|()| file.sync_data())
        };
        OpenOptions::new().write(true).open(path).and_then(cut).map_err(named("cut", path))
    }

    fn set_byte(&self, path: &Path, offset: u64, byte: u8) -> io::Result<()> {
        let set =
            |file: fs::File| file.write_all_at(&[byte], offset).and_then(|()| file.sync_data());
        OpenOptions::new().write(true).open(path).and_then(set).map_err(named("write", path))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        match rustix::fs::renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
            // NFS and some FUSE file systems lack the flag.
            Err(Errno::INVAL | Errno::NOSYS) if self.stat(to)?.is_none() => fs::rename(from, to),
            Err(Errno::INVAL | Errno::NOSYS) => Err(ErrorKind::AlreadyExists.into()),
            other => other.map_err(io::Error::from),
        }
        .map_err(named("rename a file to", to))
    }

    fn replace(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to).map_err(named("replace", to))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        if_present(fs::remove_file(path)).map(drop).map_err(named("remove", path))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        let paths = fs::read_dir(folder)
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        Ok(if_present(paths).map_err(named("list", folder))?.unwrap_or_default())
    }

    fn make_dirs(&self, folder: &Path, access: Access) -> io::Result<Vec<PathBuf>> {
        let missing = folder
            .ancestors()
            .take_while(|folder| !folder.as_os_str().is_empty() && !folder.is_dir());
        let parents: Vec<_> = missing.map(|folder| folder_of(folder).to_owned()).collect();
        if !parents.is_empty() {
            let mode = if access == Access::Private { 0o700 } else { 0o777 };
            DirBuilder::new()
                .recursive(true)
                .mode(mode)
                .create(folder)
                .map_err(named("create the folder", folder))?;
        }
        Ok(parents)
    }

    fn sync_dir(&self, folder: &Path) -> io::Result<()> {
        if_present(fs::File::open(folder).and_then(|folder| folder.sync_all()))
            .map(drop)
            .map_err(named("sync", folder))
    }

    fn sync_many(&self, files: &[Written], folders: &[PathBuf]) -> io::Result<()> {
        if files.len() + folders.len() < MANY || cfg!(not(target_os = "linux")) {
            return sync_each(self, files, folders);
        }
        let mut devices = HashSet::new();
        for path in files.iter().map(|file| &file.path).chain(folders) {
            if devices.insert(fs::metadata(path).map_err(named("sync", path))?.dev()) {
                #[cfg(target_os = "linux")]
                fs::File::open(path)
                    .and_then(|file| Ok(rustix::fs::syncfs(file)?))
                    .map_err(named("sync", path))?;
            }
        }
        Ok(())
    }

    fn lock(&self, folder: &Path) -> io::Result<Box<dyn Send + Sync>> {
        let path = folder.join("flumen.lock");
        let file = OpenOptions::new()
            .create(true)
            .append(true)
            .mode(0o600)
            .open(&path)
            .map_err(|error| match fs::metadata(&path).or_else(|_| fs::metadata(folder)) {
                Ok(found) if found.uid() != rustix::process::geteuid().as_raw() => {
                    let owner = format!(
                        "; it belongs to user {}, so run as that user or use chown -R",
                        found.uid()
                    );
                    io::Error::new(error.kind(), format!("{error}{owner}"))
                }
                _ => error,
            })
            .map_err(named("create", &path))?;
        // An owner that was just killed, or a child between fork and exec, holds the lock a moment longer.
        for _ in 0..50 {
            match file.try_lock() {
                Ok(()) => return Ok(Box::new(file)),
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(10)),
                Err(TryLockError::Error(error)) => return Err(named("lock", &path)(error)),
            }
        }
        Err(io::Error::new(
            ErrorKind::ResourceBusy,
            format!("{} is in use: another agent has locked it", folder.display()),
        ))
    }

    fn space(&self, folder: &Path) -> io::Result<Space> {
        let stat = rustix::fs::statvfs(folder).map_err(named("measure the disk of", folder))?;
        Ok(Space { free: stat.f_bavail * stat.f_frsize, total: stat.f_blocks * stat.f_frsize })
    }
}

impl File for DiskFile {
    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        (&self.file).write_all(bytes).map_err(named("write", &self.path))
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.file.read_exact_at(buffer, offset).map_err(named("read", &self.path))
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data().map_err(named("sync", &self.path))
    }
}

/// The files that some process has open for writing, as far as `/proc` shows them to this user.
pub fn open_for_writing() -> impl Iterator<Item = fs::Metadata> {
    let entries = |folder| fs::read_dir(folder).into_iter().flatten().flatten();
    entries("/proc".into())
        .filter(|entry| entry.file_name().to_str().is_some_and(|name| name.parse::<u32>().is_ok()))
        .flat_map(move |process| entries(process.path().join("fd")))
        // The mode of the link itself says how the descriptor was opened.
        .filter(|link| link.metadata().is_ok_and(|link| link.mode() & 0o200 != 0))
        .filter_map(|link| fs::metadata(link.path()).ok())
        .filter(fs::Metadata::is_file)
}
