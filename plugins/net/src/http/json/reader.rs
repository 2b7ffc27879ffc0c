//! JSON as leniently as Flume reads it, with strings left in place until they are wanted.

use std::borrow::Cow;
use std::fmt::Display;

const DEEPEST: usize = 200;

pub struct Reader<'a> {
    whole: &'a [u8],
    rest: &'a [u8],
    depth: usize,
}

/// A string or a bare word, as it was written. Its escapes are valid.
#[derive(Clone, Copy, Default)]
pub struct Text<'a> {
    written: &'a [u8],
    has_escapes: bool,
}

#[derive(Debug)]
pub struct Malformed(Box<str>);

impl<'a> Reader<'a> {
    pub fn new(json: &'a [u8]) -> Self {
        Self { whole: json, rest: json, depth: 0 }
    }

    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    #[cold]
    pub fn malformed(&self, problem: String) -> Malformed {
        let before = &self.whole[..self.whole.len() - self.rest.len()];
        let line = 1 + memchr::memchr_iter(b'\n', before).count();
        let column = before.len() + 1 - memchr::memrchr(b'\n', before).map_or(0, |end| end + 1);
        Malformed(format!("the JSON at line {line}, column {column}: {problem}").into())
    }

    #[cold]
    pub fn expected(&self, what: &str) -> Malformed {
        let found = if self.rest.is_empty() { ", but it ends" } else { "" };
        self.malformed(format!("expected {what}{found}"))
    }

    /// The next byte after blanks and comments.
    #[inline]
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match self.rest {
                [b' ' | b'\t' | b'\r' | b'\n', rest @ ..] => self.rest = rest,
                [b'/', b'*', ..] => self.skip_comment(2, b"*/"),
                [b'/', b'/', ..] | [b'#', ..] => self.skip_comment(1, b"\n"),
                rest => return rest.first().copied(),
            }
        }
    }

    #[cold]
    fn skip_comment(&mut self, opening: usize, end: &[u8]) {
        let text = &self.rest[opening..];
        self.rest = memchr::memmem::find(text, end).map_or(&[], |found| &text[found + end.len()..]);
    }

    #[inline]
    fn eat(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        self.rest = &self.rest[usize::from(is_next)..];
        is_next
    }

    /// Moves past `bytes` if they come next.
    #[inline]
    pub fn eat_all(&mut self, bytes: &[u8]) -> bool {
        self.peek();
        self.rest.strip_prefix(bytes).map(|rest| self.rest = rest).is_some()
    }

    pub fn end(&mut self) -> Result<(), Malformed> {
        self.peek().map_or(Ok(()), |_| Err(self.expected("nothing more")))
    }

    /// Has `item` read each item of an array. `what` describes the array.
    #[inline]
    pub fn array(
        &mut self,
        what: &str,
        item: impl FnMut(&mut Self) -> Result<(), Malformed>,
    ) -> Result<(), Malformed> {
        self.list(*b"[]", what, item)
    }

    /// Has `value` read the value of each key of an object.
    #[inline]
    pub fn object(
        &mut self,
        what: &str,
        mut value: impl FnMut(&mut Self, Text<'a>) -> Result<(), Malformed>,
    ) -> Result<(), Malformed> {
        self.list(*b"{}", what, |reader| {
            let key = reader.text("a key")?;
            if !(reader.eat(b':') || reader.eat_all(b"=>") || reader.eat(b'=')) {
                return Err(reader.expected("`:`"));
            }
            value(reader, key)
        })
    }

    #[inline]
    fn list(
        &mut self,
        [open, close]: [u8; 2],
        what: &str,
        mut item: impl FnMut(&mut Self) -> Result<(), Malformed>,
    ) -> Result<(), Malformed> {
        if !self.eat(open) {
            return Err(self.expected(what));
        }
        if self.eat(close) {
            return Ok(());
        }
        loop {
            item(self)?;
            if self.eat(b',') {
                continue;
            } else if self.eat(close) {
                return Ok(());
            } else if !self.eat(b';') {
                return Err(self.expected(if close == b']' { "`,` or `]`" } else { "`,` or `}`" }));
            }
        }
    }

    /// A string, a number or a boolean. `None` is `null`.
    #[inline]
    pub fn scalar(&mut self) -> Result<Option<Text<'a>>, Malformed> {
        let may_be_null = self.peek() == Some(b'n');
        let text = self.text("a string")?;
        Ok(Some(text).filter(|text| !(may_be_null && text.written == b"null")))
    }

    /// Any value, as it was written.
    #[inline]
    pub fn value(&mut self) -> Result<&'a [u8], Malformed> {
        self.peek();
        let start = self.rest;
        self.skip()?;
        Ok(&start[..start.len() - self.rest.len()])
    }

    /// Moves past any value.
    pub fn skip(&mut self) -> Result<(), Malformed> {
        if self.depth == DEEPEST {
            return Err(self.malformed(format!("it is nested more than {DEEPEST} deep")));
        }
        self.depth += 1;
        match self.peek() {
            Some(b'[') => self.array("an array", Self::skip)?,
            Some(b'{') => self.object("an object", |reader, _| reader.skip())?,
            _ => _ = self.text("a value")?,
        }
        self.depth -= 1;
        Ok(())
    }

    #[inline]
    fn text(&mut self, what: &str) -> Result<Text<'a>, Malformed> {
        let Some(quote @ (b'"' | b'\'')) = self.peek() else { return self.bare(what) };
        let (inside, mut length, mut has_escapes) = (&self.rest[1..], 0, false);
        while let Some(found) = memchr::memchr2(quote, b'\\', &inside[length..]) {
            length += found;
            if inside[length] == quote {
                self.rest = &inside[length + 1..];
                return Ok(Text { written: &inside[..length], has_escapes });
            }
            let Some((_, escape_length)) = escape(&inside[length..]) else {
                self.rest = &inside[length..];
                return Err(self.expected("an escape such as \\n or \\u00e9"));
            };
            (length, has_escapes) = (length + escape_length, true);
        }
        Err(self.malformed("this string does not end".into()))
    }

    fn bare(&mut self, what: &str) -> Result<Text<'a>, Malformed> {
        let is_part = |byte: &&u8| !b" \t\r\n{}[]:,;=/#\\".contains(byte);
        let written = self.rest.split_off(..self.rest.iter().take_while(is_part).count());
        let written = written.filter(|word| !word.is_empty()).ok_or_else(|| self.expected(what))?;
        Ok(Text { written, has_escapes: false })
    }
}

/// The character of the escape that `text` begins with, and the escape's length.
#[inline]
fn escape(text: &[u8]) -> Option<(char, usize)> {
    let letter = match *text.get(1)? {
        b'u' => return unicode_escape(text),
        b'n' => '\n',
        b't' => '\t',
        b'r' => '\r',
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        byte @ (b'"' | b'\'' | b'\\' | b'/' | b'\n') => byte.into(),
        _ => return None,
    };
    Some((letter, 2))
}

fn unicode_escape(text: &[u8]) -> Option<(char, usize)> {
    let unit = |start: usize| {
        let digits = text.get(start..start + 6)?.strip_prefix(b"\\u")?;
        let add = |sum, digit: &u8| Some(sum << 4 | char::from(*digit).to_digit(16)? as u16);
        digits.iter().try_fold(0, add)
    };
    let units = std::iter::once(unit(0)?).chain(std::iter::once(6).filter_map(unit));
    let letter = char::decode_utf16(units).next()?.unwrap_or(char::REPLACEMENT_CHARACTER);
    Some((letter, 6 * letter.len_utf16()))
}

impl<'a> Text<'a> {
    /// Appends the text to `out`.
    #[inline]
    pub fn write(self, out: &mut Vec<u8>) {
        let mut rest = self.written;
        while self.has_escapes
            && let Some(found) = memchr::memchr(b'\\', rest)
            && let Some((letter, length)) = escape(&rest[found..])
        {
            out.extend_from_slice(&rest[..found]);
            out.extend_from_slice(letter.encode_utf8(&mut [0; 4]).as_bytes());
            rest = &rest[found + length..];
        }
        out.extend_from_slice(rest);
    }

    #[inline]
    pub fn bytes(self) -> Cow<'a, [u8]> {
        if !self.has_escapes {
            return self.written.into();
        }
        let mut bytes = Vec::new();
        self.write(&mut bytes);
        bytes.into()
    }

    pub fn string(self) -> Cow<'a, str> {
        match self.bytes() {
            Cow::Borrowed(bytes) => String::from_utf8_lossy(bytes),
            Cow::Owned(bytes) => String::from_utf8_lossy(&bytes).into_owned().into(),
        }
    }
}

impl Display for Malformed {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for Malformed {}
