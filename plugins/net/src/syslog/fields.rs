//! Taking a message apart as far as its host, by RFC 3164 or RFC 5424.

/// The parts of a message, as they were written.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fields<'a> {
    pub priority: &'a str,
    pub version: &'a str,
    pub stamp: &'a [u8],
    pub host: &'a str,
    pub message: &'a [u8],
}

const LONGEST_HOST: usize = 255;

/// The digits between the brackets that `text` begins with, and what follows those.
#[inline]
pub fn priority(text: &[u8]) -> Option<(&str, &[u8])> {
    let text = text.strip_prefix(b"<")?;
    let count = text.iter().take(3).take_while(|byte| byte.is_ascii_digit()).count();
    let rest = text[count..].strip_prefix(b">").filter(|_| count > 0)?;
    Some((str::from_utf8(&text[..count]).ok()?, rest))
}

impl<'a> Fields<'a> {
    #[inline]
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        let (priority, text) = priority(text)?;
        let (version, mut text) = match text {
            [b'0'..=b'9', b' ', rest @ ..] => (str::from_utf8(&text[..1]).ok()?, rest),
            _ => ("", text.strip_prefix(b" ").unwrap_or(text)),
        };
        let stamp = text.split_off(..stamp_length(text)?)?;
        let text = text.strip_prefix(b" ")?;
        let (host, message) = text.split_at(word_length(text, LONGEST_HOST)?);
        // Some senders leave the host out, and go on with a tag such as `app[12]:`.
        if host.last().is_none_or(|last| *last == b':') || host.contains(&b'[') {
            return None;
        }
        let host = str::from_utf8(host).ok()?;
        Some(Self { priority, version, stamp, host, message: &message[1..] })
    }
}

#[inline]
fn word_length(text: &[u8], most: usize) -> Option<usize> {
    text.iter().take(most + 1).position(|byte| *byte == b' ')
}

/// The length of what has the shape of `-`, `2026-03-01T08:30:00Z` or `Mar  1 08:30:00`.
#[inline]
fn stamp_length(text: &[u8]) -> Option<usize> {
    const LONGEST_REST: usize = 40;
    let known = match text {
        [b'-', b' ', ..] => 1,
        [b'0'..=b'9', _, _, _, b'-', _, _, b'-', _, _, b'T', ..] => 11,
        [b'A'..=b'Z', _, _, b' ', _, b'0'..=b'9', b' ', _, _, b':', _, _, b':', ..] => 13,
        [b'A'..=b'Z', _, _, b' ', b'0'..=b'9', b' ', _, _, b':', _, _, b':', ..] => 12,
        _ => return None,
    };
    Some(known + word_length(&text[known..], LONGEST_REST)?)
}
