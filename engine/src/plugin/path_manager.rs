use std::ops::Range;

use super::Kind;
use crate::time::Zone;

/// Names a rolling sink's files, and may tie each to a period of time.
pub trait PathManager: Send + Sync {
    /// The name of a file, with no folder. Different numbers must give different names: while a
    /// name is taken, the sink asks again with the next.
    fn name(&self, file: &NewFile) -> String;

    /// The period that an event's [`time`](crate::Event::time) lies in. A file holds the events of
    /// one period only, and is closed at its end. Periods must not overlap.
    fn period(&self, _time: i64) -> Option<Range<i64>> {
        None
    }

    /// The time zone for the escapes in the sink's folder.
    fn zone(&self) -> Zone {
        Zone::Local
    }
}

/// A file that needs a name. Times are milliseconds since 1970.
#[derive(Clone, Copy, Debug)]
pub struct NewFile {
    /// When the sink was opened.
    pub sink_started: i64,
    /// When the file got its first event.
    pub opened: i64,
    /// The start of its period. Without periods, the same as `opened`.
    pub period_start: i64,
    /// Counts from 1 among the folder's files whose names would otherwise be the same.
    pub number: u64,
}

impl Kind for dyn PathManager {
    const NAME: &str = "path manager";
}
