use flumen_engine::config::{Check, Invalid, Text};
use flumen_engine::pattern::Pattern;
use flumen_engine::plugin::{Interceptor, Plugin};
use flumen_engine::{Batch, Refusals, Verdict};
use memchr::memmem::Finder;
use schemars::JsonSchema;
use serde::Deserialize;

/// Sets a header by what the body contains, for a selector or a sink to go by.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Settings {
    /// The header to set.
    header_name: String,
    /// A list of names, of which the first that applies wins. Below each goes `contains`, a text to
    /// look for, or `regex`; and `value`, if the header is to get another value than the name.
    #[serde(rename = "rules")]
    _rules: Option<Vec<String>>,
    /// The value when no rule applies. Without it such an event goes on unchanged.
    default: Option<String>,
    /// Whether an event that has the header keeps its value.
    #[serde(default)]
    preserve_existing: bool,
}

#[derive(Deserialize, JsonSchema)]
struct RuleSettings {
    contains: Option<Text>,
    regex: Option<Pattern>,
    value: Option<String>,
}

enum Test {
    Contains(Box<Finder<'static>>),
    Regex(Pattern),
}

flumen_engine::register!(Settings);

impl Plugin for Settings {
    type Kind = dyn Interceptor;
    const NAMES: &[&str] = &["classify"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Interceptor>, Invalid> {
        let names = check.names("rules")?;
        if names.is_empty() {
            return Err(check.error("rules", "list at least one rule"));
        }
        let rules: Vec<_> = names
            .iter()
            .map(|name| rule(name, &mut check.section(&format!("rules.{name}"))))
            .collect();
        Ok(Box::new(Classify {
            settings: self,
            rules: rules.into_iter().collect::<Result<_, _>>()?,
        }))
    }
}

fn rule(name: &str, check: &mut Check<'_>) -> Result<(Test, String), Invalid> {
    let RuleSettings { contains, regex, value } = check.settings()?;
    let test = match (contains, regex) {
        (Some(text), None) => Test::Contains(Box::new(Finder::new(&text.0).into_owned())),
        (None, Some(regex)) => Test::Regex(regex),
        _ => return Err(check.error("", "a rule needs either `contains` or `regex`")),
    };
    Ok((test, value.unwrap_or_else(|| name.to_owned())))
}

struct Classify {
    settings: Settings,
    rules: Vec<(Test, String)>,
}

impl Classify {
    fn value_for(&self, body: &[u8]) -> flumen_engine::Result<Option<&str>> {
        for (test, value) in &self.rules {
            let applies = match test {
                Test::Contains(finder) => finder.find(body).is_some(),
                Test::Regex(regex) => regex.is_match(body)?,
            };
            if applies {
                return Ok(Some(value));
            }
        }
        Ok(self.settings.default.as_deref())
    }
}

impl Interceptor for Classify {
    fn intercept(&self, batch: &mut Batch) -> Refusals {
        let Settings { header_name, preserve_existing, .. } = &self.settings;
        batch.edit(|event| {
            if !(*preserve_existing && event.header(header_name).is_some()) {
                match self.value_for(event.body()) {
                    Ok(Some(value)) => event.set_header(header_name, value),
                    Ok(None) => {}
                    Err(error) => return Verdict::Refuse(error.to_string()),
                }
            }
            Verdict::Keep
        })
    }
}
