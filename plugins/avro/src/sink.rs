use std::collections::VecDeque;
use std::sync::Arc;

use flumen_engine::anyhow::ensure;
use flumen_engine::config::{Check, Invalid};
use flumen_engine::plugin::{Commit, Outcome, Plugin, Sink, Writer};
use flumen_engine::{Batch, Context, Result, async_trait};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::rpc::{Forwarder, LinkSettings, Target, Trouble};

/// How many writes may be unconfirmed when calls are pipelined. A crash can repeat these.
const WRITES_AHEAD: usize = 8;

/// Sends events by Avro RPC to the avro source of a flumen or Flume agent.
///
/// Events leave the channel once the receiver has confirmed them, and arrive in order. Calls to
/// flumen are pipelined. A call whose answer is lost is sent again.
#[derive(Deserialize, JsonSchema)]
struct Settings {
    /// The receiver's name or address. A name is looked up for each new connection.
    hostname: String,
    /// The receiver's port.
    port: u16,
    #[serde(rename = "+link")]
    link: LinkSettings,
}

flumen_engine::register!(Settings);

impl Plugin for Settings {
    type Kind = dyn Sink;
    const NAMES: &[&str] = &["avro", "org.apache.flume.sink.AvroSink"];
    const IGNORED: &[&str] = &["maxIoWorkers"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Sink>, Invalid> {
        Ok(Box::new(AvroSink(Arc::new(self.link.build(vec![(self.hostname, self.port)], check)?))))
    }
}

struct AvroSink(Arc<Target>);

#[async_trait]
impl Sink for AvroSink {
    async fn open(&self, context: Context) -> Result<Box<dyn Writer>> {
        let (forwarder, batch_size) = (Forwarder::start(self.0.clone()), self.0.batch_size);
        Ok(Box::new(AvroWriter { forwarder, context, batch_size, write_ends: VecDeque::new() }))
    }
}

struct AvroWriter {
    forwarder: Forwarder,
    context: Context,
    batch_size: usize,
    /// The number of events that had been pushed after each recent write.
    write_ends: VecDeque<u64>,
}

#[async_trait]
impl Writer for AvroWriter {
    async fn write(&mut self, batches: Vec<Batch>) -> Result<Outcome> {
        let ahead = if self.forwarder.is_pipelined() { WRITES_AHEAD } else { 1 };
        self.write_ends.drain(..self.write_ends.len().saturating_sub(ahead + 1));
        let mut outcome = Outcome::stored();
        if self.write_ends.len() > ahead {
            match self.forwarder.done(self.write_ends[0]).await {
                Ok(refused) => outcome.refused = refused,
                Err(trouble) => {
                    bear(trouble, &self.context)?;
                    return Ok(Outcome { retry: batches, ..outcome });
                }
            }
        }
        batches.into_iter().for_each(|batch| self.forwarder.push(batch));
        self.write_ends.push_back(self.forwarder.pushed());
        Ok(outcome)
    }

    fn commit(&mut self) -> Commit {
        let (done, context) = (self.forwarder.done(self.forwarder.pushed()), self.context.clone());
        Box::pin(async move {
            match done.await {
                Ok(refused) => Ok(Outcome { refused, ..Outcome::stored() }),
                Err(trouble) => bear(trouble, &context).map(|()| Outcome::not_yet()),
            }
        })
    }

    fn batch_limit(&self) -> usize {
        if self.forwarder.is_pipelined() { usize::MAX } else { self.batch_size }
    }
}

/// A new writer would repeat confirmed events, so this one fails only while there can be none.
fn bear(Trouble { text, is_unanswered }: Trouble, context: &Context) -> Result<()> {
    ensure!(!is_unanswered, text);
    context.report(format_args!("{text}; trying again"));
    Ok(())
}
