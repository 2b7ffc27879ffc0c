//! One open file: what more fits in it, when it is due, and the bytes that wait to be written.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use flumen_engine::Batch;
use flumen_engine::storage::File;

use super::sorting::Bucket;
use super::{Codec, Limits};

/// How long a file whose period is over waits for more late events.
const LATE_GRACE_MILLIS: i64 = 5000;
/// Smaller pieces are gathered into one write.
const WORTH_A_WRITE: usize = 32 << 10;

/// How much a file holds, before compression.
#[derive(Clone, Copy, Default)]
pub struct Fill {
    pub events: u64,
    pub bytes: u64,
    pub body_bytes: u64,
}

pub struct OpenFile {
    pub bucket: Bucket,
    pub opened: i64,
    pub last_event: i64,
    pub fill: Fill,
    pub unwritten: Vec<Bytes>,
    /// The bytes that have been written. While this is 0, the file does not exist.
    pub length: u64,
    pub handle: Option<Arc<dyn File>>,
    /// Whether it has been written to since the last commit began.
    pub needs_sync: bool,
}

fn room(limit: u64, used: u64) -> u64 {
    if limit == 0 { u64::MAX } else { limit.saturating_sub(used) }
}

impl Fill {
    pub fn is_full(self, limits: &Limits) -> bool {
        room(limits.events, self.events) == 0
            || room(limits.body_bytes, self.body_bytes) == 0
            || self.bytes_left(limits) == 0
    }

    pub fn bytes_left(self, limits: &Limits) -> u64 {
        room(limits.bytes, self.bytes)
    }

    /// How many events from `start` on may fit, at least one, judging by their bodies.
    pub fn admits(self, limits: &Limits, batch: &Batch, start: usize) -> usize {
        let most = room(limits.events, self.events).min((batch.len() - start) as u64) as usize;
        if limits.bytes == 0 && limits.body_bytes == 0 {
            return most;
        }
        let mut bodies = 0;
        let fits = |index: &usize| {
            let before = bodies;
            bodies += batch.event(*index).body().len() as u64;
            before < room(limits.body_bytes, self.body_bytes) && bodies <= self.bytes_left(limits)
        };
        (start..start + most).take_while(fits).count().max(1)
    }
}

impl OpenFile {
    pub fn new(bucket: Bucket, now: i64) -> Self {
        Self {
            bucket,
            opened: now,
            last_event: now,
            fill: Fill::default(),
            unwritten: Vec::new(),
            length: 0,
            handle: None,
            needs_sync: false,
        }
    }

    /// When the file is to be closed if no other event comes.
    pub fn due(&self, limits: &Limits) -> Option<i64> {
        let after = |time: i64, limit: std::time::Duration| {
            (!limit.is_zero()).then(|| time + limit.as_millis() as i64)
        };
        let period_over = self.bucket.period.as_ref().map(|period| {
            let end = if self.opened < period.end {
                period.end
            } else {
                self.last_event + LATE_GRACE_MILLIS
            };
            // Neither a time far ahead nor a trickle of late events keeps a file open for long.
            end.min(self.opened + (period.end - period.start).max(LATE_GRACE_MILLIS))
        });
        [after(self.opened, limits.age), after(self.last_event, limits.idle), period_over]
            .into_iter()
            .flatten()
            .min()
    }

    /// Writes what waits through `file`.
    pub fn write(
        &mut self,
        file: &dyn File,
        codec: Option<&dyn Codec>,
        scratch: &mut Vec<u8>,
    ) -> io::Result<()> {
        self.needs_sync = true;
        let mut append = |bytes: &[u8]| {
            self.length += bytes.len() as u64;
            if bytes.is_empty() { Ok(()) } else { file.append(bytes) }
        };
        scratch.clear();
        for piece in std::mem::take(&mut self.unwritten) {
            if codec.is_none() && piece.len() >= WORTH_A_WRITE {
                append(scratch)?;
                scratch.clear();
                append(&piece)?;
            } else {
                scratch.extend_from_slice(&piece);
            }
        }
        let Some(codec) = codec else { return append(scratch) };
        let mut compressed = Vec::new();
        codec.compress(scratch, &mut compressed)?;
        append(&compressed)
    }
}
