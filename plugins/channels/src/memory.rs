use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context as _;
use flumen_engine::config::{ByteSize, Check, Invalid, Seconds, count};
use flumen_engine::flow::{Limits, LiveStream, Parcel, Room};
use flumen_engine::plugin::{Buffer, Channel, Durability, Plugin};
use flumen_engine::queue::{Queue, QueueLimits};
use flumen_engine::{Context, Result, async_trait, new_stream};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::Notify;

/// Holds events in memory.
///
/// A source that can read again, such as `taildir`, loses nothing through it even in a crash. At a
/// stop, events that only the channel has are saved to disk, and the next start delivers them.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Memory {
    /// The most events that may wait. An empty channel takes a batch of any size.
    #[serde(default = "count::<100>")]
    capacity: usize,
    /// The most memory for events, including those that a sink is still storing. 0 is no limit.
    #[serde(default = "ByteSize::mib::<24>")]
    byte_capacity: ByteSize,
    /// How long a sender that can be refused waits for room.
    #[serde(rename = "keep-alive", default = "Seconds::of::<3>")]
    keep_alive: Seconds,
}

flumen_engine::register!(Memory);

impl Plugin for Memory {
    type Kind = dyn Channel;
    const NAMES: &[&str] = &["memory", "org.apache.flume.channel.MemoryChannel"];
    const IGNORED: &[&str] = &["transactionCapacity", "byteCapacityBufferPercentage"];

    fn build(self, _: &mut Check<'_>) -> Result<Box<dyn Channel>, Invalid> {
        Ok(Box::new(self))
    }
}

#[async_trait]
impl Channel for Memory {
    async fn open(&self, context: Context) -> Result<Box<dyn Buffer>> {
        let room = Room::new(Limits {
            events: self.capacity as u64,
            memory: crate::limit(self.byte_capacity.0),
            bytes: u64::MAX,
        });
        let saved = Queue::has_segments(&context, context.state_dir())?
            .then(|| open_saved(&context, &room))
            .transpose()?;
        let stream = new_stream();
        Ok(Box::new(Open {
            room,
            saved,
            stream,
            _live: context.hold_stream(stream),
            context,
            waiting: Mutex::default(),
            more: Notify::new(),
        }))
    }

    fn durability(&self) -> Durability {
        Durability::Memory
    }

    fn patience(&self) -> Duration {
        self.keep_alive.0
    }

    fn queue_folder(&self, state_dir: &Path) -> Option<PathBuf> {
        Some(state_dir.to_owned())
    }
}

struct Open {
    context: Context,
    room: Room,
    /// What the last stop saved. It is older than all that waits, and so goes first.
    saved: Option<Queue>,
    waiting: Mutex<Waiting>,
    more: Notify,
    /// The origin of events that have none, so that a sink that fails midway stores none twice.
    stream: u64,
    _live: LiveStream,
}

#[derive(Default)]
struct Waiting {
    parcels: VecDeque<Parcel>,
    offset: u64,
}

fn open_saved(context: &Context, room: &Room) -> Result<Queue> {
    Queue::open_in_room(
        context,
        context.state_dir(),
        QueueLimits { free_bytes: Some(0), ..QueueLimits::default() },
        room.clone(),
    )
}

#[async_trait]
impl Buffer for Open {
    fn room(&self) -> &Room {
        &self.room
    }

    fn put(&self, mut parcel: Parcel) {
        let mut waiting = self.waiting.lock();
        if parcel.batch.origin().is_none() {
            parcel.batch.set_origin(self.stream, waiting.offset);
            waiting.offset =
                parcel.batch.events().next_back().map_or(waiting.offset, |last| last.offset());
        }
        waiting.parcels.push_back(parcel);
        self.more.notify_waiters();
    }

    async fn take(&self) -> Result<Vec<Parcel>> {
        loop {
            let more = self.more.notified();
            let mut parcels = self.saved.as_ref().map_or(Ok(Vec::new()), Queue::try_take)?;
            if parcels.is_empty() {
                parcels.extend(self.waiting.lock().parcels.drain(..));
            }
            if !parcels.is_empty() {
                return Ok(parcels);
            }
            more.await;
        }
    }

    async fn close(&self, mut undelivered: Vec<Parcel>) -> Result<()> {
        undelivered.extend(self.waiting.lock().parcels.drain(..));
        undelivered.retain(|parcel| !parcel.ticket.is_awaited());
        let events: usize = undelivered.iter().map(|parcel| parcel.batch.len()).sum();
        let save = async {
            let fresh = (self.saved.is_none() && events > 0)
                .then(|| open_saved(&self.context, &self.room))
                .transpose()?;
            let Some(queue) = self.saved.as_ref().or(fresh.as_ref()) else { return Ok(()) };
            undelivered.into_iter().for_each(|parcel| queue.put(parcel));
            queue.close(Vec::new()).await
        };
        save.await
            .inspect_err(|_| self.context.metrics().dropped.add(events as u64))
            .with_context(|| format!("{events} events in memory could not be saved"))
    }
}
