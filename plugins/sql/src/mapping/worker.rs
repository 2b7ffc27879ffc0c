//! Turning events into rows, and writing them. An event reaches all of its tables or none.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::ensure;
use flumen_engine::flow::Marks;
use flumen_engine::{Batch, Refusals, Result, async_trait, json};
use tokio::sync::Mutex;

use super::amount::Amount;
use super::fold;
use super::source::{Fields, Source};
use crate::database::{Database, Shape};
use crate::search::{Search, Work};
use crate::session::Session;
use crate::value::{Cells, Kind, Value};
use crate::writer::Worker;

pub struct Mapper {
    pub targets: Vec<Target>,
    pub paths: Vec<String>,
}

pub struct Target {
    pub shape: Shape,
    /// One for each of the shape's columns.
    pub sources: Vec<Source>,
}

/// The indexes of a batch and of an event in it.
type Place = (usize, usize);

/// Events as rows.
struct Encoded {
    /// For each target, a row for each of `places`.
    cells: Vec<Cells>,
    places: Vec<Place>,
    refused: Vec<(Place, String)>,
}

struct Rows<'a>(Vec<(&'a Shape, Vec<Value<'a>>)>);

impl Target {
    fn push_row(
        &self,
        fields: &Fields<'_>,
        scratch: &mut String,
        cells: &mut Cells,
    ) -> Result<(), String> {
        let Shape { table, columns, key, sums, .. } = &self.shape;
        for (index, (source, column)) in self.sources.iter().zip(columns).enumerate() {
            let column = &table.columns[*column];
            let fault = |problem| format!("the column {}.{} {problem}", table.name, column.name);
            source.push(fields, column.kind, scratch, cells).map_err(fault)?;
            // MySQL would round it, and a sum of such amounts would depend on the batch.
            if column.kind == Kind::Integer && Amount::has_fraction(cells.last_bytes()) {
                return Err(fault("takes only whole numbers"));
            }
            if cells.last_is_null() && !(*key..columns.len() - sums).contains(&index) {
                return Err(fault("needs a value, and the event has none for it"));
            }
        }
        Ok(())
    }
}

impl Mapper {
    fn encode(&self, batches: &[Batch]) -> Encoded {
        let mut cells: Vec<_> = self.targets.iter().map(|_| Cells::default()).collect();
        let (mut places, mut refused) = (Vec::new(), Vec::new());
        let (mut found, mut scratch) = (vec![None; self.paths.len()], String::new());
        for (number, batch) in batches.iter().enumerate() {
            for (index, event) in batch.events().enumerate() {
                let json = match self.paths.is_empty() {
                    true => Ok(""),
                    false => json::find(event.body(), &self.paths, &mut found),
                };
                let pushed = json.map_err(str::to_owned).and_then(|json| {
                    let fields = Fields { event, json, found: &found };
                    let mut targets = self.targets.iter().zip(&mut cells);
                    targets.try_for_each(|(target, cells)| {
                        target.push_row(&fields, &mut scratch, cells)
                    })
                });
                let Err(reason) = pushed else {
                    places.push((number, index));
                    continue;
                };
                refused.push(((number, index), reason));
                for (target, cells) in self.targets.iter().zip(&mut cells) {
                    cells.truncate(places.len() * target.sources.len());
                }
            }
        }
        Encoded { cells, places, refused }
    }
}

#[async_trait]
impl Worker for Mapper {
    async fn write(
        &mut self,
        session: &Mutex<Session>,
        marks: &mut Marks,
        mut batches: Vec<Batch>,
    ) -> Result<Refusals> {
        batches.iter_mut().for_each(|batch| marks.skip_stored(batch));
        let Encoded { cells, places, mut refused } = self.encode(&batches);
        let rows =
            self.targets.iter().zip(&cells).map(|(target, cells)| (&target.shape, cells.values()));
        let rows = Rows(rows.collect());
        let mut session = session.lock().await;
        session.begin().await?;
        let (database, mut search, mut is_checked) =
            (&mut session.database, Search::over(places.len()), false);
        while let Some((row, reason)) = search.next_refusal(database, &rows).await? {
            // A table that has changed under the mapping may refuse every event.
            if !std::mem::replace(&mut is_checked, true) {
                for Target { shape: Shape { table, .. }, .. } in &self.targets {
                    ensure!(
                        database.table(&table.name).await? == *table,
                        "{} has changed",
                        table.name
                    );
                }
            }
            refused.push((places[row], reason));
        }
        Ok(refusals(&batches, refused))
    }
}

fn refusals(batches: &[Batch], refused: Vec<(Place, String)>) -> Refusals {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for ((batch, event), reason) in refused {
        groups.entry((batch, reason)).or_default().push(event);
    }
    let mut refusals = Refusals::none();
    for ((batch, reason), events) in groups {
        refusals.push(batches[batch].select(events), reason);
    }
    refusals
}

impl Work for Rows<'_> {
    async fn apply(&self, database: &mut Database, events: Range<usize>) -> Result<()> {
        for (shape, values) in &self.0 {
            let width = shape.columns.len();
            fold::write(database, shape, &values[events.start * width..events.end * width]).await?;
        }
        Ok(())
    }
}
