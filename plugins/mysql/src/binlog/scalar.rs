//! Decimals, dates and times as `SELECT` prints them.

use anyhow::{Context, Result, ensure};
use chrono::{DateTime, Datelike};

use super::Reader;

/// How many bytes hold up to nine decimal digits.
const DIGIT_BYTES: [u8; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];

/// Appends the last `N` digits of `number`.
#[inline]
fn digits<const N: usize>(mut number: u32, out: &mut Vec<u8>) {
    let mut text = [b'0'; N];
    for digit in text.iter_mut().rev() {
        *digit += (number % 10) as u8;
        number /= 10;
    }
    out.extend_from_slice(&text);
}

/// The last two digits of `number`.
#[inline]
fn pair(number: u32) -> [u8; 2] {
    let number = (number % 100) as u8;
    [b'0' + number / 10, b'0' + number % 10]
}

#[inline]
fn padded(number: u32, width: u8, out: &mut Vec<u8>) {
    let mut text = itoa::Buffer::new();
    let text = text.format(number).as_bytes();
    out.resize(out.len() + usize::from(width).saturating_sub(text.len()), b'0');
    out.extend_from_slice(text);
}

pub fn decimal_length(precision: u8, scale: u8) -> u8 {
    let length = |digits: u8| digits / 9 * 4 + DIGIT_BYTES[usize::from(digits % 9)];
    length(precision - scale) + length(scale)
}

/// Digits are stored nine to a word on either side of the point, inverted if the number is negative.
pub fn decimal(stored: &[u8], precision: u8, scale: u8, out: &mut Vec<u8>) -> Result<()> {
    let whole = precision.checked_sub(scale).context("a decimal's scale is damaged")?;
    let is_negative = stored.first().is_some_and(|byte| byte & 0x80 == 0);
    let (mut stored, mut sign) = (Reader(stored), 0x80);
    let mut group = |digits: u8| -> Result<u32> {
        let bytes = stored.take(DIGIT_BYTES[usize::from(digits)].into())?;
        Ok(bytes.iter().fold(0, |sum, byte| {
            let byte = byte ^ std::mem::take(&mut sign);
            sum << 8 | u32::from(if is_negative { !byte } else { byte })
        }))
    };
    if is_negative {
        out.push(b'-');
    }
    let start = out.len();
    for index in 0..=whole / 9 {
        match group(if index == 0 { whole % 9 } else { 9 })? {
            number if out.len() > start => digits::<9>(number, out),
            0 => {}
            number => padded(number, 0, out),
        }
    }
    if out.len() == start {
        out.push(b'0');
    }
    if scale > 0 {
        out.push(b'.');
    }
    for _ in 0..scale / 9 {
        digits::<9>(group(9)?, out);
    }
    if !scale.is_multiple_of(9) {
        padded(group(scale % 9)?, scale % 9, out);
    }
    Ok(())
}

#[inline]
pub fn date(year: u32, month: u32, day: u32, out: &mut Vec<u8>) {
    let [[a, b], [c, d], [e, f], [g, h]] = [pair(year / 100), pair(year), pair(month), pair(day)];
    out.extend_from_slice(&[a, b, c, d, b'-', e, f, b'-', g, h]);
}

#[inline]
fn clock(hours: u32, minutes: u32, seconds: u32, out: &mut Vec<u8>) {
    if hours >= 100 {
        digits::<1>(hours / 100, out);
    }
    let [[a, b], [c, d], [e, f]] = [pair(hours), pair(minutes), pair(seconds)];
    out.extend_from_slice(&[a, b, b':', c, d, b':', e, f]);
}

#[inline]
fn fraction(micros: u32, precision: u8, out: &mut Vec<u8>) {
    if precision > 0 {
        out.push(b'.');
        digits::<6>(micros, out);
        out.truncate(out.len() - usize::from(6 - precision));
    }
}

/// The microseconds in one unit of a fraction of 0 to 3 bytes.
const FRACTION_UNITS: [u32; 4] = [0, 10_000, 100, 1];

/// The sign, whole part and microseconds of a stored time or datetime with `whole` bytes before
/// its fraction. It is one big-endian number, offset so that it sorts.
#[inline]
fn unpack(stored: &[u8], whole: usize) -> Result<(bool, u64, u32)> {
    let width = stored.len() as u8;
    let number = Reader(stored).big_endian(width)?.wrapping_sub(1 << (8 * width - 1)) as i64;
    let (size, rest) = (number.unsigned_abs(), stored.len() - whole);
    let micros = (size & ((1 << (8 * rest)) - 1)) as u32 * FRACTION_UNITS[rest];
    Ok((number < 0, size >> (8 * rest), micros))
}

/// The date in the bits that MySQL packs a datetime into.
pub fn packed_date(bits: u64, out: &mut Vec<u8>) {
    let months = (bits >> 22) as u32;
    date(months / 13, months % 13, (bits >> 17) as u32 & 31, out);
}

pub fn packed_datetime(bits: u64, micros: u32, precision: u8, out: &mut Vec<u8>) {
    packed_date(bits, out);
    out.push(b' ');
    packed_time(false, bits & 0x1_ffff, micros, precision, out);
}

pub fn packed_time(is_negative: bool, bits: u64, micros: u32, precision: u8, out: &mut Vec<u8>) {
    if is_negative {
        out.push(b'-');
    }
    clock((bits >> 12) as u32 & 1023, (bits >> 6) as u32 & 63, bits as u32 & 63, out);
    fraction(micros, precision, out);
}

/// With no `precision`, this and the next two read the formats from before MySQL 5.6.
pub fn time(stored: &[u8], precision: Option<u8>, out: &mut Vec<u8>) -> Result<()> {
    if let Some(precision) = precision {
        let (is_negative, bits, micros) = unpack(stored, 3)?;
        packed_time(is_negative, bits, micros, precision, out);
        return Ok(());
    }
    let number = (Reader(stored).uint(3)? as i32) << 8 >> 8;
    if number < 0 {
        out.push(b'-');
    }
    let number = number.unsigned_abs();
    clock(number / 10_000, number / 100 % 100, number % 100, out);
    Ok(())
}

pub fn datetime(stored: &[u8], precision: Option<u8>, out: &mut Vec<u8>) -> Result<()> {
    if let Some(precision) = precision {
        let (is_negative, bits, micros) = unpack(stored, 5)?;
        ensure!(!is_negative, "a datetime is damaged");
        packed_datetime(bits, micros, precision, out);
        return Ok(());
    }
    let number = Reader(stored).uint(8)?;
    let (day, time) = ((number / 1_000_000) as u32, (number % 1_000_000) as u32);
    date(day / 10_000, day / 100 % 100, day % 100, out);
    out.push(b' ');
    clock(time / 10_000, time / 100 % 100, time % 100, out);
    Ok(())
}

/// In UTC.
pub fn timestamp(stored: &[u8], precision: Option<u8>, out: &mut Vec<u8>) -> Result<()> {
    let mut stored = Reader(stored);
    let seconds = if precision.is_some() { stored.big_endian(4)? } else { stored.uint(4)? } as u32;
    let width = stored.0.len();
    let micros = stored.big_endian(width as u8)? as u32 * FRACTION_UNITS[width];
    match DateTime::from_timestamp(seconds.into(), 0).filter(|_| (seconds, micros) != (0, 0)) {
        Some(time) => {
            let day = time.date_naive();
            date(day.year() as u32, day.month(), day.day(), out);
        }
        None => date(0, 0, 0, out),
    }
    out.push(b' ');
    clock(seconds / 3600 % 24, seconds / 60 % 60, seconds % 60, out);
    fraction(micros, precision.unwrap_or(0), out);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    type Write = fn(&[u8], Option<u8>, &mut Vec<u8>) -> Result<()>;

    #[test]
    fn the_formats_from_before_fractions_keep_signs_and_zeros() {
        let cases: [(Write, &[u8], &str); 5] = [
            (time, &(-8_385_959_i32).to_le_bytes()[..3], "-838:59:59"),
            (time, &102_i32.to_le_bytes()[..3], "00:01:02"),
            (datetime, &20_200_000_235_958_u64.to_le_bytes(), "2020-00-00 23:59:58"),
            (timestamp, &1_700_000_000_u32.to_le_bytes(), "2023-11-14 22:13:20"),
            (timestamp, &[0; 4], "0000-00-00 00:00:00"),
        ];
        for (write, stored, expected) in cases {
            let mut out = Vec::new();
            write(stored, None, &mut out).unwrap();
            assert_eq!(out, expected.as_bytes());
        }
    }
}
