//! Choosing a free name for a file.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Result, ensure};
use flumen_engine::Event;
use flumen_engine::plugin::{NewFile, PathManager};
use flumen_engine::storage::{Changes, Journal, Storage};
use flumen_engine::template::Template;
use serde::{Deserialize, Serialize};

const KEY_PREFIX: &str = "number/";
/// Beyond this many series of names, the numbers of the longest unused are forgotten.
const MOST_SERIES: usize = 4096;

/// Where a roller's files go and what they are called.
pub struct Naming {
    /// An absolute folder, a slash, and the start of each name. Each result has files of its own.
    pub place: Template,
    /// Gives the rest of the name.
    pub path_manager: Box<dyn PathManager>,
    /// Ends the name, unless that already ends so.
    pub suffix: String,
    /// Stands before the name until the file is closed.
    pub in_use_prefix: String,
    /// Stands after the name until the file is closed.
    pub in_use_suffix: String,
}

/// A file's paths while it is open and after.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Names {
    pub in_use: String,
    pub closed: String,
}

/// The last number given in each series of names, so that a name is not used again when its file
/// has been taken away.
pub struct Numbers {
    last: HashMap<String, Last>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Last {
    number: u64,
    given: i64,
}

impl Naming {
    /// The path, once closed, of the first file of a sink that starts with `event`.
    pub fn first_path(&self, event: Event<'_>) -> Option<String> {
        let mut place = String::new();
        self.place.render_path(event, &mut place);
        let opened = event.received();
        let period_start = self.path_manager.period(event.time()).map_or(opened, |time| time.start);
        let file = NewFile { sink_started: opened, opened, period_start, number: 1 };
        self.names(&place, &file).ok().map(|names| names.closed)
    }

    fn names(&self, place: &str, file: &NewFile) -> Result<Names> {
        let own = self.path_manager.name(file);
        ensure!(
            !own.is_empty() && !own.contains('/'),
            "the path manager gave `{own}`, which is not a file's name"
        );
        let (folder, start) = place.rsplit_once('/').unwrap_or_default();
        let name =
            format!("{start}{}{}", own.strip_suffix(&self.suffix).unwrap_or(&own), self.suffix);
        Ok(Names {
            in_use: format!("{folder}/{}{name}{}", self.in_use_prefix, self.in_use_suffix),
            closed: format!("{folder}/{name}"),
        })
    }
}

impl Numbers {
    pub fn load(journal: &Journal) -> Result<Self> {
        Ok(Self { last: journal.entries(KEY_PREFIX)?.into_iter().collect() })
    }

    /// The first names in the file's series that are both free. Only a series that can come up again
    /// after a restart, as one of a period does, needs its number in `changes`.
    pub fn choose(
        &mut self,
        naming: &Naming,
        storage: &dyn Storage,
        place: &str,
        file: NewFile,
        changes: &mut Changes,
    ) -> Result<Names> {
        let series = naming.names(place, &NewFile { number: 1, ..file })?.closed;
        let mut number = self.last.get(&series).map_or(0, |last| last.number);
        let is_free = |path: &str| storage.stat(Path::new(path)).map(|found| found.is_none());
        let names = loop {
            number += 1;
            let names = naming.names(place, &NewFile { number, ..file })?;
            ensure!(
                number == 1 || names.closed != series,
                "the path manager gives {series} whatever the file's number"
            );
            if is_free(&names.closed)? && (names.in_use == names.closed || is_free(&names.in_use)?)
            {
                break names;
            }
        };
        let last = Last { number, given: file.opened };
        if naming.path_manager.period(file.opened).is_some() {
            changes.set(format!("{KEY_PREFIX}{series}"), &last);
        }
        self.last.insert(series, last);
        self.forget_oldest(changes);
        Ok(names)
    }

    /// Forgets a quarter at a time, so that the sorting is rare.
    fn forget_oldest(&mut self, changes: &mut Changes) {
        if self.last.len() > MOST_SERIES {
            let mut by_age: Vec<_> =
                self.last.iter().map(|(series, last)| (last.given, series.clone())).collect();
            by_age.sort_unstable();
            for (_, series) in by_age.into_iter().take(MOST_SERIES / 4) {
                self.last.remove(&series);
                changes.remove(format!("{KEY_PREFIX}{series}"));
            }
        }
    }
}
