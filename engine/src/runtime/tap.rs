//! Copies of the events that pass a component, for whoever watches.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::{Batch, Event};

/// The most that a sample keeps of an event's body, and of its headers together.
const SAMPLE_BYTES: usize = 16 << 10;
/// A tap copies no more while samples of this size wait to be taken.
const WAITING_BYTES: usize = 1 << 20;

/// The watchers of one component. With none, a batch costs one load of a flag.
#[derive(Debug, Default)]
pub(crate) struct Taps {
    is_watched: AtomicBool,
    catches: Mutex<Vec<Weak<Mutex<Catch>>>>,
}

/// A watch on a component, until it is dropped. It never holds the flow up: events past its
/// allowance are only counted.
#[derive(Debug)]
pub struct Tap(Arc<Mutex<Catch>>);

#[derive(Debug, Default)]
struct Catch {
    allowance: usize,
    samples: Vec<Sample>,
    bytes: usize,
    skipped: u64,
}

/// A copy of an event, or of its start if it is large.
#[derive(Debug)]
pub struct Sample {
    /// When it was taken in, in milliseconds since 1970.
    pub received: i64,
    /// The headers.
    pub headers: Vec<(String, String)>,
    /// The body.
    pub body: Vec<u8>,
    /// The length of the whole body.
    pub length: usize,
}

impl Taps {
    pub fn watch(&self) -> Tap {
        let (tap, mut catches) = (Tap(Arc::default()), self.catches.lock());
        catches.retain(|catch| catch.strong_count() > 0);
        catches.push(Arc::downgrade(&tap.0));
        self.is_watched.store(true, Ordering::Relaxed);
        tap
    }

    #[inline]
    pub fn show(&self, batch: &Batch) {
        if self.is_watched.load(Ordering::Relaxed) {
            self.copy(batch);
        }
    }

    #[cold]
    fn copy(&self, batch: &Batch) {
        let mut catches = self.catches.lock();
        catches.retain(|catch| catch.upgrade().map(|catch| catch.lock().add(batch)).is_some());
        self.is_watched.store(!catches.is_empty(), Ordering::Relaxed);
    }
}

impl Catch {
    fn add(&mut self, batch: &Batch) {
        let mut events = batch.events();
        while self.allowance > 0
            && self.bytes < WAITING_BYTES
            && let Some(sample) = events.next().map(Sample::of)
        {
            let headers = sample.headers.iter().map(|(name, value)| name.len() + value.len());
            self.bytes += sample.body.len() + headers.sum::<usize>();
            self.allowance -= 1;
            self.samples.push(sample);
        }
        self.skipped += events.len() as u64;
    }
}

impl Tap {
    /// Has the next `events` copied, and no more until it is called again.
    pub fn allow(&self, events: usize) {
        self.0.lock().allowance = events;
    }

    /// The samples since the last call.
    pub fn take_samples(&self) -> Vec<Sample> {
        let mut catch = self.0.lock();
        catch.bytes = 0;
        std::mem::take(&mut catch.samples)
    }

    /// How many events were past the allowance since the last call.
    pub fn take_skipped(&self) -> u64 {
        std::mem::take(&mut self.0.lock().skipped)
    }
}

impl Sample {
    fn of(event: Event<'_>) -> Self {
        let mut room = SAMPLE_BYTES;
        let headers = event.headers().map_while(|(name, value)| {
            room = room.checked_sub(name.len() + 1)?;
            let kept = &value[..value.floor_char_boundary(room)];
            room -= kept.len();
            let mark = if kept.len() < value.len() { "…" } else { "" };
            Some((name.to_owned(), [kept, mark].concat()))
        });
        let body = event.body();
        Self {
            received: event.received(),
            headers: headers.collect(),
            body: body[..body.len().min(SAMPLE_BYTES)].to_vec(),
            length: body.len(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_watcher_gets_its_allowance_and_a_count_of_the_rest() {
        let (taps, batch) = (Taps::default(), Batch::from_bodies(["a", "b", "c"]));
        let (small, large) = (taps.watch(), taps.watch());
        small.allow(2);
        large.allow(5);
        taps.show(&batch);
        taps.show(&batch);
        assert_eq!((small.take_samples().len(), small.take_skipped()), (2, 4));
        assert_eq!((large.take_samples().len(), large.take_skipped()), (5, 1));
    }

    #[test]
    fn copying_ends_with_the_last_watcher() {
        let taps = Taps::default();
        drop(taps.watch());
        taps.show(&Batch::from_bodies(["a"]));
        assert!(!taps.is_watched.load(Ordering::Relaxed) && taps.catches.lock().is_empty());
    }

    #[test]
    fn a_watcher_that_takes_nothing_holds_little_memory() {
        let taps = Taps::default();
        let tap = taps.watch();
        tap.allow(1000);
        taps.show(&Batch::from_bodies(vec![[b'x'; SAMPLE_BYTES]; 100]));
        assert_eq!((tap.take_samples().len(), tap.take_skipped()), (64, 36));
    }

    #[test]
    fn a_large_event_is_cut() {
        let mut batch = Batch::from_bodies([vec![b'x'; 1 << 20]]);
        batch.set_header("large", &"é".repeat(1 << 20));
        let sample = Sample::of(batch.event(0));
        assert_eq!((sample.body.len(), sample.length), (SAMPLE_BYTES, 1 << 20));
        assert!(sample.headers[0].1.len() < SAMPLE_BYTES && sample.headers[0].1.ends_with("é…"));
    }
}
