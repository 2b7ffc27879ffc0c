//! The loop that every sink runs in: take, write, commit, retry, count, stop.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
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
const WORTH_A_COMMIT_BYTES: u64 = 2 << 20;
/// Only the channel waits for a commit of events that it has synced, so such commits are kept this
/// far apart, which leaves the disk to the syncs that senders wait for.
const DURABLE_COMMIT_GAP: Duration = Duration::from_millis(50);
/// Under `--once` a sink gives up at this many failures in a row, which take about three seconds.
const MOST_FAILURES_ONCE: u32 = 6;
/// A sink that has a standby, or may give up, counts this many vain retries in a row as a failure.
const MOST_RETRIES: u32 = 3;
/// A report that is older than this is not taken to explain a retry.
const STALE_REPORT: Duration = Duration::from_secs(20);
/// A writer that has panicked is trusted again once its probes have grown to this many events.
const LARGEST_PROBE: usize = 1 << 16;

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

/// What lasts from one writer to the next.
#[derive(Default)]
struct Health {
    backoff: Backoff,
    /// After a panic, the most events to have in flight. It halves with each panic and doubles with
    /// each success, which closes in on the event that is to blame.
    probe: Option<usize>,
}

/// Leases whose events are with the writer.
#[derive(Default)]
struct Window {
    leases: Vec<Lease>,
    events: usize,
    weight: usize,
}

/// What lasts as long as one writer.
#[derive(Default)]
struct Session {
    written: Window,
    commit_due: Option<Instant>,
    last_commit: Option<Instant>,
    committing: Window,
    commit: Option<JoinHandle<Result<Outcome>>>,
    commit_retries: Retries,
}

/// The requests in a row to send events again.
#[derive(Default)]
struct Retries {
    backoff: Backoff,
    events: usize,
}

impl Delivery {
    pub async fn run(self, mut writer: Option<Box<dyn Writer>>) {
        let mut health = Health::default();
        loop {
            let mut session = Session::default();
            let served = catching(self.serve(&mut writer, &mut session, &mut health)).await;
            let Err(error) = served else { return };
            self.seat.iter().for_each(|seat| seat.set_available(false));
            // The next writer must not start while this one's commit still runs.
            if session.commit.is_some()
                && let Ok(Outcome { refused, retry }) = finished(&mut session.commit).await
                && retry.is_empty()
                && self.refuse(&refused, &session.committing.leases).await.is_ok()
            {
                session.committing.settle();
            }
            _ = catch_unwind(AssertUnwindSafe(|| writer = None));
            if error.is::<Panic>() && self.narrow_down(&error, &mut session, &mut health).await {
                continue;
            }
            drop(session);
            if !self.rest_after(&error, &mut health.backoff).await {
                return;
            }
        }
    }

    /// Whether the search for an event that makes the writer panic goes on with no pause.
    async fn narrow_down(
        &self,
        panic: &anyhow::Error,
        session: &mut Session,
        health: &mut Health,
    ) -> bool {
        let suspects = session.written.events + session.committing.events;
        if suspects == 0 {
            return false;
        }
        let was_probing = health.probe.replace(suspects.div_ceil(2)).is_some();
        if was_probing && suspects == 1 {
            session.reopen_commit();
            let mut refused = Refusals::none();
            for batch in session.written.leases.iter().flat_map(Lease::batches) {
                refused.push(batch, panic.to_string());
            }
            if self.refuse(&refused, &session.written.leases).await.is_err() {
                return false;
            }
            session.written.settle();
            health.backoff.reset();
        }
        was_probing
    }

    /// Reports a failure and waits. The result says whether to try again.
    async fn rest_after(&self, error: &anyhow::Error, backoff: &mut Backoff) -> bool {
        let (pause, is_once) = (backoff.next_delay(), self.context.is_once());
        if self.draining.is_cancelled()
            || self.stop.is_cancelled()
            || (is_once && backoff.failures() >= MOST_FAILURES_ONCE)
        {
            let cause = format!("{error:#}").replace(char::is_control, " ");
            tracing::error!("{}: {cause}; giving up", self.context.label());
            return false;
        }
        self.context.report(format_args!("{error:#}; trying again"));
        self.context.metrics().retries.add(1);
        let seat = self.seat.as_ref().filter(|_| !is_once);
        let pause = seat.and_then(|seat| seat.rest(backoff.failures())).unwrap_or(pause);
        tokio::select! {
            biased;
            () = self.stop.cancelled() => false,
            () = self.draining.cancelled() => true,
            () = sleep(pause) => true,
        }
    }

    async fn serve(
        &self,
        slot: &mut Option<Box<dyn Writer>>,
        session: &mut Session,
        health: &mut Health,
    ) -> Result<()> {
        let writer = match slot {
            Some(writer) => writer,
            None => slot.insert(open_writer(&self.plan, &self.context).await?),
        };
        loop {
            let (stopping, draining) = (self.stop.is_cancelled(), self.draining.is_cancelled());
            let most = writer.batch_limit().min(health.probe.unwrap_or(usize::MAX)).max(1);
            if session.commit.is_none() {
                let has_room = session.has_room(writer.as_ref(), health);
                let urgent = stopping || draining || !has_room || self.is_worth_a_commit(session);
                let due = session.commit_due.is_some_and(|due| urgent || due <= Instant::now());
                let alarm = writer.alarm().filter(|_| !stopping);
                if due || alarm.is_some_and(|alarm| alarm <= self.context.clock().now()) {
                    session.committing = std::mem::take(&mut session.written);
                    (session.commit_due, session.last_commit) = (None, Some(Instant::now()));
                    session.commit = Some(tokio::spawn(writer.commit()));
                }
            }
            let has_room = session.has_room(writer.as_ref(), health);
            let is_idle = session.commit.is_none();
            if stopping && is_idle {
                return writer.close().await;
            }
            let commit_due = session.commit_due.filter(|_| is_idle);
            let alarm = is_idle.then(|| writer.alarm()).flatten();
            tokio::select! {
                biased;
                outcome = finished(&mut session.commit) => {
                    if self.finish_commit(writer, session, outcome?).await? {
                        self.note_success(health);
                    }
                }
                () = self.stop.cancelled(), if !stopping => {}
                lease = self.take(most), if has_room && !stopping => {
                    self.write_lease(writer, session, lease?).await?;
                }
                () = self.draining.cancelled(), if commit_due.is_some() => {}
                () = sleep_until(commit_due.unwrap_or_else(Instant::now)), if commit_due.is_some() => {}
                () = self.context.clock().sleep_until(alarm.unwrap_or_default()), if alarm.is_some() => {}
            }
        }
    }

    /// Waiting for more is in vain once the written events take half of the channel's room.
    fn is_worth_a_commit(&self, session: &Session) -> bool {
        let (limits, Window { events, weight, .. }) =
            (self.outlet.room().limits(), &session.written);
        let worth =
            if self.outlet.is_durable { WINDOW_BYTES as u64 / 3 } else { WORTH_A_COMMIT_BYTES };
        *weight as u64 >= worth.min(limits.memory.min(limits.bytes) / 2)
            || (self.outlet.is_durable && *events as u64 >= limits.events / 2)
    }

    fn note_success(&self, health: &mut Health) {
        health.probe = health.probe.map(|probe| probe * 2).filter(|probe| *probe <= LARGEST_PROBE);
        if health.backoff.failures() > 0 {
            self.context.note("working again");
            health.backoff.reset();
        }
    }

    async fn take(&self, most: usize) -> Result<Lease> {
        let take = || self.outlet.take(&self.context, most);
        match &self.seat {
            Some(seat) => seat.on_turn(take).await,
            None => take().await,
        }
    }

    async fn write_lease(
        &self,
        writer: &mut Box<dyn Writer>,
        session: &mut Session,
        lease: Lease,
    ) -> Result<()> {
        let mut batches = lease.batches();
        if self.plan.shares_channel {
            batches.iter_mut().for_each(|batch| batch.set_route(0));
        }
        let first_lease = session.written.leases.len();
        session.written.push(lease);
        self.write(writer, batches, &session.written.leases[first_lease..]).await?;
        if session.commit_due.is_none() {
            let delay = writer.commit_delay();
            self.context.metrics().edit_activity().commit_delay = delay;
            // A writer without marks may send only when it commits.
            let is_paced = self.outlet.is_durable && self.plan.sink.keeps_marks();
            let paced =
                session.last_commit.filter(|_| is_paced).map(|last| last + DURABLE_COMMIT_GAP);
            session.commit_due = paced.max(Some(Instant::now() + delay));
        }
        Ok(())
    }

    /// Writes one request, whose events are among those of `leases`.
    async fn write(
        &self,
        writer: &mut Box<dyn Writer>,
        mut request: Vec<Batch>,
        leases: &[Lease],
    ) -> Result<()> {
        let mut retries = Retries::default();
        while !request.is_empty() {
            let Outcome { refused, retry } = writer.write(request).await?;
            self.refuse(&refused, leases).await?;
            self.pause_before(&retry, &mut retries).await?;
            request = retry;
        }
        Ok(())
    }

    /// Whether the commit has stored events.
    async fn finish_commit(
        &self,
        writer: &mut Box<dyn Writer>,
        session: &mut Session,
        Outcome { refused, retry }: Outcome,
    ) -> Result<bool> {
        self.refuse(&refused, &session.committing.leases).await?;
        if retry.is_empty() {
            session.commit_retries = Retries::default();
            return Ok(session.committing.settle());
        }
        self.seat.iter().for_each(Seat::set_busy);
        session.reopen_commit();
        self.pause_before(&retry, &mut session.commit_retries).await?;
        for request in requests(retry, writer.batch_limit().max(1)) {
            self.write(writer, request, &session.written.leases).await?;
        }
        session.commit_due = Some(Instant::now());
        Ok(false)
    }

    async fn pause_before(&self, retry: &[Batch], retries: &mut Retries) -> Result<()> {
        if retry.is_empty() {
            return Ok(());
        }
        self.context.metrics().retries.add(1);
        let events = retry.iter().map(Batch::len).sum();
        if events < std::mem::replace(&mut retries.events, events) {
            retries.backoff.reset();
        }
        let may_give_up = self.seat.is_some()
            || self.context.is_once()
            || self.draining.is_cancelled()
            || self.stop.is_cancelled();
        if retries.backoff.failures() >= MOST_RETRIES {
            let problem = "the receiver keeps asking for events to be sent again";
            ensure!(!may_give_up, problem);
            // The writer's own report has the cause.
            let reported = self.context.metrics().activity().problem;
            if reported.is_none_or(|reported| reported.time.elapsed() > STALE_REPORT) {
                self.context.report(problem);
            }
        }
        let pause = sleep(retries.backoff.next_delay());
        if self.stop.is_cancelled() {
            pause.await;
        } else {
            self.stop.run_until_cancelled(pause).await;
        }
        Ok(())
    }

    async fn refuse(&self, refused: &Refusals, leases: &[Lease]) -> Result<()> {
        if !refused.is_empty() {
            self.dead_letters.store(&self.context, refused).await.await?;
            Lease::leave_out(leases, refused);
        }
        Ok(())
    }
}

impl Window {
    fn push(&mut self, lease: Lease) {
        self.events += lease.events;
        self.weight += lease.weight;
        self.leases.push(lease);
    }

    /// Whether there was anything to settle.
    fn settle(&mut self) -> bool {
        let leases = std::mem::take(self).leases;
        let had_leases = !leases.is_empty();
        leases.into_iter().for_each(Lease::settle);
        had_leases
    }
}

impl Session {
    fn has_room(&self, writer: &dyn Writer, health: &Health) -> bool {
        let Self { written, committing, .. } = self;
        match health.probe {
            Some(_) => written.events + committing.events == 0,
            None if writer.is_full() && !written.leases.is_empty() => false,
            None => written.weight + committing.weight < WINDOW_BYTES,
        }
    }
    /// Leaves the events of the last commit to the next one.
    fn reopen_commit(&mut self) {
        for lease in std::mem::take(&mut self.committing).leases {
            self.written.push(lease);
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.commit.iter().for_each(JoinHandle::abort);
    }
}

pub(super) async fn open_writer(plan: &SinkPlan, context: &Context) -> Result<Box<dyn Writer>> {
    let (opened, metrics) = (catching(plan.sink.open(context.clone())).await, context.metrics());
    let writer = opened.inspect_err(|_| metrics.failed_opens.add(1))?;
    metrics.opens.add(1);
    Ok(writer)
}

/// `batches` in order, grouped and cut into requests of at most `limit` events.
pub fn requests(batches: Vec<Batch>, limit: usize) -> Vec<Vec<Batch>> {
    let (mut requests, mut request, mut room) = (Vec::new(), Vec::new(), limit);
    for batch in batches {
        let mut start = 0;
        while start < batch.len() {
            let end = start + room.min(batch.len() - start);
            request.push(batch.slice(start..end));
            (start, room) = (end, room - (end - start));
            if room == 0 {
                requests.push(std::mem::take(&mut request));
                room = limit;
            }
        }
    }
    requests.extend((!request.is_empty()).then_some(request));
    requests
}
