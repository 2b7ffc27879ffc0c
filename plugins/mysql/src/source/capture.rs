//! The running source. The feed, the decoder, sending and saving each wait only for their neighbour.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use flumen_engine::flow::{LiveStream, Receipt};
use flumen_engine::metrics::LAG_SECONDS;
use flumen_engine::plugin::{Intake, Replay, Source, Task};
use flumen_engine::{Batch, Refusals, async_trait, blocking, finished};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::store::Store;
use crate::decoder::{Checkpoint, Decoder, Options, Step};
use crate::feed::{Feed, Outlet, Resume};
use crate::pointer::{Pointer, Start};

const SAVE_INTERVAL: Duration = Duration::from_millis(250);
/// The most batches, empty ones included, that may be sent and not yet safe.
const MOST_UNSAFE: usize = 8192;

pub struct Capture {
    pub feed: Arc<dyn Feed>,
    pub options: Options,
    pub start: Start,
}

/// What the pointer waits for, in order.
enum Sent {
    Events(Receipt),
    Checkpoint(Box<Checkpoint>),
    /// Answered once all before it is safe and saved.
    Barrier(oneshot::Sender<()>),
}

#[async_trait]
impl Source for Capture {
    async fn start(&self, intake: Intake) -> Result<Task> {
        let context = intake.context().clone();
        let tables = self.options.tables.signature();
        let (store, saved, schemas) = blocking(|| Store::open(&context, tables))?;
        let resume = match &saved {
            Some(saved) => Resume::Saved(saved.pointer.clone(), schemas.known()),
            None => Resume::Fresh(self.start.clone()),
        };
        let pointer = Pointer { start: self.start.clone(), ..Pointer::default() };
        let from = saved.unwrap_or(Checkpoint { pointer, ..Checkpoint::default() });
        let held = from.stream.map(|stream| (stream, context.hold_stream(stream)));
        let options =
            Options { scratch_folder: context.state_dir().into(), ..self.options.clone() };
        let (step_sender, steps) = mpsc::channel(1);
        let out = move |step| {
            step_sender.blocking_send(step).map_err(|_| anyhow!("the source has stopped"))
        };
        let mut decoder =
            Decoder::new(options, from, schemas, context.clock().clone(), Box::new(out));
        let feed = self.feed.clone();

        Ok(Box::pin(async move {
            let (outlet, mut fed) = Outlet::new();
            let mut feeding = JoinSet::new();
            feeding.spawn(async move { feed.run(resume, &outlet, &context).await });
            let mut decoding = Some(tokio::task::spawn_blocking(move || {
                std::iter::from_fn(|| fed.blocking_recv()).try_for_each(|fed| decoder.take(fed))
            }));
            let (sent, waiting) = mpsc::channel(MOST_UNSAFE);
            let mut held = Vec::from_iter(held);
            let reading = async {
                let read = async {
                    Sender { intake: &intake, sent, held: &mut held }.run(steps).await?;
                    finished(&mut decoding).await?;
                    feeding.join_next().await.context("the feed is gone")??
                };
                let result = tokio::select! {
                    biased;
                    () = intake.stopped() => Ok(()),
                    result = read => result,
                };
                feeding.abort_all();
                // Whatever has ended the reading, the pointer still moves over what was sent.
                Ok(result)
            };
            let keeper = Keeper { store, due: Instant::now() };
            tokio::try_join!(biased; keeper.run(waiting), reading)?.1
        }))
    }

    fn replay(&self) -> Replay {
        Replay::ByOffset
    }

    fn can_end(&self) -> bool {
        true
    }
}

struct Sender<'a> {
    intake: &'a Intake,
    sent: mpsc::Sender<Sent>,
    /// The streams that could be read again, the present one last.
    held: &'a mut Vec<(u64, LiveStream)>,
}

impl Sender<'_> {
    async fn run(mut self, mut steps: mpsc::Receiver<Step>) -> Result<()> {
        let context = self.intake.context();
        while let Some(step) = steps.recv().await {
            match step {
                Step::Changes { batch, after, millis } => {
                    if millis > 0 {
                        let lag = (context.clock().now() - millis).max(0);
                        context.metrics().set_gauge(LAG_SECONDS, lag as u64 / 1000);
                        context.metrics().set_gauge("last_event_time", millis as u64 / 1000);
                    }
                    self.send(batch, after).await?;
                }
                Step::Anchor(checkpoint) => {
                    self.hold(checkpoint.stream);
                    let (barrier, passed) = oneshot::channel();
                    self.sent.reserve().await?.send(Sent::Checkpoint(checkpoint));
                    self.sent.reserve().await?.send(Sent::Barrier(barrier));
                    passed.await?;
                    self.held.drain(..self.held.len() - 1);
                }
                Step::Uncaptured { statement, problem } => {
                    context
                        .report(format_args!("{problem}; the statement is kept as a dead letter"));
                    let mut refused = Refusals::none();
                    refused.push(
                        statement,
                        "the log holds this statement, and not the rows that it changed",
                    );
                    self.sent
                        .reserve()
                        .await?
                        .send(Sent::Events(self.intake.refuse(refused).await?));
                }
                Step::Problem(problem) => context.report(problem),
                Step::CaughtUp => context.metrics().set_gauge(LAG_SECONDS, 0),
            }
        }
        Ok(())
    }

    async fn send(&mut self, batch: Batch, after: Option<Box<Checkpoint>>) -> Result<()> {
        if !batch.is_empty() {
            self.hold(batch.origin().map(|origin| origin.stream));
        }
        // With room made first, a stop cannot come between a batch and its checkpoint.
        let room = self.sent.reserve_many(2).await?;
        let receipt = if batch.is_empty() { None } else { Some(self.intake.send(batch).await?) };
        let entries = receipt.map(Sent::Events).into_iter().chain(after.map(Sent::Checkpoint));
        room.zip(entries).for_each(|(place, entry)| place.send(entry));
        Ok(())
    }

    fn hold(&mut self, stream: Option<u64>) {
        if let Some(stream) =
            stream.filter(|stream| self.held.last().is_none_or(|last| last.0 != *stream))
        {
            self.held.push((stream, self.intake.context().hold_stream(stream)));
        }
    }
}

/// Moves the pointer over what is safe.
struct Keeper {
    store: Store,
    due: Instant,
}

impl Keeper {
    async fn run(mut self, mut waiting: mpsc::Receiver<Sent>) -> Result<()> {
        while let Some(sent) = self.saving_during(waiting.recv()).await? {
            match sent {
                Sent::Events(receipt) => {
                    if let Err(unsettled) = self.saving_during(receipt).await? {
                        self.save()?;
                        return Err(unsettled.into());
                    }
                }
                Sent::Checkpoint(checkpoint) => self.store.note(checkpoint),
                Sent::Barrier(passed) => _ = passed.send(self.save()?),
            }
        }
        self.save()
    }

    async fn saving_during<T>(&mut self, work: impl Future<Output = T>) -> Result<T> {
        let mut work = pin!(work);
        loop {
            tokio::select! {
                biased;
                () = tokio::time::sleep_until(self.due), if self.store.is_behind() => self.save()?,
                done = &mut work => return Ok(done),
            }
        }
    }

    fn save(&mut self) -> Result<()> {
        blocking(|| self.store.save())?;
        self.due = Instant::now() + SAVE_INTERVAL;
        Ok(())
    }
}
