//! The extension points, and how a plugin is registered.
//!
//! A plugin is a struct of settings. Parsing, `flumen check`, `flumen components` and the reference
//! all come from its fields, their defaults and their doc comments.
//!
//! ```
//! use flumen_engine::config::{Check, Invalid};
//! use flumen_engine::plugin::{Interceptor, Plugin};
//! use flumen_engine::{Batch, Refusals};
//!
//! /// Drops short events.
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct MinLength {
//!     /// The fewest bytes that a body may have.
//!     bytes: usize,
//! }
//!
//! flumen_engine::register!(MinLength);
//!
//! impl Plugin for MinLength {
//!     type Kind = dyn Interceptor;
//!     const NAMES: &[&str] = &["min_length"];
//!
//!     fn build(self, _: &mut Check<'_>) -> Result<Box<dyn Interceptor>, Invalid> {
//!         Ok(Box::new(self))
//!     }
//! }
//!
//! impl Interceptor for MinLength {
//!     fn intercept(&self, batch: &mut Batch) -> Refusals {
//!         batch.retain(|event| event.body().len() >= self.bytes);
//!         Refusals::none()
//!     }
//! }
//! ```

mod channel;
mod path_manager;
mod registry;
mod routing;
mod sink;
mod source;

pub use channel::{Buffer, Channel, Durability};
pub use path_manager::{NewFile, PathManager};
pub use registry::{Kind, Plugin, Registration, Unavailable, java_class};
pub use routing::{Interceptor, Route, Routing, Selector, SinkProcessor};
pub use sink::{Commit, Outcome, Serializer, Sink, Writer};
pub use source::{Replay, Source, Task};

pub use crate::runtime::{Intake, Rejected, requests};
pub(crate) use registry::{Setting, registrations};
