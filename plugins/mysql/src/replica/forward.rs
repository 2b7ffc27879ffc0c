//! From a dump to the decoder, with each definition from the server at its place.

use std::collections::{BTreeSet, VecDeque};
use std::path::Path;

use anyhow::Result;
use tokio::sync::oneshot;

use super::catalog::{self, Dated, DdlWatch, Name};
use super::dump::{Dump, Item, Request};
use super::server::Peer;
use crate::binlog::frame::kind;
use crate::feed::{Fed, Outlet};
use crate::tables::Tables;

pub struct Forwarder<'a> {
    peer: &'a Peer<'a>,
    tables: &'a Tables,
    out: &'a Outlet,
    /// In the order of the log.
    definitions: VecDeque<Dated>,
    /// The captured tables that DDL has named since the last rows.
    changed: Vec<(String, String)>,
    /// All that has arrived is sent at once.
    events: Vec<u8>,
}

impl<'a> Forwarder<'a> {
    pub fn new(
        peer: &'a Peer<'a>,
        tables: &'a Tables,
        out: &'a Outlet,
        definitions: Vec<Dated>,
    ) -> Self {
        let definitions = definitions.into();
        Self { peer, tables, out, definitions, changed: Vec::new(), events: Vec::new() }
    }

    /// Large transactions pass through files in `scratch`.
    pub async fn run(mut self, mut dump: Dump, scratch: &Path) -> Result<()> {
        let followed = self.follow(&mut dump, scratch).await;
        followed.and(self.flush().await)
    }

    async fn follow(&mut self, dump: &mut Dump, scratch: &Path) -> Result<()> {
        let mut watch = DdlWatch::default();
        loop {
            if !self.definitions.is_empty() {
                self.send_due_definitions(dump).await?;
            }
            let room = dump.unread();
            match dump.take()? {
                Some(Item::Event(header, event)) => {
                    // The decoder names the place of an event that cannot be read.
                    for name in watch.changed_by(header, event).unwrap_or_default() {
                        if !name.1.is_empty() && self.tables.captures(&name.0, &name.1) {
                            self.changed.push(name);
                        }
                    }
                    let begins_rows =
                        matches!(header.kind, kind::TABLE_MAP | kind::TRANSACTION_PAYLOAD);
                    if begins_rows && !self.changed.is_empty() {
                        let event = event.to_vec();
                        self.learn_changed(dump).await?;
                        self.events = event;
                        continue;
                    }
                    if self.events.is_empty() {
                        self.events.reserve_exact(room);
                    }
                    self.events.extend_from_slice(event);
                }
                Some(Item::Large(header)) => {
                    let event = dump.spill(&header, scratch).await?;
                    if !self.changed.is_empty() {
                        self.learn_changed(dump).await?;
                    }
                    self.send(Fed::Spilled(header, event)).await?;
                }
                Some(Item::File) => {
                    self.send(Fed::File { name: dump.file.clone(), position: dump.start() })
                        .await?;
                }
                Some(Item::Heartbeat) => self.send(Fed::CaughtUp).await?,
                Some(Item::End) => return self.send(Fed::CaughtUp).await,
                None => {
                    self.flush().await?;
                    dump.fill().await?;
                }
            }
        }
    }

    /// Asks the server about tables that DDL has left unknown, as `LIKE` an unknown one does. Sends
    /// all earlier events.
    async fn learn_changed(&mut self, dump: &mut Dump) -> Result<()> {
        let ((answer, lacking), changed) = (oneshot::channel(), std::mem::take(&mut self.changed));
        self.send(Fed::Lacking(changed, answer)).await?;
        let lacking = lacking.await?.into_iter().map(|(database, table)| Name { database, table });
        let mut wanted = BTreeSet::from_iter(lacking);
        wanted.retain(|name| self.definitions.iter().all(|dated| dated.name != *name));
        if !wanted.is_empty() {
            let here = Request::At(dump.file.clone(), dump.position);
            self.definitions.extend(catalog::learn(self.peer, wanted, &here).await?);
            self.definitions.make_contiguous().sort_by(|one, other| one.after.cmp(&other.after));
        }
        self.send_due_definitions(dump).await
    }

    async fn send_due_definitions(&mut self, dump: &mut Dump) -> Result<()> {
        let is_due = |Dated { after, .. }: &mut Dated| {
            after
                .as_ref()
                .is_none_or(|spot| spot.position <= dump.position && spot.file == dump.file)
        };
        while let Some(Dated { name, statement, .. }) = self.definitions.pop_front_if(is_due) {
            self.send(name.defined_as(statement)).await?;
        }
        Ok(())
    }

    async fn send(&mut self, fed: Fed) -> Result<()> {
        self.flush().await?;
        self.out.send(fed).await
    }

    async fn flush(&mut self) -> Result<()> {
        if self.events.is_empty() {
            return Ok(());
        }
        self.out.send(Fed::Streamed(std::mem::take(&mut self.events).into())).await
    }
}
