//! YAML, flattened to dotted keys.
//!
//! A first pass gives the document's shape. A second, led by that shape, reads every scalar as the
//! text that was typed, so that `0010` and `null` stay as they are. Keys are borrowed from the
//! input, and their addresses give their lines.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_yaml::Value;

use super::report::Problem;
use super::tree::{Entry, Place};

pub fn parse(text: &str, file: usize, problems: &mut Vec<Problem>) -> Vec<(String, Entry)> {
    let line_starts = std::iter::once(0)
        .chain(text.match_indices('\n').map(|(newline, _)| newline + 1))
        .collect();
    let mut document = Document { text, line_starts, file, entries: Vec::new() };
    let walked = serde_yaml::from_str(text).and_then(|shape: Value| match shape {
        Value::Mapping(_) => Node { document: &mut document, shape: &shape, key: String::new(), line: 1, merges: 0, is_merge: false }.deserialize(serde_yaml::Deserializer::from_str(text)),
        Value::Null => Ok(()),
        _ => Err(Error::custom("it should map agent names to their settings; a properties file must not be named .yaml or .yml")),
    });
    if let Err(error) = walked {
        let line = error.location().map_or(1, |location| location.line());
        let message = format!("this is not valid YAML: {error}{}", unseen_cause(text, line));
        problems.push(Problem::error(Some(Place { file, line }), message));
    }
    // Later entries win, and a mapping's own keys beat those that `<<` merges into it.
    document.entries.sort_by_key(|(merges, ..)| std::cmp::Reverse(*merges));
    document.entries.into_iter().map(|(_, key, entry)| (key, entry)).collect()
}

/// What may be wrong at `line` that its reader cannot see. The parser often notices a line late.
fn unseen_cause(text: &str, line: usize) -> String {
    let mut near = text.lines().zip(1..).take(line).skip(line.saturating_sub(2));
    let cause = near.find_map(|(text, number)| {
        if text.contains(['\u{a0}', '\u{3000}']) {
            Some(format!("; line {number} has a no-break or wide space in place of a plain one"))
        } else if number == line
            && text.contains(['{', '"'])
            && ["%{", "${", "\\"].iter().any(|part| text.contains(part))
        {
            Some("; put a value with braces or backslashes in single quotes".to_owned())
        } else {
            text.trim_start_matches(' ')
                .starts_with('\t')
                .then(|| format!("; line {number} is indented with a tab"))
        }
    });
    cause.unwrap_or_default()
}

struct Document<'de> {
    text: &'de str,
    line_starts: Vec<usize>,
    file: usize,
    entries: Vec<(usize, String, Entry)>,
}

struct Node<'a, 'de> {
    document: &'a mut Document<'de>,
    shape: &'a Value,
    key: String,
    line: usize,
    /// How many `<<` lie above it.
    merges: usize,
    /// Whether its own key is `<<`.
    is_merge: bool,
}

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Node<'_, 'de> {
    fn child<'a>(&'a mut self, name: &str, shape: &'a Value) -> Node<'a, 'de> {
        let offset = name.as_ptr().addr().wrapping_sub(self.document.text.as_ptr().addr());
        let borrowed = offset < self.document.text.len();
        let line = if borrowed {
            self.document.line_starts.partition_point(|start| *start <= offset)
        } else {
            self.line
        };
        let key = match (self.key.as_str(), name) {
            (key, "<<") | ("", key) => key.to_owned(),
            (key, name) => format!("{key}.{name}"),
        };
        Node {
            document: self.document,
            shape,
            key,
            line,
            merges: self.merges + usize::from(name == "<<"),
            is_merge: name == "<<",
        }
    }

    fn set(self, value: String) {
        let (place, order) =
            (Place { file: self.document.file, line: self.line }, self.document.entries.len());
        self.document.entries.push((
            self.merges,
            self.key,
            Entry { typed: value, is_yaml: true, place, order },
        ));
    }
}

impl<'de> DeserializeSeed<'de> for Node<'_, 'de> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        match self.shape {
            Value::Mapping(keys) if keys.is_empty() && !self.key.is_empty() => {
                IgnoredAny::deserialize(deserializer).map(|_| self.set(String::new()))
            }
            Value::Mapping(_) => deserializer.deserialize_map(self),
            Value::Sequence(items) if items.iter().any(Value::is_mapping) => {
                deserializer.deserialize_seq(self)
            }
            Value::Sequence(_) => {
                Vec::<String>::deserialize(deserializer).map(|items| self.set(items.join(",")))
            }
            Value::Null => {
                String::deserialize(deserializer).map(|text| self.set(text.replace('~', "")))
            }
            _ => String::deserialize(deserializer).map(|text| self.set(text)),
        }
    }
}

impl<'de> Visitor<'de> for Node<'_, 'de> {
    type Value = ();

    fn expecting(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("settings")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        for shape in self.shape.as_mapping().into_iter().flat_map(|mapping| mapping.values()) {
            let Some(Key(name)) = map.next_key()? else { break };
            map.next_value_seed(self.child(&name, shape))?;
        }
        Ok(())
    }

    /// The items of a list of mappings are named by their places, unless they are being merged.
    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        let is_merge = self.is_merge;
        for (index, shape) in self.shape.as_sequence().into_iter().flatten().enumerate() {
            let name = if is_merge { "<<".to_owned() } else { (index + 1).to_string() };
            let mut item = self.child(&name, shape);
            item.merges += if is_merge { index } else { 0 };
            items.next_element_seed(item)?;
        }
        Ok(())
    }
}
