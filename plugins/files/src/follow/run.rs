//! The follower's loop: read, send, scan and save. The last two go on while a channel is full.

use std::pin::Pin;
use std::time::Duration;

use anyhow::{Result, bail};
use flumen_engine::flow::{Progress, Receipt};
use flumen_engine::plugin::Intake;
use flumen_engine::{Backoff, finished};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until};

use super::content::Cursor;
use super::listing::Listing;
use super::tracker::Tracker;
use super::watch::{Hints, Watch};

const SAVE_INTERVAL: Duration = Duration::from_millis(250);
/// Polling takes at most one part in this many of a core.
const POLL_SHARE: u32 = 100;
/// Scans for changes that we know of take at most one part in this many.
const HINTED_SHARE: u32 = 10;
const LONGEST_POLL: Duration = Duration::from_secs(30);

type Sending = Pin<Box<dyn Future<Output = Result<(Receipt, (u64, Cursor))>> + Send>>;

struct Run {
    tracker: Tracker,
    intake: Intake,
    watch: Option<Watch>,
    progress: Progress<(u64, Cursor)>,
    /// When the last scan ended.
    scanned: Instant,
    /// Whether the last scan left something for soon after.
    is_waiting: bool,
    has_read_since_scan: bool,
    saving: Option<JoinHandle<Result<()>>>,
    next_save: Instant,
    /// When the position file is to be written, if positions have changed since it was.
    next_position_file: Option<Instant>,
    backoff: Backoff,
}

pub async fn follow(tracker: Tracker, intake: Intake) -> Result<()> {
    let now = Instant::now();
    let mut run = Run {
        // Without inotify, as past its limits, changes are still found by polling.
        watch: (!tracker.context.is_once()).then(Watch::new).and_then(Result::ok),
        tracker,
        intake,
        progress: Progress::default(),
        scanned: now,
        is_waiting: false,
        has_read_since_scan: false,
        saving: None,
        next_save: now,
        next_position_file: None,
        backoff: Backoff::default(),
    };
    run.scan();
    let result = run.until_stopped().await;
    let saved = run.finish().await;
    result.and(saved)?;
    if run.tracker.has_failed && run.tracker.context.is_once() {
        bail!("some files could not be read");
    }
    Ok(())
}

impl Run {
    async fn until_stopped(&mut self) -> Result<()> {
        let is_once = self.tracker.context.is_once();
        let mut sending = None;

        loop {
            if sending.is_none() {
                sending = self.read()?;
            }
            let is_drained =
                sending.is_none() && self.progress.is_empty() && !self.tracker.must_save;
            if is_once && is_drained {
                if std::mem::take(&mut self.has_read_since_scan) {
                    self.scan();
                    continue;
                } else if !self.is_waiting && !self.tracker.needs_scan {
                    return Ok(());
                }
            }
            let (next_scan, next_save) = (self.next_scan(), self.next_save());
            tokio::select! {
                biased;
                () = self.intake.stopped() => return Ok(()),
                safe = self.progress.next() => {
                    let (stream, cursor) = safe?;
                    self.tracker.settle(stream, cursor);
                    self.has_read_since_scan = true;
                }
                saved = finished(&mut self.saving) => self.note_save(saved)?,
                () = until(Some(next_scan)) => self.scan(),
                () = until(next_save) => self.start_save(),
                hints = hints(&mut self.watch) => self.tracker.take_hints(hints?),
                sent = sent(&mut sending) => {
                    let (receipt, position) = sent?;
                    self.progress.push(receipt, position);
                }
            }
        }
    }

    fn read(&mut self) -> Result<Option<Sending>> {
        loop {
            self.has_read_since_scan |= self.tracker.has_queued();
            if self.tracker.must_save {
                if self.backoff.failures() > 0 {
                    return Ok(None);
                }
                self.note_change();
                let saved = self.tracker.save();
                self.note_save(saved)?;
            } else if let Some((batch, position)) = self.tracker.next_batch() {
                let intake = self.intake.clone();
                return Ok(Some(Box::pin(
                    async move { Ok((intake.send(batch).await?, position)) },
                )));
            } else if !self.tracker.must_save {
                return Ok(None);
            }
        }
    }

    fn next_scan(&self) -> Instant {
        let (ended, cost) = (self.scanned, self.tracker.survey_time);
        ended
            + if self.tracker.needs_scan {
                (cost * HINTED_SHARE).max(Duration::from_millis(4))
            } else if self.is_waiting && self.tracker.context.is_once() {
                (cost * HINTED_SHARE).max(Duration::from_millis(50))
            } else {
                (cost * POLL_SHARE).min(LONGEST_POLL).max(self.tracker.follower.poll_interval)
            }
    }

    fn scan(&mut self) {
        let start = Instant::now();
        let mut listing =
            Listing::of(&self.tracker.follower.groups, |path| self.tracker.is_own(path));
        let places = std::mem::take(&mut listing.places);
        let has_new_watch = self.watch.as_mut().is_some_and(|watch| watch.cover(places));
        let has_put_off = self.tracker.scan(listing, start.into_std());
        self.is_waiting = self.tracker.tend() || has_put_off;
        // A new watch has missed what happened since the listing.
        self.tracker.needs_scan |= has_new_watch;
        self.scanned = Instant::now();
    }

    fn next_save(&self) -> Option<Instant> {
        let is_due = !self.tracker.unsaved.is_empty() || self.backoff.failures() > 0;
        let next = if is_due {
            Some(self.next_save)
        } else {
            self.next_position_file.map(|due| due.max(self.next_save))
        };
        next.filter(|_| self.saving.is_none())
    }

    fn note_change(&mut self) {
        let files = &self.tracker.follower.position_files;
        if files.own.is_some() && !self.tracker.unsaved.is_empty() {
            self.next_position_file.get_or_insert(Instant::now() + files.interval);
        }
    }

    fn start_save(&mut self) {
        self.note_change();
        self.tracker.stage();
        let is_file_due = self.next_position_file.take_if(|due| *due <= Instant::now()).is_some();
        let entries = is_file_due.then(|| self.tracker.position_entries());
        let Tracker { follower, context, store, .. } = &self.tracker;
        let (follower, context, store) = (follower.clone(), context.clone(), store.clone());
        self.saving = Some(tokio::task::spawn_blocking(move || {
            store.save()?;
            entries
                .map_or(Ok(()), |entries| follower.position_files.write(&context, &store, &entries))
        }));
        self.next_save = Instant::now() + SAVE_INTERVAL;
    }

    /// After a failure, as on a full disk, reading waits until a save has succeeded.
    fn note_save(&mut self, saved: Result<()>) -> Result<()> {
        self.tracker.context.metrics().set_failing(saved.is_err());
        match saved {
            Ok(()) => self.backoff.reset(),
            Err(error) if self.tracker.context.is_once() => return Err(error),
            Err(error) => {
                self.tracker
                    .context
                    .report(format_args!("{error:#}; reading waits until positions can be saved"));
                self.tracker.must_save = true;
                self.next_save = Instant::now() + self.backoff.next_delay();
            }
        }
        Ok(())
    }

    /// Waits for the events on their way, saving as they become safe, since it may be cut short.
    async fn finish(&mut self) -> Result<()> {
        let mut settled = Ok(());
        while !self.progress.is_empty() {
            let next_save = self.next_save();
            tokio::select! {
                safe = self.progress.next() => match safe {
                    Ok((stream, cursor)) => self.tracker.settle(stream, cursor),
                    Err(unsettled) => settled = Err(unsettled.into()),
                },
                _ = finished(&mut self.saving) => {}
                () = until(next_save) => self.start_save(),
            }
        }
        if self.saving.is_some() {
            _ = finished(&mut self.saving).await;
        }
        self.tracker.save()?;
        let Tracker { follower, context, store, .. } = &self.tracker;
        follower.position_files.write(context, store, &self.tracker.position_entries())?;
        settled
    }
}

async fn until(time: Option<Instant>) {
    match time {
        Some(time) if time <= Instant::now() => {}
        Some(time) => sleep_until(time).await,
        None => std::future::pending().await,
    }
}

async fn hints(watch: &mut Option<Watch>) -> std::io::Result<Hints> {
    match watch {
        Some(watch) => watch.hints().await,
        None => std::future::pending().await,
    }
}

async fn sent(slot: &mut Option<Sending>) -> Result<(Receipt, (u64, Cursor))> {
    let Some(sending) = slot else { return std::future::pending().await };
    let result = sending.await;
    *slot = None;
    result
}
