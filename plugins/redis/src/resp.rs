//! RESP2, the protocol of Redis.

use anyhow::{Context as _, Result, bail};

const NOT_REDIS: &str =
    "the answer is not Redis's; are the port and the choice of redis or rediss right?";

/// Commands that are sent together.
#[derive(Default)]
pub struct Request {
    pub bytes: Vec<u8>,
    pub commands: usize,
}

impl Request {
    pub fn of(words: &[&str]) -> Self {
        let mut request = Self::default();
        request.command(words, 0);
        request
    }

    /// Adds a command that begins with `words`, and has `more` arguments yet to come.
    pub fn command(&mut self, words: &[&str], more: usize) -> &mut Self {
        self.commands += 1;
        self.length(b'*', words.len() + more);
        words.iter().fold(self, |request, word| request.argument(word.as_bytes()))
    }

    pub fn argument(&mut self, bytes: &[u8]) -> &mut Self {
        self.length(b'$', bytes.len());
        self.bytes.extend_from_slice(bytes);
        self.bytes.extend_from_slice(b"\r\n");
        self
    }

    pub fn append(&mut self, other: &Self) -> &mut Self {
        self.bytes.extend_from_slice(&other.bytes);
        self.commands += other.commands;
        self
    }

    fn length(&mut self, kind: u8, length: usize) {
        self.bytes.push(kind);
        self.bytes.extend_from_slice(itoa::Buffer::new().format(length).as_bytes());
        self.bytes.extend_from_slice(b"\r\n");
    }
}

/// A value, or the start of an array of so many.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Token<'a> {
    Text(&'a [u8]),
    Number(i64),
    Array(usize),
    Nil,
    Error(&'a [u8]),
}

/// An error that Redis has answered with.
#[derive(Clone, Debug)]
pub struct Refusal(pub String);

impl Refusal {
    pub fn new(text: &[u8]) -> Self {
        Self(String::from_utf8_lossy(text).into_owned())
    }

    /// Whether `error` is a refusal with this first word.
    pub fn is(error: &anyhow::Error, code: &str) -> bool {
        error.downcast_ref::<Self>().is_some_and(|refusal| refusal.0.starts_with(code))
    }
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "Redis says {}", self.0)
    }
}

impl std::error::Error for Refusal {}

/// The token that `bytes` begin with and its length, if it is whole.
#[inline]
pub fn split_token(bytes: &[u8]) -> Result<Option<(Token<'_>, usize)>> {
    let Some(&kind) = bytes.first() else { return Ok(None) };
    if !b"+-:$*".contains(&kind) {
        bail!(NOT_REDIS);
    }
    let Some(end) = bytes.iter().position(|byte| *byte == b'\n') else { return Ok(None) };
    let (line, after) = (bytes[1..end].strip_suffix(b"\r").context(NOT_REDIS)?, end + 1);
    let number = || str::from_utf8(line).ok().and_then(|text| text.parse::<i64>().ok());
    let token = match kind {
        b'+' => Token::Text(line),
        b'-' => Token::Error(line),
        b':' => Token::Number(number().context(NOT_REDIS)?),
        _ => match u32::try_from(number().context(NOT_REDIS)?).map(|length| length as usize) {
            Err(_) => Token::Nil,
            Ok(length) if kind == b'*' => Token::Array(length),
            Ok(length) => {
                let text = bytes.get(after..after + length + 2);
                return Ok(text.map(|text| (Token::Text(&text[..length]), after + text.len())));
            }
        },
    };
    Ok(Some((token, after)))
}

/// Whole replies, to be read in order. But for `token`, each way of reading fails at a [`Refusal`].
#[derive(Clone, Copy)]
pub struct Replies<'a>(pub &'a [u8]);

impl<'a> Replies<'a> {
    #[inline]
    pub fn token(&mut self) -> Result<Token<'a>> {
        let (token, length) = split_token(self.0)?.context("a reply of Redis is too short")?;
        self.0 = &self.0[length..];
        Ok(token)
    }

    #[inline]
    pub fn value(&mut self) -> Result<Token<'a>> {
        match self.token()? {
            Token::Error(text) => bail!(Refusal::new(text)),
            token => Ok(token),
        }
    }

    #[inline]
    pub fn text(&mut self) -> Result<&'a [u8]> {
        let Token::Text(text) = self.value()? else { bail!("Redis gave no text where it is due") };
        Ok(text)
    }

    /// The length of an array, or 0 for nil.
    #[inline]
    pub fn array(&mut self) -> Result<usize> {
        match self.value()? {
            Token::Array(length) => Ok(length),
            Token::Nil => Ok(0),
            _ => bail!("Redis gave no array where it is due"),
        }
    }

    /// Reads the rest, which must hold no error.
    pub fn succeeded(mut self) -> Result<()> {
        while !self.0.is_empty() {
            self.value()?;
        }
        Ok(())
    }

    /// An array of descriptions such as `XINFO` gives, each with the values of `names`.
    pub fn described<const N: usize>(&mut self, names: [&str; N]) -> Result<Vec<[Token<'a>; N]>> {
        let count = self.array()?;
        let describe = |_| {
            let mut values = [Token::Nil; N];
            for _ in 0..self.array()? / 2 {
                let (name, value) = (self.text()?, self.value()?);
                if let Some(index) = names.iter().position(|known| known.as_bytes() == name) {
                    values[index] = value;
                }
            }
            Ok(values)
        };
        (0..count).map(describe).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_read_only_once_it_is_whole() {
        for (bytes, token) in [
            (&b"$4\r\na\r\nb\r\n"[..], Token::Text(b"a\r\nb")),
            (b"$0\r\n\r\n", Token::Text(b"")),
            (b"-OOM no\r\n", Token::Error(b"OOM no")),
            (b":-12\r\n", Token::Number(-12)),
            (b"*3\r\n", Token::Array(3)),
            (b"*-1\r\n", Token::Nil),
        ] {
            assert_eq!(split_token(bytes).unwrap(), Some((token, bytes.len())));
            assert!((0..bytes.len()).all(|end| split_token(&bytes[..end]).unwrap().is_none()));
        }
        assert!([&b"HTTP/1.1"[..], b"$x\r\n", b"+\n"].iter().all(|bad| split_token(bad).is_err()));
    }
}
