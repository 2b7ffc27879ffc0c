//! Flume's `log-N` files, in version 3.
//!
//! A record is the byte 0x7F, a big-endian length, and three messages: a header, the content and an
//! empty footer. The file is filled ahead with 0x80.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow, ensure};

use super::proto::Message;

const RECORD: u8 = 0x7f;
/// In the place of `RECORD`, where Flume's repair tool has struck a record out.
const STRUCK_OUT: u8 = 0;
const FILLER: u8 = 0x80;
const PREFIX_BYTES: u64 = 5;

/// A log's number and the offset of a record in it, as Flume packs them.
pub type Pointer = u64;

pub struct Log {
    pub path: PathBuf,
    pub id: u32,
    /// Tells this log from every other, also one of the same name, and survives copying.
    pub stream: u64,
    /// The write orders of the checkpoints that have covered it lately.
    pub checkpoints: [Option<u64>; 2],
    /// The length that the last of them vouches for.
    known_length: u64,
    is_encrypted: bool,
}

#[derive(Clone, Copy)]
pub struct Record {
    pub at: Pointer,
    pub transaction: u64,
    /// Its rank among the records of all logs.
    pub order: u64,
    pub action: Action,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Put,
    Take(Pointer),
    Rollback,
    CommitPuts,
    CommitTakes,
    StruckOut,
}

/// The logs in `folders` that have any record.
pub fn list(folders: &[PathBuf]) -> Result<Vec<Log>> {
    let mut logs = Vec::new();
    for folder in folders.iter().filter(|folder| folder.is_dir()) {
        for entry in fs::read_dir(folder).with_context(|| folder.display().to_string())? {
            let path = entry?.path();
            let name = path.file_name().and_then(|name| name.to_str()?.strip_prefix("log-"));
            if let Some(id) = name.and_then(|id| id.parse().ok()) {
                logs.extend(Log::open(&path, id).with_context(|| path.display().to_string())?);
            }
        }
    }
    logs.sort_by_key(|log| log.id);
    logs.dedup_by_key(|log| log.stream);
    if let Some([one, other]) = logs.array_windows().find(|[one, other]| one.id == other.id) {
        let (one, other) = (one.path.display(), other.path.display());
        return Err(anyhow!("{one} and {other} belong to different channels"));
    }
    Ok(logs)
}

impl Log {
    fn open(path: &Path, id: u32) -> Result<Option<Self>> {
        // These hold the first record's transaction and write order, which derive from the clock.
        let mut start = Vec::new();
        File::open(path)?.take(29).read_to_end(&mut start)?;
        let meta = match fs::read(path.with_extension("meta")) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            meta => meta?,
        };
        let meta = Message::take(&mut &meta[..]);
        let number = |field| meta.and_then(|meta| meta.fixed64(field));
        let known_length = number(3).unwrap_or(0);
        if known_length == 0 && start.iter().all(|byte| *byte == FILLER) {
            return Ok(None);
        }
        // Flume's repair tool may change the first byte.
        let identity = start.get(1..).unwrap_or_default();
        Ok(Some(Self {
            path: path.to_owned(),
            id,
            stream: xxhash_rust::xxh3::xxh3_64_with_seed(identity, id.into()),
            checkpoints: [number(4), number(7)],
            known_length,
            is_encrypted: meta.is_some_and(|meta| meta.bytes(5).is_some()),
        }))
    }

    pub fn has_record_at(&self, offset: u32) -> Result<bool> {
        let mut kind = [FILLER];
        File::open(&self.path)?.read_at(&mut kind, offset.into())?;
        Ok(kind == [RECORD])
    }

    pub fn damage(&self, offset: u32) -> anyhow::Error {
        anyhow!(
            "{} is damaged at byte {offset}; repair it with `flume-ng tool FCINTEGRITYTOOL`",
            self.path.display()
        )
    }
}

/// Reads one log, a record ahead.
struct Reader<'a> {
    log: &'a Log,
    input: BufReader<File>,
    file_length: u64,
    offset: u64,
    record: Option<Record>,
    bytes: Vec<u8>,
}

impl<'a> Reader<'a> {
    fn open(log: &'a Log) -> Result<Self> {
        ensure!(
            !log.is_encrypted,
            "{} is encrypted; let Flume deliver its events, then remove its files",
            log.path.display()
        );
        let file = File::open(&log.path).with_context(|| log.path.display().to_string())?;
        let file_length = file.metadata()?.len().min(u32::MAX.into());
        let input = BufReader::with_capacity(64 << 10, file);
        Ok(Self { log, input, file_length, offset: 0, record: None, bytes: Vec::new() })
    }

    fn advance(&mut self) -> Result<()> {
        self.record = self.read().with_context(|| self.log.path.display().to_string())?;
        // A power cut can tear the last record, which was then never confirmed.
        if self.record.is_none() && (self.offset < self.log.known_length || self.has_more()?) {
            return Err(self.log.damage(self.offset as u32));
        }
        Ok(())
    }

    fn read(&mut self) -> std::io::Result<Option<Record>> {
        let Some(left) = self.file_length.checked_sub(self.offset + PREFIX_BYTES) else {
            return Ok(None);
        };
        let mut prefix = [0; PREFIX_BYTES as usize];
        self.input.read_exact(&mut prefix)?;
        let [kind, length @ ..] = prefix;
        let length = u64::from(u32::from_be_bytes(length));
        if !matches!(kind, RECORD | STRUCK_OUT) || length == 0 || length > left {
            return Ok(None);
        }
        self.bytes.resize(length as usize, 0);
        self.input.read_exact(&mut self.bytes)?;
        let at = u64::from(self.log.id) << 32 | self.offset;
        let record = match kind {
            RECORD => parse(at, &self.bytes),
            _ => Some(Record { at, transaction: 0, order: 0, action: Action::StruckOut }),
        };
        self.offset += if record.is_some() { PREFIX_BYTES + length } else { 0 };
        Ok(record)
    }

    /// Whether what is unread may hold a record.
    fn has_more(&mut self) -> std::io::Result<bool> {
        while let bytes @ [_, ..] = self.input.fill_buf()? {
            if bytes.iter().any(|byte| ![FILLER, 0].contains(byte)) {
                return Ok(true);
            }
            let count = bytes.len();
            self.input.consume(count);
        }
        Ok(false)
    }
}

/// The header and the content of a record.
fn split(mut bytes: &[u8]) -> Option<(Message<'_>, Message<'_>)> {
    let (header, content) = (Message::take(&mut bytes)?, Message::take(&mut bytes)?);
    (bytes == [0]).then_some((header, content))
}

fn parse(at: Pointer, bytes: &[u8]) -> Option<Record> {
    let (header, content) = split(bytes)?;
    let action = match header.fixed32(1)? {
        1 => Action::Put,
        2 => Action::Take(u64::from(content.fixed32(1)?) << 32 | u64::from(content.fixed32(2)?)),
        3 => Action::Rollback,
        4 if content.fixed32(1)? == 1 => Action::CommitPuts,
        4 if content.fixed32(1)? == 2 => Action::CommitTakes,
        _ => return None,
    };
    Some(Record { at, transaction: header.fixed64(2)?, order: header.fixed64(3)?, action })
}

/// The records of several logs in the order in which they were written.
pub struct Records<'a> {
    readers: Vec<Reader<'a>>,
    /// The order of each reader's record.
    next: BinaryHeap<Reverse<(u64, usize)>>,
    current: Option<usize>,
}

impl<'a> Records<'a> {
    pub fn open(logs: impl IntoIterator<Item = &'a Log>) -> Result<Self> {
        let readers = logs.into_iter().map(Reader::open).collect::<Result<_>>()?;
        let mut records = Self { readers, next: BinaryHeap::new(), current: None };
        (0..records.readers.len()).try_for_each(|index| records.advance(index))?;
        Ok(records)
    }

    pub fn next(&mut self) -> Result<Option<(Record, &'a Log)>> {
        if let Some(index) = self.current {
            self.advance(index)?;
        }
        self.current = self.next.pop().map(|Reverse((_, index))| index);
        let reader = self.current.map(|index| &self.readers[index]);
        Ok(reader.and_then(|reader| Some((reader.record?, reader.log))))
    }

    fn advance(&mut self, index: usize) -> Result<()> {
        self.readers[index].advance()?;
        self.next.extend(self.readers[index].record.map(|record| Reverse((record.order, index))));
        Ok(())
    }

    /// How far each log has been read.
    pub fn offsets(&self) -> Vec<(&'a Log, u32)> {
        self.readers.iter().map(|reader| (reader.log, reader.offset as u32)).collect()
    }

    /// The event of the last record, which is a put, unless it is damaged.
    pub fn event(&self) -> Option<Event<'_>> {
        let (_, put) = split(&self.readers[self.current?].bytes)?;
        let event = Message::new(put.bytes(1)?)?;
        let body = event.bytes(2)?;
        let is_whole = put.fixed64(2).is_none_or(|sum| sum == u64::from(crc32fast::hash(body)))
            && event.all(1).all(|entry| header(entry).is_some());
        is_whole.then_some(Event { body, event })
    }
}

pub struct Event<'a> {
    pub body: &'a [u8],
    event: Message<'a>,
}

impl<'a> Event<'a> {
    pub fn headers(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.event.all(1).filter_map(header)
    }
}

/// Flume too reads a null value back as an empty one.
fn header(entry: &[u8]) -> Option<(&str, &str)> {
    let entry = Message::new(entry)?;
    let (name, value) = (entry.bytes(1)?, entry.bytes(2).unwrap_or_default());
    Some((str::from_utf8(name).ok()?, str::from_utf8(value).ok()?))
}
