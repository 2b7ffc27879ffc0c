//! Reading times.

use chrono::{Datelike, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Weekday};

use super::{DatePattern, Field, MONTHS, Part, WEEKDAYS, ZoneStyle};
use crate::time::{NamedZone, Zone};

const HOUR: i32 = 3600;
/// The abbreviations that have one meaning, with their minutes east of UTC.
#[rustfmt::skip]
const ABBREVIATIONS: [(&str, i32); 21] = [
    ("EST", -300), ("EDT", -240), ("CDT", -300), ("MST", -420), ("MDT", -360), ("PST", -480),
    ("PDT", -420), ("WET", 0), ("WEST", 60), ("BST", 60), ("CET", 60), ("CEST", 120), ("EET", 120),
    ("EEST", 180), ("MSK", 180), ("HKT", 480), ("SGT", 480), ("JST", 540), ("KST", 540),
    ("AEST", 600), ("AEDT", 660),
];

/// Reads times in one [`DatePattern`]. Make one for a batch, since it remembers the zone's offset.
#[derive(Debug)]
pub struct DateParser<'a> {
    parts: &'a [Part],
    zone: Zone,
    /// What the zone's clocks show now.
    now: NaiveDateTime,
    /// The last local minute that was looked up, and its time.
    last_minute: Option<(NaiveDateTime, i64)>,
}

/// What a text states.
#[derive(Clone, Copy, Default)]
struct Stated {
    year: Option<u32>,
    month: Option<u32>,
    day: Option<u32>,
    day_of_year: Option<u32>,
    week: Option<u32>,
    weekday: Option<u32>,
    hour: u32,
    is_afternoon: Option<bool>,
    minute: u32,
    second: u32,
    millis: u32,
    zone: Option<StatedZone>,
}

#[derive(Clone, Copy)]
enum StatedZone {
    SecondsEast(i32),
    Named(NamedZone),
}

impl DatePattern {
    /// A reader of times that are in `zone` unless they name their own. A missing year or date, and
    /// the century of a two-digit year, are taken from around `now`.
    pub fn parser(&self, zone: Zone, now: i64) -> DateParser<'_> {
        DateParser { parts: &self.0, zone, now: zone.at(now).naive_local(), last_minute: None }
    }
}

impl DateParser<'_> {
    /// The time that is all of `text`, but for blanks around it.
    pub fn parse(&mut self, text: &[u8]) -> Option<i64> {
        let (millis, rest) = self.parse_start(text.trim_ascii())?;
        rest.is_empty().then_some(millis)
    }

    /// The time at the very start of `text`, and what follows it.
    pub fn parse_start<'t>(&mut self, mut text: &'t [u8]) -> Option<(i64, &'t [u8])> {
        let mut stated = Stated::default();
        self.read(self.parts, &mut text, &mut stated)?;
        Some((self.resolve(&stated)?, text))
    }

    /// Whether a time may begin with `byte`. This spares a search most attempts.
    #[inline]
    pub fn may_start_with(&self, byte: u8) -> bool {
        match self.parts.first() {
            Some(Part::Number { .. }) => byte.is_ascii_digit(),
            Some(Part::MonthName { .. } | Part::WeekdayName { .. }) => byte.is_ascii_alphabetic(),
            Some(Part::Text(text)) => text.as_bytes()[0].eq_ignore_ascii_case(&byte),
            _ => true,
        }
    }

    fn read(&self, parts: &[Part], text: &mut &[u8], stated: &mut Stated) -> Option<()> {
        for part in parts {
            match *part {
                Part::Text(ref wanted) => literal(text, wanted)?,
                Part::OneOf(letters) => {
                    text.split_off_first()
                        .filter(|byte| letters.bytes().any(|one| one == **byte))?;
                }
                Part::Number { field, width, packed } => {
                    self.number(field, width, packed, text, stated)?;
                }
                Part::MonthName { .. } => stated.month = Some(name(text, &MONTHS)?),
                Part::WeekdayName { .. } => stated.weekday = Some(name(text, &WEEKDAYS)?),
                Part::HalfOfDay => stated.is_afternoon = Some(name(text, &["AM", "PM"])? == 2),
                Part::Era => literal(text, "AD")?,
                Part::Zone(ZoneStyle::Unmistakable) => {
                    stated.zone = Some(StatedZone::SecondsEast(unmistakable_offset(text)?));
                }
                Part::Zone(_) => stated.zone = Some(self.zone(text)?),
                Part::Optional(ref parts) => {
                    let (mut rest, mut more) = (*text, *stated);
                    if self.read(parts, &mut rest, &mut more).is_some() {
                        (*text, *stated) = (rest, more);
                    }
                }
            }
        }
        Some(())
    }

    #[inline]
    fn number(
        &self,
        field: Field,
        width: usize,
        packed: bool,
        text: &mut &[u8],
        stated: &mut Stated,
    ) -> Option<()> {
        let most = match field {
            Field::Year | Field::WeekYear if packed && width == 2 => 2,
            Field::Year | Field::WeekYear => 4,
            Field::Fraction if packed => width,
            Field::Fraction => 9,
            Field::DayOfYear => 3,
            Field::Weekday | Field::WeekOfMonth | Field::WeekdayInMonth => width,
            _ => width.max(2),
        };
        let (value, count) = digits(text, if packed { width } else { 1 }, most.min(9))?;
        match field {
            Field::Year | Field::WeekYear if count == 4 => stated.year = Some(value),
            Field::Year | Field::WeekYear if count == 2 && width <= 2 => {
                let earliest = (self.now.year() - 80).max(0).unsigned_abs();
                stated.year = Some(earliest + (value + 100 - earliest % 100) % 100);
            }
            Field::Year | Field::WeekYear => return None,
            Field::Month => stated.month = Some(value),
            Field::Week => stated.week = Some(value),
            Field::Day => stated.day = Some(value),
            Field::DayOfYear => stated.day_of_year = Some(value),
            Field::Weekday => stated.weekday = Some(value),
            Field::ClockHour if value == 24 => stated.hour = 0,
            Field::Hour | Field::ClockHour | Field::HalfDayHour | Field::HalfDayClockHour => {
                stated.hour = value;
            }
            Field::Minute => stated.minute = value,
            Field::Second => stated.second = value,
            Field::Fraction => stated.millis = value * 10u32.pow(9 - count as u32) / 1_000_000,
            Field::Century | Field::WeekOfMonth | Field::WeekdayInMonth => {}
        }
        Some(())
    }

    fn zone(&self, text: &mut &[u8]) -> Option<StatedZone> {
        if let Some(seconds) = offset(text) {
            return Some(StatedZone::SecondsEast(seconds));
        }
        let in_name = |byte: &&u8| byte.is_ascii_alphabetic() || b"/_-".contains(byte);
        let name = text.split_off(..text.iter().take_while(in_name).count())?;
        let name = str::from_utf8(name).ok()?;
        match ABBREVIATIONS.iter().find(|known| known.0.eq_ignore_ascii_case(name)) {
            Some((_, minutes)) => Some(StatedZone::SecondsEast(minutes * 60)),
            // Both China and the middle of America call their time so.
            None if name.eq_ignore_ascii_case("CST") => {
                let own = self.zone.at(self.now.and_utc().timestamp_millis());
                let in_china = own.offset().local_minus_utc() == 8 * HOUR;
                Some(StatedZone::SecondsEast(if in_china { 8 * HOUR } else { -6 * HOUR }))
            }
            None => NamedZone::find(name).map(StatedZone::Named),
        }
    }

    fn resolve(&mut self, stated: &Stated) -> Option<i64> {
        // With no AM or PM, `hh` can only have been meant for the 24-hour clock.
        let hour = match (stated.is_afternoon, stated.hour) {
            (Some(false), 12) => 0,
            (Some(true), hour @ 0..12) => hour + 12,
            (_, hour) => hour,
        };
        let time =
            NaiveTime::from_hms_opt(hour, stated.minute, 0).filter(|_| stated.second <= 60)?;
        let local = self.date(stated, time)?.and_time(time);
        let minute = match (stated.zone, self.last_minute) {
            (Some(StatedZone::SecondsEast(seconds)), _) => {
                local.and_utc().timestamp_millis() - i64::from(seconds) * 1000
            }
            (Some(StatedZone::Named(zone)), _) => Zone::Named(zone).millis_of(local),
            (None, Some((last, millis))) if last == local => millis,
            (None, _) => self.last_minute.insert((local, self.zone.millis_of(local))).1,
        };
        Some(minute + i64::from(stated.second * 1000 + stated.millis))
    }

    fn date(&self, stated: &Stated, time: NaiveTime) -> Option<NaiveDate> {
        let in_year = |year| match *stated {
            Stated { month: None, day_of_year: Some(day), .. } => NaiveDate::from_yo_opt(year, day),
            Stated { month: None, week: Some(week), weekday, .. } => {
                let weekday = u8::try_from(weekday.unwrap_or(1).checked_sub(1)?).ok()?;
                NaiveDate::from_isoywd_opt(year, week, Weekday::try_from(weekday).ok()?)
            }
            Stated { month, day, .. } => {
                NaiveDate::from_ymd_opt(year, month.unwrap_or(1), day.unwrap_or(1))
            }
        };
        if let Some(year) = stated.year {
            return in_year(year as i32);
        }
        // Logs are of the past, but for clocks and zones that are a little off.
        if stated.month.or(stated.day_of_year).or(stated.week).is_some() {
            let latest = self.now.date() + TimeDelta::days(7);
            let years = (latest.year() - 8..=latest.year()).rev();
            return years.filter_map(in_year).find(|date| *date <= latest);
        }
        let latest = self.now + TimeDelta::hours(1);
        let mut days = std::iter::successors(Some(latest.date()), NaiveDate::pred_opt).take(64);
        days.find(|date| {
            date.and_time(time) <= latest && stated.day.is_none_or(|day| day == date.day())
        })
    }
}

/// Passes `wanted` in either case. A space stands for one or more, as in syslog's `Jan  2`.
#[inline]
fn literal(text: &mut &[u8], wanted: &str) -> Option<()> {
    let mut after_space = false;
    for byte in wanted.bytes() {
        if !(after_space && byte == b' ') {
            text.split_off_first().filter(|found| found.eq_ignore_ascii_case(&byte))?;
        }
        after_space = byte == b' ';
        while after_space && let [b' ', rest @ ..] = text {
            *text = rest;
        }
    }
    Some(())
}

fn eat(text: &mut &[u8], word: &str) -> bool {
    let found =
        text.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()));
    *text = &text[if found { word.len() } else { 0 }..];
    found
}

/// The number, from 1, of the name that comes next in full or as its first three letters.
fn name(text: &mut &[u8], names: &[&str]) -> Option<u32> {
    names.iter().zip(1..).find_map(|(name, number)| {
        let (short, rest) = name.split_at(name.len().min(3));
        eat(text, short).then(|| {
            eat(text, rest);
            number
        })
    })
}

/// A number of `least` to `most` digits, and how many it has.
#[inline]
fn digits(text: &mut &[u8], least: usize, most: usize) -> Option<(u32, usize)> {
    let (mut value, mut count) = (0, 0);
    while count < most
        && let [digit @ b'0'..=b'9', rest @ ..] = text
    {
        (value, count) = (value * 10 + u32::from(digit - b'0'), count + 1);
        *text = rest;
    }
    (count >= least).then_some((value, count))
}

/// The seconds east of `Z`, `UTC`, `GMT+8`, `+08`, `+0800` or `+08:00`.
fn offset(text: &mut &[u8]) -> Option<i32> {
    let mut rest = *text;
    let named = eat(&mut rest, "UTC") || eat(&mut rest, "GMT") || eat(&mut rest, "Z");
    let seconds = match rest {
        [sign @ (b'+' | b'-'), after @ ..] if after.first().is_some_and(u8::is_ascii_digit) => {
            rest = after;
            let (number, count) = digits(&mut rest, if named { 1 } else { 2 }, 4)?;
            let (hours, minutes) = match rest {
                _ if count > 2 => (number / 100, number % 100),
                [b':', b'0'..=b'9', ..] => {
                    rest = &rest[1..];
                    (number, digits(&mut rest, 2, 2)?.0)
                }
                _ => (number, 0),
            };
            let seconds = (hours <= 18 && minutes < 60).then_some((hours * 60 + minutes) * 60)?;
            if *sign == b'-' { -(seconds as i32) } else { seconds as i32 }
        }
        _ if named => 0,
        _ => return None,
    };
    if rest.first().is_some_and(u8::is_ascii_alphanumeric) {
        return None;
    }
    *text = rest;
    Some(seconds)
}

/// An offset that touches the time, or follows a space and is too definite to be other text.
fn unmistakable_offset(text: &mut &[u8]) -> Option<i32> {
    let Some(apart) = text.strip_prefix(b" ") else { return offset(text) };
    let mut rest = apart;
    let seconds = offset(&mut rest)?;
    let written = &apart[..apart.len() - rest.len()];
    let is_definite = written.len() >= 5 || written == b"UTC" || written == b"GMT";
    (is_definite && seconds % (HOUR / 4) == 0).then(|| {
        *text = rest;
        seconds
    })
}
