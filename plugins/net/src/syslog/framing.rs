//! Finding the messages in a stream (RFC 6587). Where they end never depends on how it was read.
//!
//! A message ends at LF, CRLF or NUL, or has its length and a space before it. Lengths are looked
//! for only if the stream begins with one, since a line of text such as `404 <html>` looks the same.

use flumen_engine::lines::Charset;

const MOST_LENGTH_DIGITS: usize = 9;

/// A message, or a part of one that is too long.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    pub text: &'a [u8],
    pub is_first: bool,
    pub end: End,
}

/// What follows some bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// Nothing: they are complete.
    Clean,
    /// More.
    Open,
    /// Something that will never come.
    Broken,
}

pub struct Framer {
    longest: usize,
    charset: Charset,
    /// Whether the stream began with a length.
    has_lengths: Option<bool>,
    /// How much of the current message is left, if it has a length.
    left: Option<usize>,
    is_first: bool,
    /// How much of the unused input is known to hold no line end.
    searched: usize,
}

impl<'a> Frame<'a> {
    /// A message that came by itself. Some senders end it like a line all the same.
    pub fn whole(text: &'a [u8]) -> Self {
        Self { text: without_trailer(text), is_first: true, end: End::Clean }
    }
}

fn without_trailer(text: &[u8]) -> &[u8] {
    [b"\0", b"\n", b"\r"].into_iter().fold(text, |text, end| text.strip_suffix(end).unwrap_or(text))
}

impl Framer {
    pub fn new(longest: usize, charset: Charset) -> Self {
        let longest = longest.max(16);
        Self { longest, charset, has_lengths: None, left: None, is_first: true, searched: 0 }
    }

    /// Takes the next frame from `input`, which `end` follows. With `None`, the rest of `input`
    /// must be given again.
    #[inline]
    pub fn next<'a>(&mut self, input: &mut &'a [u8], end: End) -> Option<Frame<'a>> {
        loop {
            if self.is_first && self.left.is_none() && self.has_lengths != Some(false) {
                self.left = self.length(input, end)?;
            }
            let (text, end) = match self.left {
                Some(left) => self.counted(input, left, end)?,
                None => self.line(input, end)?,
            };
            let is_first = std::mem::replace(&mut self.is_first, end != End::Open);
            if !(is_first && text.is_empty()) {
                self.has_lengths.get_or_insert(false);
                return Some(Frame { text, is_first, end });
            }
        }
    }

    /// Takes a length from `input`, if it has one. `None` if it is too early to tell.
    fn length(&mut self, input: &mut &[u8], end: End) -> Option<Option<usize>> {
        let count =
            input.iter().take(MOST_LENGTH_DIGITS).take_while(|b| b.is_ascii_digit()).count();
        let (digits, rest) = input.split_at(count);
        match rest {
            [] | [b' '] if end == End::Open => None,
            [b' ', next, ..] if count > 0 && (*next == b'<' || self.has_lengths.is_some()) => {
                (*input, self.has_lengths) = (&rest[1..], Some(true));
                Some(Some(super::number(digits)))
            }
            _ => Some(None),
        }
    }

    fn counted<'a>(
        &mut self,
        input: &mut &'a [u8],
        left: usize,
        end: End,
    ) -> Option<(&'a [u8], End)> {
        if left.min(input.len()) > self.longest {
            let (part, end) = self.part(input)?;
            self.left = Some(left - part.len());
            return Some((part, end));
        }
        let frame = match input.split_off(..left) {
            Some(text) => (without_trailer(text), End::Clean),
            None if end == End::Open => return None,
            None => (std::mem::take(input), End::Broken),
        };
        self.left = None;
        Some(frame)
    }

    #[inline]
    fn line<'a>(&mut self, input: &mut &'a [u8], end: End) -> Option<(&'a [u8], End)> {
        let window = &input[..input.len().min(self.longest + b"\r\n".len())];
        let searched = std::mem::take(&mut self.searched);
        let (length, taken, end) = match memchr::memchr2(b'\n', 0, &window[searched..]) {
            Some(found) => (searched + found, searched + found + 1, End::Clean),
            None if window.len() > self.longest + 1 => return self.part(input),
            None if end == End::Open || window.is_empty() => {
                self.searched = window.len();
                return None;
            }
            None => (window.len(), window.len(), end),
        };
        let text = window[..length].strip_suffix(b"\r").unwrap_or(&window[..length]);
        if text.len() > self.longest {
            return self.part(input);
        }
        *input = &input[taken..];
        Some((text, end))
    }

    fn part<'a>(&self, input: &mut &'a [u8]) -> Option<(&'a [u8], End)> {
        Some((input.split_off(..self.charset.floor_boundary(input, self.longest))?, End::Open))
    }
}
