//! What the broker has said of each published message.
//!
//! Confirms name messages by their number on the channel, and may come in any order. A message that
//! no queue took is first returned whole, with no number, and then confirmed like any other.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Context as _, Result, ensure};
use flumen_engine::plugin::Outcome;
use flumen_engine::{Batch, Context, Event};
use tokio::sync::mpsc::UnboundedReceiver;

use crate::connection::{Closed, Connection, Incoming};
use crate::message::put_properties;
use crate::sink::{Destination, Unroutable};
use crate::{screen, wire};

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Unknown,
    Stored,
    Rejected,
    Returned,
}

pub struct Confirms {
    pub connection: Connection,
    /// Each batch comes here before its messages go to the broker.
    published: UnboundedReceiver<Batch>,
    ledger: Ledger,
    destination: Arc<Destination>,
    context: Context,
}

/// The messages that no commit has yet answered for.
#[derive(Default)]
struct Ledger {
    batches: VecDeque<Batch>,
    fates: Vec<Fate>,
    /// How many messages came before these.
    before: u64,
    /// How many of the first fates are known.
    known: usize,
}

impl Confirms {
    pub fn new(
        connection: Connection,
        published: UnboundedReceiver<Batch>,
        destination: Arc<Destination>,
        context: Context,
    ) -> Self {
        Self { connection, published, ledger: Ledger::default(), destination, context }
    }

    /// Waits to learn what became of the next `count` messages, which make up whole batches.
    pub async fn of_next(&mut self, count: usize) -> Result<Outcome> {
        loop {
            let listened = self.listen().inspect_err(|error| self.learn_from(error));
            listened?;
            if self.ledger.known >= count {
                return self.settle(count);
            }
            self.connection.read().await?;
        }
    }

    fn listen(&mut self) -> Result<()> {
        let ledger = &mut self.ledger;
        while let Ok(batch) = self.published.try_recv() {
            ledger.fates.resize(ledger.fates.len() + batch.len(), Fate::Unknown);
            ledger.batches.extend((!batch.is_empty()).then_some(batch));
        }
        while let Some(mut incoming) = self.connection.next()? {
            let arguments = &mut incoming.arguments;
            match incoming.method {
                wire::ACK => ledger.confirm(arguments.u64()?, arguments.u8()?, Fate::Stored)?,
                wire::NACK => ledger.confirm(arguments.u64()?, arguments.u8()?, Fate::Rejected)?,
                wire::RETURN => ledger.take_back(incoming, &self.destination)?,
                wire::BLOCKED => {
                    let reason = String::from_utf8_lossy(arguments.short()?);
                    self.context.report(format_args!("the broker holds publishers up: {reason}"));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn learn_from(&self, error: &anyhow::Error) {
        if let Some(Closed { text, .. }) = error.downcast_ref()
            && let Some((_, limit)) = text.rsplit_once(" max size ")
            && let Ok(limit) = limit.parse()
        {
            self.destination.largest_body.store(limit, Ordering::Relaxed);
        }
        if screen::refusal(error).is_some() {
            self.destination.has_forbidden_keys.store(true, Ordering::Relaxed);
        }
    }

    fn settle(&mut self, count: usize) -> Result<Outcome> {
        const UNROUTABLE: &str = "no queue is bound to the routing key";
        let (ledger, mut outcome) = (&mut self.ledger, Outcome::stored());
        let refuses = self.destination.unroutable == Unroutable::Refuse;
        let mut fates = &ledger.fates[..count];
        if fates.contains(&Fate::Rejected) {
            self.context
                .report("the broker rejects messages, as when a queue is full; trying again");
        }
        if fates.contains(&Fate::Returned) && !refuses {
            // A new connection creates the queue again.
            ensure!(!self.destination.broker.declares, "the queue was deleted");
            self.context.report(format_args!("{UNROUTABLE}; trying again"));
        }
        while !fates.is_empty()
            && let Some(batch) = ledger.batches.pop_front()
        {
            let own;
            (own, fates) = fates.split_at(batch.len());
            let is_refused = |index: &usize| refuses && own[*index] == Fate::Returned;
            let failed = (0..own.len()).filter(|index| own[*index] != Fate::Stored);
            let (refused, retry): (Vec<_>, Vec<_>) = failed.partition(is_refused);
            if !refused.is_empty() {
                outcome.refused.push(batch.select(refused), UNROUTABLE);
            }
            outcome.retry.extend((!retry.is_empty()).then(|| batch.select(retry)));
        }
        ledger.fates.drain(..count);
        ledger.before += count as u64;
        ledger.known -= count;
        Ok(outcome)
    }
}

impl Ledger {
    /// With the lowest bit of `flags`, it holds for all messages up to `number`.
    fn confirm(&mut self, number: u64, flags: u8, fate: Fate) -> Result<()> {
        let end = number.saturating_sub(self.before) as usize;
        ensure!(end <= self.fates.len(), "the broker confirms a message that was never sent");
        let start = if flags & 1 == 1 { self.known.min(end) } else { end.saturating_sub(1) };
        self.decide(start..end, fate);
        Ok(())
    }

    fn decide(&mut self, indexes: std::ops::Range<usize>, fate: Fate) {
        let open = self.fates[indexes].iter_mut().filter(|fate| **fate == Fate::Unknown);
        open.for_each(|open| *open = fate);
        let rest = self.fates[self.known..].iter();
        self.known += rest.take_while(|fate| **fate != Fate::Unknown).count();
    }

    /// Finds the event of a returned message. Of equal events, any one will do.
    fn take_back(&mut self, returned: Incoming<'_>, destination: &Destination) -> Result<()> {
        let Incoming { mut arguments, properties, body, .. } = returned;
        let (_code, _text, _exchange) = (arguments.u16()?, arguments.short()?, arguments.short()?);
        let key = arguments.short()?;
        let events = self.batches.iter().flat_map(Batch::events).enumerate().skip(self.known);
        let alike = events.filter(|(index, event)| {
            self.fates[*index] == Fate::Unknown
                && event.body() == body
                && destination.routing_key(*event, &mut String::new()).as_bytes() == key
        });
        let is_exact = |(_, event): &(usize, Event<'_>)| {
            put_properties(*event, &mut Vec::new()).as_slice() == properties
        };
        // A broker's plugins may add properties.
        let found = alike.clone().find(is_exact).or({ alike }.next());
        let (index, _) = found.context("the broker returns a message that was never sent")?;
        self.decide(index..index + 1, Fate::Returned);
        Ok(())
    }
}
