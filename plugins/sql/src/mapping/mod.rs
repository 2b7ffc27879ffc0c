//! The job that makes a row of each event, for each of some tables.

mod amount;
mod fold;
mod source;
mod worker;

use std::collections::BTreeMap;

use anyhow::ensure;
use flumen_engine::config::{Check, Invalid, Text};
use flumen_engine::{Context, Event, Result, async_trait};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::database::{Database, Name, Shape};
use crate::writer::{Job, Worker};
use source::Source;
use worker::{Mapper, Target};

#[derive(Default, Deserialize, JsonSchema)]
pub struct TableSettings {
    /// The table, as `name` or `schema.name`. Without it, the `<table>` in the key.
    name: Option<String>,
    /// For each column, its value: `json:<path>`, `header:<name>`, `text:<template>`, `body`, `time`
    /// or a number.
    #[serde(default)]
    columns: BTreeMap<String, Text>,
    /// The columns of a unique key. With it, an event changes the row that has its key.
    #[serde(default)]
    key: Vec<String>,
    /// For each column that counts, what an event adds: a number, `json:<path>` or `header:<name>`.
    #[serde(default)]
    increment: BTreeMap<String, Text>,
}

pub struct Mapping {
    tables: Vec<MappedTable>,
    /// The JSON fields that any column takes.
    paths: Vec<String>,
}

struct MappedTable {
    name: Name,
    /// In the order of a [`Shape`].
    columns: Vec<String>,
    sources: Vec<Source>,
    key: usize,
    sums: usize,
}

impl Mapping {
    pub fn build(check: &mut Check<'_>) -> Result<Box<dyn Job>, Invalid> {
        let (mut tables, mut paths) = (Vec::new(), Vec::new());
        for label in check.names("tables")? {
            let check = &mut check.section(&format!("tables.{label}"));
            tables.push(
                check
                    .settings::<TableSettings>()
                    .and_then(|table| table.build(&label, &mut paths, check)),
            );
        }
        if tables.is_empty() {
            return Err(
                check.error("tables", "list the tables, as in `tables = views`, and set `tables.<table>.columns.<column>`")
            );
        }
        Ok(Box::new(Self { tables: tables.into_iter().collect::<Result<_, _>>()?, paths }))
    }
}

impl TableSettings {
    fn build(
        mut self,
        label: &str,
        paths: &mut Vec<String>,
        check: &mut Check<'_>,
    ) -> Result<MappedTable, Invalid> {
        let (key, sums) = (self.key.len(), self.increment.len());
        if sums > 0 && key == 0 {
            return Err(check.error("key", "it is needed, to say which row `increment` adds to"));
        }
        if let Some(both) = self.increment.keys().find(|name| self.columns.contains_key(*name)) {
            return Err(check.error(&format!("increment.{both}"), "it is also in `columns`"));
        }
        let mut listed = Vec::new();
        for name in &self.key {
            let found = self.columns.remove_entry(name);
            let problem = format!("`{name}` must be among the table's `columns`, and named once");
            listed.push(("columns", found.ok_or_else(|| check.error("key", problem))?));
        }
        listed.extend(self.columns.into_iter().map(|column| ("columns", column)));
        listed.extend(self.increment.into_iter().map(|column| ("increment", column)));
        if listed.is_empty() {
            return Err(
                check.error("columns", "map at least one column, as in `columns.line = body`")
            );
        }
        let sources = listed.iter().map(|(group, (name, text))| {
            Source::parse(&text.0, *group == "increment", paths)
                .map_err(|problem| check.error(&format!("{group}.{name}"), problem))
        });
        let sources = sources.collect::<Vec<_>>().into_iter().collect::<Result<_, _>>()?;
        let columns = listed.into_iter().map(|(_, (name, _))| name).collect();
        Ok(MappedTable {
            name: Name::parse(self.name.as_deref().unwrap_or(label)),
            columns,
            sources,
            key,
            sums,
        })
    }
}

#[async_trait]
impl Job for Mapping {
    fn tables(&self, _: Event<'_>) -> Vec<Name> {
        self.tables.iter().map(|table| table.name.clone()).collect()
    }

    async fn start(&self, database: &mut Database, _: &Context) -> Result<Box<dyn Worker>> {
        let mut targets = Vec::new();
        for MappedTable { name, columns: names, sources, key, sums } in &self.tables {
            let table = database.table(name).await?;
            let columns =
                names.iter().map(|name| table.column(name)).collect::<Result<Vec<_>>>()?;
            if *key > 0 {
                table.key(&names[..*key])?;
            }
            // The database would refuse every event for it.
            for (index, column) in table.columns.iter().enumerate() {
                ensure!(
                    !column.is_required || columns.contains(&index),
                    "the column {name}.{} has no default, so it must be among `columns`",
                    column.name
                );
            }
            let shape = Shape { sums: *sums, ..Shape::new(table, columns, *key) };
            targets.push(Target { shape, sources: sources.clone() });
        }
        Ok(Box::new(Mapper { targets, paths: self.paths.clone() }))
    }
}
