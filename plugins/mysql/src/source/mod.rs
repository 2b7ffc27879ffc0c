//! The `mysql_binlog` source.

mod capture;
mod directory;
mod store;

use std::sync::Arc;

use flumen_engine::config::{Check, Invalid};
use flumen_engine::plugin::{Plugin, Source};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::decoder::Options;
use crate::feed::Feed;
use crate::format::Format;
use crate::mirror::Shipper;
use crate::pointer::{Start, parse_position, parse_time};
use crate::replica::ReplicaSettings;
use crate::tables::{TablePattern, Tables};
use capture::Capture;
use directory::Directory;

/// Reads the binary log of MySQL or MariaDB, and makes an event of each changed row.
///
/// Events get the headers `database`, `table`, `type`, `timestamp` and, if the table has a primary
/// key, `key` and `keyColumns`. It goes on from its saved pointer; else from the start that is
/// given; else from the oldest log.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct MysqlBinlog {
    /// The folder of the log's files, which are followed with no connection to the server.
    directory: Option<String>,
    /// The files' name before their number, such as `binlog`, if the folder has several series.
    base_name: Option<String>,
    /// The tables to capture, such as `shop.*, crm.order_?`. The default is all but the server's own.
    #[serde(default)]
    tables: Vec<String>,
    /// Tables to leave out, in the same form.
    #[serde(default)]
    exclude_tables: Vec<String>,
    /// The body's shape: `json`, `canal` or `debezium`; or `raw`, the files' bytes for `binlog_mirror`.
    #[serde(default)]
    format: Shape,
    /// Whether DDL makes events. The default is true, but false with `debezium`.
    include_ddl: Option<bool>,
    /// Whether a change that is logged as a statement, with no rows, stops the source. Otherwise
    /// the statement becomes a dead letter.
    #[serde(default)]
    require_rows: bool,
    /// Starts with the transaction at this place, such as `binlog.000002:812`.
    start_position: Option<String>,
    /// Starts with the transactions that are not in this GTID set, of MySQL's kind or MariaDB's.
    start_gtids: Option<String>,
    /// Starts with the first commit at or after this time, which is local unless it has a zone.
    start_time: Option<String>,
    #[serde(rename = "+replica")]
    replica: ReplicaSettings,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Shape {
    #[default]
    Json,
    Canal,
    Debezium,
    Raw,
}

flumen_engine::register!(MysqlBinlog);

impl Plugin for MysqlBinlog {
    type Kind = dyn Source;
    const NAMES: &[&str] = &["mysql_binlog"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Source>, Invalid> {
        let included = patterns(check, "tables", &self.tables);
        let excluded = patterns(check, "excludeTables", &self.exclude_tables);
        let start = self.start(check)?;
        let mut tables = Tables { included: included?, excluded: excluded? };
        let replica = self.replica.build(&start, &mut tables, check)?;
        let format = match self.format {
            Shape::Json => Format::Json,
            Shape::Canal => Format::Canal,
            Shape::Debezium => Format::Debezium,
            Shape::Raw => return Shipper::build(self.directory, self.base_name, start, check),
        };
        let feed: Arc<dyn Feed> = match (self.directory, replica) {
            (Some(folder), None) => {
                Arc::new(Directory { folder: folder.into(), base_name: self.base_name })
            }
            (None, Some(replica)) => Arc::new(replica),
            _ => {
                let problem = "set either this, the folder of the log, or `url`, its server";
                return Err(check.error("directory", problem));
            }
        };
        let includes_ddl = self.include_ddl.unwrap_or(format != Format::Debezium);
        let name = check.name().to_owned();
        let options = Options {
            tables,
            format,
            includes_ddl,
            requires_rows: self.require_rows,
            name,
            ..Options::default()
        };
        Ok(Box::new(Capture { feed, options, start }))
    }
}

impl MysqlBinlog {
    fn start(&self, check: &mut Check<'_>) -> Result<Start, Invalid> {
        let (key, start) = match (&self.start_position, &self.start_gtids, &self.start_time) {
            (None, None, None) => return Ok(Start::Oldest),
            (Some(text), None, None) => (
                "startPosition",
                parse_position(text).map(|(file, position)| Start::Position { file, position }),
            ),
            (None, Some(text), None) => {
                ("startGtids", text.parse().map(Start::After).map_err(|error| format!("{error:#}")))
            }
            (None, None, Some(text)) => ("startTime", parse_time(text).map(Start::Time)),
            (position, ..) => (
                if position.is_some() { "startPosition" } else { "startGtids" },
                Err("set only one of startPosition, startGtids and startTime".to_owned()),
            ),
        };
        start.map_err(|problem| check.error(key, problem))
    }
}

fn patterns(
    check: &mut Check<'_>,
    key: &str,
    texts: &[String],
) -> Result<Vec<TablePattern>, Invalid> {
    texts
        .iter()
        .map(|text| text.parse().map_err(|problem: String| check.error(key, problem)))
        .collect()
}
