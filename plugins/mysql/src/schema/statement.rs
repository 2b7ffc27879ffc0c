//! What a logged statement is about.

use super::Name;
use super::tokens::{Lexer, Token, Tokens};

/// Enough to tell a statement's kind and table, without reading a long list of values.
const HEAD: usize = 64;
const NO_BACKSLASH_ESCAPES: u64 = 1 << 20;

/// A statement's tokens.
pub struct Sql<'a> {
    tokens: Vec<Token<'a>>,
    database: &'a str,
}

#[derive(Debug)]
pub enum Statement<'a> {
    Savepoint(&'a str),
    RollbackTo(&'a str),
    /// It changes rows that the log does not hold: of this table, if it names only one.
    Dml(Option<Name>),
    Ddl(Ddl<'a>),
    Other,
}

#[derive(Debug)]
pub enum Ddl<'a> {
    CreateDatabase { name: String, if_absent: bool, options: Tokens<'a> },
    AlterDatabase { name: String, options: Tokens<'a> },
    DropDatabase(String),
    CreateTable { name: Name, if_absent: bool, definition: Tokens<'a> },
    AlterTable { name: Name, clauses: Tokens<'a> },
    DropTables(Vec<Name>),
    RenameTables(Vec<(Name, Name)>),
    Truncate(Name),
    CreateIndex { table: Name, definition: Tokens<'a> },
    DropIndex { table: Name, is_primary: bool },
}

impl<'a> Sql<'a> {
    /// `database` is the session's.
    pub fn new(text: &'a str, database: &'a str, sql_mode: u64) -> Self {
        let mut lexer = Lexer::new(text, sql_mode & NO_BACKSLASH_ESCAPES == 0);
        let mut tokens: Vec<_> = lexer.by_ref().take(HEAD).collect();
        if !Tokens(&tokens).starts_with_any(&["INSERT", "REPLACE", "UPDATE", "DELETE"]) {
            tokens.extend(lexer);
        }
        Self { tokens, database }
    }

    pub fn statement(&self) -> Statement<'_> {
        let mut tokens = Tokens(&self.tokens);
        if tokens.eat("SET STATEMENT") {
            tokens.skip_past("FOR");
        }
        // MariaDB runs the statement that it analyzes.
        if tokens.eat("ANALYZE") && tokens.eat("FORMAT") {
            tokens.eat_sign('=');
            tokens.skip();
        }
        if tokens.eat("SAVEPOINT") {
            tokens.name().map_or(Statement::Other, Statement::Savepoint)
        } else if tokens.eat_any(&["ROLLBACK TO SAVEPOINT", "ROLLBACK TO"]) {
            tokens.name().map_or(Statement::Other, Statement::RollbackTo)
        } else if tokens.eat_any(&["INSERT", "REPLACE", "UPDATE", "DELETE"]) {
            let fillers =
                ["LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "QUICK", "IGNORE", "INTO", "FROM"];
            while tokens.eat_any(&fillers) {}
            let table = self.table(&mut tokens);
            let is_alone = tokens.0.first().is_none_or(|next| *next == Token::Sign('('))
                || tokens.starts_with_any(&["SET", "VALUE", "VALUES", "SELECT", "WHERE"]);
            Statement::Dml(table.filter(|_| is_alone))
        } else if tokens.starts_with_any(&["LOAD DATA", "LOAD XML", "SELECT", "DO", "CALL", "WITH"])
        {
            Statement::Dml(None)
        } else {
            self.ddl(tokens).map_or(Statement::Other, Statement::Ddl)
        }
    }

    pub fn table(&self, tokens: &mut Tokens<'_>) -> Option<Name> {
        let first = tokens.name()?;
        let (database, table) =
            if tokens.eat_sign('.') { (first, tokens.name()?) } else { (self.database, first) };
        Some((database.to_owned(), table.to_owned()))
    }

    fn ddl<'t>(&self, mut tokens: Tokens<'t>) -> Option<Ddl<'t>> {
        let verb = tokens.name()?.to_ascii_uppercase();
        while tokens.eat_any(&["OR REPLACE", "ONLINE", "OFFLINE", "IGNORE"]) {}
        let whole = tokens;
        tokens.eat_any(&["UNIQUE", "FULLTEXT", "SPATIAL", "VECTOR"]);
        let is_index = tokens.eat("INDEX");
        let is_table = !is_index && tokens.eat_any(&["TABLE", "TABLES"]);
        let is_database = !is_index && !is_table && tokens.eat_any(&["DATABASE", "SCHEMA"]);
        let if_absent = tokens.eat("IF NOT EXISTS");
        tokens.eat("IF EXISTS");
        Some(match verb.as_str() {
            "CREATE" if is_database => {
                Ddl::CreateDatabase { name: tokens.name()?.to_owned(), if_absent, options: tokens }
            }
            "ALTER" if is_database => {
                let options = ["DEFAULT", "CHARACTER", "CHARSET", "COLLATE", "READ ONLY"];
                let name =
                    if tokens.starts_with_any(&options) { self.database } else { tokens.name()? };
                Ddl::AlterDatabase { name: name.to_owned(), options: tokens }
            }
            "DROP" if is_database => Ddl::DropDatabase(tokens.name()?.to_owned()),
            "CREATE" if is_table => {
                Ddl::CreateTable { name: self.table(&mut tokens)?, if_absent, definition: tokens }
            }
            "ALTER" if is_table => {
                let name = self.table(&mut tokens)?;
                skip_wait(&mut tokens);
                Ddl::AlterTable { name, clauses: tokens }
            }
            "DROP" if is_table => {
                Ddl::DropTables(tokens.list().filter_map(|mut it| self.table(&mut it)).collect())
            }
            "RENAME" if is_table => {
                let pairs = tokens.list().map(|mut pair| {
                    let old = self.table(&mut pair)?;
                    pair.skip_past("TO");
                    Some((old, self.table(&mut pair)?))
                });
                Ddl::RenameTables(pairs.collect::<Option<_>>()?)
            }
            "TRUNCATE" => Ddl::Truncate(self.table(&mut tokens)?),
            "CREATE" if is_index => {
                tokens.skip_past("ON");
                Ddl::CreateIndex { table: self.table(&mut tokens)?, definition: whole }
            }
            "DROP" if is_index => {
                let is_primary = tokens.name()?.eq_ignore_ascii_case("PRIMARY");
                tokens.skip_past("ON");
                Ddl::DropIndex { table: self.table(&mut tokens)?, is_primary }
            }
            _ => return None,
        })
    }

    /// The tables that a statement names as its subjects, a new name after the old.
    pub fn tables(&self, ddl: &Ddl<'_>) -> Vec<Name> {
        match ddl {
            Ddl::CreateDatabase { .. } | Ddl::AlterDatabase { .. } | Ddl::DropDatabase(_) => vec![],
            Ddl::AlterTable { name, clauses } => {
                std::iter::once(name.clone()).chain(self.new_name(*clauses)).collect()
            }
            Ddl::DropTables(names) => names.clone(),
            Ddl::RenameTables(pairs) => {
                pairs.iter().flat_map(|(old, new)| [old.clone(), new.clone()]).collect()
            }
            Ddl::CreateTable { name: table, .. }
            | Ddl::Truncate(table)
            | Ddl::CreateIndex { table, .. }
            | Ddl::DropIndex { table, .. } => vec![table.clone()],
        }
    }

    /// The name that the clauses of an `ALTER TABLE` give their table.
    pub fn new_name(&self, clauses: Tokens<'_>) -> Option<Name> {
        let names = clauses.list().filter_map(|mut clause| {
            if !clause.eat("RENAME") || clause.starts_with_any(&["COLUMN", "INDEX", "KEY"]) {
                return None;
            }
            _ = clause.eat_any(&["TO", "AS"]) || clause.eat_sign('=');
            self.table(&mut clause)
        });
        names.last()
    }
}

impl Ddl<'_> {
    /// The database, if the statement is about a whole one.
    pub fn database(&self) -> Option<&str> {
        match self {
            Self::CreateDatabase { name, .. }
            | Self::AlterDatabase { name, .. }
            | Self::DropDatabase(name) => Some(name),
            _ => None,
        }
    }

    /// Whether it is a `CREATE TABLE ... SELECT`, which a log of rows never holds as such.
    pub fn copies_rows(&self) -> bool {
        let is_select = |token: &Token<'_>| Tokens(std::slice::from_ref(token)).eat("SELECT");
        matches!(self, Self::CreateTable { definition, .. } if definition.0.iter().any(is_select))
    }
}

fn skip_wait(tokens: &mut Tokens<'_>) {
    if !tokens.eat("NOWAIT") && tokens.eat("WAIT") {
        tokens.skip();
    }
}
