//! Sending dead letters again. `flumen queue resend` asks for it by leaving a file, since the
//! running agent has the store locked.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::Intake;
use super::dead_letters::{COMPONENT_HEADER, DeadLetters, REASON_HEADER};
use super::outlet::Outlet;
use crate::Batch;
use crate::flow::{Parcel, Receipt, Ticket};
use crate::plugin::Buffer;

pub(crate) const RESEND_FILE: &str = "resend";

/// Where a component's dead letters re-enter the flow.
#[derive(Clone)]
pub(crate) enum Target {
    /// Before the interceptors of the source that refused them.
    Source(Intake),
    /// In the channel that refused them, or whose sink did.
    Channel(Arc<Outlet>),
}

pub(crate) async fn resend_if_asked(
    dead_letters: &DeadLetters,
    targets: &Mutex<BTreeMap<String, Target>>,
    stop: &CancellationToken,
) -> Result<()> {
    let (storage, request) =
        (dead_letters.context.storage(), dead_letters.folder.join(RESEND_FILE));
    if storage.stat(&request)?.is_none() {
        return Ok(());
    }
    let queue = dead_letters.queue().await?;
    // Events that are refused again join the end of the queue, and wait for the next request.
    let (mut left, mut sent, mut kept) = (queue.room().events(), 0, 0);
    while left > 0 {
        if stop.is_cancelled() {
            return Ok(());
        }
        let mut waiting = Vec::new();
        for parcel in queue.try_take()? {
            let label = parcel.batch.event(0).header(COMPONENT_HEADER).unwrap_or_default();
            let target = targets.lock().get(label).filter(|_| left > 0).cloned();
            kept += if target.is_none() && left > 0 { parcel.batch.len() } else { 0 };
            left = left.saturating_sub(parcel.batch.len() as u64);
            let receipt = match target {
                Some(target) => Some(target.send(parcel.batch.clone()).await?),
                None => None,
            };
            waiting.push((parcel, receipt));
        }
        if waiting.is_empty() {
            break;
        }
        for (Parcel { mut batch, ticket, .. }, receipt) in waiting {
            if let Some(receipt) = receipt
                && receipt.await.is_ok()
            {
                sent += batch.len();
            } else {
                batch.set_route(0);
                queue.append(batch).await.await?;
            }
            ticket.settle();
        }
    }
    storage.remove(&request)?;
    tracing::info!("sent {sent} dead letters again");
    if kept > 0 {
        tracing::warn!("{kept} dead letters stay, since what refused them is not running");
    }
    Ok(())
}

impl Target {
    async fn send(&self, mut batch: Batch) -> Result<Receipt> {
        batch.remove_header(REASON_HEADER);
        batch.remove_header(COMPONENT_HEADER);
        match self {
            Self::Source(intake) => intake.send_as(batch, true).await,
            Self::Channel(outlet) => {
                // A source's dead letters may go to the same store from the same stream, in between.
                batch.set_route(0);
                let (ticket, receipt) = Ticket::new();
                // One small round is on its way at a time, so it needs no turn among the senders.
                outlet.put(Parcel { room: outlet.room().overdraw(&batch), batch, ticket });
                Ok(receipt)
            }
        }
    }
}
