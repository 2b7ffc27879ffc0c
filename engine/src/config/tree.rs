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
}

#[derive(Debug, PartialEq)]
pub(super) struct File {
    pub name: String,
    pub text: String,
    pub is_yaml: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub file: usize,
    /// From 1.
    pub line: usize,
}

#[derive(Debug, PartialEq)]
pub(super) struct Entry {
    pub value: String,
    /// The value with its single backslashes kept.
    pub as_regex: String,
    pub place: Place,
    /// Its rank among the keys of its file.
    pub order: usize,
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
        let parse = if is_yaml { yaml::parse } else { properties::parse };
        for (key, entry) in parse(&text, self.files.len(), &mut self.problems) {
            // As in Flume, a key with no value is as good as absent.
            if entry.as_regex.is_empty() && key.contains('.') {
                self.entries.remove(&key);
            } else {
                self.entries.insert(key, entry);
            }
        }
        self.files.push(File { name: name.to_owned(), text, is_yaml });
        self
    }

    /// The names of the agents that the config declares.
    pub fn agents(&self) -> Vec<&str> {
        let mut names = Vec::new();
        for (key, entry) in &self.entries {
            let mut parts = key.split('.');
            if let (Some(name), Some(list)) = (parts.next(), parts.next())
                && LISTS.contains(&list)
                && (parts.next().is_none() || self.is_yaml(entry))
            {
                names.push(name);
            }
        }
        names.dedup();
        names
    }

    pub(super) fn is_yaml(&self, entry: &Entry) -> bool {
        self.files[entry.place.file].is_yaml
    }

    /// The entries whose keys start with `prefix`, each with its whole key.
    pub(super) fn under<'a>(
        &'a self,
        prefix: &str,
    ) -> impl Iterator<Item = (&'a str, &'a Entry)> + use<'a> {
        let prefix = prefix.to_owned();
        self.entries
            .range(prefix.clone()..)
            .map(|(key, entry)| (key.as_str(), entry))
            .take_while(move |(key, _)| key.starts_with(&prefix))
    }

    /// The place of `key`, else of the first key below it, else of the nearest key above it.
    pub(super) fn place_of(&self, key: &str) -> Option<Place> {
        let own = self
            .entries
            .get(key)
            .or_else(|| self.entries.get(&format!("{key}.type")))
            .map(|entry| entry.place);
        let below = || self.under(&format!("{key}.")).map(|(_, entry)| entry.place).min();
        own.or_else(below).or_else(|| self.place_of(key.rsplit_once('.')?.0))
    }
}
