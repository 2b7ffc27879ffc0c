//! Which events are pending: the committed puts, less the committed takes.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::{Result, bail};
use flumen_engine::{Batch, BatchBuilder};

use super::checkpoint::Checkpoint;
use super::log::{Action, Log, Pointer, Record, Records};

const BATCH_BYTES: usize = 256 << 10;

/// The pending events of some logs, in the order in which they were put.
pub struct Pending<'a> {
    /// Where the records of each log end.
    pub ends: Vec<(&'a Log, u32)>,
    pointers: HashSet<Pointer>,
    records: Records<'a>,
    /// The current record, if it is pending and in no batch yet.
    held: Option<(Record, &'a Log)>,
}

impl<'a> Pending<'a> {
    /// Reads all `logs` to find what is pending in the `wanted` ones, each from an offset on. Any
    /// damage shows here.
    pub fn find(
        logs: &'a [Log],
        wanted: &[(&'a Log, u32)],
        checkpoint: Option<&Path>,
    ) -> Result<Self> {
        let checkpoint = checkpoint.and_then(|folder| Checkpoint::read(folder, logs));
        let Checkpoint { order: checkpoint_order, pending: mut unseen } =
            checkpoint.unwrap_or_default();
        let (mut pointers, mut damaged) = (HashSet::new(), Vec::new());
        let mut open = HashMap::<u64, Vec<Pointer>>::new();
        let mut records = Records::open(logs)?;
        while let Some((Record { at, transaction, order, action }, log)) = records.next()? {
            match action {
                Action::Put => {
                    open.entry(transaction).or_default().push(at);
                    damaged.extend(records.event().is_none().then_some((at, log)));
                }
                Action::Take(put) => open.entry(transaction).or_default().push(put),
                Action::Rollback => drop(open.remove(&transaction)),
                Action::CommitPuts => {
                    let puts = open.remove(&transaction).into_iter().flatten();
                    pointers
                        .extend(puts.filter(|put| unseen.remove(put) || order > checkpoint_order));
                }
                Action::CommitTakes => {
                    for put in open.remove(&transaction).into_iter().flatten() {
                        pointers.remove(&put);
                        unseen.remove(&put);
                    }
                }
                Action::StruckOut => drop(unseen.remove(&at)),
            }
        }
        let starts: HashMap<_, _> = wanted.iter().map(|(log, start)| (log.id, *start)).collect();
        pointers.retain(|at| {
            starts.get(&((at >> 32) as u32)).is_some_and(|start| *start <= *at as u32)
        });
        if let Some((at, log)) = damaged.iter().find(|(at, _)| pointers.contains(at)) {
            return Err(log.damage(*at as u32));
        }
        if let Some(first) = unseen.iter().min() {
            bail!(
                "its checkpoint lists {} events that are in none of `dataDirs`, the first in log-{}",
                unseen.len(),
                first >> 32
            );
        }
        let (ends, records) =
            (records.offsets(), Records::open(wanted.iter().map(|(log, _)| *log))?);
        Ok(Self { ends, pointers, records, held: None })
    }

    /// The next events that lie in one log.
    pub fn next_batch(&mut self, now: i64) -> Result<Option<Batch>> {
        let Some(stream) = self.peek()?.map(|(_, log)| log.stream) else { return Ok(None) };
        let mut builder = BatchBuilder::default();
        while builder.weight() < BATCH_BYTES
            && let Some((record, log)) = self.peek()?.filter(|(_, log)| log.stream == stream)
        {
            let offset = record.at as u32;
            let event = self.records.event().ok_or_else(|| log.damage(offset))?;
            let mut new = builder.push(event.body);
            event.headers().for_each(|(name, value)| _ = new.header(name, value));
            new.offset(offset + 1);
            self.held = None;
        }
        let mut batch = builder.finish();
        batch.set_origin(stream, 0);
        batch.set_received(now);
        Ok(Some(batch))
    }

    fn peek(&mut self) -> Result<Option<(Record, &'a Log)>> {
        while self.held.is_none()
            && let Some(next) = self.records.next()?
        {
            self.held = self.pointers.contains(&next.0.at).then_some(next);
        }
        Ok(self.held)
    }
}
