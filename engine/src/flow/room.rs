use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::Batch;

/// How much a channel may hold. An empty channel admits any one batch, whatever these say.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Events that wait.
    pub events: u64,
    /// Bytes in memory.
    pub memory: u64,
    /// Bytes in memory and in the channel's store together.
    pub bytes: u64,
}

/// What a [`Room`] holds at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Occupancy {
    /// What it may hold.
    pub limits: Limits,
    /// Events that no sink has stored yet.
    pub events: u64,
    /// Those of them that count towards the limit.
    pub waiting: u64,
    /// Bytes in memory.
    pub memory: u64,
    /// Bytes in memory and in the channel's store together.
    pub bytes: u64,
    /// Whether it had no room for the last batch that was offered.
    pub is_full: bool,
    /// Whether it admits nothing, as when its disk is full.
    pub is_paused: bool,
    /// How long ago it was last empty.
    pub occupied: Duration,
    /// For how long it has held events in memory without any leaving it.
    pub unmoved: Duration,
}

/// A channel's account of what it holds. The engine reserves room in it before every put.
#[derive(Clone, Debug)]
pub struct Room(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    limits: Limits,
    load: Mutex<Load>,
    changed: Notify,
}

#[derive(Debug, Default)]
struct Load {
    reserved_events: u64,
    /// Those of the reserved events that a sink has taken.
    taken_events: u64,
    reserved_bytes: u64,
    stored_events: u64,
    stored_bytes: u64,
    has_uncounted: bool,
    paused: bool,
    has_refused: bool,
    /// When it was last empty.
    occupied: Option<Instant>,
    /// When events last left memory, or entered it with none there.
    moved: Option<Instant>,
}

/// Room for one batch, given back when dropped.
#[derive(Debug, Default)]
pub struct Reservation {
    room: Option<Room>,
    events: u64,
    bytes: u64,
    is_taken: bool,
}

impl Room {
    /// An empty room.
    pub fn new(limits: Limits) -> Self {
        Self(Arc::new(Shared { limits, load: Mutex::default(), changed: Notify::new() }))
    }

    /// The limits that the room was made with.
    pub fn limits(&self) -> Limits {
        self.0.limits
    }

    /// The number of events that no sink has stored yet.
    pub fn events(&self) -> u64 {
        let load = self.0.load.lock();
        load.reserved_events + load.stored_events
    }

    /// All that it holds now.
    pub fn occupancy(&self) -> Occupancy {
        let load = self.0.load.lock();
        let since = |time: Option<Instant>, holds: bool| {
            time.filter(|_| holds).map(|time| time.elapsed()).unwrap_or_default()
        };
        Occupancy {
            limits: self.0.limits,
            events: load.reserved_events + load.stored_events,
            waiting: load.waiting(),
            memory: load.reserved_bytes,
            bytes: load.reserved_bytes + load.stored_bytes,
            is_full: load.has_refused && !load.is_empty(),
            is_paused: load.paused,
            occupied: since(load.occupied, !load.is_empty()),
            unmoved: since(load.moved, load.reserved_events > 0),
        }
    }

    /// States what the channel holds outside memory and has not yet seen delivered.
    pub fn set_stored(&self, events: u64, bytes: u64) {
        self.change(|load| {
            load.note_arrival();
            (load.stored_events, load.stored_bytes) = (events, bytes);
        });
    }

    /// States whether a store that the channel cannot count, such as a broker, may hold events.
    pub fn set_uncounted(&self, has_uncounted: bool) {
        self.change(|load| load.has_uncounted = has_uncounted);
    }

    /// While paused, as when its disk is full, a channel that holds anything admits no more.
    pub fn set_paused(&self, paused: bool) {
        self.change(|load| load.paused = paused);
    }

    /// Reserves whatever the limits say, for events that have nowhere else to wait.
    pub(crate) fn overdraw(&self, batch: &Batch) -> Reservation {
        self.enter(&mut self.0.load.lock(), batch)
    }

    pub(crate) fn try_reserve(&self, batch: &Batch) -> Option<Reservation> {
        let mut load = self.0.load.lock();
        load.has_refused = !load.admits(self.0.limits, batch);
        (!load.has_refused).then(|| self.enter(&mut load, batch))
    }

    fn enter(&self, load: &mut Load, batch: &Batch) -> Reservation {
        let (events, bytes) = (batch.len() as u64, batch.weight() as u64);
        load.note_arrival();
        load.reserved_events += events;
        load.reserved_bytes += bytes;
        Reservation { room: Some(self.clone()), events, bytes, is_taken: false }
    }

    pub(crate) async fn reserve(&self, batch: &Batch) -> Reservation {
        loop {
            match self.try_reserve(batch) {
                Some(reservation) => return reservation,
                None => self.space_for(batch).await,
            }
        }
    }

    pub(crate) async fn space_for(&self, batch: &Batch) {
        self.until(|load| load.admits(self.0.limits, batch)).await;
    }

    /// Waits until all that was put has been delivered.
    pub(crate) async fn emptied(&self) {
        self.until(|load| load.is_empty() && !load.has_uncounted).await;
    }

    /// Waits until all that was put has left memory.
    pub(crate) async fn flushed(&self) {
        self.until(|load| load.reserved_bytes == 0).await;
    }

    async fn until(&self, holds: impl Fn(&Load) -> bool) {
        loop {
            let changed = self.0.changed.notified();
            if holds(&self.0.load.lock()) {
                return;
            }
            changed.await;
        }
    }

    fn change(&self, change: impl FnOnce(&mut Load)) {
        change(&mut self.0.load.lock());
        self.0.changed.notify_waiters();
    }
}

impl Load {
    fn is_empty(&self) -> bool {
        self.reserved_bytes == 0 && self.stored_events == 0
    }

    fn waiting(&self) -> u64 {
        self.reserved_events - self.taken_events + self.stored_events
    }

    fn note_arrival(&mut self) {
        if self.reserved_events == 0 {
            self.moved = Some(Instant::now());
            if self.stored_events == 0 {
                self.occupied = self.moved;
            }
        }
    }

    fn admits(&self, limits: Limits, batch: &Batch) -> bool {
        let (events, bytes) = (batch.len() as u64, batch.weight() as u64);
        let waiting = self.waiting();
        let fits = (waiting == 0 || waiting + events <= limits.events)
            && (self.reserved_bytes == 0 || self.reserved_bytes + bytes <= limits.memory)
            && self.stored_bytes + self.reserved_bytes + bytes <= limits.bytes;
        self.is_empty() || (fits && !self.paused)
    }
}

impl Reservation {
    /// Events that a sink has do not count as waiting. Their bytes count while they are in memory.
    pub(crate) fn set_taken(&mut self, is_taken: bool) {
        if let Some(room) = self.room.as_ref().filter(|_| self.is_taken != is_taken) {
            self.is_taken = is_taken;
            room.change(|load| match is_taken {
                true => load.taken_events += self.events,
                false => load.taken_events -= self.events,
            });
        }
    }

    /// The share of some of the events.
    pub(crate) fn split_off(&mut self, events: u64) -> Self {
        let events = events.min(self.events);
        let bytes = self.bytes / self.events.max(1) * events;
        (self.events, self.bytes) = (self.events - events, self.bytes - bytes);
        Self { room: self.room.clone(), events, bytes, is_taken: self.is_taken }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if let Some(room) = &self.room {
            room.change(|load| {
                load.reserved_events -= self.events;
                load.taken_events -= if self.is_taken { self.events } else { 0 };
                load.reserved_bytes -= self.bytes;
                load.moved = Some(Instant::now());
            });
        }
    }
}
