//! Avro RPC and Avro files for flumen.

mod avro_event;
mod binary;
mod client;
mod container;
pub mod datum;
mod ip_filter;
mod rpc;
mod sink;
mod source;
