//! `${env:X}`, `${sys:x}`, `${date:yyyy}`, `${X:-default}` and references to other keys.

use super::Config;
use crate::time::{Clock, DatePattern, Zone};

const DEEPEST: usize = 16;
const LONGEST: usize = 1 << 20;

pub struct Substitution<'a> {
    config: &'a Config,
    /// The keys of the config that were referred to.
    pub referred: Vec<String>,
    /// Whether a `${name}` with no prefix and no default is left as it is.
    pub keeps_plain_names: bool,
    steps: usize,
}

impl<'a> Substitution<'a> {
    pub fn new(config: &'a Config) -> Self {
        Self { config, referred: Vec::new(), keeps_plain_names: false, steps: 0 }
    }

    pub fn apply(&mut self, text: &str) -> Result<String, String> {
        self.expand(text, 0)
    }

    fn expand(&mut self, text: &str, depth: usize) -> Result<String, String> {
        let mut out = String::new();
        let mut rest = text;
        while let Some((literal, reference)) = rest.split_once("${") {
            self.steps += 1;
            if depth > DEEPEST || out.len() > LONGEST || self.steps > 10_000 {
                return Err(
                    "its `${...}` references go round in a circle or grow without end".to_owned()
                );
            }
            out.push_str(literal);
            if literal.ends_with('$') {
                out.push('{');
                rest = reference;
                continue;
            }
            let end = find_outside_braces(reference, "}")
                .ok_or("a `${` lacks its `}`; write `$${` for the text itself")?;
            out += &self.resolve(&reference[..end], depth + 1)?;
            rest = &reference[end + 1..];
        }
        Ok(out + rest)
    }

    fn resolve(&mut self, reference: &str, depth: usize) -> Result<String, String> {
        if self.keeps_plain_names && !reference.contains([':', '[']) {
            return Ok(format!("${{{reference}}}"));
        }
        let split = find_outside_braces(reference, ":-");
        let name = self.expand(&reference[..split.unwrap_or(reference.len())], depth)?;
        match (self.look_up(&name, depth)?, split) {
            (Some(value), _) => Ok(value),
            (None, Some(split)) => self.expand(&reference[split + 2..], depth),
            (None, None) => Err(format!(
                "`${{{name}}}` has no value; set it, give a default as `${{{name}:-default}}`, or write `$${{{name}}}` for the text itself"
            )),
        }
    }

    /// What comes from outside the config is taken as it is: a password may hold `${`.
    fn look_up(&mut self, name: &str, depth: usize) -> Result<Option<String>, String> {
        let config = self.config;
        let (prefix, rest) = name.split_once(':').unwrap_or(("", name));
        if let Some(variable) = self.filtered_variable(name) {
            return Ok(std::env::var(variable).ok());
        }
        Ok(match prefix.to_ascii_lowercase().as_str() {
            "env" => std::env::var(rest).ok(),
            "sys" => config.defines.get(rest).cloned().or_else(|| java_property(rest)),
            "date" => Some(DatePattern::new(rest)?.format(Zone::Local.at(Clock::default().now()))),
            _ => match config.entries.get(name) {
                Some(entry) => {
                    self.referred.push(name.to_owned());
                    Some(self.expand(&entry.word(), depth)?)
                }
                None => config.defines.get(name).cloned().or_else(|| std::env::var(name).ok()),
            },
        })
    }

    /// The `X` of `f['X']`, if `f` is a config filter that reads the environment.
    fn filtered_variable<'n>(&self, name: &'n str) -> Option<&'n str> {
        let (filter, variable) = name.strip_suffix(']')?.split_once('[')?;
        let type_key = format!(".configfilters.{filter}.type");
        let (_, entry) = self.config.entries.iter().find(|(key, _)| key.ends_with(&type_key))?;
        is_env_filter(&entry.word()).then(|| variable.trim_matches(['\'', '"']))
    }
}

pub fn is_env_filter(kind: &str) -> bool {
    kind.eq_ignore_ascii_case("env") || kind.ends_with(".EnvironmentVariableConfigFilter")
}

/// The properties that every JVM has and that configs use.
fn java_property(name: &str) -> Option<String> {
    let path = match name {
        "user.name" => return std::env::var("USER").ok(),
        "user.home" => std::env::home_dir()?,
        "user.dir" => std::env::current_dir().ok()?,
        "java.io.tmpdir" => std::env::temp_dir(),
        _ => return None,
    };
    path.into_os_string().into_string().ok()
}

fn find_outside_braces(text: &str, wanted: &str) -> Option<usize> {
    let mut open = 0;
    text.char_indices().map(|(index, _)| index).find(|&index| {
        let rest = &text[index..];
        let found = open == 0 && rest.starts_with(wanted);
        open += i32::from(rest.starts_with("${")) - i32::from(rest.starts_with('}'));
        found
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn apply(text: &str) -> Result<String, String> {
        let defines = [("bar", "BAR"), ("which", "CARGO_PKG_NAME"), ("odd", "a${b")]
            .map(|(name, value)| (name.to_owned(), value.to_owned()));
        Substitution::new(
            &Config::new(defines).with_text("f", "base = /${bar} # why\nloop = ${loop}${loop}"),
        )
        .apply(text)
    }

    #[test]
    fn references_are_resolved() {
        for (text, value) in [
            ("${ENV:CARGO_PKG_NAME}/${CARGO_PKG_NAME}", "flumen-engine/flumen-engine"),
            ("${env:${sys:which}}", "flumen-engine"),
            ("${NOPE:-${env:NOPE:-d}}${NOPE:-}", "d"),
            ("${base}/x", "/BAR/x"),
            ("$${env:X} $1 ${sys:odd}", "${env:X} $1 a${b"),
        ] {
            assert_eq!(apply(text).as_deref(), Ok(value));
        }
    }

    #[test]
    fn what_cannot_be_resolved_is_an_error() {
        assert!(apply("${env:NOPE}").unwrap_err().contains("`${env:NOPE}` has no value"));
        assert!(apply("${loop}").unwrap_err().contains("circle"));
        assert!(apply("${bar").unwrap_err().contains("lacks"));
    }
}
