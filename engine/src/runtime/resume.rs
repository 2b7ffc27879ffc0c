//! Where a stop has found the sinks of a channel in the middle of a batch.
//!
//! Sources and channels keep their positions by whole batches, so the next start gets such a batch
//! again. Its delivered part is left out then, for the sake of receivers that cannot skip repeats.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::storage::Access;
use crate::{Batch, Context};

const FILE: &str = "resume.json";
const VERSION: u32 = 1;
/// Points in streams that never come again give way to newer ones.
const MOST_POINTS: usize = 64;

#[derive(Default, Deserialize, Serialize)]
pub(super) struct ResumePoints {
    version: u32,
    points: Vec<Point>,
    #[serde(skip)]
    has_changed: bool,
}

/// All that the channel gets of the stream, on this route and before this offset, is delivered.
#[derive(Deserialize, Serialize)]
struct Point {
    stream: u64,
    route: u64,
    offset: u64,
}

fn path(context: &Context) -> PathBuf {
    context.state_dir().join(FILE)
}

impl ResumePoints {
    /// A file that cannot be read costs only repeats, so it does not stop the start.
    pub fn load(context: &Context) -> Self {
        let read = || -> Result<Self> {
            let Some(text) = context.storage().read(&path(context))? else {
                return Ok(Self::default());
            };
            let loaded: Self = serde_json::from_slice(&text)?;
            ensure!(loaded.version == VERSION, "it has version {}", loaded.version);
            Ok(loaded)
        };
        crate::blocking(read).unwrap_or_else(|error| {
            let path = path(context);
            context.report(format_args!("{}: {error:#}; some events may repeat", path.display()));
            Self { has_changed: true, ..Self::default() }
        })
    }

    pub fn skip_delivered(&self, batch: &mut Batch) {
        let Some(origin) = batch.origin() else { return };
        let is_its = |point: &Point| (point.stream, point.route) == (origin.stream, origin.route);
        if let Some(point) = self.points.iter().find(|point| is_its(point)) {
            batch.retain(|event| event.offset() >= point.offset);
        }
    }

    /// Takes the undelivered batches in their order, each with whether it is the rest of one that
    /// will come again whole.
    pub fn note<'a>(&mut self, undelivered: impl Iterator<Item = (&'a Batch, bool)>) {
        let mut seen = HashSet::new();
        for (batch, is_begun) in undelivered {
            if let Some((origin, first)) = batch.origin().zip(batch.events().next())
                && seen.insert(origin.stream)
                && is_begun
                && origin.route != 0
            {
                self.points.retain(|point| point.stream != origin.stream);
                let (stream, route) = (origin.stream, origin.route);
                self.points.insert(0, Point { stream, route, offset: first.offset() });
                self.has_changed = true;
            }
        }
        self.points.truncate(MOST_POINTS);
    }

    pub fn save(mut self, context: &Context) {
        if !self.has_changed {
            return;
        }
        self.version = VERSION;
        let write = || -> Result<()> {
            let storage = context.storage();
            storage.create_dirs(context.state_dir(), Access::Private)?;
            Ok(storage.write_atomically(&path(context), &serde_json::to_vec(&self)?)?)
        };
        if let Err(error) = crate::blocking(write) {
            context.report(format_args!("{error:#}; some events may repeat at the next start"));
        }
    }
}
