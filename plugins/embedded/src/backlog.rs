//! Log lines on their way from the threads that log to the agent's channels.
//!
//! All threads append to one buffer, under a lock that is held for one copy. So lines keep their
//! order when a task moves between threads, and a thread that falls quiet or ends holds none back.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, SecondsFormat};
use flumen_engine::plugin::Intake;
use flumen_engine::{Batch, BatchBuilder, Context};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{MissedTickBehavior, interval};
use tracing::Level;

/// What a buffer keeps of the memory that a burst made it take.
const KEPT_BYTES: usize = 1 << 20;
const REPORT_INTERVAL: Duration = Duration::from_secs(1);

pub struct Settings {
    pub system: String,
    pub batch_size: usize,
    pub max_age: Duration,
    pub buffer_bytes: usize,
}

pub struct Backlog {
    settings: Settings,
    state: Mutex<State>,
    has_batch: Notify,
}

struct State {
    lines: Lines,
    /// It is 0 once the agent has stopped.
    most_bytes: usize,
    /// Lines that found no room, and that the agent's counts do not have yet.
    uncounted: u64,
}

#[derive(Default)]
struct Lines {
    text: String,
    entries: Vec<Entry>,
    /// Lines that came with these and found no room.
    dropped: u64,
}

struct Entry {
    end: usize,
    millis: i64,
    level: Level,
}

impl Backlog {
    pub fn new(settings: Settings) -> Arc<Self> {
        let state =
            State { lines: Lines::default(), most_bytes: settings.buffer_bytes, uncounted: 0 };
        Arc::new(Self { settings, state: state.into(), has_batch: Notify::new() })
    }

    #[inline]
    pub fn push(&self, level: Level, text: &str) {
        let millis = now();
        let mut state = self.state.lock();
        if state.lines.bytes() + text.len() >= state.most_bytes {
            state.lines.dropped += 1;
            state.uncounted += 1;
            return;
        }
        state.lines.push(millis, level, text);
        let fills_batch = state.lines.entries.len() == self.settings.batch_size;
        drop(state);
        // Waking costs a system call, so a batch that goes by age is found by a timer instead.
        if fills_batch {
            self.has_batch.notify_one();
        }
    }

    /// Hands lines to `intake` until the agent stops or the layer is gone.
    pub async fn forward(self: Arc<Self>, intake: Intake) {
        // Lines are dropped while a full channel holds up the sending, and that is the time to say so.
        let count_drops = async {
            loop {
                tokio::time::sleep(REPORT_INTERVAL).await;
                self.count_drops(intake.context());
            }
        };
        tokio::select! {
            () = self.send_all(&intake) => self.count_drops(intake.context()),
            () = count_drops => {}
        }
    }

    async fn send_all(self: &Arc<Self>, intake: &Intake) {
        let (mut lines, mut timer) = (Lines::default(), interval(self.settings.max_age));
        timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
        timer.reset();
        let mut is_last = false;
        while !is_last {
            tokio::select! {
                _ = timer.tick() => {}
                () = self.has_batch.notified() => {}
                () = intake.stopped() => {}
            }
            is_last = intake.is_stopped() || Arc::strong_count(self) == 1;
            {
                let mut state = self.state.lock();
                std::mem::swap(&mut state.lines, &mut lines);
                if is_last {
                    state.most_bytes = 0;
                }
            }
            if lines.dropped > 0 {
                let notice = format!("flumen: {}", overflow(lines.dropped));
                lines.push(now(), Level::WARN, &notice);
            }
            self.send(&lines, intake).await;
            lines.clear();
        }
    }

    async fn send(&self, lines: &Lines, intake: &Intake) {
        let (mut start, mut receipts) = (0, Vec::new());
        for entries in lines.entries.chunks(self.settings.batch_size) {
            let mut batch = to_batch(&lines.text, &mut start, entries);
            batch.set_header("systemName", &self.settings.system);
            receipts.push((entries.len(), intake.send(batch).await));
        }
        for (count, receipt) in receipts {
            if let Err(error) = async { anyhow::Ok(receipt?.await?) }.await {
                intake.context().report(format_args!("{count} log lines may be lost: {error:#}"));
            }
        }
    }

    fn count_drops(&self, context: &Context) {
        let count = std::mem::take(&mut self.state.lock().uncounted);
        if count > 0 {
            context.metrics().dropped.add(count);
            context.report(overflow(count));
        }
    }
}

impl Lines {
    #[inline]
    fn bytes(&self) -> usize {
        self.text.len() + size_of_val(self.entries.as_slice())
    }

    #[inline]
    fn push(&mut self, millis: i64, level: Level, text: &str) {
        self.text.push_str(text);
        self.entries.push(Entry { end: self.text.len(), millis, level });
    }

    fn clear(&mut self) {
        self.text.clear();
        self.text.shrink_to(KEPT_BYTES);
        self.entries.clear();
        self.entries.shrink_to(KEPT_BYTES / size_of::<Entry>());
        self.dropped = 0;
    }
}

/// The events of `entries`, whose lines begin at `start`. It moves `start` past them.
fn to_batch(text: &str, start: &mut usize, entries: &[Entry]) -> Batch {
    const PREFIX_BYTES: usize = "2027-01-02T10:00:00.000Z ERROR \n".len();
    let end = entries.last().map_or(*start, |last| last.end);
    let mut builder = BatchBuilder::with_capacity(end - *start + entries.len() * PREFIX_BYTES);
    for alike in entries.chunk_by(|one, next| (one.millis, one.level) == (next.millis, next.level))
    {
        let (millis, level) = (alike[0].millis, alike[0].level.as_str());
        let time = DateTime::from_timestamp_millis(millis).unwrap_or_default();
        let time = time.to_rfc3339_opts(SecondsFormat::Millis, true);
        for (index, entry) in alike.iter().enumerate() {
            let parts =
                [&time, " ", level, " ", &text[std::mem::replace(start, entry.end)..entry.end]];
            let write =
                |body: &mut Vec<u8>| parts.iter().for_each(|part| body.extend(part.as_bytes()));
            if index == 0 {
                let mut digits = itoa::Buffer::new();
                let headers = [("level", level), ("timestamp", digits.format(millis))];
                builder.push_with_headers(headers.into_iter(), write);
            } else {
                builder.push_with_same_headers(write);
            }
        }
    }
    builder.finish()
}

fn overflow(count: u64) -> String {
    format!("{count} log lines were dropped, since the buffer before the channel was full")
}

#[inline]
fn now() -> i64 {
    let since_1970 = std::time::UNIX_EPOCH.elapsed();
    since_1970.map_or(0, |time| time.as_millis() as i64)
}
