//! The engine of the flumen agent: events, config, the plugin traits, the runtime and the command
//! line. It names no component.
//!
//! A plugin is a settings struct that implements [`Plugin`](plugin::Plugin), its behaviour, and one
//! [`register!`]. The [`plugin`] module has the traits and a whole example.

mod block;
pub mod cli;
pub mod config;
mod context;
mod event;
pub mod flow;
mod heap;
pub mod json;
pub mod lines;
pub mod metrics;
pub mod pattern;
pub mod plugin;
pub mod queue;
pub mod runtime;
pub mod storage;
mod task;
pub mod template;
#[cfg(any(test, feature = "testkit"))]
pub mod testkit;
pub mod time;

pub use anyhow::{self, Result};
pub use async_trait::async_trait;
pub use block::Block;
pub use context::{Context, Reporter, new_stream};
pub use event::{
    Batch, BatchBuilder, Event, EventMut, MAX_HEADERS, NewEvent, Origin, Refusals, Verdict,
};
#[doc(hidden)]
pub use inventory;
pub use task::{Backoff, blocking, finished};
