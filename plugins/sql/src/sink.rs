//! The sink's settings.

use std::sync::Arc;

use flumen_engine::config::{Check, Invalid, Seconds, Text};
use flumen_engine::plugin::{Plugin, Sink, Writer};
use flumen_engine::storage::{Access, Journal};
use flumen_engine::{Context, Event, Result, async_trait, blocking};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::database::{Address, Name};
use crate::mapping::{Mapping, TableSettings};
use crate::sync::Copies;
use crate::writer::{Plan, SqlWriter};

const LONGEST_ID: usize = 100;

/// Writes events to tables of SQLite, MySQL, MariaDB or PostgreSQL.
///
/// Marks are committed with the rows, so rows and counts are exact after a crash. An event that the
/// database refuses becomes a dead letter. With `sync`, it keeps copies of MySQL's tables instead.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Settings {
    #[serde(rename = "+address")]
    address: Address,
    /// Statements to run on each new connection, such as `CREATE TABLE IF NOT EXISTS`.
    setup: Option<Text>,
    /// The tables that get a row of each event. YAML needs no list.
    #[serde(rename = "tables")]
    _names: Option<String>,
    // `Mapping` reads these keys. They stand here for the reference.
    #[serde(default, rename = "tables.<table>")]
    _tables: TableSettings,
    #[serde(default)]
    sync: Copies,
    /// The table that holds the marks. It is created if it is absent.
    #[serde(default = "marks_table")]
    marks_table: String,
    /// The name of this sink's marks, which no other sink may use. Without it, a random one that is
    /// kept with the agent's state.
    id: Option<String>,
    /// How long the database may take to answer, and a dead agent's transaction may stay open.
    #[serde(default = "Seconds::of::<60>")]
    timeout: Seconds,
}

fn marks_table() -> String {
    "flumen_marks".to_owned()
}

struct SqlSink {
    plan: Arc<Plan>,
    id: Option<String>,
}

flumen_engine::register!(Settings);

impl Plugin for Settings {
    type Kind = dyn Sink;
    const NAMES: &[&str] = &["sql"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Sink>, Invalid> {
        let job = match check.has("sync") {
            true if self.address.is_sqlite() => {
                Err(check.error("url", "a sync needs MySQL or PostgreSQL"))
            }
            true => self.sync.build(check),
            false => Mapping::build(check),
        };
        let server = self.address.build(check);
        if self.timeout.0.is_zero() {
            return Err(check.error("timeout", "it must be more than 0"));
        }
        if let Some(id) = &self.id {
            if id.len() > LONGEST_ID {
                return Err(check.error("id", format_args!("it may have {LONGEST_ID} characters")));
            }
            if let Some(other) = check.claim(format!("sql marks {id}")) {
                return Err(check.error("id", format_args!("{other} has the same one")));
            }
        }
        let plan = Plan {
            server: server?,
            timeout: self.timeout.0,
            setup: self.setup.map(|text| text.0).filter(|text| !text.trim().is_empty()),
            marks_table: Name::parse(&self.marks_table),
            job: job?,
        };
        Ok(Box::new(SqlSink { plan: Arc::new(plan), id: self.id }))
    }
}

#[async_trait]
impl Sink for SqlSink {
    async fn open(&self, context: Context) -> Result<Box<dyn Writer>> {
        let id = self.id.clone().map_or_else(|| blocking(|| kept_id(&context)), Ok)?;
        Ok(Box::new(SqlWriter::new(self.plan.clone(), context, id)))
    }

    fn destination(&self, event: Event<'_>) -> Option<String> {
        let tables = self.plan.job.tables(event).into_iter().map(|name| format!("table {name}"));
        tables.reduce(|all, next| format!("{all}, {next}"))
    }

    fn keeps_marks(&self) -> bool {
        true
    }
}

/// Names alone would not do, since the sinks of many agents are all called `k1`.
fn kept_id(context: &Context) -> Result<String> {
    let (storage, folder) = (context.storage(), context.state_dir());
    storage.create_dirs(folder, Access::Private)?;
    let _lock = storage.lock(folder)?;
    Journal::open(storage, &folder.join("sql.state"), "sql")?.id()
}
