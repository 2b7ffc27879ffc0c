//! The rabbitmq source and sink for flumen.
//!
//! They speak the few methods of AMQP 0-9-1 that they need themselves. That way a whole batch is
//! one buffer and one write, TLS is the agent's own, and a returned message is matched to its event.

mod broker;
mod confirms;
mod connection;
mod message;
mod screen;
mod sink;
mod source;
mod wire;
