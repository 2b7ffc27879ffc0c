mod condition;

use flumen_engine::config::{Check, Invalid, RegexText};
use flumen_engine::plugin::{Interceptor, Plugin};
use flumen_engine::{Batch, Refusals};
use schemars::JsonSchema;
use serde::Deserialize;

use condition::Condition;

/// Keeps, or drops, the events whose headers meet a condition.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Settings {
    /// Such as `level in (WARN, ERROR) or status >= 500 and not path =~ '^/health'`. It also takes
    /// `==`, `!=`, `<`, `<=`, `>` and `!~`, and a name alone asks whether the header is there.
    condition: RegexText,
    /// Whether the events that meet it are the ones to drop.
    #[serde(default)]
    exclude_events: bool,
}

flumen_engine::register!(Settings);

impl Plugin for Settings {
    type Kind = dyn Interceptor;
    const NAMES: &[&str] = &["header_filter"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Interceptor>, Invalid> {
        let condition =
            Condition::parse(&self.condition.0).map_err(|error| check.error("condition", error))?;
        Ok(Box::new(HeaderFilter { condition, exclude_events: self.exclude_events }))
    }
}

struct HeaderFilter {
    condition: Condition,
    exclude_events: bool,
}

impl Interceptor for HeaderFilter {
    fn intercept(&self, batch: &mut Batch) -> Refusals {
        if batch.has_uniform_headers()
            && !batch.is_empty()
            && let Ok(holds) = self.condition.holds(&|name| batch.event(0).header(name))
        {
            if holds == self.exclude_events {
                *batch = batch.slice(0..0);
            }
            return Refusals::none();
        }
        batch.edit(|event| {
            let found = self.condition.holds(&|name| event.header(name));
            crate::regex_filter::verdict(found, self.exclude_events)
        })
    }
}
