//! A serde `Deserializer` over the keys below a prefix. It notes which keys were read.

use std::collections::BTreeSet;
use std::fmt::Display;

use serde::de::value::{SeqDeserializer, StringDeserializer};
use serde::de::{self, Deserializer, IntoDeserializer, Visitor};

use super::check::Findings;
use super::report::{Problem, did_you_mean, is_secret};
use super::substitute::Substitution;
use super::tree::{Config, Entry};

#[derive(Debug)]
pub enum Error {
    /// The key is filled in on the way up, by the node that holds the value.
    Value {
        key: Option<String>,
        message: String,
    },
    /// Only keys below this one are set, and it has no value of its own.
    NoValue(String),
    Missing,
}

impl de::Error for Error {
    fn custom<T: Display>(message: T) -> Self {
        Self::Value { key: None, message: message.to_string() }
    }

    fn missing_field(_: &'static str) -> Self {
        Self::Missing
    }

    fn duplicate_field(field: &'static str) -> Self {
        Self::custom(format!("`{field}` is set twice, under two of its names"))
    }
}

impl Display for Error {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{self:?}")
    }
}

impl std::error::Error for Error {}

/// How a value is read. The types in `values` choose it by their names.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    Word,
    Text,
    Template,
    Regex,
    PathRegex,
}

/// A key, whether it holds a value or has keys below it.
#[derive(Clone)]
pub struct Node<'a> {
    pub config: &'a Config,
    pub findings: &'a Findings,
    /// Keys that are to be taken as absent, because their problems are already known.
    pub masked: &'a BTreeSet<String>,
    pub key: String,
    /// Set for one item of a list.
    item: Option<String>,
    form: Form,
}

impl<'a> Node<'a> {
    pub fn new(
        config: &'a Config,
        findings: &'a Findings,
        masked: &'a BTreeSet<String>,
        key: String,
    ) -> Self {
        Self { config, findings, masked, key, item: None, form: Form::Word }
    }

    fn at(&self, key: String) -> Self {
        Self::new(self.config, self.findings, self.masked, key)
    }

    fn text(&self) -> Result<String, Error> {
        if let Some(item) = &self.item {
            return Ok(item.clone());
        }
        let entry =
            self.config.entries.get(&self.key).ok_or_else(|| Error::NoValue(self.key.clone()))?;
        self.findings.mark_read(&self.key);
        let text = self.decode(entry);
        self.findings.decoded.borrow_mut().entry(self.key.clone()).or_insert_with(|| text.clone());
        let error = |message: String| Error::Value { key: Some(self.key.clone()), message };
        if text.contains(char::REPLACEMENT_CHARACTER) {
            return Err(error("the value is not valid UTF-8; save the file as UTF-8".to_owned()));
        }
        let mut substitution = Substitution::new(self.config);
        substitution.keeps_plain_names = self.form == Form::Template;
        let value = substitution.apply(&text);
        substitution.referred.iter().for_each(|key| self.findings.mark_read(key));
        match value {
            Ok(value) if value.is_empty() => Err(Error::NoValue(self.key.clone())),
            Ok(value) => Ok(value),
            // The message quotes a piece of the value, which is safe only if that is a reference.
            Err(_) if is_secret(&self.key) && !text.starts_with("${") => Err(error(
                "a `${` in the value cannot be resolved; write `$${` for the text itself"
                    .to_owned(),
            )),
            Err(message) => Err(error(message)),
        }
    }

    /// The value before substitution. Where it may not be what its writer meant, this warns.
    fn decode(&self, entry: &Entry) -> String {
        let (start, drops_comment) =
            (entry.before_comment(), matches!(self.form, Form::Word | Form::PathRegex));
        if start.len() < entry.typed.len() && (drops_comment || !start.is_empty()) {
            self.findings.note_comment(entry.place, drops_comment);
        }
        let typed = if drops_comment { start } else { &entry.typed };
        let text = entry.decode(typed, matches!(self.form, Form::Regex | Form::PathRegex));
        let warn = |message: &str| {
            self.findings.add(Problem::warning(Some(entry.place), message.to_owned()))
        };
        let is_in = |quote: char| matches!(text.split(quote).collect::<Vec<_>>()[..], ["", _, ""]);
        if text.is_empty() && !typed.is_empty() {
            warn("the value is only white space, which is trimmed away as in Flume; YAML keeps it");
        } else if drops_comment && !entry.is_yaml && (is_in('"') || is_in('\'')) {
            warn("in a properties file the quotes are part of the value");
        }
        text
    }

    fn number<T>(&self, least: T, most: T) -> Result<T, Error>
    where
        T: std::str::FromStr + Display,
    {
        let text = self.text()?;
        text.parse().map_err(|_| {
            de::Error::custom(match text.parse::<i128>() {
                Ok(..0) => format!("`{text}` is below the least value, {least}"),
                Ok(_) => format!("`{text}` is above the greatest value, {most}"),
                Err(_) => format!("`{text}` is not a whole number"),
            })
        })
    }

    pub fn own(&self, error: Error) -> Error {
        let Error::Value { key: None, message } = error else { return error };
        let message =
            if is_secret(&self.key) { "the value is not valid".to_owned() } else { message };
        Error::Value { key: Some(self.key.clone()), message }
    }
}

/// The key `name` below `prefix`, which is empty at the root.
pub fn join(prefix: &str, name: &str) -> String {
    if prefix.is_empty() || name.is_empty() {
        format!("{prefix}{name}")
    } else {
        format!("{prefix}.{name}")
    }
}

/// The entries of a struct or a map. It gives each error the key that it is about.
struct Fields<'a, I> {
    fields: I,
    value: Option<Node<'a>>,
}

impl<'de, 'a, I: Iterator<Item = (String, Node<'a>)>> de::MapAccess<'de> for Fields<'a, I> {
    type Error = Error;

    fn next_key_seed<K: de::DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Error> {
        let Some((name, node)) = self.fields.next() else { return Ok(None) };
        let node = self.value.insert(node);
        seed.deserialize(StringDeserializer::new(name)).map(Some).map_err(|error| node.own(error))
    }

    fn next_value_seed<V: de::DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        let node = self.value.take().ok_or(Error::Missing)?;
        seed.deserialize(node.clone()).map_err(|error| node.own(error))
    }
}

macro_rules! whole_numbers {
    ($($method:ident $visit:ident $type:ty),*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            visitor.$visit(self.number(<$type>::MIN, <$type>::MAX)?)
        }
    )*};
}

impl<'de> Deserializer<'de> for Node<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_string(self.text()?)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let text = self.text()?;
        visitor.visit_bool(
            text.to_lowercase()
                .parse()
                .map_err(|_| de::Error::custom(format!("`{text}` is neither true nor false")))?,
        )
    }

    whole_numbers!(
        deserialize_u8 visit_u8 u8, deserialize_u16 visit_u16 u16, deserialize_u32 visit_u32 u32, deserialize_u64 visit_u64 u64,
        deserialize_i8 visit_i8 i8, deserialize_i16 visit_i16 i16, deserialize_i32 visit_i32 i32, deserialize_i64 visit_i64 i64
    );

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let text = self.text()?;
        visitor.visit_f64(
            text.parse().map_err(|_| de::Error::custom(format!("`{text}` is not a number")))?,
        )
    }

    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_f64(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        mut self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        match name {
            "Text" => self.form = Form::Text,
            "Secret" => {
                self.form = Form::Text;
                self.findings.mark_secret(&self.key);
            }
            "TemplateText" => self.form = Form::Template,
            "RegexText" => self.form = Form::Regex,
            "PathRegex" => self.form = Form::PathRegex,
            _ => {}
        }
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let text = self.text()?;
        let items = text
            .split(|letter: char| letter == ',' || letter.is_whitespace())
            .filter(|item| !item.is_empty());
        visitor.visit_seq(SeqDeserializer::new(
            items.map(|item| Self { item: Some(item.to_owned()), ..self.clone() }),
        ))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let prefix = format!("{}.", self.key);
        let below = self.config.under(&prefix).filter(|(key, _)| !self.masked.contains(*key));
        visitor.visit_map(Fields {
            fields: below.map(|(key, _)| (key[prefix.len()..].to_owned(), self.at(key.to_owned()))),
            value: None,
        })
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let present = |name: &&str| {
            if name.starts_with('+') {
                return Some(((*name).to_owned(), self.clone()));
            }
            let key = join(&self.key, name);
            self.findings.mark_known(&key);
            let is_set = self.config.entries.contains_key(&key)
                || self.config.under(&format!("{key}.")).next().is_some();
            (is_set && !self.masked.contains(&key)).then(|| ((*name).to_owned(), self.at(key)))
        };
        // Groups go last: one that lacks a key ends the reading, and would hide the rest.
        let mut fields: Vec<_> = fields.iter().filter_map(present).collect();
        fields.sort_by_key(|(name, _)| name.starts_with('+'));
        visitor.visit_map(Fields { fields: fields.into_iter(), value: None })
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let text = self.text()?;
        match variants.iter().find(|variant| variant.eq_ignore_ascii_case(&text)) {
            Some(variant) => visitor.visit_enum(variant.into_deserializer()),
            None => Err(de::Error::custom(format!(
                "`{text}` is none of {}{}",
                variants.join(", "),
                did_you_mean(&text, variants.iter().copied())
            ))),
        }
    }

    serde::forward_to_deserialize_any!(i128 u128 char str string bytes byte_buf unit tuple tuple_struct identifier ignored_any);
}

impl IntoDeserializer<'_, Error> for Node<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
