//! The rows of the captured tables, as they are at one place in the log.
//!
//! One connection locks the tables against writes, for just as long as another needs to open a read
//! view and note where the log ends. So each change to them is either in the view or after the place.

use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use bytes::Bytes;
use flumen_engine::Context;

use crate::feed::{Fed, Outlet};
use crate::replica::catalog::Name;
use crate::replica::client::{Client, ServerError, is_end, literal};
use crate::replica::server::{Peer, Spot};
use crate::schema::Table;
use crate::tables::Tables;

/// Writers queue behind a lock that waits, so it soon gives up, and is tried again.
const LOCK_WAIT_SECONDS: u32 = 2;
/// A server may have to pass over many deleted rows before it can send one.
const PATIENCE: Duration = Duration::from_secs(600);

/// Sends the tables' definitions and rows, and returns the place from which the log goes on.
pub async fn send(
    peer: &Peer<'_>,
    captured: &Tables,
    out: &Outlet,
    context: &Context,
) -> Result<Spot> {
    let (mut reader, mut locker) = (peer.connect().await?, peer.connect().await?);
    let listed = reader.tables(captured).await?;
    // Were this taken for an empty snapshot, the rows would be missing for good.
    ensure!(
        !listed.is_empty(),
        "the account can see no table for the snapshot; grant it SELECT, mend `tables`, or turn off `snapshot`"
    );
    let viewed = open_view(&mut reader, &mut locker, &listed).await;
    viewed.context("cannot lock the tables for the moment that a snapshot needs")?;
    let (at, mut gtids) = reader.log_end().await?;
    let [time] = reader.row("SELECT UNIX_TIMESTAMP()").await?;
    let mut locker = Some(locker);
    let mut tables = listed.clone();
    // Those with no transactions have no read view, so they are read first, under the lock.
    tables.sort_by_key(|(_, has_transactions)| *has_transactions);
    let locked = tables.partition_point(|(_, has_transactions)| !has_transactions);
    if let Some(locker) = locker.take_if(|_| locked == 0) {
        locker.close().await;
    }
    ensure!(reader.tables(captured).await? == listed, "a table was created as the snapshot began");

    reader.packets.patience = PATIENCE;
    if reader.is_mariadb {
        let select = format!("SELECT BINLOG_GTID_POS({}, {})", literal(&at.file), at.position);
        gtids = reader.row::<1>(&select).await?[0].parse()?;
    }
    context.note(format_args!(
        "taking a snapshot of {} tables at {}:{}",
        tables.len(),
        at.file,
        at.position
    ));
    let mut snapshot = Snapshot { reader, at, time: time.parse()?, out };
    for (index, (name, _)) in tables.iter().enumerate() {
        context.metrics().set_gauge("snapshot_tables_left", (tables.len() - index) as u64);
        snapshot
            .send_table(name)
            .await
            .with_context(|| format!("the snapshot of {name} failed"))?;
        if let Some(mut locker) = locker.take_if(|_| index + 1 == locked) {
            // It fails if the lock was lost with its connection.
            locker.query("UNLOCK TABLES").await?;
            locker.close().await;
        }
    }
    context.metrics().set_gauge("snapshot_tables_left", 0);
    snapshot.reader.close().await;
    out.send(Fed::Gtids(gtids)).await?;
    Ok(snapshot.at)
}

async fn open_view(
    reader: &mut Client,
    locker: &mut Client,
    tables: &[(Name, bool)],
) -> Result<()> {
    let waits = format!(
        "lock_wait_timeout = {LOCK_WAIT_SECONDS}, innodb_lock_wait_timeout = {LOCK_WAIT_SECONDS}"
    );
    // A server's limit on statements would end the reading of a large table.
    let no_limit = if reader.is_mariadb {
        "/*M!100101 , max_statement_time = 0 */"
    } else {
        "/*!50708 , max_execution_time = 0 */"
    };
    reader.query(&format!("SET {waits} {no_limit}")).await?;
    reader.query("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ").await?;
    // InnoDB then locks too, which waits for prepared XA transactions. Their rows are logged already.
    locker.query(&format!("SET {waits}, autocommit = 0, innodb_table_locks = 1")).await?;
    let locks: Vec<_> = tables.iter().map(|(name, _)| format!("{name} READ")).collect();
    locker.query(&format!("LOCK TABLES {}", locks.join(", "))).await?;
    reader.query("START TRANSACTION WITH CONSISTENT SNAPSHOT").await?;
    // Once it has used a table, a transaction keeps others from altering it.
    for some in tables.chunks(50) {
        let uses: Vec<_> =
            some.iter().map(|(name, _)| format!("SELECT 1 FROM {name} WHERE 0")).collect();
        reader.query(&uses.join(" UNION ALL ")).await?;
    }
    Ok(())
}

struct Snapshot<'a> {
    reader: Client,
    at: Spot,
    time: u32,
    out: &'a Outlet,
}

impl Snapshot<'_> {
    async fn send_table(&mut self, name: &Name) -> Result<()> {
        let statement = self.reader.definition(name).await?;
        let select = format!("SELECT {} FROM {name}", Table::parse(&statement)?.select_list());
        self.out.send(name.defined_as(statement)).await?;
        self.reader.start(&select).await?;
        loop {
            let packets = &mut self.reader.packets;
            let (mut rows, mut is_whole) = (Vec::with_capacity(packets.unread()), false);
            while !is_whole && let Some(taken) = packets.take() {
                let payload = ServerError::check(packets.payload(taken))?;
                is_whole = is_end(payload);
                rows.extend_from_slice(if is_whole { &[] } else { payload });
            }
            if is_whole || !rows.is_empty() {
                let (Name { database, table }, rows) = (name.clone(), Bytes::from(rows));
                let at = (self.at.file.clone(), self.at.position);
                self.out.send(Fed::Snapshot { database, table, rows, at, time: self.time }).await?;
            }
            if is_whole {
                return Ok(());
            }
            packets.fill().await?;
        }
    }
}
