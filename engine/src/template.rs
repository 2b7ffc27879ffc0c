//! Flume's `%Y` and `%{header}` escapes, for paths and other names.

use std::fmt::Write;
use std::net::{IpAddr, Ipv4Addr, ToSocketAddrs};
use std::sync::LazyLock;

use chrono::{DateTime, FixedOffset, Timelike};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::Event;
use crate::time::Zone;

/// What a folder is called when its header is missing or empty.
const UNKNOWN: &str = "unknown";
/// The longest folder name that headers may make. File systems allow 255 bytes.
const LONGEST_NAME: usize = 200;

/// The name of the machine.
pub static HOST_NAME: LazyLock<String> =
    LazyLock::new(|| rustix::system::uname().nodename().to_string_lossy().into_owned());

/// The address that the machine's name stands for. The first use may ask a name server.
pub static HOST_ADDRESS: LazyLock<IpAddr> = LazyLock::new(|| {
    let addresses = (HOST_NAME.as_str(), 0).to_socket_addrs().into_iter().flatten();
    addresses
        .map(|address| address.ip())
        .min_by_key(IpAddr::is_ipv6)
        .unwrap_or(Ipv4Addr::LOCALHOST.into())
});

/// Text with escapes that are filled in from an event.
///
/// The time is the event's [`time`](Event::time), so a missing `timestamp` header is no error.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Template {
    parts: Vec<Part>,
    zone: Zone,
    rounding: Option<(u32, RoundUnit)>,
    by_time_received: bool,
    without_colons: bool,
}

/// The field of the time that is rounded down.
#[derive(Clone, Copy, Debug, Default, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RoundUnit {
    /// The second of the minute.
    #[default]
    Second,
    /// The minute of the hour.
    Minute,
    /// The hour of the day.
    Hour,
}

#[derive(Clone, Debug)]
enum Part {
    Text(String),
    Header(String),
    /// A format of chrono's.
    Time(&'static str),
    Millis,
    Host(fn() -> String),
}

fn time_format(letter: char) -> Option<&'static str> {
    #[rustfmt::skip]
    const FORMATS: [(char, &str); 22] = [
        ('Y', "%Y"), ('y', "%y"), ('m', "%m"), ('n', "%-m"), ('d', "%d"), ('e', "%-d"), ('H', "%H"), ('k', "%-H"),
        ('I', "%I"), ('l', "%-I"), ('M', "%M"), ('S', "%S"), ('a', "%a"), ('A', "%A"), ('b', "%b"), ('B', "%B"),
        ('p', "%p"), ('j', "%j"), ('D', "%D"), ('z', "%z"), ('s', "%s"), ('c', "%a %b %-d %T %Y"),
    ];
    FORMATS.iter().find(|(known, _)| *known == letter).map(|(_, format)| *format)
}

impl Template {
    /// Reads a template. The error names an escape that has no meaning.
    pub fn new(text: &str) -> Result<Self, String> {
        let mut parts = Vec::new();
        let mut rest = text;
        while let Some((literal, escape)) = rest.split_once('%') {
            let enclosed = |end| {
                escape[1..].split_once(end).ok_or(format!("`%{escape}` lacks its closing `{end}`"))
            };
            let part;
            (part, rest) = match escape.chars().next() {
                Some('{') => match enclosed('}')? {
                    (name, rest) if !name.is_empty() && !name.contains(' ') => {
                        (Part::Header(name.to_owned()), rest)
                    }
                    (name, _) => return Err(format!("`%{{{name}}}` does not name a header")),
                },
                Some('[') => match enclosed(']')? {
                    ("localhost" | "FQDN", rest) => (Part::Host(|| HOST_NAME.clone()), rest),
                    ("IP", rest) => (Part::Host(|| HOST_ADDRESS.to_string()), rest),
                    (name, _) => {
                        return Err(format!(
                            "`%[{name}]` is none of %[localhost], %[IP] and %[FQDN]"
                        ));
                    }
                },
                Some('%') => (Part::Text("%".to_owned()), &escape[1..]),
                Some('t') => (Part::Millis, &escape[1..]),
                Some(letter) if letter.is_ascii_alphanumeric() || letter == '_' => {
                    let format = time_format(letter).ok_or(format!(
                        "`%{letter}` is not an escape; write `%%` for a percent sign"
                    ))?;
                    (Part::Time(format), &escape[1..])
                }
                _ => (Part::Text("%".to_owned()), escape),
            };
            parts.extend([Part::Text(literal.to_owned()), part]);
        }
        parts.push(Part::Text(rest.to_owned()));
        parts.retain(|part| !matches!(part, Part::Text(text) if text.is_empty()));
        Ok(Self { parts, ..Self::default() })
    }

    /// The same template, with its times in `zone`.
    pub fn in_zone(self, zone: Zone) -> Self {
        Self { zone, ..self }
    }

    /// The same template, with `unit` of its times lowered to a multiple of `step`.
    pub fn rounded(self, step: u32, unit: RoundUnit) -> Self {
        Self { rounding: Some((step.max(1), unit)), ..self }
    }

    /// The same template, with times from [`Event::received`] whatever the `timestamp` header says.
    pub fn by_time_received(self) -> Self {
        Self { by_time_received: true, ..self }
    }

    /// The same template, in whose paths a header's colons are percent-encoded too.
    pub fn without_colons(self) -> Self {
        Self { without_colons: true, ..self }
    }

    /// The deepest folder that holds all of its paths, with no slash at the end.
    pub fn fixed_folder(&self) -> String {
        let texts = self.parts.iter().map_while(|part| match part {
            Part::Text(text) => Some(text.as_str()),
            _ => None,
        });
        let mut start: String = texts.collect();
        start.truncate(start.rfind('/').unwrap_or(0));
        start
    }

    /// Whether events can give different results.
    pub fn varies(&self) -> bool {
        self.parts.iter().any(|part| matches!(part, Part::Header(_) | Part::Time(_) | Part::Millis))
    }

    /// Whether two events are sure to give the same result. This is much cheaper than rendering.
    pub fn is_same_for(&self, one: Event<'_>, other: Event<'_>) -> bool {
        let mut same_second = None;
        self.parts.iter().all(|part| match part {
            Part::Header(name) => one.header(name) == other.header(name),
            Part::Time(_) => {
                *same_second.get_or_insert_with(|| self.time(one) / 1000 == self.time(other) / 1000)
            }
            Part::Millis => self.time(one) == self.time(other),
            Part::Text(_) | Part::Host(_) => true,
        })
    }

    /// Appends the text for `event`, with headers as they are and missing ones empty.
    pub fn render(&self, event: Event<'_>, out: &mut String) {
        let mut time = None;
        for part in &self.parts {
            self.render_part(part, event, &mut time, out);
        }
    }

    /// Appends a path for `event` that no header can lead out of its place.
    ///
    /// In a header, slashes, control characters and a leading dot are percent-encoded. A name that
    /// headers leave empty becomes `unknown`, and a very long one is cut and given a digest.
    pub fn render_path(&self, event: Event<'_>, out: &mut String) {
        let mut time = None;
        // Where the present name starts, if it holds a header.
        let mut name_start = None;
        for part in &self.parts {
            match part {
                Part::Header(name) => {
                    let start =
                        *name_start.get_or_insert(out.rfind('/').map_or(0, |slash| slash + 1));
                    for letter in event.header(name).unwrap_or_default().chars() {
                        let leading_dot =
                            letter == '.' && out[start..].bytes().all(|byte| byte == b'.');
                        let separates =
                            matches!(letter, '/' | '\\') || (letter == ':' && self.without_colons);
                        if separates || letter.is_control() || leading_dot {
                            _ = write!(out, "%{:02X}", u32::from(letter));
                        } else {
                            out.push(letter);
                        }
                    }
                }
                Part::Text(text) if name_start.is_some() && text.contains('/') => {
                    let (end, rest) = text.split_at(text.find('/').unwrap_or_default());
                    out.push_str(end);
                    mend_name(out, name_start.take());
                    out.push_str(rest);
                }
                part => self.render_part(part, event, &mut time, out),
            }
        }
        mend_name(out, name_start);
    }

    fn render_part(
        &self,
        part: &Part,
        event: Event<'_>,
        time: &mut Option<DateTime<FixedOffset>>,
        out: &mut String,
    ) {
        _ = match part {
            Part::Text(text) => out.write_str(text),
            Part::Header(name) => out.write_str(event.header(name).unwrap_or_default()),
            Part::Time(format) => time
                .get_or_insert_with(|| self.local_time(self.time(event)))
                .format(format)
                .write_to(out),
            Part::Millis => write!(out, "{}", self.time(event)),
            Part::Host(host) => out.write_str(&host()),
        };
    }

    fn time(&self, event: Event<'_>) -> i64 {
        if self.by_time_received { event.received() } else { event.time() }
    }

    fn local_time(&self, millis: i64) -> DateTime<FixedOffset> {
        let time = self.zone.at(millis);
        let Some((step, unit)) = self.rounding else { return time };
        let (hour, minute, second) = (time.hour(), time.minute(), time.second());
        let excess = match unit {
            RoundUnit::Second => second % step,
            RoundUnit::Minute => minute % step * 60 + second,
            RoundUnit::Hour => hour % step * 3600 + minute * 60 + second,
        };
        let lowered = time - chrono::TimeDelta::seconds(excess.into());
        if self.zone.at(lowered.timestamp_millis()).offset() == time.offset() {
            return lowered;
        }
        self.zone.at(self.zone.millis_of(lowered.naive_local()))
    }
}

fn mend_name(path: &mut String, start: Option<usize>) {
    let Some(start) = start else { return };
    if path[start..].bytes().all(|byte| byte == b'.') {
        path.push_str(UNKNOWN);
    } else if path.len() - start > LONGEST_NAME {
        let digest = xxhash_rust::xxh3::xxh3_64(&path.as_bytes()[start..]);
        path.truncate(path.floor_char_boundary(start + LONGEST_NAME - 17));
        _ = write!(path, "~{digest:016x}");
    }
}

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::new(&text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Batch;

    fn path(template: &str, value: Option<&str>) -> String {
        let mut batch = Batch::from_bodies([""]);
        value.into_iter().for_each(|value| batch.set_header("h", value));
        let mut out = String::new();
        Template::new(template).unwrap().render_path(batch.event(0), &mut out);
        out
    }

    #[test]
    fn a_header_cannot_lead_a_path_out_of_its_place() {
        assert_eq!(path("out/%{h}/x", Some("web1.example")), "out/web1.example/x");
        assert_eq!(path("out/%{h}", Some("../../x")), "out/%2E.%2F..%2Fx");
        assert_eq!(path("%{h}/x", Some("/etc")), "%2Fetc/x");
        assert_eq!(path("%{h}/x", None), "unknown/x");
        assert_eq!(path("out/.%{h}./x", Some("")), "out/..unknown/x");
        assert_eq!(path("out/%{h}%{h}", Some(".")), "out/%2E.");
        assert_eq!(path("out/%{h}", Some("a\nb\0")), "out/a%0Ab%00");
        let [one, other] =
            ["a", "b"].map(|end| path("out/%{h}/x", Some(&("é".repeat(2500) + end))));
        assert!(one != other && one.len() <= "out//x".len() + LONGEST_NAME);
    }

    #[test]
    fn escapes_match_what_flume_recorded() {
        let Some(cases) = crate::testkit::shared_file("flume/golden/escapes.jsonl") else { return };
        let mut compared = 0;
        for case in
            cases.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap())
        {
            // Where Flume guesses GMT or leaves an unknown escape out, the config is refused.
            let zone = Zone::try_from(case["timeZone"].as_str().unwrap().to_owned());
            let (Ok(zone), Ok(template)) =
                (zone, Template::new(case["template"].as_str().unwrap()))
            else {
                continue;
            };
            let Some(expected) =
                case["output"].as_str().filter(|_| !case["template"].to_string().contains("%["))
            else {
                continue;
            };
            let mut template = template.in_zone(zone);
            if let Some(step) = case["roundValue"].as_u64() {
                template = template.rounded(
                    step as u32,
                    serde_json::from_value(case["roundUnit"].clone()).unwrap(),
                );
            }
            let mut batch = Batch::from_bodies([""]);
            case["headers"]
                .as_object()
                .unwrap()
                .iter()
                .for_each(|(name, value)| batch.set_header(name, value.as_str().unwrap()));
            let mut out = String::new();
            template.render(batch.event(0), &mut out);
            // In a repeated hour Flume rounds up into standard time, and it takes any number for a time.
            let first_of_repeated_hour = (1_699_160_400_000..1_699_164_000_000)
                .contains(&batch.event(0).time())
                && template.rounding.is_some();
            if !first_of_repeated_hour
                && (batch.event(0).time() > 0 || case["headers"].get("timestamp").is_none())
            {
                assert_eq!(out, expected, "{case}");
                compared += 1;
            }
        }
        assert!(compared > 40, "only {compared} cases were compared");
    }
}
