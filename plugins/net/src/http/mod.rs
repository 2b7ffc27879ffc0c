//! HTTP in and out. The `http` source leaves the reading of a request to an [`HttpHandler`].
//!
//! ```
//! use flumen_engine::config::{Check, Invalid};
//! use flumen_engine::plugin::Plugin;
//! use flumen_engine::{Batch, Result};
//! use flumen_net::http::{HttpHandler, Request};
//!
//! /// Makes an event of each word of a request.
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Words {}
//!
//! flumen_engine::register!(Words);
//!
//! impl Plugin for Words {
//!     type Kind = dyn HttpHandler;
//!     const NAMES: &[&str] = &["words"];
//!
//!     fn build(self, _: &mut Check<'_>) -> Result<Box<dyn HttpHandler>, Invalid> {
//!         Ok(Box::new(self))
//!     }
//! }
//!
//! impl HttpHandler for Words {
//!     fn events(&self, request: &Request) -> Result<Batch> {
//!         let mut batch = Batch::from_bodies(str::from_utf8(request.body())?.split_whitespace());
//!         batch.set_header("path", request.path());
//!         Ok(batch)
//!     }
//! }
//! ```

mod blob;
mod body;
pub mod client;
mod exceptionless;
mod handler;
mod json;
mod keys;
mod logs;
mod sink;
mod source;

pub use handler::{HttpHandler, Refusal, Request};
pub use hyper::{Response, StatusCode};
