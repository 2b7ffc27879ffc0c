//! Flume's Avro RPC. From the socket up, its layers are deflate, TLS, framing and calls.

mod backlog;
mod call;
mod deflate;
mod forwarder;
mod frame;
mod handshake;
mod link;
mod server;

pub use deflate::Compression;
pub use forwarder::{Forwarder, Trouble};
pub use link::{LinkSettings, Target};
pub use server::Server;

#[cfg(test)]
mod tests;
