//! The bytes of a followed file, unpacked if it is compressed, and how they are recognised.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, SeekFrom};
use serde::{Deserialize, Serialize};

use super::listing::{FileId, Look};

/// How much of its start identifies a file's content.
pub const HEAD_BYTES: usize = 1024;
const TAIL_BYTES: usize = 256;

/// The length and hash of some bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Digest(usize, u64);

/// A place in a file, with the bytes before it, which a truncated and refilled file lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    pub offset: u64,
    pub tail: Digest,
}

/// How a file's content compares with a [`Cursor`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fit {
    Same,
    Shorter,
    Different,
}

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(bytes.len(), xxhash_rust::xxh3::xxh3_64(bytes))
    }

    pub fn len(self) -> usize {
        self.0
    }

    pub fn fit(self, bytes: &[u8]) -> Fit {
        match bytes.get(..self.0) {
            None => Fit::Shorter,
            Some(start) if start.is_empty() || Self::of(start) == self => Fit::Same,
            Some(_) => Fit::Different,
        }
    }
}

impl Cursor {
    /// The cursor at `offset`, where `before` ends.
    pub fn after(before: &[u8], offset: u64) -> Self {
        Self { offset, tail: Digest::of(&before[before.len().saturating_sub(TAIL_BYTES)..]) }
    }

    /// Where the tail begins.
    pub fn tail_offset(self) -> u64 {
        self.offset - self.tail.len() as u64
    }
}

#[derive(Clone, Copy)]
enum Packing {
    Gzip,
    Zstd,
}

/// An open file.
pub struct Content {
    file: File,
    packing: Option<Packing>,
    unpacked: Option<Unpacked>,
}

/// A decoder, and what it has given from `start` on.
struct Unpacked {
    decoder: Box<dyn Read + Send>,
    start: u64,
    window: Vec<u8>,
    damage: Option<io::Error>,
}

impl Content {
    /// Opens the file at `path` if that is still `id`.
    pub fn open(path: &Path, id: FileId) -> io::Result<Self> {
        // A pipe that has taken the name must not block the open.
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
        if FileId::of(&file.metadata()?) != id {
            return Err(ErrorKind::NotFound.into());
        }
        Ok(Self { file, packing: None, unpacked: None })
    }

    pub fn look(&self) -> io::Result<Look> {
        Ok(Look::of(&self.file.metadata()?))
    }

    pub fn as_file(&self) -> &File {
        &self.file
    }

    pub fn is_deleted(&self) -> bool {
        self.file.metadata().is_ok_and(|metadata| metadata.nlink() == 0)
    }

    /// Where the file is now, wherever it was moved.
    pub fn present_path(&self) -> Option<PathBuf> {
        std::fs::read_link(format!("/proc/self/fd/{}", self.file.as_raw_fd())).ok()
    }

    pub fn is_packed(&self) -> bool {
        self.packing.is_some()
    }

    /// The first bytes of the content. With `unpack`, this also finds out how it is compressed.
    pub fn head(&mut self, unpack: bool) -> io::Result<Vec<u8>> {
        (self.packing, self.unpacked) = (None, None);
        let stored = self.bytes_at(0, HEAD_BYTES)?;
        self.packing = match stored[..] {
            _ if !unpack => None,
            [0x1f, 0x8b, 8, ..] => Some(Packing::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Some(Packing::Zstd),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..]
            | [b'P', b'K', 3, 4, ..]
            | [b'B', b'Z', b'h', _, b'1', b'A', b'Y', b'&', b'S', b'Y', ..] => {
                let problem = "it is compressed, and only gzip and zstd can be read";
                return Err(io::Error::new(ErrorKind::Unsupported, problem));
            }
            _ => None,
        };
        if self.is_packed() { self.bytes_at(0, HEAD_BYTES) } else { Ok(stored) }
    }

    pub fn fit(&mut self, cursor: Cursor) -> io::Result<Fit> {
        Ok(cursor.tail.fit(&self.bytes_at(cursor.tail_offset(), cursor.tail.len())?))
    }

    /// The cursor at `offset` and the bytes of its tail, unless the content is shorter.
    pub fn cursor_at(&mut self, offset: u64) -> io::Result<Option<(Cursor, Vec<u8>)>> {
        let length = offset.min(TAIL_BYTES as u64);
        let before = self.bytes_at(offset - length, length as usize)?;
        Ok((before.len() as u64 == length).then(|| (Cursor::after(&before, offset), before)))
    }

    /// The offset of the first byte that is not NUL, or the length if there is none.
    pub fn first_data(&mut self) -> io::Result<u64> {
        let mut offset = rustix::fs::seek(&self.file, SeekFrom::Data(0)).unwrap_or(0);
        loop {
            let bytes = self.bytes_at(offset, 64 << 10)?;
            let zeros = bytes.iter().take_while(|byte| **byte == 0).count();
            offset += zeros as u64;
            if bytes.is_empty() || zeros < bytes.len() {
                return Ok(offset);
            }
        }
    }

    /// Fills `buffer` from `offset` on, as far as there is content.
    pub fn read_at(&mut self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        if let Some(packing) = self.packing {
            let unpacked = match self.unpacked.take().filter(|unpacked| unpacked.start <= offset) {
                Some(unpacked) => unpacked,
                None => Unpacked::new(self.file.try_clone()?, packing)?,
            };
            return Ok(self.unpacked.insert(unpacked).read_at(buffer, offset));
        }
        let mut filled = 0;
        while filled < buffer.len() {
            match self.file.read_at(&mut buffer[filled..], offset + filled as u64)? {
                0 => break,
                count => filled += count,
            }
        }
        Ok(filled)
    }

    /// Whether unpacking has ended before the end of the file.
    pub fn is_damaged(&self) -> bool {
        self.unpacked.as_ref().is_some_and(|unpacked| unpacked.damage.is_some())
    }

    /// Frees the decoder. The error is what stopped it early.
    pub fn rest(&mut self) -> io::Result<()> {
        self.unpacked.take().and_then(|unpacked| unpacked.damage).map_or(Ok(()), |error| {
            Err(io::Error::new(
                ErrorKind::InvalidData,
                format!("it is cut off or damaged: {error}"),
            ))
        })
    }

    fn bytes_at(&mut self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let filled = self.read_at(&mut bytes, offset)?;
        bytes.truncate(filled);
        Ok(bytes)
    }
}

impl Unpacked {
    fn new(mut file: File, packing: Packing) -> io::Result<Self> {
        file.rewind()?;
        let file = BufReader::with_capacity(64 << 10, file);
        let decoder: Box<dyn Read + Send> = match packing {
            Packing::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
            Packing::Zstd => Box::new(zstd::Decoder::with_buffer(file)?),
        };
        Ok(Self { decoder, start: 0, window: Vec::new(), damage: None })
    }

    fn read_at(&mut self, buffer: &mut [u8], offset: u64) -> usize {
        const STRIDE: usize = 256 << 10;
        loop {
            let passed = (offset - self.start).min(self.window.len() as u64);
            self.window.drain(..passed as usize);
            self.start += passed;
            let wanted = if self.start < offset { STRIDE } else { buffer.len() };
            let had = self.window.len();
            if had >= wanted || self.damage.is_some() {
                break;
            }
            let mut more = (&mut self.decoder).take((wanted - had) as u64);
            self.damage = more.read_to_end(&mut self.window).err();
            if self.window.len() == had {
                break;
            }
        }
        let filled = self.window.len().min(buffer.len());
        buffer[..filled].copy_from_slice(&self.window[..filled]);
        filled
    }
}
