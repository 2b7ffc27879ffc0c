//! Clauses of `ALTER TABLE` that would give a copy other values than they gave its source.

use anyhow::ensure;
use flumen_engine::Result;
use flumen_mysql::ddl::{Token, Tokens};

use crate::database::Table;

const IN_ZONE: &str = "its result depends on the time zone of the source's session";

/// `tokens` from each of them on, parentheses included.
fn tails(tokens: Tokens<'_>) -> impl Iterator<Item = Tokens<'_>> {
    (0..tokens.0.len()).map(move |start| Tokens(&tokens.0[start..]))
}

pub fn mentions(tokens: Tokens<'_>, choices: &[&str]) -> bool {
    tails(tokens).any(|tail| tail.starts_with_any(choices))
}

/// Refuses a clause whose result depends on more than `table`.
pub fn check(mut clause: Tokens<'_>, table: &Table) -> Result<()> {
    let moves_rows = ["EXCHANGE", "IMPORT", "CONVERT TABLE", "CONVERT PARTITION"];
    ensure!(!clause.starts_with_any(&moves_rows), "the log does not hold its rows");
    let renames = clause.eat("CHANGE");
    if renames || clause.eat("MODIFY") {
        clause.eat("COLUMN");
        clause.eat("IF EXISTS");
        let column = clause.name().and_then(|name| table.column(name).ok());
        if renames {
            clause.skip();
        }
        let is_instant = clause.eat("TIMESTAMP");
        ensure!(
            column.is_none_or(|index| (table.columns[index].declared == "timestamp") == is_instant),
            IN_ZONE
        );
    } else if clause.eat("ADD") {
        for default in tails(clause).filter_map(|mut tail| tail.eat("DEFAULT").then_some(tail)) {
            ensure!(
                is_literal(default),
                "the log does not hold the values that its default gives to old rows"
            );
            let is_date =
                matches!(default.0, [Token::Quoted(text), ..] if !text.starts_with("0000"));
            ensure!(!(is_date && mentions(clause, &["TIMESTAMP"])), IN_ZONE);
        }
    }
    Ok(())
}

fn is_literal(value: Tokens<'_>) -> bool {
    match value.0 {
        [Token::Sign('-' | '+' | '.'), rest @ ..] => is_literal(Tokens(rest)),
        [Token::Quoted(_), ..] => true,
        [Token::Word(word), ..] if word.starts_with(|letter: char| letter.is_ascii_digit()) => true,
        // Such as x'00' and _utf8'a'.
        [Token::Word(word), Token::Quoted(_), ..] => word.len() == 1 || word.starts_with('_'),
        _ => value.starts_with_any(&["NULL", "TRUE", "FALSE"]),
    }
}
