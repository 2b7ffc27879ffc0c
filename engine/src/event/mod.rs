//! Events, held in batches.
//!
//! An event is a body of bytes and some string headers. A [`Batch`] keeps many of them in one
//! shared buffer, so splitting, filtering and fanning out copy no bodies.

mod batch;
mod builder;
pub(crate) mod codec;
mod edit;
mod headers;
mod view;

pub use batch::{Batch, Origin};
pub use builder::{BatchBuilder, NewEvent};
pub use edit::{EventMut, Refusals, Verdict};
pub use view::Event;

pub(crate) use batch::Row;

/// The most headers that a parser of outside input may give one event.
pub const MAX_HEADERS: usize = 1000;

#[cfg(test)]
mod tests;
