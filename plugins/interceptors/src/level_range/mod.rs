//! Filtering by an event's level, wherever its logger put it.

mod level;
mod line;

use std::ops::{Range, RangeInclusive};

use flumen_engine::config::{Check, Invalid};
use flumen_engine::plugin::{Interceptor, Plugin};
use flumen_engine::{Batch, Event, Refusals};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::json::fields;
use level::{Level, Numbering};

const HEADERS: [&str; 6] =
    ["level", "flume.client.log4j.log.level", "levelname", "levelno", "severity", "Severity"];
const FIELDS: [&str; 8] =
    ["level", "log.level", "levelname", "levelno", "severity", "Level", "LogLevel", "data.@level"];

/// Keeps the events whose level lies in a range, and those that have no level.
///
/// It looks in the usual headers, then in the usual fields of a JSON body, or else in the first
/// line. The levels are TRACE, DEBUG, INFO, NOTICE, WARN, ERROR and FATAL, and the names that
/// Python, syslog and Java have for them.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Settings {
    /// The least severe level to keep.
    level_min: Option<Level>,
    /// The most severe level to keep.
    level_max: Option<Level>,
    /// The header that holds the level. With this or `field`, no other place is looked at.
    header: Option<String>,
    /// The path of the JSON field that holds the level.
    field: Option<String>,
    /// Whose numbers the levels are: `log4j`, `python`, `syslog` or `pino`. Without it, log4j's are
    /// read anywhere, Python's in `levelno` and syslog's in `Severity`.
    numbering: Option<Numbering>,
}

struct LevelRange {
    kept: RangeInclusive<Level>,
    headers: Vec<String>,
    fields: Vec<String>,
    reads_lines: bool,
    numbering: Option<Numbering>,
}

flumen_engine::register!(Settings);

impl Plugin for Settings {
    type Kind = dyn Interceptor;
    const NAMES: &[&str] = &["level_range"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Interceptor>, Invalid> {
        if !check.has("levelMin") && !check.has("levelMax") {
            return Err(check.error("", "set `levelMin`, `levelMax` or both"));
        }
        let kept = self.level_min.unwrap_or(Level::Trace)..=self.level_max.unwrap_or(Level::Off);
        if kept.is_empty() {
            let problem = "it is more severe than `levelMax`, so no level would be kept; swap them";
            return Err(check.error("levelMin", problem));
        }
        let reads_lines = self.header.is_none() && self.field.is_none();
        let (headers, fields) = match reads_lines {
            true => (HEADERS.map(str::to_owned).into(), FIELDS.map(str::to_owned).into()),
            false => (Vec::from_iter(self.header), Vec::from_iter(self.field)),
        };
        Ok(Box::new(LevelRange { kept, headers, fields, reads_lines, numbering: self.numbering }))
    }
}

impl LevelRange {
    #[inline]
    fn read(&self, name: &str, text: &str) -> Option<Level> {
        Level::read(text, self.numbering.unwrap_or_else(|| Numbering::usual_for(name)))
    }

    #[inline]
    fn in_headers(&self, event: Event<'_>) -> Option<Level> {
        self.headers.iter().find_map(|name| self.read(name, event.header(name)?))
    }

    #[inline]
    fn in_body(&self, body: &[u8], found: &mut [Option<Range<usize>>]) -> Option<Level> {
        if !self.fields.is_empty()
            && body.trim_ascii_start().starts_with(b"{")
            && let Ok(json) = fields::find(body, &self.fields, found)
        {
            return self.fields.iter().zip(found).find_map(|(path, bounds)| {
                self.read(path, &fields::text_of(&json[bounds.take()?])?)
            });
        }
        self.reads_lines.then(|| line::level(body))?
    }
}

impl Interceptor for LevelRange {
    fn intercept(&self, batch: &mut Batch) -> Refusals {
        let first = batch.events().next().filter(|_| batch.has_uniform_headers());
        let of_all = first.map(|first| self.in_headers(first));
        let mut found = vec![None; self.fields.len()];
        batch.retain(|event| {
            let in_headers = of_all.unwrap_or_else(|| self.in_headers(event));
            let level = in_headers.or_else(|| self.in_body(event.body(), &mut found));
            level.is_none_or(|level| self.kept.contains(&level))
        });
        Refusals::none()
    }
}
