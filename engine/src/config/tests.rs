//! How values are read. `tests/config.rs` checks whole agents through the program.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::check::Findings;
use super::*;
use crate::testkit::{checked, shared_file};

/// What `read` makes of the keys below `a`, and the report.
fn reading<T>(name: &str, text: &str, read: impl FnOnce(&mut Check<'_>) -> T) -> (T, String) {
    let defines = [("bar", "BAR"), ("which", "CARGO_PKG_NAME")];
    let config = Config::new(defines.map(|(name, value)| (name.to_owned(), value.to_owned())));
    let (config, findings) = (config.with_text(name, text), Findings::default());
    let value = read(&mut Check::new(&config, &findings, "a".to_owned(), "a".to_owned()));
    (value, findings.into_report(&config).to_string())
}

/// The value that a properties file gives as `typed`, and the report.
fn value<T: DeserializeOwned>(typed: &str) -> (Option<T>, String) {
    reading("a.conf", &format!("a.k = {typed}"), |check| check.value("k").ok().flatten())
}

/// Every key below `a` in a YAML file.
fn yaml(text: &str) -> String {
    let (keys, report) =
        reading("a.yaml", text, |check| check.value::<BTreeMap<String, String>>(""));
    assert_eq!(report, "");
    keys.unwrap().unwrap().iter().map(|(key, value)| format!("{key}={value};")).collect()
}

#[test]
fn properties_are_read_as_flume_reads_them() {
    let Some(text) = shared_file("flume/golden/config/syntax.conf") else { return };
    let golden = shared_file("flume/golden/config/syntax.expected.json").unwrap();
    // A variable that is sure to be set stands in for the recording's.
    let text = text.replace("FOO", "CARGO_PKG_NAME");
    let golden = golden.replace("FOO", "CARGO_PKG_NAME").replace("foo", "flumen-engine");
    let golden: BTreeMap<String, BTreeMap<String, String>> = serde_json::from_str(&golden).unwrap();
    for (key, flume) in &golden["sink_k_properties"] {
        let expected = match key.as_str() {
            // Flume leaves these unresolved, or garbles them.
            "bare" => Some("flumen-engine"),
            "sysbare" => Some("BAR"),
            "rawutf8" => Some("café"),
            _ if flume == "${base}" => Some("/data"),
            // These are errors: a variable is not set, or the filter would run a program.
            "envmissing" | "recursive" | "f3" | "f4" => None,
            "date" => continue,
            _ => Some(flume.as_str()),
        };
        let (ours, _) =
            reading("a.conf", &text, |check| check.value::<Text>(&format!("sinks.k.{key}")));
        assert_eq!(ours.ok().map(|text| text.unwrap().0).as_deref(), expected, "{key}");
    }
    for unset in ["sinks.k.empty", "sinks.k.onlytab"] {
        assert!(reading("a.conf", &text, |check| check.value::<Text>(unset)).0.unwrap().is_none());
    }
}

#[test]
fn a_comment_never_silently_becomes_part_of_a_value() {
    let left_out = "a.conf:1: warning: the ` #` comment is left out";
    assert!(
        matches!(value::<u16>("80 # http"), (Some(80), report) if report.starts_with(left_out))
    );
    assert_eq!(value::<String>("/var/log\t#logs").0.unwrap(), "/var/log");
    assert_eq!(value::<Vec<String>>("c1 c2 # both").0.unwrap(), ["c1", "c2"]);
    assert_eq!(value::<PathRegex>(r"/in/\d+\.log  # 正则").0.unwrap().0, r"/in/\d+\.log");
    assert_eq!(value::<String>("# only a comment").0, None);

    let (text, report) = value::<RegexText>("ERROR # why");
    assert_eq!(text.unwrap().0, "ERROR # why");
    assert!(report.contains("are part of the value"), "{report}");

    assert_eq!(value::<String>(r"a#b \#c"), (Some("a#b #c".to_owned()), String::new()));
    assert!(
        matches!(value::<Text>("#general"), (Some(Text(text)), report) if text == "#general" && report.is_empty())
    );
}

#[test]
fn a_value_that_is_trimmed_to_nothing_is_pointed_out() {
    assert!(matches!(value::<Text>(r"\t"), (None, report) if report.contains("only white space")));
    assert_eq!(value::<RegexText>(r"\t").0.unwrap().0, r"\t");
}

#[test]
fn a_template_keeps_its_own_references() {
    let text = value::<TemplateText>("${user}@${sys:bar}${NOPE:-!}").0;
    assert_eq!(text.unwrap().0, "${user}@BAR!");
}

#[test]
fn bad_values_are_explained() {
    for (report, expected) in [
        (value::<u16>("70000").1, "`70000` is above the greatest value, 65535"),
        (value::<usize>("-1").1, "`-1` is below the least value, 0"),
        (value::<usize>("1,000").1, "`1,000` is not a whole number"),
        (value::<bool>("yes").1, "`yes` is neither true nor false"),
        (value::<Seconds>("soon").1, "`soon` is not a time such as"),
        (value::<String>("caf\u{FFFD}").1, "save the file as UTF-8"),
        (value::<String>("${env:NOPE}").1, "`${env:NOPE}` has no value"),
    ] {
        assert!(
            report.starts_with("a.conf:1: error: a, `k`: ") && report.contains(expected),
            "{report}"
        );
    }
    assert_eq!(value::<bool>("TRUE").0, Some(true));
}

#[test]
fn every_bad_or_missing_setting_is_reported() {
    #[derive(Debug, Deserialize, JsonSchema)]
    #[expect(dead_code)]
    struct Settings {
        /// Where to listen.
        port: u16,
        size: ByteSize,
        wait: Option<Millis>,
    }
    let report =
        checked("size = big\nwait = long", |check| check.settings::<Settings>()).unwrap_err();
    for expected in ["`port`: this setting is required. Where to listen.", "`big`", "`long`"] {
        assert!(report.contains(expected), "{report}");
    }
    assert_eq!(report.matches("error").count(), 3, "{report}");
}

#[test]
fn no_report_shows_a_secret() {
    for (key, typed) in [
        ("password", "hunter2"),
        ("keystore-password", "a${hunter2}"),
        ("ssl.passwd", "${NOPE:-hunter2}"),
        ("sasl.jaas.config", "Plain required password=\"hunter2\";"),
        ("headers.Authorization", "Basic hunter2"),
        ("endpoint", "https://me:hunter2@example.test/"),
    ] {
        let read = |check: &mut Check<'_>| check.value::<u8>(key);
        for (name, line) in [
            ("a.conf", format!("a.{key} = {typed}")),
            ("a.yaml", format!("a: {{{key}: '{typed}'}}")),
        ] {
            let (_, report) = reading(name, &line, read);
            assert!(report.contains("********") && !report.contains("hunter2"), "{report}");
        }
    }
    let (_, report) = reading("a.conf", "a.token = ${sys:bar}", |check| check.value::<u8>("token"));
    assert!(report.contains("not valid") && !report.contains("BAR"), "{report}");
}

#[test]
fn yaml_scalars_stay_as_typed() {
    assert_eq!(
        yaml("a: {n: 0010, v: 1.10, t: null, b: no, s: ' x # y', l: [c1, 2], none: ~}"),
        "b=no;l=c1,2;n=0010;s= x # y;t=null;v=1.10;"
    );
}

#[test]
fn yaml_keys_may_be_nested_dotted_or_merged() {
    let text =
        "x: &x {p: 1, q: 1}\ny: &y {q: 2, r: 2}\na.m: {p: 0, <<: [*x, *y]}\na:\n  n.o: {p: 3}";
    assert_eq!(yaml(text), "m.p=0;m.q=1;m.r=2;n.o.p=3;");
    assert_eq!(yaml("a: {l: [{p: '<<'}, {p: 2}]}"), "l.1.p=<<;l.2.p=2;");
}

#[test]
fn yaml_implies_lists_in_the_order_written() {
    let text = "a:\n  l:\n    z: {t: 1}\n    e: {}\n    b.t: 2\n    z.u: 3";
    assert_eq!(reading("a.yaml", text, |check| check.names("l")).0.unwrap(), ["z", "e", "b"]);
    assert!(reading("a.conf", "a.l.z.t = 1", |check| check.names("l")).0.unwrap().is_empty());
}

#[test]
fn yaml_problems_have_their_lines() {
    let (_, report) =
        reading("a.yaml", "a:\n  # note\n  m:\n    k: x", |check| check.value::<u8>("m.k"));
    assert!(report.starts_with("a.yaml:4: error: ") && report.ends_with("4 | k: x\n"), "{report}");
    let (_, report) = reading("a.yaml", "a:\n  k: 1\n   j: 2", |_| ());
    assert!(report.starts_with("a.yaml:3: error: this is not valid YAML"), "{report}");
}

#[test]
fn slips_that_are_hard_to_see_are_named() {
    for (text, cause) in [
        ("a:\n\tk: 1", "line 2 is indented with a tab"),
        ("a:\n  k:\u{a0}1\n  j: 2", "line 2 has a no-break"),
    ] {
        let (_, report) = reading("a.yaml", text, |_| ());
        assert!(report.contains(cause), "{report}");
    }
    assert!(value::<String>("\"/var/log\"").1.contains("the quotes are part of the value"));
    assert_eq!(value::<RegexText>("\"id\"").1, "");
}

#[test]
fn no_text_makes_checking_panic() {
    let pieces = [
        "a.sources",
        "a.sinks",
        ".k",
        ".type",
        "a",
        " = ",
        ": ",
        "\n",
        "\n  ",
        "\r",
        " ",
        "\\",
        "\\u",
        "00e9",
        "#",
        "${",
        "}",
        ":-",
        "{",
        "[",
        "]",
        "&x ",
        "*x",
        "<<",
        "- ",
        "'",
        "é",
        "password",
        "://",
        "@",
        "\u{85}",
        "\u{2028}",
        "---",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..3000 {
        let text: String =
            (0..random.usize(..25)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        for name in ["a.conf", "a.yaml"] {
            let (plan, report) = Config::default().with_text(name, &text).check(None);
            assert!(plan.is_none() && report.errors > 0, "{text:?}");
        }
    }
}
