//! The user name and password in Java's login configuration.

/// The `username` and `password` of the first login module in `text`, which is the value of
/// `sasl.jaas.config` or, given a `section`, a whole file.
pub(super) fn credentials(text: &str, section: Option<&str>) -> Option<(String, String)> {
    let mut tokens = Tokens(text);
    if let Some(section) = section {
        tokens.find(|token| matches!(token, Token::Word(word) if word == section))?;
    }
    let module: Vec<_> = tokens.take_while(|token| *token != Token::Mark(';')).collect();
    let option = |wanted: &str| {
        module.windows(3).find_map(|tokens| match tokens {
            [Token::Word(name), Token::Mark('='), Token::Word(value)] if name == wanted => {
                Some(value.clone())
            }
            _ => None,
        })
    };
    option("username").zip(option("password"))
}

#[derive(PartialEq)]
enum Token {
    Word(String),
    Mark(char),
}

struct Tokens<'a>(&'a str);

impl Iterator for Tokens<'_> {
    type Item = Token;

    fn next(&mut self) -> Option<Token> {
        const MARKS: [char; 4] = ['=', ';', '{', '}'];
        loop {
            self.0 = self.0.trim_start();
            let end_of_comment = match self.0.as_bytes() {
                [b'/', b'/', ..] => "\n",
                [b'/', b'*', ..] => "*/",
                _ => break,
            };
            self.0 = self.0.split_once(end_of_comment)?.1;
        }
        let mut letters = self.0.chars();
        let token = match letters.next()? {
            mark if MARKS.contains(&mark) => Token::Mark(mark),
            quote @ ('"' | '\'') => {
                let mut word = String::new();
                loop {
                    match letters.next()? {
                        '\\' => word.push(letters.next()?),
                        letter if letter == quote => break Token::Word(word),
                        letter => word.push(letter),
                    }
                }
            }
            _ => {
                let end =
                    self.0.find(|letter: char| letter.is_whitespace() || MARKS.contains(&letter));
                let (word, rest) = self.0.split_at(end.unwrap_or(self.0.len()));
                letters = rest.chars();
                Token::Word(word.to_owned())
            }
        };
        self.0 = letters.as_str();
        Some(token)
    }
}
