//! Sources that follow files, and sinks that roll them, for flumen.

mod file_roll;
mod follow;
mod path_managers;
pub mod roller;
mod spooldir;
mod taildir;

use std::path::Path;

use flumen_engine::pattern::Pattern;

fn file_header_key() -> String {
    "file".to_owned()
}

/// Whether the last part of `path` matches `pattern`.
fn has_name(path: &Path, pattern: &Pattern) -> bool {
    path.file_name().is_some_and(|name| pattern.is_match(name.as_encoded_bytes()).unwrap_or(false))
}
