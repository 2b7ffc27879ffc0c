use std::collections::VecDeque;
use std::sync::Arc;

use flumen_engine::plugin::{Outcome, Writer};
use flumen_engine::{Batch, Context, Result, async_trait};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use reqwest::{Client, StatusCode, Url};

use super::payload::{self, Packing};
use super::statuses::{Meaning, Statuses};

/// With several under way, a write must be long, or its slowest request would hold up the rest.
const REQUESTS_PER_LANE: usize = 8;
const QUOTED_BYTES: usize = 200;
/// Reading an answer to its end keeps the connection, but a long one is not worth that.
const LONGEST_ANSWER: usize = 1 << 20;

pub struct Endpoint {
    pub client: Client,
    pub url: Url,
    pub packing: Packing,
    pub concurrency: usize,
    pub statuses: Statuses,
}

pub struct HttpWriter {
    pub endpoint: Arc<Endpoint>,
    pub context: Context,
}

#[async_trait]
impl Writer for HttpWriter {
    /// After a failure no new request starts, and only what was not stored is sent again.
    async fn write(&mut self, batches: Vec<Batch>) -> Result<Outcome> {
        let endpoint = &*self.endpoint;
        let mut waiting = VecDeque::from(endpoint.packing.cut(&batches));
        let (mut under_way, mut outcome) = (FuturesUnordered::new(), Outcome::stored());
        loop {
            while outcome.retry.is_empty()
                && under_way.len() < endpoint.concurrency
                && let Some(request) = waiting.pop_front()
            {
                under_way.push(async move { (endpoint.post(&request).await, request) });
            }
            let Some((answer, request)) = under_way.next().await else { break };
            let (meaning, reason) = answer.unwrap_or_else(|error| {
                let server = endpoint.url.origin().ascii_serialization();
                (Meaning::Again, format!("no answer from {server}: {error:#}"))
            });
            let events: usize = request.iter().map(Batch::len).sum();
            match meaning {
                Meaning::Stored => {}
                Meaning::Again => {
                    self.context.report(format_args!("{reason}; trying again"));
                    outcome.retry.extend(request);
                }
                Meaning::BadEvent if events > 1 => {
                    let halves = payload::cut(&request, events.div_ceil(2), u64::MAX);
                    halves.into_iter().rev().for_each(|half| waiting.push_front(half));
                }
                Meaning::BadEvent | Meaning::GivenUp => {
                    request.into_iter().for_each(|batch| outcome.refused.push(batch, &reason));
                }
            }
        }
        outcome.retry.extend(waiting.into_iter().flatten());
        Ok(outcome)
    }

    fn batch_limit(&self) -> usize {
        let Endpoint { packing, concurrency, .. } = &*self.endpoint;
        packing.events.saturating_mul(*concurrency).saturating_mul(REQUESTS_PER_LANE)
    }
}

impl Endpoint {
    /// What the answer means and, unless the events are stored, its status and how its text begins.
    async fn post(&self, request: &[Batch]) -> Result<(Meaning, String)> {
        let sent = self.client.post(self.url.clone()).body(self.packing.pack(request)?).send();
        // The URL may hold a password or a key.
        let mut answer = sent.await.map_err(reqwest::Error::without_url)?;
        let (mut text, mut length) = (Vec::new(), 0);
        while length < LONGEST_ANSWER
            && let Ok(Some(chunk)) = answer.chunk().await
        {
            text.extend(chunk.iter().take(QUOTED_BYTES - text.len()));
            length += chunk.len();
        }
        Ok(match self.statuses.meaning(answer.status()) {
            Meaning::Stored => (Meaning::Stored, String::new()),
            meaning => (meaning, describe(answer.status(), &text)),
        })
    }
}

fn describe(status: StatusCode, text: &[u8]) -> String {
    // A server that turns credentials or a URL down may quote them, and a URL may hold a key.
    let is_about_access = matches!(status.as_u16(), 300..=399 | 401 | 403..=405 | 407);
    match String::from_utf8_lossy(text).trim() {
        text if text.is_empty() || is_about_access => format!("the server answered {status}"),
        text => format!("the server answered {status}: {text}"),
    }
}
