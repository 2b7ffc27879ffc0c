//! A config written out as YAML.
//!
//! What a backslash or a ` #` means in a properties file depends on the setting, so the config is
//! checked first, and each value is written as its reader took it.

use std::collections::{BTreeSet, HashMap};

use super::Report;
use super::check::Findings;
use super::tree::Config;

/// From a component's own keys down, `a: {b: 1}` is written as `a.b: 1`.
const SETTINGS_DEPTH: usize = 3;
/// The parts of a key beyond this many stay joined.
const DEEPEST: usize = 16;

#[derive(Default)]
struct Section {
    comments: Vec<String>,
    value: Option<String>,
    is_list: bool,
    order: Vec<String>,
    below: HashMap<String, Section>,
}

impl Config {
    /// The same agents as YAML, with their comments, and the problems of the config. Keys that have
    /// no effect become comments, since YAML would put an unlisted component to work.
    pub(crate) fn to_yaml(&self) -> (String, Report) {
        let (findings, agents) = (Findings::default(), self.agents());
        for agent in agents.iter().copied().map(Some).chain(agents.is_empty().then_some(None)) {
            self.wire(agent, &findings);
        }
        let lines: Vec<Vec<_>> =
            self.files.iter().map(|file| file.text.lines().collect()).collect();
        let mut entries: Vec<_> = self.entries.iter().collect();
        entries.sort_by_key(|(_, entry)| (entry.place.file, entry.order));
        let (mut root, mut unused, mut commented) =
            (Section::default(), Vec::new(), BTreeSet::new());
        for (key, entry) in entries {
            let value = findings.decoded.borrow().get(key).cloned().unwrap_or_else(|| entry.word());
            let is_first_on_its_line = commented.insert(entry.place);
            let above = &lines[entry.place.file][..entry.place.line - 1];
            let comments = last_comments(above).filter(|_| is_first_on_its_line).collect();
            if findings.is_read(key) {
                let section = root.open(key, comments);
                (section.value, section.is_list) =
                    (Some(value), findings.lists.borrow().contains(key));
            } else {
                unused.extend(comments);
                unused.push(format!("# {}: {}", quoted(key), scalar(&value)));
            }
        }
        let mut out = String::new();
        root.write_below("", 0, &mut out);
        for comment in lines.iter().flat_map(|file| last_comments(file)) {
            out += &format!("{comment}\n");
        }
        if !unused.is_empty() {
            out += &format!("\n# These had no effect:\n{}\n", unused.join("\n"));
        }
        (out, findings.into_report(self))
    }
}

/// The comments with which `lines` end.
fn last_comments(lines: &[&str]) -> impl Iterator<Item = String> {
    let is_code = |line: &&str| !line.trim().is_empty() && !line.trim().starts_with(['#', '!']);
    let start = lines.iter().rposition(is_code).map_or(0, |code| code + 1);
    let texts = lines[start..].iter().filter_map(|line| line.trim().strip_prefix(['#', '!']));
    texts.map(|text| format!("#{}", text.replace(needs_escape, " ")))
}

impl Section {
    /// The section at `key`. The comments go above the outermost section that is new.
    fn open(&mut self, key: &str, mut comments: Vec<String>) -> &mut Self {
        let mut section = self;
        for name in key.splitn(DEEPEST, '.') {
            section = section.below.entry(name.to_owned()).or_insert_with(|| {
                section.order.push(name.to_owned());
                Self { comments: std::mem::take(&mut comments), ..Self::default() }
            });
        }
        section.comments.extend(comments);
        section
    }

    fn write_below(&mut self, prefix: &str, depth: usize, out: &mut String) {
        for name in &self.order {
            if let Some(section) = self.below.remove(name) {
                section.write(format!("{prefix}{name}"), depth, out);
            }
        }
    }

    fn write(mut self, key: String, depth: usize, out: &mut String) {
        let indent = "  ".repeat(depth);
        self.comments.iter().for_each(|comment| *out += &format!("{indent}{comment}\n"));
        let listed = self.value.iter().flat_map(|names| names.split([',', ' ', '\t']));
        let listed: Vec<_> = listed.filter(|name| !name.is_empty()).map(str::to_owned).collect();
        let is_implied = self.is_list
            && !listed.is_empty()
            && BTreeSet::from_iter(&listed) == BTreeSet::from_iter(&self.order);
        if is_implied {
            (self.value, self.order) = (None, listed);
        }
        if let Some(value) = &self.value {
            *out += &format!("{indent}{}: {}\n", quoted(&key), scalar(value));
        }
        if self.value.is_some() || (depth >= SETTINGS_DEPTH && self.order.len() == 1 && !is_implied)
        {
            self.write_below(&format!("{key}."), depth, out);
        } else {
            *out += &format!("{indent}{}:\n", quoted(&key));
            self.write_below("", depth + 1, out);
        }
    }
}

/// A scalar stays as it was typed, so a number needs no quotes.
fn scalar(value: &str) -> String {
    let is_bare = value.parse::<i64>().is_ok() || value.parse::<bool>().is_ok();
    if is_bare { value.to_owned() } else { quoted(value) }
}

/// `text` on one line, in quotes if YAML needs them.
fn quoted(text: &str) -> String {
    if !text.contains(needs_escape) {
        return serde_yaml::to_string(text).unwrap_or_default().trim_end_matches('\n').to_owned();
    }
    let escape = |letter: char| match letter {
        '"' | '\\' | '\t' | '\n' | '\r' => letter.escape_default().to_string(),
        _ if needs_escape(letter) => format!("\\u{:04x}", u32::from(letter)),
        _ => letter.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

fn needs_escape(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{2028}' | '\u{2029}' | '\u{fffe}' | '\u{ffff}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_value_reads_back_as_it_was() {
        let pieces = [
            "a", " ", "#", ":", "'", "\"", "\\", "\n", "\t", "{", "[", "%", "*", "&", "~", "null",
            "0", "010", "-", "?", "é", "\u{85}", "\u{2028}", "😀", "true", "1e3", "---", "|",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let count = *random.choice(&[1, 1, 2, 3, 6, 90]).unwrap();
            let value: String = (0..count).filter_map(|_| random.choice(pieces)).collect();
            let text = format!("a:\n  b: {}\n", scalar(&value));
            let config = Config::default().with_text("a.yaml", &text);
            assert_eq!(config.entries.get("a.b").map(|entry| &entry.typed), Some(&value), "{text}");
        }
    }
}
