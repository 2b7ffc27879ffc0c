//! Events' headers and checksums.
//!
//! A file is [`MAGIC`], then events. Each has a header of 19 bytes, a body and, if the file's first
//! event says so, a CRC-32.

use anyhow::{Context, Result, ensure};

use super::Reader;

pub const MAGIC: &[u8; 4] = b"\xfebin";
pub const HEADER: usize = 19;
/// Where in an event its flags are.
pub const FLAGS_AT: usize = 17;
/// Set in a file's first event while the server writes to it. The checksum leaves it out.
pub const IN_USE: u16 = 0x01;
/// The event is in no file.
pub const ARTIFICIAL: u16 = 0x20;
/// A reader that does not know the event may pass over it.
pub const IGNORABLE: u16 = 0x80;
pub const WRONG_CHECKSUM: &str = "the event's checksum is wrong, so the log is damaged";
/// Servers write no event that is much longer than their largest packet, of 1 GiB.
const LONGEST: usize = (1 << 30) + (1 << 20);

/// The types of events.
pub mod kind {
    pub const QUERY: u8 = 2;
    pub const STOP: u8 = 3;
    pub const ROTATE: u8 = 4;
    pub const FORMAT_DESCRIPTION: u8 = 15;
    pub const XID: u8 = 16;
    pub const EXECUTE_LOAD_QUERY: u8 = 18;
    pub const TABLE_MAP: u8 = 19;
    pub const INCIDENT: u8 = 26;
    pub const HEARTBEAT: u8 = 27;
    pub const GTID: u8 = 33;
    pub const ANONYMOUS_GTID: u8 = 34;
    pub const PREVIOUS_GTIDS: u8 = 35;
    pub const XA_PREPARE: u8 = 38;
    pub const TRANSACTION_PAYLOAD: u8 = 40;
    pub const HEARTBEAT_V2: u8 = 41;
    pub const TAGGED_GTID: u8 = 42;
    pub const MARIADB_GTID: u8 = 162;
    pub const MARIADB_GTID_LIST: u8 = 163;
    pub const MARIADB_START_ENCRYPTION: u8 = 164;
    pub const MARIADB_COMPRESSED_QUERY: u8 = 165;

    /// Whether the type is known to change no row: the context of a statement, its text beside its
    /// rows, and the servers' own bookkeeping.
    pub fn is_aside(kind: u8) -> bool {
        matches!(
            kind,
            STOP | ROTATE
                | HEARTBEAT
                | HEARTBEAT_V2
                | 5
                | 9
                | 11
                | 13
                | 14
                | 17
                | 28
                | 29
                | 36
                | 37
                | 160
                | 161
        )
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Header {
    /// In seconds since 1970.
    pub time: u32,
    pub kind: u8,
    pub server_id: u32,
    /// Of the whole event.
    pub length: usize,
    /// The low 32 bits of the position after the event, or 0.
    pub end: u32,
    pub flags: u16,
}

impl Header {
    /// The header that `bytes` begin with, if all of it is there.
    #[inline]
    pub fn read(bytes: &[u8]) -> Result<Option<Self>> {
        let Some(bytes) = bytes.first_chunk::<HEADER>() else { return Ok(None) };
        let word = |at: usize| u32::from_le_bytes(std::array::from_fn(|index| bytes[at + index]));
        let length = word(9) as usize;
        ensure!((HEADER..=LONGEST).contains(&length), "no event has a length of {length} bytes");
        let flags = u16::from_le_bytes([bytes[FLAGS_AT], bytes[FLAGS_AT + 1]]);
        Ok(Some(Self {
            time: word(0),
            kind: bytes[4],
            server_id: word(5),
            length,
            end: word(13),
            flags,
        }))
    }

    /// The position after an event from a server, which is at or after `position`.
    pub fn end_after(&self, position: u64) -> u64 {
        match self.end {
            _ if self.flags & ARTIFICIAL != 0 => position,
            0 => position + self.length as u64,
            end => position + u64::from(end.wrapping_sub(position as u32)),
        }
    }
}

/// The event that `bytes` begin with, if all of it is there.
#[inline]
pub fn first_event(bytes: &[u8]) -> Result<Option<(Header, &[u8])>> {
    Ok(Header::read(bytes)?.and_then(|header| Some((header, bytes.get(..header.length)?))))
}

/// What a file's first event says of the others.
#[derive(Clone, Copy, Debug, Default)]
pub struct Description {
    pub has_checksums: bool,
    pub is_mariadb: bool,
    /// Whether rows may be followed by `ROLLBACK`, as when a temporary table was made beside them.
    pub logs_rollbacks: bool,
}

impl Description {
    /// Reads a whole format description event, and verifies it.
    pub fn read(event: &[u8]) -> Result<Self> {
        Self::parse(event, false)
    }

    /// In a file, this one event has a right checksum even if the others have none. Verifying it
    /// keeps damage from turning checksums off.
    pub fn read_stored(event: &[u8]) -> Result<Self> {
        Self::parse(event, true)
    }

    fn parse(event: &[u8], is_stored: bool) -> Result<Self> {
        let mut body = Reader(event);
        ensure!(
            body.take(HEADER as u64)?[4] == kind::FORMAT_DESCRIPTION && body.uint(2)? == 4,
            "the log does not begin with the format description of MySQL 5 or later"
        );
        let server = String::from_utf8_lossy(body.take(50)?);
        let is_mariadb = server.contains("MariaDB");
        let numbers = server.split(|letter: char| !letter.is_ascii_digit()).take(3);
        let version: Vec<u32> = numbers.map(|number| number.parse().unwrap_or(0)).collect();
        // The event lists the length of each type's fixed part, its own among them.
        let fixed = event.get(HEADER + 56 + usize::from(kind::FORMAT_DESCRIPTION));
        let knows_checksums = version[..] >= [5, 6, 1][..]
            || fixed.is_some_and(|fixed| HEADER + usize::from(*fixed) + 5 == event.len());
        let logs_rollbacks = is_mariadb || version[..] < [8][..];
        let algorithm = if knows_checksums { event[event.len() - 5] } else { 0 };
        ensure!(matches!(algorithm, 0 | 1 | 255), "checksums of kind {algorithm} are not known");
        let description = Self { has_checksums: algorithm == 1, is_mariadb, logs_rollbacks };
        let has_checksums = description.has_checksums || is_stored && knows_checksums;
        let mut closed = event.to_vec();
        closed[FLAGS_AT] &= !(IN_USE as u8);
        Self { has_checksums, ..description }.verified_body(&closed)?;
        Ok(description)
    }

    /// What lies between a whole event's header and its checksum.
    #[inline]
    pub fn body(self, event: &[u8]) -> Result<&[u8]> {
        let end = event.len().saturating_sub(if self.has_checksums { 4 } else { 0 });
        event.get(HEADER..end).context("the event is too short to have a checksum")
    }

    /// The [`body`](Self::body) of an event whose checksum is right.
    #[inline]
    pub fn verified_body(self, event: &[u8]) -> Result<&[u8]> {
        if let Some((content, sum)) = event.split_last_chunk().filter(|_| self.has_checksums) {
            ensure!(crc32fast::hash(content) == u32::from_le_bytes(*sum), WRONG_CHECKSUM);
        }
        self.body(event)
    }
}

/// The file and position that the body of a rotate event names.
pub fn rotation(body: &[u8]) -> Result<(String, u64)> {
    let mut body = Reader(body);
    let position = body.uint(8)?;
    Ok((String::from_utf8_lossy(body.0).into_owned(), position))
}
