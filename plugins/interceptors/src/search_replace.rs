use flumen_engine::config::{Check, Invalid, TemplateText};
use flumen_engine::lines::Charset;
use flumen_engine::pattern::{Pattern, Replacement, Searcher};
use flumen_engine::plugin::{Interceptor, Plugin};
use flumen_engine::{Batch, Refusals};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::failure::{Cause, OnFailure, Policy, TOO_MUCH_BACKTRACKING};

/// A body may grow this much, or to [`ALWAYS_ALLOWED`] bytes, so that a batch stays bounded.
const MOST_GROWTH: usize = 64;
const ALWAYS_ALLOWED: usize = 4096;

/// Replaces every match of a regex in the body. All other bytes stay as they are.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Settings {
    /// What to replace.
    search_pattern: Pattern,
    /// What to put in its place. `$1` and `${name}` are groups, and `\` quotes the next character.
    #[serde(default)]
    replace_string: TemplateText,
    /// The charset of the bodies.
    #[serde(default)]
    charset: Charset,
}

flumen_engine::register!(Settings);

impl Plugin for Settings {
    type Kind = dyn Interceptor;
    const NAMES: &[&str] =
        &["search_replace", "org.apache.flume.interceptor.SearchAndReplaceInterceptor$Builder"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Interceptor>, Invalid> {
        let replacement = Replacement::new(&self.replace_string.0, &self.search_pattern)
            .map_err(|error| check.error("replaceString", error))?;
        // This is how secrets are masked, so an event on which it fails must not go on.
        let policy = Policy::new(OnFailure::DeadLetter, check);
        Ok(Box::new(SearchReplace {
            regex: self.search_pattern,
            replacement,
            charset: self.charset,
            policy,
        }))
    }
}

struct SearchReplace {
    regex: Pattern,
    replacement: Replacement,
    charset: Charset,
    policy: Policy,
}

impl SearchReplace {
    /// Puts `text` with its replacements in `out`, if it has a match.
    fn replace(
        &self,
        searcher: &mut Searcher<'_>,
        text: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<bool, Cause> {
        let longest = (text.len() * MOST_GROWTH).max(ALWAYS_ALLOWED);
        let replaced = self.replacement.replace_all(searcher, text, longest, out);
        let is_found = replaced.map_err(|_| TOO_MUCH_BACKTRACKING)?;
        if out.len() > longest {
            return Err("the replacements would make the body over 64 times as long");
        }
        Ok(is_found)
    }
}

impl Interceptor for SearchReplace {
    fn intercept(&self, batch: &mut Batch) -> Refusals {
        let (mut searcher, mut replaced) = (self.regex.searcher(), Vec::new());
        self.policy.edit(batch, |event| {
            let text = self.charset.decode(event.body());
            if self.replace(&mut searcher, &text, &mut replaced)? {
                let encoded = self.charset.encode(&replaced);
                let encoded =
                    encoded.ok_or("the body or its replacement does not fit the charset")?;
                event.set_body(|out| out.extend_from_slice(&encoded));
            }
            Ok(())
        })
    }
}
