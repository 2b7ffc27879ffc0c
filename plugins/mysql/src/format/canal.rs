//! canal's flat messages, with one row in each.

use anyhow::Result;

use super::plan::Field;
use super::row::{Row, Side};
use super::text::{self, json, string};
use super::{Commit, Statement};
use crate::binlog::charset::Charset;
use crate::binlog::events::Operation;
use crate::binlog::value::{Scratch, Type, Value};

pub fn stamp(commit: &Commit, now: i64, out: &mut Vec<u8>) {
    out.extend_from_slice(br#","es":"#);
    json(&commit.millis, out);
    out.extend_from_slice(br#","ts":"#);
    json(&now, out);
    out.extend_from_slice(br#","gtid":"#);
    string(&commit.gtid.as_ref().map(ToString::to_string).unwrap_or_default(), out);
}

pub fn row(
    row: &Row<'_>,
    id: u64,
    stamp: &[u8],
    scratch: &mut Scratch,
    out: &mut Vec<u8>,
) -> Result<()> {
    out.extend_from_slice(br#"{"id":"#);
    json(&id, out);
    out.push(b',');
    out.extend_from_slice(&row.plan.name_fields);
    out.extend_from_slice(br#","pkNames":"#);
    out.extend_from_slice(row.plan.key_names.as_deref().unwrap_or("null").as_bytes());
    out.extend_from_slice(br#","isDdl":false,"type":"#);
    out.extend_from_slice(match row.operation {
        Operation::Insert => br#""INSERT""#,
        Operation::Update => br#""UPDATE""#,
        Operation::Delete => br#""DELETE""#,
    });
    out.extend_from_slice(stamp);
    out.extend_from_slice(row.plan.canal_types());
    out.extend_from_slice(br#","sql":"","data":["#);
    row.object(row.main_side(), row.columns(), scratch, out, value)?;
    if row.operation == Operation::Update {
        out.extend_from_slice(br#"],"old":["#);
        row.object(Side::Old, row.changed_columns(), scratch, out, value)?;
        out.extend_from_slice(b"]}");
    } else {
        out.extend_from_slice(br#"],"old":null}"#);
    }
    Ok(())
}

pub fn statement(statement: &Statement<'_>, id: u64, stamp: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(br#"{"id":"#);
    json(&id, out);
    out.push(b',');
    text::name_fields("database", statement.database, statement.table.or(Some("")), out);
    out.extend_from_slice(br#","pkNames":null,"isDdl":true,"type":"#);
    string(statement.verb, out);
    out.extend_from_slice(stamp);
    out.extend_from_slice(br#","sqlType":null,"mysqlType":null,"sql":"#);
    string(statement.sql, out);
    out.extend_from_slice(br#","data":null,"old":null}"#);
}

#[inline]
fn value(_: &Field, value: Value<'_>, out: &mut Vec<u8>) {
    match value {
        Value::Int(_) | Value::Uint(_) | Value::Float(_) | Value::Double(_) => {
            out.push(b'"');
            text::value(value, out);
            out.push(b'"');
        }
        Value::Bytes(bytes) | Value::Undecoded(bytes) => {
            string(&encoding_rs::mem::decode_latin1(bytes), out);
        }
        other => text::value(other, out),
    }
}

/// The fields `sqlType` and `mysqlType`.
pub fn types(fields: &[Field]) -> Vec<u8> {
    let mut out = Vec::new();
    for label in [r#","sqlType":"#, r#","mysqlType":"#] {
        out.extend_from_slice(label.as_bytes());
        let start = out.len();
        for field in fields {
            field.label.write(&mut out);
            match (jdbc_type(field), &field.declared) {
                ((number, _), _) if label.contains("\"sql") => json(&number, &mut out),
                (_, Some(declared)) => string(declared, &mut out),
                ((_, name), None) if field.codec.is_unsigned && name.ends_with("int") => {
                    string(&format!("{name} unsigned"), &mut out);
                }
                ((_, name), None) => string(name, &mut out),
            }
        }
        text::close_object(start, &mut out);
    }
    out
}

/// The number in `java.sql.Types`, and the type's name as far as the log tells it.
fn jdbc_type(field: &Field) -> (i32, &'static str) {
    let is_binary = field.codec.charset == Charset::Binary && field.codec.notation.is_none();
    let or_wider = |signed, unsigned| if field.codec.is_unsigned { unsigned } else { signed };
    match field.codec.kind {
        Type::Int(1) => (or_wider(-6, 5), "tinyint"),
        Type::Int(2) => (or_wider(5, 4), "smallint"),
        Type::Int(3) => (4, "mediumint"),
        Type::Int(4) => (or_wider(4, -5), "int"),
        Type::Int(_) => (or_wider(-5, 3), "bigint"),
        Type::Float => (7, "float"),
        Type::Double => (8, "double"),
        Type::Decimal { .. } => (3, "decimal"),
        Type::Bit(_) => (-7, "bit"),
        Type::Year => (12, "year"),
        Type::Date => (91, "date"),
        Type::Time(_) => (92, "time"),
        Type::DateTime(_) => (93, "datetime"),
        Type::Timestamp(_) => (93, "timestamp"),
        Type::Enum(_) => (1, "enum"),
        Type::Set(_) => (1, "set"),
        Type::Json(_) => (12, "json"),
        Type::Geometry(_) => (-2, "geometry"),
        Type::Vector(_) => (-2, "vector"),
        Type::Char(_) if is_binary => (2004, "binary"),
        Type::Char(_) => (1, "char"),
        Type::String { is_blob: true, .. } if is_binary => (2004, "blob"),
        Type::String { is_blob: true, .. } => (2005, "text"),
        Type::String { .. } if is_binary => (2004, "varbinary"),
        Type::String { .. } => (12, "varchar"),
    }
}
