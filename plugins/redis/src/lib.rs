//! The redis source and sink for flumen.
//!
//! They read and write Redis's protocol themselves, so that a reply of thousands of entries becomes
//! a batch with no allocation for each.

mod connection;
mod resp;
mod server;
mod sink;
mod source;
