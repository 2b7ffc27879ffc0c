use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use flumen_engine::config::{Check, Invalid, count};
use flumen_engine::plugin::{Commit, Outcome, Plugin, Sink, Writer};
use flumen_engine::template::Template;
use flumen_engine::{Batch, Context, Event, Result, async_trait};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::Mutex;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use crate::broker::{Broker, BrokerSettings, check_name};
use crate::confirms::Confirms;
use crate::message::put_properties;
use crate::screen::Screen;
use crate::wire::{self, Put};

const MANDATORY: u8 = 1;

/// Publishes events to RabbitMQ as persistent messages, with their headers as AMQP headers.
///
/// An event leaves the channel once the broker has put it in a queue and confirmed it.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Settings {
    /// The queue to publish to. It or `exchange` is required.
    queue: Option<String>,
    #[serde(rename = "+broker")]
    broker: BrokerSettings,
    /// The exchange to publish to. It must exist.
    exchange: Option<String>,
    /// The routing key for `exchange`, which may hold escapes such as `%{header}`.
    routing_key: Option<Template>,
    /// What becomes of an event that no queue is bound for: `retry` or `refuse`, which makes it a
    /// dead letter. The default is `refuse` if `routingKey` has escapes, and else `retry`.
    unroutable: Option<Unroutable>,
    /// How many messages are sent ahead while earlier ones await their confirms.
    #[serde(default = "count::<2000>")]
    batch_size: usize,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Unroutable {
    Retry,
    Refuse,
}

flumen_engine::register!(Settings);

pub struct Destination {
    pub broker: Broker,
    queue: Option<String>,
    exchange: String,
    routing_key: Template,
    pub unroutable: Unroutable,
    batch_size: usize,
    /// The broker tells its limit on a body only by closing the channel. The next one keeps to it.
    pub largest_body: AtomicUsize,
    /// Whether topic permissions have ever refused a key.
    pub has_forbidden_keys: AtomicBool,
}

impl Plugin for Settings {
    type Kind = dyn Sink;
    const NAMES: &[&str] = &["rabbitmq"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Sink>, Invalid> {
        let broker = self.broker.build(check)?;
        match (&self.queue, &self.exchange) {
            (None, None) => Err(check.error("queue", "it or `exchange` is required")),
            (Some(_), Some(_)) => Err(check.error("exchange", "it cannot go with `queue`")),
            (Some(_), None) if self.routing_key.is_some() => {
                Err(check.error("routingKey", "it needs `exchange` in place of `queue`"))
            }
            (None, Some(_)) if broker.declares => Err(check.error("declare", "it needs `queue`")),
            (Some(queue), None) => check_name(check, "queue", queue),
            (None, Some(exchange)) => check_name(check, "exchange", exchange),
        }?;
        if self.batch_size == 0 {
            return Err(check.error("batchSize", "it must be at least 1"));
        }
        let routing_key = self.routing_key.unwrap_or_default();
        // One event with an odd key must not hold up the rest.
        let usual = if routing_key.varies() { Unroutable::Refuse } else { Unroutable::Retry };
        Ok(Box::new(Built(Arc::new(Destination {
            broker,
            queue: self.queue,
            exchange: self.exchange.unwrap_or_default(),
            routing_key,
            unroutable: self.unroutable.unwrap_or(usual),
            batch_size: self.batch_size,
            largest_body: AtomicUsize::new(usize::MAX),
            has_forbidden_keys: AtomicBool::new(false),
        }))))
    }
}

impl Destination {
    pub fn routing_key<'a>(&'a self, event: Event<'_>, scratch: &'a mut String) -> &'a str {
        self.queue.as_deref().unwrap_or_else(|| {
            scratch.clear();
            self.routing_key.render(event, scratch);
            scratch
        })
    }
}

struct Built(Arc<Destination>);

#[async_trait]
impl Sink for Built {
    async fn open(&self, context: Context) -> Result<Box<dyn Writer>> {
        Ok(Box::new(Publisher { destination: self.0.clone(), context, link: None, uncommitted: 0 }))
    }

    fn destination(&self, event: Event<'_>) -> Option<String> {
        let key = self.0.routing_key(event, &mut String::new()).to_owned();
        Some(match self.0.queue {
            Some(_) => format!("queue {key}"),
            None => format!("exchange {}, routing key {key}", self.0.exchange),
        })
    }
}

/// A write hands its messages to the connection at once, and a commit waits for their confirms.
struct Publisher {
    destination: Arc<Destination>,
    context: Context,
    link: Option<Link>,
    uncommitted: usize,
}

struct Link {
    output: UnboundedSender<Vec<u8>>,
    published: UnboundedSender<Batch>,
    confirms: Arc<Mutex<Confirms>>,
    largest_frame: usize,
    largest_body: usize,
    screen: Option<Screen>,
}

/// Appends a message's frames up to its body, and returns the size of that with the properties.
pub fn put_publish(
    exchange: &str,
    key: &str,
    body_length: usize,
    out: &mut Vec<u8>,
    properties: impl FnOnce(&mut Vec<u8>) -> &mut Vec<u8>,
) -> usize {
    out.method(wire::PUBLISH, |out| out.raw(&[0, 0]).short(exchange).short(key).raw(&[MANDATORY]));
    let start = out.len();
    out.frame(wire::HEADER, wire::CHANNEL, |out| {
        out.raw(&wire::PUBLISH.0.to_be_bytes()).raw(&[0, 0]);
        properties(out.raw(&(body_length as u64).to_be_bytes()))
    });
    out.len() - start
}

impl Link {
    async fn open(destination: &Arc<Destination>, context: &Context) -> Result<Self> {
        let mut connection = destination.broker.connect(context).await?;
        if let Some(queue) = &destination.queue {
            destination.broker.find_queue(&mut connection, queue).await?;
        }
        connection.call(wire::CONFIRM_SELECT, |out| out.raw(&[0])).await?;
        let (published, batches) = unbounded_channel();
        let (output, largest_frame) = (connection.output.clone(), connection.largest_frame);
        let confirms = Confirms::new(connection, batches, destination.clone(), context.clone());
        let largest_body = destination.largest_body.swap(usize::MAX, Ordering::Relaxed);
        let confirms = Arc::new(Mutex::new(confirms));
        // A fixed key that is forbidden is a fault of the config, and no event's.
        let screens = destination.has_forbidden_keys.load(Ordering::Relaxed)
            && destination.routing_key.varies()
            && destination.unroutable == Unroutable::Refuse;
        let screen = match screens {
            true => Some(Screen::new(destination.broker.connect(context).await?).await?),
            false => None,
        };
        Ok(Self { output, published, confirms, largest_frame, largest_body, screen })
    }

    async fn forbidden_keys(
        &mut self,
        to: &Destination,
        batches: &[Batch],
    ) -> Result<BTreeSet<String>> {
        let (mut keys, mut scratch) = (BTreeSet::<String>::new(), String::new());
        let Some(screen) = &mut self.screen else { return Ok(keys) };
        for event in batches.iter().flat_map(Batch::events) {
            let key = to.routing_key(event, &mut scratch);
            if key.len() <= wire::LONGEST_NAME && !keys.contains(key) {
                keys.insert(key.to_owned());
            }
        }
        screen.forbidden(&to.exchange, &Vec::from_iter(keys)).await
    }

    /// Appends the frames of one message. After an error, they are to be taken back.
    fn put(&self, exchange: &str, key: &str, event: Event, out: &mut Vec<u8>) -> Result<(), &str> {
        if key.len() > wire::LONGEST_NAME {
            return Err("the routing key is longer than 255 bytes");
        } else if event.headers().any(|(name, _)| name.len() > wire::LONGEST_NAME) {
            return Err("a header's name is longer than 255 bytes");
        } else if event.body().len() > self.largest_body {
            return Err("the body is larger than the broker's max_message_size");
        }
        let size =
            put_publish(exchange, key, event.body().len(), out, |out| put_properties(event, out));
        if size > self.largest_frame {
            return Err("the headers are larger than the broker's frame_max");
        }
        for part in event.body().chunks(self.largest_frame - wire::FRAME_OVERHEAD) {
            out.frame(wire::BODY, wire::CHANNEL, |out| out.raw(part));
        }
        Ok(())
    }
}

#[async_trait]
impl Writer for Publisher {
    async fn write(&mut self, batches: Vec<Batch>) -> Result<Outcome> {
        let destination = &self.destination;
        let link = match &mut self.link {
            Some(link) => link,
            none => none.insert(Link::open(destination, &self.context).await?),
        };
        let forbidden = link.forbidden_keys(destination, &batches).await?;
        let (mut outcome, mut frames, mut key) = (Outcome::stored(), Vec::new(), String::new());
        for batch in batches {
            frames.reserve(batch.body_bytes() + batch.len() * 100);
            let sent = batch.select((0..batch.len()).filter(|&index| {
                let (event, start) = (batch.event(index), frames.len());
                let key = destination.routing_key(event, &mut key);
                let put = match forbidden.contains(key) {
                    true => Err("the broker's topic permissions forbid the routing key"),
                    false => link.put(&destination.exchange, key, event, &mut frames),
                };
                if let Err(reason) = put {
                    frames.truncate(start);
                    outcome.refused.push(batch.select([index]), reason);
                }
                put.is_ok()
            }));
            self.uncommitted += sent.len();
            _ = link.published.send(sent);
        }
        _ = link.output.send(frames);
        Ok(outcome)
    }

    fn commit(&mut self) -> Commit {
        let confirms = self.link.as_ref().map(|link| link.confirms.clone());
        let count = std::mem::take(&mut self.uncommitted);
        Box::pin(async move {
            let Some(confirms) = confirms else { return Ok(Outcome::stored()) };
            confirms.lock().await.of_next(count).await
        })
    }

    fn batch_limit(&self) -> usize {
        self.destination.batch_size
    }

    fn is_full(&self) -> bool {
        self.uncommitted >= self.destination.batch_size
    }

    async fn close(&mut self) -> Result<()> {
        if let Some(link) = &mut self.link {
            // All is confirmed, so this only spares the broker's log a warning.
            let goodbye = async {
                if let Some(screen) = &mut link.screen {
                    _ = screen.close().await;
                }
                link.confirms.lock().await.connection.close().await
            };
            _ = tokio::time::timeout(std::time::Duration::from_secs(1), goodbye).await;
        }
        Ok(())
    }
}
