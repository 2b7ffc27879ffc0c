//! Joining lines, such as those of a stack trace, into one event.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Line, LineFormat};
use crate::BatchBuilder;
use crate::config::{Check, Invalid, Millis};
use crate::pattern::Pattern;

const JAVA_CONTINUATION: &str =
    r"^(?:[ \t]|Caused by:|(?:[a-z_$][\w$]*\.)+[\w$]*(?:Exception|Error|Throwable)(?::|$))";

/// The settings for [`Multiline`], the same on every source that has them.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct MultilineSettings {
    /// `java` joins stack traces to the line before them.
    multiline: Option<Preset>,
    /// A regex for the lines that begin an event. Other lines join the one before them.
    #[serde(rename = "multiline.start")]
    start: Option<Pattern>,
    /// A regex for the lines that join the one before them.
    #[serde(rename = "multiline.continuation")]
    continuation: Option<Pattern>,
    /// How long the input must be quiet before its last event counts as complete.
    #[serde(rename = "multiline.timeout", default = "Millis::of::<1000>")]
    timeout: Millis,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Preset {
    Java,
}

/// A rule for which lines belong to the event before them.
#[derive(Clone, Debug)]
pub struct Multiline {
    pattern: Pattern,
    /// Whether a line that matches begins an event, rather than continuing one.
    matches_start: bool,
    /// How long the input must be quiet before its last event counts as complete.
    pub timeout: Duration,
}

impl MultilineSettings {
    /// The rule, if the settings ask for one.
    pub fn build(self, check: &mut Check<'_>) -> Result<Option<Multiline>, Invalid> {
        let (pattern, matches_start) = match (self.multiline, self.start, self.continuation) {
            (None, None, None) => return Ok(None),
            (Some(Preset::Java), None, None) => (
                Pattern::new(JAVA_CONTINUATION).map_err(|error| check.error("multiline", error))?,
                false,
            ),
            (None, Some(start), None) => (start, true),
            (None, None, Some(continuation)) => (continuation, false),
            _ => {
                return Err(check.error(
                    "multiline",
                    "set only one of `multiline`, `multiline.start` and `multiline.continuation`",
                ));
            }
        };
        Ok(Some(Multiline { pattern, matches_start, timeout: self.timeout.0 }))
    }
}

impl Multiline {
    /// Pushes the complete events in `data`, and returns the number of bytes that they took.
    pub(super) fn join(
        &self,
        format: &LineFormat,
        data: &[u8],
        flush: bool,
        builder: &mut BatchBuilder,
    ) -> usize {
        let mut body = Vec::new();
        let mut last: Option<Line> = None;
        let mut taken = 0;
        for line in format.lines(data, flush) {
            let text = format.charset.decode(&data[line.text.clone()]);
            if let Some(last) = &mut last {
                // A line that the regex gives up on begins an event, which loses nothing.
                let belongs = !last.continues
                    && self.pattern.is_match(&text).is_ok_and(|found| found != self.matches_start);
                if belongs && line.text.end - taken <= format.longest() {
                    body.push(b'\n');
                } else {
                    last.continues |= belongs;
                    taken = last.describe(&mut builder.push(&body));
                    body.clear();
                }
            }
            body.extend_from_slice(&text);
            last = Some(line);
        }
        last.filter(|last| flush || last.continues)
            .map_or(taken, |last| last.describe(&mut builder.push(&body)))
    }
}
