//! What a statement of the source means for the copies.

use std::collections::HashSet;

use anyhow::{Context as _, bail, ensure};
use flumen_engine::Result;
use flumen_mysql::ddl::{Ddl, Lexer, Sql, Statement, Token, Tokens};

use super::change::Head;
use super::rewrite::rewrite;
use super::{Copies, clause, deed, once};
use crate::database::Name;
use crate::session::Session;

const ONLY_MYSQL: &str = "only MySQL and MariaDB can run it";

/// How the clauses of `ALTER TABLE` begin that leave all rows and columns as they are.
#[rustfmt::skip]
const HARMLESS: [&str; 18] = [
    "ADD INDEX", "ADD KEY", "ADD UNIQUE", "ADD FULLTEXT", "ADD SPATIAL", "DROP INDEX", "DROP KEY", "RENAME INDEX",
    "RENAME KEY", "ALTER INDEX", "DISABLE KEYS", "ENABLE KEYS", "ALGORITHM", "LOCK", "ENGINE", "FORCE", "COMMENT",
    "AUTO_INCREMENT",
];

/// One statement, on its way to the copies.
struct Step<'a> {
    session: &'a mut Session,
    copies: &'a Copies,
    head: &'a Head<'a>,
    /// The database of names that have none.
    database: &'a str,
    /// The copies of the tables that it names, a new name after the old.
    tables: Vec<Name>,
}

/// Applies a DDL event. The caller commits it with the marks.
pub async fn apply(session: &mut Session, copies: &Copies, head: &Head<'_>) -> Result<()> {
    let database =
        if head.default_database.is_empty() { &head.database } else { &head.default_database };
    let sql = Sql::new(&head.sql, database, 0);
    let Statement::Ddl(ddl) = sql.statement() else { bail!("it is of no known kind") };
    let named = sql.tables(&ddl);
    // A server may ignore the case of names. `Copies::of` then stops at the other spelling.
    let is_own = |database: &str| database.eq_ignore_ascii_case(copies.database());
    if !named.iter().any(|(database, _)| is_own(database)) {
        let drops_all = matches!(&ddl, Ddl::DropDatabase(name) if is_own(name));
        ensure!(!drops_all, "a whole database is never dropped");
        return Ok(());
    }
    let tables = named.iter().map(|(database, table)| copies.of(database, table));
    let mut step = Step { session, copies, head, database, tables: tables.collect::<Result<_>>()? };
    let is_mysql = step.session.database.syntax.is_mysql;
    match ddl {
        Ddl::CreateTable { .. } if ddl.copies_rows() => bail!("the log does not hold its rows"),
        Ddl::CreateTable { if_absent, definition, .. } => step.create(if_absent, definition).await,
        Ddl::AlterTable { clauses, .. } if is_mysql => {
            // It is absent if the statement has renamed it already.
            if let Some(table) = step.session.database.describe(&step.tables[0]).await? {
                clauses.list().try_for_each(|clause| clause::check(clause, &table))?;
            }
            step.run_as_logged().await
        }
        Ddl::AlterTable { clauses, .. } => {
            let is_harmless = |clause: Tokens<'_>| {
                clause.starts_with_any(&HARMLESS) || sql.new_name(clause).is_some()
            };
            // With IGNORE, a new unique key deletes rows.
            ensure!(clauses.list().all(is_harmless) && !step.begins_with("IGNORE"), ONLY_MYSQL);
            if step.tables.len() > 1 { step.rename().await } else { Ok(()) }
        }
        Ddl::RenameTables(_) => step.rename().await,
        Ddl::Truncate(_) => step.empty().await,
        Ddl::DropTables(_) => step.drop_tables().await,
        _ if is_mysql => step.run_as_logged().await,
        _ => Ok(()),
    }
}

impl Step<'_> {
    fn quoted(&self, name: &Name) -> String {
        name.quoted(self.session.database.syntax)
    }

    /// Whether `word` comes before the statement's `TABLE`.
    fn begins_with(&self, word: &str) -> bool {
        let is = |token: &Token<'_>, word| Tokens(std::slice::from_ref(token)).eat(word);
        Lexer::new(&self.head.sql, true)
            .take_while(|token| !is(token, "TABLE"))
            .any(|token| is(&token, word))
    }

    fn owns(&self, name: &Name) -> bool {
        self.session.entries.contains_key(&deed(name))
    }

    /// Runs `script`, so that it takes effect once even if the agent is killed.
    async fn run(&mut self, script: &str, can_repeat: bool) -> Result<()> {
        if self.session.database.syntax.is_mysql {
            return once::run(self.session, &self.head.position, script, &self.tables, can_repeat)
                .await;
        }
        self.session.begin().await?;
        self.session.database.run_at_length(script).await
    }

    async fn run_as_logged(&mut self) -> Result<()> {
        let syntax = self.session.database.syntax;
        ensure!(syntax.is_mysql, ONLY_MYSQL);
        let copy_of =
            |database: &str, table: &str| Ok(self.copies.of(database, table)?.quoted(syntax));
        let script = rewrite(&self.head.sql, self.database, self.copies.database(), copy_of)?;
        self.run(&script, true).await?;
        self.claim(self.tables.len() - 1);
        Ok(())
    }

    fn claim(&mut self, index: usize) {
        self.session.notes.set(deed(&self.tables[index]), &true);
    }

    /// The source's table is new, or its snapshot begins, so the copy starts with no rows.
    async fn create(&mut self, if_absent: bool, definition: Tokens<'_>) -> Result<()> {
        let name = self.tables[0].clone();
        let Some(table) = self.session.database.describe(&name).await? else {
            ensure!(self.session.database.syntax.is_mysql, "create the table {name} by hand");
            return self.run_as_logged().await;
        };
        let cascades = clause::mentions(definition, &["CASCADE", "SET NULL"]);
        ensure!(
            table.cascades || !cascades,
            "the log does not hold what a foreign key cascades to, so {name} needs the same key"
        );
        if if_absent {
            return Ok(());
        }
        if !self.owns(&name) {
            let some_row = format!("SELECT 'row' FROM {} LIMIT 1", table.quoted);
            let is_empty = self.session.database.query(&some_row, &[]).await?.is_empty();
            ensure!(is_empty, "{name} has rows that this sink did not write; empty it");
            self.claim(0);
        }
        if self.begins_with("REPLACE") { self.run_as_logged().await } else { self.empty().await }
    }

    async fn empty(&mut self) -> Result<()> {
        let table = self.session.database.table(&self.tables[0]).await?;
        let (syntax, name) = (self.session.database.syntax, &table.quoted);
        let script = match table.is_linked && !syntax.is_mysql {
            true => {
                format!("{}; DELETE FROM {name}; {}", syntax.links_off_if_allowed, syntax.links_on)
            }
            false => format!("TRUNCATE TABLE {name}"),
        };
        self.run(&script, true).await
    }

    async fn drop_tables(&mut self) -> Result<()> {
        // The statement may also name tables that the source leaves out.
        let captured = self.copies.of(&self.head.database, &self.head.table)?;
        for name in &self.tables {
            let is_foreign = *name != captured && !self.owns(name);
            let is_there = self.session.database.describe(name).await?.is_some();
            ensure!(!(is_foreign && is_there), "this sink has never written to {name}");
        }
        let names: Vec<_> = self.tables.iter().map(|name| self.quoted(name)).collect();
        self.run(&format!("DROP TABLE IF EXISTS {}", names.join(", ")), true).await?;
        self.tables.iter().for_each(|name| self.session.notes.remove(deed(name)));
        Ok(())
    }

    async fn rename(&mut self) -> Result<()> {
        let syntax = self.session.database.syntax;
        let (mut parts, mut moved) = (Vec::new(), HashSet::new());
        // A copy keeps its name where `rename` gives the old and the new name the same one.
        for [old, new] in self.tables.as_chunks().0.iter().filter(|[old, new]| old != new) {
            parts.push(match syntax.is_mysql {
                true => format!("{} TO {}", self.quoted(old), self.quoted(new)),
                false => {
                    (old.schema == new.schema)
                        .then_some(())
                        .context("the copies are in different schemas")?;
                    format!(
                        "ALTER TABLE {} RENAME TO {}",
                        self.quoted(old),
                        syntax.quoted(&new.table)
                    )
                }
            });
            for name in [old, new].map(Name::to_string) {
                _ = moved.remove(&name) || moved.insert(name);
            }
        }
        if !parts.is_empty() {
            let script = match syntax.is_mysql {
                true => format!("RENAME TABLE {}", parts.join(", ")),
                false => parts.join("; "),
            };
            // Tables that trade names may look the same afterwards.
            self.run(&script, !moved.is_empty()).await?;
        }
        for [old, new] in self.tables.as_chunks().0 {
            self.session.notes.remove(deed(old));
            self.session.notes.set(deed(new), &true);
        }
        Ok(())
    }
}
