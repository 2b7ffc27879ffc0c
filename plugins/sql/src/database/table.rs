//! What the database's catalog says of a table.

use std::sync::Arc;

use anyhow::{Context as _, bail, ensure};
use flumen_engine::Result;

use super::{Database, Syntax};
use crate::value::Kind;

#[derive(Clone, Debug, PartialEq)]
pub struct Name {
    /// Empty for the connection's own.
    pub schema: String,
    pub table: String,
}

#[derive(Debug, PartialEq)]
pub struct Table {
    pub name: Name,
    pub quoted: String,
    /// From rows of a name, a type, and whether it is required and generated.
    pub columns: Vec<Column>,
    /// The columns of each unique key, the primary one first. From rows of an index and a column.
    pub keys: Vec<Vec<usize>>,
    /// Whether a foreign key leads to it or from it. This and the rest come from one row, after
    /// whether the table has transactions.
    pub is_linked: bool,
    /// Whether a foreign key of its own changes its rows.
    pub cascades: bool,
    /// Whether a bulk load does to it what `INSERT` would.
    pub is_loadable: bool,
}

#[derive(Debug, PartialEq)]
pub struct Column {
    pub name: String,
    pub quoted: String,
    /// Its type, in lower case.
    pub declared: String,
    pub kind: Kind,
    /// Whether it has no default and cannot be null.
    pub is_required: bool,
    pub is_generated: bool,
}

impl Name {
    /// Reads `table` or `schema.table`.
    pub fn parse(text: &str) -> Self {
        let (schema, table) = text.split_once('.').unwrap_or(("", text));
        Self { schema: schema.to_owned(), table: table.to_owned() }
    }

    pub fn quoted(&self, syntax: &Syntax) -> String {
        let table = syntax.quoted(&self.table);
        match self.schema.as_str() {
            "" => table,
            schema => format!("{}.{table}", syntax.quoted(schema)),
        }
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let dot = if self.schema.is_empty() { "" } else { "." };
        write!(out, "{}{dot}{}", self.schema, self.table)
    }
}

impl Table {
    /// The index of a column. Letter case counts only where two names differ in nothing else.
    pub fn column(&self, name: &str) -> Result<usize> {
        let names = || self.columns.iter().map(|column| &column.name);
        let found = names().position(|own| own == name);
        found
            .or_else(|| names().position(|own| own.to_lowercase() == name.to_lowercase()))
            .with_context(|| format!("the table {} has no column `{name}`", self.name))
    }

    /// The indexes of columns that together must be a unique key.
    pub fn key(&self, names: &[String]) -> Result<Vec<usize>> {
        let columns = names.iter().map(|name| self.column(name)).collect::<Result<Vec<_>>>()?;
        let is_same = |key: &Vec<usize>| {
            key.len() == columns.len() && key.iter().all(|column| columns.contains(column))
        };
        ensure!(
            self.keys.iter().any(is_same),
            "the table {} has no primary or unique key on ({})",
            self.name,
            names.join(", ")
        );
        Ok(columns)
    }
}

impl Database {
    /// The table, which must exist.
    pub async fn table(&mut self, name: &Name) -> Result<Arc<Table>> {
        self.describe(name).await?.with_context(|| format!("there is no table {name}"))
    }

    pub async fn describe(&mut self, name: &Name) -> Result<Option<Arc<Table>>> {
        let (syntax, names) = (self.syntax, [name.schema.as_str(), &name.table]);
        let is_set = |flag: &String| matches!(flag.as_str(), "1" | "true");
        let traits = self.query(syntax.traits, &names).await?;
        let Some([has_transactions, is_linked, cascades, is_loadable]) =
            traits.first().map(Vec::as_slice)
        else {
            return Ok(None);
        };
        ensure!(is_set(has_transactions), "the table {name} has no transactions; make it InnoDB");
        let mut table = Table {
            name: name.clone(),
            quoted: name.quoted(syntax),
            columns: Vec::new(),
            keys: Vec::new(),
            is_linked: is_set(is_linked),
            cascades: is_set(cascades),
            is_loadable: is_set(is_loadable),
        };
        for row in self.query(syntax.columns, &names).await? {
            let [name, kind, is_required, is_generated] = row.as_slice() else {
                bail!("the catalog cannot be read");
            };
            table.columns.push(Column {
                name: name.clone(),
                quoted: syntax.quoted(name),
                declared: kind.to_lowercase(),
                kind: (syntax.kind)(&kind.to_lowercase()),
                is_required: is_set(is_required) && !is_set(is_generated),
                is_generated: is_set(is_generated),
            });
        }
        for key in self.query(syntax.keys, &names).await?.chunk_by(|one, next| one[0] == next[0]) {
            // A key on an expression names no column, and stays as one that nothing matches.
            let columns = key.iter().map(|row| table.column(&row[1])).collect::<Result<_>>();
            table.keys.push(columns.unwrap_or_default());
        }
        Ok(Some(Arc::new(table)))
    }
}
