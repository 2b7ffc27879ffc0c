//! What is worked out once for a table, so that a row costs only its values.

use anyhow::{Context, Result, ensure};

use super::canal;
use super::text::{Label, string};
use crate::binlog::charset::Charset;
use crate::binlog::table_map::{Mapped, TableMap};
use crate::binlog::value::{Codec, Extent, Type};
use crate::schema::{Column, Name, Table};

#[derive(Debug)]
pub struct Plan {
    pub name: Name,
    /// `"database":"shop","table":"item"`.
    pub name_fields: Vec<u8>,
    /// Every column of a logged row. The server's hidden ones come last.
    pub fields: Vec<Field>,
    pub visible: usize,
    pub key: Vec<usize>,
    /// The key's names as a JSON array, if there is a key.
    pub key_names: Option<String>,
    pub is_named: bool,
    canal_types: std::sync::OnceLock<Vec<u8>>,
}

#[derive(Debug)]
pub struct Field {
    pub name: String,
    /// `,"name":`.
    pub label: Label,
    pub extent: Extent,
    pub codec: Codec,
    pub is_nullable: bool,
    /// The type as DDL gave it.
    pub declared: Option<String>,
}

impl Field {
    fn new(name: String, codec: Codec, is_nullable: bool, declared: Option<&Column>) -> Self {
        let mut label = b",".to_vec();
        string(&name, &mut label);
        label.push(b':');
        let declared = declared.map(Column::type_text);
        Self {
            name,
            label: Label::new(label),
            extent: codec.kind.extent(),
            codec,
            is_nullable,
            declared,
        }
    }

    /// What the log says of a column counts for more than what its DDL said.
    fn logged(index: usize, mapped: Mapped, declared: Option<&Column>) -> Self {
        let Mapped { kind, is_nullable, name, is_unsigned, charset, labels } = mapped;
        let unknown = Codec {
            kind,
            is_unsigned: false,
            charset: Charset::Unknown,
            labels: None,
            notation: None,
        };
        let mut codec = declared.map_or(unknown, |column| column.codec(kind));
        codec.is_unsigned = is_unsigned.unwrap_or(codec.is_unsigned);
        codec.labels = labels.or(codec.labels);
        if charset != Charset::Unknown {
            codec.charset = charset;
        }
        let name = name.or(declared.map(|column| column.name.clone()));
        Self::new(name.unwrap_or_else(|| format!("@{}", index + 1)), codec, is_nullable, declared)
    }
}

impl Plan {
    /// For the rows that follow a table map. `table` is what the schema history has.
    pub fn logged(
        name: Name,
        map: TableMap,
        table: Option<&Table>,
        is_mariadb: bool,
    ) -> Result<Self> {
        let has_names = map.columns[0].name.is_some();
        let mut visible = map.columns.len();
        let (declared, key): (Vec<Option<Column>>, _) = match table {
            _ if has_names => {
                let is_hash = |it: &&Mapped| {
                    it.name.as_ref().is_some_and(|it| it.starts_with("DB_ROW_HASH_"))
                };
                visible -=
                    map.columns.iter().rev().take_while(|it| is_mariadb && is_hash(it)).count();
                let namesakes = map.columns.iter().map(|mapped| {
                    let name = mapped.name.as_deref()?;
                    table?
                        .columns
                        .iter()
                        .find(|it| it.is_named(name) && it.fits(mapped.kind))
                        .cloned()
                });
                (namesakes.collect(), map.key)
            }
            Some(table) => {
                let columns = table.logged_columns();
                check(&columns, &map.columns, is_mariadb && table.may_have_hashes).with_context(
                    || {
                        format!(
                            "the rows of {}.{} do not fit the table that the log's DDL describes, \
                         which must have been changed without being logged",
                            name.0, name.1
                        )
                    },
                )?;
                visible = columns.len();
                let key = key_of(&columns);
                (columns.into_iter().map(Some).collect(), key)
            }
            None => (Vec::new(), Vec::new()),
        };
        let fields = map.columns.into_iter().enumerate().map(|(index, mapped)| {
            Field::logged(index, mapped, declared.get(index).and_then(Option::as_ref))
        });
        Ok(Self::new(name, fields.collect(), visible, key, has_names || table.is_some()))
    }

    /// For the rows of a snapshot.
    pub fn selected(name: Name, table: &Table) -> Self {
        let fields = table.columns.iter().map(|column| {
            let codec = column.codec(column.kind().unwrap_or(Type::Char(0)));
            Field::new(column.name.clone(), codec, !column.is_required, Some(column))
        });
        Self::new(name, fields.collect(), table.columns.len(), key_of(&table.columns), true)
    }

    fn new(
        name: Name,
        fields: Vec<Field>,
        visible: usize,
        key: Vec<usize>,
        is_named: bool,
    ) -> Self {
        let mut name_fields = Vec::new();
        super::text::name_fields("database", &name.0, Some(&name.1), &mut name_fields);
        let names = key.iter().map(|index| fields[*index].name.as_str());
        let key_names = (!key.is_empty()).then(|| serde_json::Value::from_iter(names).to_string());
        let canal_types = Default::default();
        Self { name, name_fields, fields, visible, key, key_names, is_named, canal_types }
    }

    pub fn canal_types(&self) -> &[u8] {
        self.canal_types.get_or_init(|| canal::types(&self.fields[..self.visible]))
    }
}

fn key_of(columns: &[Column]) -> Vec<usize> {
    let mut key: Vec<_> =
        (0..columns.len()).filter(|index| columns[*index].key.is_some()).collect();
    key.sort_by_key(|index| columns[*index].key);
    key
}

fn check(declared: &[Column], logged: &[Mapped], may_have_hashes: bool) -> Result<()> {
    let is_hash = |column: &Mapped| may_have_hashes && column.kind == Type::Int(8);
    ensure!(
        logged.get(declared.len()..).is_some_and(|further| further.iter().all(is_hash)),
        "they have {} columns, not {}",
        logged.len(),
        declared.len()
    );
    for (column, logged) in declared.iter().zip(logged) {
        ensure!(
            column.fits(logged.kind),
            "column {} is not stored as {}",
            column.name,
            column.type_text()
        );
    }
    Ok(())
}
