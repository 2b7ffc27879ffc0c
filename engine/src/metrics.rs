//! What each component has done since the agent started.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::{Mutex, MutexGuard};

/// The gauge for the bytes that a source knows of and has not yet read.
pub const UNREAD_BYTES: &str = "unread_bytes";
/// The gauge for the events that wait at a source's server.
pub const LAG_EVENTS: &str = "lag_events";
/// The gauge for the age of what a source has last read, or 0 once it has caught up.
pub const LAG_SECONDS: &str = "lag_seconds";
/// The gauge that is 0 while a source or channel that retries by itself cannot use its server, and
/// else 1. The problem that it has last reported is taken to be the cause.
pub const CONNECTED: &str = "connected";

/// A number that only grows.
#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    /// Adds `count`.
    pub fn add(&self, count: u64) {
        self.0.fetch_add(count, Ordering::Relaxed);
    }

    /// The total.
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// How many events took how long.
#[derive(Debug, Default)]
pub struct Histogram {
    buckets: [Counter; Self::BOUNDS.len()],
    millis: Counter,
}

impl Histogram {
    /// The longest time in each bucket, in milliseconds.
    pub const BOUNDS: [u64; 14] =
        [1, 5, 10, 25, 50, 100, 250, 1000, 2500, 10_000, 60_000, 600_000, 3_600_000, u64::MAX];

    pub(crate) fn add(&self, millis: u64, events: u64) {
        self.buckets[Self::BOUNDS.partition_point(|bound| *bound < millis)].add(events);
        self.millis.add(millis.saturating_mul(events));
    }

    /// The events in each bucket.
    pub fn counts(&self) -> [u64; Self::BOUNDS.len()] {
        self.buckets.each_ref().map(Counter::get)
    }

    /// The times of all events together.
    pub fn total(&self) -> Duration {
        Duration::from_millis(self.millis.get())
    }
}

/// One component's counts. The engine keeps them, but for the gauges and a plugin's own drops.
#[derive(Debug, Default)]
pub struct Metrics {
    /// Events that a source or a channel took in, or that a sink stored.
    pub events: Counter,
    /// The bytes of their bodies.
    pub bytes: Counter,
    /// Events that interceptors removed on purpose.
    pub filtered: Counter,
    /// Events that are lost, such as those that a full optional channel did not take.
    pub dropped: Counter,
    /// Events that became dead letters.
    pub dead_letters: Counter,
    /// Problems that the component reported.
    pub failures: Counter,
    /// The times that a sink tried again, or that a source was started again.
    pub retries: Counter,
    /// Batches that a source took in, or that a sink was given.
    pub batches: Counter,
    /// Those of a sink's batches that were as large as it allows.
    pub full_batches: Counter,
    /// Events that a source turned away, since a channel was full.
    pub rejected: Counter,
    /// The batches that they came in.
    pub rejected_batches: Counter,
    /// Events that a channel handed out, or that a sink was given, counted at each try.
    pub handed: Counter,
    /// Events that a channel's sinks stored.
    pub delivered: Counter,
    /// The times that a sink was opened.
    pub opens: Counter,
    /// The times that it could not be.
    pub failed_opens: Counter,
    /// The time from an event's intake until a sink had stored it.
    pub delivery_time: Histogram,
    gauges: Mutex<BTreeMap<&'static str, u64>>,
    lags: Mutex<Lags>,
    activity: Mutex<Activity>,
}

/// How far a source is behind in each of its inputs, such as files or partitions.
#[derive(Clone, Debug, Default)]
pub struct Lags {
    /// The gauge that they add up to.
    pub gauge: &'static str,
    /// The number of inputs.
    pub inputs: usize,
    /// The names and lags of those that are furthest behind, in that order.
    pub worst: Vec<(String, u64)>,
}

/// Something that went wrong.
#[derive(Clone, Debug)]
pub struct Problem {
    /// When it was reported.
    pub time: Instant,
    /// What the log says of it. It may quote an event.
    pub text: String,
}

impl Problem {
    pub(crate) fn now(text: String) -> Option<Self> {
        Some(Self { time: Instant::now(), text })
    }
}

/// When a component last worked, and when it last did not.
#[derive(Clone, Debug)]
pub struct Activity {
    /// When it was started, by the agent's start or by a reload.
    pub started: SystemTime,
    /// When a source last took events in, or a sink last stored some. At first, its start.
    pub moved: Instant,
    /// The last problem that it reported.
    pub problem: Option<Problem>,
    /// The last time that it made dead letters.
    pub refusal: Option<Problem>,
    /// Since when a source has been unable to go on.
    pub failing: Option<Instant>,
    /// Since when the gauge [`CONNECTED`] has been 0.
    pub disconnected: Option<Instant>,
    /// How long a sink may hold events back on purpose, to store many at once.
    pub commit_delay: Duration,
}

impl Default for Activity {
    fn default() -> Self {
        Self {
            started: SystemTime::now(),
            moved: Instant::now(),
            problem: None,
            refusal: None,
            failing: None,
            disconnected: None,
            commit_delay: Duration::ZERO,
        }
    }
}

impl Metrics {
    /// Sets a figure that is particular to the component. Its name is in snake case, and ends in
    /// `_bytes` or `_seconds` if that is its unit, or in `_time` for seconds since 1970.
    pub fn set_gauge(&self, name: &'static str, value: u64) {
        self.gauges.lock().insert(name, value);
        if name == CONNECTED {
            let since = &mut self.activity.lock().disconnected;
            *since = (value == 0).then(|| since.unwrap_or_else(Instant::now));
        }
    }

    /// The last value of a gauge, or 0.
    pub fn gauge(&self, name: &str) -> u64 {
        self.gauges.lock().get(name).copied().unwrap_or_default()
    }

    /// Every gauge that has been set.
    pub fn gauges(&self) -> BTreeMap<&'static str, u64> {
        self.gauges.lock().clone()
    }

    /// States the lag in each input, and sets `gauge` to their sum.
    pub fn set_lags<Name: Display>(&self, gauge: &'static str, mut inputs: Vec<(Name, u64)>) {
        const MOST_KEPT: usize = 200;
        self.set_gauge(gauge, inputs.iter().map(|(_, lag)| lag).sum());
        inputs.sort_by_key(|(_, lag)| std::cmp::Reverse(*lag));
        let worst = inputs.iter().take(MOST_KEPT).map(|(name, lag)| (name.to_string(), *lag));
        *self.lags.lock() = Lags { gauge, inputs: inputs.len(), worst: worst.collect() };
    }

    /// What [`set_lags`](Self::set_lags) has last stated.
    pub fn lags(&self) -> Lags {
        self.lags.lock().clone()
    }

    /// When the component last worked, and when it last did not.
    pub fn activity(&self) -> Activity {
        self.activity.lock().clone()
    }

    /// States whether a source cannot go on, for the cause that it has last reported. The engine
    /// does so for a task that fails, and takes it back when events come.
    pub fn set_failing(&self, is_failing: bool) {
        let since = &mut self.activity.lock().failing;
        *since = is_failing.then(|| since.unwrap_or_else(Instant::now));
    }

    pub(crate) fn edit_activity(&self) -> MutexGuard<'_, Activity> {
        self.activity.lock()
    }

    pub(crate) fn note_progress(&self) {
        let mut activity = self.activity.lock();
        (activity.moved, activity.failing) = (Instant::now(), None);
    }

    /// Forgets what was true only of the component that a reload has replaced.
    pub(crate) fn note_start(&self) {
        self.gauges.lock().clear();
        *self.lags.lock() = Lags::default();
        let mut activity = self.activity.lock();
        let (problem, refusal) = (activity.problem.take(), activity.refusal.take());
        *activity = Activity { problem, refusal, ..Activity::default() };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_falls_in_the_first_bucket_that_reaches_it() {
        let histogram = Histogram::default();
        [0, 1, 2, 5, 4_000_000].into_iter().for_each(|millis| histogram.add(millis, 10));
        assert_eq!(histogram.counts(), [20, 20, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 10]);
        assert_eq!(histogram.total(), Duration::from_millis(40_000_080));
    }

    #[test]
    fn all_lags_are_summed_and_only_the_worst_are_kept() {
        let metrics = Metrics::default();
        metrics.set_lags(UNREAD_BYTES, (1..=1000).map(|lag| (lag, lag)).collect());
        let Lags { inputs, worst, .. } = metrics.lags();
        assert_eq!((inputs, worst.len(), metrics.gauge(UNREAD_BYTES)), (1000, 200, 500_500));
        assert_eq!(worst[0], ("1000".to_owned(), 1000));
    }
}
