//! Reading topics as a member of a group. Offsets are committed only over safe events.

mod bookmark;
mod decode;
mod lag;
mod member;
mod offsets;
mod partition;
mod subscription;

use std::collections::{BTreeMap, VecDeque};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use flumen_engine::flow::{Receipt, Ticket};
use flumen_engine::metrics::CONNECTED;
use flumen_engine::{Batch, Context, Refusals, Result, async_trait};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{ClientConfig, Offset};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

pub use decode::Decoding;
use decode::Run;
use lag::Lag;
use member::{Change, Member, Survey};
use offsets::Offsets;
use partition::Key;
use subscription::Subscription;

use crate::client::{Detached, PATIENCE};
use crate::settings::number;
use crate::topics::Topics;

/// The longest time between two polls of the group.
const TICK: Duration = Duration::from_millis(500);
const RECORDS_AT_ONCE: usize = 2048;
/// A topic that is being created is missing from the first few surveys.
const MISSES_TO_REPORT: u32 = 5;
/// Under `--once`, how long the group may take to let the member in.
const JOIN_PATIENCE: Duration = Duration::from_secs(120);

/// How and what a component reads.
pub struct Consumption {
    pub config: ClientConfig,
    pub topics: Arc<Topics>,
    pub decoding: Decoding,
}

/// Where a consumer's events go.
#[async_trait]
pub trait Destination: Send + Sync + 'static {
    fn context(&self) -> &Context;

    /// Waits for room. Cancelling the call stores nothing.
    async fn send(&self, batch: Batch) -> Result<Receipt>;

    async fn refuse(&self, refused: Refusals) -> Result<Receipt>;

    async fn stopped(&self);

    /// A count that grows whenever the agent itself has written to the topics.
    fn writes(&self) -> u64 {
        0
    }

    /// Under `--once`: all that the topics held after `writes` is safe. `true` ends the consumer.
    fn caught_up(&self, _writes: u64) -> bool {
        true
    }
}

pub struct Consumer<D> {
    consumption: Arc<Consumption>,
    destination: Arc<D>,
    member: Detached<Arc<Member>>,
    subscription: Subscription,
    offsets: Offsets,
    lag: Lag,
    unsent: VecDeque<Fetched>,
    sending: Option<Sending>,
    /// Since when the member has been waiting for an assignment.
    joining: Option<Instant>,
    goal: Option<Goal>,
}

enum Fetched {
    Records(Run),
    End(Key, i64),
}

struct Sending {
    key: Key,
    next: i64,
    receipt: Pin<Box<dyn Future<Output = Result<Receipt>> + Send>>,
}

/// Where the partitions ended after so many of the agent's own writes.
struct Goal {
    writes: u64,
    ends: BTreeMap<Key, i64>,
}

impl<D: Destination> Consumer<D> {
    pub fn new(consumption: Arc<Consumption>, destination: Arc<D>) -> Result<Self> {
        let context = destination.context();
        let mut config = consumption.config.clone();
        config.set("enable.partition.eof", context.is_once().to_string());
        let period = number(&config, "topic.metadata.refresh.interval.ms").unwrap_or_default();
        Ok(Self {
            member: Detached::new(Arc::new(Member::new(&config, context)?)),
            subscription: Subscription::new(
                consumption.topics.clone(),
                Duration::from_millis(period),
            ),
            offsets: Offsets::new(context.clone()),
            lag: Lag::new(context.clone()),
            unsent: VecDeque::new(),
            sending: None,
            joining: Some(Instant::now()),
            goal: None,
            consumption,
            destination,
        })
    }

    /// Reads until the destination stops or something fails, then commits and leaves the group.
    pub async fn run(mut self) -> Result<()> {
        let served = self.serve().await;
        self.sending = None;
        let settled = self.settle(served.is_err().then_some(PATIENCE)).await;
        self.lag.finish().await;
        _ = timeout(PATIENCE, self.member.close()).await;
        served.and(settled)
    }

    async fn serve(&mut self) -> Result<()> {
        let destination = self.destination.clone();
        let mut stopped = destination.stopped();
        loop {
            while let Some(change) = self.member.poll()? {
                self.rebalance(change).await?;
            }
            if destination.context().is_once() && self.has_caught_up().await? {
                return Ok(());
            }
            let has_moved = self.start_sending()?;
            tokio::select! {
                biased;
                () = &mut stopped => return Ok(()),
                advanced = self.offsets.advance(&self.member) => advanced?,
                survey = self.subscription.next(&self.member) => {
                    if self.review(survey)? {
                        return Ok(());
                    }
                }
                () = self.lag.due(), if !destination.context().is_once() => {
                    let is_busy = self.sending.is_some() || !self.unsent.is_empty();
                    self.lag.ask(&self.member, &self.offsets.partitions, is_busy);
                }
                receipt = sent(&mut self.sending) => {
                    let (key, next, receipt) = receipt?;
                    self.offsets.sent(key, next, receipt);
                }
                () = std::future::ready(()), if has_moved => {}
                () = self.member.news() => {}
                () = sleep(TICK) => {}
            }
        }
    }

    /// Starts to send the next run, if it may go. It returns whether it met the end of a partition.
    fn start_sending(&mut self) -> Result<bool> {
        let mut has_met_end = false;
        while self.sending.is_none() && (!self.unsent.is_empty() || self.fetch()?) {
            let Some(fetched) = self.unsent.pop_front() else { continue };
            let Some(partition) = self.offsets.partitions.get_mut(fetched.key()) else { continue };
            match fetched {
                Fetched::End(_, end) => (partition.reached, has_met_end) = (end, true),
                Fetched::Records(run) => {
                    let stream = (partition.stream_for(run.first, run.leader_epoch))
                        .with_context(|| format!("partition {} of `{}`", run.key.1, run.key.0))?;
                    let Some(stream) = stream else {
                        self.unsent.push_front(Fetched::Records(run));
                        self.offsets.hurry();
                        break;
                    };
                    self.sending = Some(Sending::start(self.destination.clone(), run, stream));
                }
            }
        }
        Ok(has_met_end)
    }

    /// Takes what the library has fetched, and returns whether there was anything.
    fn fetch(&mut self) -> Result<bool> {
        let records = self.member.take(RECORDS_AT_ONCE);
        let mut rest = &records[..];
        while let [record, ..] = rest {
            let mut count = 1;
            let problem =
                || format!("`{}`: {}", record.topic(), String::from_utf8_lossy(record.value()));
            match record.error() {
                None => {
                    let run;
                    (run, count) = self.consumption.decoding.run(rest);
                    self.unsent.push_back(Fetched::Records(run));
                }
                Some(Code::PartitionEOF) => {
                    let key = (record.topic(), record.partition());
                    self.unsent.push_back(Fetched::End(key, record.offset()));
                }
                // After these the library would pass over records, or stand still.
                Some(
                    Code::BadMessage
                    | Code::BadCompression
                    | Code::NotImplemented
                    | Code::AutoOffsetReset,
                ) => {
                    bail!(problem())
                }
                Some(_) => self.destination.context().report(problem()),
            }
            rest = &rest[count..];
        }
        Ok(!records.is_empty())
    }

    async fn rebalance(&mut self, change: Change) -> Result<()> {
        let member = Arc::clone(&self.member);
        self.goal = None;
        match change {
            Change::Assign(keys) => {
                self.offsets.add(spawn_blocking(move || member.assign(keys)).await??);
                self.joining = None;
                let (label, count) =
                    (self.destination.context().label(), self.offsets.partitions.len());
                tracing::info!("{label}: reading {count} partition(s)");
            }
            Change::Revoke(keys) => {
                self.joining = Some(Instant::now());
                self.sending.take_if(|sending| keys.contains(&sending.key));
                self.unsent.retain(|fetched| !keys.contains(fetched.key()));
                // What is not safe in time will be read again by the next owner.
                let allowed = number(&self.consumption.config, "max.poll.interval.ms");
                let patience = allowed.map_or(PATIENCE, |millis| Duration::from_millis(millis / 2));
                let patience =
                    if member.is_expelled() { Duration::ZERO } else { patience.min(PATIENCE) };
                self.settle(Some(patience)).await?;
                keys.iter().for_each(|key| _ = self.offsets.partitions.remove(key));
                spawn_blocking(move || member.revoke()).await??;
            }
        }
        Ok(())
    }

    /// Waits for what was sent to become safe, and commits as much as has.
    async fn settle(&mut self, patience: Option<Duration>) -> Result<()> {
        let all_safe = async {
            while !self.offsets.is_all_safe() {
                _ = self.member.poll();
                timeout(TICK, self.offsets.advance(&self.member)).await.unwrap_or(Ok(()))?;
            }
            Ok(())
        };
        let waited = timeout(patience.unwrap_or(Duration::MAX), all_safe).await.unwrap_or(Ok(()));
        self.offsets.flush(&self.member).await.and(waited)
    }

    /// Acts on a survey, and returns whether the consumer is done.
    fn review(&self, survey: Result<Survey>) -> Result<bool> {
        let context = self.destination.context();
        context.metrics().set_gauge(CONNECTED, survey.is_ok().into());
        let survey = match survey {
            Err(error) if context.is_once() => return Err(error),
            Err(error) => {
                context.report(error);
                return Ok(false);
            }
            Ok(survey) => survey,
        };
        for problem in
            survey.missing.iter().filter(|_| self.subscription.misses() >= MISSES_TO_REPORT)
        {
            ensure!(!context.is_once(), "{problem}");
            context.report(problem);
        }
        // The library would go on from the old offset, and miss the new topic's first records.
        for ((topic, _), partition) in &self.offsets.partitions {
            let id = survey.topics.get(topic).copied().unwrap_or_default();
            ensure!(!bookmark::is_recreated(partition.topic_id, id), "`{topic}` was created anew");
        }
        Ok(context.is_once() && survey.missing.is_empty() && self.subscription.is_empty())
    }

    async fn has_caught_up(&mut self) -> Result<bool> {
        if let Some(since) = self.joining {
            ensure!(since.elapsed() < JOIN_PATIENCE, "the group assigns it no partitions");
            return Ok(false);
        }
        let (writes, partitions) = (self.destination.writes(), &self.offsets.partitions);
        let is_reached = |goal: &Goal| {
            goal.ends
                .iter()
                .all(|(key, end)| partitions.get(key).is_none_or(|own| own.reached >= *end))
        };
        if self.goal.as_ref().is_none_or(|goal| goal.writes != writes && is_reached(goal)) {
            let (member, keys) =
                (Arc::clone(&self.member), Vec::from_iter(partitions.keys().cloned()));
            let ends = spawn_blocking(move || member.edges(&keys, Offset::End)).await??;
            self.goal = Some(Goal { writes, ends });
        }
        if !self.goal.as_ref().is_some_and(|goal| goal.writes == writes && is_reached(goal)) {
            return Ok(false);
        }
        self.settle(None).await?;
        Ok(self.destination.caught_up(writes))
    }
}

impl Fetched {
    fn key(&self) -> &Key {
        match self {
            Self::Records(Run { key, .. }) | Self::End(key, _) => key,
        }
    }
}

impl Sending {
    fn start(destination: Arc<impl Destination>, run: Run, stream: u64) -> Self {
        let Run { key, first, next, mut batch, refused, .. } = run;
        batch.set_origin(stream, first as u64);
        let receipt = Box::pin(async move {
            if !refused.is_empty() {
                destination.refuse(refused).await?.await?;
            }
            if !batch.is_empty() {
                return destination.send(batch).await;
            }
            let (ticket, receipt) = Ticket::new();
            ticket.settle();
            Ok(receipt)
        });
        Self { key, next, receipt }
    }
}

/// Waits for the batch in `slot` to be taken, and empties it. With none it waits for ever.
async fn sent(slot: &mut Option<Sending>) -> Result<(Key, i64, Receipt)> {
    let Some(sending) = slot else { return std::future::pending().await };
    let receipt = sending.receipt.as_mut().await;
    let (key, next) = (std::mem::take(&mut sending.key), sending.next);
    *slot = None;
    Ok((key, next, receipt?))
}
