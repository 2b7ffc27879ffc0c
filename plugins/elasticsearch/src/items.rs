//! What the answer for one document means.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Deserialize;

/// An index that has not been seen blocked for this long gets the whole wait again.
const MEMORY: Duration = Duration::from_secs(600);
const MOST_REMEMBERED: usize = 1000;

#[derive(Deserialize)]
pub struct Item {
    status: u16,
    #[serde(default)]
    error: Option<Box<Fault>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Fault {
    #[serde(rename = "type")]
    pub kind: String,
    reason: Option<String>,
    caused_by: Option<Box<Fault>>,
}

#[derive(Debug, PartialEq)]
pub enum Fate {
    Stored,
    Again,
    Refused,
}

/// Tells a bad document from a fault of its index or of the cluster.
pub struct Judge {
    patience: Duration,
    has_many_indexes: bool,
    /// When each index was first and last seen blocked.
    blocked: Mutex<HashMap<String, (Instant, Instant)>>,
}

impl Judge {
    pub fn new(patience: Duration, has_many_indexes: bool) -> Self {
        Self { patience, has_many_indexes, blocked: Mutex::default() }
    }

    pub fn fate(&self, item: &Item, index: impl FnOnce() -> String) -> Fate {
        let fault = item.error.as_deref();
        let kind = fault.map_or("", |fault| &fault.kind);
        let reason = fault.and_then(|fault| fault.reason.as_deref()).unwrap_or_default();
        match (item.status, kind) {
            (200..300, _) | (409, "version_conflict_engine_exception") => Fate::Stored,
            (400, "illegal_argument_exception") if reason.starts_with("pipeline with id") => {
                Fate::Again
            }
            // The second is the cluster's limit on shards, which stops new indexes.
            (401 | 403 | 404, _) | (400, "index_closed_exception" | "validation_exception") => {
                if self.has_many_indexes {
                    self.with_patience(index())
                } else {
                    Fate::Again
                }
            }
            (408 | 429 | 502..=504, _) => Fate::Again,
            (400..500, _) => Fate::Refused,
            // A failing shard recovers, but a script that fails on this document does not.
            _ => self.with_patience(index()),
        }
    }

    fn with_patience(&self, index: String) -> Fate {
        let (mut blocked, now) = (self.blocked.lock(), Instant::now());
        if blocked.len() >= MOST_REMEMBERED && !blocked.contains_key(&index) {
            blocked.retain(|_, (_, last)| now - *last < MEMORY);
            if blocked.len() >= MOST_REMEMBERED {
                return Fate::Refused;
            }
        }
        let (first, last) = blocked.entry(index).or_insert((now, now));
        if now - std::mem::replace(last, now) >= MEMORY {
            *first = now;
        }
        if now - *first < self.patience { Fate::Again } else { Fate::Refused }
    }
}

impl Display for Item {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "the server answered {} for a document", self.status)?;
        self.error.iter().try_for_each(|fault| write!(out, ": {}{fault}", fault.kind))
    }
}

impl Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.reason.iter().try_for_each(|reason| write!(out, ": {reason:.300}"))?;
        self.caused_by.iter().try_for_each(|cause| cause.fmt(out))
    }
}
