//! Monitoring for flumen: Flume's and Prometheus's metrics, health, a live page, and the commands
//! `status` and `tap`.
//!
//! All of them are views of one [`status::Status`], which is made from the engine's counts when
//! someone asks. Every agent serves it on a socket in its state folder, and with `--monitor` on a
//! port too.

mod commands;
mod flume;
mod health;
mod history;
mod prometheus;
mod server;
mod socket;
mod status;
mod words;

flumen_engine::inventory::submit!(flumen_engine::cli::Monitor { bind: server::bind });
