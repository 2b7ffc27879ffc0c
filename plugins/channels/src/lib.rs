//! The memory and file channels of flumen.

mod file;
mod flume_import;
mod memory;

/// Flume writes "no limit" as 0.
fn limit(value: u64) -> u64 {
    if value == 0 { u64::MAX } else { value }
}
