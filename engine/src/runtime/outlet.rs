//! The engine's side of a channel: what sinks take comes back unless they settle it.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, anyhow};
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::Backlog;
use super::resume::ResumePoints;
use crate::flow::{Parcel, Room};
use crate::plugin::{Buffer, Channel, Durability};
use crate::task::catching;
use crate::{Batch, Context, Event, Refusals};

/// How much of what waits a sink is given at a time.
const TAKE_BYTES: usize = 1 << 20;
/// A sender that waits for less than this is only being slowed to its sinks' pace.
const WORTH_A_WARNING: Duration = Duration::from_secs(10);

pub(crate) struct Outlet {
    pub context: Context,
    pub is_durable: bool,
    pub patience: Duration,
    /// Each sender that waits for room holds a clone.
    waiting_senders: Arc<()>,
    /// Room goes to senders in turn, or small batches would starve a large one.
    line: tokio::sync::Mutex<()>,
    /// Whether a sender has ever waited for a sink to store its events.
    owes_receipts: AtomicBool,
    name_digest: u64,
    buffer: Box<dyn Buffer>,
    is_open: RwLock<bool>,
    taken: Mutex<Taken>,
    more_ready: Notify,
}

/// A piece's place in the order of delivery: its parcel's number, and its first event's index there.
type Place = (u64, usize);

/// What has left the buffer and is not yet stored. Sinks get only copies, so that one that hangs
/// cannot keep events from being saved or from going to its successor.
#[derive(Default)]
struct Taken {
    ready: BTreeMap<Place, Piece>,
    lent: BTreeMap<u64, Loan>,
    resume: ResumePoints,
    count: u64,
    /// The intake time of the last parcel from the buffer. Those behind it are younger.
    last_received: i64,
}

/// A parcel, less its first `cut` events.
struct Piece {
    parcel: Parcel,
    cut: usize,
}

struct Loan {
    sink: Context,
    parcels: Vec<(Place, Parcel)>,
}

/// A sink's claim on some events. Dropping it unsettled gives them back.
pub(crate) struct Lease {
    pub events: usize,
    /// Their share of the memory that their batches keep alive.
    pub weight: usize,
    number: u64,
    outlet: Arc<Outlet>,
}

impl Outlet {
    pub async fn open(channel: &dyn Channel, context: Context) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            buffer: catching(channel.open(context.clone())).await?,
            taken: Mutex::new(Taken { resume: ResumePoints::load(&context), ..Taken::default() }),
            name_digest: xxhash_rust::xxh3::xxh3_64(context.label().as_bytes()),
            context,
            is_durable: channel.durability() != Durability::Memory,
            patience: channel.patience(),
            waiting_senders: Arc::default(),
            line: tokio::sync::Mutex::default(),
            owes_receipts: AtomicBool::new(false),
            is_open: RwLock::new(true),
            more_ready: Notify::new(),
        }))
    }

    pub fn room(&self) -> &Room {
        self.buffer.room()
    }

    /// Whether the channel took the parcel, which it does until it closes.
    pub fn put(&self, mut parcel: Parcel) -> bool {
        // Each channel gets other events of a stream, so a sink that is moved to another channel
        // must not trust its marks.
        if let Some(origin) = parcel.batch.origin().filter(|origin| origin.route != 0) {
            parcel.batch.set_route((origin.route ^ self.name_digest) | 1);
        }
        if !self.is_durable && parcel.ticket.is_awaited() {
            self.owes_receipts.store(true, Ordering::Relaxed);
        }
        let is_open = self.is_open.read();
        if *is_open {
            self.context.metrics().events.add(parcel.batch.len() as u64);
            self.context.metrics().bytes.add(parcel.batch.body_bytes() as u64);
            self.context.taps().show(&parcel.batch);
            self.buffer.put(parcel);
        }
        *is_open
    }

    pub fn backlog(&self) -> Backlog {
        let (occupancy, now) = (self.room().occupancy(), self.context.clock().now());
        let Taken { ready, lent, last_received, .. } = &*self.taken.lock();
        let lent = lent.values().filter_map(|loan| Some(&loan.parcels.first()?.1));
        let firsts = lent.chain(ready.values().next().map(|piece| &piece.parcel));
        let age = |received| Duration::from_millis(millis_between(received, now));
        let age = match firsts.map(|parcel| parcel.batch.received()).min() {
            Some(oldest) => age(oldest),
            None => age(*last_received).min(occupancy.occupied),
        };
        Backlog { occupancy, age, is_durable: self.is_durable }
    }

    /// Whether senders wait for room, so that a newcomer must take its place behind them.
    pub fn has_line(&self) -> bool {
        self.line.try_lock().is_err()
    }

    /// Waits in line until `batch` would fit. The next sender's turn comes when the result is dropped.
    pub async fn required_space_for(&self, batch: &Batch) -> tokio::sync::MutexGuard<'_, ()> {
        let _waiting = self.waiting_senders.clone();
        let mut turn = std::pin::pin!(async {
            let turn = self.line.lock().await;
            self.room().space_for(batch).await;
            turn
        });
        if let Ok(turn) = timeout(WORTH_A_WARNING, &mut turn).await {
            return turn;
        }
        self.context.report("it is full, so its sources wait");
        turn.await
    }

    /// Whether some sender cannot finish until a sink has worked.
    pub fn holds_up_senders(&self) -> bool {
        Arc::strong_count(&self.waiting_senders) > 1
            || (self.owes_receipts.load(Ordering::Relaxed) && self.room().events() > 0)
    }

    /// The oldest events, at most `most`. Cancelling the call loses nothing.
    pub async fn take(self: &Arc<Self>, sink: &Context, most: usize) -> Result<Lease> {
        tokio::task::consume_budget().await;
        loop {
            let more_ready = self.more_ready.notified();
            if let Some(lease) = self.lend(sink, most) {
                return Ok(lease);
            }
            tokio::select! {
                biased;
                () = more_ready => {}
                parcels = catching(self.buffer.take()) => {
                    // As text, so that a channel's panic is not blamed on the sink's events.
                    let label = self.context.label();
                    self.add_ready(parcels.map_err(|error| anyhow!("{label}: {error:#}"))?);
                }
            }
        }
    }

    fn add_ready(&self, parcels: Vec<Parcel>) {
        let Taken { ready, count, resume, last_received, .. } = &mut *self.taken.lock();
        for mut parcel in parcels {
            *last_received = parcel.batch.received();
            resume.skip_delivered(&mut parcel.batch);
            *count += 1;
            // Refused events are told apart by their origin, and a sink may make ids of it.
            if parcel.batch.origin().is_none() {
                parcel.batch.set_origin(crate::new_stream(), 0);
                parcel.batch.set_route(0);
            }
            ready.insert((*count, 0), Piece { parcel, cut: 0 });
        }
    }

    fn lend(self: &Arc<Self>, sink: &Context, most: usize) -> Option<Lease> {
        let Taken { ready, lent, count, .. } = &mut *self.taken.lock();
        let (mut parcels, mut events, mut weight) = (Vec::new(), 0, 0);
        while events < most
            && weight < TAKE_BYTES
            && let Some((place, mut piece)) = ready.pop_first()
        {
            let share = piece.len().min(most - events);
            events += share;
            weight += piece.parcel.batch.weight() * share / piece.parcel.batch.len().max(1);
            let mut parcel = if share < piece.len() {
                let front = piece.cut_front(share);
                ready.insert((place.0, place.1 + share), piece);
                front
            } else {
                piece.into_parcel()
            };
            parcel.room.set_taken(true);
            parcels.push((place, parcel));
        }
        if parcels.is_empty() {
            return None;
        }
        if !ready.is_empty() {
            self.more_ready.notify_waiters();
        }
        self.context.metrics().handed.add(events as u64);
        sink.metrics().handed.add(events as u64);
        sink.metrics().batches.add(1);
        sink.metrics().full_batches.add(u64::from(events == most));
        *count += 1;
        lent.insert(*count, Loan { sink: sink.clone(), parcels });
        Some(Lease { events, weight, number: *count, outlet: self.clone() })
    }

    /// Takes back what a sink that was told to end still has.
    pub fn recall(&self, sink: &Context) {
        let Taken { ready, lent, .. } = &mut *self.taken.lock();
        for (_, loan) in lent.extract_if(.., |_, loan| loan.sink.label() == sink.label()) {
            loan.give_back(ready);
        }
        self.more_ready.notify_waiters();
    }

    pub async fn close(&self) -> Result<()> {
        *self.is_open.write() = false;
        let (ready, mut resume) = {
            let Taken { ready, lent, resume, .. } = &mut *self.taken.lock();
            std::mem::take(lent).into_values().for_each(|loan| loan.give_back(ready));
            (std::mem::take(ready), std::mem::take(resume))
        };
        let (places, undelivered): (Vec<Place>, Vec<_>) =
            ready.into_iter().map(|(place, piece)| (place, piece.into_parcel())).unzip();
        resume.note(
            undelivered.iter().zip(places).map(|(parcel, (_, start))| {
                (&parcel.batch, start > 0 && parcel.ticket.is_awaited())
            }),
        );
        resume.save(&self.context);
        catching(self.buffer.close(undelivered)).await
    }
}

/// The wall clock may have been set back in between.
fn millis_between(start: i64, end: i64) -> u64 {
    end.saturating_sub(start).max(0) as u64
}

impl Piece {
    fn len(&self) -> usize {
        self.parcel.batch.len() - self.cut
    }

    fn cut_front(&mut self, events: usize) -> Parcel {
        let Parcel { batch, ticket, room } = &mut self.parcel;
        self.cut += events;
        Parcel {
            batch: batch.slice(self.cut - events..self.cut),
            ticket: ticket.fork(),
            room: room.split_off(events as u64),
        }
    }

    fn into_parcel(self) -> Parcel {
        let Self { mut parcel, cut } = self;
        if cut > 0 {
            parcel.batch = parcel.batch.slice(cut..parcel.batch.len());
        }
        parcel
    }
}

impl Loan {
    fn give_back(self, ready: &mut BTreeMap<Place, Piece>) {
        for (place, mut parcel) in self.parcels {
            parcel.room.set_taken(false);
            ready.insert(place, Piece { parcel, cut: 0 });
        }
    }
}

impl Lease {
    pub fn batches(&self) -> Vec<Batch> {
        let taken = self.outlet.taken.lock();
        let parcels = taken.lent.get(&self.number).into_iter().flat_map(|loan| &loan.parcels);
        parcels.map(|(_, parcel)| parcel.batch.clone()).filter(|batch| !batch.is_empty()).collect()
    }

    /// Leaves out events that are dead letters now, so that no retry refuses them again.
    pub fn leave_out(leases: &[Self], refused: &Refusals) {
        let stream = |batch: &Batch| batch.origin().map(|origin| origin.stream);
        let mut gone = HashSet::new();
        for (batch, _) in refused.iter() {
            gone.extend(batch.events().map(|event| (stream(batch), event.offset())));
        }
        for lease in leases {
            let mut taken = lease.outlet.taken.lock();
            let loan = taken.lent.get_mut(&lease.number);
            for (_, Parcel { batch, .. }) in loan.into_iter().flat_map(|loan| &mut loan.parcels) {
                let stream = stream(batch);
                batch.retain(|event: Event<'_>| !gone.contains(&(stream, event.offset())));
            }
        }
    }

    /// Says that the sink has stored the events, and counts them.
    pub fn settle(self) {
        let Some(Loan { sink, parcels }) = self.outlet.taken.lock().lent.remove(&self.number)
        else {
            return;
        };
        let (metrics, now) = (sink.metrics(), sink.clock().now());
        metrics.note_progress();
        for (_, Parcel { batch, ticket, room }) in parcels {
            let events = batch.len() as u64;
            metrics.events.add(events);
            metrics.bytes.add(batch.body_bytes() as u64);
            metrics.delivery_time.add(millis_between(batch.received(), now), events);
            self.outlet.context.metrics().delivered.add(events);
            sink.taps().show(&batch);
            ticket.settle();
            drop(room);
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Taken { ready, lent, .. } = &mut *self.outlet.taken.lock();
        if let Some(loan) = lent.remove(&self.number) {
            loan.give_back(ready);
            self.outlet.more_ready.notify_waiters();
        }
    }
}
