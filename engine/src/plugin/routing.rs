use std::time::Duration;

use super::Kind;
use crate::{Batch, Refusals};

/// Changes or filters a source's events before they reach its channels.
pub trait Interceptor: Send + Sync {
    /// Edits `batch` in place, and returns the events that it took out as dead letters. An event
    /// on which it panics becomes a dead letter too.
    fn intercept(&self, batch: &mut Batch) -> Refusals;
}

/// Chooses the channels for a source's events, from [`Check::members`](crate::config::Check::members).
pub trait Selector: Send + Sync {
    /// Shares out `batch`. An event that is in no route and not refused is left out on purpose.
    fn select(&self, batch: Batch) -> Routing;

    /// Whether a replayed event goes the same way again. If not, stores cannot skip replays.
    fn is_repeatable(&self) -> bool {
        true
    }

    /// Whether some events may go to `channel` as an optional one.
    fn is_optional(&self, _channel: usize) -> bool {
        false
    }
}

/// Where the events of one batch go.
#[derive(Debug, Default)]
pub struct Routing {
    /// At most one route for each channel.
    pub routes: Vec<Route>,
    /// Events that become dead letters.
    pub refused: Refusals,
}

/// Events for one channel.
#[derive(Debug)]
pub struct Route {
    /// The channel's index in the source's list.
    pub channel: usize,
    /// Whether the events are dropped, and counted, when the channel is full.
    pub optional: bool,
    /// The events, in their first order.
    pub batch: Batch,
}

/// Says which sink of a group, from [`Check::members`](crate::config::Check::members), works next.
pub trait SinkProcessor: Send + Sync {
    /// One of `available`, which is never empty, to take the next events. It is asked after every
    /// take, and whenever a sink fails or returns.
    fn choose(&self, available: &[usize]) -> usize;

    /// Whether a sink that is still writing is left out of `available`, so that a slow one gets less.
    fn shares_load(&self) -> bool {
        false
    }

    /// How long a sink rests after this many failures in a row. `None` leaves it to the engine.
    fn rest(&self, _failures: u32) -> Option<Duration> {
        None
    }
}

impl Kind for dyn Interceptor {
    const NAME: &str = "interceptor";
}

impl Kind for dyn Selector {
    const NAME: &str = "selector";
}

impl Kind for dyn SinkProcessor {
    const NAME: &str = "sink processor";
}
