//! One bulk request, and the reading of its answer.

use std::collections::BTreeMap;

use flumen_engine::config::Text;
use flumen_engine::plugin::Outcome;
use flumen_engine::{Batch, Context, Event, Result, async_trait};
use flumen_net::http::client::{Answer, Client, Receiver, Reply};
use serde::Deserialize;
use tokio::sync::Mutex;

use crate::document::Documents;
use crate::hosts::{Host, Hosts};
use crate::items::{Fate, Fault, Item, Judge};

/// An error may quote the whole of a value, so this is far above any request.
const LONGEST_ANSWER: usize = 512 << 20;

pub struct Bulk {
    pub client: Client,
    pub hosts: Hosts,
    pub documents: Documents,
    pub judge: Judge,
    /// Those that are yet to be installed.
    pub templates: Mutex<BTreeMap<String, Text>>,
}

#[derive(Deserialize)]
struct Results {
    items: Vec<Action>,
}

#[derive(Deserialize)]
struct Action {
    /// Some versions answer a `create` that went through a pipeline as `index`.
    #[serde(alias = "index")]
    create: Item,
}

#[derive(Deserialize)]
struct Failure {
    error: Fault,
}

#[async_trait]
impl Receiver for Bulk {
    /// Thanks to the ids, a request whose fate is unknown can go to the next node at once.
    async fn post(&self, request: &[Batch], context: &Context) -> Result<Answer> {
        let mut last_reason: Option<String> = None;
        for host in self.hosts.in_turn() {
            if let Some(reason) = &last_reason {
                context.report(format_args!("{reason}; trying another host"));
            }
            let reply = self.send(host, self.documents.pack(request)?).await;
            let answer =
                reply.map_or_else(Answer::Again, |reply| self.read(&reply, request, context));
            host.set_failed(matches!(answer, Answer::Again(_)));
            let Answer::Again(reason) = answer else { return Ok(answer) };
            last_reason = Some(reason);
        }
        Ok(Answer::Again(last_reason.unwrap_or_default()))
    }

    fn destination(&self, event: Event<'_>) -> Option<String> {
        Some(format!("index {}", self.documents.index_of(event)))
    }
}

impl Bulk {
    async fn send(&self, host: &Host, body: Vec<u8>) -> Result<Reply, String> {
        let mut templates = self.templates.lock().await;
        while let Some(template) = templates.first_entry() {
            let (url, json) = (host.template_url(template.key()), template.get().0.clone());
            let reply = self.client.post(&url, json.into(), LONGEST_ANSWER).await?;
            if !reply.status.is_success() {
                return Err(format!("cannot install the template {}: {reply}", template.key()));
            }
            template.remove();
        }
        drop(templates);
        self.client.post(&host.bulk_url, body, LONGEST_ANSWER).await
    }

    fn read(&self, reply: &Reply, request: &[Batch], context: &Context) -> Answer {
        // Any other 400 is about the address or a proxy, and would make dead letters of everything.
        let is_about_a_document = || {
            serde_json::from_slice(&reply.body)
                .is_ok_and(|Failure { error }| error.kind == "action_request_validation_exception")
        };
        match reply.status.as_u16() {
            200 => {}
            400 if is_about_a_document() => return Answer::BadEvent(reply.to_string()),
            413 => return Answer::BadEvent(reply.to_string()),
            _ => return Answer::Again(reply.to_string()),
        }
        let events: usize = request.iter().map(Batch::len).sum();
        match serde_json::from_slice(&reply.body) {
            Ok(Results { items }) if items.len() == events => {
                Answer::Each(self.sort(&items, request, context))
            }
            Ok(Results { items }) => Answer::Again(format!(
                "the server answered for {} of {events} documents",
                items.len()
            )),
            Err(_) => {
                Answer::Again(format!("{reply}, which is not a whole answer to a bulk request"))
            }
        }
    }

    fn sort(&self, items: &[Action], request: &[Batch], context: &Context) -> Outcome {
        let (mut outcome, mut items) = (Outcome::stored(), items.iter());
        for batch in request {
            let (mut again, mut refused) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
            for (place, Action { create: item }) in (0..batch.len()).zip(&mut items) {
                match self.judge.fate(item, || self.documents.index_of(batch.event(place))) {
                    Fate::Stored => {}
                    Fate::Again => {
                        if again.is_empty() && outcome.retry.is_empty() {
                            context.report(format_args!("{item}; trying again"));
                        }
                        again.push(place);
                    }
                    Fate::Refused => refused.entry(item.to_string()).or_default().push(place),
                }
            }
            outcome.retry.extend((!again.is_empty()).then(|| batch.select(again)));
            for (reason, places) in refused {
                outcome.refused.push(batch.select(places), reason);
            }
        }
        outcome
    }
}
