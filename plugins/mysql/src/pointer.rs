//! Where the source is in the log.

use flumen_engine::time::{DatePattern, Zone};
use serde::{Deserialize, Serialize};

use crate::binlog::folder::split_name;
use crate::gtid::GtidSet;

/// Where a source with no pointer begins.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Start {
    #[default]
    Oldest,
    Position {
        file: String,
        position: u64,
    },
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

/// Reads `bin.000002:812`, or `bin.000002` for the start of the file.
pub fn parse_position(text: &str) -> Result<(String, u64), String> {
    let (file, position) = text.rsplit_once(':').unwrap_or((text, "4"));
    let file = file.trim().rsplit('/').next().unwrap_or_default();
    match position.trim().parse::<u64>() {
        Ok(position) if split_name(file).is_some() => Ok((file.to_owned(), position.max(4))),
        _ => Err(format!("`{text}` is not a position such as binlog.000002:812")),
    }
}

/// Reads an ISO 8601 time, which is local unless it has a zone, or seconds since 1970.
pub fn parse_time(text: &str) -> Result<i64, String> {
    let (text, pattern) = (text.trim(), DatePattern::iso_8601());
    let mut parser = pattern.parser(Zone::Local, 0);
    let mut spelt = |suffix: &str| parser.parse(format!("{text}{suffix}").as_bytes());
    let millis = spelt("").or_else(|| spelt(":00")).or_else(|| spelt(" 00:00:00"));
    let seconds = text.parse().ok().filter(|_| matches!(text.len(), 9 | 10));
    (seconds.or(millis.map(|millis| millis.div_euclid(1000)))).ok_or(format!(
        "`{text}` is not a time such as 2027-01-04 13:30:00 or 2027-01-04T13:30:00Z"
    ))
}
