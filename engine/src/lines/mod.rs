//! The one line splitter, for every source that reads files or streams.

mod charset;
mod multiline;
mod one_line;
mod reader;

use std::ops::Range;

use bytes::Bytes;

pub use charset::Charset;
pub use multiline::{Multiline, MultilineSettings};
pub use one_line::OneLine;
pub use reader::LineReader;

use crate::event::Row;
use crate::{Batch, BatchBuilder};

/// The header, set to `true`, on every part of an overlong line but the last.
pub const CONTINUES_HEADER: &str = "flumen.continues";

/// How a stream of bytes becomes events.
///
/// A line ends at LF, and loses that and one CR before it. Where events end depends only on the
/// bytes, never on how they were read, so a replay gives the same events at the same offsets.
#[derive(Clone, Debug)]
pub struct LineFormat {
    /// The charset of the input. Bodies are UTF-8, and UTF-8 input passes unchanged even if invalid.
    pub charset: Charset,
    /// The most input bytes in one event. A longer line is split between characters and marked.
    pub max_length: usize,
    /// How lines join into events.
    pub multiline: Option<Multiline>,
}

/// One line, or one part of an overlong line.
struct Line {
    text: Range<usize>,
    /// The offset after its line end.
    next: usize,
    continues: bool,
}

impl LineFormat {
    /// The most that `max_length` may be.
    pub const LONGEST: usize = 256 << 20;

    /// UTF-8 lines of up to `max_length` bytes, each one event.
    pub fn new(max_length: usize) -> Self {
        Self { charset: Charset::default(), max_length, multiline: None }
    }

    /// The whole events at the start of `data`, and the number of bytes that they took.
    ///
    /// With `flush`, what is left is an event too. Event offsets count from the start of `data`.
    pub fn split(&self, data: Bytes, flush: bool) -> (Batch, usize) {
        if self.multiline.is_none()
            && self.charset.is_utf8()
            && let Some((rows, taken)) = self.split_in_place(&data, flush)
        {
            return (Batch::from_rows(data, rows), taken);
        }
        let mut builder = BatchBuilder::with_capacity(data.len());
        let taken = match &self.multiline {
            Some(multiline) => multiline.join(self, &data, flush, &mut builder),
            None => self.lines(&data, flush).fold(0, |_, line| {
                let mut event = builder.push_with(|body| {
                    body.extend_from_slice(&self.charset.decode(&data[line.text.clone()]))
                });
                line.describe(&mut event)
            }),
        };
        (builder.finish(), taken)
    }

    /// The usual case, with no copy. `None` if a line is too long.
    fn split_in_place(&self, data: &[u8], flush: bool) -> Option<(Vec<Row>, usize)> {
        let longest = self.longest();
        let mut rows = Vec::with_capacity(data.len() / 100);
        let mut start = 0;
        for newline in memchr::memchr_iter(b'\n', data) {
            let end = newline - usize::from(newline > start && data[newline - 1] == b'\r');
            if end - start > longest {
                return None;
            }
            rows.push(Row::new(start..end, newline + 1));
            start = newline + 1;
        }
        if data.len() - start > longest {
            return None;
        }
        if flush && start < data.len() {
            rows.push(Row::new(start..data.len() - usize::from(data.ends_with(b"\r")), data.len()));
            start = data.len();
        }
        Some((rows, start))
    }

    fn longest(&self) -> usize {
        self.max_length.clamp(8, Self::LONGEST)
    }

    fn lines(&self, data: &[u8], flush: bool) -> impl Iterator<Item = Line> {
        let mut start = 0;
        std::iter::from_fn(move || {
            let line = self.line_at(data, start, flush)?;
            start = line.next;
            Some(line)
        })
    }

    fn line_at(&self, data: &[u8], start: usize, flush: bool) -> Option<Line> {
        let (longest, unit) = (self.longest(), self.charset.unit());
        let window = &data[start..data.len().min(start + longest + 2 * unit)];
        let (text, taken) = match self.charset.find_newline(window) {
            Some(newline) => (&window[..newline], newline + unit),
            None if window.len() == longest + 2 * unit || (flush && !window.is_empty()) => {
                (window, window.len())
            }
            None => return None,
        };
        let text = self.charset.strip_return(text);
        if text.len() <= longest {
            return Some(Line {
                text: start..start + text.len(),
                next: start + taken,
                continues: false,
            });
        }
        let end = start + self.charset.floor_boundary(text, longest);
        Some(Line { text: start..end, next: end, continues: true })
    }
}

impl Line {
    /// Gives the event that ends with this line its offset, which is returned, and its mark.
    fn describe(&self, event: &mut crate::NewEvent<'_>) -> usize {
        event.offset(self.next as u32);
        if self.continues {
            event.header(CONTINUES_HEADER, "true");
        }
        self.next
    }
}

#[cfg(test)]
mod tests;
