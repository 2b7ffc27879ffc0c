use flumen_engine::config::{Check, Invalid, RegexText};
use flumen_engine::pattern::Pattern;
use flumen_engine::plugin::{Interceptor, Plugin};
use flumen_engine::{Batch, Refusals};
use schemars::JsonSchema;
use serde::Deserialize;

/// Removes the headers that any of its settings names.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Settings {
    /// One header's name.
    with_name: Option<String>,
    /// A list of names.
    #[serde(default)]
    from_list: String,
    /// The regex that parts the names in `fromList`.
    #[serde(default = "comma")]
    from_list_separator: RegexText,
    /// A regex that matches the whole of a name.
    matching: Option<RegexText>,
}

fn comma() -> RegexText {
    RegexText(r"\s*,\s*".to_owned())
}

flumen_engine::register!(Settings);

impl Plugin for Settings {
    type Kind = dyn Interceptor;
    const NAMES: &[&str] =
        &["remove_header", "org.apache.flume.interceptor.RemoveHeaderInterceptor$Builder"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Interceptor>, Invalid> {
        let matching = self.matching.map(|regex| Pattern::whole(&regex.0)).transpose();
        let matching = matching.map_err(|error| check.error("matching", error));
        let mut names = split(&self.from_list, &self.from_list_separator.0)
            .map_err(|error| check.error("fromListSeparator", error))?;
        names.extend(self.with_name);
        Ok(Box::new(RemoveHeader { names, matching: matching? }))
    }
}

fn split(list: &str, separator: &str) -> Result<Vec<String>, String> {
    let (mut names, mut start) = (Vec::new(), 0);
    let searched = Pattern::new(separator)?.searcher().for_each(list.as_bytes(), |found| {
        names.push(list[start..found.whole().start].to_owned());
        start = found.whole().end;
    });
    searched.map_err(|error| error.to_string())?;
    names.push(list[start..].to_owned());
    names.retain(|name| !name.is_empty());
    Ok(names)
}

struct RemoveHeader {
    names: Vec<String>,
    matching: Option<Pattern>,
}

impl Interceptor for RemoveHeader {
    fn intercept(&self, batch: &mut Batch) -> Refusals {
        batch.remove_headers(|name| {
            // A name on which the regex gives up goes too: this is how secrets are kept out.
            let matches = |regex: &Pattern| regex.is_match(name.as_bytes()).unwrap_or(true);
            self.names.iter().any(|listed| listed == name)
                || self.matching.as_ref().is_some_and(matches)
        });
        Refusals::none()
    }
}
