//! Reading the times of the two standard formats.

use flumen_engine::time::DateParser;

use super::format::Format;

/// Flume takes a date with no year to be up to a month ahead, and a date parser up to a week.
const EXTRA_LEAD_MILLIS: i64 = 24 * 86_400_000;

pub struct Times<'a> {
    rfc_3164: DateParser<'a>,
    rfc_5424: DateParser<'a>,
    /// The last time as it was written, but for its fraction. Most messages repeat it.
    last_text: Vec<u8>,
    last_second: Option<i64>,
}

impl<'a> Times<'a> {
    pub fn new(format: &'a Format, now: i64) -> Self {
        Self {
            rfc_3164: format.rfc_3164.parser(format.zone, now + EXTRA_LEAD_MILLIS),
            rfc_5424: format.rfc_5424.parser(format.zone, now),
            last_text: Vec::new(),
            last_second: None,
        }
    }

    #[inline]
    pub fn parse(&mut self, stamp: &[u8]) -> Option<i64> {
        let is_3164 = stamp.first()?.is_ascii_alphabetic();
        let point = if is_3164 { "Jan  1 00:00:00".len() } else { "2000-01-01T00:00:00".len() };
        let (second, fraction, zone) = match stamp.split_at_checked(point) {
            Some((second, [b'.', rest @ ..])) => {
                let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
                (second, &rest[..digits], &rest[digits..])
            }
            _ => (stamp, &[][..], &[][..]),
        };
        if self.last_text.split_at_checked(second.len()) != Some((second, zone)) {
            self.last_text.clear();
            self.last_text.extend(second.iter().chain(zone));
            let parser = if is_3164 { &mut self.rfc_3164 } else { &mut self.rfc_5424 };
            self.last_second = parser.parse(&self.last_text);
        }
        let millis = [0, 1, 2].map(|place| fraction.get(place).copied().unwrap_or(b'0'));
        Some(self.last_second? + super::number(&millis) as i64)
    }
}
