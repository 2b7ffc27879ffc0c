//! The engine's side of a channel: what sinks take comes back unless they settle it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use crate::flow::{Parcel, Room};
use crate::plugin::{Buffer, Channel, Durability};
use crate::{Batch, Context};

/// How much of what waits a sink is given at a time.
const TAKE_BYTES: usize = 1 << 20;

pub(crate) struct Outlet {
    pub context: Context,
    pub is_durable: bool,
    pub patience: Duration,
    buffer: Box<dyn Buffer>,
    is_open: RwLock<bool>,
    ready: Mutex<Ready>,
    more_ready: Notify,
}

/// Parcels that have left the buffer and that no sink has, by the order in which they left.
#[derive(Default)]
struct Ready {
    parcels: BTreeMap<u64, Parcel>,
    count: u64,
}

/// A parcel that a sink has. Dropping it unsettled gives it back.
pub(crate) struct Lease {
    pub batch: Batch,
    number: u64,
    parcel: Option<Parcel>,
    outlet: Arc<Outlet>,
}

impl Outlet {
    pub async fn open(channel: &dyn Channel, context: Context) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            buffer: crate::task::catching(channel.open(context.clone())).await?,
            context,
            is_durable: channel.durability() != Durability::Memory,
            patience: channel.patience(),
            is_open: RwLock::new(true),
            ready: Mutex::default(),
            more_ready: Notify::new(),
        }))
    }

    pub fn room(&self) -> &Room {
        self.buffer.room()
    }

    /// Whether the channel took the parcel, which it does until it closes.
    pub fn put(&self, parcel: Parcel) -> bool {
        let is_open = self.is_open.read();
        is_open.then(|| self.buffer.put(parcel)).is_some()
    }

    /// The oldest parcels. Cancelling the call loses nothing.
    pub async fn take(self: &Arc<Self>) -> Result<Vec<Lease>> {
        loop {
            let more_ready = self.more_ready.notified();
            let leases = self.lease_ready();
            if !leases.is_empty() {
                return Ok(leases);
            }
            tokio::select! {
                biased;
                () = more_ready => {}
                parcels = self.buffer.take() => {
                    let Ready { parcels: ready, count } = &mut *self.ready.lock();
                    for parcel in parcels? {
                        *count += 1;
                        ready.insert(*count, parcel);
                    }
                }
            }
        }
    }

    fn lease_ready(self: &Arc<Self>) -> Vec<Lease> {
        let (mut leases, mut bytes) = (Vec::new(), 0);
        let mut ready = self.ready.lock();
        while bytes < TAKE_BYTES
            && let Some((number, mut parcel)) = ready.parcels.pop_first()
        {
            bytes += parcel.batch.weight();
            parcel.room.release_events();
            leases.push(Lease {
                batch: std::mem::take(&mut parcel.batch),
                number,
                parcel: Some(parcel),
                outlet: self.clone(),
            });
        }
        if !ready.parcels.is_empty() {
            self.more_ready.notify_waiters();
        }
        leases
    }

    pub async fn close(&self) -> Result<()> {
        *self.is_open.write() = false;
        let undelivered = std::mem::take(&mut self.ready.lock().parcels);
        crate::task::catching(self.buffer.close(undelivered.into_values().collect())).await
    }
}

impl Lease {
    pub fn settle(mut self) {
        if let Some(parcel) = self.parcel.take() {
            parcel.ticket.settle();
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(parcel) = self.parcel.take() {
            self.outlet
                .ready
                .lock()
                .parcels
                .insert(self.number, Parcel { batch: std::mem::take(&mut self.batch), ..parcel });
            self.outlet.more_ready.notify_waiters();
        }
    }
}
