use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::storage::{Changes, Journal};
use crate::time::Clock;
use crate::{Batch, Context, Origin};

const KEY_PREFIX: &str = "mark/";
const SWEEP_EVERY_MILLIS: i64 = 60_000;

/// How far a store has come in each stream, so that it can skip what a source reads again.
///
/// A store passes each batch through [`skip_stored`](Self::skip_stored), and commits
/// [`changes`](Self::changes) atomically with the data. The engine hands it a stream's events in
/// order and starts it afresh after any failure, so a mark never lies beyond a gap.
#[derive(Clone, Debug)]
pub struct Marks {
    marks: HashMap<u64, Mark>,
    changed: HashSet<u64>,
    live: LiveStreams,
    clock: Clock,
    swept: i64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Mark {
    route: u64,
    offset: u64,
    moved: i64,
}

impl Marks {
    /// The marks that `journal` holds.
    pub fn load(journal: &Journal, context: &Context) -> Result<Self> {
        Self::new(journal.entries(KEY_PREFIX)?, context)
    }

    /// The marks among `entries`, for a store that keeps [`Changes::iter`] outside a journal.
    pub fn restore<'a>(
        entries: impl IntoIterator<Item = (&'a str, &'a str)>,
        context: &Context,
    ) -> Result<Self> {
        let mut marks = Vec::new();
        for (key, json) in entries {
            if let Some(stream) = key.strip_prefix(KEY_PREFIX) {
                marks.push((stream.to_owned(), serde_json::from_str(json)?));
            }
        }
        Self::new(marks, context)
    }

    fn new(entries: Vec<(String, Mark)>, context: &Context) -> Result<Self> {
        let mut marks = HashMap::new();
        for (stream, mark) in entries {
            marks.insert(stream.parse()?, mark);
        }
        let (live, clock) = (context.live_streams().clone(), context.clock().clone());
        Ok(Self { marks, changed: HashSet::new(), live, clock, swept: 0 })
    }

    /// Whether marks can tell a replay of `batch` from new events.
    pub fn apply_to(batch: &Batch) -> bool {
        batch.origin().is_some_and(|origin| origin.route != 0)
    }

    /// Removes from `batch` what is already stored, and moves the mark over the rest.
    pub fn skip_stored(&mut self, batch: &mut Batch) {
        let Some(origin) = batch.origin().filter(|origin| origin.route != 0) else { return };
        // Under other routing settings, events below the mark may be coming here for the first time.
        if let Some(mark) = self.marks.get(&origin.stream).filter(|mark| mark.route == origin.route)
            && mark.offset > origin.base
        {
            batch.retain(|event| event.offset() > mark.offset);
        }
        self.cover(batch);
    }

    pub(crate) fn cover(&mut self, batch: &Batch) {
        if let Some((origin, last)) = batch.origin().zip(batch.events().next_back()) {
            self.advance(Origin { base: last.offset(), ..origin });
        }
    }

    /// Moves a stream's mark to the base of `origin`.
    pub(crate) fn advance(&mut self, origin: Origin) {
        if origin.route != 0 {
            self.marks.insert(
                origin.stream,
                Mark { route: origin.route, offset: origin.base, moved: self.clock.now() },
            );
            self.changed.insert(origin.stream);
        }
    }

    /// What has changed since the last call, including the marks of streams that are gone.
    pub fn changes(&mut self) -> Changes {
        self.forget_gone_streams();
        let mut changes = Changes::default();
        for stream in self.changed.drain() {
            let key = format!("{KEY_PREFIX}{stream}");
            match self.marks.get(&stream) {
                Some(mark) => changes.set(key, mark),
                None => changes.remove(key),
            }
        }
        changes
    }

    fn forget_gone_streams(&mut self) {
        let now = self.clock.now();
        if (now - self.swept).abs() < SWEEP_EVERY_MILLIS
            || self.live.0.undeclared.load(Ordering::SeqCst) > 0
        {
            return;
        }
        self.swept = now;
        let live = self.live.0.streams.lock();
        let gone = self.marks.extract_if(|stream, mark| {
            !live.contains_key(stream) && now - mark.moved > SWEEP_EVERY_MILLIS
        });
        self.changed.extend(gone.map(|(stream, _)| stream));
    }
}

/// The streams that some source or channel of the agent could still read again.
#[derive(Clone, Debug, Default)]
pub(crate) struct LiveStreams(Arc<Register>);

#[derive(Debug, Default)]
struct Register {
    streams: Mutex<HashMap<u64, usize>>,
    undeclared: AtomicUsize,
}

/// While this is held, stores keep their marks for the stream.
#[derive(Debug)]
pub struct LiveStream {
    register: Arc<Register>,
    stream: Option<u64>,
}

impl LiveStreams {
    pub fn hold(&self, stream: u64) -> LiveStream {
        *self.0.streams.lock().entry(stream).or_default() += 1;
        LiveStream { register: self.0.clone(), stream: Some(stream) }
    }

    /// Holds every stream, for as long as a source that has not yet named its own is down.
    pub fn hold_all(&self) -> LiveStream {
        self.0.undeclared.fetch_add(1, Ordering::SeqCst);
        LiveStream { register: self.0.clone(), stream: None }
    }
}

impl Drop for LiveStream {
    fn drop(&mut self) {
        let Some(stream) = self.stream else {
            self.register.undeclared.fetch_sub(1, Ordering::SeqCst);
            return;
        };
        let mut streams = self.register.streams.lock();
        if let Some(holders) = streams.remove(&stream).filter(|holders| *holders > 1) {
            streams.insert(stream, holders - 1);
        }
    }
}
