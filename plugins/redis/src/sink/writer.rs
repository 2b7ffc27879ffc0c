//! The open sink. Writes add to a round, and a commit sends it in one transaction with the marks.
//!
//! The marks are a hash, which is watched from before it is read. So of two transactions that hold
//! the same events, one of them from a connection that was given up, only one is carried out.

use std::sync::Arc;

use anyhow::{Context as _, ensure};
use flumen_engine::flow::Marks;
use flumen_engine::plugin::{Commit, Outcome, Writer};
use flumen_engine::storage::Changes;
use flumen_engine::{Batch, Context, Result, async_trait};
use tokio::sync::Mutex;

use super::Writing;
use super::round::Round;
use super::targets::Targets;
use crate::connection::Connection;
use crate::resp::{Refusal, Replies, Request, Token};
use crate::server::Server;

pub struct RedisWriter {
    server: Arc<Server>,
    writing: Arc<Writing>,
    /// Pub/sub has none.
    marks_key: Option<String>,
    context: Context,
    link: Option<Link>,
    round: Round,
}

struct Link {
    connection: Arc<Mutex<Connection>>,
    marks: Option<Marks>,
}

impl RedisWriter {
    pub(super) fn new(
        server: Arc<Server>,
        writing: Arc<Writing>,
        marks_key: Option<String>,
        context: Context,
    ) -> Self {
        Self { server, writing, marks_key, context, link: None, round: Round::default() }
    }
}

impl Link {
    async fn open(server: &Server, marks_key: Option<&str>, context: &Context) -> Result<Self> {
        let (mut connection, mut marks) = (server.connect().await?, None);
        if let Some(key) = marks_key {
            let mut request = Request::of(&["WATCH", key]);
            let mut replies = connection.exchange(request.command(&["HGETALL", key], 0)).await?;
            let (_watching, mut entries) = (replies.value()?, Vec::new());
            for _ in 0..replies.array()? / 2 {
                entries.push((str::from_utf8(replies.text()?)?, str::from_utf8(replies.text()?)?));
            }
            let restored = Marks::restore(entries, context);
            marks = Some(restored.with_context(|| format!("the marks in {key} are damaged"))?);
        }
        Ok(Self { connection: Arc::new(Mutex::new(connection)), marks })
    }
}

#[async_trait]
impl Writer for RedisWriter {
    async fn write(&mut self, mut batches: Vec<Batch>) -> Result<Outcome> {
        let marks_key = self.marks_key.as_deref();
        let link = match &mut self.link {
            Some(link) => link,
            none => none.insert(Link::open(&self.server, marks_key, &self.context).await?),
        };
        if let Some(marks) = &mut link.marks {
            batches.iter_mut().for_each(|batch| marks.skip_stored(batch));
        }
        let mut targets = Targets::of(&batches, &self.writing);
        if link.marks.is_some() {
            targets.probe(&mut *link.connection.lock().await, &self.writing).await?;
        }
        let refused = self.round.add(batches, &targets, &self.writing);
        Ok(Outcome { refused, ..Outcome::stored() })
    }

    fn commit(&mut self) -> Commit {
        let Some(link) = &mut self.link else { return Box::pin(async { Ok(Outcome::stored()) }) };
        let (connection, round) = (link.connection.clone(), std::mem::take(&mut self.round));
        let marks = self.marks_key.clone().zip(link.marks.as_mut().map(Marks::changes));
        let (writing, context) = (self.writing.clone(), self.context.clone());
        Box::pin(async move {
            let (connection, request) = (&mut *connection.lock().await, &round.request);
            let failed = match &marks {
                Some((key, changes)) => transact(connection, request, key, changes).await?,
                None => failures(&mut connection.exchange(request).await?, request.commands)?,
            };
            let mut outcome = Outcome::stored();
            for (events, refusal) in round.events_of(&failed) {
                // A key can change between its probe and the transaction, whose marks then stand.
                if marks.is_some() || writing.blames_events(refusal) {
                    outcome.refused.push(events, refusal.to_string());
                } else {
                    outcome.retry.push(events);
                }
            }
            if let Some((_, refusal)) = failed.first().filter(|_| !outcome.retry.is_empty()) {
                context.report(format_args!("{refusal}; trying again"));
            }
            Ok(outcome)
        })
    }

    fn batch_limit(&self) -> usize {
        self.writing.batch_size()
    }

    fn is_full(&self) -> bool {
        self.round.events() >= self.writing.batch_size()
    }
}

/// Carries out all of `commands` and `changes`, or fails having done nothing that marks do not show.
async fn transact(
    connection: &mut Connection,
    commands: &Request,
    marks_key: &str,
    changes: &Changes,
) -> Result<Vec<(usize, Refusal)>> {
    let mut request = Request::of(&["MULTI"]);
    request.append(commands);
    for change in changes.iter() {
        match change {
            (name, Some(mark)) => request.command(&["HSET", marks_key, name, mark], 0),
            (name, None) => request.command(&["HDEL", marks_key, name], 0),
        };
    }
    let before_exec = request.commands;
    request.command(&["EXEC"], 0).command(&["WATCH", marks_key], 0);
    let mut replies = connection.exchange(&request).await?;
    // A command that is refused here, as for OOM, READONLY or LOADING, aborts the transaction.
    (0..before_exec).try_for_each(|_| replies.value().map(drop))?;
    ensure!(replies.value()? != Token::Nil, "another connection has changed {marks_key}");
    let failed = failures(&mut replies, commands.commands)?;
    replies.succeeded().map(|()| failed)
}

/// Those of the next `count` replies that are errors, each with its index.
fn failures(replies: &mut Replies<'_>, count: usize) -> Result<Vec<(usize, Refusal)>> {
    let mut failed = Vec::new();
    for index in 0..count {
        if let Token::Error(text) = replies.token()? {
            failed.push((index, Refusal::new(text)));
        }
    }
    Ok(failed)
}
