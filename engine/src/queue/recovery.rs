//! Opening a queue. Only what was written since the last checkpoint is read.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use super::segment::{self, Item, START, Scanner, Segment};
use super::{CURSOR_KEY, JOURNAL_FILE, JOURNAL_KIND, Position, WRITTEN_KEY};
use crate::Context;
use crate::flow::Marks;
use crate::storage::{Access, Journal};

pub struct Recovered {
    pub lock: Box<dyn Send + Sync>,
    pub journal: Journal,
    pub marks: Marks,
    pub segments: BTreeMap<u64, Segment>,
    pub cursor: Position,
    pub written: Position,
}

pub fn recover(context: &Context, folder: &Path) -> Result<Recovered> {
    let storage = context.storage();
    storage.create_dirs(folder, Access::Private)?;
    let lock = storage.lock(folder)?;
    let journal = Journal::open(storage, &folder.join(JOURNAL_FILE), JOURNAL_KIND)?;
    let mut marks = Marks::load(&journal, context)?;
    let mut segments = segment::list(storage.as_ref(), folder)?;
    let oldest = segments.values().next().map(Segment::start).unwrap_or_default();
    let cursor = journal.get(CURSOR_KEY)?.unwrap_or(oldest);
    let mut written: Position = journal.get(WRITTEN_KEY)?.unwrap_or_default();

    let newest = segments.keys().next_back().copied();
    for (_, segment) in segments.range_mut(written.segment..) {
        if segment.first_event > written.segment || written.offset == 0 {
            written =
                Position { events: written.events.max(segment.first_event), ..segment.start() };
        }
        let durable = if Some(segment.first_event) == newest {
            known_durable(context, segment, written.offset)?
        } else {
            u64::MAX
        };
        let mut scanner = Scanner::open(storage.as_ref(), segment.clone(), written.offset)?;
        while let Some(item) = scanner.next()? {
            match item {
                Item::Record(record) => {
                    record.mark.into_iter().for_each(|mark| marks.advance(mark));
                    written = record.end;
                }
                // Once synced, so not torn by a crash. The reader reports it and goes on behind it.
                Item::Damage(bytes) if bytes.start < durable => written.offset = bytes.end,
                Item::Damage(_) => break,
            }
        }
        if written.offset < segment.length {
            let bytes = segment.length - written.offset;
            tracing::warn!(
                "{}: cut {bytes} bytes that were never confirmed from {}",
                context.label(),
                segment.path.display()
            );
            // A copy is a courtesy, and a full disk must not stop the start.
            _ = segment.set_aside(storage.as_ref(), written.offset..segment.length, "last-cut.bin");
            segment.length = written.offset;
        }
        // A killed writer may have left whole records unsynced, and readers must see only synced ones.
        storage.truncate(&segment.path, segment.length)?;
    }
    // The next segment would have the same name as one that holds no event.
    for (_, empty) in segments
        .extract_if(.., |first, segment| segment.length <= START || *first >= written.events)
    {
        storage.remove(&empty.path)?;
    }
    storage.sync_dir(folder)?;
    for segment in segments.values_mut() {
        segment.live = Some(Arc::new(context.hold_stream(segment.stream)));
    }
    Ok(Recovered { lock, journal, marks, segments, cursor, written })
}

/// How much of `segment` its own records show to have been synced.
fn known_durable(context: &Context, segment: &Segment, from: u64) -> Result<u64> {
    let mut scanner = Scanner::open(context.storage().as_ref(), segment.clone(), from)?;
    let mut durable = from;
    while let Some(item) = scanner.next()? {
        if let Item::Record(record) = item {
            durable = durable.max(record.synced);
        }
    }
    Ok(durable)
}
