//! The default format.

use anyhow::Result;

use super::row::{Row, Side};
use super::text::{self, json, string};
use super::{Commit, Statement, type_of};
use crate::binlog::events::Operation;
use crate::binlog::value::Scratch;

/// The fields that all changes of a transaction have.
pub fn stamp(commit: &Commit, out: &mut Vec<u8>) {
    out.extend_from_slice(br#","ts":"#);
    json(&(commit.millis / 1000), out);
    out.extend_from_slice(br#","position":"#);
    string(&commit.file, out);
    out.pop();
    out.push(b':');
    json(&commit.position, out);
    out.push(b'"');
    if commit.is_snapshot {
        out.extend_from_slice(br#","snapshot":true"#);
    }
}

pub fn row(row: &Row<'_>, stamp: &[u8], scratch: &mut Scratch, out: &mut Vec<u8>) -> Result<()> {
    out.push(b'{');
    out.extend_from_slice(&row.plan.name_fields);
    out.extend_from_slice(br#","type":"#);
    text::quoted(type_of(row.operation).as_bytes(), out);
    out.extend_from_slice(stamp);
    out.extend_from_slice(br#","data":"#);
    row.object(row.main_side(), row.columns(), scratch, out, |_, it, out| text::value(it, out))?;
    if row.operation == Operation::Update {
        out.extend_from_slice(br#","old":"#);
        row.object(Side::Old, row.changed_columns(), scratch, out, |_, it, out| {
            text::value(it, out)
        })?;
    }
    out.push(b'}');
    Ok(())
}

pub fn statement(statement: &Statement<'_>, stamp: &[u8], out: &mut Vec<u8>) {
    out.push(b'{');
    text::name_fields("database", statement.database, statement.table, out);
    out.extend_from_slice(br#","type":"ddl""#);
    out.extend_from_slice(stamp);
    out.extend_from_slice(br#","sql":"#);
    string(statement.sql, out);
    if !["", statement.database].contains(&statement.default_database) {
        out.extend_from_slice(br#","defaultDatabase":"#);
        string(statement.default_database, out);
    }
    out.push(b'}');
}
