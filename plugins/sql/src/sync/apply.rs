//! Applying many changes with few statements, to the same end as one by one.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use anyhow::bail;
use flumen_engine::Result;

use super::change::{Action, Change};
use crate::database::{Database, Refused, Shape, Syntax};
use crate::search::Work;
use crate::value::Value;

type Values<'a> = &'a [Value<'a>];

pub struct Applier<'a> {
    pub changes: &'a [Change],
    pub values: Values<'a>,
}

/// What the absolute changes of one table come to.
struct Net<'a> {
    /// That of whole rows, once there is one.
    shape: &'a Shape,
    keys: Vec<Fate<'a>>,
    places: HashMap<Values<'a>, usize>,
}

struct Fate<'a> {
    key: Values<'a>,
    /// Whether a row with this key was changed or deleted.
    had_row: bool,
    row: Option<Values<'a>>,
}

/// Changes of one action and shape, with nothing between them whose order matters.
struct Run<'a> {
    first: &'a Change,
    values: Vec<Value<'a>>,
}

impl<'a> Net<'a> {
    fn fate(&mut self, key: Values<'a>) -> &mut Fate<'a> {
        let place = *self.places.entry(key).or_insert_with(|| {
            self.keys.push(Fate { key, had_row: false, row: None });
            self.keys.len() - 1
        });
        &mut self.keys[place]
    }

    fn add(&mut self, change: &'a Change, values: Values<'a>) {
        let (row, old_key) = values.split_at(change.shape.columns.len());
        let key = &row[..change.shape.key];
        if change.action != Action::Insert {
            let fate = self.fate(if change.action == Action::Update { old_key } else { key });
            // A row that began here was never written, and a collation may take its key for another's.
            fate.had_row |= fate.row.take().is_none();
        }
        if change.action != Action::Delete {
            self.shape = &change.shape;
            self.fate(key).row = Some(row);
        }
    }

    async fn write(self, database: &mut Database) -> Result<()> {
        // Rows may have traded the values of another unique key, so the old ones must all go first.
        let replaces = self.shape.table.keys.len() > 1;
        let gone = self.keys.iter().filter(|fate| fate.had_row && (replaces || fate.row.is_none()));
        let gone: Vec<_> = gone.flat_map(|fate| fate.key).copied().collect();
        database.delete(self.shape, &gone).await?;
        let rows: Vec<_> =
            self.keys.iter().filter_map(|fate| fate.row).flatten().copied().collect();
        database.insert(self.shape, &rows).await
    }
}

impl Run<'_> {
    fn takes(&self, change: &Change) -> bool {
        let Change { action, shape, is_unchecked, .. } = self.first;
        (*action, *is_unchecked) == (change.action, change.is_unchecked)
            && Arc::ptr_eq(shape, &change.shape)
    }

    async fn write(self, database: &mut Database) -> Result<()> {
        if !self.first.is_unchecked {
            return self.send(database).await;
        }
        // An insert that is checked after all can only fail, but other changes would cascade.
        let Syntax { links_off, links_off_if_allowed, links_on, .. } = database.syntax;
        database
            .run(if self.first.action == Action::Insert { links_off_if_allowed } else { links_off })
            .await?;
        let sent = self.send(database).await;
        sent.and(database.run(links_on).await)
    }

    async fn send(&self, database: &mut Database) -> Result<()> {
        let shape = &self.first.shape;
        match self.first.action {
            Action::Insert => database.insert(shape, &self.values).await,
            Action::Delete => database.delete(shape, &self.values).await,
            Action::Update => {
                for values in self.values.chunks(shape.columns.len() + shape.key) {
                    if !database.update(shape, values).await? {
                        bail!(Refused(format!("{} lacks the row to be updated", shape.table.name)));
                    }
                }
                Ok(())
            }
        }
    }
}

impl Work for Applier<'_> {
    async fn apply(&self, database: &mut Database, events: Range<usize>) -> Result<()> {
        let (mut nets, mut run) = (Vec::<Net<'_>>::new(), None::<Run<'_>>);
        for change in &self.changes[events] {
            let Change { action, shape, first_cell, is_absolute, .. } = change;
            let old_key = if *action == Action::Update { shape.key } else { 0 };
            let values = &self.values[*first_cell..][..shape.columns.len() + old_key];
            let is_own = |other: &Shape| Arc::ptr_eq(&other.table, &shape.table);
            let is_over = |run: &mut Run<'_>| match is_absolute {
                true => is_own(&run.first.shape),
                false => !run.takes(change),
            };
            if let Some(run) = run.take_if(is_over) {
                run.write(database).await?;
            }
            let net = nets.iter().rposition(|net| is_own(net.shape));
            if *is_absolute {
                let net = net.unwrap_or_else(|| {
                    nets.push(Net { shape, keys: Vec::new(), places: HashMap::new() });
                    nets.len() - 1
                });
                nets[net].add(change, values);
                continue;
            }
            if let Some(net) = net {
                nets.swap_remove(net).write(database).await?;
            }
            run.get_or_insert_with(|| Run { first: change, values: Vec::new() })
                .values
                .extend(values);
        }
        if let Some(run) = run {
            run.write(database).await?;
        }
        for net in nets {
            net.write(database).await?;
        }
        Ok(())
    }
}
