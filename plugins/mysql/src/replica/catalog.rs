//! Tables' definitions from the server, and from where in the log on each is true.
//!
//! The server tells only the present. That holds for older rows back to the last statement that
//! changed the table, so the log between the start and the present is searched for such statements.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;

use super::client::{Client, ServerError, quoted};
use super::dump::{Item, Request};
use super::server::{Peer, Spot};
use crate::binlog::events::Query;
use crate::binlog::frame::{Description, Header, kind};
use crate::feed::Fed;
use crate::schema::tables_changed_by;
use crate::tables::Tables;

/// How often to ask about what changes while it is asked about.
const TRIES: usize = 3;
/// A database or table is gone, or is not this account's to see.
const GONE_OR_DENIED: [u16; 4] = [1044, 1049, 1142, 1146];

/// A table, or with no `table` a database.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name {
    pub database: String,
    pub table: String,
}

/// A definition, and the end of the statement after which it holds, unless it holds from the start.
pub struct Dated {
    pub after: Option<Spot>,
    pub name: Name,
    pub statement: String,
}

/// Finds the DDL among a dump's events.
#[derive(Default)]
pub struct DdlWatch(Description);

impl DdlWatch {
    /// The tables and databases that an event may change.
    #[inline]
    pub fn changed_by(&mut self, header: Header, event: &[u8]) -> Result<Vec<(String, String)>> {
        match header.kind {
            kind::FORMAT_DESCRIPTION => self.0 = Description::read(event)?,
            kind::QUERY if self.0.body(event)?.ends_with(b"\0BEGIN") => {}
            kind::QUERY | kind::MARIADB_COMPRESSED_QUERY => {
                let query = Query::read(header.kind, self.0.verified_body(event)?)?;
                return Ok(tables_changed_by(&query.database, &query.text()));
            }
            _ => {}
        }
        Ok(Vec::new())
    }
}

impl Name {
    /// Whether a server tells letter case apart is its own setting.
    fn folded(&self) -> Self {
        Self { database: self.database.to_lowercase(), table: self.table.to_lowercase() }
    }

    pub fn defined_as(&self, statement: String) -> Fed {
        Fed::Definition { database: self.database.clone(), statement }
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}.{}", quoted(&self.database), quoted(&self.table))
    }
}

impl Client {
    /// The captured tables in the order of their names, and whether each has transactions.
    pub async fn tables(&mut self, captured: &Tables) -> Result<Vec<(Name, bool)>> {
        let select = "SELECT table_schema, table_name, engine FROM information_schema.tables \
            WHERE table_type IN ('BASE TABLE', 'SYSTEM VERSIONED') \
            AND table_schema <> 'performance_schema'";
        let mut tables = Vec::new();
        for [database, table, engine] in self.rows(select).await? {
            if captured.captures(&database, &table) {
                tables.push((Name { database, table }, engine == "InnoDB"));
            }
        }
        tables.sort();
        Ok(tables)
    }

    /// The databases that could hold a captured table, whose character sets new tables take.
    pub async fn databases(&mut self, captured: &Tables) -> Result<Vec<Name>> {
        let all = self.rows("SELECT schema_name FROM information_schema.schemata").await?;
        let some = all.into_iter().filter(|[database]| captured.captures_some_of(database));
        Ok(some.map(|[database]| Name { database, table: String::new() }).collect())
    }

    /// The statement that would create a table or database as it is now.
    pub async fn definition(&mut self, name: &Name) -> Result<String> {
        let what = match name.table.as_str() {
            "" => format!("DATABASE {}", quoted(&name.database)),
            _ => format!("TABLE {name}"),
        };
        let [_, statement] = self.row(&format!("SHOW CREATE {what}")).await?;
        Ok(statement)
    }
}

/// The definitions of `wanted` for a dump that begins at `start`, in the order of the log.
pub async fn learn(
    peer: &Peer<'_>,
    mut wanted: BTreeSet<Name>,
    start: &Request,
) -> Result<Vec<Dated>> {
    let mut learnt = Vec::new();
    for _ in 0..TRIES {
        if wanted.is_empty() {
            break;
        }
        let mut client = peer.connect().await?;
        let (before, mut present) = (client.log_end().await?.0, Vec::new());
        for name in std::mem::take(&mut wanted) {
            match client.definition(&name).await {
                Err(error)
                    if ServerError::code_of(&error)
                        .is_some_and(|code| GONE_OR_DENIED.contains(&code)) => {}
                statement => present.push((name, statement?)),
            }
        }
        // A statement is logged before its effect can be seen, so all that matter end by here.
        let (after, _) = client.log_end().await?;
        client.close().await;
        if present.is_empty() {
            break;
        }
        let changes = last_changes(peer, start, &after).await?;
        for (name, statement) in present {
            match changes.get(&name.folded()) {
                Some(spot) if *spot > before => _ = wanted.insert(name),
                spot => learnt.push(Dated { after: spot.cloned(), name, statement }),
            }
        }
    }
    learnt.sort_by(|one, other| one.after.cmp(&other.after));
    Ok(learnt)
}

/// Where the last statement that changed each table or database ends, looking at least up to `end`.
async fn last_changes(peer: &Peer<'_>, start: &Request, end: &Spot) -> Result<HashMap<Name, Spot>> {
    let mut dump = peer.dump(start, None).await?;
    let (mut changes, mut watch) = (HashMap::new(), DdlWatch::default());
    loop {
        let changed = match dump.take()? {
            Some(Item::End) => return Ok(changes),
            Some(Item::Event(header, event)) => watch.changed_by(header, event)?,
            Some(_) => continue,
            None => {
                if Spot::new(&dump.file, dump.position) >= *end {
                    return Ok(changes);
                }
                dump.fill().await?;
                continue;
            }
        };
        for (database, table) in changed {
            changes.insert(Name { database, table }.folded(), Spot::new(&dump.file, dump.position));
        }
    }
}
