//! The expected results are those of `java.util.regex` in Java 17.

use super::*;

/// `text` with each match between `<` and `>`.
fn marked(pattern: &str, text: &[u8]) -> Vec<u8> {
    let pattern = Pattern::new(pattern).unwrap_or_else(|error| panic!("{pattern}: {error}"));
    let (mut out, mut copied) = (Vec::new(), 0);
    let mark = |groups: &Groups| {
        let found = groups.whole();
        out.extend([&text[copied..found.start], b"<", &text[found.clone()], b">"].concat());
        copied = found.end;
    };
    pattern.searcher().for_each(text, mark).unwrap();
    assert_eq!(pattern.is_match(text).unwrap(), !out.is_empty());
    [&out, &text[copied..]].concat()
}

#[track_caller]
fn assert_matches(cases: &[(&str, &str)]) {
    for (pattern, expected) in cases {
        let found = marked(pattern, expected.replace(['<', '>'], "").as_bytes());
        assert_eq!(String::from_utf8_lossy(&found), *expected, "{pattern}");
    }
}

#[test]
fn classes_are_ascii_unless_a_flag_widens_them() {
    assert_matches(&[
        (r"\w+", "<caf>é <a_1>"),
        (r"(?U)\w+", "<café>"),
        (r"\d", "<1>٣"),
        (r"\s", "a< ><\x0b>\u{a0}"),
        (r"\h", "a< ><\u{a0}>\nf"),
        (r"\v", "<\n><\u{2028}> "),
        (r"\W", "a<é>"),
        (r"\p{Alpha}+", "<ab>é1"),
        (r"\p{IsAlphabetic}+", "<abé>1"),
        (r"\p{Punct}", "<$>¿"),
        (r"\pL\P{L}", "<é1>"),
        (r"\p{IsHan}\p{InCJKUnifiedIdeographs}", "a<日本>"),
        (r"\p{javaWhitespace}", "< >\u{a0}"),
        (r"\bab\b", "<ab> éab"),
    ]);
}

#[test]
fn case_is_folded_in_ascii_unless_a_flag_widens_it() {
    assert_matches(&[
        ("(?i)k", "<k><K>\u{212A}"),
        ("(?i)é", "<é>É"),
        ("(?iu)é", "<é><É>"),
        ("(?i)[^a-c]", "aB<d>"),
        (r"(?i)\p{Lower}", "<a><B>"),
        (r"(?i)(.)\1", "<aA>éÉ"),
        (r"(?iu)(.)\1", "<aA><éÉ>"),
        ("(a(?i)b)c", "<aBc>aBC"),
        ("a(?i)b|c", "<aB><C>"),
        ("(?i)a(?-i:b)", "<Ab>AB"),
    ]);
}

#[test]
fn brackets_follow_javas_rules() {
    assert_matches(&[
        ("[a-z&&[^aeiou]]", "a<b>e"),
        ("[^a[b]]", "ab<c>"),
        ("[]a]", "<]><a>"),
        (r"[\w-.]+", "<a-b.c>,"),
        (r"[\w/-[_].]+", "</a-b_.>:"),
        ("[+--]", "<+><,><->."),
        ("[a~~b]", "<a><~><b>"),
        ("[[:alpha:]]", "<:><a>b"),
        ("[a&&b]", "ab&"),
        (r"[\Q]^-\E]", "<]><^><->a"),
        (r"[\ud800\udc00-\udbff\udfff\ud800-\udfff]", "a<😀>"),
    ]);
}

#[test]
fn line_ends_are_javas() {
    assert_matches(&[
        (".+", "<a>\r<b>\u{85}<c>\u{2028}<d>\n"),
        ("(?s).+", "<a\r\nb>"),
        ("(?d).+", "<a\r>\n"),
        ("$", "a\nb<>"),
        ("$", "a<>\r\n<>"),
        ("$", "a\n<>\n<>"),
        (r"a\Z", "<a>\u{2029}"),
        (r"a\z", "a\n"),
        (r"a$\n", "<a\n>"),
        ("(?d)a$", "a\r"),
        ("(?m)^", "<>a\r\n<>b\r<>c\n"),
        ("(?m)^", ""),
        ("(?m)^b$", "a\u{85}<b>\u{2028}c"),
        ("(?m)$", "a<>\r\nb<>"),
        (r"\R", "<\r\n><\n><\x0c>"),
    ]);
}

#[test]
fn escapes_quantifiers_and_groups_are_javas() {
    assert_matches(&[
        (r"\Q.*\E+", "a<.**>"),
        (r"\\Q.", r"<\Qa>"),
        (r"\Q(a", "<(a>"),
        (r"\0101\x42\u0043\x{44}\cI\e", "<ABCD\t\x1b>"),
        (r"\ud83d\ude00", "<😀>"),
        (r"\'\é]}", "<'é]}>"),
        ("(?x) a b # comment\n [c d] \\ ", "<abd >"),
        ("a*+a", "aaa"),
        ("(?>a|ab)c", "abc<ac>"),
        ("a{2,}?", "<aa><aa>a"),
        ("a{2}{3}", "<aa>a"),
        (r"(?<!no )(\w)\1(?=!)", "no aa! <bb>!"),
        ("(?<=a|bc{1,3})d", "a<d> bcc<d> cd"),
        (r"(?<q>['|]).*?\k<q>", "<'a|b'>"),
        (r"(a)\11", "<aa1>"),
        (r"\Ga", "<a><a>ba"),
        ("x*", "<>a<x><>é<>"),
        ("^*a(?=b)?", "<a>"),
    ]);
}

#[test]
fn bad_bytes_are_matched_and_keep_their_places() {
    for (pattern, text, expected) in [
        ("^a.*z$", &b"a\xFF\xFEb\xE2\x82z"[..], &b"<a\xFF\xFEb\xE2\x82z>"[..]),
        (r"[^\x00-\x7F]", b"a\xE9b\xE2\x82", b"a<\xE9>b<\xE2\x82>"),
        ("b", b"\xFF\xFFb\xFFb", b"\xFF\xFF<b>\xFF<b>"),
        (r"(?<=a.)\S", b"a\xFF\xFEb", b"a\xFF<\xFE>b"),
        ("^..$", "é".as_bytes(), "é".as_bytes()),
    ] {
        assert_eq!(marked(pattern, text), expected, "{pattern}");
    }
}

#[test]
fn groups_are_found_by_number_and_name() {
    for text in ["x 12:ab", "x 12:ab\n"] {
        let pattern = Pattern::new(r"(\d+)(-)?:(?<word>\w+)$").unwrap();
        assert_eq!(pattern.group_count(), 3);
        assert_eq!(pattern.named_groups().collect::<Vec<_>>(), [(3, "word")]);
        let mut searcher = pattern.searcher();
        let groups = searcher.first(text.as_bytes()).unwrap().unwrap();
        assert_eq!(
            [1, 2, 3, 4].map(|group| groups.get(group)),
            [Some(2..4), None, Some(5..7), None]
        );
        assert!(searcher.first(b"none").unwrap().is_none());
    }
}

#[test]
fn a_whole_pattern_must_cover_the_text() {
    let pattern = Pattern::whole("(?x) a | ab # comment").unwrap();
    let matches = |text: &str| pattern.is_match(text.as_bytes()).unwrap();
    assert_eq!(["a", "ab", "abc", "a\n"].map(matches), [true, true, false, false]);
}

#[test]
fn only_patterns_that_need_backtracking_can_run_out_of_it() {
    let text = "a".repeat(60) + "!\n";
    assert!(!Pattern::new("^(a|aa)+$").unwrap().is_match(text.as_bytes()).unwrap());
    let error = Pattern::new(r"^(a|aa)+\1$").unwrap().is_match(text.as_bytes()).unwrap_err();
    assert!(error.to_string().contains("too much backtracking"));
}

#[test]
fn mistakes_are_named_in_one_line() {
    for (pattern, problem) in [
        ("(a", "lacks its `)`"),
        ("a)", "has no `(`"),
        ("[a", "lacks its `]`"),
        ("*.log", "nothing to repeat"),
        ("a**", "nothing to repeat"),
        (r#"{"a""#, "begins no count"),
        ("a{3,2}", "begins no count"),
        ("[z-a]", "runs backwards"),
        (r"\y", r"`\y` has no meaning"),
        (r"\xZZ", "character's code"),
        (r"\p{Nope}", "not a known class"),
        ("a\\", "lone backslash"),
        ("(?P<a>b)", "(?<name>"),
        ("(?<a>b)(?<a>c)", "two groups"),
        (r"(a)\2", "not there"),
        (r"\X", "not supported"),
        ("(a{5000}){5000}", "too large"),
        (&"(".repeat(10_000), "nests deeper"),
    ] {
        let error = Pattern::new(pattern).unwrap_err();
        assert!(error.contains(problem) && !error.contains('\n'), "{pattern}: {error}");
    }
}
