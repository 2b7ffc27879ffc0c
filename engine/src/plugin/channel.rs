use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Kind;
use crate::flow::{Parcel, Room};
use crate::{Context, Result, async_trait};

/// What a channel's events survive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// A clean stop only. The channel passes each parcel's ticket on to the sink.
    Memory,
    /// A crash. The channel settles a ticket once the events are stored, and stores replays again.
    Durable,
    /// A crash, and the channel skips replays by their marks.
    Marked,
}

/// Holds events between sources and sinks.
#[async_trait]
pub trait Channel: Send + Sync {
    /// Opens the channel, once for as long as its settings stay the same. An error stops the start.
    async fn open(&self, context: Context) -> Result<Box<dyn Buffer>>;

    /// What the events survive.
    fn durability(&self) -> Durability;

    /// How long a sender that can be refused waits for room.
    fn patience(&self) -> Duration {
        Duration::from_secs(3)
    }

    /// Where the channel keeps a [`Queue`](crate::queue::Queue), for `flumen queue`.
    fn queue_folder(&self, _state_dir: &Path) -> Option<PathBuf> {
        None
    }
}

/// An open channel. The engine redelivers what sinks fail on, so a parcel is taken only once.
#[async_trait]
pub trait Buffer: Send + Sync {
    /// The account in which the engine reserves room before each put.
    fn room(&self) -> &Room;

    /// Adds a parcel, without waiting. Parcels must come out in the order in which they were put.
    fn put(&self, parcel: Parcel);

    /// Waits for the next parcels. Several sinks may call it at once, and any may cancel the call.
    /// A parcel's ticket is settled when a sink has stored it.
    async fn take(&self) -> Result<Vec<Parcel>>;

    /// Saves what would otherwise be lost. `undelivered` were taken, in this order, but not stored.
    async fn close(&self, undelivered: Vec<Parcel>) -> Result<()>;
}

impl Kind for dyn Channel {
    const NAME: &str = "channel";
}
