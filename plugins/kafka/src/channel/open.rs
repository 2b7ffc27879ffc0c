//! A running channel: one task that writes and one that reads. Each connects only once it is
//! needed, so a channel with no sink takes no partitions from other agents.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, anyhow, ensure};
use flumen_engine::flow::{Limits, LiveStream, Parcel, Receipt, Room, Ticket};
use flumen_engine::plugin::Buffer;
use flumen_engine::{Backoff, Batch, Context, Refusals, Result, async_trait};
use parking_lot::Mutex;
use tokio::sync::mpsc::{self, Receiver, Sender, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::consume::{Consumer, Consumption, Destination};
use crate::produce::{Producer, Production};

/// What may wait in memory for the brokers' word.
const LIMITS: Limits = Limits { events: u64::MAX, memory: 16 << 20, bytes: u64::MAX };
/// A sink that has not asked for events after this long is taken not to exist.
const SINK_PATIENCE: Duration = Duration::from_secs(60);
const LAST_COMMIT_PATIENCE: Duration = Duration::from_secs(2);
/// Under `--once`, how often events are sent again before the channel gives up.
const MOST_RETRIES_ONCE: u32 = 3;

pub struct Open {
    shared: Arc<Shared>,
    puts: UnboundedSender<Parcel>,
    fetched: tokio::sync::Mutex<Receiver<Parcel>>,
    reader: tokio::sync::Mutex<JoinSet<()>>,
    writer: Mutex<JoinSet<()>>,
}

struct Shared {
    context: Context,
    room: Room,
    /// For each parcel that is not yet written, its events if no source can read them again.
    only_copies: Mutex<VecDeque<Option<Batch>>>,
    /// How many parcels have been written.
    writes: Mutex<u64>,
    has_sink: CancellationToken,
    closing: CancellationToken,
}

/// The reader's end of the way to the sinks.
struct ToSinks {
    shared: Arc<Shared>,
    fetched: Sender<Parcel>,
}

impl Open {
    pub fn new(
        production: Arc<Production>,
        consumption: Arc<Consumption>,
        context: Context,
    ) -> Self {
        let streams = context.hold_all_streams();
        let (only_copies, writes, has_sink, closing) = Default::default();
        let shared = Arc::new(Shared {
            context,
            room: Room::new(LIMITS),
            only_copies,
            writes,
            has_sink,
            closing,
        });
        shared.room.set_uncounted(shared.context.is_once());
        let ((puts, to_write), (fetched, to_take)) = (mpsc::unbounded_channel(), mpsc::channel(2));
        let (mut reader, mut writer) = (JoinSet::new(), JoinSet::new());
        reader.spawn(read(consumption, ToSinks { shared: shared.clone(), fetched }, streams));
        let writing = shared.clone();
        writer.spawn(async move {
            if let Err(error) = write(production, to_write, &writing).await {
                tracing::error!("{}: {error:#}; giving up", writing.context.label());
            }
        });
        Self { shared, puts, fetched: to_take.into(), reader: reader.into(), writer: writer.into() }
    }
}

#[async_trait]
impl Buffer for Open {
    fn room(&self) -> &Room {
        &self.shared.room
    }

    fn put(&self, parcel: Parcel) {
        let mut only_copies = self.shared.only_copies.lock();
        only_copies.push_back(parcel.batch.origin().is_none().then(|| parcel.batch.clone()));
        // If the writer has given up, dropping the parcel fails its receipt.
        _ = self.puts.send(parcel);
    }

    async fn take(&self) -> Result<Vec<Parcel>> {
        self.shared.has_sink.cancel();
        let parcel = self.fetched.lock().await.recv().await;
        Ok(vec![parcel.context("it cannot read from Kafka")?])
    }

    async fn close(&self, undelivered: Vec<Parcel>) -> Result<()> {
        self.writer.lock().abort_all();
        self.shared.closing.cancel();
        // Their receipts fail, upon which the reader commits what came before them.
        drop(undelivered);
        let mut fetched = self.fetched.lock().await;
        fetched.close();
        while fetched.try_recv().is_ok() {}
        let mut unwritten = Refusals::none();
        for batch in self.shared.only_copies.lock().drain(..).flatten() {
            unwritten.push(batch, "Kafka had not taken it when the channel closed");
        }
        if !unwritten.is_empty() {
            self.shared.context.refuse(&unwritten).await?.await?;
        }
        // If no broker takes the last commit, the next start reads those events again.
        _ = timeout(LAST_COMMIT_PATIENCE, self.reader.lock().await.join_next()).await;
        Ok(())
    }
}

async fn write(
    production: Arc<Production>,
    mut puts: UnboundedReceiver<Parcel>,
    shared: &Shared,
) -> Result<()> {
    let (context, mut parcels, mut connected) = (&shared.context, Vec::new(), None);
    let mut backoff = Backoff::default();
    while !parcels.is_empty() || puts.recv_many(&mut parcels, usize::MAX).await > 0 {
        let batches = parcels.iter().map(|parcel| parcel.batch.clone()).collect();
        let stored = async {
            if connected.is_none() {
                connected = Some(Producer::new(production.clone(), context.clone())?);
            }
            store(connected.as_mut().expect("it was just made"), batches, context).await
        };
        match stored.await {
            Ok(()) => {
                shared.count_write();
                let mut only_copies = shared.only_copies.lock();
                let written = parcels.len().min(only_copies.len());
                only_copies.drain(..written);
                parcels.drain(..).for_each(|parcel| parcel.ticket.settle());
            }
            Err(error) if context.is_once() => return Err(error),
            Err(error) => {
                context.report(error);
                sleep(backoff.next_delay()).await;
            }
        }
    }
    Ok(())
}

/// Waits until each event is in Kafka or is a dead letter.
async fn store(producer: &mut Producer, mut batches: Vec<Batch>, context: &Context) -> Result<()> {
    let mut backoff = Backoff::default();
    loop {
        if context.is_once() {
            ensure!(backoff.failures() <= MOST_RETRIES_ONCE, "Kafka takes no events");
            producer.reach().await?;
        }
        let outcome = producer.store(batches).await;
        if !outcome.refused.is_empty() {
            context.refuse(&outcome.refused).await?.await?;
        }
        batches = outcome.retry;
        if batches.is_empty() {
            return Ok(());
        }
        sleep(backoff.next_delay()).await;
    }
}

/// `streams` keeps the sinks' marks while no consumer does.
async fn read(consumption: Arc<Consumption>, sinks: ToSinks, streams: LiveStream) {
    let (shared, sinks) = (sinks.shared.clone(), Arc::new(sinks));
    let Shared { context, has_sink, closing, .. } = &*shared;
    let mut streams = Some(streams);
    let wanted = async {
        if timeout(SINK_PATIENCE, has_sink.cancelled()).await.is_err() {
            streams = None;
            has_sink.cancelled().await;
        }
    };
    closing.run_until_cancelled(wanted).await;
    let mut backoff = Backoff::default();
    while !closing.is_cancelled() {
        let consumer = Consumer::new(consumption.clone(), sinks.clone());
        drop(streams.take());
        let result = async { consumer?.run().await }.await;
        streams = Some(context.hold_all_streams());
        match result {
            Err(error) if !closing.is_cancelled() => context.report(error),
            _ => return,
        }
        if context.is_once() {
            return;
        }
        closing.run_until_cancelled(sleep(backoff.next_delay())).await;
    }
}

impl Shared {
    fn count_write(&self) {
        let mut writes = self.writes.lock();
        *writes += 1;
        self.room.set_uncounted(self.context.is_once());
    }
}

#[async_trait]
impl Destination for ToSinks {
    fn context(&self) -> &Context {
        &self.shared.context
    }

    async fn send(&self, mut batch: Batch) -> Result<Receipt> {
        batch.set_received(self.shared.context.clock().now());
        let (ticket, receipt) = Ticket::new();
        let parcel = Parcel { batch, ticket, room: Default::default() };
        self.fetched.send(parcel).await.map_err(|_| anyhow!("the channel is closed"))?;
        Ok(receipt)
    }

    async fn refuse(&self, refused: Refusals) -> Result<Receipt> {
        self.shared.context.refuse(&refused).await
    }

    async fn stopped(&self) {
        self.shared.closing.cancelled().await;
    }

    fn writes(&self) -> u64 {
        *self.shared.writes.lock()
    }

    fn caught_up(&self, writes: u64) -> bool {
        let now = self.shared.writes.lock();
        if *now == writes {
            self.shared.room.set_uncounted(false);
        }
        false
    }
}
