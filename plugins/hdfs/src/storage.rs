//! HDFS as the storage of one roller.
//!
//! A NameNode makes each change of names durable before it answers. A file is closed in the
//! background once its handle is dropped, and whatever next needs that file waits for it.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use flumen_engine::storage::{Access, File, Stat, Storage, Written, folder_of};
use futures_util::future::{select_all, try_join_all};
use futures_util::{StreamExt, TryStreamExt, stream};
use hdfs_native::file::FileWriter;
use hdfs_native::{HdfsError, WriteOptions};
use parking_lot::Mutex;

use crate::cluster::Cluster;
use crate::namenode::Status;
use crate::stream::{Pipeline, Watch};

/// The most handles that the roller may hold. Each is a socket here, and a thread on each DataNode.
pub const MOST_HANDLES: usize = 512;
/// The most files that are being closed beside those. DataNodes set a whole block aside for each.
const MOST_CLOSING: usize = 32;
const MOST_RECOVERING: usize = 256;
/// Asking again cuts a recovery short on old clusters, so each gets a few heartbeats.
const ASK_AGAIN: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Hdfs {
    cluster: Arc<Cluster>,
    /// The files that were opened and are not known to be closed, by their present paths. One that
    /// failed stays, so that nothing later takes it for synced.
    streams: Mutex<HashMap<PathBuf, Watch>>,
}

/// Paths come from settings and headers, which are text.
fn text(path: &Path) -> &str {
    path.to_str().unwrap_or_default()
}

impl Hdfs {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self { cluster, streams: Mutex::default() }
    }

    fn call<T>(
        &self,
        action: &str,
        path: &Path,
        call: impl Future<Output = hdfs_native::Result<T>>,
    ) -> io::Result<T> {
        self.cluster.wait(self.cluster.call(action, text(path), call))
    }

    async fn status(&self, path: &str) -> hdfs_native::Result<Status> {
        let status = self.cluster.namenode.status(path).await?;
        status.ok_or_else(|| HdfsError::FileNotFound("it is gone".to_owned()))
    }

    /// `open` gives a writer, the file's length and its block size.
    fn start(
        &self,
        action: &str,
        path: &Path,
        open: impl Future<Output = hdfs_native::Result<(FileWriter, u64, u64)>>,
    ) -> io::Result<Arc<dyn File>> {
        self.keep_few_closing()?;
        let (writer, length, block_size) = self.call(action, path, open)?;
        let (cluster, name) = (self.cluster.clone(), text(path).to_owned());
        let (stream, watch) = Pipeline { cluster, path: name, writer, length, block_size }.start();
        self.streams.lock().insert(path.to_owned(), watch);
        Ok(Arc::new(stream))
    }

    fn keep_few_closing(&self) -> io::Result<()> {
        let mut streams = self.streams.lock();
        streams.retain(|_, watch| !watch.is_closed());
        let closing: Vec<_> =
            streams.values().filter(|watch| watch.is_dropped()).cloned().collect();
        drop(streams);
        if closing.len() < MOST_CLOSING {
            return Ok(());
        }
        self.cluster.wait(select_all(closing.iter().map(|watch| Box::pin(watch.ended())))).0
    }

    /// Waits until the file is closed, if its handle has been dropped.
    fn finish_closing(&self, path: &Path) -> io::Result<()> {
        let closing = self.streams.lock().get(path).filter(|watch| watch.is_dropped()).cloned();
        closing.map_or(Ok(()), |watch| self.cluster.wait(watch.ended()))
    }

    fn move_file(&self, from: &Path, to: &Path, overwrite: bool) -> io::Result<()> {
        self.finish_closing(from)?;
        self.call(
            "rename a file to",
            to,
            self.cluster.client.rename(text(from), text(to), overwrite),
        )?;
        let mut streams = self.streams.lock();
        if let Some(watch) = streams.remove(from) {
            streams.insert(to.to_owned(), watch);
        }
        Ok(())
    }

    /// Takes a file from its last writer, which can then add nothing, and cuts it to `length`.
    async fn recover(&self, path: &str, length: u64) -> hdfs_native::Result<()> {
        let Cluster { client, namenode, .. } = self.cluster.as_ref();
        // Each step waits for a DataNode's next heartbeat.
        let until_closed = async || {
            while !namenode.is_closed(path).await? {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
            hdfs_native::Result::Ok(())
        };
        // A NameNode that has just started may know of no replica, and does not try again unasked.
        while !client.recover_lease(path).await? {
            if let Ok(closed) = tokio::time::timeout(ASK_AGAIN, until_closed()).await {
                closed?;
                break;
            }
        }
        if self.status(path).await?.length > length {
            namenode.truncate(path, length).await?;
            until_closed().await?;
        }
        Ok(())
    }
}

impl Storage for Hdfs {
    fn create(&self, path: &Path, access: Access) -> io::Result<Arc<dyn File>> {
        let Cluster { client, block_size, .. } = self.cluster.as_ref();
        let permission = if access == Access::Private { 0o600 } else { 0o666 };
        self.start("create", path, async {
            let writer =
                client.create(text(path), WriteOptions::default().permission(permission)).await?;
            let size = match block_size.get() {
                Some(size) => *size,
                None => self.status(text(path)).await?.block_size,
            };
            Ok((writer, 0, *block_size.get_or_init(|| size)))
        })
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        // A commit may still hold the handle that the roller gave up.
        if let Some(stream) =
            self.streams.lock().get(path).and_then(|watch| watch.share(&self.cluster))
        {
            return Ok(Arc::new(stream));
        }
        self.finish_closing(path)?;
        self.start("reopen", path, async {
            let status = self.status(text(path)).await?;
            Ok((self.cluster.client.append(text(path)).await?, status.length, status.block_size))
        })
    }

    fn stat(&self, path: &Path) -> io::Result<Option<Stat>> {
        let status = self.call("look at", path, self.cluster.namenode.status(text(path)))?;
        Ok(status.map(|status| Stat { length: status.length, id: status.file_id }))
    }

    fn truncate(&self, path: &Path, length: u64) -> io::Result<()> {
        self.truncate_many(&[(path, length)])
    }

    fn truncate_many(&self, files: &[(&Path, u64)]) -> io::Result<()> {
        let recover = |&(path, length): &(&Path, u64)| {
            let path = text(path).to_owned();
            async move { self.cluster.call("recover", &path, self.recover(&path, length)).await }
        };
        self.cluster
            .wait(stream::iter(files).map(recover).buffer_unordered(MOST_RECOVERING).try_collect())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.move_file(from, to, false)
    }

    fn replace(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.move_file(from, to, true)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.call("remove", path, self.cluster.client.delete(text(path), false)).map(drop)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        match self.call("list", folder, self.cluster.client.list_status(text(folder), false)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            entries => Ok(entries?.into_iter().map(|entry| entry.path.into()).collect()),
        }
    }

    fn make_dirs(&self, folder: &Path, access: Access) -> io::Result<Vec<PathBuf>> {
        let permission = if access == Access::Private { 0o700 } else { 0o777 };
        if folder.parent().is_some() {
            let make = self.cluster.client.mkdirs(text(folder), permission, true);
            self.call("create the folder", folder, make)?;
        }
        Ok(Vec::new())
    }

    fn sync_dir(&self, folder: &Path) -> io::Result<()> {
        self.sync_many(&[], &[folder.to_owned()])
    }

    fn sync_many(&self, files: &[Written], folders: &[PathBuf]) -> io::Result<()> {
        let mut streams = self.streams.lock();
        streams.retain(|_, watch| !watch.is_closed());
        // A file that keeps its name when it is closed has no rename to wait for that.
        let closing = streams.iter().filter(|(path, watch)| {
            watch.is_dropped() && folders.iter().any(|folder| folder == folder_of(path))
        });
        let written = files.iter().filter_map(|file| streams.get(&file.path));
        let watches: Vec<_> = written.chain(closing.map(|(_, watch)| watch)).cloned().collect();
        drop(streams);
        self.cluster.wait(try_join_all(watches.iter().map(Watch::synced))).map(drop)
    }
}
