//! Replacing matches.

use anyhow::Result;

use super::{Pattern, Searcher};

/// What to put in the place of a match: text in which `$1` and `${name}` are groups, and `\` quotes
/// the next character.
#[derive(Clone, Debug)]
pub struct Replacement(Vec<Piece>);

impl Replacement {
    /// Reads a replacement for the matches of `regex`. The error says what is wrong with it.
    pub fn new(text: &str, regex: &Pattern) -> Result<Self, String> {
        pieces(text, regex).map(Self)
    }

    /// Puts `text` with every match replaced in `out`, if it has a match. Replacing ends early once
    /// `out` is longer than `longest`.
    pub fn replace_all(
        &self,
        searcher: &mut Searcher<'_>,
        text: &[u8],
        longest: usize,
        out: &mut Vec<u8>,
    ) -> Result<bool> {
        let mut copied = None;
        out.clear();
        searcher.for_each(text, |groups| {
            if out.len() > longest {
                return;
            }
            out.extend_from_slice(&text[copied.unwrap_or(0)..groups.whole().start]);
            copied = Some(groups.whole().end);
            for piece in &self.0 {
                out.extend_from_slice(match piece {
                    Piece::Text(literal) => literal.as_bytes(),
                    Piece::Group(group) => &text[groups.get(*group).unwrap_or_default()],
                });
            }
        })?;
        Ok(copied.inspect(|copied| out.extend_from_slice(&text[*copied..])).is_some())
    }
}

#[derive(Clone, Debug)]
enum Piece {
    Text(String),
    Group(usize),
}

/// Reads a replacement as Java's `Matcher` does.
fn pieces(replacement: &str, regex: &Pattern) -> Result<Vec<Piece>, String> {
    let (mut pieces, mut letters) = (Vec::new(), replacement.chars());
    while let Some(letter) = letters.next() {
        let literal = match letter {
            '$' => {
                let (group, rest) = reference(letters.as_str(), regex)?;
                pieces.push(Piece::Group(group));
                letters = rest.chars();
                continue;
            }
            '\\' => letters.next().ok_or("it ends in a lone backslash")?,
            other => other,
        };
        match pieces.last_mut() {
            Some(Piece::Text(text)) => text.push(literal),
            _ => pieces.push(Piece::Text(literal.into())),
        }
    }
    Ok(pieces)
}

/// The group that `text`, which follows a `$`, begins by naming, and the rest of it.
fn reference<'a>(text: &'a str, regex: &Pattern) -> Result<(usize, &'a str), String> {
    if let Some((name, rest)) = text.strip_prefix('{').and_then(|text| text.split_once('}')) {
        let group = regex.named_groups().find(|(_, known)| *known == name).ok_or(format!(
            "the regex has no group called `{name}`; for a variable, write `${{env:{name}}}`"
        ))?;
        return Ok((group.0, rest));
    }
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    if digits == 0 {
        return Err(
            r"a `$` names no group; for the sign itself write `\$`, or in properties `\\$`".into(),
        );
    }
    // Digits count for as long as they make the number of a group.
    let group = |end: usize| {
        let group = text[..end].parse().ok().filter(|group| *group <= regex.group_count())?;
        Some((group, &text[end..]))
    };
    (1..=digits).rev().find_map(group).ok_or(format!("the regex has no group {}", &text[..1]))
}
