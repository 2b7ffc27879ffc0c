//! The agent's store of refused events: a queue that is created with its first event.

use anyhow::Result;
use tokio::sync::OnceCell;

use crate::flow::{Parcel, Receipt, Ticket};
use crate::plugin::Buffer;
use crate::queue::{Queue, QueueLimits};
use crate::{Backoff, Context, Refusals};

pub(crate) const DEAD_LETTER_FOLDER: &str = "dead-letters";
pub(crate) const REASON_HEADER: &str = "flumen.dead.reason";
/// The kind and name of the component that refused the event.
pub(crate) const COMPONENT_HEADER: &str = "flumen.dead.component";

pub(crate) struct DeadLetters {
    pub context: Context,
    pub folder: std::path::PathBuf,
    queue: OnceCell<Queue>,
}

impl DeadLetters {
    pub fn new(context: Context, state_dir: &std::path::Path) -> Self {
        Self { context, folder: state_dir.join(DEAD_LETTER_FOLDER), queue: OnceCell::new() }
    }

    pub async fn queue(&self) -> Result<&Queue> {
        self.queue
            .get_or_try_init(|| async {
                Queue::open(&self.context, &self.folder, QueueLimits::default())
            })
            .await
    }

    /// Failing instead would cost a source the good events of its batch.
    async fn queue_when_possible(&self) -> &Queue {
        let mut backoff = Backoff::default();
        loop {
            match self.queue().await {
                Ok(queue) => return queue,
                Err(error) => self.context.report(format_args!("{error:#}; trying again")),
            }
            tokio::time::sleep(backoff.next_delay()).await;
        }
    }

    /// Waits until the store can take `refused`, so that putting them needs no wait.
    pub async fn prepare<'a>(
        &'a self,
        refused: &'a Refusals,
    ) -> impl FnOnce(&Context, &Ticket) + use<'a> {
        let mut store = None;
        if let Some((batch, _)) = refused.iter().next() {
            let queue = self.queue_when_possible().await;
            store = Some((queue, queue.room().reserve(batch).await));
        }
        move |refuser: &Context, ticket: &Ticket| {
            let Some((queue, mut room)) = store else { return };
            for (batch, reason) in refused.iter() {
                let mut batch = batch.clone();
                // Refusals come in no fixed order, so a mark would lie beyond gaps.
                batch.set_route(0);
                batch.set_header(REASON_HEADER, reason);
                batch.set_header(COMPONENT_HEADER, refuser.label());
                queue.put(Parcel { batch, ticket: ticket.fork(), room: std::mem::take(&mut room) });
            }
            refuser.metrics().dead_letters.add(refused.len() as u64);
            let reason = refused.iter().next().map_or("", |(_, reason)| reason);
            refuser.report_refusal(format_args!(
                "{} event(s) became dead letters, which `flumen queue` shows: {reason}",
                refused.len()
            ));
        }
    }

    pub async fn store(&self, refuser: &Context, refused: &Refusals) -> Receipt {
        let put = self.prepare(refused).await;
        let (ticket, receipt) = Ticket::new();
        put(refuser, &ticket);
        ticket.settle();
        receipt
    }

    pub async fn close(&self) -> Result<()> {
        match self.queue.get() {
            Some(queue) => queue.close(Vec::new()).await,
            None => Ok(()),
        }
    }
}
