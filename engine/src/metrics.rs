//! What each component has done since the agent started.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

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

/// One component's counts. The engine keeps them, but for the gauges and a plugin's own drops.
#[derive(Debug, Default)]
pub struct Metrics {
    /// Events that a source took in, or that a sink stored.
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
    gauges: Mutex<BTreeMap<&'static str, u64>>,
}

/// The gauge for the bytes that a source knows of and has not yet read.
pub const UNREAD_BYTES: &str = "unread_bytes";

impl Metrics {
    /// Sets a figure that is particular to the component.
    pub fn set_gauge(&self, name: &'static str, value: u64) {
        self.gauges.lock().insert(name, value);
    }

    /// The last value of a gauge, or 0.
    pub fn gauge(&self, name: &str) -> u64 {
        self.gauges.lock().get(name).copied().unwrap_or_default()
    }
}
