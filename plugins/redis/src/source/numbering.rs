//! Offsets for a stream's entries, by which stores skip what is read again.
//!
//! An entry's id cannot serve. A consumer gets lower ids after higher ones when it takes over from
//! another, when the group is rewound and when the stream is made again, and a mark on ids would
//! skip all of those. So entries are numbered in the order in which they are sent, and:
//!
//! - Each connection begins a new stream of offsets, so no number is ever given out twice.
//! - A read's numbers are synced with its fingerprint before it is sent, and forgotten once it is
//!   acknowledged.
//! - Pending entries get their old numbers again only if they are the very same read.
//!
//! Anything else is new to the stores, which at worst repeats it.

use std::collections::VecDeque;

use anyhow::Result;
use flumen_engine::flow::LiveStream;
use flumen_engine::storage::Changes;
use flumen_engine::{Context, blocking, new_stream};
use serde::{Deserialize, Serialize};

use super::entries::Fingerprint;
use crate::server::State;

const PREFIX: &str = "read/";

/// A read, and the origin that it was sent with.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Numbered {
    pub stream: u64,
    pub base: u64,
    pub fingerprint: Fingerprint,
}

impl Numbered {
    fn key(&self) -> String {
        format!("{PREFIX}{:016x}/{:016x}", self.stream, self.base)
    }
}

pub struct Numbering {
    state: State,
    /// The reads that earlier connections left unacknowledged, each stream's in their order.
    pub earlier: VecDeque<Numbered>,
    stream: u64,
    next: u64,
    _live: Vec<LiveStream>,
}

impl Numbering {
    pub fn load(state: State, context: &Context) -> Result<Self> {
        let mut this = Self {
            earlier: state.journal.entries(PREFIX)?.into_iter().map(|(_, read)| read).collect(),
            state,
            stream: new_stream(),
            next: 0,
            _live: Vec::new(),
        };
        if this.state.journal.is_damaged() {
            this.forget_all()?;
        }
        // Reads that are unacknowledged at the same time have rising ids.
        this.earlier.make_contiguous().sort_by_key(|read| read.fingerprint.first);
        let streams = this.earlier.iter().map(|read| read.stream).chain([this.stream]);
        this._live = streams.map(|stream| context.hold_stream(stream)).collect();
        Ok(this)
    }

    pub fn number(&mut self, fingerprint: Fingerprint) -> Result<Numbered> {
        let read = Numbered { stream: self.stream, base: self.next, fingerprint };
        self.next += fingerprint.count as u64;
        let mut changes = Changes::default();
        changes.set(read.key(), &read);
        blocking(|| self.state.journal.commit(changes))?;
        Ok(read)
    }

    pub fn forget(&mut self, reads: impl IntoIterator<Item = Numbered>) -> Result<()> {
        let mut changes = Changes::default();
        reads.into_iter().for_each(|read| changes.remove(read.key()));
        if changes.is_empty() { Ok(()) } else { blocking(|| self.state.journal.commit(changes)) }
    }

    pub fn forget_all(&mut self) -> Result<()> {
        self.earlier.clear();
        let reads = self.state.journal.entries(PREFIX)?;
        self.forget(reads.into_iter().map(|(_, read)| read))
    }
}
