//! Types for settings. A plain `String` is a name, host or path: a ` # comment` after it is left out.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const TIME_UNITS: [(&str, u64); 5] =
    [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];
#[rustfmt::skip]
const TIME_WORDS: [(&str, u64); 10] = [
    ("day", 86_400_000), ("days", 86_400_000), ("hour", 3_600_000), ("hours", 3_600_000),
    ("min", 60_000), ("minute", 60_000), ("minutes", 60_000),
    ("sec", 1000), ("second", 1000), ("seconds", 1000),
];
#[rustfmt::skip]
const SIZE_UNITS: [(&str, u64); 13] = [
    ("TiB", 1 << 40), ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10), ("B", 1),
    ("TB", 1_000_000_000_000), ("GB", 1_000_000_000), ("MB", 1_000_000), ("kB", 1000),
    ("T", 1 << 40), ("G", 1 << 30), ("M", 1 << 20), ("K", 1 << 10),
];

/// Free text, in which ` #` is not a comment.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct Text(pub String);

/// Free text that is never shown.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct Secret(pub String);

/// Free text in which a single backslash stays, for a regex.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct RegexText(pub String);

/// A path or a file's name with a regex in it. A single backslash stays; a ` # comment` does not.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct PathRegex(pub String);

/// Free text in which `${name}` is for the component. `${env:X}` and the like are still substituted.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct TemplateText(pub String);

/// A length of time, such as `10m`. A bare number counts milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct Millis(pub Duration);

/// A length of time, such as `10m`. A bare number counts seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct Seconds(pub Duration);

/// A size, such as `64MiB`. A bare number counts bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct ByteSize(pub u64);

/// For `#[serde(default = "yes")]`.
pub fn yes() -> bool {
    true
}

/// For `#[serde(default = "count::<100>")]`.
pub fn count<const N: usize>() -> usize {
    N
}

impl Millis {
    /// For `#[serde(default = "Millis::of::<3000>")]`.
    pub fn of<const N: u64>() -> Self {
        Self(Duration::from_millis(N))
    }
}

impl Seconds {
    /// For `#[serde(default = "Seconds::of::<30>")]`.
    pub fn of<const N: u64>() -> Self {
        Self(Duration::from_secs(N))
    }
}

impl ByteSize {
    /// For `#[serde(default = "ByteSize::mib::<8>")]`.
    pub fn mib<const N: u64>() -> Self {
        Self(N << 20)
    }
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("********")
    }
}

fn parse_quantity(text: &str, units: &[(&str, u64)], bare: u64) -> Option<u64> {
    let (number, unit) = text.split_at(
        text.find(|letter: char| !letter.is_ascii_digit() && letter != '.').unwrap_or(text.len()),
    );
    let scale = if unit.is_empty() {
        bare
    } else {
        units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()))?.1
    };
    match number.parse::<u64>() {
        Ok(whole) => Some(whole.saturating_mul(scale)),
        // Without a unit, 1.000 could be one or a thousand.
        Err(_) => number
            .parse::<f64>()
            .ok()
            .filter(|_| !unit.is_empty())
            .map(|number| (number * scale as f64).round() as u64),
    }
}

fn show_quantity(value: u64, units: &[(&str, u64)]) -> String {
    let unit = units.iter().find(|(_, scale)| value > 0 && value.is_multiple_of(*scale));
    unit.map_or("0".to_owned(), |(name, scale)| format!("{}{name}", value / scale))
}

fn parse_time(text: &str, bare: u64) -> Result<Duration, String> {
    /// Anything longer means never, and this much can be added to any time.
    const CENTURY: u64 = 36_500 * 86_400_000;
    let millis = parse_quantity(text, &[&TIME_UNITS[..], &TIME_WORDS].concat(), bare)
        .ok_or(format!("`{text}` is not a time such as 500ms, 30s, 10m, 1h or 7d"))?;
    Ok(Duration::from_millis(millis.min(CENTURY)))
}

impl TryFrom<String> for Millis {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        parse_time(&text, 1).map(Self)
    }
}

impl TryFrom<String> for Seconds {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        parse_time(&text, 1000).map(Self)
    }
}

impl TryFrom<String> for ByteSize {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        parse_quantity(&text, &SIZE_UNITS, 1)
            .map(Self)
            .ok_or(format!("`{text}` is not a size such as 4096, 512KiB or 64MiB"))
    }
}

impl From<Millis> for String {
    fn from(time: Millis) -> Self {
        show_quantity(time.0.as_millis() as u64, &TIME_UNITS)
    }
}

impl From<Seconds> for String {
    fn from(time: Seconds) -> Self {
        Millis(time.0).into()
    }
}

impl From<ByteSize> for String {
    fn from(size: ByteSize) -> Self {
        show_quantity(size.0, &SIZE_UNITS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_take_units() {
        let size = |text: &str| ByteSize::try_from(text.to_owned()).ok().map(|size| size.0);
        assert_eq!(
            ["64MiB", "64 mib", "1.5k", "2MB", "77"].map(size),
            [64 << 20, 64 << 20, 1536, 2_000_000, 77].map(Some)
        );
        assert_eq!(["1.000", "1,000", "-1", "MiB", "3 apples"].map(size), [None; 5]);
        for text in ["10m", "10 min", "600 Seconds", "600000ms"] {
            assert_eq!(Seconds::try_from(text.to_owned()), Ok(Seconds::of::<600>()));
        }
        assert_eq!(String::from(Millis::try_from("120000".to_owned()).unwrap()), "2m");
    }
}
