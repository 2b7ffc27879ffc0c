use chrono::{DateTime, FixedOffset};
use schemars::JsonSchema;
use serde::Deserialize;

/// A date pattern in Java's letters, such as `yyyy-MM-dd HH:mm:ss`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct DatePattern(String);

impl DatePattern {
    /// Reads a pattern.
    pub fn new(pattern: &str) -> Result<Self, String> {
        let mut format = String::new();
        let mut quoted = false;
        for run in pattern.chars().collect::<Vec<_>>().chunk_by(|left, right| left == right) {
            match (run[0], run.len()) {
                ('\'', count) => {
                    format += &"'".repeat(count / 2);
                    quoted ^= count % 2 == 1;
                }
                ('%', count) => format += &"%%".repeat(count),
                (letter, _) if quoted || !letter.is_ascii_alphabetic() => format.extend(run),
                ('y', 2) => format += "%y",
                ('y', _) => format += "%Y",
                ('M', 3) => format += "%b",
                ('M', _) => format += "%m",
                ('d', _) => format += "%d",
                ('H', _) => format += "%H",
                ('m', _) => format += "%M",
                ('s', _) => format += "%S",
                (letter, _) => {
                    return Err(format!(
                        "`{letter}` has no meaning in a date pattern; put text in single quotes"
                    ));
                }
            }
        }
        Ok(Self(format))
    }

    /// `time` in this pattern.
    pub fn format(&self, time: DateTime<FixedOffset>) -> String {
        time.format(&self.0).to_string()
    }
}

impl TryFrom<String> for DatePattern {
    type Error = String;

    fn try_from(pattern: String) -> Result<Self, String> {
        Self::new(&pattern)
    }
}
