//! From Java's syntax to that of the two engines.
//!
//! Flags are applied here: the output holds only explicit sets, plain groups and assertions.

use super::class::{self, Set};
use super::cursor::{Cursor, Flags, expand_quotes, hex_escape};

/// The class that holds no character.
const NOTHING: &str = r"[^\x{0}-\x{10FFFF}]";

#[derive(Default)]
pub struct Translation {
    /// Right for a text with plain lines, unless the pattern backtracks.
    pub linear: String,
    /// Right for every text.
    pub exact: String,
    pub traits: Traits,
    pub names: Vec<Option<String>>,
}

/// What a pattern asks of the engine that runs it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traits {
    pub backtracks: bool,
    pub sees_last_line_end: bool,
    pub sees_every_line_end: bool,
    /// Whether it matters that bad bytes count as U+FFFD.
    pub sees_bad_bytes: bool,
    /// Whether a back-reference ignores case beyond ASCII.
    pub folds_unicode: bool,
}

pub fn translate(pattern: &str) -> Result<Translation, String> {
    let pattern = expand_quotes(pattern);
    let mut translator =
        Translator { cursor: Cursor::new(&pattern), out: Translation::default(), last_referred: 0 };
    translator.alternatives()?;
    let Translator { mut cursor, out, last_referred } = translator;
    if cursor.peek().is_some() {
        return Err(r"a `)` has no `(`; write `\)` for the character itself".to_owned());
    }
    if last_referred > out.names.len() {
        return Err(format!(r"`\{last_referred}` refers to a group that is not there"));
    }
    Ok(out)
}

fn group_named(names: &[Option<String>], name: &str) -> Option<usize> {
    names.iter().position(|known| known.as_deref() == Some(name)).map(|index| index + 1)
}

struct Translator<'a> {
    cursor: Cursor<'a>,
    out: Translation,
    /// The highest group that a back-reference names.
    last_referred: usize,
}

impl<'a> Translator<'a> {
    /// Reads up to a `)` or the end.
    fn alternatives(&mut self) -> Result<(), String> {
        while let Some(letter) = self.cursor.peek().filter(|letter| *letter != ')') {
            if letter == '{' {
                // Java lets a count with nothing before it repeat the empty text.
                self.quantifier()?;
                continue;
            }
            self.cursor.take();
            let starts = (self.out.linear.len(), self.out.exact.len());
            if self.atom(letter)? {
                self.repeat(starts)?;
            }
        }
        Ok(())
    }

    /// Translates what begins with `letter`, and says whether a quantifier may follow it.
    fn atom(&mut self, letter: char) -> Result<bool, String> {
        let flags = self.cursor.flags;
        match letter {
            '|' => {
                self.push("|");
                return Ok(false);
            }
            '(' => return self.group(),
            '*' | '+' | '?' => {
                return Err(format!(
                    r"a `{letter}` has nothing to repeat; write `\{letter}` for the character itself"
                ));
            }
            '[' => class::bracketed(&mut self.cursor).map(|set| self.push_set(&set))?,
            '\\' => self.escape()?,
            '.' => self.push_set(&class::dot(flags)),
            '^' if flags.multiline => self.line_start(),
            '^' => self.push(r"\A"),
            '$' => self.line_end(flags.multiline),
            _ => self.push_code(letter.into()),
        }
        Ok(true)
    }

    fn group(&mut self) -> Result<bool, String> {
        let outer = self.cursor.flags;
        let special = ["?=", "?!", "?>", "?<=", "?<!"];
        if let Some(kind) = special.into_iter().find(|kind| self.cursor.eat(kind)) {
            self.out.traits.backtracks = true;
            self.push(&format!("({kind}"));
        } else if self.cursor.eat("?<") {
            let name = self.group_name()?;
            if group_named(&self.out.names, name).is_some() {
                return Err(format!("two groups are called `{name}`"));
            }
            self.out.names.push(Some(name.to_owned()));
            self.push("(");
        } else if self.cursor.eat("?") {
            if !self.flags()? {
                return Ok(false);
            }
            self.push("(?:");
        } else {
            self.out.names.push(None);
            self.push("(");
        }
        self.cursor.descend()?;
        self.alternatives()?;
        if !self.cursor.eat(")") {
            return Err(r"a `(` lacks its `)`; write `\(` for the character itself".to_owned());
        }
        self.cursor.ascend();
        self.cursor.flags = outer;
        self.push(")");
        Ok(true)
    }

    /// Reads the flags after `(?`, and says whether they open a group.
    fn flags(&mut self) -> Result<bool, String> {
        let mut on = true;
        loop {
            match self.cursor.take() {
                Some(':') => return Ok(true),
                Some(')') => return Ok(false),
                Some('-') if on => on = false,
                Some(letter) if self.cursor.flags.set(letter, on) => {}
                Some('P') => return Err("Java writes a named group as `(?<name>...)`".to_owned()),
                _ => return Err("a `(?` begins no known group or flag".to_owned()),
            }
        }
    }

    fn group_name(&mut self) -> Result<&'a str, String> {
        let name = self.cursor.take_while(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        if !name.starts_with(|letter: char| letter.is_ascii_alphabetic()) || !self.cursor.eat(">") {
            return Err("a group's name is a letter, then letters or digits, then `>`".to_owned());
        }
        Ok(name)
    }

    fn escape(&mut self) -> Result<(), String> {
        match self.cursor.escape_letter()? {
            'A' => self.push(r"\A"),
            'z' => self.push(r"\z"),
            'Z' => self.line_end(false),
            'R' => self.push(r"(?:\r\n|[\n-\r\x{85}\x{2028}\x{2029}])"),
            'b' if self.cursor.eat("{g}") => return Err(r"`\b{g}` is not supported".to_owned()),
            letter @ ('b' | 'B') => {
                self.out.traits.sees_bad_bytes = true;
                self.push(&format!(r"\{letter}"));
            }
            'G' => {
                self.out.traits.backtracks = true;
                self.push(r"\G");
            }
            'k' if self.cursor.eat("<") => {
                let name = self.group_name()?;
                let group = group_named(&self.out.names, name);
                self.refer_to(group.ok_or(format!("no earlier group is called `{name}`"))?);
            }
            digit @ '1'..='9' => {
                // Further digits count only while a group of that number has been opened.
                let mut group = digit as usize - '0' as usize;
                while let Some(next) = self.cursor.peek().and_then(|next| next.to_digit(10))
                    && group * 10 + next as usize <= self.out.names.len()
                {
                    group = group * 10 + next as usize;
                    self.cursor.take();
                }
                self.refer_to(group);
            }
            letter => match class::escaped(&mut self.cursor, letter)? {
                Some(set) => self.push_set(&set),
                None => self.cursor.escaped_code(letter).map(|code| self.push_code(code))?,
            },
        }
        Ok(())
    }

    fn refer_to(&mut self, group: usize) {
        let Flags { ignore_case, unicode_case, .. } = self.cursor.flags;
        self.last_referred = self.last_referred.max(group);
        self.out.traits.backtracks = true;
        self.out.traits.folds_unicode |= ignore_case && unicode_case;
        self.push(&format!(r"(?{}:\{group})", if ignore_case { "i" } else { "" }));
    }

    /// Applies the next quantifier, if there is one, to the output from `starts` on.
    fn repeat(&mut self, starts: (usize, usize)) -> Result<(), String> {
        let Some((quantifier, possessive)) = self.quantifier()? else { return Ok(()) };
        let (open, close) = if possessive { ("(?>(?:", ")") } else { ("(?:", "") };
        self.out.traits.backtracks |= possessive;
        let atom = self.out.exact[starts.1..].trim_start_matches("(?:");
        if [")", "(?=", "(?!", "(?<", r"\G"].iter().any(|start| atom.starts_with(start)) {
            // The backtracking engine will not repeat a bare assertion, but it repeats a choice.
            self.out.exact.extend(["|", NOTHING]);
        }
        self.out.linear.insert_str(starts.0, open);
        self.out.exact.insert_str(starts.1, open);
        self.push(&format!("){quantifier}{close}"));
        Ok(())
    }

    /// The next quantifier, and whether it is possessive.
    fn quantifier(&mut self) -> Result<Option<(String, bool)>, String> {
        let mut quantifier = match ["*", "+", "?"].into_iter().find(|sign| self.cursor.eat(sign)) {
            Some(sign) => sign.to_owned(),
            None if self.cursor.eat("{") => self.counts().ok_or(
                r"a `{` begins no count such as `{2,5}`; write `\{` for the character itself",
            )?,
            None => return Ok(None),
        };
        let lazy = self.cursor.eat("?");
        quantifier.extend(lazy.then_some('?'));
        Ok(Some((quantifier, !lazy && self.cursor.eat("+"))))
    }

    fn counts(&mut self) -> Option<String> {
        let number = |cursor: &mut Cursor<'_>| {
            cursor.take_while(|letter| letter.is_ascii_digit()).parse::<u32>().ok()
        };
        let least = number(&mut self.cursor)?;
        let most = match self.cursor.eat(",") {
            true if self.cursor.eat("}") => return Some(format!("{{{least},}}")),
            true => number(&mut self.cursor)?,
            false => least,
        };
        (self.cursor.eat("}") && least <= most).then(|| format!("{{{least},{most}}}"))
    }

    /// `^` under `(?m)`. Java's never matches at the very end.
    fn line_start(&mut self) {
        let anchor = if self.cursor.flags.unix_lines {
            ("(?m:^)", r"(?m:^)(?!\z)")
        } else {
            ("(?mR:^)", r"(?:(?mR:^)|(?<=[\x{85}\x{2028}\x{2029}]))(?!\z)")
        };
        self.push_anchor(anchor, true);
    }

    /// `$`, which outside `(?m)` also matches before a line end that ends the text.
    fn line_end(&mut self, multiline: bool) {
        let anchor = match (multiline, self.cursor.flags.unix_lines) {
            (true, true) => ("(?m:$)", "(?m:$)"),
            (true, false) => ("(?mR:$)", r"(?=(?mR:$)|[\x{85}\x{2028}\x{2029}])"),
            (false, true) => (r"\z", r"(?=\n?\z)"),
            (false, false) => (r"\z", r"(?=(?:(?mR:$)\r?\n?|[\x{85}\x{2028}\x{2029}])\z)"),
        };
        self.push_anchor(anchor, multiline);
    }

    fn push_anchor(&mut self, (linear, exact): (&str, &str), multiline: bool) {
        self.out.traits.sees_last_line_end = true;
        self.out.traits.sees_every_line_end |= multiline;
        self.out.linear += linear;
        self.out.exact += exact;
    }

    fn push_code(&mut self, code: u32) {
        self.push_set(&class::range(code, code, self.cursor.flags));
    }

    fn push_set(&mut self, set: &Set) {
        let spans = set.ranges().iter().map(|range| range.start()..=range.end());
        self.out.traits.sees_bad_bytes |= spans.clone().any(|span| span.contains(&'\u{FFFD}'));
        let text = match set.ranges() {
            [] => NOTHING.to_owned(),
            [one] if one.start() == one.end() => hex_escape(one.start()),
            _ => {
                let spans =
                    spans.map(|span| hex_escape(*span.start()) + "-" + &hex_escape(*span.end()));
                format!("[{}]", spans.collect::<String>())
            }
        };
        self.push(&text);
    }

    fn push(&mut self, text: &str) {
        self.out.linear += text;
        self.out.exact += text;
    }
}
