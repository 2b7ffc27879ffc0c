//! Sink groups. Each sink runs its own delivery, and takes from the channel only on its turn.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::watch;

use super::outlet::{Lease, Outlet};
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
    index: usize,
}

impl Seat {
    pub fn new(group: &Group, processor: Arc<dyn SinkProcessor>, index: usize) -> Self {
        let seat = Self { group: group.clone(), processor, index };
        seat.set_available(true);
        seat
    }

    pub fn set_available(&self, available: bool) {
        self.group.0.send_modify(|turn| {
            turn.available.retain(|index| *index != self.index);
            turn.available.extend(available.then_some(self.index));
            turn.available.sort_unstable();
            turn.chosen =
                (!turn.available.is_empty()).then(|| self.processor.choose(&turn.available));
        });
    }

    pub fn rest(&self, failures: u32) -> Option<Duration> {
        self.processor.rest(failures)
    }

    pub async fn take(&self, outlet: &Arc<Outlet>) -> Result<Vec<Lease>> {
        let mut turn = self.group.0.subscribe();
        loop {
            let is_mine = turn.borrow_and_update().chosen == Some(self.index);
            tokio::select! {
                biased;
                _ = turn.changed() => {}
                leases = outlet.take(), if is_mine => {
                    self.set_available(true);
                    return leases;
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
