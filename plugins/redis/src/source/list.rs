//! Taking from a list through a processing list. `list.lua` does the work.
//!
//! ```text
//! flumen:1:held:<key>:<consumer>   list: the items that are taken and not yet safe
//! flumen:1:holders:<key>           hash: consumer -> "<session> <when it was last seen, in seconds>"
//! ```

use std::sync::Arc;
use std::time::Duration;

use flumen_engine::metrics::LAG_EVENTS;
use flumen_engine::{BatchBuilder, Context, Result, async_trait, new_stream};

use super::pull::{Appetite, Backlog, Taken};
use super::{End, Reading};
use crate::connection::Connection;
use crate::resp::{Replies, Token};

pub struct List {
    connection: Connection,
    reading: Arc<Reading>,
    context: Context,
    /// The script's keys and first arguments.
    identity: [String; 5],
    /// How many of the held items have been given to the channels.
    given: usize,
    appetite: Appetite,
}

impl List {
    pub async fn join(
        connection: Connection,
        reading: Arc<Reading>,
        consumer: String,
        context: Context,
    ) -> Result<Self> {
        let (key, session) = (&reading.key[0], new_stream().to_string());
        let (holders, held) = (format!("flumen:1:holders:{key}"), format!("flumen:1:held:{key}:"));
        let identity = [key.clone(), holders, held, consumer, session];
        let appetite = Appetite::new(reading.batch_size);
        let mut this = Self { connection, reading, context, identity, given: 0, appetite };
        this.script(&["join", "0"]).await?.succeeded()?;
        this.context.note(format_args!("taking from the list {}", this.reading.key[0]));
        Ok(this)
    }

    /// The array of the items that it gives.
    async fn script(&mut self, task: &[&str]) -> Result<Replies<'_>> {
        let mut words = vec!["EVAL", include_str!("list.lua"), "2"];
        words.extend(self.identity.iter().map(String::as_str).chain(task.iter().copied()));
        let mut reply = self.connection.call(&words).await?;
        reply.array()?;
        if let Token::Number(left) = reply.value()? {
            self.context.metrics().set_gauge(LAG_EVENTS, left.unsigned_abs());
        }
        Ok(reply)
    }
}

#[async_trait]
impl Backlog for List {
    type Held = usize;

    async fn take(&mut self, wait: Option<Duration>) -> Result<Taken<usize>> {
        let reading = self.reading.clone();
        let [count, given] = [self.appetite.count, self.given].map(|number| number.to_string());
        let pop = if reading.pop_from == End::Left { "LPOP" } else { "RPOP" };
        let patience = reading.claim_after.0.as_secs_f64().to_string();
        let mut reply = self.script(&["take", &count, &given, pop, &patience]).await?;
        let (bytes, key) = (reply.0.len(), &reading.key[0]);
        let mut events = BatchBuilder::with_capacity(bytes);
        for _ in 0..reply.array()? {
            events.push(reply.text()?);
        }
        if events.is_empty() {
            if let Some(wait) = wait {
                // Putting an item back where it was is the one way to wait for it without taking it.
                let peek = ["BLMOVE", key, key, "LEFT", "LEFT", &wait.as_secs_f64().to_string()];
                if self.connection.call(&peek).await?.succeeded().is_err() {
                    tokio::time::sleep(wait).await;
                }
            }
            return Ok(Taken::Nothing);
        }
        let (count, mut batch) = (events.len(), events.finish());
        batch.set_header("list", key);
        self.appetite.note(count, bytes);
        self.given += count;
        Ok(Taken::Events(batch, count))
    }

    async fn confirm(&mut self, safe: Vec<usize>) -> Result<()> {
        let count: usize = safe.iter().sum();
        self.given -= count;
        self.script(&["confirm", &count.to_string()]).await?.succeeded()
    }
}
