//! How far a consumer is behind. The brokers are asked, since the library learns of a partition's
//! end only by fetching, which pauses just when lag matters.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use flumen_engine::metrics::{CONNECTED, LAG_EVENTS};
use flumen_engine::{Context, Result, finished};
use rdkafka::Offset;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{Instant, sleep_until, timeout};

use super::member::Member;
use super::partition::{Key, Partition};

const PERIOD: Duration = Duration::from_secs(5);
/// A broker answers in turn, so a question may wait for a fetch that finds nothing.
const TIME_TO_ANSWER: Duration = Duration::from_secs(2);

pub struct Lag {
    context: Context,
    due: Instant,
    asking: Option<JoinHandle<Result<()>>>,
}

impl Lag {
    pub fn new(context: Context) -> Self {
        Self { context, due: Instant::now(), asking: None }
    }

    /// Waits until it is time to [`ask`](Self::ask). It may be cancelled.
    pub async fn due(&mut self) {
        if self.asking.is_some() {
            _ = finished(&mut self.asking).await;
        }
        sleep_until(self.due).await;
    }

    /// `is_busy` says whether records that were fetched still wait to be sent.
    pub fn ask(
        &mut self,
        member: &Arc<Member>,
        partitions: &BTreeMap<Key, Partition>,
        is_busy: bool,
    ) {
        self.due = Instant::now() + PERIOD;
        let sent = partitions.iter().map(|(key, partition)| (key.clone(), partition.next()));
        let (sent, member, context) = (sent.collect(), member.clone(), self.context.clone());
        self.asking = Some(spawn_blocking(move || {
            match measure(&member, &sent, is_busy) {
                Ok(lags) => context.metrics().set_lags(LAG_EVENTS, lags),
                Err(error) => {
                    context.report(error);
                    context.metrics().set_gauge(CONNECTED, 0);
                    return Ok(());
                }
            }
            if !sent.is_empty() {
                context.metrics().set_gauge(CONNECTED, 1);
            }
            Ok(())
        }));
    }

    /// Lets go of the member, which leaves its group only when nothing holds it.
    pub async fn finish(&mut self) {
        if let Some(asking) = self.asking.take() {
            _ = timeout(TIME_TO_ANSWER, asking).await;
        }
    }
}

fn measure(
    member: &Member,
    sent: &BTreeMap<Key, Option<i64>>,
    is_busy: bool,
) -> Result<Vec<(String, u64)>> {
    let unread = sent.iter().filter(|(_, next)| is_busy && next.is_none());
    let unread: Vec<_> = unread.map(|(key, _)| key.clone()).collect();
    // Only the library knows of the transaction markers that it has passed over.
    let known =
        if is_busy { member.edges(&unread, Offset::Beginning)? } else { member.positions()? };
    let ends = member.edges(&Vec::from_iter(sent.keys().cloned()), Offset::End)?;
    let lags = ends.into_iter().map(|(key, end)| {
        let next = sent.get(&key).copied().flatten().max(known.get(&key).copied());
        (format!("{}/{}", key.0, key.1), (end - next.unwrap_or(end)).max(0) as u64)
    });
    Ok(lags.collect())
}
