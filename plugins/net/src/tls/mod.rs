//! TLS for servers and clients, under Flume's keys.
//!
//! A key that is not set falls back to Flume's `-D` property, and then to its environment variable.

mod client;
mod policy;
mod server;
mod stores;

pub use client::{ClientParts, ClientSettings, ClientTls};
pub(crate) use server::ServerSettings;
pub use stores::{Identity, Stores, Trust};

use flumen_engine::config::Check;

fn fallback(check: &Check<'_>, property: &str, variable: &str) -> Option<String> {
    let value = check.define(property).map(str::to_owned).or_else(|| std::env::var(variable).ok());
    value.filter(|value| !value.is_empty())
}
