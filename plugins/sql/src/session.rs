//! Transactions that carry the sink's marks.
//!
//! The table of marks has rows of `sink`, `name` and a JSON `value`. A sink's row `writer` holds the
//! format's version and a token. Every transaction first locks that row and checks the token, and a
//! new connection changes the token before it reads the marks. So it waits for whatever an earlier
//! connection still has under way, and that one can commit nothing afterwards.

use std::collections::HashMap;

use anyhow::{Context as _, ensure};
use flumen_engine::storage::Changes;
use flumen_engine::{Result, new_stream};
use serde::{Deserialize, Serialize};

use crate::database::{Database, Name, Shape};
use crate::value::Value;

const VERSION: u32 = 1;
const WRITER: &str = "writer";

#[derive(Deserialize, Serialize)]
struct Claim {
    version: u32,
    #[serde(default)]
    token: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Idle,
    Open,
    /// A transaction has failed, so no later one may follow it.
    Broken,
}

pub struct Session {
    pub database: Database,
    /// The sink's rows in the table of marks.
    pub entries: HashMap<String, String>,
    /// Changes to those rows that go out with the next commit.
    pub notes: Changes,
    pub sink: String,
    marks: Shape,
    state: State,
}

impl Session {
    /// Takes over from the earlier connections of the sink that has the id `sink`.
    pub async fn claim(mut database: Database, table: &Name, sink: &str) -> Result<Self> {
        if database.describe(table).await?.is_none() {
            let create = format!(
                "CREATE TABLE IF NOT EXISTS {} (sink VARCHAR(100) NOT NULL, name VARCHAR(190) NOT NULL,
                 value TEXT NOT NULL, PRIMARY KEY (sink, name)){}",
                table.quoted(database.syntax),
                if database.syntax.is_mysql { " ENGINE InnoDB COLLATE utf8mb4_bin" } else { "" }
            );
            database.run(&create).await.with_context(|| format!("cannot create {table}"))?;
        }
        let table = database.table(table).await?;
        let columns = ["sink", "name", "value"].into_iter().map(|name| table.column(name));
        let marks = Shape::new(table.clone(), columns.collect::<Result<_>>()?, 2);
        let mut session = Self {
            database,
            entries: HashMap::new(),
            notes: Changes::default(),
            sink: sink.to_owned(),
            marks,
            state: State::Open,
        };
        if let Some(held) = session.lock().await? {
            let Claim { version, .. } =
                serde_json::from_str(&held).context("the marks are damaged")?;
            ensure!(version <= VERSION, "the marks are of format {version}, from a later flumen");
        }
        let mut changes = Changes::default();
        changes.set(WRITER, &Claim { version: VERSION, token: new_stream() });
        session.commit(changes).await?;
        for row in session.database.select(&session.marks, &[sink], false).await? {
            session.entries.entry(row[0].clone()).or_insert_with(|| row[1].clone());
        }
        Ok(session)
    }

    /// Starts a transaction, unless one is open.
    pub async fn begin(&mut self) -> Result<()> {
        let state = std::mem::replace(&mut self.state, State::Broken);
        ensure!(state != State::Broken, "the last transaction has failed");
        if state == State::Idle {
            let held = self.lock().await?;
            ensure!(
                held.as_ref() == self.entries.get(WRITER),
                "another connection has taken the marks of `{}`; each sink needs an `id` of its own",
                self.sink
            );
        }
        self.state = State::Open;
        Ok(())
    }

    async fn lock(&mut self) -> Result<Option<String>> {
        self.database.run(self.database.syntax.begin).await?;
        let rows = self.database.select(&self.marks, &[&self.sink, WRITER], true).await;
        Ok(rows.context("cannot lock the marks")?.into_iter().flatten().next())
    }

    /// Commits the open transaction together with `changes`.
    pub async fn commit(&mut self, later: Changes) -> Result<()> {
        let mut changes = std::mem::take(&mut self.notes);
        changes.append(later);
        if self.state == State::Idle && changes.is_empty() {
            return Ok(());
        }
        self.begin().await?;
        self.state = State::Broken;
        let (mut set, mut removed) = (Vec::new(), Vec::new());
        for (name, json) in changes.iter() {
            let key = [Value::text(&self.sink), Value::text(name)];
            if let Some(json) = json {
                set.extend(key.into_iter().chain([Value::text(json)]));
                self.entries.insert(name.to_owned(), json.to_owned());
            } else {
                removed.extend(key);
                self.entries.remove(name);
            }
        }
        self.database.insert(&self.marks, &set).await?;
        self.database.delete(&self.marks, &removed).await?;
        self.database.run(self.database.syntax.commit).await.context("cannot commit")?;
        self.state = State::Idle;
        Ok(())
    }
}
