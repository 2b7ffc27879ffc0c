//! Writing times.

use std::fmt::Write;

use chrono::{DateTime, Datelike, FixedOffset, NaiveDateTime, Timelike};

use super::{DatePattern, Field, MONTHS, Part, WEEKDAYS, ZoneStyle};

impl DatePattern {
    /// `time` in this pattern.
    pub fn format(&self, time: DateTime<FixedOffset>) -> String {
        let mut out = String::new();
        self.write(time, &mut out);
        out
    }

    /// Appends `time` in this pattern to `out`.
    pub fn write(&self, time: DateTime<FixedOffset>, out: &mut String) {
        write_parts(&self.0, time.naive_local(), time.offset().local_minus_utc() / 60, out);
    }
}

fn write_parts(parts: &[Part], time: NaiveDateTime, minutes_east: i32, out: &mut String) {
    let name = |name: &'static str, full| if full { name } else { &name[..3] };
    for part in parts {
        match *part {
            Part::Text(ref text) => *out += text,
            Part::OneOf(letters) => *out += &letters[..1],
            Part::Number { field, width, .. } => write_number(field, width, time, out),
            Part::MonthName { full } => *out += name(MONTHS[time.month0() as usize], full),
            Part::WeekdayName { full } => *out += name(WEEKDAYS[time.weekday() as usize], full),
            Part::HalfOfDay => *out += if time.hour() < 12 { "AM" } else { "PM" },
            Part::Era => *out += "AD",
            Part::Zone(style) => write_zone(style, minutes_east, out),
            Part::Optional(ref parts) => write_parts(parts, time, minutes_east, out),
        }
    }
}

fn write_number(field: Field, width: usize, time: NaiveDateTime, out: &mut String) {
    let year = |year: i32| year.unsigned_abs() % if width == 2 { 100 } else { u32::MAX };
    let number = match field {
        Field::Year => year(time.year()),
        Field::WeekYear => year(time.iso_week().year()),
        Field::Century => time.year().unsigned_abs() / 100,
        Field::Month => time.month(),
        Field::Week => time.iso_week().week(),
        Field::WeekOfMonth => (time.day() + 12 - time.weekday().num_days_from_monday()) / 7,
        Field::Day => time.day(),
        Field::DayOfYear => time.ordinal(),
        Field::Weekday => time.weekday().number_from_monday(),
        Field::WeekdayInMonth => time.day().div_ceil(7),
        Field::Hour => time.hour(),
        Field::ClockHour => (time.hour() + 23) % 24 + 1,
        Field::HalfDayHour => time.hour() % 12,
        Field::HalfDayClockHour => time.hour12().1,
        Field::Minute => time.minute(),
        Field::Second => time.second(),
        Field::Fraction => {
            let end = out.len() + width;
            _ = write!(out, "{:09}", time.nanosecond());
            out.extend(std::iter::repeat_n('0', width.saturating_sub(9)));
            return out.truncate(end);
        }
    };
    let digits = number.max(1).ilog10() as usize + 1;
    out.extend(std::iter::repeat_n('0', width.saturating_sub(digits)));
    _ = write!(out, "{number}");
}

fn write_zone(style: ZoneStyle, minutes_east: i32, out: &mut String) {
    let sign = if minutes_east < 0 { '-' } else { '+' };
    let (hours, minutes) = (minutes_east.abs() / 60, minutes_east.abs() % 60);
    _ = match style {
        ZoneStyle::Iso(_) | ZoneStyle::Unmistakable if minutes_east == 0 => out.write_str("Z"),
        ZoneStyle::Name if minutes_east == 0 => out.write_str("UTC"),
        ZoneStyle::Name => write!(out, "GMT{sign}{hours:02}:{minutes:02}"),
        ZoneStyle::Iso(1) if minutes == 0 => write!(out, "{sign}{hours:02}"),
        ZoneStyle::Iso(1 | 2) | ZoneStyle::Offset { colon: false } => {
            write!(out, "{sign}{hours:02}{minutes:02}")
        }
        _ => write!(out, "{sign}{hours:02}:{minutes:02}"),
    };
}
