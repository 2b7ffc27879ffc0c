use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use futures_util::FutureExt;
use tokio::sync::oneshot;

use super::Reservation;
use crate::Batch;

/// Resolves once every [`Ticket`] of a batch is gone: with `Ok` if all of them were settled.
#[derive(Debug)]
pub struct Receipt(oneshot::Receiver<()>);

/// The error of a [`Receipt`] whose batch was given up, as when its channel closed.
#[derive(Clone, Copy, Debug)]
pub struct Unsettled;

/// The duty to store a batch. Dropping it unsettled fails the batch's [`Receipt`].
#[derive(Debug, Default)]
pub struct Ticket(Option<Arc<Signal>>);

#[derive(Debug)]
struct Signal {
    failed: AtomicBool,
    sender: Option<oneshot::Sender<()>>,
}

/// A batch on its way into or out of a channel.
#[derive(Debug)]
pub struct Parcel {
    /// The events.
    pub batch: Batch,
    /// To be settled once the events are stored.
    pub ticket: Ticket,
    /// The room that the events take up until the parcel is dropped.
    pub room: Reservation,
}

impl Ticket {
    /// A ticket and its receipt.
    pub fn new() -> (Self, Receipt) {
        let (sender, receiver) = oneshot::channel();
        (
            Self(Some(Arc::new(Signal { failed: AtomicBool::new(false), sender: Some(sender) }))),
            Receipt(receiver),
        )
    }

    /// Another ticket that the same receipt waits for.
    pub fn fork(&self) -> Self {
        Self(self.0.clone())
    }

    /// Whether a sender still answers for the events. If not, the ticket's holder has the only copy.
    pub fn is_awaited(&self) -> bool {
        self.0.is_some()
    }

    /// Says that the events are stored.
    pub fn settle(mut self) {
        self.0 = None;
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if let Some(signal) = &self.0 {
            signal.failed.store(true, Ordering::Relaxed);
        }
    }
}

impl Drop for Signal {
    fn drop(&mut self) {
        if let Some(sender) = self.sender.take().filter(|_| !*self.failed.get_mut()) {
            _ = sender.send(());
        }
    }
}

impl Future for Receipt {
    type Output = Result<(), Unsettled>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll_unpin(context).map_err(|_| Unsettled)
    }
}

impl std::fmt::Display for Unsettled {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("a channel closed before the events were stored")
    }
}

impl std::error::Error for Unsettled {}

/// Positions that become safe in the order in which their batches were sent.
#[derive(Debug)]
pub struct Progress<Position> {
    waiting: VecDeque<(Receipt, Position)>,
    broken: bool,
}

impl<Position> Default for Progress<Position> {
    fn default() -> Self {
        Self { waiting: VecDeque::new(), broken: false }
    }
}

impl<Position> Progress<Position> {
    /// Adds the position after the batch that `receipt` is for.
    pub fn push(&mut self, receipt: Receipt, position: Position) {
        if !self.broken {
            self.waiting.push_back((receipt, position));
        }
    }

    /// Whether no position is waiting.
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// The next safe position. It waits for ever while there is none, and may be cancelled.
    ///
    /// After an error no later position is ever given, since it would lie beyond a gap.
    pub async fn next(&mut self) -> Result<Position, Unsettled> {
        let Some((receipt, _)) = self.waiting.front_mut() else {
            return std::future::pending().await;
        };
        let settled = receipt.await;
        let (_, position) = self.waiting.pop_front().ok_or(Unsettled)?;
        if settled.is_err() {
            self.waiting.clear();
            self.broken = true;
        }
        settled.map(|()| position)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn positions_stop_at_the_first_batch_that_a_branch_gave_up() {
        let mut progress = Progress::default();
        let [first, second, third] = [1, 2, 3].map(|position| {
            let (ticket, receipt) = Ticket::new();
            progress.push(receipt, position);
            ticket
        });
        third.settle();
        let branch = first.fork();
        first.settle();
        assert!(progress.next().now_or_never().is_none());
        branch.settle();
        assert_eq!(progress.next().now_or_never().unwrap().unwrap(), 1);
        drop(second.fork());
        second.settle();
        assert!(progress.next().now_or_never().unwrap().is_err());
        assert!(progress.next().now_or_never().is_none());
    }
}
