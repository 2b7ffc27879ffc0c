use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::report::Problem;
use super::{properties, yaml};

/// The lists that make a key's first part the name of an agent.
const LISTS: [&str; 3] = ["sources", "channels", "sinks"];

/// The keys of one or more config files, not yet checked.
#[derive(Debug, Default, PartialEq)]
pub struct Config {
    pub(super) files: Vec<File>,
    pub(super) entries: BTreeMap<String, Entry>,
    /// The `-D` properties.
    pub(super) defines: BTreeMap<String, String>,
    /// What was wrong with the syntax.
    pub(super) problems: Vec<Problem>,
    /// YAML's keys with nothing below them, as in `c1: {}`. They still declare a name.
    pub(super) empty_sections: BTreeMap<String, Entry>,
    /// Keys to which a later line of the same file gives another value, each with both places.
    pub(super) overridden: Vec<(String, Place, Place)>,
}

#[derive(Debug, PartialEq)]
pub(super) struct File {
    pub name: String,
    pub text: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub file: usize,
    /// From 1.
    pub line: usize,
}

#[derive(Debug, PartialEq)]
pub(super) struct Entry {
    /// The value. In a properties file it still has its escapes.
    pub typed: String,
    pub is_yaml: bool,
    pub place: Place,
    /// Its rank among the keys of its file.
    pub order: usize,
}

impl Entry {
    /// The value as it was typed, up to a `#` that follows a blank. YAML has its own comments.
    pub fn before_comment(&self) -> &str {
        let starts_comment = |index: &usize| {
            !self.is_yaml
                && self.typed[..*index].chars().next_back().is_none_or(char::is_whitespace)
        };
        let mut marks = self.typed.match_indices('#').map(|(index, _)| index);
        &self.typed[..marks.find(starts_comment).unwrap_or(self.typed.len())]
    }

    /// The text that `typed`, which is the value or its start, stands for.
    pub fn decode(&self, typed: &str, for_regex: bool) -> String {
        if self.is_yaml { typed.to_owned() } else { properties::unescape(typed, for_regex) }
    }

    /// The value as a name, a number or a path.
    pub fn word(&self) -> String {
        self.decode(self.before_comment(), false)
    }
}

impl Config {
    /// A config with no keys, whose `${sys:x}` come from `defines`.
    pub fn new(defines: impl IntoIterator<Item = (String, String)>) -> Self {
        Self { defines: defines.into_iter().collect(), ..Self::default() }
    }

    /// Adds the keys of each file. A later key replaces an earlier one.
    pub fn with_files(self, paths: &[PathBuf]) -> Result<Self> {
        paths.iter().try_fold(self, |config, path| {
            let bytes =
                std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            Ok(config.with_text(&path.to_string_lossy(), &encoding_rs::UTF_8.decode(&bytes).0))
        })
    }

    /// Adds the keys of `text`, which is YAML if `name` ends in `.yaml` or `.yml`.
    pub fn with_text(mut self, name: &str, text: &str) -> Self {
        let is_yaml = Path::new(name)
            .extension()
            .is_some_and(|end| end.eq_ignore_ascii_case("yaml") || end.eq_ignore_ascii_case("yml"));
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let file = self.files.len();
        let entries = match is_yaml {
            true => yaml::parse(&text, file, &mut self.problems),
            false => properties::parse(&text, file),
        };
        let lines: Vec<&str> = text.lines().collect();
        for (key, entry) in entries {
            let earlier = self.entries.remove(&key).filter(|earlier| earlier.place.file == file);
            if let Some(earlier) =
                earlier.filter(|earlier| !is_yaml && earlier.word() != entry.word())
            {
                self.overridden.push((key.clone(), earlier.place, entry.place));
            }
            // As in Flume, `key =` is as good as no key. A word alone is more likely a wrapped value.
            let is_unset = || is_yaml || lines[entry.place.line - 1].contains(['=', ':']);
            if !(entry.typed.is_empty() && key.contains('.') && is_unset()) {
                self.entries.insert(key, entry);
            } else if is_yaml {
                self.empty_sections.insert(key, entry);
            }
        }
        self.files.push(File { name: name.to_owned(), text });
        self
    }

    /// The names of the agents that the config declares.
    pub fn agents(&self) -> Vec<&str> {
        let mut names = Vec::new();
        for (key, entry) in &self.entries {
            let mut parts = key.split('.');
            if let (Some(name), Some(list)) = (parts.next(), parts.next())
                && LISTS.contains(&list)
                && (parts.next().is_none() || entry.is_yaml)
            {
                names.push(name);
            }
        }
        names.dedup();
        names
    }

    /// The names just below `key` in YAML, in the order in which they first appear.
    pub(super) fn names_below(&self, key: &str) -> Vec<String> {
        let prefix = format!("{key}.");
        let mut below: Vec<_> =
            (self.under(&prefix).chain(starting_with(&self.empty_sections, &prefix)))
                .filter(|(_, entry)| entry.is_yaml)
                .collect();
        below.sort_by_key(|(_, entry)| (entry.place.file, entry.order));
        let names = below.iter().filter_map(|(key, _)| key[prefix.len()..].split('.').next());
        names.map(str::to_owned).collect()
    }

    /// The entries whose keys start with `prefix`, each with its whole key.
    pub(super) fn under<'a>(
        &'a self,
        prefix: &str,
    ) -> impl Iterator<Item = (&'a str, &'a Entry)> + use<'a> {
        starting_with(&self.entries, prefix)
    }

    /// The place of `key`, else of the first key below it, else of the nearest key above it.
    pub(super) fn place_of(&self, key: &str) -> Option<Place> {
        let own = self
            .entries
            .get(key)
            .or_else(|| self.entries.get(&format!("{key}.type")))
            .or_else(|| self.empty_sections.get(key))
            .map(|entry| entry.place);
        let below = || self.under(&format!("{key}.")).map(|(_, entry)| entry.place).min();
        own.or_else(below).or_else(|| self.place_of(key.rsplit_once('.')?.0))
    }
}

fn starting_with<'a>(
    entries: &'a BTreeMap<String, Entry>,
    prefix: &str,
) -> impl Iterator<Item = (&'a str, &'a Entry)> + use<'a> {
    let prefix = prefix.to_owned();
    let from_prefix = entries.range(prefix.clone()..).map(|(key, entry)| (key.as_str(), entry));
    from_prefix.take_while(move |(key, _)| key.starts_with(&prefix))
}
