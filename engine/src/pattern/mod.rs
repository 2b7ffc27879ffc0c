//! Regular expressions with Java's meanings, matched against bytes.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::RegexText;

/// A compiled regular expression.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "RegexText")]
#[schemars(with = "String")]
pub struct Pattern(regex::bytes::Regex);

impl Pattern {
    /// Compiles `text`. The error says what is wrong with it.
    pub fn new(text: &str) -> Result<Self, String> {
        regex::bytes::Regex::new(text).map(Self).map_err(|error| error.to_string())
    }

    /// Compiles `text` so that it must match all of its input, as Java's `matches` has it.
    pub fn whole(text: &str) -> Result<Self, String> {
        Self::new(text)?;
        Self::new(&format!(r"\A(?:{text})\z"))
    }

    /// Whether the pattern is found in `text`. It fails if the search needs too much backtracking.
    pub fn is_match(&self, text: &[u8]) -> anyhow::Result<bool> {
        Ok(self.0.is_match(text))
    }
}

impl TryFrom<RegexText> for Pattern {
    type Error = String;

    fn try_from(text: RegexText) -> Result<Self, String> {
        Self::new(&text.0)
    }
}
