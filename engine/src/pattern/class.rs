//! Java's character classes, worked out as sets so that no engine's own rules apply.

use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, HirKind};

use super::cursor::{Cursor, Flags};

pub type Set = ClassUnicode;

/// A POSIX class: its name, its members, and its members under `(?U)`.
const POSIX: [(&str, &str, &str); 13] = [
    ("Lower", "a-z", r"\p{Lowercase}"),
    ("Upper", "A-Z", r"\p{Uppercase}"),
    ("ASCII", "[:ascii:]", "[:ascii:]"),
    ("Alpha", "[:alpha:]", r"\p{Alphabetic}"),
    ("Digit", "0-9", r"\d"),
    ("Alnum", "[:alnum:]", r"\p{Alphabetic}\d"),
    ("Punct", "[:punct:]", r"\p{P}"),
    ("Graph", "[:graph:]", r"^\s\p{Cc}\p{Cn}"),
    ("Print", "[:print:]", r"^\p{Zl}\p{Zp}\p{Cc}\p{Cn}"),
    ("Blank", "[:blank:]", r"\t\p{Zs}"),
    ("Cntrl", "[:cntrl:]", r"\p{Cc}"),
    ("XDigit", "[:xdigit:]", r"\d\p{Hex_Digit}"),
    ("Space", "[:space:]", r"\s"),
];

/// Names that only Java has.
const JAVA: [(&str, &str); 13] = [
    ("javaLowerCase", r"\p{Lowercase}"),
    ("javaUpperCase", r"\p{Uppercase}"),
    ("javaAlphabetic", r"\p{Alphabetic}"),
    ("javaIdeographic", r"\p{Ideographic}"),
    ("javaLetter", r"\p{L}"),
    ("javaDigit", r"\d"),
    ("javaLetterOrDigit", r"\p{L}\d"),
    ("javaSpaceChar", r"\p{Z}"),
    ("javaWhitespace", r"\t-\r\x1C-\x1F\p{Z}--[\xA0\u2007\u202F]"),
    ("javaISOControl", r"\p{Cc}"),
    ("LD", r"\p{L}\d"),
    ("L1", r"\x00-\xFF"),
    ("all", r"\p{Any}"),
];

/// The Unicode blocks that patterns commonly name. The engines know none.
const BLOCKS: [(&str, u32, u32); 14] = [
    ("basiclatin", 0, 0x7F),
    ("latin1supplement", 0x80, 0xFF),
    ("combiningdiacriticalmarks", 0x300, 0x36F),
    ("greek", 0x370, 0x3FF),
    ("cyrillic", 0x400, 0x4FF),
    ("hebrew", 0x590, 0x5FF),
    ("arabic", 0x600, 0x6FF),
    ("thai", 0xE00, 0xE7F),
    ("cjksymbolsandpunctuation", 0x3000, 0x303F),
    ("hiragana", 0x3040, 0x309F),
    ("katakana", 0x30A0, 0x30FF),
    ("cjkunifiedideographs", 0x4E00, 0x9FFF),
    ("hangulsyllables", 0xAC00, 0xD7AF),
    ("halfwidthandfullwidthforms", 0xFF00, 0xFFEF),
];

/// The set `[members]`, in the syntax of the regex crate.
fn set_of(members: &str) -> Option<Set> {
    match regex_syntax::parse(&format!("[{members}]")).ok()?.into_kind() {
        HirKind::Class(Class::Unicode(set)) => Some(set),
        HirKind::Literal(one) => {
            let code = str::from_utf8(&one.0).ok()?.chars().next()?.into();
            Some(codes(code, code))
        }
        _ => None,
    }
}

/// The characters from `first` to `last`. Surrogates are left out, since no text holds one.
fn codes(first: u32, last: u32) -> Set {
    let sides = [(first, last.min(0xD7FF)), (first.max(0xE000), last)];
    Set::new(sides.into_iter().filter(|(first, last)| first <= last).filter_map(|(first, last)| {
        Some(ClassUnicodeRange::new(char::from_u32(first)?, char::from_u32(last)?))
    }))
}

/// What the characters from `first` to `last` match, in either case if the flags say so.
pub fn range(first: u32, last: u32, flags: Flags) -> Set {
    let mut set = codes(first, last);
    if flags.ignore_case && flags.unicode_case {
        set.case_fold_simple();
    } else if flags.ignore_case {
        let ascii = codes(0, 0x7F);
        let mut folded = set.clone();
        folded.intersect(&ascii);
        folded.case_fold_simple();
        folded.intersect(&ascii);
        set.union(&folded);
    }
    set
}

/// What `.` matches.
pub fn dot(flags: Flags) -> Set {
    let members = match flags {
        Flags { dot_all: true, .. } => r"\p{Any}",
        Flags { unix_lines: true, .. } => r"^\n",
        _ => r"^\n\r\x85\u2028\u2029",
    };
    set_of(members).unwrap_or_else(Set::empty)
}

/// The class that the escape beginning with `letter` stands for, if it is one.
pub fn escaped(cursor: &mut Cursor<'_>, letter: char) -> Result<Option<Set>, String> {
    let flags = cursor.flags;
    let set = match letter.to_ascii_lowercase() {
        class @ ('d' | 's' | 'w') if flags.unicode_classes => set_of(&format!(r"\{class}")),
        'd' => set_of("0-9"),
        's' => set_of("[:space:]"),
        'w' => set_of("[:word:]"),
        'h' => set_of(r"\t\u180E\p{Zs}"),
        'v' => set_of(r"\n-\r\x85\u2028\u2029"),
        'p' => {
            let name = match cursor.take() {
                Some('{') => cursor.take_until('}')?.to_owned(),
                one => one.into_iter().collect(),
            };
            let unknown = format!(r"`\{letter}{{{}}}` is not a known class", name.escape_debug());
            Some(property(&name, flags).ok_or(unknown)?)
        }
        _ => None,
    };
    Ok(set.map(|mut set| {
        if letter.is_ascii_uppercase() {
            set.negate();
        }
        set
    }))
}

fn property(name: &str, flags: Flags) -> Option<Set> {
    let name = match name {
        "Lower" | "Upper" if flags.ignore_case && !flags.unicode_classes => "Alpha",
        "Ll" | "Lu" | "Lt" | "IsLl" | "IsLu" | "IsLt" if flags.ignore_case => "LC",
        "Lower" | "Upper" | "IsLowercase" | "IsUppercase" | "javaLowerCase" | "javaUpperCase"
            if flags.ignore_case =>
        {
            "IsCased"
        }
        _ => name,
    };
    if let Some(block) = ["In", "blk=", "block="].iter().find_map(|tag| name.strip_prefix(tag)) {
        let block = block.to_ascii_lowercase().replace([' ', '_', '-'], "");
        return BLOCKS.iter().find(|known| known.0 == block).map(|known| codes(known.1, known.2));
    }
    let (bare, unicode) =
        name.strip_prefix("Is").map_or((name, flags.unicode_classes), |bare| (bare, true));
    if let Some((_, ascii, wide)) = POSIX.iter().find(|known| known.0.eq_ignore_ascii_case(bare)) {
        return set_of(if unicode { wide } else { ascii });
    }
    match JAVA.iter().find(|known| known.0 == bare) {
        Some((_, members)) => set_of(members),
        None if bare == "Cs" => Some(Set::empty()),
        None => set_of(&format!(r"\p{{{bare}}}")),
    }
}

/// Reads a class from just after its `[`.
pub fn bracketed(cursor: &mut Cursor<'_>) -> Result<Set, String> {
    cursor.descend()?;
    let negated = cursor.rest.starts_with('^') && cursor.eat("^");
    // The sides of `&&`. Java passes over one that has no members written in it.
    let mut sides: Vec<Option<Set>> = Vec::new();
    let mut side: Option<Set> = None;
    while (side.is_none() && sides.is_empty()) || !cursor.eat("]") {
        if cursor.eat("&&") {
            sides.push(side.take());
        } else {
            side.get_or_insert_with(Set::empty).union(&member(cursor)?);
        }
    }
    cursor.ascend();
    let both = sides.into_iter().chain([side]).flatten().reduce(|mut left, right| {
        left.intersect(&right);
        left
    });
    let mut set = both.ok_or("a class holds nothing but `&&`")?;
    if negated {
        set.negate();
    }
    Ok(set)
}

const UNCLOSED: &str = r"a `[` lacks its `]`; write `\[` for the character itself";

fn member(cursor: &mut Cursor<'_>) -> Result<Set, String> {
    let first = match cursor.take().ok_or(UNCLOSED)? {
        '[' => return bracketed(cursor),
        '\\' => {
            let letter = cursor.escape_letter()?;
            match escaped(cursor, letter)? {
                Some(set) => return Ok(set),
                None => cursor.escaped_code(letter)?,
            }
        }
        letter => letter.into(),
    };
    let mut ahead = *cursor;
    if !ahead.eat("-") || ahead.rest.starts_with(['[', ']']) {
        return Ok(range(first, first, cursor.flags));
    }
    *cursor = ahead;
    let last = match cursor.take().ok_or(UNCLOSED)? {
        '\\' => cursor.escape_letter().and_then(|letter| cursor.escaped_code(letter))?,
        letter => letter.into(),
    };
    if last < first {
        return Err(r"a range in a class runs backwards; write `\-` for a hyphen".to_owned());
    }
    Ok(range(first, last, cursor.flags))
}
