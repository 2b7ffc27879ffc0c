//! Avro RPC and Avro files for flumen.

mod binary;
pub mod datum;
