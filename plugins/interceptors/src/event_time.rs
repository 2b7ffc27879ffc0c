use flumen_engine::config::{Check, Invalid};
use flumen_engine::pattern::Pattern;
use flumen_engine::plugin::{Interceptor, Plugin};
use flumen_engine::time::{DateParser, DatePattern, Zone, since_1970};
use flumen_engine::{Batch, Refusals};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::failure::{OnFailure, Policy, TOO_MUCH_BACKTRACKING};
use crate::json::fields;
use crate::stamps::timestamp_header;

/// Sets `timestamp` to the time that the event itself states.
///
/// With none of `field`, `regex` and `fromHeader`, that is the first time in the body.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Settings {
    /// The path of the JSON field that holds the time.
    field: Option<String>,
    /// A regex whose first group, or else whose whole match, is the time.
    regex: Option<Pattern>,
    /// The header that holds the time.
    from_header: Option<String>,
    /// The time's form, in Java's date letters. Without it, ISO 8601 and the form of access logs
    /// are read, and in a field, group or header also seconds or their fractions since 1970.
    pattern: Option<DatePattern>,
    /// The zone of a time that names none.
    #[serde(default)]
    time_zone: Zone,
    /// The header to set.
    #[serde(default = "timestamp_header")]
    header_name: String,
    /// Whether an event that has the header keeps its value.
    #[serde(default)]
    preserve_existing: bool,
    /// For an event with no time that can be read: `keep`, `drop` or `dead_letter`.
    #[serde(default = "OnFailure::keep")]
    on_failure: OnFailure,
}

flumen_engine::register!(Settings);

impl Plugin for Settings {
    type Kind = dyn Interceptor;
    const NAMES: &[&str] = &["event_time"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Interceptor>, Invalid> {
        if ["field", "regex", "fromHeader"].iter().filter(|key| check.has(key)).count() > 1 {
            return Err(check.error("", "set only one of `field`, `regex` and `fromHeader`"));
        }
        let patterns = match &self.pattern {
            Some(pattern) => vec![pattern.clone()],
            None => vec![DatePattern::iso_8601(), crate::access_log::local_time()],
        };
        Ok(Box::new(EventTime {
            policy: Policy::new(self.on_failure, check),
            patterns,
            settings: self,
        }))
    }
}

struct EventTime {
    settings: Settings,
    patterns: Vec<DatePattern>,
    policy: Policy,
}

impl Interceptor for EventTime {
    fn intercept(&self, batch: &mut Batch) -> Refusals {
        let Settings { field, regex, from_header, pattern, time_zone, header_name, .. } =
            &self.settings;
        let parsers =
            self.patterns.iter().map(|pattern| pattern.parser(*time_zone, batch.received()));
        let mut reader = Reader { parsers: parsers.collect(), has_pattern: pattern.is_some() };
        let mut searcher = regex.as_ref().map(Pattern::searcher);
        self.policy.edit(batch, |event| {
            if self.settings.preserve_existing && event.header(header_name).is_some() {
                return Ok(());
            }
            let body = event.body();
            let time = if let Some(path) = field {
                reader.read(fields::field(body, path)?.as_bytes())
            } else if let Some(searcher) = &mut searcher {
                let groups = searcher.first(body).map_err(|_| TOO_MUCH_BACKTRACKING)?;
                let groups = groups.ok_or("the regex does not match")?;
                reader.read(&body[groups.get(1).unwrap_or(groups.whole())])
            } else if let Some(name) = from_header {
                reader.read(event.header(name).ok_or("the time's header is absent")?.as_bytes())
            } else {
                reader.search(body)
            };
            let time = time.ok_or("no time in the expected form was found")?;
            event.set_header(header_name, itoa::Buffer::new().format(time));
            Ok(())
        })
    }
}

struct Reader<'a> {
    parsers: Vec<DateParser<'a>>,
    has_pattern: bool,
}

impl Reader<'_> {
    /// The time that is all of `text`.
    fn read(&mut self, text: &[u8]) -> Option<i64> {
        let number = if self.has_pattern { None } else { since_1970(text) };
        number.or_else(|| self.parsers.iter_mut().find_map(|parser| parser.parse(text)))
    }

    /// The first time in `text` that is not part of a longer word or number.
    fn search(&mut self, text: &[u8]) -> Option<i64> {
        // Unless it was asked for, a date alone is as likely to be part of a path.
        let shortest = if self.has_pattern { 1 } else { "yyyy-MM-dd HH:mm".len() };
        let continues = |before: u8, byte: u8| {
            before == b' ' && byte == b' '
                || before.is_ascii_digit() && byte.is_ascii_digit()
                || before.is_ascii_alphabetic() && byte.is_ascii_alphabetic()
        };
        let starts = (0..text.len()).filter(|&at| at == 0 || !continues(text[at - 1], text[at]));
        starts.map(|start| &text[start..]).find_map(|text| {
            let parsers = self.parsers.iter_mut().filter(|parser| parser.may_start_with(text[0]));
            parsers.filter_map(|parser| parser.parse_start(text)).find_map(|(time, rest)| {
                let read = &text[..text.len() - rest.len()];
                let is_cut = [read.last(), rest.first()]
                    .iter()
                    .all(|byte| byte.is_some_and(u8::is_ascii_digit));
                (read.len() >= shortest && !is_cut).then_some(time)
            })
        })
    }
}
