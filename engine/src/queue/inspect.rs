//! Reading a queue without changing it, whether or not its agent is running.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use super::segment::{self, Item, Scanner, Segment};
use super::{CURSOR_KEY, JOURNAL_FILE, JOURNAL_KIND, Position, WRITTEN_KEY};
use crate::Batch;
use crate::storage::{Journal, Storage};

/// What a queue has not yet seen delivered.
pub(crate) struct Contents {
    storage: Arc<dyn Storage>,
    segments: BTreeMap<u64, Segment>,
    cursor: Position,
    written: Position,
}

pub(crate) enum Finding<'a> {
    Events(&'a Batch),
    Damage(&'a Path, Range<u64>),
    /// Bytes at the very end that a crash has torn, or that are being written now.
    Unfinished(&'a Path, Range<u64>),
}

impl Contents {
    pub fn read(storage: &Arc<dyn Storage>, folder: &Path) -> Result<Self> {
        let journal = Journal::read(storage, &folder.join(JOURNAL_FILE), JOURNAL_KIND)?;
        let mut segments = segment::list(storage.as_ref(), folder)?;
        let oldest = segments.values().next().map(Segment::start).unwrap_or_default();
        let cursor: Position = journal.get(CURSOR_KEY)?.unwrap_or(oldest);
        let written = journal.get(WRITTEN_KEY)?.unwrap_or(oldest);
        Ok(Self {
            storage: storage.clone(),
            segments: segments.split_off(&cursor.segment),
            cursor,
            written,
        })
    }

    pub fn bytes(&self) -> u64 {
        self.segments
            .values()
            .map(|segment| segment.length.saturating_sub(self.cursor.max(segment.start()).offset))
            .sum()
    }

    /// The number of events. Only the records since the last checkpoint are read.
    pub fn events(&self) -> Result<u64> {
        let mut events = self.written.events.saturating_sub(self.cursor.events);
        self.scan_from(self.written, |finding| {
            events += if let Finding::Events(batch) = finding { batch.len() as u64 } else { 0 };
            Ok(())
        })?;
        Ok(events)
    }

    pub fn scan(&self, visit: impl FnMut(Finding<'_>) -> Result<()>) -> Result<()> {
        self.scan_from(self.cursor, visit)
    }

    fn scan_from(
        &self,
        from: Position,
        mut visit: impl FnMut(Finding<'_>) -> Result<()>,
    ) -> Result<()> {
        let end =
            self.segments.values().next_back().map(|newest| (newest.first_event, newest.length));
        for (&first_event, segment) in self.segments.range(from.segment..) {
            let mut scanner = Scanner::open(
                self.storage.as_ref(),
                segment.clone(),
                from.max(segment.start()).offset,
            )?;
            while let Some(item) = scanner.next()? {
                let unconfirmed = |bytes: &Range<u64>| {
                    (first_event, bytes.start) >= (self.written.segment, self.written.offset)
                };
                match item {
                    Item::Record(record) => visit(Finding::Events(&record.batch))?,
                    Item::Damage(bytes)
                        if Some((first_event, bytes.end)) == end && unconfirmed(&bytes) =>
                    {
                        visit(Finding::Unfinished(&segment.path, bytes))?;
                    }
                    Item::Damage(bytes) => visit(Finding::Damage(&segment.path, bytes))?,
                }
            }
        }
        Ok(())
    }
}
