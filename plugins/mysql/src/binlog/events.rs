//! The bodies of events, and where transactions end.

use std::borrow::Cow;
use std::io::Read;

use anyhow::{Context, Result, bail, ensure};

use super::Reader;
use super::charset::Charset;
use super::frame::kind;
use crate::gtid::{Gtid, Sid};

/// A statement, with what its session had set.
#[derive(Debug, Default)]
pub struct Query<'a> {
    pub database: Cow<'a, str>,
    pub statement: Cow<'a, [u8]>,
    pub charset: Charset,
    pub server_collation: u64,
    pub sql_mode: u64,
    /// Whether it is DDL that MySQL 8 has committed, which one with nothing to do is not.
    pub is_committed_ddl: bool,
    /// Whether it only announces or withdraws one of MariaDB's two-phase `ALTER`s.
    pub is_void: bool,
}

impl<'a> Query<'a> {
    /// Reads the body of a query event, compressed or not, or of the event that ends a `LOAD DATA`.
    pub fn read(event_kind: u8, body: &'a [u8]) -> Result<Self> {
        let (mut query, mut body) = (Self::default(), Reader(body));
        body.take(8)?;
        let (database, _error, settings) = (body.uint(1)?, body.uint(2)?, body.uint(2)?);
        body.take(if event_kind == kind::EXECUTE_LOAD_QUERY { 13 } else { 0 })?;
        query.read_settings(Reader(body.take(settings)?))?;
        query.database = String::from_utf8_lossy(body.take(database)?);
        body.byte()?;
        query.statement = body.0.into();
        if event_kind == kind::MARIADB_COMPRESSED_QUERY {
            let mut statement = Vec::new();
            inflate(body.0, &mut statement)?;
            query.statement = statement.into();
        }
        Ok(query)
    }

    fn read_settings(&mut self, mut settings: Reader<'_>) -> Result<()> {
        while !settings.is_empty() {
            match settings.byte()? {
                1 => self.sql_mode = settings.uint(8)?,
                4 => {
                    self.charset = Charset::of_collation(settings.uint(2)?);
                    self.server_collation = settings.uint(4)? >> 16;
                }
                17 => self.is_committed_ddl = settings.take(8).is_ok(),
                130 => {
                    self.is_void = settings.byte()? & (2 | 8) != 0;
                    break;
                }
                5 | 6 => _ = settings.counted(1)?,
                11 => _ = (settings.counted(1)?, settings.counted(1)?),
                12 => {
                    let databases = settings.byte()?;
                    for _ in 0..if databases == 254 { 0 } else { databases } {
                        while settings.byte()? != 0 {}
                    }
                }
                131 => {
                    let pairs = settings.uint(1)?;
                    settings.take(4 * pairs)?;
                }
                16 | 19 | 20 => _ = settings.take(1)?,
                7 | 8 | 18 => _ = settings.take(2)?,
                13 | 128 => _ = settings.take(3)?,
                0 | 3 | 10 => _ = settings.take(4)?,
                9 | 129 => _ = settings.take(8)?,
                // Settings have no lengths, so servers add new ones at the end.
                _ => break,
            }
        }
        Ok(())
    }

    pub fn text(&self) -> Cow<'_, str> {
        self.charset.decode_lossy(&self.statement)
    }
}

/// Replaces `out` with what MariaDB has compressed, in an event or a column.
pub fn inflate(packed: &[u8], out: &mut Vec<u8>) -> Result<()> {
    let mut packed = Reader(packed);
    let head = packed.byte()?;
    ensure!(head >> 4 == 8, "compression of kind {} is not known", head >> 4);
    let length = packed.big_endian(head & 7)?;
    out.clear();
    if head & 8 == 0 {
        flate2::bufread::ZlibDecoder::new(packed.0).take(length + 1).read_to_end(out)
    } else {
        flate2::bufread::DeflateDecoder::new(packed.0).take(length + 1).read_to_end(out)
    }
    .context("its compressed part is damaged")?;
    ensure!(out.len() as u64 == length, "its compressed part is not as long as it says");
    Ok(())
}

/// The event that a transaction begins with.
#[derive(Debug, Default)]
pub struct Announcement {
    pub gtid: Option<Gtid>,
    /// When it was committed, in ms since 1970, if the event says.
    pub millis: Option<i64>,
    /// Whether MariaDB says that it ends in `XA PREPARE`.
    pub is_xa: bool,
}

impl Announcement {
    pub fn read(event_kind: u8, server: u32, body: &[u8]) -> Result<Self> {
        let mut body = Reader(body);
        if event_kind == kind::MARIADB_GTID {
            let (number, domain) = (body.uint(8)?, body.uint(4)? as u32);
            let gtid = Some(Gtid::MariaDb { domain, server, number });
            return Ok(Self { gtid, millis: None, is_xa: body.byte()? & 64 != 0 });
        }
        let mut sid = Sid { uuid: [0; 16], tag: String::new() };
        let (mut number, mut micros) = (0, 0);
        if event_kind == kind::TAGGED_GTID {
            let (_version, _size, _needed) = (body.varlen()?, body.varlen()?, body.varlen()?);
            while !body.is_empty() {
                match body.varlen()? {
                    1 => {
                        for byte in &mut sid.uuid {
                            *byte = body.varlen()? as u8;
                        }
                    }
                    2 => number = body.varlen()? >> 1,
                    3 => {
                        let length = body.varlen()?;
                        sid.tag = String::from_utf8_lossy(body.take(length)?).into_owned();
                    }
                    0 | 4 | 5 => _ = body.varlen()?,
                    6 | 7 => micros = body.varlen()?,
                    _ => break,
                }
            }
        } else {
            body.byte()?;
            (sid.uuid, number) = (body.array()?, body.uint(8)?);
            if body.0.len() >= 17 + 7 {
                body.take(17)?;
                micros = body.uint(7)?;
                // A replica's log then has the time of the first commit too.
                if micros >> 55 == 1 {
                    micros = body.uint(7)?;
                }
            }
        }
        let gtid = (event_kind != kind::ANONYMOUS_GTID).then_some(Gtid::MySql { sid, number });
        Ok(Self { gtid, millis: (micros > 0).then_some((micros / 1000) as i64), is_xa: false })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Insert,
    Update,
    Delete,
}

/// An event that holds rows.
#[derive(Debug)]
pub struct Rows<'a> {
    pub operation: Operation,
    pub table_id: u64,
    pub columns: u64,
    /// A bit for each column that a row's first image has, and its second.
    pub present: [&'a [u8]; 2],
    pub is_compressed: bool,
    /// Whether JSON columns may hold what changed in place of the document.
    pub is_partial: bool,
    /// Whether its session had `foreign_key_checks = 0`, so that nothing has cascaded.
    pub ignores_foreign_keys: bool,
    pub images: &'a [u8],
}

impl<'a> Rows<'a> {
    pub fn operation_of(event_kind: u8) -> Option<Operation> {
        match event_kind {
            23 | 30 | 166 | 169 => Some(Operation::Insert),
            24 | 31 | 39 | 167 | 170 => Some(Operation::Update),
            25 | 32 | 168 | 171 => Some(Operation::Delete),
            _ => None,
        }
    }

    pub fn read(event_kind: u8, body: &'a [u8]) -> Result<Self> {
        let operation = Self::operation_of(event_kind).context("the event holds no rows")?;
        let mut body = Reader(body);
        let (table_id, flags) = (body.uint(6)?, body.uint(2)?);
        if matches!(event_kind, 30..=39 | 169..) {
            let extra = body.uint(2)?;
            body.take(extra.saturating_sub(2))?;
        }
        let columns = body.packed()?;
        let first = body.take(columns.div_ceil(8))?;
        let is_update = operation == Operation::Update;
        let second = if is_update { body.take(columns.div_ceil(8))? } else { first };
        let (is_compressed, is_partial) = (event_kind >= 166, event_kind == 39);
        let present = [first, second];
        Ok(Self {
            operation,
            table_id,
            columns,
            present,
            is_compressed,
            is_partial,
            ignores_foreign_keys: flags & 2 != 0,
            images: body.0,
        })
    }
}

/// Where the events in MySQL's transaction payload begin, and whether they are compressed, with zstd.
pub fn payload(start: &[u8]) -> Result<(usize, bool)> {
    let (mut body, mut is_compressed) = (Reader(start), true);
    loop {
        match body.packed()? {
            0 => return Ok((start.len() - body.0.len(), is_compressed)),
            2 => match Reader(body.packed_bytes()?).packed()? {
                0 => {}
                255 => is_compressed = false,
                other => bail!("compression of kind {other} is not known"),
            },
            _ => _ = body.packed_bytes()?,
        }
    }
}

/// Whether the events so far end inside a transaction.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Phase {
    #[default]
    Between,
    /// One statement follows, unless that is `BEGIN`.
    Announced,
    Open,
}

impl Phase {
    #[inline]
    pub fn after(self, event_kind: u8, body: &[u8]) -> Result<Self> {
        Ok(match event_kind {
            kind::GTID | kind::ANONYMOUS_GTID | kind::TAGGED_GTID => Self::Announced,
            kind::MARIADB_GTID if body.get(12).is_some_and(|flags| flags & 1 == 1) => {
                Self::Announced
            }
            kind::MARIADB_GTID | kind::TABLE_MAP => Self::Open,
            kind::XID | kind::XA_PREPARE | kind::TRANSACTION_PAYLOAD => Self::Between,
            kind::QUERY | kind::MARIADB_COMPRESSED_QUERY | kind::EXECUTE_LOAD_QUERY => {
                match &*Query::read(event_kind, body)?.statement {
                    b"BEGIN" => Self::Open,
                    b"COMMIT" | b"ROLLBACK" => Self::Between,
                    text if text.starts_with(b"XA START ") => Self::Open,
                    text if text.starts_with(b"CREATE ")
                        && text.ends_with(b" START TRANSACTION") =>
                    {
                        Self::Open
                    }
                    _ if self == Self::Open => Self::Open,
                    _ => Self::Between,
                }
            }
            _ => self,
        })
    }
}
