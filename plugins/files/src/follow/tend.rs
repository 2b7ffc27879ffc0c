//! What happens to a file once it is quiet: its last line is sent, and it is closed or marked done.

use std::time::Duration;

use flumen_engine::metrics::UNREAD_BYTES;
use flumen_engine::storage::{Disk, Storage, folder_of};

use super::SETTLE_TIME;
use super::file::{Followed, Framing, Rest};
use super::tracker::Tracker;

/// How long a rotated or deleted file must be quiet before it counts as finished.
const ROTATED_WAIT: Duration = Duration::from_secs(5);
/// How long a content that has lost its file is remembered, in case a copy or archive turns up.
const LOST_MILLIS: i64 = 60_000;
/// The same while its folder is missing or empty, as that of an unmounted disk is.
const UNMOUNTED_MILLIS: i64 = 24 * 3_600_000;

enum Finished {
    Yes,
    /// It has not been quiet for long enough.
    Soon,
    /// A writer has it open.
    No,
}

impl Tracker {
    /// Does what is due. The result is whether more will be due soon.
    pub fn tend(&mut self) -> bool {
        let (mut unread, mut deleted) = (Vec::with_capacity(self.files.len()), 0);
        let completes = !self.follower.follows_rotation();
        let mut due = Vec::new();
        for (stream, file) in &self.files {
            if file.seen.is_some() {
                unread.push((file.position.path.display(), file.unread_bytes()));
            }
            deleted += if file.is_deleted { file.position.length } else { 0 };
            let has_business =
                file.rest.is_some() || file.content.is_some() || file.position.lost.is_some();
            if !file.is_queued && (has_business || completes) {
                due.push(*stream);
            }
        }
        let metrics = self.context.metrics();
        metrics.set_lags(UNREAD_BYTES, unread);
        metrics.set_gauge("deleted_bytes", deleted);
        metrics.set_gauge("open_files", self.open.len() as u64);

        let mut done = Vec::new();
        let waiting = due.into_iter().filter(|stream| self.tend_file(*stream, &mut done)).count();
        self.complete(done);
        waiting > 0
    }

    fn tend_file(&mut self, stream: u64, done: &mut Vec<u64>) -> bool {
        let file = &self.files[&stream];
        if let Some(lost) = file.position.lost {
            let age = self.context.clock().now() - lost;
            let is_mounted = || {
                folder_of(&file.position.path)
                    .read_dir()
                    .is_ok_and(|mut entries| entries.next().is_some())
            };
            if age > UNMOUNTED_MILLIS || (age > LOST_MILLIS && (!file.has_begun() || is_mounted()))
            {
                self.forget(stream);
            }
            return false;
        }
        let (rest, is_deleted) = (file.rest, file.is_deleted);
        let has_an_end = file.is_read && (is_deleted || !self.follower.follows_rotation());
        let is_safe = file.is_safe();
        if is_safe && !is_deleted && file.quiet() >= self.follower.idle_timeout {
            self.close(stream);
        }
        match rest {
            Some(rest) => self.tend_rest(stream, rest),
            None if !has_an_end => false,
            None if !is_safe => true,
            None => match self.finished(stream) {
                Finished::Yes if is_deleted => {
                    self.lose(stream);
                    false
                }
                Finished::Yes => {
                    done.push(stream);
                    false
                }
                Finished::Soon => !is_deleted,
                Finished::No => false,
            },
        }
    }

    fn tend_rest(&mut self, stream: u64, rest: Rest) -> bool {
        let file = &self.files[&stream];
        let end = match (rest.lines_end, self.event_timeout()) {
            (Some(end), Some(timeout)) => {
                // Half a line shows that the writer is in the middle of something.
                let wait = if end < rest.end { timeout.max(ROTATED_WAIT) } else { timeout };
                (file.quiet() >= wait).then_some(end)
            }
            _ => match self.finished(stream) {
                Finished::Yes => Some(rest.end),
                Finished::Soon => None,
                Finished::No => {
                    if self.context.is_once() {
                        let path = self.files[&stream].position.path.display();
                        self.report_once(format!("the last line of {path} is still being written, and is left for the next run"));
                    }
                    return false;
                }
            },
        };
        if let Some(end) = end {
            self.break_at(stream, end);
            self.enqueue(stream);
        }
        true
    }

    /// Ends the last event of a file that was finished before it is read, so that it is sent in turn.
    pub fn end_if_finished(&mut self, stream: u64) {
        let file = &self.files[&stream];
        if file.unread_bytes() > 0
            && !file.is_packed()
            && matches!(self.finished(stream), Finished::Yes)
        {
            self.break_at(stream, self.files[&stream].position.length);
        }
    }

    fn break_at(&mut self, stream: u64, end: u64) {
        self.file(stream).rest = None;
        let breaks = &mut self.edit(stream).breaks;
        if breaks.last().is_none_or(|last| *last < end) {
            breaks.push(end);
            self.must_save = true;
        }
    }

    fn event_timeout(&self) -> Option<Duration> {
        let Framing::Lines(format) = &self.follower.framing else { return None };
        format.multiline.as_ref().map(|multiline| multiline.timeout)
    }

    /// Whether no more is to be expected in a file.
    fn finished(&mut self, stream: u64) -> Finished {
        let file @ Followed { position, .. } = &self.files[&stream];
        let wait = if !self.follower.follows_rotation() {
            SETTLE_TIME
        } else if position.is_rotated() || file.is_deleted || self.context.is_once() {
            ROTATED_WAIT.min(self.follower.idle_timeout)
        } else {
            self.follower.idle_timeout
        };
        match position.id {
            _ if file.quiet() < wait => Finished::Soon,
            Some(id) if self.writers.hold(id, file.quiet()) => Finished::No,
            _ => Finished::Yes,
        }
    }

    /// Marks files as done. Their positions are forgotten only once that is durable.
    fn complete(&mut self, mut streams: Vec<u64>) {
        let follower = self.follower.clone();
        let Some(completion) = follower.completion.as_ref().filter(|_| !streams.is_empty()) else {
            return;
        };
        let mut folders = Vec::new();
        let saved = self.save();
        streams.retain(|stream| {
            let Followed { position, seen, .. } = &self.files[stream];
            let look = position.id.and_then(|id| id.look_at(&position.path).ok().flatten());
            if saved.is_err() || look != *seen {
                return false;
            }
            let marked = completion.mark(&position.path, &mut folders);
            marked.map_err(|error| self.note_failure(error)).is_ok()
        });
        folders.sort();
        folders.dedup();
        match saved.and_then(|()| Ok(Disk.sync_many(&[], &folders)?)) {
            Ok(()) => streams.into_iter().for_each(|stream| _ = self.forget(stream)),
            Err(error) => self.note_failure(error),
        }
        self.must_save = true;
    }

    fn note_failure(&mut self, error: impl std::fmt::Display) {
        self.has_failed = true;
        self.report_once(format!("{error:#}"));
    }
}
