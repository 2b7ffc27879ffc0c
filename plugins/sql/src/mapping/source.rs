//! Where in an event a column's value comes from.

use std::ops::Range;

use flumen_engine::template::Template;
use flumen_engine::{Event, json};

use super::amount::Amount;
use crate::value::{Cells, Kind};

#[derive(Clone)]
pub enum Source {
    /// The field whose path has this index.
    Json(usize),
    Header(String),
    Template(Template),
    Number(String),
    Body,
    Time,
}

/// An event, with the JSON fields that were found in it.
pub struct Fields<'a> {
    pub event: Event<'a>,
    pub json: &'a str,
    pub found: &'a [Option<Range<usize>>],
}

impl Source {
    /// Reads a setting. The path of a JSON field is added to `paths`.
    pub fn parse(text: &str, is_amount: bool, paths: &mut Vec<String>) -> Result<Self, String> {
        let (word, rest) = text.split_once(':').unwrap_or((text, ""));
        Ok(match (word.trim().to_lowercase().as_str(), rest.trim()) {
            ("json", path) if !path.is_empty() => {
                let index = paths.iter().position(|known| known == path).unwrap_or(paths.len());
                if index == json::MOST_PATHS {
                    return Err(format!("one sink takes {index} JSON fields"));
                }
                paths.extend((index == paths.len()).then(|| path.to_owned()));
                Self::Json(index)
            }
            ("header", name) if !name.is_empty() => Self::Header(name.to_owned()),
            _ if Amount::parse(text.trim().as_bytes()).is_some() => {
                Self::Number(text.trim().to_owned())
            }
            _ if is_amount => {
                return Err(format!("`{text}` is not a number, json:<path> or header:<name>"));
            }
            ("text", _) => Self::Template(Template::new(rest)?),
            ("body", "") => Self::Body,
            ("time", "") => Self::Time,
            _ => {
                return Err(format!(
                    "`{text}` is not json:<path>, header:<name>, text:<template>, body, time or a number"
                ));
            }
        })
    }

    /// Adds the value to `cells`. What the event lacks is null.
    #[inline]
    pub fn push(
        &self,
        fields: &Fields<'_>,
        kind: Kind,
        scratch: &mut String,
        cells: &mut Cells,
    ) -> Result<(), &'static str> {
        let event = fields.event;
        match self {
            Self::Json(index) => match fields.found[*index].clone() {
                Some(bounds) => cells.push_json(&fields.json[bounds], kind),
                None => cells.push_null(),
            },
            Self::Header(name) => match event.header(name) {
                Some(text) => cells.push_text(text, kind),
                None => cells.push_null(),
            },
            Self::Template(template) => {
                scratch.clear();
                template.render(event, scratch);
                cells.push_text(scratch, kind);
            }
            Self::Number(text) => cells.push_json(text, kind),
            Self::Body if kind == Kind::Binary => cells.push_bytes(event.body()),
            Self::Body => {
                let text = str::from_utf8(event.body());
                cells
                    .push_text(text.map_err(|_| "is not binary, and the body is not UTF-8")?, kind);
            }
            Self::Time => cells.push_time(event.time(), kind),
        }
        Ok(())
    }
}
