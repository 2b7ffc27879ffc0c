//! PostgreSQL.

use std::collections::HashMap;
use std::error::Error as _;
use std::time::Duration;

use anyhow::{Context as _, anyhow};
use bytes::{Bytes, BytesMut};
use flumen_engine::config::{Check, Invalid};
use flumen_engine::{Result, async_trait};
use futures_util::{SinkExt, TryStreamExt};
use tokio::task::AbortHandle;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{Format, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Config, Error, NoTls, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{Address, Dialect, KEPT_STATEMENTS, Refused, Server, Syntax};
use crate::value::{Kind, Value};

/// The server reads one piece of a `COPY` while the next is made.
const PIECE_BYTES: usize = 32 << 10;

macro_rules! relation {
    () => {
        "to_regclass(concat(quote_ident(NULLIF($1, '')) || '.', quote_ident($2)))"
    };
}

macro_rules! replication_role {
    ($role:literal) => {
        concat!(
            "DO $$ BEGIN SET LOCAL session_replication_role = ",
            $role,
            "; EXCEPTION WHEN insufficient_privilege THEN END $$"
        )
    };
}

static SYNTAX: Syntax = Syntax {
    quote: '"',
    numbers_values: true,
    is_mysql: false,
    // A constraint that waited for the commit would fail all rows for the fault of one.
    begin: "BEGIN; SET CONSTRAINTS ALL IMMEDIATE",
    commit: "COMMIT",
    links_off: "SET LOCAL session_replication_role = replica",
    links_off_if_allowed: replication_role!("replica"),
    links_on: replication_role!("origin"),
    locking: " FOR UPDATE",
    values: "OVERRIDING SYSTEM VALUE VALUES",
    traits: concat!(
        "SELECT '1', EXISTS (SELECT FROM pg_constraint WHERE contype = 'f' AND c.oid IN (conrelid, confrelid))::text,
           EXISTS (SELECT FROM pg_constraint WHERE conrelid = c.oid
             AND (confdeltype IN ('c', 'n') OR confupdtype IN ('c', 'n')))::text,
           (relkind IN ('r', 'p') AND NOT relhasrules AND NOT relrowsecurity)::text
         FROM pg_class c WHERE c.oid = ",
        relation!()
    ),
    columns: concat!(
        "SELECT attname::text, format_type(COALESCE(NULLIF(typbasetype, 0), atttypid), atttypmod),
           (attnotnull AND NOT atthasdef AND attidentity = '' AND typdefault IS NULL
            AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = attrelid AND tgtype & 7 = 7))::text,
           (attgenerated <> '')::text
         FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
         WHERE attnum > 0 AND NOT attisdropped AND attrelid = ",
        relation!(),
        " ORDER BY attnum"
    ),
    keys: concat!(
        "SELECT indexrelid::text, COALESCE(attname::text, '')
         FROM pg_index CROSS JOIN unnest(indkey::int2[]) WITH ORDINALITY part (number, place)
         LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = number
         WHERE indisunique AND place <= indnkeyatts AND indrelid = ",
        relation!(),
        " ORDER BY NOT indisprimary, indexrelid, place"
    ),
    kind: |name| match name {
        "smallint" | "integer" | "bigint" => Kind::Integer,
        "bytea" => Kind::Binary,
        "json" | "jsonb" => Kind::Json,
        _ if name.starts_with("timestamp") && !name.ends_with(']') => Kind::Timestamp,
        _ => {
            let width = name.strip_prefix("bit(").and_then(|rest| rest.strip_suffix(')'));
            width.and_then(|width| width.parse().ok()).map_or(Kind::Plain, Kind::Bits)
        }
    },
};

/// How the SQLSTATEs of errors about a row begin: one key twice in a statement, bad data, a broken
/// constraint, a view's check, a value too large for an index or too deep, and a trigger's own error.
const ROW_ERRORS: [&str; 7] = ["21000", "22", "23", "44", "54000", "54001", "P0001"];

struct Postgres {
    config: Config,
    tls: Option<MakeRustlsConnect>,
}

struct Connection {
    client: Client,
    task: AbortHandle,
    statements: HashMap<String, Statement>,
}

pub fn server(
    rest: &str,
    address: Address,
    check: &mut Check<'_>,
) -> Result<Box<dyn Server>, Invalid> {
    // The certificate is always verified, so libpq's stricter modes mean the same here.
    let url = ["sslmode=verify-full", "sslmode=verify-ca"]
        .iter()
        .fold(format!("postgres:{rest}"), |url, mode| url.replace(mode, "sslmode=require"));
    let mut config: Config = url.parse().map_err(|error| check.error("url", classify(error)))?;
    if config.get_hosts().is_empty() {
        return Err(check.error("url", "it must name a host, as in postgres://user@host/database"));
    }
    let tls = address.tls.build(address.ssl || config.get_ssl_mode() == SslMode::Require, check)?;
    let tls = tls.config().map(|config| MakeRustlsConnect::new((**config).clone()));
    config.ssl_mode(if tls.is_some() { SslMode::Require } else { SslMode::Disable });
    config.keepalives_idle(Duration::from_secs(30));
    if let Some(password) = address.password {
        config.password(password.0);
    }
    if config.get_application_name().is_none() {
        config.application_name("flumen");
    }
    Ok(Box::new(Postgres { config, tls }))
}

impl Postgres {
    async fn open(&self) -> Result<(Client, AbortHandle), Error> {
        Ok(match self.tls.clone() {
            Some(tls) => {
                let (client, task) = self.config.connect(tls).await?;
                (client, tokio::spawn(task).abort_handle())
            }
            None => {
                let (client, task) = self.config.connect(NoTls).await?;
                (client, tokio::spawn(task).abort_handle())
            }
        })
    }
}

#[async_trait]
impl Server for Postgres {
    async fn connect(&self, timeout: Duration) -> Result<Box<dyn Dialect>> {
        let opened = self.open().await.map_err(classify);
        let (client, task) = opened.context("cannot connect to PostgreSQL")?;
        let mut connection = Connection { client, task, statements: HashMap::new() };
        // Keep-alives end a transaction whose agent has vanished in the middle of a statement.
        let settings = format!(
            "SET TIME ZONE 'UTC'; SET idle_in_transaction_session_timeout = {};
             SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3",
            timeout.as_millis().min(i32::MAX as u128)
        );
        connection.run(&settings).await?;
        Ok(Box::new(connection))
    }
}

impl Connection {
    async fn prepared(&mut self, sql: &str) -> Result<Statement> {
        if let Some(statement) = self.statements.get(sql) {
            return Ok(statement.clone());
        }
        if self.statements.len() >= KEPT_STATEMENTS {
            self.statements.clear();
        }
        let statement = self.client.prepare(sql).await.map_err(classify)?;
        self.statements.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

#[async_trait]
impl Dialect for Connection {
    fn syntax(&self) -> &'static Syntax {
        &SYNTAX
    }

    async fn run(&mut self, script: &str) -> Result<()> {
        self.client.batch_execute(script).await.map_err(classify)
    }

    async fn execute(&mut self, sql: &str, values: &[Value<'_>]) -> Result<u64> {
        let statement = self.prepared(sql).await?;
        self.client.execute_raw(&statement, values).await.map_err(classify)
    }

    async fn query(&mut self, sql: &str, values: &[Value<'_>]) -> Result<Vec<Vec<String>>> {
        let statement = self.prepared(sql).await?;
        let rows = self.client.query_raw(&statement, values).await.map_err(classify)?;
        let rows: Vec<_> = rows.try_collect().await.map_err(classify)?;
        let texts = rows.iter().map(|row| (0..row.len()).map(|index| row.try_get(index)).collect());
        texts.collect::<Result<_, Error>>().map_err(classify)
    }

    async fn load(&mut self, target: &str, width: usize, rows: &[Value<'_>]) -> Result<bool> {
        let statement = self.prepared(&format!("COPY {target} FROM STDIN")).await?;
        let copy = self.client.copy_in::<_, Bytes>(&statement).await.map_err(classify)?;
        let (mut copy, mut rows) = (std::pin::pin!(copy), rows.chunks(width));
        while rows.len() > 0 {
            let mut piece = Vec::with_capacity(2 * PIECE_BYTES);
            while piece.len() < PIECE_BYTES
                && let Some(row) = rows.next()
            {
                write_line(row, &mut piece);
            }
            copy.send(piece.into()).await.map_err(classify)?;
        }
        copy.finish().await.map_err(classify)?;
        Ok(true)
    }

    fn forget_statements(&mut self) {
        self.statements.clear();
    }
}

/// A row in the text format of `COPY`.
fn write_line(row: &[Value<'_>], out: &mut Vec<u8>) {
    let is_special = |byte: u8| (byte == b'\\') | (byte < b' ');
    for (index, value) in row.iter().enumerate() {
        match *value {
            Value::Null => out.extend(b"\\N"),
            Value::Bytes(bytes) => {
                let digit = |half: u8| b"0123456789abcdef"[usize::from(half)];
                out.extend(b"\\\\x");
                out.extend(bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]));
            }
            // With no early end, the search takes many bytes at a time.
            _ if !value.bytes().iter().fold(false, |found, byte| found | is_special(*byte)) => {
                out.extend_from_slice(value.bytes());
            }
            _ => value.bytes().iter().for_each(|byte| match byte {
                b'\\' => out.extend(b"\\\\"),
                b'\n' => out.extend(b"\\n"),
                b'\r' => out.extend(b"\\r"),
                b'\t' => out.extend(b"\\t"),
                _ => out.push(*byte),
            }),
        }
        out.push(if index + 1 < row.len() { b'\t' } else { b'\n' });
    }
}

fn is_about_row(state: &SqlState) -> bool {
    ROW_ERRORS.iter().any(|start| state.code().starts_with(start))
        && *state != SqlState::SEQUENCE_GENERATOR_LIMIT_EXCEEDED
}

fn classify(error: Error) -> anyhow::Error {
    match (error.as_db_error(), error.source()) {
        (Some(error), _) if is_about_row(error.code()) => {
            Refused(error.message().to_owned()).into()
        }
        (Some(error), _) => anyhow!("{} ({})", error.message(), error.code().code()),
        (None, Some(cause)) => anyhow!("{error}: {cause}"),
        (None, None) => anyhow!("{error}"),
    }
}

impl ToSql for Value<'_> {
    fn to_sql(
        &self,
        _: &Type,
        out: &mut BytesMut,
    ) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        out.extend_from_slice(self.bytes());
        Ok(if *self == Value::Null { IsNull::Yes } else { IsNull::No })
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        if matches!(self, Value::Bytes(_)) { Format::Binary } else { Format::Text }
    }

    to_sql_checked!();
}
