//! The binlog's bytes: files, events and values. Nothing here keeps state between transactions.

pub mod charset;
pub mod events;
pub mod file;
pub mod folder;
pub mod frame;
pub mod json;
mod reader;
pub mod scalar;
pub mod table_map;
pub mod value;

pub use reader::Reader;
