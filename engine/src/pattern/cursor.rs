//! Reading the characters and escapes of a Java pattern.

/// The deepest nesting of groups and classes.
const DEEPEST: usize = 50;

/// Java's inline flags.
#[derive(Clone, Copy, Default)]
pub struct Flags {
    pub ignore_case: bool,
    pub unicode_case: bool,
    pub unicode_classes: bool,
    pub multiline: bool,
    pub dot_all: bool,
    pub unix_lines: bool,
    pub comments: bool,
}

impl Flags {
    /// Switches the flag that `letter` stands for, if there is one.
    pub fn set(&mut self, letter: char, on: bool) -> bool {
        match letter {
            'i' => self.ignore_case = on,
            'u' => self.unicode_case = on,
            'U' => (self.unicode_classes, self.unicode_case) = (on, on),
            'm' => self.multiline = on,
            's' => self.dot_all = on,
            'd' => self.unix_lines = on,
            'x' => self.comments = on,
            _ => return false,
        }
        true
    }
}

/// A place in a pattern, and the flags that hold there.
#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    pub rest: &'a str,
    pub flags: Flags,
    depth: usize,
}

/// `pattern` with an escape for each character between `\Q` and `\E`.
pub fn expand_quotes(pattern: &str) -> String {
    let (mut out, mut rest) = (String::new(), pattern);
    while let Some((plain, escape)) = rest.split_once('\\') {
        out += plain;
        if let Some(quote) = escape.strip_prefix('Q') {
            let (quoted, after) = quote.split_once(r"\E").unwrap_or((quote, ""));
            out.extend(quoted.chars().map(hex_escape));
            rest = after;
        } else {
            let mut letters = escape.chars();
            out.extend(['\\'].into_iter().chain(letters.next()));
            rest = letters.as_str();
        }
    }
    out + rest
}

/// `letter` in a form that Java and both engines take literally.
pub fn hex_escape(letter: char) -> String {
    format!(r"\x{{{:X}}}", u32::from(letter))
}

impl<'a> Cursor<'a> {
    pub fn new(pattern: &'a str) -> Self {
        Self { rest: pattern, flags: Flags::default(), depth: 0 }
    }

    /// The next character, after any blanks and comments that `(?x)` allows.
    pub fn peek(&mut self) -> Option<char> {
        while self.flags.comments {
            self.rest = self.rest.trim_start_matches([' ', '\t', '\n', '\x0b', '\x0c', '\r']);
            if !self.rest.starts_with('#') {
                break;
            }
            self.take_while(|letter| !matches!(letter, '\n' | '\r'));
        }
        self.rest.chars().next()
    }

    pub fn take(&mut self) -> Option<char> {
        self.peek();
        self.take_raw()
    }

    fn take_raw(&mut self) -> Option<char> {
        let letter = self.rest.chars().next()?;
        self.rest = &self.rest[letter.len_utf8()..];
        Some(letter)
    }

    /// Moves past `text` if it comes next.
    pub fn eat(&mut self, text: &str) -> bool {
        self.peek();
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    pub fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let end = self.rest.find(|letter| !wanted(letter)).unwrap_or(self.rest.len());
        let (taken, rest) = self.rest.split_at(end);
        self.rest = rest;
        taken
    }

    /// The text up to `end`, which is passed too.
    pub fn take_until(&mut self, end: char) -> Result<&'a str, String> {
        let taken = self.take_while(|letter| letter != end);
        self.take_raw().map(|_| taken).ok_or(format!("a `{end}` is missing"))
    }

    pub fn descend(&mut self) -> Result<(), String> {
        self.depth += 1;
        if self.depth > DEEPEST {
            return Err(format!("it nests deeper than {DEEPEST} levels"));
        }
        Ok(())
    }

    pub fn ascend(&mut self) {
        self.depth -= 1;
    }

    /// The character after a backslash.
    pub fn escape_letter(&mut self) -> Result<char, String> {
        self.take_raw().ok_or("it ends in a lone backslash".to_owned())
    }

    /// The code point of the escape that begins with `letter`. It may be a lone surrogate.
    pub fn escaped_code(&mut self, letter: char) -> Result<u32, String> {
        let code = match letter {
            't' => Some(0x09),
            'n' => Some(0x0A),
            'f' => Some(0x0C),
            'r' => Some(0x0D),
            'a' => Some(0x07),
            'e' => Some(0x1B),
            'c' => self.take_raw().map(|letter| u32::from(letter) ^ 0x40),
            '0' => (1..=3).rev().find_map(|digits| self.number(digits, 8, 0o377)),
            'x' if self.eat("{") => u32::from_str_radix(self.take_until('}')?, 16).ok(),
            'x' => self.number(2, 16, 0xFF),
            'u' => self.number(4, 16, 0xFFFF).map(|unit| self.with_low_surrogate(unit)),
            'N' | 'X' => return Err(format!(r"`\{letter}` is not supported")),
            _ if letter.is_ascii_alphanumeric() => {
                return Err(format!(r"`\{letter}` has no meaning here"));
            }
            _ => Some(letter.into()),
        };
        code.filter(|code| *code <= char::MAX.into())
            .ok_or(format!(r"`\{letter}` is not followed by a character's code"))
    }

    fn number(&mut self, digits: usize, radix: u32, most: u32) -> Option<u32> {
        let (text, rest) = self.rest.split_at_checked(digits)?;
        let number = u32::from_str_radix(text, radix).ok().filter(|number| *number <= most)?;
        self.rest = rest;
        Some(number)
    }

    fn with_low_surrogate(&mut self, high: u32) -> u32 {
        let mut ahead = *self;
        if (0xD800..0xDC00).contains(&high)
            && ahead.eat(r"\u")
            && let Some(low @ 0xDC00..) = ahead.number(4, 16, 0xDFFF)
        {
            *self = ahead;
            return 0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00);
        }
        high
    }
}
