//! SQL text as tokens.

use std::borrow::Cow;

/// A piece of SQL in MySQL's dialect.
#[derive(Clone, Debug, PartialEq)]
pub enum Token<'a> {
    /// A keyword, a number, or a name with no quotes.
    Word(&'a str),
    /// A name or a string, which only its place tells apart.
    Quoted(Cow<'a, str>),
    /// Any other character.
    Sign(char),
}

/// Leaves out comments, but not those that servers run, such as `/*!50100 ... */`.
pub struct Lexer<'a> {
    length: usize,
    /// The text from the last token on, and from after it.
    last: &'a str,
    rest: &'a str,
    has_escapes: bool,
}

impl<'a> Iterator for Lexer<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        let is_in_word =
            |it: char| it.is_ascii_alphanumeric() || "_$".contains(it) || !it.is_ascii();
        loop {
            let text = self.rest.trim_ascii_start();
            self.last = text;
            let first = text.chars().next()?;
            let is_dashes =
                text.strip_prefix("--").is_some_and(|rest| rest.bytes().next() <= Some(b' '));
            if let Some(code) = text.strip_prefix("/*!").or(text.strip_prefix("/*M!")) {
                self.rest = code.trim_start_matches(|it: char| it.is_ascii_digit());
            } else if let Some(comment) = text.strip_prefix("/*") {
                self.rest = comment.split_once("*/").map_or("", |(_, rest)| rest);
            } else if let Some(rest) = text.strip_prefix("*/") {
                self.rest = rest;
            } else if first == '#' || is_dashes {
                self.rest = text.split_once('\n').map_or("", |(_, rest)| rest);
            } else if "`'\"".contains(first) {
                return Some(self.quoted(first, &text[1..]));
            } else if is_in_word(first) {
                let word;
                (word, self.rest) =
                    text.split_at(text.find(|it| !is_in_word(it)).unwrap_or(text.len()));
                return Some(Token::Word(word));
            } else {
                self.rest = &text[1..];
                return Some(Token::Sign(first));
            }
        }
    }
}

impl<'a> Lexer<'a> {
    /// With `has_escapes`, a backslash in a string begins an escape, as it does by default.
    pub fn new(text: &'a str, has_escapes: bool) -> Self {
        Self { length: text.len(), last: text, rest: text, has_escapes }
    }

    /// Where in the text the last token is, in bytes, with its quotes.
    pub fn span(&self) -> std::ops::Range<usize> {
        self.length - self.last.len()..self.length - self.rest.len()
    }

    fn quoted(&mut self, quote: char, text: &'a str) -> Token<'a> {
        let (mut letters, mut content) = (text.chars(), String::new());
        while let Some(letter) = letters.next() {
            if letter == '\\' && self.has_escapes && quote != '`' {
                match letters.next().unwrap_or(letter) {
                    '0' => content.push('\0'),
                    'b' => content.push('\x08'),
                    'n' => content.push('\n'),
                    'r' => content.push('\r'),
                    't' => content.push('\t'),
                    'Z' => content.push('\x1a'),
                    wildcard @ ('%' | '_') => content.extend(['\\', wildcard]),
                    other => content.push(other),
                }
            } else if letter != quote {
                content.push(letter);
            } else if letters.as_str().starts_with(quote) {
                content.extend(letters.next());
            } else {
                break;
            }
        }
        self.rest = letters.as_str();
        Token::Quoted(content.into())
    }
}

/// What is left of a statement, or of a part of one.
#[derive(Clone, Copy, Debug)]
pub struct Tokens<'a>(pub &'a [Token<'a>]);

impl<'a> Tokens<'a> {
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// Takes these keywords, which blanks part, if they come next.
    pub fn eat(&mut self, words: &str) -> bool {
        let mut rest = self.0.iter();
        let is_next = words.split(' ').all(|wanted| {
            matches!(rest.next(), Some(Token::Word(word)) if word.eq_ignore_ascii_case(wanted))
        });
        if is_next {
            self.0 = rest.as_slice();
        }
        is_next
    }

    pub fn eat_any(&mut self, choices: &[&str]) -> bool {
        choices.iter().any(|words| self.eat(words))
    }

    pub fn starts_with_any(mut self, choices: &[&str]) -> bool {
        self.eat_any(choices)
    }

    pub fn eat_sign(&mut self, sign: char) -> bool {
        self.0.first() == Some(&Token::Sign(sign)) && self.0.split_off_first().is_some()
    }

    pub fn name(&mut self) -> Option<&'a str> {
        let name = match self.0.first()? {
            Token::Word(word) => *word,
            Token::Quoted(text) => text,
            Token::Sign(_) => return None,
        };
        self.0 = &self.0[1..];
        Some(name)
    }

    /// Takes a part in parentheses, and gives what is in them.
    pub fn group(&mut self) -> Option<Self> {
        let mut depth = 0;
        self.0.first().filter(|first| **first == Token::Sign('('))?;
        let end = self.0.iter().position(|token| {
            depth += i32::from(*token == Token::Sign('(')) - i32::from(*token == Token::Sign(')'));
            depth == 0
        })?;
        let inner = Self(&self.0[1..end]);
        self.0 = &self.0[end + 1..];
        Some(inner)
    }

    /// Passes over a token, or a part in parentheses.
    pub fn skip(&mut self) {
        if self.0.first() != Some(&Token::Sign('(')) {
            self.0.split_off_first();
        } else if self.group().is_none() {
            self.0 = &[];
        }
    }

    /// Takes all up to and with these keywords, outside parentheses.
    pub fn skip_past(&mut self, words: &str) -> bool {
        while !self.is_empty() {
            if self.eat(words) {
                return true;
            }
            self.skip();
        }
        false
    }

    /// The parts between commas.
    pub fn list(mut self) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let start = Some(self.0).filter(|rest| !rest.is_empty())?;
            while !self.is_empty() && self.0[0] != Token::Sign(',') {
                self.skip();
            }
            let part = Self(&start[..start.len() - self.0.len()]);
            self.skip();
            Some(part)
        })
    }
}
