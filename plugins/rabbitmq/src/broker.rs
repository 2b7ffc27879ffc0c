//! The settings that the source and the sink share, and finding their queue.

use anyhow::{Result, bail};
use flumen_engine::Context;
use flumen_engine::config::{Check, Invalid};
use flumen_net::remote::{Remote, RemoteSettings, Scheme};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::connection::{Closed, Connection};
use crate::wire::{self, Fields, Put};

const SCHEME: Scheme = Scheme { name: "amqp", port: 5672, tls_port: 5671 };
const NOT_FOUND: u16 = 404;
const PASSIVE: u8 = 1;
const DURABLE: u8 = 2;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BrokerSettings {
    /// `amqp://user:password@host:5672/vhost`, or `amqps://` for TLS. Of several, the first that
    /// answers is used. With no user it is `guest`, and with no virtual host `/`.
    url: Vec<String>,
    /// Whether `queue` is created, as a durable queue, if it does not exist.
    #[serde(default)]
    declare: bool,
    /// The type of a queue that is created: `classic` or `quorum`.
    #[serde(default)]
    queue_type: QueueType,
    #[serde(rename = "+remote")]
    remote: RemoteSettings,
}

#[derive(Clone, Copy, Default, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum QueueType {
    #[default]
    Classic,
    Quorum,
}

pub struct Broker {
    nodes: Vec<Remote>,
    pub declares: bool,
    queue_type: QueueType,
}

impl BrokerSettings {
    pub fn build(self, check: &mut Check<'_>) -> Result<Broker, Invalid> {
        let nodes = self.remote.build(&self.url, &SCHEME, check)?;
        nodes.iter().try_for_each(|node| check_name(check, "url", &node.path))?;
        Ok(Broker { nodes, declares: self.declare, queue_type: self.queue_type })
    }
}

pub fn check_name(check: &mut Check<'_>, key: &str, name: &str) -> Result<(), Invalid> {
    if name.len() > wire::LONGEST_NAME {
        return Err(check.error(key, "a name in RabbitMQ has at most 255 bytes"));
    }
    Ok(())
}

impl Broker {
    pub async fn connect(&self, context: &Context) -> Result<Connection> {
        let mut failures = Vec::new();
        for node in &self.nodes {
            match node.connect(|stream| Connection::open(stream, node, context.label())).await {
                Ok(connection) => return Ok(connection),
                Err(error) => failures.push(format!("{error:#}")),
            }
        }
        bail!(failures.join("; "))
    }

    /// The number of messages that are ready in `queue`. One that exists is taken as it is,
    /// whatever its type and arguments.
    pub async fn find_queue(&self, connection: &mut Connection, queue: &str) -> Result<u32> {
        ask_for_depth(connection, queue);
        let answer = match connection.wait_for(wire::QUEUE_DECLARE_OK).await {
            Err(error) if matches!(error.downcast_ref(), Some(Closed { code: NOT_FOUND, .. })) => {
                if !self.declares {
                    bail!("{error}; with `declare = true` a missing queue is created");
                }
                connection.send(wire::CHANNEL_CLOSE_OK, |out| out);
                connection.open_channel().await?;
                let declared = connection.call(wire::QUEUE_DECLARE, |out| {
                    out.raw(&[0, 0]).short(queue).raw(&[DURABLE]);
                    out.long(|out| match self.queue_type {
                        QueueType::Classic => out.entry("x-queue-type", "classic"),
                        QueueType::Quorum => {
                            // By default RabbitMQ 4 drops a message at its 20th redelivery.
                            out.short("x-delivery-limit").raw(b"I").raw(&i32::MAX.to_be_bytes());
                            out.entry("x-queue-type", "quorum")
                        }
                    })
                });
                declared.await?
            }
            answer => answer?,
        };
        depth(Fields(&answer))
    }
}

pub fn ask_for_depth(connection: &Connection, queue: &str) {
    connection.send(wire::QUEUE_DECLARE, |out| {
        out.raw(&[0, 0]).short(queue).raw(&[PASSIVE]).long(|out| out)
    });
}

/// Reads the answer to [`ask_for_depth`].
pub fn depth(mut answer: Fields<'_>) -> Result<u32> {
    answer.short()?;
    answer.u32()
}
