//! The stream of events that a server sends to a replica.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use flumen_engine::blocking;

use super::client::{Client, ServerError, is_end};
use crate::binlog::file::Part;
use crate::binlog::frame::{self, ARTIFICIAL, Description, Header, MAGIC, kind};
use crate::gtid::GtidSet;

const COM_BINLOG_DUMP: u8 = 0x12;
const COM_BINLOG_DUMP_GTID: u8 = 0x1e;
const NON_BLOCKING: u16 = 1;
/// Newer MariaDB leaves positions out of events, so none may be missing from the count.
const MARIADB_WITH_ANNOTATIONS: u16 = 2;
const MISSED_HEARTBEATS: u32 = 3;
/// The longest compressed transaction that is held in memory.
const LONGEST_HELD: usize = 1 << 20;
const WRONG_LENGTH: &str = "an event from the server has the wrong length";
/// The position of a file's first event.
pub const FILE_HEAD: u64 = MAGIC.len() as u64;

/// Where a dump begins.
#[derive(Clone, Debug)]
pub enum Request {
    At(String, u64),
    After(GtidSet),
}

impl std::fmt::Display for Request {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::At(file, position) => write!(out, "{file}:{position}"),
            Self::After(set) => write!(out, "the GTIDs `{set}`"),
        }
    }
}

/// What a server has sent.
pub enum Item<'a> {
    /// The next events are of the dump's `file`, from its `position` on.
    File,
    /// A whole event, which ends at the dump's `position`.
    Event(Header, &'a [u8]),
    /// A large compressed transaction, which is dropped unless [`Dump::spill`] is called next.
    Large(Header),
    Heartbeat,
    /// The log ends here, for a dump that does not follow it.
    End,
}

/// A connection that gives events.
pub struct Dump {
    client: Client,
    pub file: String,
    pub position: u64,
    follows: bool,
    /// The protocol's positions have 32 bits, so a later one is reached from the file's head.
    far_start: Option<u64>,
}

impl Dump {
    /// Asks for the log. With a `heartbeat`, the dump follows it as it grows.
    pub async fn open(
        mut client: Client,
        request: &Request,
        server_id: u32,
        heartbeat: Option<Duration>,
    ) -> Result<Self> {
        let nanos = heartbeat.unwrap_or(client.packets.patience / MISSED_HEARTBEATS).as_nanos();
        let set_up = format!(
            "SET @master_binlog_checksum = 'CRC32', @source_binlog_checksum = 'CRC32', \
             @master_heartbeat_period = {nanos}, @source_heartbeat_period = {nanos}, \
             @mariadb_slave_capability = 4"
        );
        client.query(&set_up).await?;
        let flags = if heartbeat.is_some() { 0 } else { NON_BLOCKING }
            | if client.is_mariadb { MARIADB_WITH_ANNOTATIONS } else { 0 };
        let (flags, id) = (flags.to_le_bytes(), server_id.to_le_bytes());
        let by_position = |file: &str, position: u64| {
            let position = u32::try_from(position).unwrap_or(FILE_HEAD as u32).to_le_bytes();
            [&[COM_BINLOG_DUMP][..], &position, &flags, &id, file.as_bytes()].concat()
        };
        let command = match request {
            Request::At(file, position) => by_position(file, *position),
            Request::After(set) if client.is_mariadb => {
                let state =
                    format!("SET @slave_connect_state = '{set}', @slave_gtid_strict_mode = 1");
                client.query(&state).await?;
                by_position("", FILE_HEAD)
            }
            Request::After(set) => {
                let (set, no_name, head) = (encode(set), [0; 4], FILE_HEAD.to_le_bytes());
                let length = u32::try_from(set.len())?.to_le_bytes();
                [&[COM_BINLOG_DUMP_GTID][..], &flags, &id, &no_name, &head, &length, &set].concat()
            }
        };
        client.packets.command(&command).await?;
        if let Some(heartbeat) = heartbeat {
            client.packets.patience = heartbeat * MISSED_HEARTBEATS;
        }
        let far_start = match request {
            Request::At(_, position) if *position > u32::MAX.into() => Some(*position),
            _ => None,
        };
        Ok(Self {
            client,
            file: String::new(),
            position: 0,
            follows: heartbeat.is_some(),
            far_start,
        })
    }

    /// Waits until more may have arrived.
    pub async fn fill(&mut self) -> Result<()> {
        self.client.packets.fill().await
    }

    /// The bytes that have arrived and are not yet taken.
    pub fn unread(&self) -> usize {
        self.client.packets.unread()
    }

    /// The next item, if it has arrived.
    #[inline]
    pub fn take(&mut self) -> Result<Option<Item<'_>>> {
        let packets = &mut self.client.packets;
        let (header, taken) = loop {
            let Some(taken) = packets.take() else {
                let Some(header) = large_transaction(packets.head()) else { return Ok(None) };
                packets.split_next();
                self.position = header.end_after(self.position);
                if is_before(&mut self.far_start, self.position)? {
                    continue;
                }
                return Ok(Some(Item::Large(header)));
            };
            let payload = ServerError::check(packets.payload(taken.clone()))?;
            if is_end(payload) {
                ensure!(!self.follows, "the server has ended the stream");
                return Ok(Some(Item::End));
            }
            let [0, event @ ..] = payload else { bail!("the server sent what is no event") };
            let header = Header::read(event)?.filter(|header| header.length == event.len());
            let header = header.context(WRONG_LENGTH)?;
            match header.kind {
                kind::HEARTBEAT | kind::HEARTBEAT_V2 => return Ok(Some(Item::Heartbeat)),
                kind::ROTATE
                    if header.flags & ARTIFICIAL != 0 || header.time == 0 && header.end == 0 =>
                {
                    // It comes before the event that says whether there are checksums.
                    let checked = Description { has_checksums: true, ..Description::default() };
                    let body = checked.verified_body(event).unwrap_or(&event[frame::HEADER..]);
                    let is_first = self.file.is_empty();
                    (self.file, self.position) = frame::rotation(body)?;
                    ensure!(
                        is_first || self.far_start.is_none(),
                        "the log ends before the position"
                    );
                    return Ok(Some(Item::File));
                }
                kind::FORMAT_DESCRIPTION if header.end == 0 => break (header, taken),
                _ => self.position = header.end_after(self.position),
            }
            match header.kind {
                kind::FORMAT_DESCRIPTION => break (header, taken),
                _ if is_before(&mut self.far_start, self.position)? => {}
                // The server has decrypted what follows.
                kind::MARIADB_START_ENCRYPTION => {}
                _ => break (header, taken),
            }
        };
        Ok(Some(Item::Event(header, &packets.payload(taken)[1..])))
    }

    /// Writes the event of an [`Item::Large`] to a file with no name in `folder`.
    pub async fn spill(&mut self, header: &Header, folder: &Path) -> Result<Part<std::fs::File>> {
        let failed = || format!("cannot hold a transaction in {}", folder.display());
        let mut file = blocking(|| tempfile::tempfile_in(folder)).with_context(failed)?;
        // A status byte comes before the event.
        let (end, mut written) = (1 + header.length, 0);
        while let Some(piece) = self.client.packets.piece().await? {
            written += piece.len();
            ensure!(written <= end, WRONG_LENGTH);
            blocking(|| file.write_all(piece)).with_context(failed)?;
        }
        ensure!(written == end, WRONG_LENGTH);
        Ok(Part(file, 1..end as u64))
    }

    /// Where the events that follow an [`Item::File`] begin.
    pub fn start(&self) -> u64 {
        self.far_start.unwrap_or(self.position)
    }

    /// The server id and time in the first file's first event.
    pub async fn birth(mut self) -> Result<(u32, u32)> {
        loop {
            match self.take()? {
                Some(Item::Event(header, _)) => return Ok((header.server_id, header.time)),
                Some(Item::End) => bail!("{} is empty", self.file),
                Some(_) => {}
                None => self.fill().await?,
            }
        }
    }
}

/// The header in the first bytes of a payload, if its event is not to be held in memory.
fn large_transaction(head: &[u8]) -> Option<Header> {
    let header = Header::read(head.strip_prefix(&[0])?).ok()??;
    (header.kind == kind::TRANSACTION_PAYLOAD && header.length > LONGEST_HELD).then_some(header)
}

/// Whether the event that ends at `end` lies before `far_start`, which is cleared once reached.
#[inline]
fn is_before(far_start: &mut Option<u64>, end: u64) -> Result<bool> {
    let Some(start) = *far_start else { return Ok(false) };
    ensure!(end <= start, "no event begins at the position");
    *far_start = (end < start).then_some(start);
    Ok(true)
}

/// A set in the form of MySQL's `Previous_gtids` event.
fn encode(set: &GtidSet) -> Vec<u8> {
    let has_tags = set.mysql.keys().any(|sid| !sid.tag.is_empty());
    let count = set.mysql.len() as u64;
    let mut bytes = if has_tags { 1 << 56 | count << 8 | 1 } else { count }.to_le_bytes().to_vec();
    for (sid, ranges) in &set.mysql {
        bytes.extend(sid.uuid);
        if has_tags {
            bytes.push((sid.tag.len() as u8) << 1);
            bytes.extend(sid.tag.bytes());
        }
        bytes.extend((ranges.len() as u64).to_le_bytes());
        bytes.extend(
            ranges.iter().flat_map(|&(first, end)| [first, end]).flat_map(u64::to_le_bytes),
        );
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::super::packets::Packets;
    use super::*;

    fn packet(kind: u8, end: u64, flags: u16, body: &[u8]) -> Vec<u8> {
        let (length, end) =
            (((frame::HEADER + body.len()) as u32).to_le_bytes(), (end as u32).to_le_bytes());
        [&[0, 1, 0, 0, 0, kind, 1, 0, 0, 0][..], &length, &end, &flags.to_le_bytes(), body].concat()
    }

    #[tokio::test]
    async fn a_position_past_4_gib_is_reached_from_the_head_of_its_file() {
        const GIB: u64 = 1 << 30;
        let (near, far) = tokio::io::duplex(1 << 16);
        let [packets, mut server] =
            [near, far].map(|end| Packets::new(Box::new(end), Duration::from_secs(60)));
        let rotate = [&FILE_HEAD.to_le_bytes()[..], b"bin.000001"].concat();
        let mut replies = vec![vec![0; 7], packet(kind::ROTATE, 0, ARTIFICIAL, &rotate)];
        replies.push(packet(kind::FORMAT_DESCRIPTION, 120, 0, &[]));
        replies.extend((1..=6).map(|count| packet(kind::XID, count * GIB + 9, 0, &[])));
        for reply in replies {
            server.reply(&reply).await.unwrap();
        }
        let request = Request::At("bin.000001".into(), 5 * GIB + 9);
        let client = Client { packets, is_mariadb: false };
        let mut dump = Dump::open(client, &request, 7, None).await.unwrap();
        assert!(matches!(dump.take().unwrap(), Some(Item::File)));
        assert_eq!(dump.start(), 5 * GIB + 9);
        for (kind, end) in [(kind::FORMAT_DESCRIPTION, 120), (kind::XID, 6 * GIB + 9)] {
            assert!(
                matches!(dump.take().unwrap(), Some(Item::Event(header, _)) if header.kind == kind)
            );
            assert_eq!(dump.position, end);
        }
    }
}
