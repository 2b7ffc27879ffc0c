//! Changing a batch one event at a time.

use std::sync::Arc;

use super::headers::HeaderTable;
use super::{Batch, Row};

/// What becomes of an event in [`Batch::edit`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It goes on.
    Keep,
    /// It is filtered out on purpose.
    Drop,
    /// It becomes a dead letter, for this reason.
    Refuse(String),
}

/// Events that are refused for good, each with its reason. The engine stores them as dead letters.
#[derive(Clone, Debug, Default)]
#[must_use = "refused events are lost unless they reach the engine"]
pub struct Refusals(Vec<(Batch, String)>);

impl Refusals {
    /// No refusals.
    pub fn none() -> Self {
        Self::default()
    }

    /// Refuses every event of `batch`.
    pub fn push(&mut self, batch: Batch, reason: impl Into<String>) {
        self.0.push((batch, reason.into()));
    }

    /// Adds the refusals of `other`.
    pub fn append(&mut self, mut other: Self) {
        self.0.append(&mut other.0);
    }

    /// The number of events.
    pub fn len(&self) -> usize {
        self.0.iter().map(|(batch, _)| batch.len()).sum()
    }

    /// Whether nothing was refused.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The events, grouped with their reasons.
    pub fn iter(&self) -> impl Iterator<Item = (&Batch, &str)> {
        self.0.iter().map(|(batch, reason)| (batch, reason.as_str()))
    }
}

/// One event of a batch that is being edited.
#[derive(Debug)]
pub struct EventMut<'a, 'body> {
    body: &'body [u8],
    row: &'a mut Row,
    shared: &'a [(String, String)],
    own: &'a mut HeaderTable,
    new_bodies: &'a mut Vec<u8>,
    replaced: bool,
}

impl<'body> EventMut<'_, 'body> {
    /// The body as it was before this edit. It may be held while headers are set.
    #[inline]
    pub fn body(&self) -> &'body [u8] {
        self.body
    }

    /// Replaces the body with what `write` appends to the buffer.
    #[inline]
    pub fn set_body(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        self.row.start = self.new_bodies.len() as u32;
        write(self.new_bodies);
        self.row.end = self.new_bodies.len() as u32;
        self.new_bodies.push(b'\n');
        self.replaced = true;
    }

    /// The value of the header `name`.
    #[inline]
    pub fn header(&self, name: &str) -> Option<&str> {
        let own = self.own.list(self.row.headers).find(|(own, _)| *own == name);
        own.map_or_else(|| self.shared_header(name), |(_, value)| value)
    }

    /// Sets a header on this event.
    #[inline]
    pub fn set_header(&mut self, name: &str, value: &str) {
        self.own.set(&mut self.row.headers, name, Some(value));
    }

    /// Removes a header from this event.
    pub fn remove_header(&mut self, name: &str) {
        if self.shared_header(name).is_some() {
            self.own.set(&mut self.row.headers, name, None);
        } else {
            self.own.remove(&mut self.row.headers, name);
        }
    }

    fn shared_header(&self, name: &str) -> Option<&str> {
        self.shared.iter().find(|(shared, _)| shared == name).map(|(_, value)| value.as_str())
    }
}

impl Batch {
    /// Lets `edit` change, drop or refuse each event. A refused event keeps its former body.
    ///
    /// ```
    /// use flumen_engine::{Batch, Verdict};
    ///
    /// let mut batch = Batch::from_bodies(["shop up", "?"]);
    /// let refused = batch.edit(|event| match std::str::from_utf8(event.body()).ok().and_then(|text| text.split_once(' ')) {
    ///     Some((system, _)) => {
    ///         event.set_header("system", system);
    ///         Verdict::Keep
    ///     }
    ///     None => Verdict::Refuse("no system name".into()),
    /// });
    /// assert_eq!((batch.len(), refused.len()), (1, 1));
    /// ```
    #[inline]
    pub fn edit(&mut self, mut edit: impl FnMut(&mut EventMut<'_, '_>) -> Verdict) -> Refusals {
        let (data, shared, own) = (&self.data, &self.shared, Arc::make_mut(&mut self.own));
        let mut new_bodies = Vec::new();
        let mut refused: Vec<(Vec<Row>, String)> = Vec::new();
        // How many kept events came before the first new body. From there on, all are in `new_bodies`.
        let mut unmoved = 0;
        let mut moving = false;
        self.rows.retain_mut(|row| {
            let before = *row;
            let body = &data[row.body()];
            let mut event =
                EventMut { body, row, shared, own, new_bodies: &mut new_bodies, replaced: false };
            match edit(&mut event) {
                Verdict::Keep if event.replaced => moving = true,
                Verdict::Keep if moving => event.set_body(|out| out.extend_from_slice(body)),
                Verdict::Keep => unmoved += 1,
                Verdict::Drop => return false,
                Verdict::Refuse(reason) => {
                    let row = Row { headers: row.headers, ..before };
                    match refused.last_mut() {
                        Some((rows, last)) if *last == reason => rows.push(row),
                        _ => refused.push((vec![row], reason)),
                    }
                    return false;
                }
            }
            true
        });
        let refusals = Refusals(
            refused.into_iter().map(|(rows, reason)| (self.with_rows(rows), reason)).collect(),
        );
        if moving {
            for row in &mut self.rows[..unmoved] {
                let start = new_bodies.len() as u32;
                new_bodies.extend_from_slice(&self.data[row.body()]);
                (row.start, row.end) = (start, new_bodies.len() as u32);
                new_bodies.push(b'\n');
            }
            assert!(u32::try_from(new_bodies.len()).is_ok(), "a batch must stay under 4 GiB");
            new_bodies.shrink_to_fit();
            self.data = new_bodies.into();
        }
        refusals
    }
}
