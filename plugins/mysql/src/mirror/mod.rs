//! Byte-identical copies of binlog files: the source's raw format, and the `binlog_mirror` sink.

mod copies;
mod logs;
mod piece;
mod ship;
mod sink;
#[cfg(test)]
mod tests;

pub use ship::Shipper;

use crate::binlog::frame::{FLAGS_AT, IN_USE, MAGIC};

/// Where in a file the byte with the in-use flag is.
const FLAG_AT: usize = MAGIC.len() + FLAGS_AT;
const FLAG: u8 = IN_USE as u8;

/// A file's bytes up to and with the flag.
#[derive(Clone, Copy, Debug)]
struct Head([u8; FLAG_AT + 1]);

impl Head {
    fn is_in_use(self) -> bool {
        self.0[FLAG_AT] & FLAG != 0
    }

    /// Tells a log from another of its name. It covers the log's time and its server's id.
    fn id(self) -> u32 {
        crc32fast::hash(&self.0[..FLAG_AT])
    }
}
