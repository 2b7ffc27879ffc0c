//! The loop that every sink runs in: take, write, commit, retry, count, stop.

use std::sync::Arc;

use anyhow::{Result, bail};
use futures_util::FutureExt;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::dead_letters::DeadLetters;
use super::group::Seat;
use super::outlet::{Lease, Outlet};
use crate::config::SinkPlan;
use crate::plugin::{Outcome, Writer};
use crate::task::{Backoff, Panic, catching, finished};
use crate::{Batch, Context, Refusals};

/// The most that a sink may have written and not yet seen committed.
const WINDOW_BYTES: usize = 24 << 20;
/// From this much on, a commit starts whatever the writer's delay.
const WORTH_A_COMMIT_BYTES: usize = 2 << 20;
/// Under `--once` a sink gives up at this many failures in a row, which take about three seconds.
const MOST_FAILURES_ONCE: u32 = 6;
/// A sink that has a standby, or may give up, counts this many retries in a row as a failure.
const MOST_RETRIES: u32 = 3;

pub(crate) struct Delivery {
    pub context: Context,
    pub plan: SinkPlan,
    pub outlet: Arc<Outlet>,
    pub dead_letters: Arc<DeadLetters>,
    pub seat: Option<Seat>,
    /// The channel is about to close: go on while all is well, but give up at a failure.
    pub draining: CancellationToken,
    /// Take no more, commit and end.
    pub stop: CancellationToken,
}

/// Leases whose events are with the writer.
#[derive(Default)]
struct Window {
    leases: Vec<Lease>,
    bytes: usize,
    /// How many of their events, and of their bytes, became dead letters.
    refused: (usize, usize),
}

/// What lasts as long as one writer.
#[derive(Default)]
struct Session {
    written: Window,
    commit_due: Option<Instant>,
    committing: Window,
    commit: Option<JoinHandle<Result<Outcome>>>,
    retries: Backoff,
}

impl Delivery {
    pub async fn run(self, first_writer: Box<dyn Writer>) {
        let mut writer = Some(first_writer);
        let mut backoff = Backoff::default();
        let mut suspects = 0;
        loop {
            let mut session = Session::default();
            let Err(error) =
                catching(self.serve(&mut writer, &mut session, &mut backoff, &mut suspects)).await
            else {
                return;
            };
            self.seat.iter().for_each(|seat| seat.set_available(false));
            // The next writer must not start while this one's commit still runs.
            if session.commit.is_some()
                && let Ok(Outcome { refused, retry }) = finished(&mut session.commit).await
                && refused.is_empty()
                && retry.is_empty()
            {
                self.settle(&mut session.committing);
            }
            suspects = if error.is::<Panic>() {
                session.written.leases.len() + session.committing.leases.len()
            } else {
                suspects
            };
            writer = None;
            drop(session);

            let pause = backoff.next_delay();
            let pause =
                self.seat.as_ref().and_then(|seat| seat.rest(backoff.failures())).unwrap_or(pause);
            if self.draining.is_cancelled()
                || (self.context.is_once() && backoff.failures() >= MOST_FAILURES_ONCE)
            {
                return tracing::error!("{}: {error:#}; giving up", self.context.label());
            }
            self.context.report(format_args!("{error:#}; trying again"));
            tokio::select! {
                biased;
                () = self.stop.cancelled() => return,
                () = self.draining.cancelled() => {}
                () = sleep(pause) => {}
            }
        }
    }

    async fn serve(
        &self,
        slot: &mut Option<Box<dyn Writer>>,
        session: &mut Session,
        backoff: &mut Backoff,
        suspects: &mut usize,
    ) -> Result<()> {
        self.open(slot).await?;
        if backoff.failures() > 0 {
            self.seat.iter().for_each(|seat| seat.set_available(true));
        }
        while *suspects > 0
            && let Some(leases) = self.outlet.take().now_or_never()
        {
            for lease in leases? {
                *suspects = suspects.saturating_sub(1);
                self.deliver_suspect(slot, lease).await?;
            }
        }
        let writer = self.open(slot).await?;
        loop {
            let stopping = self.stop.is_cancelled();
            let alarm = writer.alarm().filter(|_| session.commit.is_none() && !stopping);
            if session.commit.is_none() {
                let urgent =
                    stopping || writer.is_full() || session.written.bytes >= WORTH_A_COMMIT_BYTES;
                let due = session.commit_due.is_some_and(|due| urgent || due <= Instant::now());
                if due || alarm.is_some_and(|alarm| alarm <= self.context.clock().now()) {
                    (session.committing, session.commit_due) =
                        (std::mem::take(&mut session.written), None);
                    session.commit = Some(tokio::spawn(writer.commit()));
                    continue;
                }
                if stopping {
                    return writer.close().await;
                }
            }
            let has_room = session.written.bytes + session.committing.bytes < WINDOW_BYTES
                && (session.written.leases.is_empty() || !writer.is_full());
            let commit_due = session.commit_due.filter(|_| session.commit.is_none());
            tokio::select! {
                biased;
                outcome = finished(&mut session.commit) => {
                    let stored_some = !session.committing.leases.is_empty();
                    self.finish_commit(writer, session, outcome?).await?;
                    if stored_some && backoff.failures() > 0 {
                        tracing::info!("{}: working again", self.context.label());
                        backoff.reset();
                    }
                }
                () = self.stop.cancelled(), if !stopping => {}
                leases = self.take(), if has_room && !stopping => {
                    let leases = leases?;
                    let batches = leases.iter().map(|lease| self.batch_of(lease)).collect();
                    session.written.bytes += leases.iter().map(|lease| lease.batch.weight()).sum::<usize>();
                    session.written.leases.extend(leases);
                    self.write(writer, session, batches).await?;
                }
                () = sleep_until(commit_due.unwrap_or_else(Instant::now)), if commit_due.is_some() => {}
                () = self.context.clock().sleep_until(alarm.unwrap_or_default()), if alarm.is_some() => {}
            }
        }
    }

    async fn open<'a>(
        &self,
        slot: &'a mut Option<Box<dyn Writer>>,
    ) -> Result<&'a mut Box<dyn Writer>> {
        match slot {
            Some(writer) => Ok(writer),
            None => Ok(slot.insert(self.plan.sink.open(self.context.clone()).await?)),
        }
    }

    async fn take(&self) -> Result<Vec<Lease>> {
        match &self.seat {
            Some(seat) => seat.take(&self.outlet).await,
            None => self.outlet.take().await,
        }
    }

    fn batch_of(&self, lease: &Lease) -> Batch {
        let mut batch = lease.batch.clone();
        if self.plan.shares_channel {
            batch.set_route(0);
        }
        batch
    }

    async fn write(
        &self,
        writer: &mut Box<dyn Writer>,
        session: &mut Session,
        batches: Vec<Batch>,
    ) -> Result<()> {
        for mut request in requests(batches, writer.batch_limit()) {
            let mut retries = Backoff::default();
            loop {
                let outcome = writer.write(request).await?;
                self.refuse(&outcome.refused, &mut session.written).await?;
                request = outcome.retry;
                if request.is_empty() {
                    break;
                }
                self.pause_before_retry(&mut retries).await?;
            }
        }
        session.commit_due.get_or_insert_with(|| Instant::now() + writer.commit_delay());
        Ok(())
    }

    async fn finish_commit(
        &self,
        writer: &mut Box<dyn Writer>,
        session: &mut Session,
        outcome: Outcome,
    ) -> Result<()> {
        self.refuse(&outcome.refused, &mut session.committing).await?;
        if outcome.retry.is_empty() {
            session.retries.reset();
            self.settle(&mut session.committing);
            return Ok(());
        }
        let Window { leases, bytes, refused } = std::mem::take(&mut session.committing);
        session.written.leases.splice(..0, leases);
        session.written.bytes += bytes;
        session.written.refused =
            (session.written.refused.0 + refused.0, session.written.refused.1 + refused.1);
        self.pause_before_retry(&mut session.retries).await?;
        self.write(writer, session, outcome.retry).await
    }

    async fn pause_before_retry(&self, retries: &mut Backoff) -> Result<()> {
        let may_give_up =
            self.seat.is_some() || self.context.is_once() || self.draining.is_cancelled();
        if self.stop.is_cancelled() || (may_give_up && retries.failures() >= MOST_RETRIES) {
            bail!("the receiver keeps asking for events to be sent again");
        }
        self.stop.run_until_cancelled(sleep(retries.next_delay())).await;
        Ok(())
    }

    async fn refuse(&self, refused: &Refusals, window: &mut Window) -> Result<()> {
        if !refused.is_empty() {
            self.dead_letters.store(&self.context, refused).await?.await?;
            window.refused.0 += refused.len();
            window.refused.1 += refused.iter().map(|(batch, _)| batch.body_bytes()).sum::<usize>();
        }
        Ok(())
    }

    fn settle(&self, window: &mut Window) {
        let Window { leases, refused, .. } = std::mem::take(window);
        let (events, bytes) = leases.iter().fold((0, 0), |sum, lease| {
            (sum.0 + lease.batch.len(), sum.1 + lease.batch.body_bytes())
        });
        self.context.metrics().events.add(events.saturating_sub(refused.0) as u64);
        self.context.metrics().bytes.add(bytes.saturating_sub(refused.1) as u64);
        leases.into_iter().for_each(Lease::settle);
    }

    /// Delivers what a writer had when it panicked. Events on which it panics again are found by
    /// halving, and become dead letters.
    async fn deliver_suspect(
        &self,
        slot: &mut Option<Box<dyn Writer>>,
        lease: Lease,
    ) -> Result<()> {
        let mut parts = vec![self.batch_of(&lease)];
        let mut session = Session::default();
        while let Some(part) = parts.pop() {
            let writer = self.open(slot).await?;
            let attempt = async {
                self.write(writer, &mut session, vec![part.clone()]).await?;
                while session.commit_due.take().is_some() {
                    let outcome = writer.commit().await?;
                    self.finish_commit(writer, &mut session, outcome).await?;
                }
                Ok(())
            };
            match catching(attempt).await {
                Ok(()) => continue,
                Err(error) if !error.is::<Panic>() => return Err(error),
                Err(panic) if part.len() == 1 => {
                    let mut refused = Refusals::none();
                    refused.push(part, panic.to_string());
                    self.refuse(&refused, &mut session.written).await?;
                }
                Err(_) => parts.extend([
                    part.slice(part.len() / 2..part.len()),
                    part.slice(0..part.len() / 2),
                ]),
            }
            *slot = None;
        }
        session.written.leases.push(lease);
        self.settle(&mut session.written);
        Ok(())
    }
}

/// `batches` in order, grouped and cut into requests of at most `limit` events.
fn requests(batches: Vec<Batch>, limit: usize) -> Vec<Vec<Batch>> {
    let (mut requests, mut room) = (Vec::<Vec<Batch>>::new(), 0);
    for mut batch in batches {
        let (mut start, length) = (0, batch.len());
        while start < length {
            if room == 0 {
                requests.push(Vec::new());
                room = limit.max(1);
            }
            let count = room.min(length - start);
            let part = if count == length {
                std::mem::take(&mut batch)
            } else {
                batch.slice(start..start + count)
            };
            requests
                .last_mut()
                .into_iter()
                .zip([part])
                .for_each(|(request, part)| request.push(part));
            (start, room) = (start + count, room - count);
        }
    }
    requests
}
