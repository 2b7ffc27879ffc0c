//! MySQL's binary JSON, and the edits that a partial update logs, as `SELECT` prints a document.

use std::borrow::Cow;
use std::io::Write;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::{Reader, scalar};

/// MySQL allows 100.
const DEEPEST: usize = 128;
const OPERATIONS: [&str; 3] = ["replace", "insert", "remove"];

/// A document, of which only the containers on the path of an edit are taken apart.
enum Node<'a> {
    /// A type, and bytes that begin with a value of it.
    Stored(u8, &'a [u8]),
    Container {
        is_object: bool,
        members: Vec<(Cow<'a, str>, Node<'a>)>,
    },
}

/// Appends the text of the `stored` document after `edits`.
pub fn write(stored: &[u8], edits: &[u8], out: &mut Vec<u8>) -> Result<()> {
    // Members are found by offsets, so in a damaged document they could repeat without end.
    let limit = out.len() + 16 * (stored.len() + edits.len()) + 256;
    let (mut root, mut edits) = (Node::document(stored), Reader(edits));
    while !edits.is_empty() {
        let (operation, path, value) = next_edit(&mut edits)?;
        let legs = path.strip_prefix('$').context("a JSON path is damaged")?;
        root.edit(operation, legs, Node::document(value), 0)
            .with_context(|| format!("cannot {operation} {path} in the JSON document"))?;
    }
    root.write(out, 0, limit)
}

/// Appends `{"edits":[{"op":"replace","path":"$.a","value":1}]}`.
pub fn write_edits(edits: &[u8], out: &mut Vec<u8>) -> Result<()> {
    let (mut edits, mut comma) = (Reader(edits), "");
    out.extend_from_slice(br#"{"edits":["#);
    while !edits.is_empty() {
        let (operation, path, value) = next_edit(&mut edits)?;
        write!(out, r#"{}{{"op":"{operation}","path":"#, std::mem::replace(&mut comma, ","))?;
        serde_json::to_writer(&mut *out, path)?;
        if operation != "remove" {
            out.extend_from_slice(br#","value":"#);
            write(value, &[], out)?;
        }
        out.push(b'}');
    }
    out.extend_from_slice(b"]}");
    Ok(())
}

fn next_edit<'a>(edits: &mut Reader<'a>) -> Result<(&'static str, &'a str, &'a [u8])> {
    let operation =
        *OPERATIONS.get(usize::from(edits.byte()?)).context("a JSON edit is damaged")?;
    let path = str::from_utf8(edits.packed_bytes()?)?;
    Ok((operation, path, if operation == "remove" { &[] } else { edits.packed_bytes()? }))
}

/// The keys and values of a stored object or array.
fn members(kind: u8, stored: &[u8]) -> Result<impl Iterator<Item = Result<(&str, Node<'_>)>>> {
    let (is_object, width) = (kind < 2, if kind & 1 == 1 { 4 } else { 2 });
    let mut values = Reader(stored);
    let (count, _size) = (values.uint(width)?, values.uint(width)?);
    let mut keys = Reader(values.take(if is_object { count * u64::from(width + 2) } else { 0 })?);
    let at = move |offset: u64| stored.get(offset as usize..).context("a JSON offset is damaged");
    Ok((0..count).map(move |_| {
        let mut key = "";
        if is_object {
            key = str::from_utf8(Reader(at(keys.uint(width)?)?).take(keys.uint(2)?)?)?;
        }
        let (kind, place) = (values.byte()?, values.take(width.into())?);
        let is_inline = matches!((kind, width), (4..=6, _) | (7 | 8, 4));
        Ok((
            key,
            Node::Stored(kind, if is_inline { place } else { at(Reader(place).uint(width)?)? }),
        ))
    }))
}

impl<'a> Node<'a> {
    /// MySQL reads an empty value as `null`.
    fn document(stored: &'a [u8]) -> Self {
        stored.split_first().map_or(Self::Stored(4, &[0]), |(kind, rest)| Self::Stored(*kind, rest))
    }

    fn edit(&mut self, operation: &str, path: &str, value: Self, depth: usize) -> Result<()> {
        ensure!(depth < DEEPEST, "the path is too long");
        if path.is_empty() {
            *self = value;
            return Ok(());
        }
        if let Self::Stored(kind @ 0..=3, stored) = *self {
            let all = members(kind, stored)?.map(|member| member.map(|(key, it)| (key.into(), it)));
            *self = Self::Container { is_object: kind < 2, members: all.collect::<Result<_>>()? };
        }
        let Self::Container { is_object, members } = self else { bail!("it has no such place") };
        let (key, found, rest) = if *is_object {
            let (key, rest) = key_leg(path).context("it has an object there")?;
            let order = |(own, _): &(Cow<'_, str>, _)| (own.len(), &**own).cmp(&(key.len(), &key));
            let found = members.binary_search_by(order);
            (key, found, rest)
        } else {
            let (index, rest) = index_leg(path, members.len()).context("it has an array there")?;
            (
                String::new(),
                if index < members.len() { Ok(index) } else { Err(members.len()) },
                rest,
            )
        };
        match (operation, found) {
            ("remove", Ok(index)) if rest.is_empty() => _ = members.remove(index),
            ("insert", Ok(index)) if rest.is_empty() && !*is_object => {
                members.insert(index, (key.into(), value));
            }
            ("insert", Err(index)) if rest.is_empty() => members.insert(index, (key.into(), value)),
            (_, Ok(index)) => members[index].1.edit(operation, rest, value, depth + 1)?,
            _ => bail!("it has no such place"),
        }
        Ok(())
    }

    fn write(&self, out: &mut Vec<u8>, depth: usize, limit: usize) -> Result<()> {
        ensure!(depth < DEEPEST && out.len() < limit, "a JSON document is damaged");
        let is_object = match *self {
            Self::Stored(kind @ 4.., stored) => return write_scalar(kind, Reader(stored), out),
            Self::Stored(kind, _) => kind < 2,
            Self::Container { is_object, .. } => is_object,
        };
        out.push(if is_object { b'{' } else { b'[' });
        let mut comma: &[u8] = b"";
        let mut member = |key: &str, value: &Node<'_>| {
            out.extend_from_slice(std::mem::replace(&mut comma, b", "));
            if is_object {
                serde_json::to_writer(&mut *out, key)?;
                out.extend_from_slice(b": ");
            }
            value.write(out, depth + 1, limit)
        };
        match self {
            Self::Stored(kind, stored) => members(*kind, stored)?
                .try_for_each(|found| found.and_then(|(key, value)| member(key, &value)))?,
            Self::Container { members, .. } => {
                members.iter().try_for_each(|(key, value)| member(key, value))?;
            }
        }
        out.push(if is_object { b'}' } else { b']' });
        Ok(())
    }
}

/// Splits `.name` or `."a name"` from a path.
fn key_leg(path: &str) -> Option<(String, &str)> {
    let path = path.strip_prefix('.')?;
    if path.starts_with('"') {
        let mut strings = serde_json::Deserializer::from_str(path).into_iter();
        return Some((strings.next()?.ok()?, &path[strings.byte_offset()..]));
    }
    let (key, rest) = path.split_at(path.find(['.', '[']).unwrap_or(path.len()));
    Some((key.to_owned(), rest))
}

/// Splits `[2]`, `[last]` or `[last-2]` from a path.
fn index_leg(path: &str, length: usize) -> Option<(usize, &str)> {
    let (index, rest) = path.strip_prefix('[')?.split_once(']')?;
    let from_end = match index.strip_prefix("last") {
        None => return Some((index.parse().ok()?, rest)),
        Some("") => 0,
        Some(back) => back.strip_prefix('-')?.parse().ok()?,
    };
    Some((length.saturating_sub(1).saturating_sub(from_end), rest))
}

/// Bytes after their length, which has seven bits in each of its own bytes.
fn sized<'a>(stored: &mut Reader<'a>) -> Result<&'a [u8]> {
    let mut length = 0;
    for shift in (0..35).step_by(7) {
        let byte = stored.byte()?;
        length |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            break;
        }
    }
    stored.take(length)
}

fn write_scalar(kind: u8, mut stored: Reader<'_>, out: &mut Vec<u8>) -> Result<()> {
    match kind {
        4 => out.extend_from_slice(match stored.byte()? {
            0 => b"null",
            1 => b"true",
            _ => b"false",
        }),
        5 => serde_json::to_writer(out, &i16::from_le_bytes(stored.array()?))?,
        7 => serde_json::to_writer(out, &i32::from_le_bytes(stored.array()?))?,
        9 => serde_json::to_writer(out, &i64::from_le_bytes(stored.array()?))?,
        6 => serde_json::to_writer(out, &stored.uint(2)?)?,
        8 => serde_json::to_writer(out, &stored.uint(4)?)?,
        10 => serde_json::to_writer(out, &stored.uint(8)?)?,
        11 => match f64::from_le_bytes(stored.array()?) {
            number if number != 0.0 && number.abs() < 1e-15 => write!(out, "{number:e}")?,
            number if number.fract() != 0.0 => write!(out, "{number}")?,
            number if number.abs() < 1e15 => write!(out, "{number}.0")?,
            number => write!(out, "{number:e}")?,
        },
        12 => serde_json::to_writer(out, str::from_utf8(sized(&mut stored)?)?)?,
        15 => write_opaque(stored.byte()?, sized(&mut stored)?, out)?,
        other => bail!("JSON values of type {other} are not known"),
    }
    Ok(())
}

/// A value of one of the column types.
fn write_opaque(column_type: u8, stored: &[u8], out: &mut Vec<u8>) -> Result<()> {
    if let (246, [precision, scale, digits @ ..]) = (column_type, stored) {
        return scalar::decimal(digits, *precision, *scale, out);
    }
    out.push(b'"');
    if matches!(column_type, 7 | 10..=12) {
        let packed = i64::from_le_bytes(Reader(stored).array()?);
        let (bits, micros) =
            (packed.unsigned_abs() >> 24, packed.unsigned_abs() as u32 & 0xff_ffff);
        match column_type {
            10 => scalar::packed_date(bits, out),
            11 => scalar::packed_time(packed < 0, bits, micros, 6, out),
            _ => scalar::packed_datetime(bits, micros, 6, out),
        }
    } else {
        let lines: Vec<_> = stored.chunks(57).map(|line| BASE64_STANDARD.encode(line)).collect();
        write!(out, "base64:type{column_type}:{}", lines.join("\\n"))?;
    }
    out.push(b'"');
    Ok(())
}
