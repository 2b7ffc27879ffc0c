//! What makes delivery safe: receipts for batches, room in channels, and marks against replays.

mod marks;
mod receipt;
mod room;

pub use marks::{LiveStream, Marks};
pub use receipt::{Parcel, Progress, Receipt, Ticket, Unsettled};
pub use room::{Limits, Occupancy, Reservation, Room};

pub(crate) use marks::LiveStreams;
