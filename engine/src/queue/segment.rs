//! Segment files: their names, and the records in them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};
use bytes::{Buf, BufMut, Bytes};

use super::Position;
use crate::event::codec;
use crate::flow::LiveStream;
use crate::storage::{Access, File, Storage};
use crate::{Batch, Block, Context, Origin};

const VERSION: u32 = 1;
const FILE_MAGIC: &[u8; 8] = b"FLUMENQ\n";
/// The length of the file's own header, and so the offset of the first record.
pub const START: u64 = 16;
const RECORD_MAGIC: &[u8; 4] = b"\xF1REC";
const RECORD_HEADER: usize = 36;
const READ_AHEAD: usize = 64 << 10;

#[derive(Clone, Debug)]
pub struct Segment {
    pub first_event: u64,
    pub stream: u64,
    pub path: PathBuf,
    pub length: u64,
    pub live: Option<Arc<LiveStream>>,
}

/// The segments in `folder`, by their first event. No file is opened.
pub fn list(storage: &dyn Storage, folder: &Path) -> Result<BTreeMap<u64, Segment>> {
    let parse = |path: &Path| {
        let (first_event, stream) =
            path.file_name()?.to_str()?.strip_suffix(".seg")?.split_once('-')?;
        Some((first_event.parse().ok()?, u64::from_str_radix(stream, 16).ok()?))
    };
    let mut segments = BTreeMap::new();
    for path in storage.list(folder)? {
        if let Some((first_event, stream)) = parse(&path)
            && let Some(stat) = storage.stat(&path)?
        {
            segments.insert(
                first_event,
                Segment { first_event, stream, path, length: stat.length, live: None },
            );
        }
    }
    Ok(segments)
}

impl Segment {
    /// A segment that has no file yet.
    pub fn new(context: &Context, folder: &Path, first_event: u64) -> Self {
        let stream = crate::new_stream();
        let path = folder.join(format!("{first_event:020}-{stream:016x}.seg"));
        Self {
            first_event,
            stream,
            path,
            length: START,
            live: Some(Arc::new(context.hold_stream(stream))),
        }
    }

    pub fn start(&self) -> Position {
        Position { segment: self.first_event, offset: START, events: self.first_event }
    }

    pub fn create(&self, storage: &dyn Storage) -> Result<Arc<dyn File>> {
        let mut header = FILE_MAGIC.to_vec();
        header.put_u32_le(VERSION);
        header.put_u32_le(crc32fast::hash(&header));
        let file = storage.create(&self.path, Access::Private)?;
        file.append(&header)?;
        Ok(file)
    }

    /// Appends to `out` the record of `batch` that starts at `at`, but for the bodies if those are
    /// returned. The segment is durable up to `synced`.
    pub fn encode(
        &self,
        batch: &Batch,
        at: Position,
        synced: u64,
        out: &mut Vec<u8>,
    ) -> Option<Bytes> {
        let start = out.len();
        out.resize(start + RECORD_HEADER, 0);
        codec::encode_head(batch, out);
        let lines = batch.as_lines().filter(|lines| lines.len() >= READ_AHEAD);
        if lines.is_none() {
            batch.write_lines(out);
        }
        let (header, head) = out[start..].split_at_mut(RECORD_HEADER);
        let rest = lines.as_deref().unwrap_or_default();
        let mut checksum = crc32fast::Hasher::new();
        checksum.update(head);
        checksum.update(rest);
        let mut fields = &mut header[..];
        fields.put_slice(RECORD_MAGIC);
        fields.put_u32_le((head.len() + rest.len()) as u32);
        fields.put_u64_le(at.events);
        fields.put_u32_le(batch.len() as u32);
        fields.put_u64_le(synced);
        fields.put_u32_le(checksum.finalize());
        let checksum = self.header_checksum(header, at.offset);
        header[RECORD_HEADER - 4..].copy_from_slice(&checksum.to_le_bytes());
        lines
    }

    /// It covers the place too, so that a record quoted in an event's body is never taken for one.
    fn header_checksum(&self, header: &[u8], offset: u64) -> u32 {
        let mut checksum = crc32fast::Hasher::new();
        checksum.update(&self.stream.to_le_bytes());
        checksum.update(&offset.to_le_bytes());
        checksum.update(&header[..RECORD_HEADER - 4]);
        checksum.finalize()
    }

    /// Copies unreadable bytes to the folder `damaged` beside the segment.
    pub fn set_aside(
        &self,
        storage: &dyn Storage,
        bytes: Range<u64>,
        name: &str,
    ) -> Result<PathBuf> {
        let folder = self.path.with_file_name("damaged");
        let path = folder.join(name);
        storage.create_dirs(&folder, Access::Private)?;
        storage.remove(&path)?;
        let (segment, copy) = (storage.open(&self.path)?, storage.create(&path, Access::Private)?);
        for offset in bytes.clone().step_by(READ_AHEAD) {
            let mut block = Block::new(READ_AHEAD.min((bytes.end - offset) as usize))?;
            segment.read_at(&mut block, offset)?;
            copy.append(&block)?;
        }
        copy.sync()?;
        storage.sync_dir(&folder)?;
        Ok(path)
    }
}

pub struct Record {
    /// The events, with the segment as their origin.
    pub batch: Batch,
    /// The mark that the record sets for the source that read it.
    pub mark: Option<Origin>,
    pub first_event: u64,
    /// How much of the segment was durable when the record was written.
    pub synced: u64,
    pub end: Position,
}

pub enum Item {
    Record(Record),
    /// Bytes that hold no valid record.
    Damage(Range<u64>),
}

struct Header {
    length: usize,
    first_event: u64,
    count: u32,
    synced: u64,
    checksum: u32,
}

/// Reads a segment's records in order, and finds the next one after damage.
pub struct Scanner {
    pub segment: Segment,
    file: Arc<dyn File>,
    offset: u64,
    /// Bytes from `offset` on.
    buffer: Bytes,
}

impl Scanner {
    pub fn open(storage: &dyn Storage, segment: Segment, offset: u64) -> Result<Self> {
        let file = storage.open(&segment.path)?;
        let mut header = [0; START as usize];
        if segment.length >= START {
            file.read_at(&mut header, 0)?;
        }
        let (version, checksum) = ((&header[8..]).get_u32_le(), (&header[12..]).get_u32_le());
        if checksum == crc32fast::hash(&header[..12]) && version != VERSION {
            bail!(
                "{} has format version {version}; this flumen reads version {VERSION}",
                segment.path.display()
            );
        }
        Ok(Self { segment, file, offset: offset.max(START), buffer: Bytes::new() })
    }

    /// Whether the next item can probably be had without reading.
    pub fn has_buffered(&self) -> bool {
        self.buffer.len() > RECORD_HEADER
    }

    pub fn next(&mut self) -> Result<Option<Item>> {
        let start = self.offset;
        if start >= self.segment.length {
            return Ok(None);
        }
        let Some(header) = self.header()? else {
            self.find_next_header()?;
            return Ok(Some(Item::Damage(start..self.offset)));
        };
        self.fill(RECORD_HEADER + header.length)?;
        let payload = self.buffer.slice(RECORD_HEADER..RECORD_HEADER + header.length);
        self.advance(RECORD_HEADER + header.length);
        let intact = crc32fast::hash(&payload) == header.checksum;
        let Some((mut batch, mark)) =
            intact.then(|| codec::decode(&payload, header.count as usize)).flatten()
        else {
            return Ok(Some(Item::Damage(start..self.offset)));
        };
        let Header { first_event, synced, count, .. } = header;
        batch.set_origin(self.segment.stream, first_event);
        let end = Position {
            segment: self.segment.first_event,
            offset: self.offset,
            events: first_event + u64::from(count),
        };
        Ok(Some(Item::Record(Record { batch, mark, first_event, synced, end })))
    }

    /// The header at the current offset, if it is valid and its record lies within the segment.
    fn header(&mut self) -> Result<Option<Header>> {
        self.fill(RECORD_HEADER)?;
        let Some(bytes) = self.buffer.get(..RECORD_HEADER) else { return Ok(None) };
        let Some(mut fields) = bytes.strip_prefix(RECORD_MAGIC) else { return Ok(None) };
        let header = Header {
            length: fields.get_u32_le() as usize,
            first_event: fields.get_u64_le(),
            count: fields.get_u32_le(),
            synced: fields.get_u64_le(),
            checksum: fields.get_u32_le(),
        };
        let valid = fields.get_u32_le() == self.segment.header_checksum(bytes, self.offset);
        Ok((valid && self.offset + (RECORD_HEADER + header.length) as u64 <= self.segment.length)
            .then_some(header))
    }

    fn find_next_header(&mut self) -> Result<()> {
        loop {
            let skipped = memchr::memchr(RECORD_MAGIC[0], &self.buffer[1..])
                .map_or(self.buffer.len(), |found| found + 1);
            self.advance(skipped);
            if self.offset >= self.segment.length || self.header()?.is_some() {
                return Ok(());
            }
        }
    }

    /// Buffers `wanted` bytes, or all that are left.
    fn fill(&mut self, wanted: usize) -> Result<()> {
        let left = (self.segment.length - self.offset) as usize;
        if self.buffer.len() < wanted.min(left) {
            // With the next header in the buffer, a large record takes one read.
            let length = (wanted + RECORD_HEADER).max(READ_AHEAD).min(left);
            let mut block = Block::new(length)?;
            self.file.read_at(&mut block, self.offset)?;
            self.buffer = block.freeze(length);
        }
        Ok(())
    }

    fn advance(&mut self, bytes: usize) {
        self.buffer.advance(bytes);
        self.offset += bytes as u64;
    }
}
