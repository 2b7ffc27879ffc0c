use std::sync::Arc;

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

    /// States what the channel holds outside memory and has not yet seen delivered.
    pub fn set_stored(&self, events: u64, bytes: u64) {
        self.change(|load| (load.stored_events, load.stored_bytes) = (events, bytes));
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
        load.admits(self.0.limits, batch).then(|| self.enter(&mut load, batch))
    }

    fn enter(&self, load: &mut Load, batch: &Batch) -> Reservation {
        let (events, bytes) = (batch.len() as u64, batch.weight() as u64);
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

    fn admits(&self, limits: Limits, batch: &Batch) -> bool {
        let (events, bytes) = (batch.len() as u64, batch.weight() as u64);
        let waiting = self.reserved_events - self.taken_events + self.stored_events;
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
            });
        }
    }
}
