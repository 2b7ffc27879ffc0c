//! Putting the names of copies into a statement about a table or an index.

use anyhow::{Context as _, ensure};
use flumen_engine::Result;
use flumen_mysql::ddl::{Lexer, Token, Tokens};

/// A name with no database is in `session`, or after `REFERENCES` in the table's `own`.
pub fn rewrite(
    sql: &str,
    session: &str,
    own: &str,
    copy_of: impl Fn(&str, &str) -> Result<String>,
) -> Result<String> {
    let mut lexer = Lexer::new(sql, true);
    let (tokens, bounds): (Vec<_>, Vec<_>) =
        std::iter::from_fn(|| Some((lexer.next()?, lexer.span()))).unzip();
    ensure!(
        !tokens.iter().rev().skip(1).any(|token| *token == Token::Sign(';')),
        "it is more than one statement"
    );
    let (mut rest, mut out, mut copied) = (Tokens(&tokens), String::new(), 0);
    // How many tokens were left after the statement's own table.
    let mut after_subject = None;
    while !rest.is_empty() {
        let database = match after_subject {
            None if rest.eat_any(&["TABLE IF NOT EXISTS", "TABLE IF EXISTS", "TABLE", "ON"]) => {
                session
            }
            Some(left) if rest.0.len() + 1 >= left && rest.eat("LIKE") => session,
            Some(_) if rest.eat("REFERENCES") => own,
            Some(_)
                if !rest.starts_with_any(&["RENAME COLUMN", "RENAME INDEX", "RENAME KEY"])
                    && rest.eat_any(&["RENAME TO", "RENAME AS", "RENAME"]) =>
            {
                session
            }
            _ => {
                rest.0 = &rest.0[1..];
                continue;
            }
        };
        let first = tokens.len() - rest.0.len();
        let mut name = (database, rest.name().context("a table's name is missing")?);
        if rest.eat_sign('.') {
            name = (name.1, rest.name().context("a table's name is missing")?);
        }
        out.push_str(&sql[copied..bounds[first].start]);
        out.push_str(&copy_of(name.0, name.1)?);
        copied = bounds[tokens.len() - rest.0.len() - 1].end;
        after_subject.get_or_insert(rest.0.len());
    }
    Ok(out + &sql[copied..])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn marked(sql: &str) -> Result<String> {
        rewrite(sql, "session", "own", |database, table| Ok(format!("<{database} {table}>")))
    }

    #[test]
    fn names_of_tables_are_replaced_and_nothing_else() {
        for (sql, expected) in [
            (
                "ALTER TABLE t ADD t int COMMENT 'TABLE t'",
                "ALTER TABLE <session t> ADD t int COMMENT 'TABLE t'",
            ),
            (
                "create table /*!32312 if not exists*/ `d` . `a``b`(like c)",
                "create table /*!32312 if not exists*/ <d a`b>(like <session c>)",
            ),
            (
                "CREATE TABLE é (a int REFERENCES b (c) ON DELETE CASCADE, CHECK (a LIKE b))",
                "CREATE TABLE <session é> (a int REFERENCES <own b> (c) ON DELETE CASCADE, CHECK (a LIKE b))",
            ),
            (
                "ALTER TABLE a RENAME COLUMN b TO c, RENAME d.e;",
                "ALTER TABLE <session a> RENAME COLUMN b TO c, RENAME <d e>;",
            ),
            (
                "/* TABLE x */ CREATE INDEX i ON d.t (a)",
                "/* TABLE x */ CREATE INDEX i ON <d t> (a)",
            ),
        ] {
            assert_eq!(marked(sql).unwrap(), expected);
        }
    }

    #[test]
    fn a_second_statement_is_refused() {
        assert!(marked("ALTER TABLE a FORCE; DROP TABLE b").is_err());
    }
}
