//! An agent inside a Rust program, and a `tracing` layer that logs to it.
//!
//! The `flumen` crate has this as `flumen::embedded`, with every built-in component linked in.
//!
//! ```no_run
//! use flumen_embedded::{Agent, Batch};
//! use tracing_subscriber::prelude::*;
//!
//! let agent = Agent::from_file("agent.yaml").start("state")?;
//! tracing::subscriber::set_global_default(tracing_subscriber::registry().with(agent.layer("shop").build()))?;
//!
//! tracing::info!(order = 17, "paid");
//! agent.send(Batch::from_bodies(["an event of its own"]))?;
//! println!("{} delivered", agent.shutdown().delivered);
//! # anyhow::Ok(())
//! ```

mod agent;
mod backlog;
mod layer;
mod source;
mod threads;

pub use agent::{Agent, Builder};
pub use flumen_engine::plugin::Rejected;
pub use flumen_engine::runtime::Summary;
pub use flumen_engine::{Batch, BatchBuilder, Result};
pub use layer::LayerBuilder;
