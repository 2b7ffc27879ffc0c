use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use flumen_engine::config::{Check, Invalid, count};
use flumen_engine::flow::{Progress, Receipt};
use flumen_engine::metrics::LAG_EVENTS;
use flumen_engine::plugin::{Intake, Plugin, Replay, Source, Task};
use flumen_engine::{BatchBuilder, Refusals, Result, async_trait};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::broker::{self, Broker, BrokerSettings, check_name};
use crate::connection::{Connection, Incoming};
use crate::message::read_properties;
use crate::wire::{self, Put};

/// How much is read on while the channel is full. A broker drops a consumer that does not read.
const HELD_BYTES: usize = 8 << 20;
/// The broker sends a few messages at a time, and each batch costs a sync and an acknowledgement.
/// This is the wait for a fuller one, where `prefetch` leaves room for it.
const GATHERING: Duration = Duration::from_millis(3);
/// How often the broker is asked how much is left in the queue.
const ASK_EVERY: Duration = Duration::from_secs(2);

/// Consumes a RabbitMQ queue. Agents on one queue share its messages.
///
/// A message is acknowledged once its event is safe. Its AMQP headers become the event's, beside
/// `routingKey`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Settings {
    /// The queue.
    queue: String,
    #[serde(rename = "+broker")]
    broker: BrokerSettings,
    /// An exchange to bind the queue to. It must exist.
    exchange: Option<String>,
    /// The keys to bind with. The default, `#`, is every message of a topic or fanout exchange.
    binding_keys: Option<Vec<String>>,
    /// The most messages that may await their acknowledgement, up to 65535.
    #[serde(default = "count::<10_000>")]
    prefetch: usize,
}

flumen_engine::register!(Settings);

struct Subscription {
    broker: Broker,
    queue: String,
    /// Each with its exchange and key.
    bindings: Vec<(String, String)>,
    prefetch: u16,
}

impl Plugin for Settings {
    type Kind = dyn Source;
    const NAMES: &[&str] = &["rabbitmq"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Source>, Invalid> {
        let broker = self.broker.build(check);
        let prefetch = u16::try_from(self.prefetch).ok().filter(|count| *count > 0);
        let prefetch = prefetch.ok_or_else(|| check.error("prefetch", "it goes from 1 to 65535"));
        check_name(check, "queue", &self.queue)?;
        let mut bindings = Vec::new();
        if let Some(exchange) = self.exchange {
            check_name(check, "exchange", &exchange)?;
            for key in self.binding_keys.unwrap_or_else(|| vec!["#".to_owned()]) {
                check_name(check, "bindingKeys", &key)?;
                bindings.push((exchange.clone(), key));
            }
        } else if self.binding_keys.is_some() {
            return Err(check.error("bindingKeys", "it needs `exchange`"));
        }
        let (broker, prefetch) = (broker?, prefetch?);
        Ok(Box::new(Built(Arc::new(Subscription {
            broker,
            queue: self.queue,
            bindings,
            prefetch,
        }))))
    }
}

struct Built(Arc<Subscription>);

#[async_trait]
impl Source for Built {
    async fn start(&self, intake: Intake) -> Result<Task> {
        let subscription = self.0.clone();
        Ok(Box::pin(async move {
            let consumer = tokio::select! {
                () = intake.stopped() => return Ok(()),
                consumer = subscription.open(&intake) => consumer?,
            };
            consumer.run(&subscription.queue).await
        }))
    }

    fn replay(&self) -> Replay {
        Replay::Unnumbered
    }

    fn can_end(&self) -> bool {
        true
    }
}

impl Subscription {
    async fn open(&self, intake: &Intake) -> Result<Consumer> {
        let mut connection = self.broker.connect(intake.context()).await?;
        let depth = self.broker.find_queue(&mut connection, &self.queue).await?;
        for (exchange, key) in &self.bindings {
            let bound = connection.call(wire::QUEUE_BIND, |out| {
                out.raw(&[0, 0]).short(&self.queue).short(exchange).short(key).raw(&[0; 5])
            });
            bound.await?;
        }
        let prefetch = self.prefetch.to_be_bytes();
        connection.call(wire::QOS, |out| out.raw(&[0; 4]).raw(&prefetch).raw(&[0])).await?;
        let last_wanted = if intake.context().is_once() { depth.into() } else { u64::MAX };
        if last_wanted > 0 {
            let consuming = connection
                .call(wire::CONSUME, |out| out.raw(&[0, 0]).short(&self.queue).raw(&[0; 6]));
            consuming.await?;
        }
        if self.prefetch >= 1000 {
            connection.gathering = GATHERING;
        }
        intake.context().note(format_args!("consuming the queue {}", self.queue));
        Ok(Consumer { connection, intake: intake.clone(), held: Held::default(), last_wanted })
    }
}

/// Lives as long as one connection, as do the delivery tags, which count its messages from 1.
struct Consumer {
    connection: Connection,
    intake: Intake,
    held: Held,
    last_wanted: u64,
}

/// Messages that have not yet been sent to the channels.
#[derive(Default)]
struct Held {
    events: BatchBuilder,
    /// The indexes of those that become dead letters, and why.
    faults: Vec<(usize, String)>,
    last_tag: u64,
}

/// Gives the receipt and the last tag of a batch, once the channels have room for it.
type Sending = Pin<Box<dyn Future<Output = Result<(Receipt, u64)>> + Send>>;

impl Consumer {
    async fn run(mut self, queue: &str) -> Result<()> {
        let (mut progress, mut sending) = (Progress::default(), None::<Sending>);
        let mut asking = tokio::time::interval(ASK_EVERY);
        asking.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            self.take_what_was_read()?;
            if sending.is_none() && !self.held.events.is_empty() {
                sending = Some(self.held.send(self.intake.clone()));
            }
            let wants_more = self.held.last_tag < self.last_wanted;
            let may_read = wants_more && self.held.events.weight() < HELD_BYTES;
            if !wants_more && sending.is_none() {
                break;
            }
            tokio::select! {
                biased;
                () = self.intake.stopped() => break,
                tag = progress.next() => self.acknowledge(tag?),
                Some(sent) = async { Some(sending.as_mut()?.await) } => {
                    let (receipt, tag) = sent?;
                    progress.push(receipt, tag);
                    sending = None;
                }
                _ = asking.tick(), if may_read => broker::ask_for_depth(&self.connection, queue),
                read = self.connection.read(), if may_read => read?,
            }
        }
        drop(sending);
        while !progress.is_empty()
            && let Ok(tag) = progress.next().await
        {
            self.acknowledge(tag);
        }
        self.connection.close().await
    }

    fn take_what_was_read(&mut self) -> Result<()> {
        while let Some(incoming) = self.connection.next()? {
            match incoming.method {
                wire::DELIVER => self.held.push(incoming)?,
                wire::CANCEL => bail!("the queue was deleted, or its node is down"),
                wire::QUEUE_DECLARE_OK => {
                    let (depth, context) =
                        (broker::depth(incoming.arguments)?, self.intake.context());
                    context.metrics().set_gauge(LAG_EVENTS, depth.into());
                    if depth == 0 && context.is_once() {
                        self.last_wanted = 0;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Acknowledges every message up to `tag`.
    fn acknowledge(&self, tag: u64) {
        self.connection.send(wire::ACK, |out| out.raw(&tag.to_be_bytes()).raw(&[1]));
    }
}

impl Held {
    fn push(&mut self, Incoming { mut arguments, properties, body, .. }: Incoming) -> Result<()> {
        let _consumer = arguments.short()?;
        self.last_tag = arguments.u64()?;
        let (_is_redelivered, _exchange) = (arguments.u8()?, arguments.short()?);
        let (index, mut event) = (self.events.len(), self.events.push(body));
        if let Err(error) = read_properties(properties, &mut event) {
            self.faults.push((index, format!("the message's headers cannot be read: {error}")));
        }
        event.header("routingKey", &String::from_utf8_lossy(arguments.short()?));
        Ok(())
    }

    fn send(&mut self, intake: Intake) -> Sending {
        let (mut batch, tag) = (self.events.finish(), self.last_tag);
        if batch.event(0).header("x-stream-offset").is_some() {
            intake.context().report("the queue seems to be a stream, in which no position is kept");
        }
        let faults = std::mem::take(&mut self.faults);
        Box::pin(async move {
            if !faults.is_empty() {
                let mut refused = Refusals::none();
                for (index, reason) in &faults {
                    refused.push(batch.select([*index]), reason);
                }
                intake.refuse(refused).await?.await?;
                let is_good = |index: &usize| faults.binary_search_by_key(index, |f| f.0).is_err();
                batch = batch.select((0..batch.len()).filter(is_good));
            }
            Ok((intake.send(batch).await?, tag))
        })
    }
}
