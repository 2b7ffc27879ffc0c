use std::collections::VecDeque;
use std::sync::Arc;

use flumen_engine::config::{ByteSize, Check, Invalid};
use flumen_engine::plugin::{Outcome, Sink, Writer};
use flumen_engine::{Batch, Context, Event, Result, async_trait};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

/// With several under way, a write must be long, or its slowest request would hold up the rest.
const REQUESTS_PER_LANE: usize = 8;

/// A server that takes events in requests.
#[async_trait]
pub trait Receiver: Send + Sync + 'static {
    /// Sends one request. An error fails the whole write.
    async fn post(&self, request: &[Batch], context: &Context) -> Result<Answer>;

    /// See [`Sink::destination`].
    fn destination(&self, _event: Event<'_>) -> Option<String> {
        None
    }
}

/// What became of a request. The text is the reason.
pub enum Answer {
    /// Each event has a fate of its own.
    Each(Outcome),
    /// All are to be sent again.
    Again(String),
    /// Some event will never be taken. The request is halved until that one is found.
    BadEvent(String),
    /// All become dead letters.
    GivenUp(String),
}

/// A sink that cuts events into requests, and keeps several of them under way.
#[derive(Clone)]
pub struct Lanes {
    receiver: Arc<dyn Receiver>,
    events: usize,
    bytes: u64,
    concurrency: usize,
}

struct LanesWriter(Lanes, Context);

impl Lanes {
    /// The sink for the values of `batchSize`, `batchBytes` and `concurrency`.
    pub fn sink(
        receiver: impl Receiver,
        (events, bytes, concurrency): (usize, ByteSize, usize),
        check: &mut Check<'_>,
    ) -> Result<Box<dyn Sink>, Invalid> {
        for (key, count) in [("batchSize", events), ("concurrency", concurrency)] {
            if count == 0 {
                return Err(check.error(key, "it must be at least 1"));
            }
        }
        Ok(Box::new(Self { receiver: Arc::new(receiver), events, bytes: bytes.0, concurrency }))
    }
}

#[async_trait]
impl Sink for Lanes {
    async fn open(&self, context: Context) -> Result<Box<dyn Writer>> {
        Ok(Box::new(LanesWriter(self.clone(), context)))
    }

    fn destination(&self, event: Event<'_>) -> Option<String> {
        self.receiver.destination(event)
    }
}

#[async_trait]
impl Writer for LanesWriter {
    /// After a failure no new request starts, and only what was not stored is sent again.
    async fn write(&mut self, batches: Vec<Batch>) -> Result<Outcome> {
        let Self(lanes, context) = &*self;
        let mut waiting = VecDeque::from(cut(&batches, lanes.events, lanes.bytes));
        let (mut under_way, mut outcome) = (FuturesUnordered::new(), Outcome::stored());
        loop {
            while outcome.retry.is_empty()
                && under_way.len() < lanes.concurrency
                && let Some(request) = waiting.pop_front()
            {
                under_way.push(async { (lanes.receiver.post(&request, context).await, request) });
            }
            let Some((answer, request)) = under_way.next().await else { break };
            let events: usize = request.iter().map(Batch::len).sum();
            match answer? {
                Answer::Each(Outcome { refused, retry }) => {
                    outcome.refused.append(refused);
                    outcome.retry.extend(retry);
                }
                Answer::Again(reason) => {
                    context.report(format_args!("{reason}; trying again"));
                    outcome.retry.extend(request);
                }
                Answer::BadEvent(_) if events > 1 => {
                    let halves = cut(&request, events.div_ceil(2), u64::MAX);
                    halves.into_iter().rev().for_each(|half| waiting.push_front(half));
                }
                Answer::BadEvent(reason) | Answer::GivenUp(reason) => {
                    request.into_iter().for_each(|batch| outcome.refused.push(batch, &reason));
                }
            }
        }
        outcome.retry.extend(waiting.into_iter().flatten());
        Ok(outcome)
    }

    fn batch_limit(&self) -> usize {
        self.0.events.saturating_mul(self.0.concurrency).saturating_mul(REQUESTS_PER_LANE)
    }
}

/// The events in order, cut into requests.
fn cut(batches: &[Batch], most_events: usize, most_bytes: u64) -> Vec<Vec<Batch>> {
    let (mut requests, mut request) = (Vec::new(), Vec::new());
    let (mut events, mut bytes) = (0, 0);
    for batch in batches {
        let mut start = 0;
        for (index, event) in batch.events().enumerate() {
            let headers = event.headers().map(|(name, value)| name.len() + value.len());
            let size = (event.body().len() + headers.sum::<usize>()) as u64;
            if events == most_events || (events > 0 && bytes + size > most_bytes) {
                request.extend((start < index).then(|| batch.slice(start..index)));
                requests.push(std::mem::take(&mut request));
                (start, events, bytes) = (index, 0, 0);
            }
            (events, bytes) = (events + 1, bytes + size);
        }
        request.extend((start < batch.len()).then(|| batch.slice(start..batch.len())));
    }
    requests.extend((!request.is_empty()).then_some(request));
    requests
}
