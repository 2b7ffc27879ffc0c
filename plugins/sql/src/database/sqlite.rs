//! SQLite, which runs inside the agent.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context as _;
use flumen_engine::config::{Check, Invalid};
use flumen_engine::{Result, async_trait, blocking};
use rusqlite::types::{Assign, ValueRef};
use rusqlite::{Connection, ErrorCode, OpenFlags, ToSql, params_from_iter};

use super::{Address, Dialect, KEPT_STATEMENTS, Refused, Server, Syntax};
use crate::value::{Kind, Value};

/// The wait for another writer cannot be cut short by a stop, so the engine's retries do the rest.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// With a write-ahead log, readers and the agent do not wait for each other. Foreign keys are off,
/// as they are in other programs unless they ask.
const SETTINGS: &str =
    "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = OFF;
    PRAGMA temp_store = MEMORY; PRAGMA cache_size = -16384; PRAGMA wal_autocheckpoint = 8192";

static SYNTAX: Syntax = Syntax {
    quote: '"',
    numbers_values: false,
    is_mysql: false,
    begin: "BEGIN IMMEDIATE",
    commit: "COMMIT",
    links_off: "",
    links_off_if_allowed: "",
    links_on: "",
    locking: "",
    values: "VALUES",
    traits: "SELECT '1', '0', '0', '0' FROM pragma_table_list(?2) WHERE ?1 IN ('', schema)",
    columns: "SELECT name, type, CAST(\"notnull\" AND dflt_value IS NULL
                AND NOT (pk AND type LIKE 'integer') AS TEXT), CAST(hidden > 0 AS TEXT)
              FROM pragma_table_xinfo(?2) ORDER BY cid",
    keys: "SELECT '', name FROM pragma_table_info(?2) WHERE pk
           UNION ALL SELECT l.name, COALESCE(i.name, '') FROM pragma_index_list(?2) l, pragma_index_info(l.name) i
           WHERE l.\"unique\" AND l.origin <> 'pk' ORDER BY 1",
    kind: |name| match name {
        "" | "any" => Kind::Untyped,
        "json" => Kind::Json,
        "datetime" | "timestamp" => Kind::Timestamp,
        _ if name.contains("int") || name.starts_with("bool") => Kind::Integer,
        _ if name.contains("blob") => Kind::Binary,
        _ => Kind::Plain,
    },
};

struct File(PathBuf);

pub fn server(
    path: &str,
    address: Address,
    check: &mut Check<'_>,
) -> Result<Box<dyn Server>, Invalid> {
    let path = path.strip_prefix("//").unwrap_or(path);
    if path.is_empty() || path == ":memory:" {
        return Err(check.error("url", "it must name a file, as in sqlite:data/events.db"));
    }
    if address.ssl {
        return Err(check.error("ssl", "SQLite is a file, so there is no connection to secure"));
    }
    Ok(Box::new(File(path.into())))
}

#[async_trait]
impl Server for File {
    async fn connect(&self, timeout: Duration) -> Result<Box<dyn Dialect>> {
        let opened = blocking(|| -> Result<Connection> {
            self.0.parent().map(std::fs::create_dir_all).transpose()?;
            let flags = OpenFlags::default() - OpenFlags::SQLITE_OPEN_URI;
            let connection = Connection::open_with_flags(&self.0, flags)?;
            connection.busy_timeout(timeout.min(LONGEST_WAIT))?;
            connection.set_prepared_statement_cache_capacity(KEPT_STATEMENTS);
            connection.execute_batch(SETTINGS).map_err(classify)?;
            Ok(connection)
        });
        Ok(Box::new(opened.with_context(|| format!("cannot open {}", self.0.display()))?))
    }
}

#[async_trait]
impl Dialect for Connection {
    fn syntax(&self) -> &'static Syntax {
        &SYNTAX
    }

    async fn run(&mut self, script: &str) -> Result<()> {
        blocking(|| self.execute_batch(script)).map_err(classify)
    }

    async fn execute(&mut self, sql: &str, values: &[Value<'_>]) -> Result<u64> {
        let changed = blocking(|| self.prepare_cached(sql)?.execute(params_from_iter(values)));
        Ok(changed.map_err(classify)? as u64)
    }

    async fn query(&mut self, sql: &str, values: &[Value<'_>]) -> Result<Vec<Vec<String>>> {
        let rows: rusqlite::Result<_> = blocking(|| {
            let mut statement = self.prepare_cached(sql)?;
            let width = statement.column_count();
            let texts = |row: &rusqlite::Row<'_>| (0..width).map(|index| row.get(index)).collect();
            statement.query_map(params_from_iter(values), texts)?.collect()
        });
        rows.map_err(classify)
    }
}

fn classify(error: rusqlite::Error) -> anyhow::Error {
    use ErrorCode::{ConstraintViolation, TooBig, TypeMismatch};
    let message = error.to_string();
    match error.sqlite_error_code() {
        Some(ConstraintViolation | TypeMismatch | TooBig) => Refused(message).into(),
        // An index, a check or a trigger may compute with the values.
        _ if matches!(message.as_str(), "malformed JSON" | "integer overflow") => {
            Refused(message).into()
        }
        _ => anyhow::Error::msg(message),
    }
}

impl ToSql for Value<'_> {
    fn to_sql(&self, place: Assign<'_>) -> rusqlite::Result<()> {
        let value = match *self {
            Value::Null => ValueRef::Null,
            Value::Number(_) if let Some(number) = self.parse() => ValueRef::Integer(number),
            Value::Number(text)
                if text.contains(&b'.')
                    && let Some(number) = self.parse() =>
            {
                ValueRef::Real(number)
            }
            Value::Text(text) | Value::Number(text) => ValueRef::Text(text),
            Value::Bytes(bytes) => ValueRef::Blob(bytes),
        };
        value.to_sql(place)
    }
}
