//! Finding the events that the database refuses among many that it takes.

use std::ops::Range;

use flumen_engine::Result;

use crate::database::{Database, Refused};

/// Events whose statements can be run for any range of them.
pub trait Work: Sync {
    fn apply(
        &self,
        database: &mut Database,
        events: Range<usize>,
    ) -> impl Future<Output = Result<()>> + Send;
}

/// Applies events in their order. A range that is refused is undone, and tried again in halves.
pub struct Search {
    /// The next one is the last.
    ranges: Vec<Range<usize>>,
}

impl Search {
    pub fn over(events: usize) -> Self {
        Self { ranges: Vec::from_iter((events > 0).then_some(0..events)) }
    }

    /// Goes on up to the next event that is refused, and gives its index and the reason.
    pub async fn next_refusal(
        &mut self,
        database: &mut Database,
        work: &impl Work,
    ) -> Result<Option<(usize, String)>> {
        while let Some(range) = self.ranges.pop() {
            database.run("SAVEPOINT flumen").await?;
            let Err(error) = work.apply(database, range.clone()).await else {
                database.run("RELEASE SAVEPOINT flumen").await?;
                continue;
            };
            if !error.is::<Refused>() {
                return Err(error);
            }
            let undone =
                database.run("ROLLBACK TO SAVEPOINT flumen; RELEASE SAVEPOINT flumen").await;
            undone.map_err(|undoing| undoing.context(format!("{error:#}")))?;
            if range.len() == 1 {
                return Ok(Some((range.start, format!("{error:#}"))));
            }
            let middle = range.start + range.len() / 2;
            self.ranges.extend([middle..range.end, range.start..middle]);
        }
        Ok(None)
    }
}
