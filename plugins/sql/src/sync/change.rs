//! Reading change events.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use anyhow::{Context as _, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use flumen_engine::{Event, Result, json};

use crate::database::{Shape, Table};
use crate::value::{Cells, Kind};

static PATHS: LazyLock<[String; 8]> = LazyLock::new(|| {
    ["database", "table", "type", "position", "sql", "defaultDatabase", "data", "old"]
        .map(str::to_owned)
});

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Insert,
    Update,
    Delete,
}

/// The fields of an event. Those that it lacks are empty.
pub struct Head<'a> {
    pub database: Cow<'a, str>,
    pub table: Cow<'a, str>,
    /// `None` for DDL.
    pub action: Option<Action>,
    pub position: Cow<'a, str>,
    pub sql: Cow<'a, str>,
    pub default_database: Cow<'a, str>,
    /// Whether the source's session had turned off foreign keys.
    is_unchecked: bool,
    data: &'a str,
    old: &'a str,
}

/// A change to one row. Its cells are a value for each of the shape's columns and, for an update,
/// the old key after them.
pub struct Change {
    pub action: Action,
    pub shape: Arc<Shape>,
    pub first_cell: usize,
    /// Whether all that matters of it is the row that it leaves: it gives the whole row or deletes
    /// it, and no foreign key ties the table to others.
    pub is_absolute: bool,
    /// Whether the table has foreign keys that must not be checked or cascade for it.
    pub is_unchecked: bool,
}

/// The copy of one table.
pub struct Target {
    pub table: Arc<Table>,
    /// The `keyColumns` header that `key` was read from.
    pub key_header: Option<String>,
    /// The source's primary key or, if it has none, the copy's first unique key, if any.
    key: Vec<usize>,
    writable: usize,
    shapes: HashMap<(bool, Vec<usize>), Arc<Shape>>,
    /// The key in `shapes` of the change at hand: whether it has a key, and its columns.
    wanted: (bool, Vec<usize>),
}

/// Changes to rows, in order.
#[derive(Default)]
pub struct Changes<'a> {
    pub list: Vec<Change>,
    pub cells: Cells,
    /// For each column of the change at hand, its JSON text in `data` and in `old`.
    images: [Vec<Option<&'a str>>; 2],
    decoded: Vec<u8>,
}

impl<'a> Head<'a> {
    pub fn read(event: Event<'a>) -> Result<Self> {
        const NO_CHANGE: &str = "it is not a change event of mysql_binlog, in the default format";
        let mut found = [const { None }; 8];
        let text = json::find(event.body(), &*PATHS, &mut found).ok().context(NO_CHANGE)?;
        let [texts @ .., data, old] =
            found.map(|bounds| bounds.map_or("null", |bounds| &text[bounds]));
        let [database, table, action, position, sql, default_database] =
            texts.map(|json| json::text_of(json).unwrap_or_default());
        let action = match &*action {
            "insert" => Some(Action::Insert),
            "update" => Some(Action::Update),
            "delete" => Some(Action::Delete),
            "ddl" => None,
            _ => bail!(NO_CHANGE),
        };
        let is_unchecked = event.header("foreignKeyChecks") == Some("0");
        Ok(Self {
            database,
            table,
            action,
            position,
            sql,
            default_database,
            is_unchecked,
            data,
            old,
        })
    }
}

impl Target {
    pub fn new(table: Arc<Table>, key_header: Option<&str>) -> Result<Self> {
        let key = match key_header {
            Some(names) => table.key(&serde_json::from_str::<Vec<String>>(names)?)?,
            None => table.keys.first().cloned().unwrap_or_default(),
        };
        Ok(Self {
            key_header: key_header.map(str::to_owned),
            key,
            writable: table.columns.iter().filter(|column| !column.is_generated).count(),
            shapes: HashMap::new(),
            wanted: (false, Vec::new()),
            table,
        })
    }

    /// Sets `image` to the JSON text of each column that `object` has.
    fn spread<'a>(&self, object: &'a str, image: &mut Vec<Option<&'a str>>) -> Result<()> {
        let (columns, mut next, mut outcome) = (&self.table.columns, 0, Ok(()));
        image.clear();
        image.resize(columns.len(), None);
        let read = json::members(object, |name, json| {
            let is_next =
                columns.get(next).is_some_and(|column| column.name.eq_ignore_ascii_case(&name));
            match if is_next { Ok(next) } else { self.table.column(&name) } {
                Ok(index) => (image[index], next) = (Some(json), index + 1),
                Err(error) => outcome = Err(error),
            }
        });
        read.ok().context("its row is not a JSON object").and(outcome)
    }

    fn shape(&mut self, action: Action, row: &[Option<&str>]) -> Arc<Shape> {
        // With no key at the source, two equal rows are still two.
        let has_key = action != Action::Insert || self.key_header.is_some();
        let key = if has_key { &self.key[..] } else { &[] };
        self.wanted.0 = has_key;
        self.wanted.1.clear();
        self.wanted.1.extend(key);
        if action != Action::Delete {
            let is_set =
                |index: &usize| row[*index].is_some() && !self.table.columns[*index].is_generated;
            self.wanted
                .1
                .extend((0..row.len()).filter(is_set).filter(|index| !key.contains(index)));
        }
        if let Some(shape) = self.shapes.get(&self.wanted) {
            return shape.clone();
        }
        const MOST_SHAPES: usize = 1000;
        if self.shapes.len() >= MOST_SHAPES {
            self.shapes.clear();
        }
        let shape = Shape {
            is_key_exact: true,
            ..Shape::new(self.table.clone(), self.wanted.1.clone(), key.len())
        };
        self.shapes.entry(self.wanted.clone()).or_insert(Arc::new(shape)).clone()
    }
}

impl<'a> Changes<'a> {
    pub fn push(&mut self, head: &Head<'a>, action: Action, target: &mut Target) -> Result<()> {
        let Self { list, cells, images: [row, old], decoded } = self;
        ensure!(
            action == Action::Insert || !target.key.is_empty(),
            "{} has no primary key by which to find the row",
            target.table.name
        );
        target.spread(head.data, row)?;
        let (shape, first_cell) = (target.shape(action, row), cells.len());
        ensure!(!shape.columns.is_empty(), "its row has no values");
        let mut push = |place: usize, json: Option<&str>| {
            let column = &shape.table.columns[shape.columns[place]];
            let json = json.filter(|json| place >= shape.key || *json != "null");
            json.context("it is part of the key, and has no value")
                .and_then(|json| push_value(json, column.kind, decoded, cells))
                .with_context(|| format!("the column {}", column.name))
        };
        for (place, column) in shape.columns.iter().enumerate() {
            push(place, row[*column])?;
        }
        if action == Action::Update {
            target.spread(head.old, old)?;
            for (place, column) in target.key.iter().enumerate() {
                push(place, old[*column].or(row[*column]))?;
            }
        }
        let is_whole = action == Action::Delete || shape.columns.len() == target.writable;
        let is_absolute = is_whole && target.key_header.is_some() && !target.table.is_linked;
        // A snapshot may bring a row before the one that it refers to. Other changes keep the keys
        // if the source did, since the log does not hold what they cascade to.
        let is_unchecked =
            target.table.is_linked && (action == Action::Insert || head.is_unchecked);
        list.push(Change { action, shape, first_cell, is_absolute, is_unchecked });
        Ok(())
    }
}

fn push_value(json: &str, kind: Kind, decoded: &mut Vec<u8>, cells: &mut Cells) -> Result<()> {
    let base64 = match (kind, json.as_bytes().first()) {
        (Kind::Binary, Some(b'"')) => json::text_of(json),
        (Kind::Binary, Some(b'{')) => json::field(json.as_bytes(), &"base64".to_owned()).ok(),
        (Kind::Json, Some(b'{')) => bail!("the log holds only edits of its document"),
        (_, Some(b'{')) => bail!("the log does not hold it as text in a known character set"),
        _ => {
            // A JSON column's document comes as a string.
            cells.push_json(json, if kind == Kind::Json { Kind::Plain } else { kind });
            return Ok(());
        }
    };
    decoded.clear();
    let read = base64.and_then(|text| BASE64_STANDARD.decode_vec(&*text, decoded).ok());
    read.context("it is binary in the copy, but not at the source")?;
    cells.push_bytes(decoded);
    Ok(())
}
