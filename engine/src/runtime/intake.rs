//! From a source through its interceptors and its selector into its channels.

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use tokio_util::sync::CancellationToken;

use super::dead_letters::DeadLetters;
use super::outlet::Outlet;
use crate::config::SourcePlan;
use crate::flow::{Parcel, Receipt, Reservation, Ticket};
use crate::plugin::{Replay, Route, Routing};
use crate::task::Panic;
use crate::{Batch, Context, Refusals};

/// An optional channel is waited for this long, and at most a quarter of its `keep-alive`.
const LONGEST_OPTIONAL_WAIT: Duration = Duration::from_secs(1);

/// Where a source sends its events. Clones may send at the same time, but the batches of one
/// stream must be sent one after another.
#[derive(Clone)]
pub struct Intake(Arc<Inner>);

struct Inner {
    context: Context,
    plan: SourcePlan,
    outlets: Vec<Arc<Outlet>>,
    /// For each outlet, whether it was waited for in vain as an optional one and is still behind.
    is_behind: Vec<AtomicBool>,
    dead_letters: Arc<DeadLetters>,
    stop: CancellationToken,
    overflow: CancellationToken,
}

/// Why [`Intake::offer`] did not confirm a batch.
#[derive(Debug)]
pub enum Rejected {
    /// A channel stayed full. Nothing was stored.
    Full,
    /// The events may or may not have been stored.
    Failed(anyhow::Error),
}

impl std::fmt::Display for Rejected {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Full => out.write_str("the channel is full"),
            Self::Failed(error) => write!(out, "{error:#}"),
        }
    }
}

impl std::error::Error for Rejected {}

impl Intake {
    pub(crate) fn new(
        context: Context,
        plan: SourcePlan,
        outlets: Vec<Arc<Outlet>>,
        dead_letters: Arc<DeadLetters>,
        stop: CancellationToken,
    ) -> Self {
        let is_behind = outlets.iter().map(|_| AtomicBool::new(false)).collect();
        let overflow = CancellationToken::new();
        Self(Arc::new(Inner { context, plan, outlets, is_behind, dead_letters, stop, overflow }))
    }

    /// Lets a stopped source put what it still holds into channels that are full.
    pub(crate) fn let_overflow(&self) {
        self.0.overflow.cancel();
    }

    /// The source's state folder, clock and counts.
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// Resolves when the source is to stop.
    pub async fn stopped(&self) {
        self.0.stop.cancelled().await;
    }

    /// Whether the source is to stop.
    pub fn is_stopped(&self) -> bool {
        self.0.stop.is_cancelled()
    }

    /// Waits for room in every required channel, and puts the events in all of them at once.
    /// Cancelling the call stores nothing. [`Replay`] says when the receipt resolves.
    pub async fn send(&self, batch: Batch) -> Result<Receipt> {
        self.send_as(batch, self.0.plan.source.replay() != Replay::Never).await
    }

    /// Sends for a peer that can be refused: it waits only a little for room, then for the receipt.
    pub async fn offer(&self, batch: Batch) -> Result<(), Rejected> {
        self.try_send(batch).await?.await.map_err(|error| Rejected::Failed(error.into()))
    }

    /// The first half of [`offer`](Self::offer), for a peer that sends on before it has its answer.
    pub async fn try_send(&self, batch: Batch) -> Result<Receipt, Rejected> {
        let patience =
            self.0.outlets.iter().map(|outlet| outlet.patience).min().unwrap_or_default();
        let (events, metrics) = (batch.len(), self.context().metrics());
        let Ok(sent) = tokio::time::timeout(patience, self.send(batch)).await else {
            metrics.rejected.add(events as u64);
            metrics.rejected_batches.add(1);
            return Err(Rejected::Full);
        };
        sent.map_err(Rejected::Failed)
    }

    /// Stores events that the source itself cannot use as dead letters.
    pub async fn refuse(&self, refused: Refusals) -> Result<Receipt> {
        Ok(self.0.dead_letters.store(self.context(), &refused).await)
    }

    /// With `until_safe`, the receipt also waits for the sinks behind memory channels.
    pub(crate) async fn send_as(&self, mut batch: Batch, until_safe: bool) -> Result<Receipt> {
        let Inner { context, plan, outlets, dead_letters, .. } = &*self.0;
        // A source that always has events and room would never let other tasks run.
        tokio::task::consume_budget().await;
        if batch.received() == 0 {
            batch.set_received(context.clock().now());
        }
        batch.set_route(plan.route);
        context.taps().show(&batch);
        let (events, bytes) = (batch.len(), batch.body_bytes());
        let (Routing { routes, refused }, filtered) = self.route_or_isolate(batch);
        let put_refused = dead_letters.prepare(&refused).await;
        for route in routes.iter().filter(|route| route.optional) {
            self.wait_for_optional(route).await;
        }
        let rooms = self.reserve(&routes).await;

        let (ticket, receipt) = Ticket::new();
        put_refused(context, &ticket);
        for (Route { channel, optional, batch }, room) in routes.into_iter().zip(rooms) {
            let (outlet, routed) = (&outlets[channel], batch.len());
            let Some(room) = room.or_else(|| outlet.room().try_reserve(&batch)) else {
                outlet.context.metrics().dropped.add(routed as u64);
                outlet.context.report("it is optional and full, so events are dropped");
                continue;
            };
            let is_awaited = !optional && (until_safe || outlet.is_durable);
            let taken = outlet.put(Parcel {
                batch,
                ticket: if is_awaited { ticket.fork() } else { Ticket::default() },
                room,
            });
            if !taken && !until_safe {
                outlet.context.metrics().dropped.add(routed as u64);
            }
            if !taken && !optional {
                drop(ticket.fork());
            }
        }
        ticket.settle();
        context.metrics().events.add(events as u64);
        context.metrics().bytes.add(bytes as u64);
        context.metrics().filtered.add(filtered as u64);
        context.metrics().batches.add(1);
        context.metrics().note_progress();
        Ok(receipt)
    }

    /// A healthy sink gets the moment that it needs to make room. One that lets that pass is not
    /// waited for again until it has caught up.
    async fn wait_for_optional(&self, Route { channel, batch, .. }: &Route) {
        let (outlet, is_behind) = (&self.0.outlets[*channel], &self.0.is_behind[*channel]);
        if !is_behind.load(Ordering::Relaxed) || outlet.room().events() == 0 {
            let patience = LONGEST_OPTIONAL_WAIT.min(outlet.patience / 4);
            let waited = tokio::time::timeout(patience, outlet.room().space_for(batch)).await;
            is_behind.store(waited.is_err(), Ordering::Relaxed);
        }
    }

    /// Room for each required route. None is held while waiting, so senders cannot deadlock.
    async fn reserve(&self, routes: &[Route]) -> Vec<Option<Reservation>> {
        let room = |route: &Route| self.0.outlets[route.channel].room();
        let mut turn = None;
        loop {
            let reserve = |route| match route {
                &Route { optional: true, .. } => Ok(None),
                // One turn counts for all channels, or senders could send each other from line to line.
                required if turn.is_none() && self.0.outlets[required.channel].has_line() => {
                    Err(required)
                }
                required => room(required).try_reserve(&required.batch).map(Some).ok_or(required),
            };
            let full = match routes.iter().map(reserve).collect() {
                Ok(rooms) => return rooms,
                Err(full) => full,
            };
            let space = self.0.outlets[full.channel].required_space_for(&full.batch);
            drop(turn);
            turn = self.0.overflow.run_until_cancelled(space).await;
            if turn.is_none() {
                return routes
                    .iter()
                    .map(|route| Some(room(route).overdraw(&route.batch)))
                    .collect();
            }
        }
    }

    /// The routes for `original`, and the number of events that were filtered out.
    fn route(&self, original: &Batch) -> Result<(Routing, usize), Panic> {
        let route = || {
            let (mut batch, mut refused) = (original.clone(), Refusals::none());
            for interceptor in self.0.plan.interceptors.iter() {
                if !batch.is_empty() {
                    refused.append(interceptor.intercept(&mut batch));
                }
            }
            let filtered = original.len().saturating_sub(batch.len() + refused.len());
            let mut routing = if batch.is_empty() {
                Routing::default()
            } else {
                self.0.plan.selector.select(batch)
            };
            routing.routes.retain(|route| !route.batch.is_empty());
            let is_known = |route: &Route| route.channel < self.0.outlets.len();
            assert!(routing.routes.iter().all(is_known), "the selector chose an unknown channel");
            refused.append(routing.refused);
            routing.refused = as_received(original, &refused);
            (routing, filtered)
        };
        catch_unwind(AssertUnwindSafe(route)).map_err(Panic::from)
    }

    /// Events on which a plugin panics are found by halving, and become dead letters.
    fn route_or_isolate(&self, mut batch: Batch) -> (Routing, usize) {
        let mut refused = Refusals::none();
        let (mut routing, filtered) = self.route(&batch).unwrap_or_else(|_| {
            let mut good = Vec::new();
            let mut suspects = vec![(0, batch.len())];
            while let Some((start, end)) = suspects.pop() {
                let part = batch.slice(start..end);
                match self.route(&part) {
                    Ok(_) => good.extend(start..end),
                    Err(panic) if part.len() == 1 => refused.push(part, panic.to_string()),
                    Err(_) => {
                        suspects.extend([(start.midpoint(end), end), (start, start.midpoint(end))])
                    }
                }
            }
            batch = batch.select(good);
            self.route(&batch).unwrap_or_else(|panic| {
                refused.push(batch.clone(), panic.to_string());
                Default::default()
            })
        });
        routing.refused.append(refused);
        (routing, filtered)
    }
}

/// The refused events as the source gave them, so that sending them again edits them only once.
fn as_received(original: &Batch, refused: &Refusals) -> Refusals {
    let mut restored = Refusals::none();
    if refused.is_empty() {
        return restored;
    }
    let offsets: Vec<u64> = original.events().map(|event| event.offset()).collect();
    for (batch, reason) in refused.iter() {
        let indexes: Result<Vec<usize>, _> =
            batch.events().map(|event| offsets.binary_search(&event.offset())).collect();
        let distinct = indexes
            .ok()
            .filter(|indexes| indexes.iter().collect::<HashSet<_>>().len() == batch.len());
        restored.push(
            distinct.map_or_else(|| batch.clone(), |indexes| original.select(indexes)),
            reason,
        );
    }
    restored
}
