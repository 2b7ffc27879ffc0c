//! A connection to any of the databases, and the little in which they differ.

mod mysql;
mod postgres;
mod sqlite;
mod statements;
mod table;

use std::time::Duration;

use anyhow::anyhow;
use flumen_engine::config::{Check, Invalid, Secret};
use flumen_engine::{Result, async_trait};
use flumen_net::tls::ClientSettings;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::value::{Kind, Value};
pub use statements::Shape;
pub use table::{Name, Table};

/// The most prepared statements that a connection keeps.
const KEPT_STATEMENTS: usize = 64;

/// Where the database is.
#[derive(Deserialize, JsonSchema)]
pub struct Address {
    /// `sqlite:<path>`, `mysql://user@host:3306/database` (MariaDB too) or
    /// `postgres://user@host:5432/database`.
    url: String,
    /// The user's password, unless the URL has it.
    password: Option<Secret>,
    /// Whether to connect with TLS, and to verify the server's certificate.
    #[serde(default)]
    ssl: bool,
    #[serde(rename = "+tls")]
    tls: ClientSettings,
}

/// Makes connections.
#[async_trait]
pub trait Server: Send + Sync {
    /// The server is to end a transaction that stays idle for `timeout`, as a dead agent's does.
    async fn connect(&self, timeout: Duration) -> Result<Box<dyn Dialect>>;
}

/// One connection. A statement that fails for the values in it gives [`Refused`].
#[async_trait]
pub trait Dialect: Send {
    fn syntax(&self) -> &'static Syntax;

    /// Runs statements that have no values.
    async fn run(&mut self, script: &str) -> Result<()>;

    /// Runs one statement, and says how many rows it has matched.
    async fn execute(&mut self, sql: &str, values: &[Value<'_>]) -> Result<u64>;

    /// Runs a query whose results are all text.
    async fn query(&mut self, sql: &str, values: &[Value<'_>]) -> Result<Vec<Vec<String>>>;

    /// Adds rows to `target`, a table with a list of `width` columns, by a way that is quicker than
    /// `INSERT`. The result says whether there is one.
    async fn load(&mut self, _target: &str, _width: usize, _rows: &[Value<'_>]) -> Result<bool> {
        Ok(false)
    }

    /// Drops prepared statements that would keep the old types of a table that has changed.
    fn forget_statements(&mut self) {}

    /// The most bytes that one statement's values may take.
    fn largest_statement(&self) -> usize {
        1_000_000_000
    }
}

/// The words of a dialect.
pub struct Syntax {
    pub quote: char,
    /// Whether placeholders are `$1`, `$2` and so on.
    pub numbers_values: bool,
    /// Whether it is the dialect of the binlog's statements.
    pub is_mysql: bool,
    pub begin: &'static str,
    pub commit: &'static str,
    /// Stop and resume the checks and cascades of foreign keys.
    pub links_off: &'static str,
    pub links_off_if_allowed: &'static str,
    pub links_on: &'static str,
    /// What makes a `SELECT` lock its rows.
    pub locking: &'static str,
    /// What stands between an `INSERT`'s columns and its rows.
    pub values: &'static str,
    /// Queries that take a schema, which may be empty, and a table's name. [`Table`] lists their results.
    pub traits: &'static str,
    pub columns: &'static str,
    pub keys: &'static str,
    /// Reads a type as `columns` gives it, in lower case.
    pub kind: fn(&str) -> Kind,
}

/// The database will never take some row of a statement. Any other error is worth another try.
#[derive(Debug)]
pub struct Refused(pub String);

/// A connection whose every call has a time limit.
pub struct Database {
    dialect: Box<dyn Dialect>,
    pub syntax: &'static Syntax,
    timeout: Duration,
}

impl Address {
    pub fn is_sqlite(&self) -> bool {
        self.url.to_lowercase().starts_with("sqlite:")
    }
    pub fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Server>, Invalid> {
        let (scheme, rest) = self.url.split_once(':').unwrap_or_default();
        let rest = rest.to_owned();
        match scheme.to_lowercase().as_str() {
            "sqlite" => sqlite::server(&rest, self, check),
            "mysql" | "mariadb" => mysql::server(&rest, self, check),
            "postgres" | "postgresql" => postgres::server(&rest, self, check),
            _ => Err(check.error("url", "it must begin with sqlite:, mysql:// or postgres://")),
        }
    }
}

impl Database {
    pub async fn connect(server: &dyn Server, timeout: Duration) -> Result<Self> {
        let dialect = within(timeout, server.connect(timeout)).await?;
        Ok(Self { syntax: dialect.syntax(), dialect, timeout })
    }

    pub async fn run(&mut self, script: &str) -> Result<()> {
        within(self.timeout, self.dialect.run(script)).await
    }

    /// For statements that may take hours. TCP keep-alives notice a server that is gone.
    pub async fn run_at_length(&mut self, script: &str) -> Result<()> {
        self.dialect.run(script).await
    }

    pub fn forget_statements(&mut self) {
        self.dialect.forget_statements();
    }

    pub async fn query(&mut self, sql: &str, values: &[&str]) -> Result<Vec<Vec<String>>> {
        let values: Vec<_> = values.iter().map(|text| Value::text(text)).collect();
        within(self.timeout, self.dialect.query(sql, &values)).await
    }

    async fn execute(&mut self, sql: &str, values: &[Value<'_>]) -> Result<u64> {
        let (size, most) = (statements::size(values), self.dialect.largest_statement());
        if size > most {
            return Err(
                Refused(format!("the row has {size} bytes; the server takes {most}")).into()
            );
        }
        within(self.timeout, self.dialect.execute(sql, values)).await
    }
}

async fn within<T>(timeout: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
    let answer = tokio::time::timeout(timeout, call).await;
    answer.map_err(|_| anyhow!("the database has not answered in {timeout:?}"))?
}

impl Syntax {
    pub fn quoted(&self, name: &str) -> String {
        let quote = self.quote;
        format!("{quote}{}{quote}", name.replace(quote, &format!("{quote}{quote}")))
    }
}

impl std::fmt::Display for Refused {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for Refused {}
