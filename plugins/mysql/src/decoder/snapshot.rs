//! Definitions and rows that come from a server's tables, and not from its log.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use flumen_engine::new_stream;

use super::{Decoder, Step};
use crate::binlog::Reader;
use crate::binlog::events::Phase;
use crate::format::{Commit, Number, Plan, Statement};
use crate::schema::Name;

/// A snapshot is a stream of its own, which is never read again.
#[derive(Debug, Default)]
pub struct Snapshot {
    pub stream: u64,
    changes: u64,
    /// Of the tables whose rows may be yet to come.
    definitions: HashMap<Name, String>,
    plan: Option<Arc<Plan>>,
}

impl Snapshot {
    fn next_number(&mut self) -> Number {
        if self.changes == 0 {
            self.stream = new_stream();
        }
        self.changes += 1;
        Number { in_stream: self.changes, in_transaction: 0 }
    }
}

impl Decoder {
    pub(super) fn define(&mut self, database: &str, statement: String) -> Result<()> {
        self.plans.clear();
        match self.schemas.define(database, &statement) {
            Ok(name) => self.snapshot.definitions.extend(name.map(|name| (name, statement))),
            Err(error) => {
                let head = statement.lines().next().unwrap_or_default().trim_end_matches(" (");
                (self.out)(Step::Problem(format!(
                    "{head} in {database} is not understood: {error:#}"
                )))?;
            }
        }
        if self.phase == Phase::Between {
            self.unsaved.append(self.schemas.take_changes());
        }
        Ok(())
    }

    pub(super) fn take_snapshot(
        &mut self,
        name: Name,
        rows: &[u8],
        at: (String, u64),
        time: u32,
    ) -> Result<()> {
        let (file, position, millis) = (at.0.into(), at.1, i64::from(time) * 1000);
        *self.writer.commit_mut() =
            Commit { file, position, millis, is_snapshot: true, ..Commit::default() };
        let (database, table) = (name.0.as_str(), name.1.as_str());
        let failed = || format!("the snapshot of {database}.{table}");
        let plan = match self.snapshot.plan.take().filter(|plan| plan.name == name) {
            Some(plan) => plan,
            None => {
                let known = self.schemas.get(&name).context("its definition is not known");
                Arc::new(Plan::selected(name.clone(), known.with_context(failed)?))
            }
        };
        if let Some(sql) =
            self.snapshot.definitions.remove(&name).filter(|_| self.options.includes_ddl)
        {
            let statement = Statement {
                database,
                table: Some(table),
                default_database: database,
                sql: &sql,
                verb: "CREATE",
            };
            self.writer.statement(&statement, self.snapshot.next_number());
        }
        let mut rest = Reader(rows);
        while !rest.is_empty() {
            let row = self.cells.selected(&plan, rows, &mut rest).with_context(failed)?;
            self.writer.row(&plan, row, self.snapshot.next_number()).with_context(failed)?;
            if self.writer.is_full() {
                self.flush()?;
            }
        }
        self.snapshot.plan = Some(plan);
        self.flush()
    }
}
