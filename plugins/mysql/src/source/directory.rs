//! The feed that follows a folder.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use flumen_engine::metrics::UNREAD_BYTES;
use flumen_engine::{Context, async_trait, blocking};

use crate::binlog::file::{LogFile, Piece};
use crate::binlog::folder::{self, name_after, split_name};
use crate::binlog::frame::FLAGS_AT;
use crate::feed::{Fed, Feed, Outlet, Resume};
use crate::pointer::Start;

/// A look that finds nothing is followed by a pause, which doubles from the first to the second.
const PAUSES: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(100)];
const LISTING_INTERVAL: Duration = Duration::from_secs(1);

pub struct Directory {
    pub folder: PathBuf,
    pub base_name: Option<String>,
}

#[async_trait]
impl Feed for Directory {
    async fn run(&self, from: Resume, out: &Outlet, context: &Context) -> Result<()> {
        let (file, position) = match from {
            Resume::Saved(pointer, _) => (pointer.file, pointer.position),
            Resume::Fresh(start) => {
                let (oldest, mut reached) = (self.oldest(context).await?, Default::default());
                let result = self.follow_all(oldest, &mut reached, out, context).await;
                let (Err(error), Start::Position { file, position }) = (&result, start) else {
                    return result;
                };
                // A start position is the way past damage, so none before it may stop the source.
                if out.is_closed()
                    || (split_name(&reached.0), reached.1) >= (split_name(&file), position)
                {
                    return result;
                }
                context.report(format_args!(
                    "{error:#}; that is before the start, so only its DDL is missed"
                ));
                out.send(Fed::Gap).await?;
                (file, position)
            }
        };
        let mut log = self.open(&file)?.ok_or_else(|| self.purged(&file))?;
        log.seek(position);
        self.follow_all(log, &mut Default::default(), out, context).await
    }
}

impl Directory {
    /// `None` if the file is not there, or has no whole event yet.
    fn open(&self, name: &str) -> Result<Option<LogFile>> {
        let path = self.folder.join(name);
        match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            file => LogFile::open(
                file.with_context(|| format!("cannot read {}", path.display()))?,
                name,
            ),
        }
    }

    fn purged(&self, name: &str) -> anyhow::Error {
        anyhow::anyhow!(
            "{} is purged or empty, and was not read to its end. Put it back, or remove the \
             source's state to start afresh without its changes",
            self.folder.join(name).display()
        )
    }

    async fn oldest(&self, context: &Context) -> Result<LogFile> {
        loop {
            let names = folder::list(&self.folder, self.base_name.as_deref())?;
            if let Some(log) = names.first().map(|name| self.open(name)).transpose()?.flatten() {
                return Ok(log);
            }
            let base = self.base_name.as_deref().unwrap_or("binlog");
            let lack =
                format!("{} has no log with a name such as {base}.000001", self.folder.display());
            ensure!(!context.is_once(), lack);
            context.note(lack);
            tokio::time::sleep(PAUSES[1]).await;
        }
    }

    /// The logs that come after `name`.
    fn later(&self, name: &str) -> Result<Vec<String>> {
        let Some((base, number)) = split_name(name) else { return Ok(Vec::new()) };
        let mut names = folder::list(&self.folder, Some(base))?;
        names.retain(|name| split_name(name).is_some_and(|(_, own)| own > number));
        Ok(names)
    }

    /// Sends the log from here on. `reached` is left at the file and position of an error.
    async fn follow_all(
        &self,
        mut log: LogFile,
        reached: &mut (String, u64),
        out: &Outlet,
        context: &Context,
    ) -> Result<()> {
        loop {
            out.send(Fed::File { name: log.name.clone(), position: log.position() }).await?;
            if log.is_past_its_head() {
                out.send(Fed::Stored(Piece::Events(log.first.clone()))).await?;
            }
            let next = self.follow(&mut log, out, context).await;
            *reached = (log.name.clone(), log.position());
            match next? {
                Some(next) => log = next,
                None => return Ok(()),
            }
        }
    }

    /// Sends the rest of a file. The result is the next file, or `None` at the end of `--once`.
    async fn follow(
        &self,
        log: &mut LogFile,
        out: &Outlet,
        context: &Context,
    ) -> Result<Option<LogFile>> {
        let next_name = name_after(&log.name).context("the log's name does not end in a number")?;
        let (mut pause, mut synced) = (PAUSES[0], 0);
        let (mut next_listing, mut later_bytes, mut has_later) = (Instant::now(), 0, false);
        // Only what is read after the next file has been seen is sure to be the last of this one.
        let mut next = None;
        loop {
            if Instant::now() >= next_listing {
                let later = self.later(&log.name)?;
                let sizes =
                    later.iter().filter_map(|name| fs::metadata(self.folder.join(name)).ok());
                later_bytes = sizes.map(|file| file.len()).sum();
                has_later = later.last().is_some_and(|last| *last != next_name);
                next_listing = Instant::now() + LISTING_INTERVAL;
            }
            let unread = log.unread()?;
            context.metrics().set_gauge(UNREAD_BYTES, unread + later_bytes);
            if let Some(events) = if unread == 0 { None } else { blocking(|| log.read())? } {
                if log.position() > synced {
                    synced = log.position() + log.unread()?;
                    // So that a power cut leaves no pointer past the end. Not every file system can.
                    _ = blocking(|| context.storage().sync_input(&log.file, false));
                }
                out.send(Fed::Stored(events)).await?;
                pause = PAUSES[0];
            } else if self.reopen_if_replaced(log, || {
                next.is_some() || self.folder.join(&next_name).exists()
            })? {
                synced = 0;
            } else if let Some(next) = next {
                return leave(log, next, context).map(Some);
            } else if let Some(found) = self.open(&next_name)? {
                next = Some(found);
            } else if has_later {
                return Err(self.purged(&next_name));
            } else {
                if pause == PAUSES[0] {
                    out.send(Fed::CaughtUp).await?;
                }
                if context.is_once() {
                    return Ok(None);
                }
                tokio::time::sleep(pause).await;
                pause = PAUSES[1].min(2 * pause);
            }
        }
    }

    /// Goes on in a longer copy that has taken the file's place, as `rsync` leaves one.
    fn reopen_if_replaced(&self, log: &mut LogFile, has_next: impl Fn() -> bool) -> Result<bool> {
        let own = log.file.metadata()?;
        match fs::metadata(self.folder.join(&log.name)) {
            Ok(named) if (named.dev(), named.ino()) == (own.dev(), own.ino()) => return Ok(false),
            // A purge leaves a later file. Without one, the logs were reset.
            Err(_) if has_next() => return Ok(false),
            _ => {}
        }
        let mut copy = self.open(&log.name)?.ok_or_else(|| self.purged(&log.name))?;
        ensure!(
            copy.first[..FLAGS_AT] == log.first[..FLAGS_AT],
            "{} has been replaced by another log: the server has changed, or its logs were reset",
            log.name
        );
        copy.seek(log.position());
        copy.has_ended = log.has_ended;
        *log = copy;
        Ok(true)
    }
}

/// A server says that a file has ended, unless it dies.
fn leave(log: &LogFile, next: LogFile, context: &Context) -> Result<LogFile> {
    let place = format!("{}:{}", log.name, log.position());
    if !log.has_ended && !next.follows_a_start() {
        bail!("{place}: the file is cut short, though {} follows it", next.name);
    }
    if log.unread()? > 0 {
        ensure!(!log.ends_in_a_stop()?, "{place}: the transaction here is damaged");
        context.report(format_args!(
            "{place}: the server died before it committed the transaction here"
        ));
    }
    Ok(next)
}
