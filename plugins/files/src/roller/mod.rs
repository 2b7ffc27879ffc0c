//! The one roller under every sink that writes files: naming, limits, the cap on open files,
//! retention and recovery.
//!
//! A file's life, in which a crash at any point loses nothing and repeats nothing:
//!
//! 1. Its hidden draft name is committed to the sink's journal, and then it is created.
//! 2. Each commit syncs the files, and then records their lengths together with the marks.
//! 3. After its first commit it is renamed to a free name, so a visible file is never empty.
//! 4. After its last commit it loses its in-use name, and its record is removed.
//!
//! Recovery cuts each recorded file to its committed length and goes on from step 3.

mod codec;
mod file;
mod ledger;
mod naming;
mod retention;
mod sorting;
mod writer;

use std::time::Duration;

pub use codec::{Codec, Gzip, Zstd};
use flumen_engine::plugin::Serializer;
pub use naming::Naming;
pub use retention::Retention;
pub use writer::Roller;

/// All that a [`Roller`] is told by its sink.
pub struct Rolling {
    /// Where files go and what they are called.
    pub naming: Naming,
    /// When a file is closed.
    pub limits: Limits,
    /// When closed files are removed.
    pub retention: Retention,
    /// How events become bytes.
    pub serializer: Box<dyn Serializer>,
    /// How those bytes are compressed.
    pub codec: Option<Box<dyn Codec>>,
    /// The most handles to hold.
    pub max_open_files: usize,
    /// How long a small write may wait for others before it is committed.
    pub commit_delay: Duration,
}

/// When a file is closed, besides the end of its period. Zero is no limit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    /// This long after its first event.
    pub age: Duration,
    /// This long after its last event.
    pub idle: Duration,
    /// Before an event that would take it past this size, uncompressed.
    pub bytes: u64,
    /// Once its events' bodies have reached this size.
    pub body_bytes: u64,
    /// Once it has this many events.
    pub events: u64,
    /// When it is the longest idle of this many, and another is needed.
    pub files: usize,
}
