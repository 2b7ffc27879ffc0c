//! Columns' types, and their values in a row.

use std::io::Write;
use std::net::{Ipv4Addr, Ipv6Addr};

use anyhow::{Context, Result};

use super::charset::Charset;
use super::events::inflate;
use super::{Reader, json, scalar};

/// How a column is stored. A `prefix`, or a lone number of the last three, is how many bytes hold
/// a value's length.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Type {
    /// Of so many bytes, like `Enum` and `Set`.
    Int(u8),
    Enum(u8),
    Set(u8),
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    /// Of so many bits.
    Bit(u8),
    Year,
    Date,
    /// With so many digits of a second, or in the format that had none.
    Time(Option<u8>),
    DateTime(Option<u8>),
    Timestamp(Option<u8>),
    /// Of so many bytes, less its padding.
    Char(u16),
    String {
        prefix: u8,
        is_blob: bool,
        is_compressed: bool,
    },
    Json(u8),
    Geometry(u8),
    Vector(u8),
}

/// How to find a value's end.
#[derive(Clone, Copy, Debug)]
pub enum Extent {
    Fixed(u8),
    Counted(u8),
}

impl Type {
    pub fn extent(self) -> Extent {
        let with_fraction = |whole: u8, digits: u8| whole + digits.div_ceil(2);
        Extent::Fixed(match self {
            Self::Int(width) | Self::Enum(width) | Self::Set(width) => width,
            Self::Year => 1,
            Self::Date | Self::Time(None) => 3,
            Self::Float | Self::Timestamp(None) => 4,
            Self::Double | Self::DateTime(None) => 8,
            Self::Decimal { precision, scale } => scalar::decimal_length(precision, scale),
            Self::Bit(bits) => bits.div_ceil(8),
            Self::Time(Some(digits)) => with_fraction(3, digits),
            Self::Timestamp(Some(digits)) => with_fraction(4, digits),
            Self::DateTime(Some(digits)) => with_fraction(5, digits),
            Self::Char(length) => return Extent::Counted(if length > 255 { 2 } else { 1 }),
            Self::String { prefix, .. }
            | Self::Json(prefix)
            | Self::Geometry(prefix)
            | Self::Vector(prefix) => return Extent::Counted(prefix),
        })
    }
}

/// MariaDB's types that the log shows as `BINARY`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Notation {
    Uuid,
    Inet4,
    Inet6,
}

/// All that is needed to read one column's values.
#[derive(Debug)]
pub struct Codec {
    pub kind: Type,
    pub is_unsigned: bool,
    pub charset: Charset,
    pub labels: Option<Vec<String>>,
    pub notation: Option<Notation>,
}

#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    Null,
    Int(i64),
    Uint(u64),
    Float(f32),
    Double(f64),
    /// A decimal, date or time, in ASCII that needs no escapes.
    Plain(&'a [u8]),
    Text(&'a str),
    Bytes(&'a [u8]),
    /// Bytes that are not known to be binary, and cannot be read as text.
    Undecoded(&'a [u8]),
    /// A JSON object that lists the changes to a document which the log does not hold.
    Edits(&'a [u8]),
}

/// Buffers that values borrow.
#[derive(Debug, Default)]
pub struct Scratch {
    pub text: Vec<u8>,
    inflated: Vec<u8>,
}

impl Codec {
    /// Reads a value in a row, of the length that its [`Extent`] gives.
    #[inline(always)]
    pub fn stored<'a>(&'a self, stored: &'a [u8], scratch: &'a mut Scratch) -> Result<Value<'a>> {
        let (mut reader, out) = (Reader(stored), &mut scratch.text);
        out.clear();
        match self.kind {
            Type::Int(width) => {
                let (number, spare) = (reader.uint(width)?, 64 - 8 * width);
                let signed = (number as i64) << spare >> spare;
                return Ok(if self.is_unsigned { Value::Uint(number) } else { Value::Int(signed) });
            }
            Type::Float => return Ok(Value::Float(f32::from_le_bytes(reader.array()?))),
            Type::Double => return Ok(Value::Double(f64::from_le_bytes(reader.array()?))),
            Type::Bit(_) => return Ok(Value::Uint(reader.big_endian(stored.len() as u8)?)),
            Type::Year => {
                let since = reader.uint(1)?;
                return Ok(Value::Uint(if since == 0 { 0 } else { 1900 + since }));
            }
            Type::Enum(width) | Type::Set(width) => return self.labelled(reader.uint(width)?, out),
            Type::Geometry(_) | Type::Vector(_) => return Ok(Value::Bytes(stored)),
            Type::Char(length) if self.charset == Charset::Binary => {
                out.extend_from_slice(stored);
                out.resize(stored.len().max(length.into()), 0);
                return match self.notation {
                    Some(notation) => notated(notation, out),
                    None => Ok(Value::Bytes(out)),
                };
            }
            Type::String { is_compressed: true, .. } => {
                let content = match stored {
                    [] => stored,
                    [0, plain @ ..] => plain,
                    _ => inflate(stored, &mut scratch.inflated).map(|()| &scratch.inflated[..])?,
                };
                return Ok(self.string(content, out));
            }
            Type::Char(_) | Type::String { .. } => return Ok(self.string(stored, out)),
            Type::Json(_) => {
                json::write(stored, &[], out)?;
                return text(out);
            }
            Type::Decimal { precision, scale } => scalar::decimal(stored, precision, scale, out)?,
            Type::Date => {
                let bits = reader.uint(3)? as u32;
                scalar::date(bits >> 9, bits >> 5 & 15, bits & 31, out);
            }
            Type::Time(precision) => scalar::time(stored, precision, out)?,
            Type::DateTime(precision) => scalar::datetime(stored, precision, out)?,
            Type::Timestamp(precision) => scalar::timestamp(stored, precision, out)?,
        }
        Ok(Value::Plain(out))
    }

    /// Reads a value as the text protocol sends it in UTF-8.
    pub fn selected<'a>(&self, sent: &'a [u8]) -> Result<Value<'a>> {
        let number = || str::from_utf8(sent);
        Ok(match self.kind {
            Type::Int(_) if !self.is_unsigned => Value::Int(number()?.parse()?),
            Type::Int(_) | Type::Year | Type::Bit(_) => Value::Uint(number()?.parse()?),
            Type::Float => Value::Float(number()?.parse::<f64>()? as f32),
            Type::Double => Value::Double(number()?.parse()?),
            Type::Geometry(_) | Type::Vector(_) => Value::Bytes(sent),
            Type::Char(_) | Type::String { .. }
                if self.charset == Charset::Binary && self.notation.is_none() =>
            {
                Value::Bytes(sent)
            }
            Type::Decimal { .. }
            | Type::Date
            | Type::Time(_)
            | Type::DateTime(_)
            | Type::Timestamp(_)
                if sent.iter().all(|byte| byte.is_ascii_digit() || b"-:. ".contains(byte)) =>
            {
                Value::Plain(sent)
            }
            _ => str::from_utf8(sent).map_or(Value::Undecoded(sent), Value::Text),
        })
    }

    #[inline]
    fn string<'a>(&self, bytes: &'a [u8], out: &'a mut Vec<u8>) -> Value<'a> {
        match self.charset {
            Charset::Binary => Value::Bytes(bytes),
            charset => charset.decode(bytes, out).map_or(Value::Undecoded(bytes), Value::Text),
        }
    }

    fn labelled<'a>(&'a self, number: u64, out: &'a mut Vec<u8>) -> Result<Value<'a>> {
        let Some(labels) = &self.labels else { return Ok(Value::Uint(number)) };
        let label = |index: u64| {
            labels.get(index as usize).context("the value is not among the column's known labels")
        };
        if let Type::Enum(_) = self.kind {
            return Ok(Value::Text(if number == 0 { "" } else { label(number - 1)? }));
        }
        let mut members = number;
        while members != 0 {
            if !out.is_empty() {
                out.push(b',');
            }
            out.extend_from_slice(label(members.trailing_zeros().into())?.as_bytes());
            members &= members - 1;
        }
        text(out)
    }
}

pub fn text(bytes: &[u8]) -> Result<Value<'_>> {
    Ok(Value::Text(str::from_utf8(bytes).context("the text is not UTF-8")?))
}

/// MariaDB shortens even a lone group of zeros, and ends two kinds of address as IPv4.
fn write_inet6(number: u128, out: &mut Vec<u8>) -> std::io::Result<()> {
    let four = Ipv4Addr::from(number as u32);
    match number >> 32 {
        0 if number > 0xffff => return write!(out, "::{four}"),
        0xffff => return write!(out, "::ffff:{four}"),
        _ => {}
    }
    let groups = Ipv6Addr::from(number).segments();
    let zeros = |at: &usize| groups[*at..].iter().take_while(|group| **group == 0).count();
    let start = (0..8).rev().max_by_key(zeros).unwrap_or(0);
    let gap = start..start + zeros(&start);
    for (at, group) in groups.iter().enumerate() {
        match at {
            _ if at == start && !gap.is_empty() => out.extend_from_slice(b"::"),
            _ if gap.contains(&at) => {}
            _ if at == 0 || at == gap.end => write!(out, "{group:x}")?,
            _ => write!(out, ":{group:x}")?,
        }
    }
    Ok(())
}

/// Replaces the bytes in `out` with their usual text.
fn notated(notation: Notation, out: &mut Vec<u8>) -> Result<Value<'_>> {
    let width = if notation == Notation::Inet4 { 4 } else { 16 };
    let number = Reader(out).take(width)?.iter().fold(0, |sum, byte| sum << 8 | u128::from(*byte));
    out.clear();
    match notation {
        Notation::Inet4 => write!(out, "{}", Ipv4Addr::from(number as u32))?,
        Notation::Inet6 => write_inet6(number, out)?,
        Notation::Uuid => {
            write!(out, "{number:032x}")?;
            [20, 16, 12, 8].into_iter().for_each(|at| out.insert(at, b'-'));
        }
    }
    text(out)
}
