//! MySQL and MariaDB.

use std::time::Duration;

use anyhow::{Context as _, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use flumen_engine::config::{Check, Invalid};
use flumen_engine::{Result, async_trait};
use flumen_net::tls::{ClientParts, ClientSettings};
use mysql_async::prelude::Queryable;
use mysql_async::{ClientIdentity, Conn, Error, Opts, OptsBuilder, Row, SslOpts};
use rustls::pki_types::PrivateKeyDer;

use super::{Address, Dialect, KEPT_STATEMENTS, Refused, Server, Syntax};
use crate::value::{Kind, Value};

static SYNTAX: Syntax = Syntax {
    quote: '`',
    numbers_values: false,
    is_mysql: true,
    // There is no limit for idle transactions alone.
    begin: "SET SESSION wait_timeout = @flumen_timeout; START TRANSACTION",
    commit: "COMMIT AND NO CHAIN NO RELEASE; SET SESSION wait_timeout = 31536000",
    links_off: "SET foreign_key_checks = 0",
    links_off_if_allowed: "SET foreign_key_checks = 0",
    links_on: "SET foreign_key_checks = 1",
    locking: " FOR UPDATE",
    values: "VALUES",
    traits: "SELECT IF(e.transactions = 'NO', '0', '1'), IF(EXISTS (
               SELECT 1 FROM information_schema.referential_constraints r
               WHERE r.constraint_schema = t.table_schema
               AND t.table_name IN (r.table_name, r.referenced_table_name)), '1', '0'), IF(EXISTS (
               SELECT 1 FROM information_schema.referential_constraints r
               WHERE r.constraint_schema = t.table_schema AND r.table_name = t.table_name
               AND (r.delete_rule IN ('CASCADE', 'SET NULL') OR r.update_rule IN ('CASCADE', 'SET NULL'))), '1', '0'), '0'
             FROM information_schema.tables t LEFT JOIN information_schema.engines e ON e.engine = t.engine
             WHERE t.table_schema = COALESCE(NULLIF(?, ''), DATABASE()) AND t.table_name = ?",
    // To MariaDB, JSON is text with a check.
    columns: "SELECT column_name, IF(FALSE /*M!100322 OR data_type = 'longtext' AND EXISTS (
                  SELECT 1 FROM information_schema.check_constraints k
                  WHERE k.constraint_schema = c.table_schema AND k.table_name = c.table_name
                  AND k.constraint_name = c.column_name AND k.check_clause LIKE 'json_valid(%') */, 'json', data_type),
                IF(is_nullable = 'NO' AND column_default IS NULL AND extra = '' AND data_type <> 'enum', '1', '0'),
                IF(extra LIKE '%VIRTUAL GENERATED%' OR extra LIKE '%STORED GENERATED%', '1', '0')
              FROM information_schema.columns c
              WHERE table_schema = COALESCE(NULLIF(?, ''), DATABASE()) AND table_name = ? ORDER BY ordinal_position",
    keys: "SELECT index_name, COALESCE(column_name, '') FROM information_schema.statistics
           WHERE table_schema = COALESCE(NULLIF(?, ''), DATABASE()) AND table_name = ? AND non_unique = 0
           ORDER BY index_name <> 'PRIMARY', index_name, seq_in_index",
    kind: |name| match name {
        "bit" | "year" | "tinyint" | "smallint" | "mediumint" | "int" | "bigint" => Kind::Integer,
        "float" => Kind::Single,
        "json" => Kind::Json,
        "datetime" | "timestamp" => Kind::Timestamp,
        _ if BINARY_TYPES.iter().any(|end| name.ends_with(end)) => Kind::Binary,
        _ => Kind::Plain,
    },
};

const BINARY_TYPES: [&str; 8] =
    ["blob", "binary", "vector", "geometry", "point", "linestring", "polygon", "collection"];

/// Errors about a row's values whose SQLSTATE does not say so: too large a row, a truncation, text
/// that a character set lacks, no partition for it, and a failed check.
const ROW_ERRORS: [u16; 8] = [1118, 1265, 1300, 1366, 1526, 3819, 3854, 3988];
/// What an upsert's guard gives for a row that clashes on another key than its own.
const SUBQUERY_HAS_ROWS: u16 = 1242;
/// MariaDB's error for a table that has used up its `AUTO_INCREMENT`.
const OUT_OF_NUMBERS: u16 = 167;

struct Connection {
    conn: Conn,
    largest_packet: usize,
}

pub fn server(
    rest: &str,
    address: Address,
    check: &mut Check<'_>,
) -> Result<Box<dyn Server>, Invalid> {
    let opts =
        Opts::from_url(&format!("mysql:{rest}")).map_err(|error| check.error("url", error))?;
    if opts.db_name().is_none() {
        return Err(check.error("url", "it must end in the name of a database"));
    }
    let is_secure = address.ssl || opts.ssl_opts().is_some();
    let password = address.password.map(|secret| secret.0).or(opts.pass().map(str::to_owned));
    let tls = is_secure.then(|| tls(&address.tls, check)).transpose()?;
    address.tls.build(false, check)?;
    let opts = OptsBuilder::from_opts(opts)
        .pass(password)
        .ssl_opts(tls)
        .prefer_socket(false)
        .client_found_rows(true)
        .stmt_cache_size(KEPT_STATEMENTS)
        .tcp_keepalive(Some(Duration::from_secs(30)));
    Ok(Box::new(Opts::from(opts)))
}

fn tls(settings: &ClientSettings, check: &mut Check<'_>) -> Result<SslOpts, Invalid> {
    for key in
        ["include-protocols", "exclude-protocols", "include-cipher-suites", "exclude-cipher-suites"]
    {
        if check.has(key) {
            return Err(check.error(key, "with MySQL, only the server can restrict this"));
        }
    }
    let ClientParts { trust, checks_name, identity } = settings.parts(check)?;
    let pem = |label: &str, der: &[u8]| {
        format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", BASE64_STANDARD.encode(der))
    };
    let identity = identity.map(|identity| {
        let chain: String = identity.chain.iter().map(|der| pem("CERTIFICATE", der)).collect();
        let key = pem(key_label(&identity.key), identity.key.secret_der());
        ClientIdentity::new(chain.into_bytes().into(), key.into_bytes().into())
    });
    let roots = trust.iter().flat_map(|trust| &trust.certificates);
    Ok(SslOpts::default()
        .with_root_certs(roots.map(|der| der.to_vec().into()).collect())
        .with_disable_built_in_roots(trust.is_some())
        .with_danger_accept_invalid_certs(trust.is_none())
        .with_danger_skip_domain_validation(!checks_name)
        .with_client_identity(identity))
}

fn key_label(key: &PrivateKeyDer<'_>) -> &'static str {
    match key {
        PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
        PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
        _ => "PRIVATE KEY",
    }
}

#[async_trait]
impl Server for Opts {
    async fn connect(&self, timeout: Duration) -> Result<Box<dyn Dialect>> {
        let place = || format!("cannot connect to {}:{}", self.ip_or_hostname(), self.tcp_port());
        let mut conn = Conn::new(self.clone()).await.map_err(classify).with_context(place)?;
        // In other modes, the server cuts a value to fit its column, and gives a key of 0 a new number.
        let settings = format!(
            "SET NAMES utf8mb4, autocommit = 1, time_zone = '+00:00', wait_timeout = 31536000,
             sql_mode = CONCAT_WS(',', NULLIF(@@sql_mode, ''), 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO'),
             @flumen_timeout = {}",
            timeout.as_secs().max(1)
        );
        conn.query_drop(settings).await.map_err(classify)?;
        let largest = conn.query_first("SELECT @@max_allowed_packet").await.map_err(classify)?;
        Ok(Box::new(Connection { conn, largest_packet: largest.unwrap_or(1 << 20) }))
    }
}

#[async_trait]
impl Dialect for Connection {
    fn syntax(&self) -> &'static Syntax {
        &SYNTAX
    }

    async fn run(&mut self, script: &str) -> Result<()> {
        self.conn.query_drop(script).await.map_err(classify)
    }

    async fn execute(&mut self, sql: &str, values: &[Value<'_>]) -> Result<u64> {
        self.conn.exec_drop(sql, bound(values)).await.map_err(classify)?;
        Ok(self.conn.affected_rows())
    }

    async fn query(&mut self, sql: &str, values: &[Value<'_>]) -> Result<Vec<Vec<String>>> {
        let rows: Vec<Row> = self.conn.exec(sql, bound(values)).await.map_err(classify)?;
        let text = |value| match value {
            mysql_async::Value::Bytes(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            other => other.as_sql(true),
        };
        Ok(rows.into_iter().map(|row| row.unwrap().into_iter().map(text).collect()).collect())
    }

    fn largest_statement(&self) -> usize {
        self.largest_packet.saturating_sub(64)
    }
}

fn bound(values: &[Value<'_>]) -> Vec<mysql_async::Value> {
    let bound = values.iter().map(|value| match value {
        Value::Null => mysql_async::Value::NULL,
        Value::Number(_) if let Some(number) = value.parse() => mysql_async::Value::Int(number),
        Value::Number(_) if let Some(number) = value.parse() => mysql_async::Value::UInt(number),
        _ => mysql_async::Value::Bytes(value.bytes().to_vec()),
    });
    bound.collect()
}

fn classify(error: Error) -> anyhow::Error {
    let Error::Server(error) = error else { return anyhow!("{error}") };
    // Bad data, a broken constraint, or a trigger's own signal.
    let is_about_row = ["22", "23", "45"].iter().any(|class| error.state.starts_with(class));
    match error.code {
        SUBQUERY_HAS_ROWS => {
            Refused("another row has the same value in a unique key".into()).into()
        }
        OUT_OF_NUMBERS => anyhow!("{error}"),
        code if is_about_row || ROW_ERRORS.contains(&code) => Refused(error.message).into(),
        _ => anyhow!("{error}"),
    }
}
