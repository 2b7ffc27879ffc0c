//! One HDFS file that is open for writing.
//!
//! A task owns the file's pipeline, so that appends never wait for a sync, and many files are set
//! up, synced and closed at once. What it has queued is bounded by the engine's window.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use bytes::Bytes;
use flumen_engine::storage::File;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use hdfs_native::file::FileWriter;
use tokio::sync::{mpsc, oneshot};

use crate::cluster::Cluster;

/// A handle of the file. Dropping the last syncs and closes the file.
#[derive(Debug)]
pub struct Stream {
    cluster: Arc<Cluster>,
    orders: mpsc::UnboundedSender<Order>,
    watch: Watch,
}

/// Follows a stream without keeping it open.
#[derive(Clone, Debug)]
pub struct Watch {
    orders: mpsc::WeakUnboundedSender<Order>,
    end: Shared<BoxFuture<'static, Result<(), String>>>,
}

enum Order {
    Write(Bytes),
    Sync(oneshot::Sender<()>),
}

/// What the task owns.
pub struct Pipeline {
    pub cluster: Arc<Cluster>,
    /// Where the file was opened. HDFS follows it by its id when it is renamed.
    pub path: String,
    pub writer: FileWriter,
    pub length: u64,
    pub block_size: u64,
}

impl Pipeline {
    pub fn start(self) -> (Stream, Watch) {
        let (orders, queue) = mpsc::unbounded_channel();
        let cluster = self.cluster.clone();
        let task = cluster.runtime.spawn(self.run(queue));
        let end = async { task.await? }
            .map(|result: io::Result<()>| result.map_err(|error| error.to_string()));
        let watch = Watch { orders: orders.downgrade(), end: end.boxed().shared() };
        (Stream { cluster, orders, watch: watch.clone() }, watch)
    }

    async fn run(mut self, mut queue: mpsc::UnboundedReceiver<Order>) -> io::Result<()> {
        let mut synced = self.length;
        while let Some(order) = queue.recv().await {
            match order {
                Order::Write(mut bytes) => {
                    while !bytes.is_empty() {
                        let room = self.block_size - self.length % self.block_size;
                        let part = bytes.split_to(bytes.len().min(room as usize));
                        self.length += part.len() as u64;
                        self.cluster
                            .call("write", &self.path, self.writer.write_bytes(part))
                            .await?;
                        // `hsync` reaches only the last block, and closing one does not sync it.
                        if self.length.is_multiple_of(self.block_size) {
                            self.sync(&mut synced).await?;
                        }
                    }
                }
                Order::Sync(done) => {
                    self.sync(&mut synced).await?;
                    _ = done.send(());
                }
            }
        }
        self.sync(&mut synced).await?;
        self.cluster.call("close", &self.path, self.writer.close()).await
    }

    async fn sync(&mut self, synced: &mut u64) -> io::Result<()> {
        if *synced < self.length {
            self.cluster.call("sync", &self.path, self.writer.hsync()).await?;
            *synced = self.length;
        }
        Ok(())
    }
}

impl Watch {
    pub fn is_dropped(&self) -> bool {
        self.orders.strong_count() == 0
    }

    /// Another handle, if one is still held.
    pub fn share(&self, cluster: &Arc<Cluster>) -> Option<Stream> {
        Some(Stream {
            cluster: cluster.clone(),
            orders: self.orders.upgrade()?,
            watch: self.clone(),
        })
    }

    pub fn is_closed(&self) -> bool {
        self.end.clone().now_or_never() == Some(Ok(()))
    }

    /// Waits until the file is closed or has failed.
    pub async fn ended(&self) -> io::Result<()> {
        self.end.clone().await.map_err(io::Error::other)
    }

    /// Waits until all that has been appended is on the DataNodes' disks.
    pub async fn synced(&self) -> io::Result<()> {
        let (done, is_done) = oneshot::channel();
        let is_sent =
            self.orders.upgrade().is_some_and(|orders| orders.send(Order::Sync(done)).is_ok());
        if is_sent && is_done.await.is_ok() { Ok(()) } else { self.ended().await }
    }
}

impl File for Stream {
    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        let order = Order::Write(Bytes::copy_from_slice(bytes));
        self.orders.send(order).or_else(|_| self.cluster.wait(self.watch.ended()))
    }

    fn read_at(&self, _: &mut [u8], _: u64) -> io::Result<()> {
        Err(io::Error::new(ErrorKind::Unsupported, "an HDFS file is open only for writing"))
    }

    fn sync(&self) -> io::Result<()> {
        self.cluster.wait(self.watch.synced())
    }
}
