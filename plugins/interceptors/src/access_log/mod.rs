mod format;
mod line;

use flumen_engine::config::{Check, Invalid, TemplateText};
use flumen_engine::plugin::{Interceptor, Plugin};
use flumen_engine::time::{DatePattern, Zone};
use flumen_engine::{Batch, Refusals};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::failure::{OnFailure, Policy};
use format::Format;
use line::LineParser;

/// The common format, what the combined one adds to it, and what nginx's packages add to that.
const USUAL: [&str; 3] = [
    r#"$remote_addr $remote_ident $remote_user [$time_local] "$request" $status $body_bytes_sent"#,
    r#" "$http_referer" "$http_user_agent""#,
    r#" "$http_x_forwarded_for""#,
];

/// Turns a line of an nginx or Apache access log into JSON, and sets `timestamp` to its time.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Settings {
    /// nginx's `log_format` or Apache's `LogFormat`. Without it, the common and combined formats
    /// are read.
    format: Option<TemplateText>,
    /// For a line that does not fit: `keep`, `drop` or `dead_letter`.
    #[serde(default = "OnFailure::dead_letter")]
    on_failure: OnFailure,
}

flumen_engine::register!(Settings);

impl Plugin for Settings {
    type Kind = dyn Interceptor;
    const NAMES: &[&str] = &["access_log"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Interceptor>, Invalid> {
        let formats = match self.format.as_ref().map(|format| format.0.as_str()) {
            None | Some("common" | "combined") => USUAL.into_iter().map(Format::new).collect(),
            Some(own) => Format::new(own).map(|format| vec![format]),
        };
        Ok(Box::new(AccessLog {
            formats: formats.map_err(|error| check.error("format", error))?,
            patterns: [local_time(), DatePattern::iso_8601()],
            policy: Policy::new(self.on_failure, check),
        }))
    }
}

/// The form of times in the common log format.
pub fn local_time() -> DatePattern {
    DatePattern::new("dd/MMM/yyyy:HH:mm:ss Z").expect("a valid pattern")
}

struct AccessLog {
    formats: Vec<Format>,
    patterns: [DatePattern; 2],
    policy: Policy,
}

impl Interceptor for AccessLog {
    fn intercept(&self, batch: &mut Batch) -> Refusals {
        let times =
            self.patterns.each_ref().map(|pattern| pattern.parser(Zone::Local, batch.received()));
        let mut parser = LineParser::new(&self.formats, times);
        self.policy.edit(batch, |event| {
            let (json, time) = parser
                .parse(event.body())
                .ok_or("the line does not fit the access log's format")?;
            event.set_body(|out| out.extend_from_slice(json));
            if let Some(time) = time {
                event.set_header("timestamp", itoa::Buffer::new().format(time));
            }
            Ok(())
        })
    }
}
