//! Conditions on headers.
//!
//! ```text
//! any  = all { "or" all }
//! all  = one { "and" one }
//! one  = "not" one | "(" any ")" | word [ operator word | ["not"] "in" "(" word { "," word } ")" ]
//! word = text in single or double quotes, or with no blank, bracket, comma or operator in it
//! ```

use flumen_engine::Result;
use flumen_engine::pattern::Pattern;

const DEEPEST: usize = 50;
const SIGNS: [char; 12] = ['(', ')', ',', '=', '!', '<', '>', '~', '&', '|', '\'', '"'];

type Comparison = fn(&f64, &f64) -> bool;

pub enum Condition {
    Any(Vec<Condition>),
    All(Vec<Condition>),
    Not(Box<Condition>),
    /// It is false for an event that lacks the header.
    Header(String, Test),
}

pub enum Test {
    IsThere,
    OneOf(Vec<String>),
    Finds(Pattern),
    Number(Comparison, f64),
}

impl Condition {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut parser = Parser { rest: text };
        let condition = parser.any(0)?;
        if !parser.rest.trim().is_empty() {
            return Err(parser.expected("`and`, `or` or an operator such as `==`"));
        }
        Ok(condition)
    }

    /// It fails if a regex needs too much backtracking.
    pub fn holds<'a>(&self, header: &impl Fn(&str) -> Option<&'a str>) -> Result<bool> {
        Ok(match self {
            Self::Any(parts) | Self::All(parts) => {
                let decisive = matches!(self, Self::Any(_));
                for part in parts {
                    if part.holds(header)? == decisive {
                        return Ok(decisive);
                    }
                }
                !decisive
            }
            Self::Not(inner) => !inner.holds(header)?,
            Self::Header(name, test) => match (header(name), test) {
                (None, _) => false,
                (Some(_), Test::IsThere) => true,
                (Some(value), Test::OneOf(values)) => values.iter().any(|known| known == value),
                (Some(value), Test::Finds(regex)) => regex.is_match(value.as_bytes())?,
                (Some(value), Test::Number(compare, bound)) => {
                    value.trim().parse().is_ok_and(|number| compare(&number, bound))
                }
            },
        })
    }

    fn negated(self) -> Self {
        Self::Not(Box::new(self))
    }
}

struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn any(&mut self, depth: usize) -> Result<Condition, String> {
        self.several(["or", "||"], |parser| parser.all(depth)).map(Condition::Any)
    }

    fn all(&mut self, depth: usize) -> Result<Condition, String> {
        self.several(["and", "&&"], |parser| parser.one(depth)).map(Condition::All)
    }

    fn several<T, const N: usize>(
        &mut self,
        separators: [&str; N],
        item: impl Fn(&mut Self) -> Result<T, String>,
    ) -> Result<Vec<T>, String> {
        let mut items = vec![item(self)?];
        while separators.iter().any(|separator| self.eat(separator)) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn one(&mut self, depth: usize) -> Result<Condition, String> {
        if depth > DEEPEST {
            return Err(format!("it nests deeper than {DEEPEST} levels"));
        }
        if self.eat("not") || self.eat("!") {
            return self.one(depth + 1).map(Condition::negated);
        }
        if self.eat("(") {
            let inner = self.any(depth + 1)?;
            return self.require(")").map(|()| inner);
        }
        let name = self.word("a header's name")?;
        let operators = ["==", "=~", "=", "!=", "!~", "<=", ">=", "<", ">", "in", "not"];
        let operator = operators.into_iter().find(|operator| self.eat(operator));
        let condition = Condition::Header(
            name,
            operator.map_or(Ok(Test::IsThere), |operator| self.test(operator))?,
        );
        Ok(if matches!(operator, Some("!=" | "!~" | "not")) {
            condition.negated()
        } else {
            condition
        })
    }

    fn test(&mut self, operator: &str) -> Result<Test, String> {
        let compare: Comparison = match operator {
            "<" => f64::lt,
            "<=" => f64::le,
            ">" => f64::gt,
            ">=" => f64::ge,
            "=~" | "!~" => return Pattern::new(&self.word("a regex")?).map(Test::Finds),
            "in" | "not" => {
                if operator == "not" {
                    self.require("in")?;
                }
                self.require("(")?;
                let values = self.several([","], |parser| parser.word("a value"))?;
                return self.require(")").map(|()| Test::OneOf(values));
            }
            _ => return Ok(Test::OneOf(vec![self.word("a value")?])),
        };
        let word = self.word("a number")?;
        let bound =
            word.parse().map_err(|_| format!("`{operator}` needs a number, not `{word}`"))?;
        Ok(Test::Number(compare, bound))
    }

    fn word(&mut self, wanted: &str) -> Result<String, String> {
        self.rest = self.rest.trim_start();
        let (word, rest) = match self.rest.chars().next() {
            Some(quote @ ('\'' | '"')) => {
                self.rest[1..].split_once(quote).ok_or(format!("a `{quote}` is not closed"))?
            }
            _ if self.bare_word().is_empty() => return Err(self.expected(wanted)),
            _ => self.rest.split_at(self.bare_word().len()),
        };
        self.rest = rest;
        Ok(word.to_owned())
    }

    fn bare_word(&self) -> &'a str {
        let mut words =
            self.rest.split(|letter: char| letter.is_whitespace() || SIGNS.contains(&letter));
        words.next().unwrap_or_default()
    }

    /// Moves past a sign, or a keyword in any letter case, if it comes next.
    fn eat(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start();
        let found = if token.starts_with(SIGNS) {
            self.rest.starts_with(token)
        } else {
            self.bare_word().eq_ignore_ascii_case(token)
        };
        self.rest = &self.rest[if found { token.len() } else { 0 }..];
        found
    }

    fn require(&mut self, token: &str) -> Result<(), String> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    fn expected(&self, wanted: &str) -> String {
        match self.rest.trim() {
            "" => format!("{wanted} is missing at the end"),
            rest => format!("{wanted} is missing before `{rest}`"),
        }
    }
}
