//! The events that a client has not yet seen confirmed, and how they are cut into calls.

use std::collections::VecDeque;
use std::sync::Arc;

use flumen_engine::Batch;

use crate::datum::Encoder;

/// From this size on, a call is worth sending by itself, and takes no events of a further batch.
const AMPLE_CALL: usize = 128 << 10;
/// No call of several events is larger.
pub const LARGEST_CALL: usize = 512 << 10;

/// Events in order. The first of them may be in calls that are under way.
#[derive(Default)]
pub struct Backlog {
    batches: VecDeque<Arc<Batch>>,
    /// How many events of the first batch are confirmed.
    confirmed: usize,
    /// The batch and the event that the next call starts with.
    next: (usize, usize),
}

/// Events that are in no call yet.
pub struct Unsent {
    batches: Vec<Arc<Batch>>,
    start: usize,
}

impl Backlog {
    pub fn push(&mut self, batch: Batch) {
        self.batches.extend((!batch.is_empty()).then(|| Arc::new(batch)));
    }

    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    /// Enough of what is unsent for a call of up to `most` events.
    pub fn unsent(&self, most: usize) -> Option<Unsent> {
        let (mut events, mut bytes) = (0, 0);
        let batches = self.batches.range(self.next.0..).take_while(|batch| {
            let is_wanted = events < most.saturating_add(self.next.1) && bytes < AMPLE_CALL;
            (events, bytes) = (events + batch.len(), bytes + batch.weight());
            is_wanted
        });
        let batches: Vec<_> = batches.cloned().collect();
        (!batches.is_empty()).then_some(Unsent { batches, start: self.next.1 })
    }

    pub fn mark_sent(&mut self, count: usize) {
        self.next = self.after(self.next, count);
    }

    /// Forgets the first `count` events, which were sent.
    pub fn confirm(&mut self, count: usize) {
        let (whole, rest) = self.after((0, self.confirmed), count);
        self.batches.drain(..whole);
        (self.confirmed, self.next.0) = (rest, self.next.0 - whole);
    }

    /// Makes all that is not confirmed unsent.
    pub fn rewind(&mut self) {
        self.next = (0, self.confirmed);
    }

    fn after(&self, (mut index, mut event): (usize, usize), count: usize) -> (usize, usize) {
        event += count;
        while let Some(batch) = self.batches.get(index).filter(|batch| batch.len() <= event) {
            (index, event) = (index + 1, event - batch.len());
        }
        (index, event)
    }
}

impl Unsent {
    /// Fills `out` with the first event, and with as many more as fit the limits. The result is
    /// their number. It stops before any event, the first too, that has over `most_headers` headers.
    pub fn encode(
        &self,
        most_events: usize,
        most_bytes: usize,
        most_headers: usize,
        out: &mut Vec<u8>,
    ) -> usize {
        let (most_bytes, mut count, mut start) = (most_bytes.min(LARGEST_CALL), 0, self.start);
        out.clear();
        for batch in &self.batches {
            let encoder = Encoder::new(batch);
            let mut is_counted = false;
            for index in std::mem::take(&mut start)..batch.len() {
                if !is_counted && batch.event(index).headers().count() > most_headers {
                    return count;
                }
                is_counted = batch.has_uniform_headers();
                let length = out.len();
                encoder.encode(batch.event(index), out);
                if count > 0 && out.len() > most_bytes {
                    out.truncate(length);
                    return count;
                }
                count += 1;
                if count == most_events {
                    return count;
                }
            }
        }
        count
    }

    pub fn first(&self) -> Batch {
        self.batches[0].slice(self.start..self.start + 1)
    }
}
