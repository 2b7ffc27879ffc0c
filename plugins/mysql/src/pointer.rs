//! Where the source is in the log.

use serde::{Deserialize, Serialize};

use crate::gtid::GtidSet;

/// Where a source with no pointer begins.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Start {
    #[default]
    Oldest,
    Position { file: String, position: u64 },
    /// With the transactions that are not in this set.
    After(GtidSet),
    /// With the first transaction committed at or after this many seconds since 1970.
    Time(i64),
}

/// A place between two transactions, and how much of the next one is safe.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Pointer {
    pub file: String,
    pub position: u64,
    /// All transactions before the place, if the log has GTIDs and it is known which came before it.
    pub gtids: Option<GtidSet>,
    /// What [`Fed::Server`](crate::feed::Fed::Server) last said.
    pub server: Option<String>,
    /// The server id and time in the file's first event, which tell it from another of its name.
    pub birth: Option<(u32, u32)>,
    /// How many changes the file has given before the place.
    pub changes: u64,
    /// How many changes of the next transaction are safe.
    pub sent: u64,
    /// That transaction's GTID.
    pub sent_of: Option<String>,
    /// The start, for as long as it holds changes back.
    pub start: Start,
}
