//! Taking strict JSON apart into its values, each as it was written.

use anyhow::{Result, anyhow};
use serde::de::IgnoredAny;

use super::reader::{Reader, Text};

/// One value that is known to be valid.
#[derive(Clone, Copy)]
pub struct Value<'a>(&'a [u8]);

/// The values that follow each other in `text`, with an array's items in the place of the array.
pub fn parse(text: &[u8]) -> Result<Vec<Value<'_>>> {
    // Stores will take the bodies for JSON, and the reader lets more than that pass.
    for value in serde_json::Deserializer::from_slice(text).into_iter::<IgnoredAny>() {
        value.map_err(|error| anyhow!("this is not JSON: {error}"))?;
    }
    let (mut reader, mut values) = (Reader::new(text), Vec::new());
    while let Some(first) = reader.peek() {
        let mut take = |reader: &mut _| Reader::value(reader).map(|json| values.push(Value(json)));
        if first == b'[' { reader.array("an array", take)? } else { take(&mut reader)? }
    }
    Ok(values)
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
