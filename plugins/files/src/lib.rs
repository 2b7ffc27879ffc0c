//! Sources that follow files, and sinks that roll them, for flumen.

mod file_roll;
mod follow;
mod path_managers;
pub mod roller;
mod spooldir;
mod taildir;
