//! The log from a server, which is asked for it as by a replica.
//!
//! The libraries for this give only parsed events and bring a TLS set-up of their own, so the
//! little that a replica needs of the protocol is here.

pub mod catalog;
pub mod client;
mod dump;
mod feed;
mod forward;
mod login;
mod packets;
pub mod server;
mod settings;

pub use settings::ReplicaSettings;
