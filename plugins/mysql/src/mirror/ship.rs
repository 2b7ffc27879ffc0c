//! The `mysql_binlog` source with `format = raw`.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use flumen_engine::config::{Check, Invalid};
use flumen_engine::flow::Progress;
use flumen_engine::plugin::{Intake, Replay, Source, Task};
use flumen_engine::storage::{Access, Changes, Journal};
use flumen_engine::{BatchBuilder, Result, async_trait, blocking};
use futures_util::FutureExt;

use super::logs::{Logs, Place};
use crate::binlog::folder::{self, split_name};
use crate::pointer::Start;

const KEY: &str = "place";
const POLL: Duration = Duration::from_millis(50);
const SAVE_EVERY: Duration = Duration::from_millis(200);

/// Sends the bytes of a folder's logs.
#[derive(Clone)]
pub struct Shipper {
    directory: PathBuf,
    base_name: Option<String>,
    /// The log to begin with, if not the oldest.
    first: Option<String>,
}

/// The place up to which the pieces are safe.
struct Saved {
    journal: Journal,
    progress: Progress<Place>,
    unsaved: Option<Place>,
    at: Instant,
}

#[async_trait]
impl Source for Shipper {
    async fn start(&self, intake: Intake) -> Result<Task> {
        let (storage, state) = (intake.context().storage(), intake.context().state_dir());
        let (lock, journal) = blocking(|| {
            storage.create_dirs(state, Access::Private)?;
            let lock = storage.lock(state)?;
            anyhow::Ok((lock, Journal::open(storage, &state.join("shipped.state"), "shipped")?))
        })?;
        let (this, place) = (self.clone(), journal.get(KEY)?);
        Ok(Box::pin(async move {
            let _lock = lock;
            let mut saved =
                Saved { journal, progress: Progress::default(), unsaved: None, at: Instant::now() };
            let shipped = this.ship(place, &intake, &mut saved).await;
            shipped.and(saved.save())
        }))
    }

    fn replay(&self) -> Replay {
        Replay::Unnumbered
    }

    fn would_read(&self, path: &Path) -> bool {
        std::path::absolute(&self.directory).is_ok_and(|folder| path.parent() == Some(&folder))
            && path.file_name().and_then(|name| split_name(name.to_str()?)).is_some()
    }

    fn can_end(&self) -> bool {
        true
    }
}

impl Shipper {
    pub fn build(
        directory: Option<String>,
        base_name: Option<String>,
        start: Start,
        check: &mut Check<'_>,
    ) -> Result<Box<dyn Source>, Invalid> {
        let unfit = ["url", "tables", "excludeTables", "includeDdl", "startGtids", "startTime"];
        if let Some(key) = unfit.into_iter().find(|key| check.has(key)) {
            return Err(check.error(key, "`format = raw` sends the whole files of a `directory`"));
        }
        let directory =
            directory.ok_or_else(|| check.error("directory", "`format = raw` needs it"))?;
        let first = match start {
            Start::Position { file, .. } => Some(file),
            _ => None,
        };
        Ok(Box::new(Self { directory: directory.into(), base_name, first }))
    }

    fn first_place(&self) -> Result<Option<Place>> {
        let name = match &self.first {
            Some(name) => Some(name.clone()),
            None => folder::list(&self.directory, self.base_name.as_deref())?.into_iter().next(),
        };
        Ok(name.map(Place::at_head_of))
    }

    async fn ship(
        &self,
        mut place: Option<Place>,
        intake: &Intake,
        saved: &mut Saved,
    ) -> Result<()> {
        let (mut logs, mut batch) = (None, BatchBuilder::default());
        while !intake.is_stopped() {
            saved.keep_up()?;
            if logs.is_none() {
                let place = place
                    .take()
                    .map_or_else(|| blocking(|| self.first_place()), |place| Ok(Some(place)))?;
                logs = place.map(|place| {
                    Logs::new(self.directory.clone(), place, intake.context().clone())
                });
            }
            if let Some(logs) = &mut logs {
                blocking(|| logs.read(&mut batch))?;
                if !batch.is_empty() {
                    tokio::select! {
                        receipt = intake.send(batch.finish()) => saved.progress.push(receipt?, logs.place.clone()),
                        () = intake.stopped() => {}
                    }
                    continue;
                }
            }
            if intake.context().is_once() {
                break;
            }
            tokio::time::sleep(POLL).await;
        }
        while !saved.progress.is_empty() {
            saved.unsaved = Some(saved.progress.next().await?);
            saved.keep_up()?;
        }
        Ok(())
    }
}

impl Saved {
    fn keep_up(&mut self) -> Result<()> {
        while let Some(place) = self.progress.next().now_or_never() {
            self.unsaved = Some(place?);
        }
        if self.at.elapsed() < SAVE_EVERY { Ok(()) } else { self.save() }
    }

    fn save(&mut self) -> Result<()> {
        let Some(place) = self.unsaved.take() else { return Ok(()) };
        let mut changes = Changes::default();
        changes.set(KEY, &place);
        self.at = Instant::now();
        blocking(|| self.journal.commit(changes))
    }
}
