use std::sync::Arc;

use super::headers::{HeaderTable, NONE};
use super::{Batch, Row};

/// Builds a [`Batch`] event by event, copying the bodies into one buffer of under 4 GiB.
///
/// ```
/// use flumen_engine::BatchBuilder;
///
/// let mut builder = BatchBuilder::default();
/// builder.push(b"hello").header("host", "web1");
/// assert_eq!(builder.finish().event(0).body(), b"hello");
/// ```
#[derive(Debug, Default)]
pub struct BatchBuilder {
    data: Vec<u8>,
    rows: Vec<Row>,
    own: HeaderTable,
    /// The first event's values of the headers that every event so far has.
    shared: Vec<(String, String)>,
}

/// The event that was last pushed to a [`BatchBuilder`].
#[derive(Debug)]
pub struct NewEvent<'a> {
    row: &'a mut Row,
    own: &'a mut HeaderTable,
    shared: &'a [(String, String)],
}

impl BatchBuilder {
    /// A builder with room for `bytes` of bodies.
    pub fn with_capacity(bytes: usize) -> Self {
        Self { data: Vec::with_capacity(bytes), ..Self::default() }
    }

    /// Makes room for `count` more headers, whose names and values take `bytes`.
    pub fn reserve_headers(&mut self, count: usize, bytes: usize) {
        self.own.reserve(count, bytes);
    }

    /// Adds an event. Unless it is given another, its offset is its number, counting from 1.
    #[inline]
    pub fn push(&mut self, body: &[u8]) -> NewEvent<'_> {
        self.push_with(|data| data.extend_from_slice(body))
    }

    /// Adds an event whose body is what `write` appends to the buffer.
    #[inline]
    pub fn push_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> NewEvent<'_> {
        if !self.shared.is_empty() {
            self.share_only(|_| false);
        }
        self.push_row(NONE, write)
    }

    /// Like [`push_with`](Self::push_with), for an event with `headers`, whose names must differ.
    /// What the events have in common is kept once.
    #[inline]
    pub fn push_with_headers<'h>(
        &mut self,
        headers: impl Iterator<Item = (&'h str, &'h str)> + Clone,
        write: impl FnOnce(&mut Vec<u8>),
    ) -> NewEvent<'_> {
        if self.rows.is_empty() {
            self.shared = headers.map(|(name, value)| (name.into(), value.into())).collect();
            return self.push_row(NONE, write);
        }
        let (mut own, mut in_common) = (NONE, 0);
        for (index, (name, value)) in headers.clone().enumerate() {
            // Events mostly list their headers in the same order.
            let mut candidates = self.shared.get(index).into_iter().chain(&self.shared);
            let shared = candidates.find(|(known, _)| known == name);
            in_common += usize::from(shared.is_some());
            if shared.is_none_or(|(_, shared)| shared != value) {
                self.own.set(&mut own, name, Some(value));
            }
        }
        if in_common < self.shared.len() {
            self.share_only(|shared| headers.clone().any(|(name, _)| name == shared));
        }
        self.push_row(own, write)
    }

    /// Like [`push_with`](Self::push_with), for an event with the headers of the one before it.
    #[inline]
    pub fn push_with_same_headers(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> NewEvent<'_> {
        let own = self.own.duplicate(self.rows.last().map_or(NONE, |row| row.headers));
        self.push_row(own, write)
    }

    /// Gives the events so far their own copies of the other shared headers.
    #[cold]
    fn share_only(&mut self, stays: impl Fn(&str) -> bool) {
        for (name, value) in self.shared.extract_if(.., |(name, _)| !stays(name)) {
            for row in &mut self.rows {
                if self.own.list(row.headers).all(|(own, _)| own != name) {
                    self.own.set(&mut row.headers, &name, Some(&value));
                }
            }
        }
    }

    #[inline]
    fn push_row(&mut self, headers: u32, write: impl FnOnce(&mut Vec<u8>)) -> NewEvent<'_> {
        let start = self.data.len();
        write(&mut self.data);
        let row = Row { headers, ..Row::new(start..self.data.len(), self.rows.len() + 1) };
        // With a newline after each body, a text sink can write the buffer as it is.
        self.data.push(b'\n');
        NewEvent { row: self.rows.push_mut(row), own: &mut self.own, shared: &self.shared }
    }

    /// The number of events so far.
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Whether there are no events yet.
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// The bytes of bodies and headers so far.
    pub fn weight(&self) -> usize {
        self.data.len() + self.own.weight()
    }

    /// The batch. The builder is left empty.
    pub fn finish(&mut self) -> Batch {
        let Self { mut data, rows, own, shared } = std::mem::take(self);
        assert!(u32::try_from(data.len() + own.weight()).is_ok(), "a batch must stay under 4 GiB");
        // Channels count lengths, so spare capacity would be memory that nobody bounds.
        if data.capacity() > data.len() + data.len() / 2 {
            data.shrink_to_fit();
        }
        Batch {
            own: Arc::new(own),
            shared: Arc::new(shared),
            ..Batch::from_rows(data.into(), rows)
        }
    }
}

impl NewEvent<'_> {
    /// Sets a header, replacing an earlier one of that name.
    #[inline]
    pub fn header(&mut self, name: &str, value: &str) -> &mut Self {
        self.own.set(&mut self.row.headers, name, Some(value));
        self
    }

    /// Sets a header, unless the event already has one of that name.
    #[inline]
    pub fn header_if_absent(&mut self, name: &str, value: &str) -> &mut Self {
        if self.own.list(self.row.headers).all(|(own, _)| own != name)
            && self.shared.iter().all(|(shared, _)| shared != name)
        {
            self.header(name, value);
        }
        self
    }

    /// Sets the position just after the event, counted from the batch's [`base`](super::Origin::base).
    #[inline]
    pub fn offset(&mut self, past_base: u32) -> &mut Self {
        self.row.offset = past_base;
        self
    }
}
