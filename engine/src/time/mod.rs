//! The clock, time zones and date patterns. Times are milliseconds since 1970.

mod clock;
mod number;
mod pattern;
mod zone;

pub use clock::Clock;
pub use number::since_1970;
pub use pattern::{DateParser, DatePattern};
pub use zone::{NamedZone, Zone};
