//! The Kafka source, sink and channel for flumen, on librdkafka.
//!
//! The source and the channel read through `consume`, and the sink and the channel write through
//! `produce`. `settings` turns the Java client's settings into librdkafka's.

mod channel;
mod client;
mod consume;
mod native;
mod produce;
mod settings;
mod sink;
mod source;
mod topics;
