use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A character set, by a name such as `UTF-8`, `GBK` or `UTF-16LE`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct Charset(
    /// `None` is ISO-8859-1, a name that encoding_rs takes to mean Windows-1252.
    Option<&'static Encoding>,
);

impl Default for Charset {
    fn default() -> Self {
        Self(Some(UTF_8))
    }
}

impl Charset {
    /// Whether bytes in this charset are bodies as they are.
    pub fn is_utf8(self) -> bool {
        self.0 == Some(UTF_8)
    }

    /// The charset of a stream that begins with `start`, and the length of its byte order mark.
    pub fn for_stream(self, start: &[u8]) -> (Self, usize) {
        Encoding::for_bom(start)
            .map_or((self, 0), |(encoding, length)| (Self(Some(encoding)), length))
    }

    /// `text` as UTF-8.
    #[inline]
    pub fn decode(self, text: &[u8]) -> Cow<'_, [u8]> {
        let decoded = match self.0 {
            _ if self.is_utf8() => return text.into(),
            Some(encoding) => encoding.decode_without_bom_handling(text).0,
            None => encoding_rs::mem::decode_latin1(text),
        };
        match decoded {
            Cow::Borrowed(text) => text.as_bytes().into(),
            Cow::Owned(text) => text.into_bytes().into(),
        }
    }

    /// `text`, which is UTF-8, in this charset, if that has all its characters.
    pub fn encode(self, text: &[u8]) -> Option<Cow<'_, [u8]>> {
        if self.is_utf8() {
            return Some(text.into());
        }
        let text = str::from_utf8(text).ok().filter(|text| !text.contains('\u{FFFD}'))?;
        match self.0 {
            Some(encoding) if self.unit() == 2 => {
                let bytes = if encoding == UTF_16BE { u16::to_be_bytes } else { u16::to_le_bytes };
                Some(text.encode_utf16().flat_map(bytes).collect())
            }
            Some(encoding) => {
                let (encoded, _, is_lossy) = encoding.encode(text);
                (!is_lossy).then_some(encoded)
            }
            None => text.chars().map(|letter| u8::try_from(letter).ok()).collect(),
        }
    }

    /// The bytes in one code unit.
    pub(super) fn unit(self) -> usize {
        1 + usize::from(self.0 == Some(UTF_16LE) || self.0 == Some(UTF_16BE))
    }

    fn wide(self, letter: u8) -> [u8; 2] {
        if self.0 == Some(UTF_16BE) { [0, letter] } else { [letter, 0] }
    }

    pub(super) fn find_newline(self, text: &[u8]) -> Option<usize> {
        let mut candidates = memchr::memchr_iter(b'\n', text);
        if self.unit() == 1 {
            return candidates.next();
        }
        candidates.map(|found| found & !1).find(|&unit| text[unit..].starts_with(&self.wide(b'\n')))
    }

    pub(super) fn strip_return(self, text: &[u8]) -> &[u8] {
        text.strip_suffix(&self.wide(b'\r')[..self.unit()]).unwrap_or(text)
    }

    /// The last place between two characters up to `limit`, which is at least 4 and within `text`.
    pub fn floor_boundary(self, text: &[u8], limit: usize) -> usize {
        let limit = limit - limit % self.unit();
        let is_boundary = |&end: &usize| match self.0 {
            _ if self.is_utf8() => text[end] & 0xC0 != 0x80,
            Some(encoding) => {
                encoding.decode_without_bom_handling_and_without_replacement(&text[..end]).is_some()
            }
            None => true,
        };
        (limit - 3..=limit).rev().find(is_boundary).unwrap_or(limit)
    }
}

impl TryFrom<String> for Charset {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let encoding = match name.to_ascii_lowercase().replace(['-', '_'], "").as_str() {
            "iso88591" | "latin1" => return Ok(Self(None)),
            // With no byte order mark, Java reads UTF-16 as big-endian.
            "utf16" => Some(UTF_16BE),
            "cp936" | "ms936" => Some(encoding_rs::GBK),
            _ => Encoding::for_label_no_replacement(name.as_bytes()),
        };
        encoding
            .map(|encoding| Self(Some(encoding)))
            .ok_or(format!("`{name}` is not a charset such as UTF-8, GBK or UTF-16LE"))
    }
}

impl From<Charset> for String {
    fn from(charset: Charset) -> Self {
        charset.0.map_or("ISO-8859-1", Encoding::name).to_owned()
    }
}
