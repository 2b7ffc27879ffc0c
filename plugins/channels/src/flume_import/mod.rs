//! Copies the events that Flume's file channel has left pending into flumen's own.
//!
//! Flume's files are only read. Each of its logs is a stream whose offsets are those in the file,
//! so the queue's marks skip what an import that was cut short has stored. A journal then records
//! how far each log was read, so that only what Flume writes later is ever imported again.

mod checkpoint;
mod log;
mod proto;
mod replay;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use flumen_engine::config::{Check, Invalid, yes};
use flumen_engine::plugin::Buffer;
use flumen_engine::queue::{Queue, QueueLimits};
use flumen_engine::storage::{Changes, Journal, open_for_writing};
use flumen_engine::{Context, blocking};
use schemars::JsonSchema;
use serde::Deserialize;

use log::Log;
use replay::Pending;

const JOURNAL_FILE: &str = "flume-import.state";
const JOURNAL_KIND: &str = "flume-import";
const DEFAULT_FOLDER: &str = ".flume/file-channel";

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FlumeImport {
    /// Whether the events that Flume has left in `dataDirs`, or without it in
    /// `~/.flume/file-channel/data`, are copied in, once. Flume's files are not changed.
    #[serde(default = "yes")]
    import_flume: bool,
    /// Where Flume kept its checkpoint. It is only read, for the import.
    checkpoint_dir: Option<PathBuf>,
    #[serde(skip)]
    data_dirs: Vec<PathBuf>,
}

impl FlumeImport {
    /// Settles which folders are read.
    pub fn locate(
        &mut self,
        data_dirs: Option<&str>,
        check: &mut Check<'_>,
    ) -> Result<(), Invalid> {
        let default = |name| Some(std::env::home_dir()?.join(DEFAULT_FOLDER).join(name));
        self.checkpoint_dir = self.checkpoint_dir.take().or_else(|| default("checkpoint"));
        // Every channel of Flume's has a type, and only one could lock the default folder.
        let is_flumes = check.value::<String>("type")?.is_some();
        self.data_dirs = match data_dirs {
            _ if !self.import_flume => Vec::new(),
            Some(list) => {
                let folders = list.split(',').map(str::trim).filter(|folder| !folder.is_empty());
                folders.map(PathBuf::from).collect()
            }
            None if is_flumes && check.claim(DEFAULT_FOLDER.to_owned()).is_none() => {
                default("data").into_iter().collect()
            }
            None => Vec::new(),
        };
        Ok(())
    }

    /// Imports into the queue in `folder`, which must be closed. Its `capacity` does not apply.
    pub async fn run(&self, context: &Context, folder: &Path, segment_bytes: u64) -> Result<()> {
        let imported = async {
            let logs = blocking(|| log::list(&self.data_dirs))?;
            if logs.is_empty() {
                return Ok(());
            }
            let _streams: Vec<_> = logs.iter().map(|log| context.hold_stream(log.stream)).collect();
            let limits = QueueLimits { segment_bytes, free_bytes: Some(0), ..<_>::default() };
            let queue = Queue::open(context, folder, limits)?;
            let copied = self.copy(&logs, &queue, folder, context).await;
            copied.and(queue.close(Vec::new()).await)
        };
        imported.await.context(
            "cannot import Flume's file channel (`importFlume = false` starts without its events)",
        )
    }

    async fn copy(
        &self,
        logs: &[Log],
        queue: &Queue,
        folder: &Path,
        context: &Context,
    ) -> Result<()> {
        let path = folder.join(JOURNAL_FILE);
        let mut journal = blocking(|| Journal::open(context.storage(), &path, JOURNAL_KIND))?;
        let key = |log: &Log| format!("log/{}", log.stream);
        let mut new = Vec::new();
        for log in logs {
            match journal.get(&key(log))? {
                Some(end) if !log.has_record_at(end)? => {}
                end => new.push((log, end.unwrap_or(0))),
            }
        }
        if new.is_empty() {
            return Ok(());
        }
        self.data_dirs.iter().try_for_each(|folder| ensure_stopped(folder))?;
        tracing::info!("{}: reading the file channel that Flume has left", context.label());
        let mut pending = blocking(|| Pending::find(logs, &new, self.checkpoint_dir.as_deref()))?;
        let (mut count, mut last) = (0, None);
        while let Some(batch) = blocking(|| pending.next_batch(context.clock().now()))? {
            count += batch.len();
            last = Some(queue.append(batch).await);
        }
        if let Some(receipt) = last {
            receipt.await?;
        }
        let mut changes = Changes::default();
        pending.ends.iter().for_each(|(log, end)| changes.set(key(log), end));
        blocking(|| journal.commit(changes))?;
        tracing::info!(
            "{}: imported {count} events from Flume, whose files can now be removed",
            context.label()
        );
        Ok(())
    }
}

/// Flume gives up its lock by accident as soon as it has it, but it keeps the lock's file open.
fn ensure_stopped(folder: &Path) -> Result<()> {
    let Ok(lock) = folder.join("in_use.lock").metadata() else { return Ok(()) };
    let is_open =
        open_for_writing().any(|file| (file.dev(), file.ino()) == (lock.dev(), lock.ino()));
    ensure!(!is_open, "Flume is still running on {}; stop it first", folder.display());
    Ok(())
}
