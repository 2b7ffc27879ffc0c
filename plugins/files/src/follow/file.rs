//! One followed file: noticing what has become of it, and reading its next events.

use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use bytes::Bytes;
use flumen_engine::flow::LiveStream;
use flumen_engine::lines::{CONTINUES_HEADER, Charset, LineFormat};
use flumen_engine::{Batch, BatchBuilder, Block};

use super::content::{Content, Cursor, Digest, Fit, HEAD_BYTES};
use super::listing::Look;
use super::positions::{Position, Seal};

const BLOCK_BYTES: usize = 256 << 10;

/// How a file's bytes become events.
pub enum Framing {
    Lines(LineFormat),
    /// The file as it is, in parts of at most this many bytes.
    Whole(usize),
}

pub struct Followed {
    pub position: Position,
    /// The end of the events that have been read.
    pub sent: Cursor,
    pub content: Option<Content>,
    /// Its look when it was last inspected. Reading goes no further than that.
    pub seen: Option<Look>,
    /// What lies past `sent` but is no whole event.
    pub rest: Option<Rest>,
    /// Whether all that was seen has been read, without an error.
    pub is_read: bool,
    pub is_queued: bool,
    pub is_deleted: bool,
    /// How much of it is known to be durable.
    pub synced: u64,
    /// Since when it has been waiting to be told from a copy.
    pub doubted: Option<Instant>,
    /// The number of the last scan that listed it.
    pub listed: u64,
    /// When `seen` was taken, and how long the file had then been quiet.
    changed: (Instant, Duration),
    /// The charset and the length of the byte order mark, if it starts with one.
    mark: Option<(Charset, usize)>,
    _live: LiveStream,
}

#[derive(Clone, Copy)]
pub struct Rest {
    /// The end of its last whole line, if it has one.
    pub lines_end: Option<u64>,
    pub end: u64,
}

/// What has become of a file.
pub enum Inspection {
    /// It has the content that it had, and perhaps more.
    Continued { has_longer_head: bool },
    /// It has its first bytes, which are these.
    Begun(Vec<u8>),
    /// It has another content.
    Replaced,
}

pub enum Step {
    Events(Batch),
    CaughtUp,
    Replaced,
}

impl Followed {
    pub fn new(position: Position, live: LiveStream) -> Self {
        Self {
            sent: position.safe,
            position,
            content: None,
            seen: None,
            rest: None,
            is_read: false,
            is_queued: false,
            is_deleted: false,
            synced: 0,
            doubted: None,
            listed: 0,
            changed: (Instant::now(), Duration::ZERO),
            mark: None,
            _live: live,
        }
    }

    /// How long it has not changed. Its own time counts only at first, as its clock may not be ours.
    pub fn quiet(&self) -> Duration {
        self.changed.0.elapsed() + self.changed.1
    }

    pub fn has_begun(&self) -> bool {
        self.position.head.len() > 0
    }

    pub fn is_safe(&self) -> bool {
        self.position.safe == self.sent
    }

    pub fn is_packed(&self) -> bool {
        self.content.as_ref().is_some_and(Content::is_packed)
    }

    pub fn unread_bytes(&self) -> u64 {
        self.position.length.saturating_sub(self.sent.offset)
    }

    pub fn open(&mut self, framing: &Framing) -> io::Result<&mut Content> {
        let id = self.position.id.ok_or(ErrorKind::NotFound)?;
        let mut content = Content::open(&self.position.path, id)?;
        content.head(framing.is_text())?;
        Ok(self.content.insert(content))
    }

    pub fn inspect(&mut self, framing: &Framing) -> io::Result<Inspection> {
        let content = self.content.as_mut().ok_or(ErrorKind::NotFound)?;
        let mut look = content.look()?;
        let head = content.head(framing.is_text())?;
        if !content.is_packed() && head.len() < HEAD_BYTES {
            look.size = look.size.min(head.len() as u64);
        }
        if self.seen != Some(look) {
            self.changed = (Instant::now(), self.seen.map_or(look.age(), |_| Duration::ZERO));
        }
        (self.seen, self.rest, self.is_read) = (Some(look), None, false);
        if let Framing::Lines(format) = framing {
            self.mark = Some(format.charset.for_stream(&head)).filter(|(_, length)| *length > 0);
        }
        self.position.seal.take_if(|seal| seal.size != look.size);
        if self.position.head.len() == 0 && !head.is_empty() {
            return Ok(Inspection::Begun(head));
        }
        let is_plain = !content.is_packed();
        let is_same = self.position.seal.is_some()
            || (self.position.head.fit(&head) == Fit::Same
                && (!is_plain || content.fit(self.sent)? == Fit::Same));
        if !is_same {
            return Ok(Inspection::Replaced);
        }
        let has_longer_head = head.len() > self.position.head.len();
        self.take_head(&head);
        Ok(Inspection::Continued { has_longer_head })
    }

    pub fn take_head(&mut self, head: &[u8]) {
        self.position.head = Digest::of(head);
        if let Some(look) = self.seen.filter(|_| !self.is_packed()) {
            self.position.length = look.size;
        }
    }

    /// Passes over the content before `offset`.
    pub fn skip_to(&mut self, offset: u64) -> io::Result<()> {
        let content = self.content.as_mut().ok_or(ErrorKind::NotFound)?;
        if let Some((cursor, _)) = content.cursor_at(offset)? {
            (self.sent, self.position.safe) = (cursor, cursor);
        }
        Ok(())
    }

    /// Passes over all that there is, but for a last line that is still being written.
    pub fn skip_to_end(&mut self, framing: &Framing) -> io::Result<()> {
        let size = self.seen.map_or(0, |look| look.size);
        let content = self.content.as_mut().ok_or(ErrorKind::NotFound)?;
        if content.is_packed() {
            self.position.seal = Some(Seal { size, end: 0 });
            return Ok(());
        }
        // An even start keeps two-byte charsets in step.
        let start = size.saturating_sub(BLOCK_BYTES as u64) & !1;
        let mut last = vec![0; (size - start) as usize];
        let filled = content.read_at(&mut last, start)?;
        last.truncate(filled);
        let lines = framing.whole_lines(last.into(), self.mark);
        self.skip_to(if lines == 0 && start > 0 { size } else { start + lines as u64 })
    }

    /// Reads the next events of `stream`, and moves `sent` past them.
    pub fn read(&mut self, stream: u64, framing: &Framing) -> io::Result<Step> {
        let (Some(content), Some(look)) = (&mut self.content, self.seen) else {
            return Ok(Step::CaughtUp);
        };
        let Cursor { offset, tail } = self.sent;
        let forced = self.position.breaks.iter().copied().find(|end| *end > offset);
        let limit = match self.position.seal {
            Some(seal) if offset >= seal.end => offset,
            _ => forced.unwrap_or(if content.is_packed() { u64::MAX } else { look.size }),
        };
        let base = offset.max(self.mark.map_or(0, |(_, length)| length as u64));
        let start = self.sent.tail_offset();
        let before = (base - start) as usize;
        let mut next_size = (base < limit).then_some(BLOCK_BYTES);
        while let Some(wanted) = next_size {
            let mut block = Block::new((limit - start).min(wanted as u64) as usize)?;
            let filled = content.read_at(&mut block, start)?;
            match tail.fit(&block[..filled]) {
                Fit::Same if filled >= before => {}
                Fit::Shorter if self.position.seal.is_some() || content.is_damaged() => break,
                _ => return Ok(Step::Replaced),
            }
            let end = start + filled as u64;
            let is_last = end == limit || filled < block.len();
            let ends_archive = is_last && content.is_packed() && !content.is_damaged();
            let bytes = block.freeze(filled);
            let (mut batch, taken) = framing.split(
                bytes.slice(before..),
                self.mark,
                ends_archive || forced == Some(end),
            );
            if ends_archive {
                self.position.seal = Some(Seal { size: look.size, end });
            }
            if taken > 0 {
                batch.set_origin(stream, base);
                self.sent = Cursor::after(&bytes[..before + taken], base + taken as u64);
                self.position.length = self.position.length.max(self.sent.offset);
                return Ok(Step::Events(batch));
            }
            if is_last {
                let lines = framing.whole_lines(bytes.slice(before..), self.mark) as u64;
                let rest = Rest { lines_end: (lines > 0).then_some(base + lines), end };
                self.rest = (end > base && !content.is_packed()).then_some(rest);
                break;
            }
            let enough = framing.longest() + BLOCK_BYTES;
            next_size = Some(if wanted < enough { enough.min(wanted * 4) } else { wanted * 2 });
        }
        content.rest()?;
        self.is_read = true;
        Ok(Step::CaughtUp)
    }
}

impl Framing {
    /// Whether archives are unpacked.
    pub fn is_text(&self) -> bool {
        matches!(self, Self::Lines(_))
    }

    fn longest(&self) -> usize {
        match self {
            Self::Lines(format) => format.max_length,
            Self::Whole(most) => *most,
        }
    }

    fn split(&self, bytes: Bytes, mark: Option<(Charset, usize)>, flush: bool) -> (Batch, usize) {
        match (self, mark) {
            (Self::Lines(format), None) => format.split(bytes, flush),
            (Self::Lines(format), Some((charset, _))) => {
                LineFormat { charset, ..format.clone() }.split(bytes, flush)
            }
            (&Self::Whole(most), _) => {
                let continues = bytes.len() > most;
                let taken = if continues || flush { bytes.len().min(most) } else { 0 };
                let mut builder = BatchBuilder::default();
                let mut event = builder.push(&bytes[..taken]);
                event.offset(taken as u32);
                if continues {
                    event.header(CONTINUES_HEADER, "true");
                }
                (builder.finish(), taken)
            }
        }
    }

    /// How many of `bytes` are whole lines.
    fn whole_lines(&self, bytes: Bytes, mark: Option<(Charset, usize)>) -> usize {
        let Self::Lines(format) = self else { return 0 };
        let charset = mark.map_or(format.charset, |(charset, _)| charset);
        LineFormat { charset, ..LineFormat::new(LineFormat::LONGEST) }.split(bytes, false).1
    }
}
