//! The event that describes a table before its rows.

use anyhow::{Result, bail, ensure};

use super::Reader;
use super::charset::Charset;
use super::value::Type;

/// Neither server allows more, with hidden columns counted.
const MOST_COLUMNS: u64 = 8192;

/// What the log says of a column. All but its type depends on `binlog_row_metadata`.
#[derive(Debug)]
pub struct Mapped {
    pub kind: Type,
    pub is_nullable: bool,
    pub name: Option<String>,
    pub is_unsigned: Option<bool>,
    pub charset: Charset,
    pub labels: Option<Vec<String>>,
}

#[derive(Debug)]
pub struct TableMap {
    pub columns: Vec<Mapped>,
    /// The indexes of the primary key's columns.
    pub key: Vec<usize>,
}

/// The id, database and name of the table in an event's body, and the rest of the body.
pub fn table_of(body: &[u8]) -> Result<(u64, String, String, &[u8])> {
    let mut body = Reader(body);
    let (id, _flags) = (body.uint(6)?, body.uint(2)?);
    let mut name = || -> Result<String> {
        let name = String::from_utf8_lossy(body.counted(1)?).into_owned();
        body.byte().map(|_| name)
    };
    Ok((id, name()?, name()?, body.0))
}

impl TableMap {
    /// Reads what follows the table's name.
    pub fn read(rest: &[u8], is_mariadb: bool) -> Result<Self> {
        let mut body = Reader(rest);
        let codes = body.packed_bytes()?;
        let count = codes.len() as u64;
        ensure!((1..=MOST_COLUMNS).contains(&count), "no table has {count} columns");
        let mut details = Reader(body.packed_bytes()?);
        let nullable = body.take(count.div_ceil(8))?;
        let columns = codes.iter().enumerate().map(|(index, code)| {
            Ok(Mapped {
                kind: read_type(*code, &mut details)?,
                is_nullable: nullable[index / 8] >> (index % 8) & 1 == 1,
                name: None,
                is_unsigned: None,
                charset: Charset::Unknown,
                labels: None,
            })
        });
        let mut map = Self { columns: columns.collect::<Result<_>>()?, key: Vec::new() };
        let mut fields = Vec::new();
        while !body.is_empty() {
            fields.push((body.byte()?, Reader(body.packed_bytes()?)));
        }
        // Labels need their character sets.
        fields.sort_by_key(|(field, _)| matches!(field, 5 | 6));
        for (field, content) in fields {
            map.read_metadata(field, content, is_mariadb)?;
        }
        Ok(map)
    }

    fn read_metadata(
        &mut self,
        field: u8,
        mut content: Reader<'_>,
        is_mariadb: bool,
    ) -> Result<()> {
        use Type::*;
        let count = self.columns.len() as u64;
        let is_concerned = |column: &&mut Mapped| match (field, column.kind) {
            (1, Int(_) | Year | Float | Double | Decimal { .. }) => true,
            (2 | 3, Char(_) | String { .. } | Vector(_)) => true,
            (2 | 3, Geometry(_)) => is_mariadb,
            (4, _) | (5 | 10 | 11, Set(_)) | (6 | 10 | 11, Enum(_)) => true,
            _ => false,
        };
        let mut columns: Vec<_> = self.columns.iter_mut().filter(is_concerned).collect();
        match field {
            1 => {
                let bits = content.take(columns.len().div_ceil(8) as u64)?;
                for (index, column) in columns.into_iter().enumerate() {
                    column.is_unsigned = Some(bits[index / 8] << (index % 8) & 0x80 != 0);
                }
            }
            2 | 10 => {
                let usual = Charset::of_collation(content.packed()?);
                columns.iter_mut().for_each(|column| column.charset = usual);
                while !content.is_empty() {
                    let Some(column) = columns.get_mut(content.packed()? as usize) else {
                        bail!("a character set is for no column");
                    };
                    column.charset = Charset::of_collation(content.packed()?);
                }
            }
            3 | 11 => {
                for column in columns {
                    column.charset = Charset::of_collation(content.packed()?);
                }
            }
            4 => {
                for column in columns {
                    column.name = Some(Charset::Utf8.decode_lossy(content.packed_bytes()?).into());
                }
            }
            5 | 6 => {
                for column in columns {
                    let (count, charset) = (content.packed()?, column.charset);
                    let labels = (0..count)
                        .map(|_| Ok(charset.decode_lossy(content.packed_bytes()?).into()));
                    column.labels = Some(labels.collect::<Result<_>>()?);
                }
            }
            8 | 9 => {
                while !content.is_empty() {
                    let index = content.packed()?;
                    ensure!(index < count && (self.key.len() as u64) < count, "the key is damaged");
                    self.key.push(index as usize);
                    if field == 9 {
                        content.packed()?;
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }
}

fn read_type(code: u8, details: &mut Reader<'_>) -> Result<Type> {
    let mut within = |range: std::ops::RangeInclusive<u8>| {
        let detail = details.byte()?;
        ensure!(range.contains(&detail), "a column of type {code} cannot have the size {detail}");
        Ok(detail)
    };
    Ok(match code {
        1 => Type::Int(1),
        2 => Type::Int(2),
        9 => Type::Int(3),
        3 => Type::Int(4),
        8 => Type::Int(8),
        4 => within(4..=4).map(|_| Type::Float)?,
        5 => within(8..=8).map(|_| Type::Double)?,
        246 => {
            let precision = within(1..=65)?;
            Type::Decimal { precision, scale: within(0..=precision)? }
        }
        16 => Type::Bit(within(0..=7)? + 8 * within(0..=8)?),
        13 => Type::Year,
        10 | 14 => Type::Date,
        7 => Type::Timestamp(None),
        11 => Type::Time(None),
        12 => Type::DateTime(None),
        17 => Type::Timestamp(Some(within(0..=6)?)),
        18 => Type::DateTime(Some(within(0..=6)?)),
        19 => Type::Time(Some(within(0..=6)?)),
        15 | 253 | 141 => {
            let prefix = if details.uint(2)? > 255 { 2 } else { 1 };
            Type::String { prefix, is_blob: false, is_compressed: code == 141 }
        }
        252 | 140 => {
            Type::String { prefix: within(1..=4)?, is_blob: true, is_compressed: code == 140 }
        }
        242 => Type::Vector(within(1..=4)?),
        245 => Type::Json(within(1..=4)?),
        255 => Type::Geometry(within(1..=4)?),
        254 => match within(0..=255)? {
            247 => Type::Enum(within(1..=2)?),
            248 => Type::Set(within(1..=8)?),
            // Two bits of the real type hold the high bits of the length, inverted.
            real => Type::Char(u16::from(!real & 0x30) << 4 | u16::from(within(0..=255)?)),
        },
        other => bail!("columns of type {other} are not known"),
    })
}
