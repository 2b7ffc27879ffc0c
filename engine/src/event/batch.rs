use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::headers::{HeaderTable, NONE};
use super::{BatchBuilder, Event};

/// Events that travel together: one buffer of bodies, and headers kept once where they are shared.
///
/// ```
/// use flumen_engine::Batch;
///
/// let mut batch = Batch::from_bodies(["INFO up", "WARN slow"]);
/// batch.set_header("host", "web1");
/// batch.retain(|event| event.body().starts_with(b"WARN"));
/// assert_eq!(batch.event(0).header("host"), Some("web1"));
/// ```
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub(super) data: Bytes,
    pub(super) rows: Vec<Row>,
    pub(super) shared: Arc<Vec<(String, String)>>,
    pub(super) own: Arc<HeaderTable>,
    pub(super) received: i64,
    pub(super) origin: Option<Origin>,
}

/// One event: the bounds of its body, its first own header, and its offset past the origin's base.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Row {
    pub start: u32,
    pub end: u32,
    pub headers: u32,
    pub offset: u32,
}

impl Row {
    #[inline]
    pub fn new(body: Range<usize>, offset: usize) -> Self {
        Self {
            start: body.start as u32,
            end: body.end as u32,
            headers: NONE,
            offset: offset as u32,
        }
    }

    #[inline]
    pub fn body(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// Where a batch was read, so that a store can tell a replay from new events.
///
/// An event's offset is the position just after it. Offsets rise strictly within a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    /// A stream in one epoch. Whenever its offsets could mean something new, it gets a new number.
    pub stream: u64,
    /// The position before the first event of the batch as it was read.
    pub base: u64,
    /// A digest of the settings that routed the batch, or 0 if a replay could go another way.
    pub(crate) route: u64,
}

impl Batch {
    /// A batch of events with these bodies and no headers.
    pub fn from_bodies(bodies: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let mut builder = BatchBuilder::default();
        for body in bodies {
            builder.push(body.as_ref());
        }
        builder.finish()
    }

    pub(crate) fn from_rows(data: Bytes, rows: Vec<Row>) -> Self {
        Self { data, rows, ..Self::default() }
    }

    /// The number of events.
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Whether there are no events.
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// The event at `index`, which must be below [`len`](Self::len).
    #[inline]
    pub fn event(&self, index: usize) -> Event<'_> {
        Event { batch: self, row: self.rows[index] }
    }

    /// The events, in order.
    #[inline]
    pub fn events(&self) -> impl ExactSizeIterator<Item = Event<'_>> + DoubleEndedIterator + Clone {
        self.rows.iter().map(|&row| Event { batch: self, row })
    }

    /// The total length of the bodies.
    pub fn body_bytes(&self) -> usize {
        self.rows.iter().map(|row| (row.end - row.start) as usize).sum()
    }

    /// The bytes of memory that the batch keeps alive.
    pub fn weight(&self) -> usize {
        size_of::<Self>() + self.data.len() + size_of_val(self.rows.as_slice()) + self.own.weight()
    }

    /// When the source took the batch in, in milliseconds since 1970.
    pub fn received(&self) -> i64 {
        self.received
    }

    /// Sets the intake time. The engine does so for a batch that is sent without one.
    pub fn set_received(&mut self, millis: i64) {
        self.received = millis;
    }

    /// Where the batch was read, if its source can read it again.
    pub fn origin(&self) -> Option<Origin> {
        self.origin
    }

    /// Says that the events' offsets count from `base` in `stream`.
    pub fn set_origin(&mut self, stream: u64, base: u64) {
        self.origin = Some(Origin { stream, base, route: 1 });
    }

    pub(crate) fn set_route(&mut self, route: u64) {
        if let Some(origin) = &mut self.origin {
            origin.route = route;
        }
    }

    /// Whether every event has the same headers, so that the first can stand for all.
    pub fn has_uniform_headers(&self) -> bool {
        self.own.is_empty()
    }

    /// Sets a header on every event.
    pub fn set_header(&mut self, name: &str, value: &str) {
        self.remove_own(name);
        let shared = Arc::make_mut(&mut self.shared);
        match shared.iter_mut().find(|(known, _)| known == name) {
            Some((_, old)) => value.clone_into(old),
            None => shared.push((name.to_owned(), value.to_owned())),
        }
    }

    /// Makes room for `count` more headers of single events, whose names and values take `bytes`.
    pub fn reserve_headers(&mut self, count: usize, bytes: usize) {
        Arc::make_mut(&mut self.own).reserve(count, bytes);
    }

    /// Sets a header on the events that lack it.
    pub fn set_header_if_absent(&mut self, name: &str, value: &str) {
        if self.shared.iter().any(|(known, _)| known == name) {
            // Only an event that has dropped the shared header can lack it.
            for row in &mut self.rows {
                if self.own.list(row.headers).any(|own| own == (name, None)) {
                    Arc::make_mut(&mut self.own).set(&mut row.headers, name, Some(value));
                }
            }
        } else {
            Arc::make_mut(&mut self.shared).push((name.to_owned(), value.to_owned()));
        }
    }

    /// Removes a header from every event.
    pub fn remove_header(&mut self, name: &str) {
        self.remove_headers(|known| known == name);
    }

    /// Removes from every event the headers whose names are `unwanted`.
    pub fn remove_headers(&mut self, mut unwanted: impl FnMut(&str) -> bool) {
        Arc::make_mut(&mut self.shared).retain(|(name, _)| !unwanted(name));
        if !self.own.is_empty() {
            let own = Arc::make_mut(&mut self.own);
            self.rows.iter_mut().for_each(|row| own.remove_all(&mut row.headers, &mut unwanted));
        }
    }

    fn remove_own(&mut self, name: &str) {
        if !self.own.is_empty() {
            let own = Arc::make_mut(&mut self.own);
            self.rows.iter_mut().for_each(|row| own.remove(&mut row.headers, name));
        }
    }

    /// Keeps the events for which `keep` is true.
    #[inline]
    pub fn retain(&mut self, mut keep: impl FnMut(Event<'_>) -> bool) {
        let mut rows = std::mem::take(&mut self.rows);
        rows.retain(|&row| keep(Event { batch: self, row }));
        self.rows = rows;
    }

    /// The events in `range`, sharing this batch's buffer.
    pub fn slice(&self, range: Range<usize>) -> Self {
        self.with_rows(self.rows[range].to_vec())
    }

    /// The events at `indexes`, which must rise, sharing this batch's buffer.
    pub fn select(&self, indexes: impl IntoIterator<Item = usize>) -> Self {
        self.with_rows(indexes.into_iter().map(|index| self.rows[index]).collect())
    }

    pub(super) fn with_rows(&self, rows: Vec<Row>) -> Self {
        Self {
            data: self.data.clone(),
            rows,
            shared: self.shared.clone(),
            own: self.own.clone(),
            ..*self
        }
    }

    /// The bodies, each followed by a newline, if they already lie that way in memory.
    pub fn as_lines(&self) -> Option<Bytes> {
        let start = self.rows.first()?.start;
        let mut next = start;
        for row in &self.rows {
            if row.start != next || self.data.get(row.end as usize) != Some(&b'\n') {
                return None;
            }
            next = row.end + 1;
        }
        Some(self.data.slice(start as usize..next as usize))
    }

    /// Appends the bodies to `out`, each followed by a newline.
    pub fn write_lines(&self, out: &mut Vec<u8>) {
        out.reserve(self.body_bytes() + self.len());
        for event in self.events() {
            out.extend_from_slice(event.body());
            out.push(b'\n');
        }
    }
}
