//! The tables as the log's DDL has left them.
//!
//! Every table is followed, captured or not, since one may be renamed into another's place. A table
//! whose DDL is not understood is forgotten, so that its columns are numbered and never misnamed.

mod column;
#[expect(missing_docs)]
pub mod statement;
mod table;
#[cfg(test)]
mod tests;
#[expect(missing_docs)]
pub mod tokens;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use flumen_engine::storage::{Changes, Journal};
use serde::{Deserialize, Serialize};

pub use column::Column;
pub use statement::{Ddl, Sql, Statement};
pub use table::Table;
use tokens::Tokens;

/// A database and a table in it.
pub type Name = (String, String);

/// Among its peers in lower case, since some servers take names in any case and log them in that.
type Key = (Name, Name);

const PREFIX: &str = "schema/";

/// A database is kept as a table with no name and no columns.
#[derive(Debug, Default)]
pub struct Schemas {
    tables: BTreeMap<Key, Table>,
    unsaved: Changes,
}

/// The names in a [`Schemas`].
#[derive(Clone, Debug)]
pub struct Known(BTreeSet<Name>);

impl Known {
    /// With an empty `table`, it asks for the database.
    pub fn knows(&self, database: &str, table: &str) -> bool {
        self.0.contains(&(database.to_owned(), table.to_owned()))
    }
}

#[derive(Deserialize, Serialize)]
struct Entry<T> {
    database: String,
    name: String,
    table: T,
}

/// What the log says of a statement beside its text.
#[derive(Clone, Copy, Debug, Default)]
pub struct Circumstances {
    /// The server's character set, which a new database takes.
    pub server_charset: Option<&'static str>,
    /// Whether a `CREATE DATABASE IF NOT EXISTS` is known to have created it.
    pub creates_database: bool,
    pub creates_table: bool,
}

/// The tables whose columns or names a statement may change. A whole database has an empty name.
pub fn tables_changed_by(database: &str, statement: &str) -> Vec<Name> {
    let sql = Sql::new(statement, database, 0);
    match sql.statement() {
        Statement::Ddl(Ddl::Truncate(_)) => Vec::new(),
        Statement::Ddl(ddl) => {
            ddl.database().map_or_else(|| sql.tables(&ddl), |name| vec![whole(name)])
        }
        _ => Vec::new(),
    }
}

fn whole(database: &str) -> Name {
    (database.to_owned(), String::new())
}

fn folded(name: &Name) -> Name {
    (name.0.to_lowercase(), name.1.to_lowercase())
}

fn journal_key((database, table): &Name) -> String {
    format!("{PREFIX}{}/{table}", database.replace('%', "%25").replace('/', "%2F"))
}

impl Schemas {
    pub fn load(journal: &Journal) -> Result<Self> {
        let entries = journal.entries::<Entry<Table>>(PREFIX)?.into_iter().map(|(_, entry)| {
            let name = (entry.database, entry.name);
            ((folded(&name), name), entry.table)
        });
        Ok(Self { tables: entries.collect(), unsaved: Changes::default() })
    }

    /// What has changed since the last call, for the journal.
    pub fn take_changes(&mut self) -> Changes {
        std::mem::take(&mut self.unsaved)
    }

    pub fn known(&self) -> Known {
        Known(self.tables.keys().map(|(_, name)| name.clone()).collect())
    }

    pub fn get(&self, name: &Name) -> Option<&Table> {
        self.tables.get(&self.find(name)?)
    }

    /// The entry of this name, or else the only one that differs from it in case alone.
    fn find(&self, name: &Name) -> Option<Key> {
        let key = (folded(name), name.clone());
        if self.tables.contains_key(&key) {
            return Some(key);
        }
        let later = self.tables.range((key.0.clone(), Name::default())..).map(|(key, _)| key);
        let mut peers = later.take_while(|peer| peer.0 == key.0);
        peers.next().filter(|_| peers.next().is_none()).cloned()
    }

    fn put(&mut self, name: &Name, table: Table) {
        let entry = Entry { database: name.0.clone(), name: name.1.clone(), table: &table };
        self.unsaved.set(journal_key(name), &entry);
        self.tables.insert((folded(name), name.clone()), table);
    }

    fn remove(&mut self, key: &Key) -> Option<Table> {
        self.tables.remove(key).inspect(|_| self.unsaved.remove(journal_key(&key.1)))
    }

    fn take(&mut self, name: &Name) -> Option<Table> {
        self.remove(&self.find(name)?)
    }

    /// Gives a name to a table, or to one that is not known.
    fn replace(&mut self, name: &Name, table: Option<Table>) {
        match table {
            Some(table) => self.put(name, table),
            None => _ = self.remove(&(folded(name), name.clone())),
        }
    }

    fn drop_database(&mut self, database: &str) {
        let stored = self.find(&whole(database)).map_or(database.to_owned(), |key| key.1.0);
        self.remove_tables_of(database, &stored);
    }

    /// The database's name may be `stored` in another case.
    fn remove_tables_of(&mut self, database: &str, stored: &str) {
        let first = (folded(&whole(database)), Name::default());
        let later = self.tables.range(&first..).map(|(key, _)| key);
        let own = later.take_while(|key| key.0.0 == first.0.0);
        let doomed: Vec<_> =
            own.filter(|key| [database, stored].contains(&&*key.1.0)).cloned().collect();
        doomed.iter().for_each(|key| _ = self.remove(key));
    }

    /// Takes in a `CREATE` from a server, which says how things are whatever was known, and gives
    /// the name of its table.
    pub fn define(&mut self, database: &str, statement: &str) -> Result<Option<Name>> {
        let sql = Sql::new(statement, database, 0);
        match sql.statement() {
            Statement::Ddl(Ddl::CreateDatabase { name, options, .. }) => {
                self.put(&whole(&name), Table { charset: charset_in(options), ..Table::default() });
                Ok(None)
            }
            Statement::Ddl(ddl) => {
                let Some(name) = sql.tables(&ddl).pop() else { return Ok(None) };
                let earlier = self.get(&name).cloned().unwrap_or_default();
                self.apply(&sql, &ddl, Circumstances::default())?;
                if let Some(mut table) = self.take(&name) {
                    // The log's own DDL has the true labels. Without it, values are numbered.
                    for column in
                        table.columns.iter_mut().filter(|column| column.may_have_lost_letters())
                    {
                        let same = earlier.columns.iter().find(|same| {
                            same.name == column.name && same.labels.len() == column.labels.len()
                        });
                        column.labels = same.map(|same| same.labels.clone()).unwrap_or_default();
                    }
                    self.put(&name, table);
                }
                Ok(Some(name))
            }
            _ => Ok(None),
        }
    }

    /// Follows a statement. After an error, the table that it is about is no longer known.
    pub fn apply(&mut self, sql: &Sql<'_>, ddl: &Ddl<'_>, known: Circumstances) -> Result<()> {
        let result = self.follow(sql, ddl, known);
        let made = match ddl {
            Ddl::CreateTable { .. } | Ddl::AlterTable { .. } => {
                Vec::from_iter(sql.tables(ddl).pop())
            }
            Ddl::RenameTables(pairs) => pairs.iter().map(|(_, new)| new.clone()).collect(),
            _ => Vec::new(),
        };
        for name in made {
            let database = self.get(&whole(&name.0)).filter(|database| database.is_complete);
            if let Some(database) = database.filter(|_| self.get(&name).is_none()).cloned() {
                self.take(&whole(&name.0));
                self.put(&whole(&name.0), Table { is_complete: false, ..database });
            }
        }
        result
    }

    fn follow(&mut self, sql: &Sql<'_>, ddl: &Ddl<'_>, known: Circumstances) -> Result<()> {
        match ddl {
            Ddl::CreateDatabase { name, if_absent, options } => {
                if !if_absent || known.creates_database {
                    // It may replace one.
                    self.remove_tables_of(name, name);
                    let charset = charset_in(*options).or(known.server_charset.map(str::to_owned));
                    self.put(
                        &whole(name),
                        Table { charset, is_complete: true, ..Table::default() },
                    );
                }
            }
            Ddl::AlterDatabase { name, options } => {
                if let Some(charset) = charset_in(*options) {
                    let database = self.take(&whole(name)).unwrap_or_default();
                    self.put(&whole(name), Table { charset: Some(charset), ..database });
                }
            }
            Ddl::DropDatabase(name) => self.drop_database(name),
            Ddl::CreateTable { name, if_absent, definition } => {
                // MySQL logs this even if the table exists, and it may have been altered since.
                let is_new = self.get(&whole(&name.0)).is_some_and(|database| database.is_complete)
                    && self.get(name).is_none();
                if !if_absent || known.creates_table || is_new {
                    self.replace(name, None);
                    ensure!(!ddl.copies_rows(), "its columns come from a query");
                    let table = self.created(sql, name, *definition)?;
                    self.replace(name, table);
                }
            }
            Ddl::AlterTable { name, clauses } => {
                let (mut table, new_name) = (self.take(name), sql.new_name(*clauses));
                let name = new_name.as_ref().unwrap_or(name);
                self.replace(name, None);
                table.as_mut().map_or(Ok(()), |table| table.alter(*clauses))?;
                self.replace(name, table);
            }
            Ddl::DropTables(names) => {
                for name in names {
                    // A server that ignores case logs this one statement in lower case.
                    if *name == folded(name) {
                        self.take(name);
                    }
                    self.replace(name, None);
                }
            }
            Ddl::RenameTables(pairs) => {
                for (old, new) in pairs {
                    let table = self.take(old);
                    self.replace(new, table);
                }
            }
            Ddl::CreateIndex { table: name, definition } => {
                if let Some(mut table) = self.take(name) {
                    table.constrain(*definition);
                    self.put(name, table);
                }
            }
            Ddl::DropIndex { table: name, is_primary: true } => {
                if let Some(mut table) = self.take(name) {
                    table.columns.iter_mut().for_each(|column| column.key = None);
                    self.put(name, table);
                }
            }
            Ddl::DropIndex { .. } | Ddl::Truncate(_) => {}
        }
        Ok(())
    }

    fn created(&self, sql: &Sql<'_>, name: &Name, definition: Tokens<'_>) -> Result<Option<Table>> {
        let mut like = { definition }.group().unwrap_or(definition);
        if like.eat("LIKE") {
            return Ok(self.get(&sql.table(&mut like).context("LIKE names no table")?).cloned());
        }
        let charset = self.get(&whole(&name.0)).and_then(|database| database.charset.clone());
        Table::create(definition, charset).map(Some)
    }
}

fn charset_in(mut options: Tokens<'_>) -> Option<String> {
    let mut charset = None;
    while !options.is_empty() {
        if !column::eat_charset(&mut options, &mut charset) {
            options.skip();
        }
    }
    charset
}
