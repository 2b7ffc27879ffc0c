//! Date patterns in the letters of Java's `SimpleDateFormat` and Joda-Time. Names are English.

mod format;
mod parse;
#[cfg(test)]
mod tests;

use schemars::JsonSchema;
use serde::Deserialize;

pub use parse::DateParser;

#[rustfmt::skip]
const MONTHS: [&str; 12] = [
    "January", "February", "March", "April", "May", "June",
    "July", "August", "September", "October", "November", "December",
];
const WEEKDAYS: [&str; 7] =
    ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

/// A date pattern in Java's letters, such as `yyyy-MM-dd HH:mm:ss`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct DatePattern(Vec<Part>);

#[derive(Clone, Debug)]
enum Part {
    Text(String),
    /// One of these characters. The first is the one written.
    OneOf(&'static str),
    Number {
        field: Field,
        width: usize,
        /// Whether it touches another number, so that only its width can say where it ends.
        packed: bool,
    },
    MonthName {
        full: bool,
    },
    WeekdayName {
        full: bool,
    },
    HalfOfDay,
    Era,
    Zone(ZoneStyle),
    /// Parts that a text may leave out.
    Optional(Vec<Part>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Field {
    Year,
    WeekYear,
    Century,
    Month,
    Week,
    WeekOfMonth,
    Day,
    DayOfYear,
    Weekday,
    WeekdayInMonth,
    /// 0 to 23.
    Hour,
    /// 1 to 24.
    ClockHour,
    /// 0 to 11.
    HalfDayHour,
    /// 1 to 12.
    HalfDayClockHour,
    Minute,
    Second,
    Fraction,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum ZoneStyle {
    /// `+0800`, or with a colon `+08:00`.
    Offset { colon: bool },
    /// `Z` for UTC, else `+08`, `+0800` or `+08:00` by the number of letters.
    Iso(usize),
    /// `UTC` or `GMT+08:00`.
    Name,
    /// In ISO 8601, where other text may follow the time: only what can be nothing but a zone.
    Unmistakable,
}

impl DatePattern {
    /// Reads a pattern. The error says what is wrong with it.
    pub fn new(pattern: &str) -> Result<Self, String> {
        let mut parts = Vec::new();
        let mut quoted = false;
        for run in pattern.chars().collect::<Vec<_>>().chunk_by(|left, right| left == right) {
            let text = match (run[0], run.len()) {
                ('\'', count) => {
                    quoted ^= count % 2 == 1;
                    "'".repeat(count / 2)
                }
                (letter, _) if quoted || !letter.is_ascii_alphabetic() => run.iter().collect(),
                (letter, count) => {
                    parts.push(Part::of(letter, count).ok_or(format!(
                        "`{letter}` has no meaning in a date pattern; put text in single quotes"
                    ))?);
                    continue;
                }
            };
            match parts.last_mut() {
                Some(Part::Text(earlier)) => *earlier += &text,
                _ if text.is_empty() => {}
                _ => parts.push(Part::Text(text)),
            }
        }
        if quoted {
            return Err("a `'` in the date pattern is not closed; write `''` for one".to_owned());
        }
        settle_numbers(&mut parts);
        Ok(Self(parts))
    }

    /// ISO 8601 and its spellings in logs: `2026-03-01T08:30:00.5Z`, `2026/03/01 08:30:00,500 +0100`.
    pub fn iso_8601() -> Self {
        use Field::{Day, Fraction, Hour, Minute, Month, Second, Year};
        use Part::{OneOf, Optional, Zone};
        let number = |field, width| Part::Number { field, width, packed: field != Fraction };
        let fraction = Optional(vec![OneOf(".,"), number(Fraction, 3)]);
        Self(vec![
            number(Year, 4),
            OneOf("-/"),
            number(Month, 2),
            OneOf("-/"),
            number(Day, 2),
            Optional(vec![
                OneOf("Tt _"),
                number(Hour, 2),
                OneOf(":"),
                number(Minute, 2),
                Optional(vec![OneOf(":"), number(Second, 2), fraction]),
                Optional(vec![Zone(ZoneStyle::Unmistakable)]),
            ]),
        ])
    }
}

impl Part {
    fn of(letter: char, count: usize) -> Option<Self> {
        let field = match letter {
            'M' | 'L' if count >= 3 => return Some(Self::MonthName { full: count > 3 }),
            'E' => return Some(Self::WeekdayName { full: count > 3 }),
            'a' => return Some(Self::HalfOfDay),
            'G' => return Some(Self::Era),
            'Z' => return Some(Self::Zone(ZoneStyle::Offset { colon: count == 2 })),
            'X' => return Some(Self::Zone(ZoneStyle::Iso(count))),
            'z' => return Some(Self::Zone(ZoneStyle::Name)),
            'y' => Field::Year,
            'Y' | 'x' => Field::WeekYear,
            'C' => Field::Century,
            'M' | 'L' => Field::Month,
            'w' => Field::Week,
            'W' => Field::WeekOfMonth,
            'd' => Field::Day,
            'D' => Field::DayOfYear,
            'u' | 'e' => Field::Weekday,
            'F' => Field::WeekdayInMonth,
            'H' => Field::Hour,
            'k' => Field::ClockHour,
            'K' => Field::HalfDayHour,
            'h' => Field::HalfDayClockHour,
            'm' => Field::Minute,
            's' => Field::Second,
            'S' => Field::Fraction,
            _ => return None,
        };
        Some(Self::Number { field, width: count, packed: false })
    }
}

/// Settles what depends on a number's neighbours. With no week beside it, `YYYY` is the plain
/// year, as in Joda-Time: a week's year would be wrong around every New Year.
fn settle_numbers(parts: &mut [Part]) {
    let has_week = parts.iter().any(|part| matches!(part, Part::Number { field: Field::Week, .. }));
    let is_number = |part: &Part| matches!(part, Part::Number { .. });
    for run in parts.chunk_by_mut(|left, right| is_number(left) && is_number(right)) {
        let touching = run.len() > 1;
        for part in run {
            if let Part::Number { field, packed, .. } = part {
                *packed = touching;
                if *field == Field::WeekYear && !has_week {
                    *field = Field::Year;
                }
            }
        }
    }
}

impl TryFrom<String> for DatePattern {
    type Error = String;

    fn try_from(pattern: String) -> Result<Self, String> {
        Self::new(&pattern)
    }
}
