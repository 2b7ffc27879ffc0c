//! Problems in a config, and how they are shown.

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::sync::LazyLock;

use regex::Regex;

use super::Config;
use super::tree::Place;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Problem {
    pub place: Option<Place>,
    pub is_warning: bool,
    pub message: String,
}

impl Problem {
    pub fn error(place: Option<Place>, message: String) -> Self {
        Self { place, is_warning: false, message }
    }

    pub fn warning(place: Option<Place>, message: String) -> Self {
        Self { place, is_warning: true, message }
    }
}

/// Every problem of a config, in the order of its lines. Secrets are masked.
#[derive(Debug, Default)]
pub struct Report {
    text: String,
    /// The number of problems that stop the agent from starting.
    pub errors: usize,
    /// The number of the others.
    pub warnings: usize,
}

impl Report {
    pub(super) fn new(config: &Config, mut problems: Vec<Problem>) -> Self {
        problems.sort();
        problems.dedup();
        let lines: Vec<Vec<&str>> =
            config.files.iter().map(|file| file.text.lines().collect()).collect();
        let mut report = Self::default();
        for Problem { place, is_warning, message } in problems {
            *(if is_warning { &mut report.warnings } else { &mut report.errors }) += 1;
            let severity = if is_warning { "warning" } else { "error" };
            let name =
                config.files.get(place.unwrap_or_default().file).map_or("", |file| &file.name);
            let message = without_url_passwords(&message);
            _ = match place {
                Some(Place { file, line }) => {
                    let quoted = mask(lines[file].get(line - 1).unwrap_or(&"").trim());
                    writeln!(
                        report.text,
                        "{name}:{line}: {severity}: {message}\n{line:>6} | {quoted}"
                    )
                }
                None => writeln!(report.text, "{name}: {severity}: {message}"),
            };
        }
        report
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.text)
    }
}

pub(super) const MASK: &str = "********";

static URL_PASSWORD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(://[^/:@ ]*:)[^ ]*@").expect("a valid regex"));
static SECRET_KEY: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i-u)pa?s+wo?r?d|passphrase|secret|token|jaas|credential|authorization|bearer|cookie|api[-_.]?key|access[-_.]?key|[._]keys\b|keystore\.key\b").expect("a valid regex")
});

/// Whether the value of `key` must not be shown.
pub(super) fn is_secret(key: &str) -> bool {
    SECRET_KEY.is_match(key)
}

/// `text` with a mask for the password of each URL in it.
pub(crate) fn without_url_passwords(text: &str) -> Cow<'_, str> {
    // Most agents then never compile the regex.
    if text.contains('@') {
        URL_PASSWORD.replace_all(text, format!("${{1}}{MASK}@"))
    } else {
        text.into()
    }
}

/// `line` without passwords in URLs, and without all that follows a key that sounds secret.
pub(super) fn mask(line: &str) -> String {
    let line = without_url_passwords(line);
    let value = SECRET_KEY
        .find(&line)
        .and_then(|key| Some(key.end() + line[key.end()..].find([' ', '\t', '=', ':'])?));
    match value {
        Some(value) => format!(
            "{}{MASK}",
            &line[..line.len() - line[value..].trim_start_matches([' ', '\t', '=', ':']).len()]
        ),
        None => line.into_owned(),
    }
}

/// `; did you mean ...?` with the nearest of `known`, or nothing if none is near `typed`.
pub fn did_you_mean<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    nearest(typed, known).map_or(String::new(), |name| format!("; did you mean `{name}`?"))
}

pub(super) fn nearest<'a>(
    typed: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let plain = |text: &str| text.to_lowercase().replace(['-', '_'], "");
    let typed = plain(typed);
    let last_part = |key: &str| key.rsplit('.').next().unwrap_or_default().to_owned();
    let distance = |name: &str| {
        let name = plain(name);
        let edits =
            (typed.len().abs_diff(name.len()) <= 3).then(|| strsim::osa_distance(&typed, &name));
        // The usual slip with Flume's keys is a prefix, such as `sink.`, too many or too few.
        let misplaced = || {
            Some(strsim::osa_distance(&last_part(&typed), &last_part(&name)))
                // An ending such as `.ms` or `.id` says nothing of which key was meant.
                .filter(|edits| {
                    last_part(&typed).len() > 2 && *edits <= last_part(&typed).len() / 8
                })
        };
        edits
            .filter(|edits| *edits <= (typed.len() / 3).clamp(1, 3))
            .or_else(|| Some(4 + misplaced()?))
    };
    known.into_iter().filter_map(|name| Some((distance(name)?, name))).min().map(|(_, name)| name)
}
