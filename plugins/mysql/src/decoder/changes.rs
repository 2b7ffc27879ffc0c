//! Rows and statements as changes.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use flumen_engine::Batch;

use super::{CHANGE_BITS, Decoder, Step};
use crate::binlog::Reader;
use crate::binlog::charset::name_of_collation;
use crate::binlog::events::{Operation, Query, Rows, inflate};
use crate::binlog::frame::kind;
use crate::binlog::table_map::{TableMap, table_of};
use crate::format::{Number, Plan, Statement};
use crate::schema::{Circumstances, Ddl, Name, Sql};

impl Decoder {
    /// Takes a table map or rows that are known to count.
    pub(super) fn change(&mut self, event_kind: u8, body: &[u8]) -> Result<()> {
        if event_kind == kind::TABLE_MAP {
            return self.map(body);
        }
        let rows = Rows::read(event_kind, body)?;
        // A server may end a statement with an event that has no table and no rows.
        if rows.columns == 0 {
            return Ok(());
        }
        let (_, plan) =
            self.plans.get(&rows.table_id).context("rows come without their table map")?;
        let Some(plan) = plan.clone() else { return Ok(()) };
        let result = if rows.is_compressed {
            let mut images = std::mem::take(&mut self.inflated);
            let result = inflate(rows.images, &mut images)
                .and_then(|()| self.rows(&plan, &Rows { images: &images, ..rows }));
            self.inflated = images;
            result
        } else {
            self.rows(&plan, &rows)
        };
        result.with_context(|| format!("a row of {}.{}", plan.name.0, plan.name.1))
    }

    fn map(&mut self, body: &[u8]) -> Result<()> {
        if self.plans.get(&Reader(body).uint(6)?).is_some_and(|(known, _)| known == body) {
            return Ok(());
        }
        let (id, database, table, rest) = table_of(body)?;
        let mut plan = None;
        if self.options.tables.captures(&database, &table) {
            let (name, is_mariadb) = ((database, table), self.is_mariadb());
            let shown = format!("{}.{}", name.0, name.1);
            let map = TableMap::read(rest, is_mariadb).with_context(|| format!("table {shown}"))?;
            let declared = self.schemas.get(&name);
            if !plan.insert(Arc::new(Plan::logged(name, map, declared, is_mariadb)?)).is_named {
                (self.out)(Step::Problem(format!(
                    "the columns of {shown} are numbered, since the log has neither its definition \
                     nor their names; set binlog_row_metadata=FULL on the server"
                )))?;
            }
        }
        self.plans.insert(id, (body.to_vec(), plan));
        Ok(())
    }

    fn rows(&mut self, plan: &Arc<Plan>, rows: &Rows<'_>) -> Result<()> {
        ensure!(
            rows.columns == plan.fields.len() as u64,
            "it does not have the columns of its table map"
        );
        self.writer.set_ignores_foreign_keys(rows.ignores_foreign_keys);
        let mut rest = Reader(rows.images);
        // A minimal image of a row that has only defaults takes no bytes.
        let mut is_blank =
            rows.operation == Operation::Insert && rows.present[0].iter().all(|bits| *bits == 0);
        while std::mem::take(&mut is_blank) || !rest.is_empty() {
            let (before, number) = (rest.0.len(), self.next_number());
            let row = self.cells.logged(plan, rows, &mut rest)?;
            ensure!(before == 0 || rest.0.len() < before, "it has no columns");
            if let Some(number) = number {
                self.writer.row(plan, row, number)?;
            }
            self.count()?;
        }
        Ok(())
    }

    /// The number of the next change, unless an earlier run has sent it.
    #[inline]
    fn next_number(&self) -> Option<Number> {
        let in_transaction = self.transaction.changes;
        let in_stream =
            (self.file_number << CHANGE_BITS) + self.pointer.changes + in_transaction + 1;
        (in_transaction >= self.transaction.sent_before)
            .then_some(Number { in_stream, in_transaction })
    }

    #[inline]
    fn count(&mut self) -> Result<()> {
        self.transaction.changes += 1;
        if self.writer.is_full() { self.flush() } else { Ok(()) }
    }

    pub(super) fn ddl(
        &mut self,
        query: &Query<'_>,
        text: &str,
        sql: &Sql<'_>,
        ddl: &Ddl<'_>,
    ) -> Result<()> {
        // MariaDB logs no `CREATE TABLE` that has nothing to do.
        let creates_database = query.is_committed_ddl;
        let circumstances = Circumstances {
            server_charset: name_of_collation(query.server_collation),
            creates_database,
            creates_table: creates_database || self.is_mariadb(),
        };
        let followed = self.schemas.apply(sql, ddl, circumstances);
        self.plans.clear();
        let tables = &self.options.tables;
        let captured = sql.tables(ddl).into_iter().find(|name| tables.captures(&name.0, &name.1));
        let (database, table) = match (&captured, ddl.database()) {
            (Some((database, table)), _) => (database.as_str(), Some(table.as_str())),
            (_, Some(database)) if tables.captures_some_of(database) => (database, None),
            _ => return Ok(()),
        };
        if self.transaction.is_muted {
            return Ok(());
        }
        if let (Err(error), Some(table)) = (followed, table) {
            self.report(format_args!(
                "the definition of {database}.{table} is no longer known: {error:#}"
            ))?;
        }
        if ddl.copies_rows() {
            self.uncaptured(query, text, captured.clone())?;
        }
        if let Some(number) = self.next_number().filter(|_| self.options.includes_ddl) {
            let verb = match ddl {
                Ddl::CreateTable { .. } => "CREATE",
                Ddl::AlterTable { .. } => "ALTER",
                Ddl::DropTables(_) => "ERASE",
                Ddl::RenameTables(_) => "RENAME",
                Ddl::Truncate(_) => "TRUNCATE",
                Ddl::CreateIndex { .. } => "CINDEX",
                Ddl::DropIndex { .. } => "DINDEX",
                _ => "QUERY",
            };
            // MySQL adds this for its replicas, and takes it from nobody else.
            let sql = text.strip_suffix(" START TRANSACTION").unwrap_or(text);
            let default_database = &query.database;
            self.writer
                .statement(&Statement { database, table, default_database, sql, verb }, number);
        }
        self.count()
    }

    /// `table` is the only one that the statement changes, if that is known.
    pub(super) fn uncaptured(
        &mut self,
        query: &Query<'_>,
        text: &str,
        table: Option<Name>,
    ) -> Result<()> {
        let is_unwanted = |name: &Name| !self.options.tables.captures(&name.0, &name.1);
        if self.transaction.is_muted || table.as_ref().is_some_and(is_unwanted) {
            return Ok(());
        }
        if self.next_number().is_some() {
            let commit = self.writer.commit();
            let position = format!("{}:{}", commit.file, commit.position);
            let subject =
                table.map_or("rows".to_owned(), |name| format!("rows of {}.{}", name.0, name.1));
            let problem = format!(
                "a statement changed {subject} that cannot be captured, since its session \
                 did not have binlog_format=ROW"
            );
            ensure!(!self.options.requires_rows, "{problem}; to go on, turn off `requireRows`");
            let problem = format!("{position}: {problem}");
            let mut statement = Batch::from_bodies([text]);
            statement.set_header("database", &query.database);
            statement.set_header("type", "statement");
            statement.set_header("position", &position);
            (self.out)(Step::Uncaptured { statement, problem })?;
        }
        self.count()
    }
}
