//! A column as DDL declares it.

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::tokens::{Token, Tokens};
use crate::binlog::charset::Charset;
use crate::binlog::value::{Codec, Notation, Type};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Column {
    pub name: String,
    /// The type's usual name, in lower case.
    #[serde(rename = "type")]
    pub type_name: String,
    /// The numbers in parentheses after it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sizes: Vec<u32>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<String>,
    #[serde(rename = "unsigned", skip_serializing_if = "std::ops::Not::not")]
    pub is_unsigned: bool,
    #[serde(rename = "required", skip_serializing_if = "std::ops::Not::not")]
    pub is_required: bool,
    /// Of a text column, if it is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub charset: Option<String>,
    /// Its place in the primary key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<usize>,
}

/// Where an `ALTER TABLE` puts a column.
#[derive(Debug)]
pub enum Place {
    First,
    After(String),
}

/// A column, and what its definition says beside it.
#[derive(Debug, Default)]
pub struct Definition {
    pub column: Column,
    pub place: Option<Place>,
    pub is_unique: bool,
    /// Whether it says `WITH SYSTEM VERSIONING`, or is the start of a row's period.
    pub is_versioned: bool,
    pub is_row_start: bool,
}

/// Other spellings of types, the longer before those that begin them.
#[rustfmt::skip]
const SPELLINGS: &[(&[&str], &str)] = &[
    (&["NATIONAL CHARACTER VARYING", "NATIONAL CHAR VARYING", "NATIONAL VARCHAR", "NCHAR VARCHAR",
       "NCHAR VARYING", "NVARCHAR"], "nvarchar"),
    (&["NATIONAL CHARACTER", "NATIONAL CHAR"], "nchar"),
    (&["CHARACTER VARYING", "CHAR VARYING", "VARCHARACTER", "VARCHAR2"], "varchar"),
    (&["CHARACTER"], "char"),
    (&["LONG VARBINARY"], "mediumblob"),
    (&["LONG VARCHAR", "LONG CHAR VARYING", "LONG"], "mediumtext"),
    (&["BOOLEAN", "BOOL", "INT1"], "tinyint"),
    (&["INT2"], "smallint"),
    (&["INT3", "MIDDLEINT"], "mediumint"),
    (&["INTEGER", "INT4"], "int"),
    (&["INT8"], "bigint"),
    (&["DEC", "NUMERIC", "FIXED"], "decimal"),
    (&["FLOAT4"], "float"),
    (&["DOUBLE PRECISION", "REAL", "FLOAT8"], "double"),
    (&["GEOMCOLLECTION"], "geometrycollection"),
];

/// Takes `CHARACTER SET x` or `COLLATE x`, and notes the set if it is one.
pub fn eat_charset(tokens: &mut Tokens<'_>, charset: &mut Option<String>) -> bool {
    let is_next = tokens.eat_any(&["CHARACTER SET", "CHAR SET", "CHARSET", "COLLATE"]);
    if is_next {
        tokens.eat_sign('=');
        let name = tokens.name().unwrap_or_default().to_ascii_lowercase();
        if Charset::named(&name).is_some() {
            *charset = name.split('_').next().map(str::to_owned);
        }
    }
    is_next
}

impl Definition {
    pub fn read(mut tokens: Tokens<'_>) -> Result<Self> {
        let mut this = Self::default();
        let column = &mut this.column;
        column.name = tokens.name().context("a column has no name")?.to_owned();
        column.type_name = match SPELLINGS.iter().find(|(others, _)| tokens.eat_any(others)) {
            Some((_, usual)) => (*usual).to_owned(),
            None => tokens.name().context("a column has no type")?.to_ascii_lowercase(),
        };
        match column.type_name.as_str() {
            "serial" => (column.type_name, column.is_unsigned) = ("bigint".to_owned(), true),
            "nchar" | "nvarchar" => {
                column.type_name.remove(0);
                column.charset = Some("utf8".to_owned());
            }
            "json" => column.charset = Some("utf8mb4".to_owned()),
            _ => {}
        }
        for argument in tokens.group().into_iter().flat_map(Tokens::list) {
            match argument.0 {
                [Token::Quoted(label)] => {
                    column.labels.push(label.trim_end_matches(' ').to_owned())
                }
                [Token::Word(size)] if size.parse::<u32>().is_ok() => {
                    column.sizes.push(size.parse()?)
                }
                _ => bail!("the type of column {} is not understood", column.name),
            }
        }
        if column.kind().is_none() {
            bail!("the type {} of column {} is not known", column.type_name, column.name);
        }
        this.read_attributes(tokens);
        Ok(this)
    }

    fn read_attributes(&mut self, mut tokens: Tokens<'_>) {
        let column = &mut self.column;
        while !tokens.is_empty() && !tokens.eat("PARTITION BY") {
            let short_sets = [("ASCII", "latin1"), ("UNICODE", "ucs2"), ("BYTE", "binary")];
            if let Some((_, set)) = short_sets.iter().find(|(word, _)| tokens.eat(word)) {
                column.charset = Some((*set).to_owned());
            } else if tokens.eat_any(&["UNSIGNED", "ZEROFILL"]) {
                column.is_unsigned = true;
            } else if tokens.eat("NOT NULL") {
                column.is_required = true;
            } else if tokens.eat_any(&["UNIQUE KEY", "UNIQUE"]) {
                self.is_unique = true;
            } else if tokens.eat_any(&["PRIMARY KEY", "KEY"]) {
                column.key = Some(0);
            } else if tokens.eat("WITH SYSTEM VERSIONING") {
                self.is_versioned = true;
            } else if tokens.eat("ROW START") {
                self.is_row_start = true;
            } else if tokens.eat("FIRST") {
                self.place = Some(Place::First);
            } else if tokens.eat("AFTER") {
                self.place = tokens.name().map(|name| Place::After(name.to_owned()));
            } else if tokens.eat("SERIAL DEFAULT VALUE")
                || eat_charset(&mut tokens, &mut column.charset)
            {
            } else {
                // What follows these is a name or a value, whatever it looks like.
                _ = tokens.eat_any(&["DEFAULT", "REFERENCES", "CONSTRAINT"])
                    || tokens.eat_sign('.');
                tokens.skip();
            }
        }
    }
}

impl Column {
    pub fn is_named(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name)
            || !name.is_ascii() && self.name.to_lowercase() == name.to_lowercase()
    }

    /// Whether it has a character set.
    pub fn is_text(&self) -> bool {
        ["char", "text", "enum", "set"].iter().any(|end| self.type_name.ends_with(end))
    }

    /// Whether a `?` in a label may stand for a letter of four bytes, which servers cannot show.
    pub(super) fn may_have_lost_letters(&self) -> bool {
        matches!(
            self.charset.as_deref(),
            Some("utf8mb4" | "utf16" | "utf16le" | "utf32" | "gb18030")
        ) && self.labels.iter().any(|label| label.contains('?'))
    }

    /// The type that the log would show, but for the widths of lengths and labels.
    pub fn kind(&self) -> Option<Type> {
        let size =
            |index: usize, usual: u8| self.sizes.get(index).map_or(usual, |size| *size as u8);
        let string = |is_blob| Type::String { prefix: 2, is_blob, is_compressed: false };
        Some(match self.type_name.as_str() {
            "tinyint" => Type::Int(1),
            "smallint" => Type::Int(2),
            "mediumint" => Type::Int(3),
            "int" => Type::Int(4),
            "bigint" => Type::Int(8),
            "float" => Type::Float,
            "double" => Type::Double,
            "decimal" => {
                let precision = size(0, 10).clamp(1, 65);
                Type::Decimal { precision, scale: size(1, 0).min(precision) }
            }
            "bit" => Type::Bit(size(0, 1)),
            "year" => Type::Year,
            "date" => Type::Date,
            "time" => Type::Time(Some(size(0, 0))),
            "datetime" => Type::DateTime(Some(size(0, 0))),
            "timestamp" => Type::Timestamp(Some(size(0, 0))),
            "char" | "binary" | "uuid" | "inet4" | "inet6" => Type::Char(0),
            "varchar" | "varbinary" => string(false),
            "tinytext" | "text" | "mediumtext" | "longtext" => string(true),
            "tinyblob" | "blob" | "mediumblob" | "longblob" => string(true),
            "enum" => Type::Enum(1),
            "set" => Type::Set(1),
            "json" => Type::Json(4),
            "vector" => Type::Vector(4),
            "geometry" | "point" | "linestring" | "polygon" | "multipoint" | "multilinestring"
            | "multipolygon" | "geometrycollection" => Type::Geometry(4),
            _ => return None,
        })
    }

    /// Whether a column so declared can be logged as `logged`. Servers make a long `VARCHAR` a
    /// `TEXT` and a precise `FLOAT` a `DOUBLE`, and MariaDB has JSON and vectors as strings.
    pub fn fits(&self, logged: Type) -> bool {
        use Type::*;
        match (self.kind(), logged) {
            (Some(Float | Double), Float | Double) => true,
            (Some(Json(_) | Vector(_)), String { .. }) => true,
            (Some(Int(declared)), Int(logged)) => declared == logged,
            (Some(Time(digits)), Time(own))
            | (Some(DateTime(digits)), DateTime(own))
            | (Some(Timestamp(digits)), Timestamp(own)) => digits == own.or(Some(0)),
            (declared, _) => declared
                .is_some_and(|it| std::mem::discriminant(&it) == std::mem::discriminant(&logged)),
        }
    }

    /// How to read its values, which are stored as `kind`.
    pub fn codec(&self, kind: Type) -> Codec {
        let notation = match self.type_name.as_str() {
            "uuid" => Some(Notation::Uuid),
            "inet4" => Some(Notation::Inet4),
            "inet6" => Some(Notation::Inet6),
            _ => None,
        };
        let charset = match self.is_text() || self.type_name == "json" {
            true => self.charset.as_deref().and_then(Charset::named).unwrap_or_default(),
            false => Charset::Binary,
        };
        let labels = Some(self.labels.clone()).filter(|labels| !labels.is_empty());
        Codec { kind, is_unsigned: self.is_unsigned, charset, labels, notation }
    }

    /// The type as `SHOW COLUMNS` has it.
    pub fn type_text(&self) -> String {
        let labels = self.labels.iter().map(|label| format!("'{}'", label.replace('\'', "''")));
        let list =
            self.sizes.iter().map(u32::to_string).chain(labels).collect::<Vec<_>>().join(",");
        let list = if list.is_empty() { list } else { format!("({list})") };
        format!("{}{list}{}", self.type_name, if self.is_unsigned { " unsigned" } else { "" })
    }
}
