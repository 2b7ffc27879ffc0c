//! A transaction from its first event to its outcome.
//!
//! Its rows are held until it ends. A large one is let go as it comes only if nothing can undo it:
//! no savepoint, no XA, and no server that logs a rollback.

use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use zstd::zstd_safe::{DCtx, ResetDirective};

use super::spool::{MEMORY, Spool};
use super::{Decoder, Prepared, is_passed_over};
use crate::binlog::events::{Announcement, Phase, Query, payload};
use crate::binlog::frame::{HEADER, Header, kind};
use crate::format::Commit;
use crate::schema::{Sql, Statement};

/// Past this many, the plans of tables that may be long gone are dropped.
const MOST_PLANS: usize = 4096;

#[derive(Debug, Default)]
pub struct Transaction {
    /// Whether it is before the start.
    pub is_muted: bool,
    /// How many changes it has had so far, and how many of them an earlier run has sent.
    pub changes: u64,
    pub sent_before: u64,
    is_xa: bool,
    xid: String,
    /// Each with how much was held at the time.
    savepoints: Vec<(String, u64)>,
    held: Spool,
}

impl Decoder {
    /// Takes an event of a transaction, which begins at `start`.
    pub(super) fn follow(&mut self, header: &Header, body: &[u8], start: u64) -> Result<()> {
        use kind::*;
        let is_announcement =
            matches!(header.kind, GTID | ANONYMOUS_GTID | TAGGED_GTID | MARIADB_GTID);
        if is_announcement && self.phase != Phase::Between {
            self.abandon()?;
        }
        if is_announcement {
            self.begin(header, Announcement::read(header.kind, header.server_id, body)?, start)?;
        } else if self.phase == Phase::Between {
            self.begin(header, Announcement::default(), start)?;
        }
        self.phase = self.phase.after(header.kind, body)?;
        if !is_announcement {
            self.part(header.kind, body)?;
        }
        if self.phase == Phase::Between { self.end() } else { Ok(()) }
    }

    /// Takes the events in a compressed transaction one at a time.
    pub(super) fn follow_payload(
        &mut self,
        header: &Header,
        mut body: impl BufRead,
        start: u64,
    ) -> Result<()> {
        if self.phase == Phase::Between {
            self.begin(header, Announcement::default(), start)?;
        }
        let (head, is_compressed) = payload(body.fill_buf()?)?;
        body.consume(head);
        if is_compressed {
            let mut context = self.zstd.take().unwrap_or_else(DCtx::create);
            _ = context.reset(ResetDirective::SessionOnly);
            self.parts(BufReader::new(zstd::Decoder::with_context(body, &mut context)))?;
            self.zstd = Some(context);
        } else {
            self.parts(body)?;
        }
        self.end()
    }

    fn begin(&mut self, header: &Header, announcement: Announcement, position: u64) -> Result<()> {
        let commit = self.writer.commit_mut();
        *commit = Commit {
            file: commit.file.clone(),
            position,
            millis: announcement.millis.unwrap_or(i64::from(header.time) * 1000),
            server_id: header.server_id,
            gtid: announcement.gtid,
            is_snapshot: false,
        };
        let is_resumed = self.pointer.sent > 0
            && self.pointer.sent_of == commit.gtid.as_ref().map(ToString::to_string);
        self.transaction.sent_before = if is_resumed { self.pointer.sent } else { 0 };
        self.transaction.is_xa = announcement.is_xa;
        self.transaction.is_muted = self.is_before_start()?;
        if self.transaction.is_muted { Ok(()) } else { self.anchor() }
    }

    fn end(&mut self) -> Result<()> {
        self.release()?;
        if self.transaction.is_muted {
            self.check_start_is_outside()?;
        }
        if let Some((set, gtid)) =
            self.pointer.gtids.as_mut().zip(self.writer.commit().gtid.as_ref())
            && !(self.transaction.is_muted && set.contains(gtid))
        {
            set.add(gtid);
        }
        (self.pointer.sent, self.pointer.sent_of) = (0, None);
        self.forget_transaction();
        if self.plans.len() > MOST_PLANS {
            self.plans.clear();
        }
        self.advance()
    }

    /// Gives up a transaction that has no end, as a server that died may leave one.
    pub(super) fn abandon(&mut self) -> Result<()> {
        if self.transaction.changes > 0 {
            self.report("the transaction was never committed, but some of its rows are sent")?;
        }
        self.forget_transaction();
        Ok(())
    }

    fn forget_transaction(&mut self) {
        self.pointer.changes += self.transaction.changes;
        let mut held = std::mem::take(&mut self.transaction.held);
        held.truncate(0);
        (self.transaction, self.phase) =
            (Transaction { held, ..Transaction::default() }, Phase::Between);
    }

    fn part(&mut self, event_kind: u8, body: &[u8]) -> Result<()> {
        match event_kind {
            kind::XID => Ok(()),
            kind::QUERY | kind::MARIADB_COMPRESSED_QUERY | kind::EXECUTE_LOAD_QUERY => {
                self.query(&Query::read(event_kind, body)?)
            }
            kind::XA_PREPARE if body.first() == Some(&1) => Ok(()),
            kind::XA_PREPARE => {
                let events = std::mem::take(&mut self.transaction.held);
                let prepared = Arc::new(Prepared { id: flumen_engine::new_stream(), events });
                Arc::make_mut(&mut self.prepared).insert(self.transaction.xid.clone(), prepared);
                Ok(())
            }
            kind::INCIDENT if self.transaction.is_muted => Ok(()),
            kind::INCIDENT => bail!(
                "the server says that changes are missing from its log here: {}",
                String::from_utf8_lossy(body.get(3..).unwrap_or_default())
            ),
            _ => self.hold(event_kind, body),
        }
    }

    fn hold(&mut self, event_kind: u8, body: &[u8]) -> Result<()> {
        let Transaction { is_muted, is_xa, savepoints, held, .. } = &mut self.transaction;
        if *is_muted && !*is_xa {
            return Ok(());
        }
        let may_be_undone = *is_xa
            || !savepoints.is_empty()
            || self.description.is_some_and(|it| it.logs_rollbacks);
        if may_be_undone || held.len() + (body.len() as u64) < MEMORY / 2 {
            return held.push(event_kind, body, &self.options.scratch_folder);
        }
        self.release()?;
        self.change(event_kind, body)
    }

    fn release(&mut self) -> Result<()> {
        let mut held = std::mem::take(&mut self.transaction.held);
        self.replay(&held)?;
        held.truncate(0);
        self.transaction.held = held;
        Ok(())
    }

    fn replay(&mut self, events: &Spool) -> Result<()> {
        if self.transaction.is_muted {
            Ok(())
        } else {
            events.each(|kind, body| self.change(kind, body))
        }
    }

    fn query(&mut self, query: &Query<'_>) -> Result<()> {
        match &*query.statement {
            b"BEGIN" | b"COMMIT" => return Ok(()),
            b"ROLLBACK" => {
                if self.transaction.changes > 0 {
                    self.report("the transaction was rolled back, but some of its rows are sent")?;
                }
                self.transaction.held.truncate(0);
                return Ok(());
            }
            _ if query.is_void => return Ok(()),
            _ => {}
        }
        let text = query.text();
        if let Some((verb, xid)) = text.strip_prefix("XA ").and_then(|rest| rest.split_once(' ')) {
            return self.xa(verb, xid);
        }
        let sql = Sql::new(&text, &query.database, query.sql_mode);
        let Transaction { savepoints, held, .. } = &mut self.transaction;
        match sql.statement() {
            Statement::Savepoint(name) => savepoints.push((name.to_lowercase(), held.len())),
            Statement::RollbackTo(name) => {
                // One that was set before the transaction had logged anything is not in the log.
                let name = name.to_lowercase();
                let index = savepoints.iter().rposition(|(own, _)| *own == name);
                held.truncate(index.map_or(0, |index| savepoints[index].1));
                savepoints.truncate(index.map_or(0, |index| index + 1));
            }
            Statement::Dml(table) => self.uncaptured(query, &text, table)?,
            Statement::Ddl(ddl) => self.ddl(query, &text, &sql, &ddl)?,
            Statement::Other => {}
        }
        Ok(())
    }

    /// Servers write these statements themselves, with an id always in one spelling.
    fn xa(&mut self, verb: &str, xid: &str) -> Result<()> {
        if let "START" | "END" = verb {
            (self.transaction.is_xa, self.transaction.xid) = (true, xid.to_owned());
            return Ok(());
        }
        match self.prepared.get(xid).cloned() {
            Some(prepared) if verb == "COMMIT" => self.replay(&prepared.events)?,
            None if verb == "COMMIT" && !self.transaction.is_muted => self.report(format_args!(
                "XA transaction {xid} was prepared before the log that was read, so its rows are missing"
            ))?,
            _ => {}
        }
        Arc::make_mut(&mut self.prepared).remove(xid);
        Ok(())
    }

    fn parts(&mut self, mut events: impl BufRead) -> Result<()> {
        const DAMAGED: &str = "the compressed transaction is damaged";
        let (mut head, mut body) = ([0; HEADER], Vec::new());
        while !events.fill_buf().context(DAMAGED)?.is_empty() {
            events.read_exact(&mut head).context(DAMAGED)?;
            let header = Header::read(&head)?.context(DAMAGED)?;
            let length = header.length - HEADER;
            body.clear();
            let read = events.by_ref().take(length as u64).read_to_end(&mut body);
            ensure!(read.context(DAMAGED)? == length, DAMAGED);
            if !is_passed_over(&header)? {
                self.part(header.kind, &body)?;
            }
        }
        Ok(())
    }
}
