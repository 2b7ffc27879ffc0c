//! Going through events in order, up to one that cannot be applied.

use std::collections::HashMap;

use anyhow::{Error, anyhow, ensure};
use flumen_engine::flow::Marks;
use flumen_engine::{Batch, Context, Event, Refusals, Result, async_trait};
use tokio::sync::Mutex;

use super::apply::Applier;
use super::change::{Changes, Head, Target};
use super::{Copies, ddl, deed};
use crate::search::Search;
use crate::session::Session;
use crate::writer::Worker;

pub struct Copier {
    copies: Copies,
    context: Context,
    /// By the source's name for the table.
    targets: HashMap<String, Target>,
}

/// The events that are still to be applied.
struct Queue<'a> {
    /// Each is a batch and an index in it.
    events: &'a [(&'a Batch, usize)],
    marks: &'a mut Marks,
}

/// Why the event after some changes to rows is not among them.
enum Halt<'a> {
    End,
    Ddl(Head<'a>),
    Unfit(Error),
}

impl<'a> Queue<'a> {
    fn get(&self, index: usize) -> Option<Event<'a>> {
        self.events.get(index).map(|(batch, index)| batch.event(*index))
    }

    /// Moves the marks over `count` events.
    fn pass(&mut self, count: usize) {
        let passed;
        (passed, self.events) = self.events.split_at(count);
        let runs = passed.chunk_by(|one, next| std::ptr::eq(one.0, next.0));
        for (batch, last) in runs.filter_map(<[_]>::last) {
            self.marks.skip_stored(&mut batch.select([*last]));
        }
    }
}

/// What `skip` calls an event.
fn position(event: Event<'_>) -> String {
    let position = Head::read(event).ok().map(|head| head.position.into_owned());
    position.filter(|text| !text.is_empty()).unwrap_or_else(|| event.offset().to_string())
}

impl Copier {
    pub fn new(copies: Copies, context: Context) -> Self {
        Self { copies, context, targets: HashMap::new() }
    }

    /// Reads the changes to rows at the front of the queue.
    async fn read<'a>(
        &mut self,
        session: &mut Session,
        queue: &Queue<'a>,
        changes: &mut Changes<'a>,
    ) -> Result<Halt<'a>> {
        while let Some(event) = queue.get(changes.list.len()) {
            let head = match Head::read(event) {
                Ok(head) => head,
                Err(error) => return Ok(Halt::Unfit(error)),
            };
            let Some(action) = head.action else { return Ok(Halt::Ddl(head)) };
            let key = event.header("keyColumns");
            let known = self.targets.get_mut(&*head.table);
            let pushed = match known.filter(|known| known.key_header.as_deref() == key) {
                Some(target) if head.database == self.copies.database() => {
                    changes.push(&head, action, target)
                }
                _ => self.learn(session, &head, key).await?,
            };
            if let Err(error) = pushed {
                return Ok(Halt::Unfit(error));
            }
        }
        Ok(Halt::End)
    }

    /// Looks up the copy of an event's table. The inner error is the event's own.
    async fn learn(
        &mut self,
        session: &mut Session,
        head: &Head<'_>,
        key: Option<&str>,
    ) -> Result<Result<()>> {
        let name = match self.copies.of(&head.database, &head.table) {
            Ok(name) => name,
            Err(error) => return Ok(Err(error)),
        };
        // Changes that are in order must share their table.
        let table = match self.targets.get(&*head.table) {
            Some(known) => Some(known.table.clone()),
            None => session.database.describe(&name).await?,
        };
        let target = table.ok_or_else(|| anyhow!("there is no table {name}"));
        Ok(target.and_then(|table| Target::new(table, key)).map(|target| {
            session.notes.set(deed(&name), &true);
            self.targets.insert(head.table.to_string(), target);
        }))
    }

    /// Goes on if the operator has said so, and else commits the `done` events before this one.
    async fn stop_at(
        &self,
        session: &mut Session,
        queue: &mut Queue<'_>,
        done: usize,
        cause: Error,
    ) -> Result<()> {
        let position = queue.get(done).map(position).unwrap_or_default();
        if self.copies.skip.contains(&position) {
            self.context.report(format_args!("skipped the change at {position}: {cause:#}"));
            return Ok(());
        }
        queue.pass(done);
        session.commit(queue.marks.changes()).await?;
        Err(anyhow!(
            "the sync has stopped at {position}: {cause:#}. Mend the cause, or add the position to `sync.skip`"
        ))
    }

    async fn define(
        &mut self,
        session: &mut Session,
        queue: &mut Queue<'_>,
        head: &Head<'_>,
    ) -> Result<()> {
        session.commit(queue.marks.changes()).await?;
        self.targets.clear();
        session.database.forget_statements();
        let (position, sql) = (&head.position, &head.sql);
        if self.copies.skip.iter().any(|skipped| skipped == position) {
            self.context.note(format_args!("skipped the statement at {position}: {sql}"));
        } else if let Err(cause) = ddl::apply(session, &self.copies, head).await {
            return Err(anyhow!(
                "the sync has stopped at {position}, at the statement \"{sql}\": {cause:#}. Mend the cause, or \
                 make the change by hand and add the position to `sync.skip`"
            ));
        }
        queue.pass(1);
        session.commit(queue.marks.changes()).await
    }
}

#[async_trait]
impl Worker for Copier {
    async fn write(
        &mut self,
        session: &Mutex<Session>,
        marks: &mut Marks,
        mut batches: Vec<Batch>,
    ) -> Result<Refusals> {
        ensure!(
            batches.iter().all(Marks::apply_to),
            "a sync needs each change once and in order; use a route that `flumen check` calls exactly once"
        );
        // The real marks move only as far as the events are applied.
        let mut ahead = marks.clone();
        batches.iter_mut().for_each(|batch| ahead.skip_stored(batch));
        let events =
            batches.iter().flat_map(|batch| (0..batch.len()).map(move |index| (batch, index)));
        let events: Vec<_> = events.collect();
        let (mut queue, session) = (Queue { events: &events, marks }, &mut *session.lock().await);
        while !queue.events.is_empty() {
            let mut changes = Changes::default();
            let halt = self.read(session, &queue, &mut changes).await?;
            let values = changes.cells.values();
            let applier = Applier { changes: &changes.list, values: &values };
            let mut search = Search::over(changes.list.len());
            session.begin().await?;
            while let Some((done, reason)) =
                search.next_refusal(&mut session.database, &applier).await?
            {
                self.stop_at(session, &mut queue, done, Error::msg(reason)).await?;
            }
            queue.pass(changes.list.len());
            match halt {
                Halt::End => {}
                Halt::Ddl(head) => self.define(session, &mut queue, &head).await?,
                Halt::Unfit(cause) => {
                    self.stop_at(session, &mut queue, 0, cause).await?;
                    queue.pass(1);
                }
            }
        }
        Ok(Refusals::none())
    }
}
