//! Java's properties syntax.

use super::tree::{Entry, Place};

const BLANKS: [char; 3] = [' ', '\t', '\x0c'];

pub fn parse(text: &str, file: usize) -> Vec<(String, Entry)> {
    let mut entries = Vec::new();
    let mut lines = text.lines().map(|line| line.trim_start_matches(is_blank)).enumerate();
    while let Some((index, first)) = lines.next() {
        if first.is_empty() || first.starts_with(['#', '!']) {
            continue;
        }
        let mut line = first.to_owned();
        while (line.len() - line.trim_end_matches('\\').len()) % 2 == 1 {
            line.pop();
            line.push_str(lines.next().map_or("", |(_, next)| next));
        }
        let (key, value) = split(&line);
        let place = Place { file, line: index + 1 };
        entries.push((
            unescape(key, false),
            Entry { typed: value.to_owned(), is_yaml: false, place, order: index },
        ));
    }
    entries
}

/// Text pasted from a web page has no-break spaces where it seems to have spaces.
fn is_blank(letter: char) -> bool {
    BLANKS.contains(&letter) || matches!(letter, '\u{a0}' | '\u{3000}')
}

/// The key and the value of a logical line, both still escaped.
fn split(line: &str) -> (&str, &str) {
    let mut escaped = false;
    let ends_key = |letter: char| {
        !std::mem::replace(&mut escaped, false) && {
            escaped = letter == '\\';
            letter == '=' || letter == ':' || is_blank(letter)
        }
    };
    let (key, rest) = line.split_at(line.find(ends_key).unwrap_or(line.len()));
    let rest = rest.trim_start_matches(is_blank);
    (key, rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start_matches(is_blank))
}

/// Decodes escapes and trims. Java drops a backslash that escapes nothing; a regex keeps it.
pub fn unescape(text: &str, for_regex: bool) -> String {
    let mut out = String::with_capacity(text.len());
    let mut rest = text;
    while let Some((literal, escape)) = rest.split_once('\\') {
        out.push_str(literal);
        rest = &rest[literal.len()..];
        let mut units = Vec::new();
        while let Some(unit) =
            rest.strip_prefix("\\u").and_then(|hex| u16::from_str_radix(hex.get(..4)?, 16).ok())
        {
            units.push(unit);
            rest = &rest[6..];
        }
        if !units.is_empty() {
            out += &String::from_utf16_lossy(&units);
            continue;
        }
        let mut letters = escape.chars();
        match letters.next() {
            Some(letter @ ('\\' | '=' | ':' | ' ' | '#' | '!')) => out.push(letter),
            Some(letter) if for_regex || letter == 'u' => out.extend(['\\', letter]),
            Some('t') => out.push('\t'),
            Some('n') => out.push('\n'),
            Some('r') => out.push('\r'),
            Some('f') => out.push('\x0c'),
            other => out.extend(other),
        }
        rest = letters.as_str();
    }
    (out + rest.trim_end_matches(is_blank)).trim_matches(|letter| letter <= ' ').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(text: &str) -> (String, String, String) {
        let (key, entry) = parse(text, 0).pop().unwrap();
        (key, unescape(&entry.typed, false), unescape(&entry.typed, true))
    }

    #[test]
    fn keys_and_values_are_split_as_java_does() {
        for (text, key, value) in [
            ("k=v", "k", "v"),
            ("  k : v  ", "k", "v"),
            ("k v", "k", "v"),
            ("k = = v", "k", "= v"),
            ("k\u{a0}=\u{a0}v\u{a0}", "k", "v"),
            (r"a\ b\:c = \ v\ ", "a b:c", "v"),
            ("k = one \\\n     two", "k", "one two"),
            ("k = v\n# not continued \\\n! either", "k", "v"),
            (r"k = caf\u00e9 \ud83d\ude00 é\ta", "k", "café 😀 é\ta"),
        ] {
            assert_eq!((entry(text).0.as_str(), entry(text).1.as_str()), (key, value), "{text}");
        }
    }

    #[test]
    fn a_regex_means_the_same_with_single_or_doubled_backslashes() {
        assert_eq!(entry(r"k = \d+\.log\:").2, r"\d+\.log:");
        assert_eq!(entry(r"k = \\d+\\.log:").2, r"\d+\.log:");
        assert_eq!(entry(r"k = \d+\.log").1, "d+.log");
    }
}
