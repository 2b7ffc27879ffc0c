//! From a feed's events to batches of changes, and the pointer after each.
//!
//! A change's number in its stream is its file's number, then its place among that file's changes.
//! Reading again from any pointer gives the same numbers, and a tail that a dying server lost
//! shifts none. Where they could mean something new, a new stream begins.

mod changes;
mod snapshot;
pub mod spool;
mod start;
#[cfg(test)]
mod tests;
mod transaction;

use std::collections::{BTreeMap, HashMap};
use std::io::BufReader;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use flumen_engine::storage::Changes;
use flumen_engine::time::Clock;
use flumen_engine::{Batch, new_stream};

use crate::binlog::events::Phase;
use crate::binlog::file::Piece;
use crate::binlog::folder::split_name;
use crate::binlog::frame::{Description, Header, IGNORABLE, MAGIC, first_event, kind};
use crate::feed::Fed;
use crate::format::{Cells, Format, Plan, Writer};
use crate::gtid::GtidSet;
use crate::pointer::Pointer;
use crate::schema::Schemas;
use crate::tables::Tables;
use snapshot::Snapshot;
use spool::Spool;
pub use start::Stop;
use transaction::Transaction;

const FILE_BITS: u32 = 24;
const CHANGE_BITS: u32 = 39;

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub tables: Tables,
    pub format: Format,
    pub includes_ddl: bool,
    pub requires_rows: bool,
    /// The source's name.
    pub name: String,
    /// Where a large transaction may wait for its outcome.
    pub scratch_folder: PathBuf,
    pub stop: Stop,
}

/// An XA transaction that is prepared, and not yet committed or rolled back.
#[derive(Debug)]
pub struct Prepared {
    /// Tells it from an earlier one of its name.
    pub id: u64,
    pub events: Spool,
}

/// All that is needed to go on from a place in the log.
#[derive(Debug, Default)]
pub struct Checkpoint {
    pub pointer: Pointer,
    /// `None` if a new stream must begin.
    pub stream: Option<u64>,
    /// What has changed in the schemas since the checkpoint before.
    pub schemas: Changes,
    pub prepared: Arc<BTreeMap<String, Arc<Prepared>>>,
}

/// What the decoder gives, in order.
#[derive(Debug)]
pub enum Step {
    /// The batch may be empty. `millis` is when the last transaction was committed.
    Changes {
        batch: Batch,
        after: Option<Box<Checkpoint>>,
        millis: i64,
    },
    /// A stream begins. This must be durable before the next changes are sent.
    Anchor(Box<Checkpoint>),
    /// A statement that changed rows which the log does not hold.
    Uncaptured {
        statement: Batch,
        problem: String,
    },
    Problem(String),
    CaughtUp,
}

pub type Output = Box<dyn FnMut(Step) -> Result<()> + Send>;

const NO_DESCRIPTION: &str = "the log's format description is missing";

pub struct Decoder {
    options: Options,
    out: Output,
    writer: Writer,
    /// As of the last transaction's end.
    pointer: Pointer,
    stream: Option<u64>,
    prepared: Arc<BTreeMap<String, Arc<Prepared>>>,
    schemas: Schemas,
    /// The changes to `schemas` up to `pointer` that no checkpoint has taken.
    unsaved: Changes,
    snapshot: Snapshot,
    /// After the last event.
    position: u64,
    file_number: u64,
    is_first_file: bool,
    description: Option<Description>,
    phase: Phase,
    transaction: Transaction,
    /// By table id: a table map's body, and its plan if the table is captured.
    plans: HashMap<u64, (Vec<u8>, Option<Arc<Plan>>)>,
    cells: Cells,
    inflated: Vec<u8>,
    zstd: Option<zstd::zstd_safe::DCtx<'static>>,
    pub has_stopped: bool,
}

fn number_of(file: &str) -> u64 {
    split_name(file).map_or(0, |(_, number)| number % (1 << FILE_BITS))
}

impl Decoder {
    pub fn new(
        options: Options,
        from: Checkpoint,
        schemas: Schemas,
        clock: Clock,
        out: Output,
    ) -> Self {
        Self {
            writer: Writer::new(options.format, options.name.clone(), clock),
            options,
            out,
            file_number: number_of(&from.pointer.file),
            position: from.pointer.position,
            pointer: from.pointer,
            stream: from.stream,
            prepared: from.prepared,
            schemas,
            unsaved: Changes::default(),
            snapshot: Snapshot::default(),
            is_first_file: false,
            description: None,
            phase: Phase::Between,
            transaction: Transaction::default(),
            plans: HashMap::new(),
            cells: Cells::default(),
            inflated: Vec::new(),
            zstd: None,
            has_stopped: false,
        }
    }

    /// Gives all that follows from one step of a feed, or all that precedes an error in it.
    pub fn take(&mut self, fed: Fed) -> Result<()> {
        let result = match fed {
            Fed::Server(server) => {
                self.meet(server);
                return Ok(());
            }
            Fed::Gtids(set) => {
                self.pointer.gtids = Some(set);
                return Ok(());
            }
            Fed::File { name, position } => return self.enter(name, position),
            Fed::Definition { database, statement } => return self.define(&database, statement),
            Fed::Snapshot { database, table, rows, at, time } => {
                return self.take_snapshot((database, table), &rows, at, time);
            }
            Fed::Lacking(mut names, answer) => {
                names.retain(|name| self.schemas.get(name).is_none());
                _ = answer.send(names);
                return Ok(());
            }
            Fed::CaughtUp => {
                self.report_distant_start()?;
                return (self.out)(Step::CaughtUp);
            }
            Fed::Gap => {
                (self.schemas, self.unsaved, self.pointer.gtids) = Default::default();
                return Ok(());
            }
            Fed::Stored(Piece::Events(events)) => self.events(&events, true),
            Fed::Stored(Piece::Payload(header, body)) => {
                self.long_payload(&header, Ok(body), self.position + header.length as u64)
            }
            Fed::Spilled(header, event) => {
                let description = self.description.context(NO_DESCRIPTION);
                let body = description.and_then(|description| event.verified_body(description));
                self.long_payload(&header, body, header.end_after(self.position))
            }
            Fed::Streamed(events) => self.events(&events, false),
        };
        let flushed = self.flush();
        result.and(flushed)
    }

    fn meet(&mut self, server: String) {
        if self.pointer.server.as_ref().is_some_and(|known| *known != server) {
            // Another server may have the same transactions in other files, and in another order.
            (self.pointer.file, self.stream) = (String::new(), None);
        }
        self.pointer.server = Some(server);
    }

    fn enter(&mut self, name: String, position: u64) -> Result<()> {
        if self.phase != Phase::Between {
            self.abandon()?;
        }
        self.check_start_in(&name)?;
        self.is_first_file = self.pointer.file.is_empty();
        if name != self.pointer.file {
            if number_of(&name) <= self.file_number {
                self.stream = None;
            }
            let pointer = &mut self.pointer;
            if pointer.sent_of.is_none() {
                pointer.sent = 0;
            }
            (pointer.position, pointer.changes, pointer.birth) = (position, 0, None);
            (self.file_number, pointer.file) = (number_of(&name), name);
        }
        self.writer.commit_mut().file = self.pointer.file.as_str().into();
        (self.position, self.description, self.snapshot) = (position, None, Snapshot::default());
        self.plans.clear();
        Ok(())
    }

    /// Takes a compressed transaction that ends at `end` in the log.
    fn long_payload(
        &mut self,
        header: &Header,
        body: Result<impl std::io::Read>,
        end: u64,
    ) -> Result<()> {
        let start = self.position.max(end.saturating_sub(header.length as u64));
        self.position = end;
        let body = body.map(|body| BufReader::with_capacity(128 << 10, body));
        let result = body.and_then(|body| self.follow_payload(header, body, start));
        result.with_context(|| format!("{}:{start}", self.pointer.file))
    }

    fn events(&mut self, mut events: &[u8], are_stored: bool) -> Result<()> {
        while !events.is_empty() && !self.has_stopped {
            let (header, event) = first_event(events)?.context("an event is cut short")?;
            events = &events[event.len()..];
            let (before, length) = (self.position, event.len() as u64);
            self.position = match header.kind {
                // These come again before the middle of a file.
                kind::FORMAT_DESCRIPTION
                    if before > MAGIC.len() as u64 && self.description.is_none() =>
                {
                    before
                }
                kind::MARIADB_START_ENCRYPTION => continue,
                _ if are_stored => before + length,
                _ => header.end_after(before),
            };
            let start = before.max(self.position.saturating_sub(length));
            let result = self.event(&header, event, start, are_stored);
            result.with_context(|| format!("{}:{start}", self.pointer.file))?;
        }
        Ok(())
    }

    fn event(
        &mut self,
        header: &Header,
        event: &[u8],
        start: u64,
        is_verified: bool,
    ) -> Result<()> {
        if header.kind == kind::FORMAT_DESCRIPTION {
            return self.describe(header, event);
        }
        let description = self.description.context(NO_DESCRIPTION)?;
        let body = if is_verified {
            description.body(event)?
        } else {
            description.verified_body(event)?
        };
        match header.kind {
            kind::PREVIOUS_GTIDS => self.note_earlier(GtidSet::from_previous_gtids(body)?),
            kind::MARIADB_GTID_LIST => self.note_earlier(GtidSet::from_gtid_list(body)?),
            kind::TRANSACTION_PAYLOAD => self.follow_payload(header, body, start),
            _ if is_passed_over(header)? => Ok(()),
            _ => self.follow(header, body, start),
        }
    }

    fn describe(&mut self, header: &Header, event: &[u8]) -> Result<()> {
        let is_first = self.description.replace(Description::read(event)?).is_none();
        ensure!(is_first, "the file has a second format description, as only a relay log does");
        self.report_early_start(header.time)?;
        let birth = (header.server_id, header.time);
        ensure!(
            *self.pointer.birth.get_or_insert(birth) == birth,
            "this is not the file that the pointer was saved in: the server has changed, or its \
             logs were reset. To start afresh, remove the source's state"
        );
        self.advance()
    }

    fn note_earlier(&mut self, earlier: GtidSet) -> Result<()> {
        self.check_start_after(&earlier)?;
        self.pointer.gtids.get_or_insert_default().merge(&earlier);
        if self.phase == Phase::Between { self.advance() } else { Ok(()) }
    }

    /// Moves the pointer past the last event, which is not inside a transaction.
    fn advance(&mut self) -> Result<()> {
        // A server that resumes by GTID begins at the head of the file.
        self.pointer.position = self.pointer.position.max(self.position);
        self.unsaved.append(self.schemas.take_changes());
        if self.has_reached_start() { self.anchor() } else { Ok(()) }
    }

    /// Begins a stream, unless there is one. Nothing is saved before that, so that a start which
    /// was never reached can still be corrected.
    fn anchor(&mut self) -> Result<()> {
        if self.stream.is_some() {
            return Ok(());
        }
        self.stream = Some(new_stream());
        let checkpoint = self.checkpoint();
        (self.out)(Step::Anchor(checkpoint))
    }

    fn checkpoint(&mut self) -> Box<Checkpoint> {
        let mut pointer = self.pointer.clone();
        if self.transaction.changes > self.transaction.sent_before {
            pointer.sent = self.transaction.changes;
            pointer.sent_of = self.writer.commit().gtid.as_ref().map(ToString::to_string);
        }
        let (schemas, prepared) = (std::mem::take(&mut self.unsaved), self.prepared.clone());
        Box::new(Checkpoint { pointer, stream: self.stream, schemas, prepared })
    }

    fn flush(&mut self) -> Result<()> {
        let batch = self.writer.finish(self.stream.unwrap_or(self.snapshot.stream));
        let after = self.stream.is_some().then(|| self.checkpoint());
        (self.out)(Step::Changes { batch, after, millis: self.writer.commit().millis })
    }

    fn report(&mut self, problem: impl std::fmt::Display) -> Result<()> {
        let commit = self.writer.commit();
        (self.out)(Step::Problem(format!("{}:{}: {problem}", commit.file, commit.position)))
    }

    fn is_mariadb(&self) -> bool {
        self.description.is_some_and(|description| description.is_mariadb)
    }
}

/// Whether an event is known to change nothing. One that is not known at all is an error.
fn is_passed_over(header: &Header) -> Result<bool> {
    use kind::*;
    Ok(match header.kind {
        TABLE_MAP | XID | QUERY | GTID | ANONYMOUS_GTID | TAGGED_GTID | MARIADB_GTID => false,
        XA_PREPARE
        | TRANSACTION_PAYLOAD
        | MARIADB_COMPRESSED_QUERY
        | EXECUTE_LOAD_QUERY
        | INCIDENT => false,
        other if crate::binlog::events::Rows::operation_of(other).is_some() => false,
        other if is_aside(other) || header.flags & IGNORABLE != 0 => true,
        other => bail!("events of type {other} are not known, and this one may hold rows"),
    })
}
