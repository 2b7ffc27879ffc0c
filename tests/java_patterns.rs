//! Regexes and date patterns against `java.util.regex`, `SimpleDateFormat` and Joda-Time.

use std::collections::HashMap;

use fastrand::Rng;
use flumen_engine::pattern::Pattern;
use flumen_engine::time::{DatePattern, Zone};

use crate::support::Project;
use crate::support::java::Peer;
use crate::support::server::run;

/// Java must give the same answer as `ours` for each pattern and text.
fn compare(kind: &str, cases: &[(String, String)], ours: impl Fn(&str, &str) -> String) {
    let Some(flume) = Peer::find("flume") else { return };
    let hex = |text: &str| text.bytes().map(|byte| format!("{byte:02x}")).collect::<String>();
    let lines =
        cases.iter().map(|(pattern, text)| format!("{kind} {} {}\n", hex(pattern), hex(text)));
    let project = Project::new();
    project.write("cases", lines.collect::<String>());
    let answers = run(flume.java(&project.path("")).arg(flume.file("Patterns.java")).arg("cases"));
    assert_eq!(answers.lines().count(), cases.len());
    let differences: Vec<_> = (cases.iter().zip(answers.lines()))
        .map(|((pattern, text), java)| (pattern, text, java, ours(pattern, text)))
        .filter(|(.., java, ours)| java != ours)
        .map(|(pattern, text, java, ours)| format!("{pattern} on {text:?}: {java:?}, not {ours:?}"))
        .collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

fn pick(random: &mut Rng, choices: &'static str) -> &'static str {
    random.choice(choices.split(' ').collect::<Vec<_>>()).unwrap()
}

fn regex(random: &mut Rng, depth: usize) -> String {
    const CHARACTERS: &str = r#"a b A é É 1 _ - \. \" . \d \D \w \W \s \S \h \v \n \r \x41 \u00e9 \Qa.\E [ab] [^a] [a-z&&[^b]] [\w-.] [^\s\d] [A-É] \p{Alpha} \p{L} \p{Lu} \P{Lower} \p{Punct} \p{IsLatin}"#;
    const PLACES: &str =
        r"^ $ \b \B \A \z \Z (?<=a) (?<!\d|b.) (?=\w) (?!a|$) (?i) (?iu) (?s) (?m) (?d) (?U) (?-i)";
    const COUNTS: &str = "* + ? *? +? ?? *+ ++ ?+ {2} {1,2} {0,2}? {2,}";
    let mut out = String::new();
    for _ in 0..random.usize(1..4) {
        match random.usize(..10) {
            0..2 => out += pick(random, PLACES),
            // A group always takes a character: engines differ on repeats of the empty text.
            2..4 if depth > 0 => {
                let [one, other] =
                    [(); 2].map(|()| regex(random, depth - 1) + pick(random, CHARACTERS));
                let open = pick(random, "( ( (?: (?> (?i:");
                out += &format!("{open}{one}{})", ["", &format!("|{other}")][random.usize(..2)]);
                out += if random.bool() { pick(random, "? + ?? +?") } else { "" };
            }
            4..7 => out.extend([pick(random, CHARACTERS), pick(random, COUNTS)]),
            _ => out += pick(random, CHARACTERS),
        }
    }
    out
}

#[test]
fn regexes_find_what_javas_do() {
    let mut random = Rng::with_seed(1);
    let letters: Vec<char> = "aaabbAB1_-.\" \téÉ日\n\r\u{85}\u{a0}".chars().collect();
    let (mut cases, mut compiled) = (Vec::new(), HashMap::new());
    for _ in 0..1000 {
        let pattern = regex(&mut random, 1);
        for _ in 0..8 {
            let text = (0..random.usize(..9)).map(|_| letters[random.usize(..letters.len())]);
            cases.push((pattern.clone(), text.collect()));
        }
        compiled.insert(pattern.clone(), Pattern::new(&pattern));
    }

    compare("find", &cases, |pattern, text| {
        let Ok(pattern) = &compiled[pattern] else { return "invalid".to_owned() };
        let mut out = String::new();
        let found = pattern.searcher().for_each(text.as_bytes(), |groups| {
            for group in 0..=pattern.group_count() {
                out += &groups.get(group).map_or("none ".to_owned(), |span| format!("{span:?} "));
            }
        });
        found.unwrap();
        assert_eq!(pattern.is_match(text.as_bytes()).unwrap(), !out.is_empty());
        out
    });
}

fn new_york() -> Zone {
    Zone::try_from("America/New_York".to_owned()).unwrap()
}

/// Each pattern with times from 2001 to 2033.
fn with_times(
    patterns: &[&str],
    text: impl Fn(&DatePattern, i64) -> String,
) -> Vec<(String, String)> {
    let mut random = Rng::with_seed(2);
    let case = |pattern: &&str| {
        let time = random.i64(1_000_000_000_000..2_000_000_000_000);
        ((*pattern).to_owned(), text(&DatePattern::new(pattern).unwrap(), time))
    };
    patterns.iter().cycle().take(3000).map(case).collect()
}

#[test]
fn times_are_written_as_simple_date_format_writes_them() {
    let patterns = [
        "yyyyMMddHHmmssSSS",
        "y yy yyy M MM MMM MMMM d dd D DDD F G",
        "E EEEE u a h hh K k H m s",
        "yyyy-MM-dd'T'HH:mm:ssZ X XX XXX 'o''clock'",
    ];
    compare("format", &with_times(&patterns, |_, time| time.to_string()), |pattern, time| {
        DatePattern::new(pattern).unwrap().format(new_york().at(time.parse().unwrap()))
    });
}

#[test]
fn times_are_read_as_joda_time_reads_them() {
    let patterns = [
        "yyyy-MM-dd",
        "YYYY-MM-dd HH:mm:ss,SSS",
        "yyyyMMddHHmmss",
        "dd/MMM/yyyy:HH:mm:ss Z",
        "yyyy-MM-dd'T'HH:mm:ss.SSSSSSZZ",
        "EEE, d MMMM yyyy h:m:s a",
        "M/d/yy k:mm",
        "yyyy DDD K a",
        "xxxx-'W'ww-e",
    ];
    let cases = with_times(&patterns, |pattern, time| pattern.format(new_york().at(time)));
    compare("parse", &cases, |pattern, text| {
        let pattern = DatePattern::new(pattern).unwrap();
        let time = pattern.parser(new_york(), 1_800_000_000_000).parse(text.as_bytes());
        time.map_or("invalid".to_owned(), |time| time.to_string())
    });
}
