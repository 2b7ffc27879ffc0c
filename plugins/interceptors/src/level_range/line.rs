//! Finding the level in a line of text. A wrong find loses the event, so doubt means none.

use super::level::Level;

/// Layouts put the level within this many bytes.
const REACH: usize = 200;

/// The first name of a level that stands as one, before the line turns into prose.
#[inline]
pub fn level(body: &[u8]) -> Option<Level> {
    let (mut start, mut plain_words) = (0, 0);
    while start < body.len().min(REACH) && body[start] != b'\n' && plain_words < 2 {
        let (before, rest) = body.split_at(start);
        let length = rest.iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
        let (word, after) = rest.split_at(length);
        start += length.max(1);
        if !word.first().is_some_and(u8::is_ascii_alphabetic) {
            // A time of day parts a month's name from a host's.
            if length > 0 && after.starts_with(b":") {
                plain_words = 0;
            }
            continue;
        }
        if let Some(level) = Level::named(word).filter(|_| stands_as_level(before, word, after)) {
            return Some(level);
        }
        let is_plain = matches!((before.last(), after.first()), (None | Some(b' '), Some(b' ')))
            && word[1..].iter().all(u8::is_ascii_lowercase);
        plain_words = if is_plain { plain_words + 1 } else { 0 };
    }
    None
}

fn stands_as_level(before: &[u8], word: &[u8], after: &[u8]) -> bool {
    let is_capitals = word.iter().all(u8::is_ascii_uppercase);
    let key = before.strip_suffix(b"\"").unwrap_or(before).strip_suffix(b"=");
    match (before.trim_ascii_end().last(), after.trim_ascii_start().first()) {
        _ if key.is_some() => key.is_some_and(|key| {
            let name = key.rsplit(u8::is_ascii_whitespace).next().unwrap_or_default();
            [&b"level"[..], b"lvl", b"severity"]
                .iter()
                .any(|known| known.eq_ignore_ascii_case(name))
        }),
        (Some(b'[' | b':'), Some(b']')) | (Some(b'<'), Some(b'>')) | (None, Some(b':')) => true,
        _ if !is_capitals => false,
        _ => match (before.last(), after.first()) {
            // Monolog's `production.ERROR:`.
            (Some(b'.'), next) => next == Some(&b':'),
            (None | Some(b' ' | b'\t' | b'|' | b'[' | b']' | b'(' | b',' | b':' | b'>'), next) => {
                next.is_none_or(|next| b" \t\r\n|[]),:".contains(next))
            }
            _ => false,
        },
    }
}
