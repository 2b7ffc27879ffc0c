//! The statements that change rows. Each takes many rows, as one flat list of values.

use std::fmt::Write;
use std::sync::Arc;

use anyhow::Context as _;
use flumen_engine::Result;

use super::{Database, Syntax, Table, within};
use crate::value::Value;

const MOST_VALUES: usize = 4096;
const MOST_BYTES: usize = 1 << 20;
/// Planners are slow on longer conditions.
const MOST_DELETES: usize = 128;

/// The columns that rows have: first those of a key, and last those that are added up.
#[derive(Clone, Debug)]
pub struct Shape {
    pub table: Arc<Table>,
    pub columns: Vec<usize>,
    /// How many columns the key has. With none, every row is a new one.
    pub key: usize,
    /// How many columns are added to what a row holds.
    pub sums: usize,
    /// Whether keys that only a collation takes for the same, such as `a` and `A`, are refused.
    pub is_key_exact: bool,
}

/// A statement that is being written.
struct Sql {
    text: String,
    syntax: &'static Syntax,
    values: usize,
}

/// The most bytes that `values` take on the wire.
pub(super) fn size(values: &[Value<'_>]) -> usize {
    values.iter().map(|value| value.bytes().len() + 12).sum()
}

impl Shape {
    pub fn new(table: Arc<Table>, columns: Vec<usize>, key: usize) -> Self {
        Self { table, columns, key, sums: 0, is_key_exact: false }
    }

    fn names(&self) -> Vec<&str> {
        self.columns.iter().map(|column| self.table.columns[*column].quoted.as_str()).collect()
    }

    /// What an `INSERT` does to a row whose key is taken.
    fn on_conflict(&self, syntax: &Syntax) -> String {
        let (names, mut changes) = (self.names(), Vec::new());
        let Some(first) = names[..self.key].first() else { return String::new() };
        if syntax.is_mysql && (self.table.keys.len() > 1 || self.is_key_exact) {
            // MySQL would change another row that clashes on another key. The subquery fails instead.
            let same = names[..self.key].iter().map(|name| match self.is_key_exact {
                true => format!("CAST({name} AS BINARY) = CAST(VALUES({name}) AS BINARY)"),
                false => format!("{name} = VALUES({name})"),
            });
            let same = same.collect::<Vec<_>>().join(" AND ");
            changes.push(format!(
                "{first} = IF({same}, {first}, (SELECT NULL UNION ALL SELECT NULL))"
            ));
        }
        for (index, name) in names.iter().enumerate().skip(self.key) {
            let (held, new) = match syntax.is_mysql {
                true => ((*name).to_owned(), format!("VALUES({name})")),
                false => (format!("held.{name}"), format!("excluded.{name}")),
            };
            changes.push(match index < names.len() - self.sums {
                true => format!("{name} = {new}"),
                false => format!("{name} = COALESCE({held}, 0) + {new}"),
            });
        }
        let (key, changes) = (names[..self.key].join(", "), changes.join(", "));
        match (syntax.is_mysql, changes.is_empty()) {
            (true, true) => format!(" ON DUPLICATE KEY UPDATE {first} = {first}"),
            (true, false) => format!(" ON DUPLICATE KEY UPDATE {changes}"),
            (false, true) => format!(" ON CONFLICT ({key}) DO NOTHING"),
            (false, false) => format!(" ON CONFLICT ({key}) DO UPDATE SET {changes}"),
        }
    }
}

impl Sql {
    fn new(syntax: &'static Syntax, text: &str) -> Self {
        Self { text: text.to_owned(), syntax, values: 0 }
    }

    fn push(&mut self, text: &str) {
        self.text.push_str(text);
    }

    fn value(&mut self) {
        self.values += 1;
        if self.syntax.numbers_values {
            _ = write!(self.text, "${}", self.values);
        } else {
            self.text.push('?');
        }
    }

    fn repeat(&mut self, count: usize, between: &str, mut item: impl FnMut(&mut Self, usize)) {
        for index in 0..count {
            self.push(if index == 0 { "" } else { between });
            item(self, index);
        }
    }

    fn equations(&mut self, names: &[&str], between: &str) {
        self.repeat(names.len(), between, |sql, index| {
            sql.push(names[index]);
            sql.push(" = ");
            sql.value();
        });
    }
}

impl Database {
    /// Adds rows. Where the shape has a key that is taken, it changes that row instead.
    pub async fn insert(&mut self, shape: &Shape, rows: &[Value<'_>]) -> Result<()> {
        let (syntax, table, width) = (self.syntax, &shape.table, shape.columns.len());
        let names = shape.names().join(", ");
        let failure = || format!("cannot write to {}", table.name);
        if shape.key == 0 && table.is_loadable && rows.len() > width {
            let target = format!("{} ({names})", table.quoted);
            let load = within(self.timeout, self.dialect.load(&target, width, rows));
            if load.await.with_context(failure)? {
                return Ok(());
            }
        }
        let alias = if shape.sums > 0 && !syntax.is_mysql { " AS held" } else { "" };
        let head = format!("INSERT INTO {}{alias} ({names}) {} (", table.quoted, syntax.values);
        let tail = shape.on_conflict(syntax);
        let sent = self.in_parts(rows, width, usize::MAX, |count| {
            let mut sql = Sql::new(syntax, &head);
            sql.repeat(count, "),(", |sql, _| sql.repeat(width, ",", |sql, _| sql.value()));
            sql.text + ")" + &tail
        });
        sent.await.with_context(failure)
    }

    /// Deletes the rows that have `keys`, which hold only the columns of the shape's key.
    pub async fn delete(&mut self, shape: &Shape, keys: &[Value<'_>]) -> Result<()> {
        let (syntax, names) = (self.syntax, shape.names());
        let head = format!("DELETE FROM {} WHERE ", shape.table.quoted);
        let sent = self.in_parts(keys, shape.key, MOST_DELETES, |count| {
            let mut sql = Sql::new(syntax, &head);
            if let [name] = names[..shape.key] {
                sql.push(&format!("{name} IN ("));
                sql.repeat(count, ",", |sql, _| sql.value());
            } else {
                sql.push("(");
                sql.repeat(count, ") OR (", |sql, _| sql.equations(&names[..shape.key], " AND "));
            }
            sql.text + ")"
        });
        sent.await.with_context(|| format!("cannot delete from {}", shape.table.name))
    }

    /// Sets the shape's columns in one row, and says whether it is there. The row's old key follows
    /// their values.
    pub async fn update(&mut self, shape: &Shape, values: &[Value<'_>]) -> Result<bool> {
        let names = shape.names();
        // An identity column may not be set, even to what it holds.
        let kept = if values[..shape.key] == values[names.len()..] { shape.key } else { 0 };
        let kept = kept.min(names.len() - 1);
        let mut sql = Sql::new(self.syntax, &format!("UPDATE {} SET ", shape.table.quoted));
        sql.equations(&names[kept..], ", ");
        sql.push(" WHERE ");
        sql.equations(&names[..shape.key], " AND ");
        let matched = self.execute(&sql.text, &values[kept..]).await;
        Ok(matched.with_context(|| format!("cannot update {}", shape.table.name))? > 0)
    }

    /// The shape's other columns, of the rows whose first `key.len()` columns hold `key`.
    pub async fn select(
        &mut self,
        shape: &Shape,
        key: &[&str],
        lock: bool,
    ) -> Result<Vec<Vec<String>>> {
        let names = shape.names();
        let head =
            format!("SELECT {} FROM {} WHERE ", names[key.len()..].join(", "), shape.table.quoted);
        let mut sql = Sql::new(self.syntax, &head);
        sql.equations(&names[..key.len()], " AND ");
        sql.push(if lock { self.syntax.locking } else { "" });
        self.query(&sql.text, key).await
    }

    /// Sends a power of two of rows at a time, so that a few prepared statements serve any number.
    async fn in_parts(
        &mut self,
        mut rows: &[Value<'_>],
        width: usize,
        most_rows: usize,
        sql_for: impl Fn(usize) -> String,
    ) -> Result<()> {
        let most_rows = most_rows.min(MOST_VALUES / width);
        let most_bytes = MOST_BYTES.min(self.dialect.largest_statement());
        let (mut count, mut sql) = (0, String::new());
        while !rows.is_empty() {
            let mut bytes = 0;
            let fitting = rows.chunks(width).take(most_rows).take_while(|row| {
                bytes += size(row);
                bytes <= most_bytes
            });
            let next = 1 << fitting.count().max(1).ilog2();
            if next != count {
                (count, sql) = (next, sql_for(next));
            }
            let part;
            (part, rows) = rows.split_at(count * width);
            self.execute(&sql, part).await?;
        }
        Ok(())
    }
}
