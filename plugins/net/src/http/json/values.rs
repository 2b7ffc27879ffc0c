//! Taking strict JSON apart into its values, each as it was written.

use std::borrow::Cow;

use anyhow::{Result, anyhow};
use serde::de::IgnoredAny;

use super::reader::{Reader, Text};

/// One value that is known to be valid.
#[derive(Clone, Copy)]
pub struct Value<'a>(&'a [u8]);

/// Valid values that follow each other.
pub struct Values<'a>(Cow<'a, [u8]>);

impl<'a> Values<'a> {
    /// Stores will take the bodies for JSON, and the reader lets more than that pass.
    pub fn check(text: &'a [u8]) -> Result<Self> {
        let validate = |text: &[u8]| {
            let mut values = serde_json::Deserializer::from_slice(text).into_iter::<IgnoredAny>();
            values.try_for_each(|value| value.map(drop))
        };
        if validate(text).is_ok() {
            return Ok(Self(text.into()));
        }
        let quoted = quote_non_finite(text);
        validate(&quoted).map_err(|error| anyhow!("this is not JSON: {error}"))?;
        Ok(Self(quoted.into()))
    }

    /// The values, with an array's items in the place of the array.
    pub fn list(&self) -> Result<Vec<Value<'_>>> {
        let (mut reader, mut values) = (Reader::new(&self.0), Vec::new());
        while let Some(first) = reader.peek() {
            let mut take =
                |reader: &mut _| Reader::value(reader).map(|json| values.push(Value(json)));
            if first == b'[' { reader.array("an array", take)? } else { take(&mut reader)? }
        }
        Ok(values)
    }
}

/// Python writes these numbers bare, which is not JSON. As strings they are, and nothing is lost.
fn quote_non_finite(mut text: &[u8]) -> Vec<u8> {
    const WORDS: [&[u8]; 3] = [b"NaN", b"Infinity", b"-Infinity"];
    let mut quoted = Vec::with_capacity(text.len());
    while let Some(&first) = text.first() {
        let word = WORDS.into_iter().find(|word| text.starts_with(word));
        let piece = match first {
            b'"' => Reader::new(text).value().unwrap_or(text),
            _ => word.unwrap_or(&text[..1]),
        };
        let quote = word.map(|_| b'"');
        quoted.extend(quote.iter().chain(piece).chain(&quote));
        text = &text[piece.len()..];
    }
    quoted
}

impl<'a> Value<'a> {
    pub fn is_object(self) -> bool {
        self.0.starts_with(b"{")
    }

    pub fn is_null(self) -> bool {
        self.0 == b"null"
    }

    /// Calls `each` with the fields of an object. Other values have none.
    #[inline]
    pub fn fields(self, mut each: impl FnMut(Text<'a>, Self)) {
        if self.is_object() {
            _ = Reader::new(self.0)
                .object("", |reader, name| reader.value().map(|json| each(name, Self(json))));
        }
    }

    /// Calls `each` with the items of an array, or with any other value itself.
    #[inline]
    pub fn items(self, mut each: impl FnMut(Self)) {
        if !self.0.starts_with(b"[") {
            return each(self);
        }
        _ = Reader::new(self.0).array("", |reader| reader.value().map(|json| each(Self(json))));
    }

    /// The content of a string.
    #[inline]
    pub fn as_text(self) -> Option<Text<'a>> {
        self.0.starts_with(b"\"").then(|| Reader::new(self.0).scalar().ok()?)?
    }

    /// The content of a string, or the JSON of any other value.
    pub fn into_string(self) -> String {
        let mut bytes = Vec::new();
        self.write(&mut bytes);
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Appends the content of a string, or any other value as one line of JSON.
    #[inline]
    pub fn write(self, out: &mut Vec<u8>) {
        if let Some(text) = self.as_text() {
            return text.write(out);
        }
        // A string holds no raw line end, so the blanks beside one mean nothing.
        let mut start = 0;
        for end in memchr::memchr2_iter(b'\n', b'\r', self.0).chain([self.0.len()]) {
            out.extend_from_slice(self.0[start..end].trim_ascii());
            start = end;
        }
    }
}
