//! Finding fields in a JSON text in one pass, with no tree built.

use std::borrow::Cow;
use std::ops::Range;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::failure::Cause;

const NOT_JSON: Cause = "the body is not valid JSON";

/// Succeeds if `body` is one JSON value.
pub fn validate(body: &[u8]) -> Result<(), Cause> {
    let text = str::from_utf8(body).map_err(|_| NOT_JSON)?;
    serde_json::from_str::<IgnoredAny>(text).map(drop).map_err(|_| NOT_JSON)
}

/// The value at `path`, as [`text_of`] gives it.
pub fn field<'a>(body: &'a [u8], path: &String) -> Result<Cow<'a, str>, Cause> {
    let mut found = [None];
    let text = find(body, std::slice::from_ref(path), &mut found)?;
    let [bounds] = found;
    bounds.and_then(|bounds| text_of(&text[bounds])).ok_or("the JSON field is absent or null")
}

/// Sets each of `found` to the bounds of the value at the path of the same index, and returns the
/// body as text.
///
/// A path is names and array indexes parted by dots. A name may itself hold dots, as `log.level`
/// often does.
#[inline]
pub fn find<'a>(
    body: &'a [u8],
    paths: &[String],
    found: &mut [Option<Range<usize>>],
) -> Result<&'a str, Cause> {
    found.fill(None);
    let text = str::from_utf8(body).map_err(|_| NOT_JSON)?;
    Search { whole: text, paths, above: "", found }.run(text).map(|()| text).map_err(|_| NOT_JSON)
}

/// A string's content, or any other value as it is written. `null` has no text.
#[inline]
pub fn text_of(json: &str) -> Option<Cow<'_, str>> {
    let Some(inner) = json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) else {
        return (json != "null").then_some(json.into());
    };
    if !inner.contains('\\') {
        return Some(inner.into());
    }
    // Half a surrogate pair is no character, so such a string keeps its escapes.
    Some(serde_json::from_str(json).map_or(inner.into(), Cow::Owned))
}

/// The search within one object or array.
struct Search<'s, 'a> {
    whole: &'a str,
    paths: &'s [String],
    /// The path to it, with a closing dot. It is empty at the top.
    above: &'s str,
    found: &'s mut [Option<Range<usize>>],
}

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'s, 'a> Search<'s, 'a> {
    fn run(self, text: &'a str) -> serde_json::Result<()> {
        if !text.trim_ascii_start().starts_with(['{', '[']) {
            return serde_json::from_str::<IgnoredAny>(text).map(drop);
        }
        let mut reader = serde_json::Deserializer::from_str(text);
        reader.deserialize_any(self)?;
        reader.end()
    }

    /// The length of the part of `path` that ends with the member `name`, if it leads there.
    #[inline]
    fn reach(&self, path: &str, name: &str) -> Option<usize> {
        let end = self.above.len() + name.len();
        let is_boundary = path.len() == end || path.as_bytes().get(end) == Some(&b'.');
        (is_boundary && path.strip_prefix(self.above)?.starts_with(name)).then_some(end)
    }
}

/// One member's value, which is kept, searched or passed over.
struct Member<'m, 's, 'a> {
    search: &'m mut Search<'s, 'a>,
    name: &'m str,
}

impl<'a> DeserializeSeed<'a> for Member<'_, '_, 'a> {
    type Value = ();

    #[inline]
    fn deserialize<D: Deserializer<'a>>(self, reader: D) -> Result<(), D::Error> {
        let Self { search, name } = self;
        let paths = search.paths;
        let Some(first) = paths.iter().position(|path| search.reach(path, name).is_some()) else {
            return reader.deserialize_ignored_any(IgnoredAny).map(drop);
        };
        let json = <&RawValue>::deserialize(reader)?.get();
        let start = json.as_ptr().addr() - search.whole.as_ptr().addr();
        let mut above = None;
        for (index, path) in paths.iter().enumerate().skip(first) {
            match search.reach(path, name) {
                Some(end) if end == path.len() => {
                    search.found[index] = Some(start..start + json.len())
                }
                Some(end) => above = Some(&path[..=end]),
                None => {}
            }
        }
        let inner = above.map(|above| {
            Search { whole: search.whole, paths, above, found: search.found }.run(json)
        });
        inner.unwrap_or(Ok(())).map_err(serde::de::Error::custom)
    }
}

impl<'a> Visitor<'a> for Search<'_, 'a> {
    type Value = ();

    fn expecting(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("an object or an array")
    }

    #[inline]
    fn visit_map<A: MapAccess<'a>>(mut self, mut members: A) -> Result<(), A::Error> {
        while let Some(Name(name)) = members.next_key()? {
            members.next_value_seed(Member { search: &mut self, name: &name })?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'a>>(mut self, mut items: A) -> Result<(), A::Error> {
        let (mut index, mut digits) = (0_usize, itoa::Buffer::new());
        while items
            .next_element_seed(Member { search: &mut self, name: digits.format(index) })?
            .is_some()
        {
            index += 1;
        }
        Ok(())
    }
}
