use flumen_engine::config::{Check, Invalid, TemplateText};
use flumen_engine::lines::Charset;
use flumen_engine::pattern::{Pattern, Searcher};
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
        let pieces = pieces(&self.replace_string.0, &self.search_pattern)
            .map_err(|error| check.error("replaceString", error))?;
        // This is how secrets are masked, so an event on which it fails must not go on.
        let policy = Policy::new(OnFailure::DeadLetter, check);
        Ok(Box::new(SearchReplace {
            regex: self.search_pattern,
            pieces,
            charset: self.charset,
            policy,
        }))
    }
}

enum Piece {
    Text(String),
    Group(usize),
}

/// Reads a replacement as Java's `Matcher` does.
fn pieces(replacement: &str, regex: &Pattern) -> Result<Vec<Piece>, String> {
    let (mut pieces, mut letters) = (Vec::new(), replacement.chars());
    while let Some(letter) = letters.next() {
        let literal = match letter {
            '$' => {
                let (group, rest) = reference(letters.as_str(), regex)?;
                pieces.push(Piece::Group(group));
                letters = rest.chars();
                continue;
            }
            '\\' => letters.next().ok_or("it ends in a lone backslash")?,
            other => other,
        };
        match pieces.last_mut() {
            Some(Piece::Text(text)) => text.push(literal),
            _ => pieces.push(Piece::Text(literal.into())),
        }
    }
    Ok(pieces)
}

/// The group that `text`, which follows a `$`, begins by naming, and the rest of it.
fn reference<'a>(text: &'a str, regex: &Pattern) -> Result<(usize, &'a str), String> {
    if let Some((name, rest)) = text.strip_prefix('{').and_then(|text| text.split_once('}')) {
        let group = regex.named_groups().find(|(_, known)| *known == name).ok_or(format!(
            "the regex has no group called `{name}`; for a variable, write `${{env:{name}}}`"
        ))?;
        return Ok((group.0, rest));
    }
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    if digits == 0 {
        return Err(
            r"a `$` names no group; for the sign itself write `\$`, or in properties `\\$`".into(),
        );
    }
    // Digits count for as long as they make the number of a group.
    let group = |end: usize| {
        let group = text[..end].parse().ok().filter(|group| *group <= regex.group_count())?;
        Some((group, &text[end..]))
    };
    (1..=digits).rev().find_map(group).ok_or(format!("the regex has no group {}", &text[..1]))
}

struct SearchReplace {
    regex: Pattern,
    pieces: Vec<Piece>,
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
        let mut copied = None;
        out.clear();
        let searched = searcher.for_each(text, |groups| {
            if out.len() > longest {
                return;
            }
            out.extend_from_slice(&text[copied.unwrap_or(0)..groups.whole().start]);
            copied = Some(groups.whole().end);
            for piece in &self.pieces {
                out.extend_from_slice(match piece {
                    Piece::Text(literal) => literal.as_bytes(),
                    Piece::Group(group) => &text[groups.get(*group).unwrap_or_default()],
                });
            }
        });
        searched.map_err(|_| TOO_MUCH_BACKTRACKING)?;
        if out.len() > longest {
            return Err("the replacements would make the body over 64 times as long");
        }
        Ok(copied.inspect(|copied| out.extend_from_slice(&text[*copied..])).is_some())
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
