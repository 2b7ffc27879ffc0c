//! Taking synced records from a queue.

use std::ops::Range;

use anyhow::Result;

use super::segment::{Item, Scanner, Segment};
use super::{Position, Shared};
use crate::flow::{Parcel, Receipt, Reservation, Ticket};

/// The most events that one read gathers from small records.
const GATHERED_EVENTS: usize = 1000;

pub struct Reader {
    position: Position,
    scanner: Option<Scanner>,
}

impl Reader {
    pub fn new(position: Position) -> Self {
        Self { position, scanner: None }
    }

    /// The next parcels. `taken` gets the receipt of each and the position after it.
    pub fn read(
        &mut self,
        shared: &Shared,
        mut taken: impl FnMut(Receipt, Position),
    ) -> Result<Vec<Parcel>> {
        let mut parcels = Vec::new();
        while parcels.is_empty()
            && let Some(segment) = self.unread_segment(shared)
        {
            if let Err(error) =
                crate::blocking(|| self.read_from(shared, segment, &mut parcels, &mut taken))
            {
                self.scanner = None;
                if parcels.is_empty() {
                    return Err(error);
                }
            }
        }
        if parcels.is_empty() && !shared.segments.lock().contains_key(&self.position.segment) {
            // An open file would keep a removed segment's space.
            self.scanner = None;
        }
        Ok(parcels)
    }

    fn unread_segment(&self, shared: &Shared) -> Option<Segment> {
        let unread = |segment: &&Segment| segment.length > self.offset_in(segment);
        shared
            .segments
            .lock()
            .range(self.position.segment..)
            .map(|(_, segment)| segment)
            .find(unread)
            .cloned()
    }

    fn offset_in(&self, segment: &Segment) -> u64 {
        self.position.max(segment.start()).offset
    }

    fn read_from(
        &mut self,
        shared: &Shared,
        segment: Segment,
        parcels: &mut Vec<Parcel>,
        taken: &mut impl FnMut(Receipt, Position),
    ) -> Result<()> {
        let offset = self.offset_in(&segment);
        let mut scanner = match self.scanner.take() {
            Some(scanner) if scanner.segment.first_event == segment.first_event => scanner,
            _ => Scanner::open(shared.context.storage().as_ref(), segment.clone(), offset)?,
        };
        scanner.segment.length = segment.length;
        let mut events = 0;
        while let Some(item) = scanner.next()? {
            let (ticket, receipt) = Ticket::new();
            match item {
                Item::Record(record) => {
                    self.count_lost(shared, record.first_event);
                    self.position = record.end;
                    events += record.batch.len();
                    parcels.push(Parcel {
                        batch: record.batch,
                        ticket,
                        room: Reservation::default(),
                    });
                }
                Item::Damage(bytes) => {
                    self.position = Position {
                        segment: segment.first_event,
                        offset: bytes.end,
                        ..self.position
                    };
                    report_damage(shared, &segment, bytes);
                    ticket.settle();
                }
            }
            taken(receipt, self.position);
            if events >= GATHERED_EVENTS || !scanner.has_buffered() {
                break;
            }
        }
        self.scanner = Some(scanner);
        Ok(())
    }

    fn count_lost(&self, shared: &Shared, next_event: u64) {
        let lost = next_event.saturating_sub(self.position.events);
        if lost > 0 {
            shared.context.metrics().dropped.add(lost);
            tracing::error!(
                "{}: {lost} events were lost with damaged or missing records",
                shared.context.label()
            );
        }
    }
}

fn report_damage(shared: &Shared, segment: &Segment, bytes: Range<u64>) {
    let name = format!("{:020}-{}.bin", segment.first_event, bytes.start);
    let kept = match segment.set_aside(shared.context.storage().as_ref(), bytes.clone(), &name) {
        Ok(copy) => format!("they are kept in {}", copy.display()),
        Err(error) => format!("they could not be kept: {error}"),
    };
    shared.context.report(format_args!(
        "bytes {bytes:?} of {} are damaged and were skipped; {kept}",
        segment.path.display()
    ));
}
