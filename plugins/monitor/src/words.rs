//! Numbers as a sentence has them.

use indicatif::HumanCount;

/// `1 event`, `1,200 events`.
pub fn events(count: u64) -> String {
    format!("{} event{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

/// `40 ms`, `12 s`, `3 min`, `5 h`, `2 days`.
pub fn time(seconds: f64) -> String {
    match seconds {
        ..0.001 => "under 1 ms".to_owned(),
        ..1.0 => format!("{:.0} ms", seconds * 1000.0),
        ..120.0 => format!("{seconds:.0} s"),
        ..7200.0 => format!("{:.0} min", seconds / 60.0),
        ..172_800.0 => format!("{:.0} h", seconds / 3600.0),
        _ => format!("{:.0} days", seconds / 86_400.0),
    }
}
