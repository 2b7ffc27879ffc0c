use flumen_engine::config::{Check, Invalid};
use flumen_engine::pattern::Pattern;
use flumen_engine::plugin::{Interceptor, Plugin};
use flumen_engine::{Batch, Refusals, Verdict};
use schemars::JsonSchema;
use serde::Deserialize;

/// Keeps, or drops, the events in whose body a regex is found.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct RegexFilter {
    /// What to look for, anywhere in the body. Without it every event matches.
    regex: Option<Pattern>,
    /// Whether the events that match are the ones to drop.
    #[serde(default)]
    exclude_events: bool,
}

flumen_engine::register!(RegexFilter);

impl Plugin for RegexFilter {
    type Kind = dyn Interceptor;
    const NAMES: &[&str] =
        &["regex_filter", "org.apache.flume.interceptor.RegexFilteringInterceptor$Builder"];

    fn build(self, _: &mut Check<'_>) -> Result<Box<dyn Interceptor>, Invalid> {
        Ok(Box::new(self))
    }
}

impl Interceptor for RegexFilter {
    fn intercept(&self, batch: &mut Batch) -> Refusals {
        batch.edit(|event| {
            let found = self.regex.as_ref().map_or(Ok(true), |regex| regex.is_match(event.body()));
            verdict(found, self.exclude_events)
        })
    }
}

/// What a filter does with an event, given what its test `found`.
#[inline]
pub fn verdict(found: flumen_engine::Result<bool>, exclude_events: bool) -> Verdict {
    match found {
        Ok(found) if found == exclude_events => Verdict::Drop,
        Ok(_) => Verdict::Keep,
        Err(error) => Verdict::Refuse(error.to_string()),
    }
}
