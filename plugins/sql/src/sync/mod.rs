//! The job that applies the change events of `mysql_binlog` to copies of their tables.
//!
//! A copy must never differ from its source unnoticed. So an event that cannot be applied is no
//! dead letter: all before it is committed, and the sink goes no further until it can be applied
//! or is named in `skip`.

mod apply;
mod change;
mod clause;
mod ddl;
mod once;
mod rewrite;
mod worker;

use std::collections::BTreeMap;

use anyhow::{bail, ensure};
use flumen_engine::config::{Check, Invalid};
use flumen_engine::{Context, Event, Result, async_trait};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::database::{Database, Name};
use crate::writer::{Job, Worker};

/// Values go in as the source holds them: a 0 is no request for a number, and any date is kept.
const MYSQL_SETTINGS: &str =
    "SET sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES'";

#[derive(Clone, Default, Deserialize, JsonSchema)]
pub struct Copies {
    /// The database whose change events, from a `mysql_binlog` source, are applied to the tables of
    /// the same names. It takes the place of `tables`.
    pub database: Option<String>,
    /// For a table of the source, its copy's name, as `name` or `schema.name`.
    #[serde(default)]
    rename: BTreeMap<String, String>,
    /// The positions of statements to pass over, and of rows to pass over if they cannot be applied.
    #[serde(default)]
    skip: Vec<String>,
}

impl Copies {
    pub fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Job>, Invalid> {
        if check.has("tables") {
            return Err(check.error("tables", "it cannot go with `sync`; use a sink for each"));
        }
        if self.database.is_none() {
            return Err(check.error("sync.database", "it is needed: the source's database to copy"));
        }
        let mut sources = BTreeMap::new();
        for (source, copy) in &self.rename {
            let key = format!("sync.rename.{source}");
            if source.starts_with(&format!("{}.", self.database())) {
                return Err(check.error(&key, "name the table without its database"));
            }
            if let Some(other) =
                sources.insert(copy, source).filter(|other| !other.eq_ignore_ascii_case(source))
            {
                return Err(check.error(&key, format_args!("`{other}` has the same copy")));
            }
        }
        Ok(Box::new(self))
    }

    fn database(&self) -> &str {
        self.database.as_deref().unwrap_or_default()
    }

    /// The name of a table's copy.
    fn of(&self, database: &str, table: &str) -> Result<Name> {
        ensure!(database == self.database(), "{database}.{table} is not in `sync.database`");
        if let Some(copy) = self.rename.get(table) {
            return Ok(Name::parse(copy));
        }
        if let Some(known) = self.rename.keys().find(|known| known.eq_ignore_ascii_case(table)) {
            bail!("`sync.rename` has `{known}`, so it must name `{table}` too");
        }
        let is_taken = self.rename.values().any(|copy| copy == table);
        ensure!(
            !is_taken,
            "{table} is the copy of another table, so `sync.rename` must name this one too"
        );
        Ok(Name { schema: String::new(), table: table.to_owned() })
    }
}

#[async_trait]
impl Job for Copies {
    fn tables(&self, event: Event<'_>) -> Vec<Name> {
        let head = change::Head::read(event).ok();
        Vec::from_iter(head.and_then(|head| self.of(&head.database, &head.table).ok()))
    }

    async fn start(&self, database: &mut Database, context: &Context) -> Result<Box<dyn Worker>> {
        if database.syntax.is_mysql {
            database.run(MYSQL_SETTINGS).await?;
        }
        Ok(Box::new(worker::Copier::new(self.clone(), context.clone())))
    }
}

/// The entry among the marks which says that a table is this sink's to empty or drop.
fn deed(name: &Name) -> String {
    format!("table/{name}")
}
