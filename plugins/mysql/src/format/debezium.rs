//! Debezium's envelopes with no schemas, and its default encodings.

use anyhow::Result;
use chrono::NaiveDate;

use super::plan::Field;
use super::row::{Row, Side};
use super::text::{self, json, string};
use super::{Commit, Statement};
use crate::binlog::events::Operation;
use crate::binlog::value::{Scratch, Type, Value};

/// The fields of `source` that all changes of a transaction have.
pub fn stamp(commit: &Commit, source: &str, out: &mut Vec<u8>) {
    let version = concat!(r#""source":{"version":"flumen-"#, env!("CARGO_PKG_VERSION"));
    out.extend_from_slice(version.as_bytes());
    out.extend_from_slice(br#"","connector":"mysql","name":"#);
    string(source, out);
    times(commit.millis, out);
    out.extend_from_slice(br#","snapshot":"#);
    string(if commit.is_snapshot { "true" } else { "false" }, out);
    out.extend_from_slice(br#","server_id":"#);
    json(&commit.server_id, out);
    out.extend_from_slice(br#","gtid":"#);
    json(&commit.gtid.as_ref().map(ToString::to_string), out);
    out.extend_from_slice(br#","file":"#);
    string(&commit.file, out);
    out.extend_from_slice(br#","pos":"#);
    json(&commit.position, out);
    out.extend_from_slice(br#","thread":null,"query":null,"#);
}

fn times(millis: i64, out: &mut Vec<u8>) {
    for (label, scale) in
        [(br#","ts_ms":"#, 1), (br#","ts_us":"#, 1000), (br#","ts_ns":"#, 1_000_000)]
    {
        out.extend_from_slice(label);
        json(&millis.saturating_mul(scale), out);
    }
}

/// What an envelope has beside the row.
pub struct Envelope<'a> {
    pub stamp: &'a [u8],
    /// The change's number in its transaction.
    pub index: u64,
    pub now: i64,
    pub is_snapshot: bool,
}

impl Envelope<'_> {
    fn source(&self, database: &str, table: Option<&str>, out: &mut Vec<u8>) {
        out.extend_from_slice(self.stamp);
        text::name_fields("db", database, table, out);
        out.extend_from_slice(br#","row":"#);
        json(&self.index, out);
        out.push(b'}');
        times(self.now, out);
    }

    pub fn row(&self, row: &Row<'_>, scratch: &mut Scratch, out: &mut Vec<u8>) -> Result<()> {
        let images = [
            (r#"{"before":"#, Side::Old, Operation::Insert),
            (r#","after":"#, Side::New, Operation::Delete),
        ];
        for (label, side, lacking) in images {
            out.extend_from_slice(label.as_bytes());
            if row.operation == lacking {
                out.extend_from_slice(b"null");
            } else {
                row.object(side, row.columns(), scratch, out, value)?;
            }
        }
        out.push(b',');
        self.source(&row.plan.name.0, Some(&row.plan.name.1), out);
        out.extend_from_slice(br#","transaction":null,"op":"#);
        out.extend_from_slice(match row.operation {
            Operation::Insert if self.is_snapshot => br#""r"}"#,
            Operation::Insert => br#""c"}"#,
            Operation::Update => br#""u"}"#,
            Operation::Delete => br#""d"}"#,
        });
        Ok(())
    }

    pub fn statement(&self, statement: &Statement<'_>, out: &mut Vec<u8>) {
        out.push(b'{');
        self.source(statement.database, statement.table, out);
        out.extend_from_slice(br#","databaseName":"#);
        string(statement.database, out);
        out.extend_from_slice(br#","schemaName":null,"ddl":"#);
        string(statement.sql, out);
        out.extend_from_slice(br#","tableChanges":[]}"#);
    }
}

pub fn key(row: &Row<'_>, side: Side, scratch: &mut Scratch, out: &mut Vec<u8>) -> Result<()> {
    row.object(side, row.plan.key.iter().copied(), scratch, out, value)
}

fn value(field: &Field, value: Value<'_>, out: &mut Vec<u8>) {
    match (field.codec.kind, value) {
        (Type::Bit(1), Value::Uint(bit)) => json(&(bit != 0), out),
        (Type::Bit(bits), Value::Uint(number)) => {
            text::base64(&number.to_le_bytes()[..usize::from(bits.div_ceil(8)).min(8)], out);
        }
        (Type::Decimal { .. }, Value::Plain(digits)) => decimal(digits, out),
        (Type::Time(_), Value::Plain(time)) => json(&micros_of(time), out),
        (kind, Value::Plain(text)) => dated(kind, text, field.is_nullable, out),
        (Type::Geometry(_), Value::Bytes([a, b, c, d, shape @ ..])) => {
            out.extend_from_slice(br#"{"wkb":"#);
            text::base64(shape, out);
            out.extend_from_slice(br#","srid":"#);
            json(&Some(u32::from_le_bytes([*a, *b, *c, *d])).filter(|srid| *srid != 0), out);
            out.push(b'}');
        }
        (Type::Vector(_), Value::Bytes(bytes)) => {
            json(
                &bytes.as_chunks().0.iter().map(|it| f32::from_le_bytes(*it)).collect::<Vec<_>>(),
                out,
            );
        }
        _ => text::value(value, out),
    }
}

/// The digits as one big-endian number in two's complement, of as few bytes as hold it.
fn decimal(text: &[u8], out: &mut Vec<u8>) {
    let sign = if text.starts_with(b"-") { -1 } else { 1 };
    let mut bytes = [0_u8; 32];
    // Nine digits at a time.
    for digits in text.split(|byte| !byte.is_ascii_digit()).flat_map(|part| part.chunks(9)) {
        let (scale, mut carry) = (10_i64.pow(digits.len() as u32), sign * number(digits));
        for byte in bytes.iter_mut().rev() {
            carry += i64::from(*byte) * scale;
            (*byte, carry) = (carry as u8, carry >> 8);
        }
    }
    let is_spare = |pair: &&[u8]| matches!(pair, [0, 0..=0x7f] | [0xff, 0x80..=0xff]);
    text::base64(&bytes[bytes.windows(2).take_while(is_spare).count()..], out);
}

fn number(digits: &[u8]) -> i64 {
    digits.iter().take(9).fold(0, |sum, digit| sum * 10 + i64::from(digit & 15))
}

/// Of `-838:59:59.12`.
fn micros_of(time: &[u8]) -> i64 {
    let (sign, time) = time.strip_prefix(b"-").map_or((1, time), |rest| (-1, rest));
    let mut parts = time.split(|byte| !byte.is_ascii_digit());
    let seconds = parts.by_ref().take(3).fold(0, |sum, part| sum * 60 + number(part));
    let fraction = parts.next().unwrap_or_default();
    sign * (seconds * 1_000_000
        + number(fraction) * 10_i64.pow(6_u32.saturating_sub(fraction.len() as u32)))
}

/// A date that no calendar has is null, or 1970 where it cannot be.
fn dated(kind: Type, text: &[u8], is_nullable: bool, out: &mut Vec<u8>) {
    let part = |range| text.get(range).map_or(0, number);
    let date = NaiveDate::from_ymd_opt(part(0..4) as i32, part(5..7) as u32, part(8..10) as u32);
    let Some(date) = date else {
        let is_zoned = matches!(kind, Type::Timestamp(_));
        let epoch = if is_zoned { r#""1970-01-01T00:00:00Z""# } else { "0" };
        return out.extend_from_slice(if is_nullable { "null" } else { epoch }.as_bytes());
    };
    let (days, time) = (i64::from(date.to_epoch_days()), text.get(11..).unwrap_or_default());
    match kind {
        Type::Date => json(&days, out),
        Type::DateTime(Some(4..)) => json(&(days * 86_400_000_000 + micros_of(time)), out),
        Type::DateTime(_) => json(&(days * 86_400_000 + micros_of(time) / 1000), out),
        _ => {
            [b"\"", &text[..10], b"T", time, b"Z\""].iter().for_each(|it| out.extend_from_slice(it))
        }
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};

    #[test]
    fn decimals_are_the_shortest_twos_complement() {
        let cases: [(&str, &[u8]); 6] = [
            ("0.00", &[0]),
            ("1.27", &[127]),
            ("1.28", &[0, 128]),
            ("-1.28", &[128]),
            ("-1.29", &[255, 127]),
            ("-1844674407.3709551616", &[255, 0, 0, 0, 0, 0, 0, 0, 0]),
        ];
        for (text, bytes) in cases {
            let mut out = Vec::new();
            super::decimal(text.as_bytes(), &mut out);
            assert_eq!(out, format!("\"{}\"", BASE64_STANDARD.encode(bytes)).as_bytes(), "{text}");
        }
    }
}
