//! Sink groups. Each sink runs its own delivery, and takes from the channel only on its turn.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use crate::plugin::SinkProcessor;

/// The state that a group's sinks share.
#[derive(Clone, Default)]
pub(crate) struct Group(watch::Sender<Turn>);

#[derive(Default)]
struct Turn {
    available: Vec<usize>,
    chosen: Option<usize>,
}

/// One sink's place in its group.
pub(crate) struct Seat {
    group: Group,
    processor: Arc<dyn SinkProcessor>,
    shares_load: bool,
    index: usize,
}

impl Seat {
    pub fn new(group: &Group, processor: Arc<dyn SinkProcessor>, index: usize) -> Self {
        let shares_load = processor.shares_load();
        let seat = Self { group: group.clone(), processor, shares_load, index };
        seat.set_available(true);
        seat
    }

    pub fn set_available(&self, available: bool) {
        self.group.0.send_if_modified(|turn| {
            match (turn.available.binary_search(&self.index), available) {
                (Err(place), true) => turn.available.insert(place, self.index),
                (Ok(place), false) => _ = turn.available.remove(place),
                _ => return false,
            }
            // A round would skip sinks if each that came back from its write moved it on.
            let stands = self.shares_load && turn.chosen.is_some_and(|sink| sink != self.index);
            !stands && self.choose(turn)
        });
    }

    /// The sink has work, and will not take more until it calls [`on_turn`](Self::on_turn) again.
    pub fn set_busy(&self) {
        if self.shares_load {
            self.set_available(false);
        } else {
            self.group.0.send_if_modified(|turn| self.choose(turn));
        }
    }

    /// Whether the turn has moved. If the processor fails, the first sink that works has it.
    fn choose(&self, turn: &mut Turn) -> bool {
        let chosen = turn.available.first().map(|first| {
            let chosen = catch_unwind(AssertUnwindSafe(|| self.processor.choose(&turn.available)));
            chosen.ok().filter(|sink| turn.available.contains(sink)).unwrap_or(*first)
        });
        std::mem::replace(&mut turn.chosen, chosen) != chosen
    }

    pub fn rest(&self, failures: u32) -> Option<Duration> {
        catch_unwind(AssertUnwindSafe(|| self.processor.rest(failures))).ok()?
    }

    /// Runs `take` while it is this sink's turn, and cancels it whenever the turn passes.
    pub async fn on_turn<T: Future>(&self, take: impl Fn() -> T) -> T::Output {
        self.set_available(true);
        let mut turn = self.group.0.subscribe();
        loop {
            let is_mine = turn.borrow_and_update().chosen == Some(self.index);
            tokio::select! {
                biased;
                _ = turn.changed() => {}
                taken = take(), if is_mine => {
                    self.set_busy();
                    return taken;
                }
            }
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.set_available(false);
    }
}
