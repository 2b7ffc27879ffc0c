//! Running DDL once on MySQL, where it is no part of a transaction.
//!
//! The sink first commits its intent, with a digest of the tables' definitions. If it finds that
//! intent again after a crash, the definitions tell whether the statement has run.

use anyhow::ensure;
use flumen_engine::Result;
use flumen_engine::storage::Changes;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use crate::database::{Database, Name};
use crate::session::Session;

const INTENT: &str = "ddl";
/// A killed agent's statement runs on, and its connection keeps this lock until that has ended.
const LOCK: &str = "LEFT(CONCAT('flumen ', ?), 64)";

#[derive(Deserialize, Serialize)]
struct Intent {
    position: String,
    /// Digests of the statement, since those of a snapshot share a position, and of its tables.
    script: u64,
    tables: u64,
}

/// `can_repeat` says that running it again is right if the definitions are as they were.
pub async fn run(
    session: &mut Session,
    position: &str,
    script: &str,
    tables: &[Name],
    can_repeat: bool,
) -> Result<()> {
    let sink = session.sink.clone();
    let taken = session.database.query(&format!("SELECT GET_LOCK({LOCK}, 1)"), &[&sink]).await?;
    ensure!(taken == [["1"]], "an earlier connection is still running it");
    let intent = Intent {
        position: position.to_owned(),
        script: xxh3_64(script.as_bytes()),
        tables: digest(&mut session.database, tables).await?,
    };
    let earlier = session.entries.get(INTENT).map(|json| serde_json::from_str::<Intent>(json));
    let earlier = earlier
        .transpose()?
        .filter(|earlier| earlier.position == position && earlier.script == intent.script);
    if earlier.as_ref().is_none_or(|earlier| earlier.tables == intent.tables) {
        ensure!(
            earlier.is_none() || can_repeat,
            "it was cut short, and may or may not have taken effect"
        );
        let mut changes = Changes::default();
        changes.set(INTENT, &intent);
        session.commit(changes).await?;
        session.database.run("SET wait_timeout = @flumen_timeout, foreign_key_checks = 0").await?;
        if let Err(error) = session.database.run_at_length(script).await {
            // A server that still answers has refused it, and later changes are the operator's.
            session.notes.remove(INTENT);
            _ = session.commit(Changes::default()).await;
            return Err(error);
        }
        session.database.run(session.database.syntax.links_on).await?;
    }
    session.notes.remove(INTENT);
    session.database.query(&format!("SELECT RELEASE_LOCK({LOCK})"), &[&sink]).await.map(drop)
}

async fn digest(database: &mut Database, tables: &[Name]) -> Result<u64> {
    let mut digest = Xxh3::new();
    for name in tables {
        let Some(table) = database.describe(name).await? else { continue };
        let shown = database.query(&format!("SHOW CREATE TABLE {}", table.quoted), &[]).await?;
        let words = shown.iter().flatten().flat_map(|text| text.split(' '));
        // A restart of the server may move the counter.
        words
            .filter(|word| !word.starts_with("AUTO_INCREMENT="))
            .for_each(|word| digest.update(word.as_bytes()));
    }
    Ok(digest.digest())
}
