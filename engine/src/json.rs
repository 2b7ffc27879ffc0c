//! Checking a JSON text and finding fields in it, in one pass and with no tree built.
//!
//! A serde visitor takes twice as long for each event. The tests hold this scanner to serde_json.

use std::borrow::Cow;
use std::ops::Range;

/// Why a text or a field in it cannot be read.
pub type Cause = &'static str;

const DEEPEST: usize = 500;
const NOT_JSON: Cause = "the body is not valid JSON";

/// A set of paths, as one bit for each index.
type Paths = u64;

/// The most paths that one pass can look for.
pub const MOST_PATHS: usize = Paths::BITS as usize;

/// Succeeds if `body` is one JSON value.
pub fn validate(body: &[u8]) -> Result<(), Cause> {
    find(body, &[], &mut []).map(drop)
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
    let all = Paths::MAX.unbounded_shr(Paths::BITS - paths.len() as u32);
    let mut scan = Scan { text, paths, found };
    let end = scan.value(skip_blanks(body, 0), Level { wanted: all, passed: 0, depth: 0 });
    end.filter(|end| skip_blanks(body, *end) == body.len()).map(|_| text).ok_or(NOT_JSON)
}

/// Calls `each` with the name and the JSON text of every member of `object`, in order.
#[inline]
pub fn members<'a>(
    object: &'a str,
    mut each: impl FnMut(Cow<'a, str>, &'a str),
) -> Result<(), Cause> {
    let bytes = object.as_bytes();
    let open = skip_blanks(bytes, 0);
    if bytes.get(open) != Some(&b'{') {
        return Err("it is not a JSON object");
    }
    let mut scan = Scan { text: object, paths: &[], found: &mut [] };
    let end = items(bytes, open, b'}', |at| {
        let (name_end, _) = string(bytes, at)?;
        let colon = skip_blanks(bytes, name_end);
        (bytes.get(colon) == Some(&b':')).then_some(())?;
        let start = skip_blanks(bytes, colon + 1);
        let end = scan.value(start, Level { wanted: 0, passed: 0, depth: 1 })?;
        each(text_of(&object[at..name_end])?, &object[start..end]);
        Some(end)
    });
    end.filter(|end| skip_blanks(bytes, *end) == bytes.len()).map(drop).ok_or(NOT_JSON)
}

/// A string's content, or any other value as it is written. `null` has no text.
#[inline]
pub fn text_of(json: &str) -> Option<Cow<'_, str>> {
    let Some(inner) = json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) else {
        return (json != "null").then_some(json.into());
    };
    if inner.bytes().all(|byte| byte != b'\\') {
        return Some(inner.into());
    }
    // Half a surrogate pair is no character, so such a string keeps its escapes.
    Some(serde_json::from_str(json).map_or(inner.into(), Cow::Owned))
}

/// Its methods take the position at which something starts, and give the one just after it.
struct Scan<'a> {
    text: &'a str,
    paths: &'a [String],
    found: &'a mut [Option<Range<usize>>],
}

/// Where in the document a value lies.
#[derive(Clone, Copy)]
struct Level {
    /// The paths that lead into it.
    wanted: Paths,
    /// How many bytes of those paths lead to it.
    passed: u32,
    depth: u32,
}

impl Scan<'_> {
    #[inline(always)]
    fn value(&mut self, at: usize, level: Level) -> Option<usize> {
        let bytes = self.text.as_bytes();
        let word = |word: &[u8]| bytes[at..].starts_with(word).then_some(at + word.len());
        match bytes.get(at)? {
            b'"' => string(bytes, at).map(|(end, _)| end),
            b'{' | b'[' if level.depth as usize >= DEEPEST => None,
            b'{' => self.object(at, level),
            b'[' => self.array(at, level),
            b't' => word(b"true"),
            b'f' => word(b"false"),
            b'n' => word(b"null"),
            _ => number(bytes, at),
        }
    }

    fn object(&mut self, at: usize, level: Level) -> Option<usize> {
        let (text, bytes) = (self.text, self.text.as_bytes());
        items(bytes, at, b'}', |at| {
            let (end, has_escape) = string(bytes, at)?;
            let colon = skip_blanks(bytes, end);
            (bytes.get(colon) == Some(&b':')).then_some(())?;
            let decoded;
            let name = if has_escape && level.wanted != 0 {
                decoded = text_of(&text[at..end])?;
                decoded.as_bytes()
            } else {
                &bytes[at + 1..end - 1]
            };
            self.member(name, skip_blanks(bytes, colon + 1), level)
        })
    }

    fn array(&mut self, at: usize, level: Level) -> Option<usize> {
        let (mut count, mut digits) = (0_usize, itoa::Buffer::new());
        items(self.text.as_bytes(), at, b']', |at| {
            let name = if level.wanted == 0 { "" } else { digits.format(count) };
            count += 1;
            self.member(name.as_bytes(), at, level)
        })
    }

    #[inline(always)]
    fn member(&mut self, name: &[u8], at: usize, level: Level) -> Option<usize> {
        let (mut ending, mut going_on): (Paths, Paths) = (0, 0);
        for index in indexes(level.wanted) {
            let path = &self.paths[index].as_bytes()[level.passed as usize..];
            let is_name = || path.iter().zip(name).all(|(one, other)| one == other);
            if path.len() == name.len() && is_name() {
                ending |= 1 << index;
            } else if path.get(name.len()) == Some(&b'.') && is_name() {
                going_on |= 1 << index;
            }
        }
        let passed = level.passed.wrapping_add(name.len() as u32 + 1);
        let end = self.value(at, Level { wanted: going_on, passed, depth: level.depth + 1 })?;
        indexes(ending).for_each(|index| self.found[index] = Some(at..end));
        Some(end)
    }
}

#[inline(always)]
fn indexes(mut set: Paths) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let index = (set != 0).then(|| set.trailing_zeros() as usize)?;
        set &= set - 1;
        Some(index)
    })
}

/// From an opening bracket, past items parted by commas, to just after `close`.
#[inline(always)]
fn items(
    bytes: &[u8],
    open: usize,
    close: u8,
    mut item: impl FnMut(usize) -> Option<usize>,
) -> Option<usize> {
    let mut at = skip_blanks(bytes, open + 1);
    if bytes.get(at) == Some(&close) {
        return Some(at + 1);
    }
    loop {
        let end = skip_blanks(bytes, item(at)?);
        match *bytes.get(end)? {
            b',' => at = skip_blanks(bytes, end + 1),
            other => return (other == close).then_some(end + 1),
        }
    }
}

#[inline(always)]
fn skip_blanks(bytes: &[u8], mut at: usize) -> usize {
    while let Some(b' ' | b'\t' | b'\n' | b'\r') = bytes.get(at) {
        at += 1;
    }
    at
}

/// The end of the string at `open`, and whether it has an escape.
#[inline(always)]
fn string(bytes: &[u8], open: usize) -> Option<(usize, bool)> {
    (bytes.get(open) == Some(&b'"')).then_some(())?;
    let (mut at, mut has_escape) = (open + 1, false);
    loop {
        at = skip_plain(bytes, at);
        at += match bytes.get(at..)? {
            [b'"', ..] => return Some((at + 1, has_escape)),
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
            [b'\\', b'u', code @ ..] if code.get(..4)?.iter().all(u8::is_ascii_hexdigit) => 6,
            _ => return None,
        };
        has_escape = true;
    }
}

/// The next quote, backslash or control character. It looks at eight bytes at a time.
#[inline(always)]
fn skip_plain(bytes: &[u8], mut at: usize) -> usize {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    // The top bit is set in the first byte that is below `limit`, and in none before it.
    let below =
        |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word & (ONES << 7);
    while let Some(chunk) = bytes.get(at..).and_then(<[u8]>::first_chunk) {
        let word = u64::from_le_bytes(*chunk);
        let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
        let special = below(word, b' ') | equal(b'"') | equal(b'\\');
        if special != 0 {
            return at + special.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    while bytes.get(at).is_some_and(|byte| !matches!(byte, ..b' ' | b'"' | b'\\')) {
        at += 1;
    }
    at
}

#[inline]
fn number(bytes: &[u8], at: usize) -> Option<usize> {
    let digits = |from: usize| {
        let count = bytes.get(from..)?.iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then_some(from + count)
    };
    let start = at + usize::from(bytes[at] == b'-');
    let mut end = if bytes.get(start) == Some(&b'0') { start + 1 } else { digits(start)? };
    if bytes.get(end) == Some(&b'.') {
        end = digits(end + 1)?;
    }
    if let Some(b'e' | b'E') = bytes.get(end) {
        end = digits(end + 1 + usize::from(matches!(bytes.get(end + 1), Some(b'+' | b'-'))))?;
    }
    Some(end)
}
