//! Changes as events.

mod canal;
mod debezium;
mod native;
mod plan;
mod row;
mod text;

use std::sync::Arc;

use anyhow::Result;
use flumen_engine::time::Clock;
use flumen_engine::{Batch, BatchBuilder, NewEvent};

use crate::binlog::events::Operation;
use crate::binlog::value::Scratch;
use crate::gtid::Gtid;
pub use plan::Plan;
use row::Side;
pub use row::{Cells, Row};

const BATCH_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Json,
    Canal,
    Debezium,
}

/// What the changes of a transaction have in common.
#[derive(Clone, Debug, Default)]
pub struct Commit {
    pub file: Arc<str>,
    /// Where the transaction begins.
    pub position: u64,
    pub millis: i64,
    pub server_id: u32,
    pub gtid: Option<Gtid>,
    pub is_snapshot: bool,
}

/// A DDL statement.
#[derive(Debug)]
pub struct Statement<'a> {
    pub database: &'a str,
    pub table: Option<&'a str>,
    pub default_database: &'a str,
    pub sql: &'a str,
    /// canal's name for its kind.
    pub verb: &'static str,
}

/// Which change an event is.
#[derive(Clone, Copy, Debug)]
pub struct Number {
    /// Among all of its stream, from 1, with gaps.
    pub in_stream: u64,
    /// From 0.
    pub in_transaction: u64,
}

/// Fills batches. A change takes two offsets, since it can be two events.
pub struct Writer {
    format: Format,
    /// The name that Debezium's `source` has.
    source: String,
    clock: Clock,
    batch: BatchBuilder,
    /// The number of the change before the batch.
    base: u64,
    commit: Commit,
    /// The commit in the format, or empty until a change needs it.
    stamp: Vec<u8>,
    timestamp: String,
    now: i64,
    ignores_foreign_keys: bool,
    /// What the headers of the last event were made from.
    last: Option<(Arc<Plan>, Operation, i64)>,
    body: Vec<u8>,
    key: Vec<u8>,
    scratch: Scratch,
}

fn type_of(operation: Operation) -> &'static str {
    match operation {
        Operation::Insert => "insert",
        Operation::Update => "update",
        Operation::Delete => "delete",
    }
}

impl Writer {
    pub fn new(format: Format, source: String, clock: Clock) -> Self {
        Self {
            format,
            source,
            clock,
            batch: BatchBuilder::default(),
            base: 0,
            commit: Commit::default(),
            stamp: Vec::new(),
            timestamp: String::new(),
            now: 0,
            ignores_foreign_keys: false,
            last: None,
            body: Vec::new(),
            key: Vec::new(),
            scratch: Scratch::default(),
        }
    }

    pub fn commit(&self) -> &Commit {
        &self.commit
    }

    pub fn commit_mut(&mut self) -> &mut Commit {
        self.stamp.clear();
        &mut self.commit
    }

    /// Says whether the session of the next rows had turned off foreign keys.
    pub fn set_ignores_foreign_keys(&mut self, ignores: bool) {
        if std::mem::replace(&mut self.ignores_foreign_keys, ignores) != ignores {
            self.last = None;
        }
    }

    pub fn is_full(&self) -> bool {
        self.batch.weight() >= BATCH_BYTES
    }

    /// The events so far, as a part of `stream`.
    pub fn finish(&mut self, stream: u64) -> Batch {
        let mut batch = self.batch.finish();
        batch.set_origin(stream, 2 * self.base);
        self.last = None;
        if self.body.capacity() > BATCH_BYTES {
            (self.body, self.scratch) = Default::default();
        }
        batch
    }

    /// Gets ready for a change, and gives its offset in the batch.
    #[inline]
    fn prepare(&mut self, number: Number) -> u32 {
        if self.batch.is_empty() {
            self.batch = BatchBuilder::with_capacity(BATCH_BYTES);
            (self.base, self.now) = (number.in_stream - 1, self.clock.now());
        }
        if self.stamp.is_empty() {
            self.timestamp.clear();
            self.timestamp.push_str(itoa::Buffer::new().format(self.commit.millis));
            match self.format {
                Format::Json => native::stamp(&self.commit, &mut self.stamp),
                Format::Canal => canal::stamp(&self.commit, self.now, &mut self.stamp),
                Format::Debezium => debezium::stamp(&self.commit, &self.source, &mut self.stamp),
            }
        }
        2 * (number.in_stream - self.base) as u32
    }

    /// `plan` is the row's.
    pub fn row(&mut self, plan: &Arc<Plan>, row: Row<'_>, number: Number) -> Result<()> {
        let offset = self.prepare(number);
        let moves = self.format == Format::Debezium
            && row.operation == Operation::Update
            && plan.key.iter().any(|index| row.has_changed(*index));
        if !moves {
            self.push_row(plan, &row, number)?.offset(offset);
            return Ok(());
        }
        let halves = [
            (Operation::Delete, "__debezium.newkey", Side::New, offset - 1),
            (Operation::Insert, "__debezium.oldkey", Side::Old, offset),
        ];
        for (operation, header, side, offset) in halves {
            let (mut half, mut other_key) = (row, Vec::new());
            half.operation = operation;
            debezium::key(&row, side, &mut self.scratch, &mut other_key)?;
            self.push_row(plan, &half, number)?
                .header(header, str::from_utf8(&other_key)?)
                .offset(offset);
            self.last = None;
        }
        Ok(())
    }

    fn push_row(
        &mut self,
        plan: &Arc<Plan>,
        row: &Row<'_>,
        number: Number,
    ) -> Result<NewEvent<'_>> {
        let Self { body, key, scratch, stamp, .. } = self;
        body.clear();
        key.clear();
        match self.format {
            Format::Json => native::row(row, stamp, scratch, body)?,
            Format::Canal => canal::row(row, number.in_stream % (1 << 39), stamp, scratch, body)?,
            Format::Debezium => {
                let (index, is_snapshot) = (number.in_transaction, self.commit.is_snapshot);
                debezium::Envelope { stamp, index, now: self.now, is_snapshot }
                    .row(row, scratch, body)?;
            }
        }
        if self.format == Format::Debezium {
            debezium::key(row, row.main_side(), scratch, key)?;
        } else {
            row.each(row.main_side(), plan.key.iter().copied(), scratch, |_, value| {
                text::key_part(value, plan.key.len() == 1, key);
                key.push(b',');
            })?;
            key.pop();
        }
        let (key, write) =
            (str::from_utf8(key)?, |data: &mut Vec<u8>| data.extend_from_slice(body));
        let millis = self.commit.millis;
        let is_like_last = self.last.as_ref().is_some_and(|last| {
            Arc::ptr_eq(&last.0, plan) && (last.1, last.2) == (row.operation, millis)
        });
        let mut event = if is_like_last {
            self.batch.push_with_same_headers(write)
        } else {
            self.last = Some((plan.clone(), row.operation, millis));
            let headers =
                headers(&plan.name.0, Some(&plan.name.1), type_of(row.operation), &self.timestamp);
            let key_names = plan.key_names.as_deref().map(|names| ("keyColumns", names));
            let unchecked = self.ignores_foreign_keys.then_some(("foreignKeyChecks", "0"));
            self.batch.push_with_headers(headers.chain(key_names).chain(unchecked), write)
        };
        if !plan.key.is_empty() {
            event.header("key", key);
        }
        Ok(event)
    }

    pub fn statement(&mut self, statement: &Statement<'_>, number: Number) {
        let offset = self.prepare(number);
        let (stamp, now, is_snapshot) = (&self.stamp, self.now, self.commit.is_snapshot);
        let write = |out: &mut Vec<u8>| match self.format {
            Format::Json => native::statement(statement, stamp, out),
            Format::Canal => canal::statement(statement, number.in_stream % (1 << 39), stamp, out),
            Format::Debezium => {
                debezium::Envelope { stamp, index: 0, now, is_snapshot }.statement(statement, out);
            }
        };
        let headers = headers(statement.database, statement.table, "ddl", &self.timestamp);
        self.batch.push_with_headers(headers, write).offset(offset);
        self.last = None;
    }
}

fn headers<'a>(
    database: &'a str,
    table: Option<&'a str>,
    kind: &'a str,
    timestamp: &'a str,
) -> impl Iterator<Item = (&'a str, &'a str)> + Clone {
    let always = [("database", database), ("type", kind), ("timestamp", timestamp)];
    always.into_iter().chain(table.map(|table| ("table", table)))
}
