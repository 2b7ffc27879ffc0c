use flumen_engine::config::{Check, Invalid};
use flumen_engine::pattern::Pattern;
use flumen_engine::plugin::{Interceptor, Plugin};
use flumen_engine::time::{DatePattern, Zone};
use flumen_engine::{Batch, Refusals};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::failure::{OnFailure, Policy, TOO_MUCH_BACKTRACKING};

/// Copies the groups of a regex's first match in the body to headers.
///
/// An event with no match goes on unchanged. A group that took no part in the match sets nothing.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Settings {
    /// What to look for, anywhere in the body.
    regex: Pattern,
    /// A list of names, one for each group in order. Below each go `name`, the header to set, and
    /// `type`: `default` copies the text, and `millis` reads it as a time by `pattern` and
    /// `timeZone`. Without this list, each named group sets the header of its name.
    #[serde(rename = "serializers")]
    _serializers: Option<Vec<String>>,
    /// For an event whose time cannot be read: `keep`, `drop` or `dead_letter`.
    #[serde(default = "OnFailure::dead_letter")]
    on_failure: OnFailure,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Serializer {
    /// It names the header to set.
    name: String,
    #[serde(rename = "type", default)]
    kind: Kind,
    pattern: Option<DatePattern>,
    #[serde(default)]
    time_zone: Zone,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Kind {
    #[default]
    #[serde(alias = "org.apache.flume.interceptor.RegexExtractorInterceptorPassThroughSerializer")]
    Default,
    #[serde(alias = "org.apache.flume.interceptor.RegexExtractorInterceptorMillisSerializer")]
    Millis,
}

struct Extraction {
    group: usize,
    header: String,
    time: Option<(DatePattern, Zone)>,
}

flumen_engine::register!(Settings);

impl Plugin for Settings {
    type Kind = dyn Interceptor;
    const NAMES: &[&str] =
        &["regex_extractor", "org.apache.flume.interceptor.RegexExtractorInterceptor$Builder"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Interceptor>, Invalid> {
        let names = check.names("serializers")?;
        let groups = self.regex.group_count();
        if let Some(spare) = names.get(groups) {
            check.warn("serializers", format_args!("the regex has no group for `{spare}`"));
        }
        let listed = names.iter().zip(1..).map(|(name, group)| {
            extraction(group, &mut check.section(&format!("serializers.{name}")))
        });
        let mut extractions: Vec<_> = listed.collect();
        if names.is_empty() {
            extractions.extend(self.regex.named_groups().map(|(group, name)| {
                Ok(Extraction { group, header: name.to_owned(), time: None })
            }));
        }
        if extractions.is_empty() {
            let message = "list a serializer for each group, or name groups as `(?<header>...)`";
            return Err(check.error("serializers", message));
        }
        Ok(Box::new(RegexExtractor {
            extractions: extractions.into_iter().collect::<Result<_, _>>()?,
            regex: self.regex,
            policy: Policy::new(self.on_failure, check),
        }))
    }
}

fn extraction(group: usize, check: &mut Check<'_>) -> Result<Extraction, Invalid> {
    let Serializer { name, kind, pattern, time_zone } = check.settings()?;
    let time = match (kind, pattern) {
        (Kind::Millis, Some(pattern)) => Some((pattern, time_zone)),
        (Kind::Millis, None) => {
            return Err(check.error("pattern", "give a date pattern, such as `yyyy-MM-dd HH:mm`"));
        }
        (Kind::Default, Some(_)) => {
            check.warn("pattern", "it has no effect unless `type` is `millis`");
            None
        }
        (Kind::Default, None) => None,
    };
    Ok(Extraction { group, header: name, time })
}

struct RegexExtractor {
    regex: Pattern,
    extractions: Vec<Extraction>,
    policy: Policy,
}

impl Interceptor for RegexExtractor {
    fn intercept(&self, batch: &mut Batch) -> Refusals {
        let (mut searcher, now) = (self.regex.searcher(), batch.received());
        let times = self.extractions.iter().map(|extraction| extraction.time.as_ref());
        let mut parsers: Vec<_> =
            times.map(|time| time.map(|(pattern, zone)| (pattern.parser(*zone, now), 0))).collect();
        self.policy.edit(batch, |event| {
            let body = event.body();
            let Some(groups) = searcher.first(body).map_err(|_| TOO_MUCH_BACKTRACKING)? else {
                return Ok(());
            };
            let text = |extraction: &Extraction| Some(&body[groups.get(extraction.group)?]);
            // Times first, so that an event that fails is left as it was.
            for (extraction, parser) in self.extractions.iter().zip(&mut parsers) {
                if let (Some(text), Some((parser, time))) = (text(extraction), parser) {
                    *time = parser.parse(text).ok_or("a group does not fit its date pattern")?;
                }
            }
            for (extraction, parser) in self.extractions.iter().zip(&parsers) {
                let header = &extraction.header;
                match (text(extraction), parser) {
                    (Some(_), Some((_, time))) => {
                        event.set_header(header, itoa::Buffer::new().format(*time));
                    }
                    (Some(text), None) => event.set_header(header, &String::from_utf8_lossy(text)),
                    (None, _) => {}
                }
            }
            Ok(())
        })
    }
}
