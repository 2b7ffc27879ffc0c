//! A table as its `CREATE TABLE` and `ALTER TABLE`s leave it.

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::column::{Column, Definition, Place, eat_charset};
use super::statement::{Ddl, Sql, Statement};
use super::tokens::Tokens;
use crate::binlog::value::Type;

/// What begins a part of a table that is not a column.
#[rustfmt::skip]
const CONSTRAINTS: &[&str] = &[
    "CONSTRAINT", "PRIMARY", "UNIQUE", "FOREIGN", "CHECK", "KEY", "INDEX", "FULLTEXT", "SPATIAL",
    "VECTOR KEY", "VECTOR INDEX", "PERIOD FOR", "PERIOD IF", "PARTITION", "SYSTEM VERSIONING",
];

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Table {
    pub columns: Vec<Column>,
    /// For new text columns, if it is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub charset: Option<String>,
    /// Whether MariaDB adds the columns `row_start` and `row_end`.
    #[serde(rename = "period", skip_serializing_if = "std::ops::Not::not")]
    pub has_hidden_period: bool,
    /// Whether MariaDB may add a column for the hash of a unique key that is too long for an index.
    #[serde(rename = "hashes", skip_serializing_if = "std::ops::Not::not")]
    pub may_have_hashes: bool,
    /// Of a database: whether every table in it is known.
    #[serde(rename = "complete", skip_serializing_if = "std::ops::Not::not")]
    pub is_complete: bool,
}

/// The clauses of one statement, which all speak of the table as it was before.
#[derive(Default)]
struct Edit<'a> {
    dropped: Vec<&'a str>,
    /// Each with the index of the column that it replaces.
    defined: Vec<(Option<usize>, Definition)>,
    constraints: Vec<Tokens<'a>>,
    drops_key: bool,
    converts: bool,
}

impl Table {
    /// The table of a whole `CREATE TABLE`, such as `SHOW CREATE TABLE` gives.
    pub fn parse(statement: &str) -> Result<Self> {
        match Sql::new(statement, "", 0).statement() {
            Statement::Ddl(Ddl::CreateTable { definition, .. }) => Self::create(definition, None),
            _ => bail!("the statement is no CREATE TABLE"),
        }
    }

    /// What to select so that the text protocol sends exact values.
    pub fn select_list(&self) -> String {
        let expressions = self.columns.iter().map(|column| {
            let name = format!("`{}`", column.name.replace('`', "``"));
            match column.kind() {
                Some(Type::Float | Type::Double) => name + "*1e0",
                Some(Type::Decimal { .. } | Type::Bit(_)) => name + "+0",
                _ => name,
            }
        });
        expressions.collect::<Vec<_>>().join(",")
    }

    /// The columns, and those of a hidden period.
    pub fn logged_columns(&self) -> Vec<Column> {
        let period = ["row_start", "row_end"].into_iter().filter(|_| self.has_hidden_period);
        let key = self.columns.iter().filter_map(|column| column.key).max().map(|last| last + 1);
        let hidden = period.map(|name| Column {
            name: name.to_owned(),
            type_name: "timestamp".to_owned(),
            sizes: vec![6],
            key: key.filter(|_| name == "row_end"),
            ..Column::default()
        });
        self.columns.iter().cloned().chain(hidden).collect()
    }

    /// From what follows the table's name. `charset` is the database's.
    pub(super) fn create(mut definition: Tokens<'_>, charset: Option<String>) -> Result<Self> {
        let (mut table, mut edit) = (Self { charset, ..Self::default() }, Edit::default());
        for part in definition.group().context("it lists no columns")?.list() {
            table.add(part, &mut edit)?;
        }
        table.read_options(definition);
        table.apply(edit)?;
        Ok(table)
    }

    pub(super) fn alter(&mut self, clauses: Tokens<'_>) -> Result<()> {
        let mut edit = Edit::default();
        for mut clause in clauses.list() {
            if clause.eat("ADD") {
                clause.eat("COLUMN");
                let if_absent = clause.eat("IF NOT EXISTS");
                for part in clause.group().unwrap_or(clause).list() {
                    let known = { part }.name().and_then(|name| self.index_of(name));
                    if !if_absent || known.is_none() {
                        self.add(part, &mut edit)?;
                    }
                }
            } else if clause.eat("DROP") {
                self.drop_part(clause, &mut edit)?;
            } else if clause.starts_with_any(&["CHANGE", "MODIFY", "RENAME COLUMN"]) {
                self.change(clause, &mut edit)?;
            } else if !clause.starts_with_any(&["RENAME", "ALTER", "ORDER BY"]) {
                edit.converts |= clause.eat("CONVERT TO");
                let is_default = ["CHARACTER SET DEFAULT", "CHARSET DEFAULT"];
                if is_default.iter().any(|words| { clause }.skip_past(words)) {
                    self.charset = None;
                }
                self.read_options(clause);
            }
        }
        self.apply(edit)
    }

    fn index_of(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.is_named(name))
    }

    fn read_options(&mut self, mut options: Tokens<'_>) {
        while !options.is_empty() {
            if options.eat("WITH SYSTEM VERSIONING") {
                self.has_hidden_period = true;
            } else if !eat_charset(&mut options, &mut self.charset) {
                options.skip();
            }
        }
    }

    fn add<'a>(&mut self, part: Tokens<'a>, edit: &mut Edit<'a>) -> Result<()> {
        if part.starts_with_any(CONSTRAINTS) {
            self.has_hidden_period |= part.starts_with_any(&["SYSTEM VERSIONING"]);
            edit.constraints.push(part);
        } else {
            edit.defined.push((None, Definition::read(part)?));
        }
        Ok(())
    }

    fn drop_part<'a>(&mut self, mut clause: Tokens<'a>, edit: &mut Edit<'a>) -> Result<()> {
        if clause.eat("PRIMARY KEY") {
            edit.drops_key = true;
        } else if clause.eat("SYSTEM VERSIONING") {
            self.has_hidden_period = false;
        } else if clause.eat_any(CONSTRAINTS) {
            clause.eat("IF EXISTS");
            edit.drops_key |=
                clause.name().is_some_and(|name| name.eq_ignore_ascii_case("PRIMARY"));
        } else {
            clause.eat("COLUMN");
            let if_present = clause.eat("IF EXISTS");
            let name = clause.name().context("DROP names no column")?;
            ensure!(if_present || self.index_of(name).is_some(), "it has no column {name}");
            edit.dropped.push(name);
        }
        Ok(())
    }

    fn change(&self, mut clause: Tokens<'_>, edit: &mut Edit<'_>) -> Result<()> {
        let verb = clause.name().unwrap_or_default().to_ascii_uppercase();
        clause.eat("COLUMN");
        let if_present = clause.eat("IF EXISTS");
        let whole = clause;
        let name = clause.name().context("a clause names no column")?;
        let Some(index) = self.index_of(name) else {
            ensure!(if_present, "it has no column {name}");
            return Ok(());
        };
        let definition = if verb == "RENAME" && clause.eat("TO") {
            let name = clause.name().context("a column has no new name")?.to_owned();
            let mut column = Column { name, key: None, ..self.columns[index].clone() };
            // An empty name keeps an unknown character set from becoming the table's.
            if column.is_text() {
                column.charset.get_or_insert_default();
            }
            Definition { column, ..Definition::default() }
        } else {
            Definition::read(if verb == "MODIFY" { whole } else { clause })?
        };
        edit.defined.push((Some(index), definition));
        Ok(())
    }

    /// In the server's order: columns change in place, then new and moved ones find theirs.
    fn apply(&mut self, edit: Edit<'_>) -> Result<()> {
        if edit.drops_key {
            self.columns.iter_mut().for_each(|column| column.key = None);
        }
        let is_kept = |column: &Column| !edit.dropped.iter().any(|name| column.is_named(name));
        let mut columns: Vec<_> =
            self.columns.drain(..).map(|it| Some(it).filter(is_kept)).collect();
        let (mut placed, mut has_own_period) = (Vec::new(), false);
        for (old, definition) in edit.defined {
            let Definition { mut column, place, is_unique, is_versioned, is_row_start } =
                definition;
            if column.is_text() && column.charset.is_none() {
                column.charset.clone_from(&self.charset);
            }
            self.may_have_hashes |= is_unique && is_long(&column);
            self.has_hidden_period |= is_versioned;
            has_own_period |= is_row_start;
            if let Some(old) = old.and_then(|index| columns[index].as_mut()) {
                column.key = column.key.or(old.key);
                *old = column.clone();
            }
            if old.is_none() || place.is_some() {
                placed.push((column, place, old.is_some()));
            }
        }
        self.has_hidden_period &= !has_own_period;
        self.columns = columns.into_iter().flatten().collect();
        for (column, place, is_moved) in placed {
            if is_moved {
                self.columns.retain(|old| old.name != column.name);
            }
            let index = match place {
                None => self.columns.len(),
                Some(Place::First) => 0,
                Some(Place::After(name)) => {
                    self.index_of(&name).with_context(|| format!("it has no column {name}"))? + 1
                }
            };
            self.columns.insert(index, column);
        }
        let is_converted = |column: &&mut Column| {
            edit.converts && column.is_text() && column.charset.as_deref() != Some("binary")
        };
        for column in self.columns.iter_mut().filter(is_converted) {
            column.charset.clone_from(&self.charset);
        }
        edit.constraints.into_iter().for_each(|constraint| self.constrain(constraint));
        Ok(())
    }

    /// Takes note of a primary or unique key.
    pub(super) fn constrain(&mut self, mut constraint: Tokens<'_>) {
        let is_primary = { constraint }.skip_past("PRIMARY KEY");
        if !is_primary && !{ constraint }.skip_past("UNIQUE") {
            return;
        }
        self.may_have_hashes |= !is_primary && { constraint }.skip_past("USING HASH");
        let parts = loop {
            match constraint.group() {
                Some(parts) => break parts,
                None if constraint.is_empty() => return,
                None => constraint.skip(),
            }
        };
        let mut width = 0;
        for (place, mut part) in parts.list().enumerate() {
            let Some(index) = part.name().and_then(|name| self.index_of(name)) else { continue };
            let column = &mut self.columns[index];
            if is_primary {
                column.key = Some(place);
            } else if part.group().is_none() {
                width += u64::from(column.sizes.first().copied().unwrap_or(0));
                self.may_have_hashes |= is_long(column) || width > LONGEST_INDEXED;
            }
        }
    }
}

/// The most characters that every engine can index.
const LONGEST_INDEXED: u64 = 250;

fn is_long(column: &Column) -> bool {
    matches!(column.kind(), Some(Type::String { is_blob: true, .. } | Type::Json(_)))
        || column.sizes.first().is_some_and(|size| u64::from(*size) > LONGEST_INDEXED)
}
