//! Regular expressions with Java's meanings, matched against bytes.
//!
//! A pattern is translated for two engines. The linear one runs whenever it gives Java's answer.
//! The backtracking one takes look-around, back-references and possessives, and the few texts in
//! which `^` and `$` need them. As in Java, a search sees bytes that are not UTF-8 as U+FFFD.

mod class;
mod cursor;
mod replacement;
mod search;
#[cfg(test)]
mod tests;
mod translate;

use anyhow::{Result, anyhow};
use schemars::JsonSchema;
use serde::Deserialize;

pub use replacement::Replacement;
pub use search::{Groups, Searcher};
use translate::{Traits, Translation};

use crate::config::RegexText;

const MOST_BACKTRACKS: usize = 10_000_000;
const LARGEST_PROGRAM: usize = 64 << 20;
/// Java's line ends beyond CR and LF.
const RARE_LINE_ENDS: [&str; 3] = ["\u{85}", "\u{2028}", "\u{2029}"];

/// A compiled regular expression.
///
/// ```
/// use flumen_engine::pattern::Pattern;
///
/// let pattern = Pattern::new(r"^\p{Upper}+ .*done$").unwrap();
/// assert!(pattern.is_match(b"INFO caf\xE9 done\r\n").unwrap());
/// ```
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "RegexText")]
#[schemars(with = "String")]
pub struct Pattern {
    engines: Engines,
    traits: Traits,
    /// The name of each group, from group 1 on.
    names: Vec<Option<String>>,
}

#[derive(Clone, Debug)]
enum Engines {
    Linear(regex::bytes::Regex),
    Backtracking(Box<fancy_regex::Regex>),
    /// The line ends in each text decide.
    Either(regex::bytes::Regex, Box<fancy_regex::Regex>),
}

#[derive(Clone, Copy)]
enum Engine<'a> {
    Linear(&'a regex::bytes::Regex),
    Backtracking(&'a fancy_regex::Regex),
}

impl Pattern {
    /// Compiles `text`. The error is one line that says what is wrong with it.
    pub fn new(text: &str) -> Result<Self, String> {
        Self::compile(text, "", "")
    }

    /// Compiles `text` so that it must match all of its input, as Java's `matches` has it.
    pub fn whole(text: &str) -> Result<Self, String> {
        Self::compile(text, r"\A(?:", r")\z")
    }

    fn compile(text: &str, before: &str, after: &str) -> Result<Self, String> {
        let invalid = |problem: String| format!("the regex is not valid: {problem}");
        let Translation { linear, exact, traits, names } =
            translate::translate(text).map_err(invalid)?;
        let linear = || {
            regex::bytes::RegexBuilder::new(&format!("{before}{linear}{after}"))
                .size_limit(LARGEST_PROGRAM)
                .build()
                .map_err(|_| "the regex is too large; lower its repeat counts".to_owned())
        };
        let backtracking = || {
            fancy_regex::RegexBuilder::new(&format!("{before}{exact}{after}"))
                .backtrack_limit(MOST_BACKTRACKS)
                .delegate_size_limit(LARGEST_PROGRAM)
                .backref_fold((!traits.folds_unicode).then_some(|char| char.to_ascii_lowercase()))
                .build()
                .map(Box::new)
                .map_err(|error| format!("the regex is not supported: {error}"))
        };
        let engines = if traits.backtracks {
            Engines::Backtracking(backtracking()?)
        } else if traits.sees_last_line_end {
            Engines::Either(linear()?, backtracking()?)
        } else {
            Engines::Linear(linear()?)
        };
        Ok(Self { engines, traits, names })
    }

    /// Whether the pattern is found in `text`. It fails if the search needs too much backtracking.
    #[inline]
    pub fn is_match(&self, text: &[u8]) -> Result<bool> {
        match self.engine_for(text) {
            Engine::Linear(regex) if self.traits.sees_bad_bytes && !text.is_ascii() => {
                Ok(regex.is_match(String::from_utf8_lossy(text).as_bytes()))
            }
            Engine::Linear(regex) => Ok(regex.is_match(text)),
            Engine::Backtracking(regex) => {
                regex.is_match(&*String::from_utf8_lossy(text)).map_err(gave_up)
            }
        }
    }

    /// The number of capturing groups, not counting the whole match.
    pub fn group_count(&self) -> usize {
        self.names.len()
    }

    /// The number and the name of each group `(?<name>...)`.
    pub fn named_groups(&self) -> impl Iterator<Item = (usize, &str)> {
        (1..).zip(&self.names).filter_map(|(group, name)| Some((group, name.as_deref()?)))
    }

    /// What finds matches and their groups. Make one for a batch, since it keeps its buffers.
    pub fn searcher(&self) -> Searcher<'_> {
        Searcher::new(self)
    }

    #[inline]
    fn engine_for(&self, text: &[u8]) -> Engine<'_> {
        match &self.engines {
            Engines::Linear(regex) => Engine::Linear(regex),
            Engines::Either(regex, _) if self.has_plain_lines(text) => Engine::Linear(regex),
            Engines::Either(_, regex) | Engines::Backtracking(regex) => Engine::Backtracking(regex),
        }
    }

    /// Whether the linear engine's `^` and `$` mean in `text` what Java's do.
    fn has_plain_lines(&self, text: &[u8]) -> bool {
        let mut rare = RARE_LINE_ENDS.iter().map(|end| end.as_bytes());
        match text.last() {
            Some(b'\n' | b'\r') => false,
            None => !self.traits.sees_every_line_end,
            _ if self.traits.sees_every_line_end => {
                text.is_ascii() || rare.all(|end| memchr::memmem::find(text, end).is_none())
            }
            Some(last) => last.is_ascii() || rare.all(|end| !text.ends_with(end)),
        }
    }
}

fn gave_up(_: fancy_regex::Error) -> anyhow::Error {
    anyhow!("the regex needs too much backtracking on this text")
}

impl TryFrom<RegexText> for Pattern {
    type Error = String;

    fn try_from(text: RegexText) -> Result<Self, String> {
        Self::new(&text.0)
    }
}
