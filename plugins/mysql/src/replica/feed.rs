//! From the pointer to a dump, and from the dump to the decoder.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use flumen_engine::{Context, async_trait};

use super::catalog;
use super::client::Client;
use super::dump::{FILE_HEAD, Request};
use super::forward::Forwarder;
use super::server::{Peer, Server, Spot};
use crate::feed::{Fed, Feed, Outlet, Resume};
use crate::gtid::GtidSet;
use crate::pointer::{Pointer, Start};
use crate::snapshot;
use crate::tables::Tables;

/// Feeds the decoder from a server.
pub struct Replica {
    pub(super) server: Server,
    pub(super) tables: Tables,
    pub(super) by_gtid: bool,
    pub(super) takes_snapshot: bool,
    pub(super) heartbeat: Duration,
}

#[async_trait]
impl Feed for Replica {
    async fn run(&self, from: Resume, out: &Outlet, context: &Context) -> Result<()> {
        let (peer, mut client) = self.server.meet().await?;
        ensure!(peer.has_gtids || !self.by_gtid, "`gtid` needs a server with gtid_mode=ON");
        let mut unknown = BTreeSet::from_iter(client.databases(&self.tables).await?);
        if !self.takes_snapshot || matches!(from, Resume::Saved(..)) {
            unknown.extend(client.tables(&self.tables).await?.into_iter().map(|(name, _)| name));
        }
        if let Resume::Saved(_, history) = &from {
            unknown.retain(|name| !history.knows(&name.database, &name.table));
        }
        let request = match &from {
            Resume::Saved(pointer, _) => Some(self.resume(&peer, &mut client, pointer).await?),
            Resume::Fresh(_) if self.takes_snapshot => None,
            Resume::Fresh(start) => Some(self.begin(&peer, &mut client, start).await?),
        };
        client.close().await;
        out.send(Fed::Server(peer.name.clone())).await?;
        let request = match request {
            Some(request) => request,
            None => {
                let Spot { file, position, .. } =
                    snapshot::send(&peer, &self.tables, out, context).await?;
                Request::At(file, position)
            }
        };
        if let (Resume::Fresh(_), Request::After(set)) = (&from, &request) {
            out.send(Fed::Gtids(set.clone())).await?;
        }
        let follow = async {
            let definitions = catalog::learn(&peer, unknown, &request).await?;
            let dump =
                peer.dump(&request, Some(self.heartbeat).filter(|_| !context.is_once())).await?;
            context.note(format_args!("following {} from {request}", self.server.account));
            Forwarder::new(&peer, &self.tables, out, definitions)
                .run(dump, context.state_dir())
                .await
        };
        follow
            .await
            .with_context(|| format!("reading the log of {} from {request}", self.server.account))
    }
}

impl Replica {
    async fn begin(&self, peer: &Peer<'_>, client: &mut Client, start: &Start) -> Result<Request> {
        let (mut logs, _) = client.logs().await?;
        let file = match start {
            Start::After(set) if self.by_gtid => {
                check_has(peer, client, set).await?;
                return Ok(Request::After(set.clone()));
            }
            Start::Oldest | Start::After(_) => logs.swap_remove(0),
            Start::Position { file, .. } => {
                check_listed(file, &logs)?;
                file.clone()
            }
            Start::Time(time) => {
                // The last log that was begun before the time.
                let (mut low, mut high) = (0, logs.len());
                while high - low > 1 {
                    let middle = low.midpoint(high);
                    let (_, begun) = peer.birth_of(&logs[middle]).await?;
                    *if i64::from(begun) < *time { &mut low } else { &mut high } = middle;
                }
                logs.swap_remove(low)
            }
        };
        Ok(Request::At(file, FILE_HEAD))
    }

    async fn resume(
        &self,
        peer: &Peer<'_>,
        client: &mut Client,
        pointer: &Pointer,
    ) -> Result<Request> {
        let (file, (logs, lengths)) = (&pointer.file, client.logs().await?);
        // A log that was read while it had no GTIDs leaves an empty set, which says nothing.
        let gtids = pointer.gtids.as_ref().filter(|gtids| self.by_gtid && !gtids.is_empty());
        if let Some(last) = pointer.server.as_ref().filter(|last| **last != peer.name) {
            let gtids = gtids.with_context(|| {
                format!(
                    "the server has changed from {last} to {}, where {file}:{} means something \
                     else; only a source with `gtid = true` can follow a failover",
                    peer.name, pointer.position
                )
            })?;
            check_has(peer, client, gtids).await?;
            return Ok(Request::After(gtids.clone()));
        }
        let is_reset = match pointer.birth {
            Some(birth) if logs.contains(file) => peer.birth_of(file).await? != birth,
            _ => Spot::new(file, 0) > client.log_end().await?.0,
        };
        ensure!(
            !is_reset,
            "the server's logs were reset: it no longer has the {file} that was being read"
        );
        // The server would give the GTIDs that it lost to other transactions.
        let read = pointer.position + u64::from(pointer.sent > 0);
        ensure!(
            logs.iter().zip(lengths).all(|(name, length)| name != file || length >= read),
            "{file} is now shorter than what was read of it: the server has lost transactions, as \
             in a power cut with sync_binlog=0, and only deleting the source's state starts it anew"
        );
        match gtids {
            Some(gtids) => Ok(Request::After(gtids.clone())),
            None => check_listed(file, &logs).map(|()| Request::At(file.clone(), pointer.position)),
        }
    }
}

fn check_listed(file: &String, logs: &[String]) -> Result<()> {
    ensure!(
        logs.contains(file),
        "{file} is not on the server, whose logs run from {} to {}; if it was purged, its changes \
         are gone, and only deleting the source's state starts it anew",
        logs[0],
        logs[logs.len() - 1]
    );
    Ok(())
}

/// A server that lacks what was read is no successor, and would send a history of its own.
async fn check_has(peer: &Peer<'_>, client: &mut Client, read: &GtidSet) -> Result<()> {
    let logged = client.gtids().await?;
    ensure!(
        logged.covers(read),
        "{} is behind or has another history: it has the transactions `{logged}`, but the source is after `{read}`",
        peer.name
    );
    Ok(())
}
