use flumen_engine::testkit::bodies;
use serde_json::Value;

use super::*;

#[test]
fn invalid_json_is_dead_lettered_or_dropped() {
    let deep = "[".repeat(100_000);
    let events = [
        &br#" {"a": [1, {}]} "#[..],
        b"17",
        br#"{"a": 1"#,
        b"{} {}",
        b"",
        b"\"\xFF\"",
        deep.as_bytes(),
    ];
    let (batch, dead) = apply("type = json_filter", Batch::from_bodies(events));
    assert_eq!(bodies(&batch), [r#" {"a": [1, {}]} "#, "17"]);
    assert_eq!(dead, ["the body is not valid JSON"; 5]);
    let (batch, dead) = apply(
        "type = json_filter;;onFailure = drop;;objectsOnly = true",
        Batch::from_bodies(events),
    );
    assert_eq!((batch.len(), dead.len()), (1, 0));
}

#[test]
fn json_fields_become_headers() {
    assert_headers(
        "type = json_headers;;fields = n user.id;;headers.sku = items.1.sku;;headers.who = user",
        &[
            (
                r#"{"n": 18446744073709551616.10, "user": "a\"\u00e9"}"#,
                "n=18446744073709551616.10 who=a\"é",
            ),
            (r#"{"user": {"id": 7}, "n": null}"#, r#"user.id=7 who={"id": 7}"#),
            (r#"{"user.id": true, "users": {"id": 1}, "x": {"n": 1}}"#, "user.id=true"),
            (r#"{"items": [{"sku": "a"}, {"sku": "b"}], "\u006e": 1, "n": 2}"#, "n=2 sku=b"),
            (r#"{"n": "\ud800"}"#, r"n=\ud800"),
            (r#"{"n": 1, "cut": "#, ""),
            ("17", ""),
        ],
    );
    assert_refused("type = json_headers", "list the fields");
}

#[test]
fn damaged_json_gives_what_a_full_parser_gives() {
    let whole = br#"{"a": {"b": [1, {"c": "x\ty"}], "d": "e"}, "f": "\u00e9", "g": [[], {}, -10.5e+1, 0, true, null]}"#;
    let mut random = fastrand::Rng::with_seed(1);
    let damaged = (0..20_000).map(|_| {
        let mut body = whole.to_vec();
        for _ in 0..random.usize(1..3) {
            body[random.usize(..whole.len())] =
                random.choice(*b" \"\\{}[],:01-+.ez\t\x1F\xFF").unwrap();
        }
        body
    });
    let batch = Batch::from_bodies(damaged);
    let is_valid = |text: &str| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
    let valid =
        batch.events().filter(|event| str::from_utf8(event.body()).is_ok_and(is_valid)).count();
    let (batch, _) = apply("type = json_headers;;fields = a.b.1.c a.d f;;onFailure = drop", batch);
    assert!(batch.len() == valid && valid > 100);
    for event in batch.events() {
        // A number beyond the range of a float is valid, but has no `Value`.
        let Ok(json) = serde_json::from_slice::<Value>(event.body()) else { continue };
        for path in ["a.b.1.c", "a.d", "f"] {
            let expected = json.pointer(&format!("/{}", path.replace('.', "/")));
            assert_eq!(event.header(path), expected.and_then(Value::as_str), "{event:?}");
        }
    }
}

#[test]
fn a_json_field_becomes_the_body() {
    let events = [r#"{"d": {"m": "a\tb"}}"#, r#"{"d": {"m": [1]}}"#, r#"{"d": 1}"#];
    let (batch, dead) = apply("type = json_body;;field = d.m", Batch::from_bodies(events));
    assert_eq!(bodies(&batch), ["a\tb", "[1]"]);
    assert_eq!(dead, ["the JSON field is absent or null"]);
}

#[test]
fn a_time_in_a_field_is_read_in_its_usual_forms() {
    let time = "timestamp=1700000000123";
    assert_headers(
        "type = event_time;;field = ts;;timeZone = Asia/Shanghai",
        &[
            (r#"{"ts": 1700000000}"#, "timestamp=1700000000000"),
            (r#"{"ts": 1700000000.123}"#, time),
            (r#"{"ts": 1.700000000123E9}"#, time),
            (r#"{"ts": "1700000000123"}"#, time),
            (r#"{"ts": 1700000000123999}"#, time),
            (r#"{"ts": 1700000000123999999}"#, time),
            (r#"{"ts": "2023-11-14T22:13:20.123Z"}"#, time),
            (r#"{"ts": "2023-11-15 06:13:20,123"}"#, time),
            (r#"{"ts": 20231114221320}"#, ""),
            (r#"{"ts": 0}"#, ""),
            (r#"{"ts": 1e300}"#, ""),
            (r#"{"ts": "01/02/2024"}"#, ""),
            ("{}", ""),
        ],
    );
}

#[test]
fn the_first_time_in_a_text_is_found() {
    let time = "timestamp=1700000000000";
    assert_headers(
        "type = event_time;;timeZone = UTC",
        &[
            ("2023-11-14 22:13:20 INFO due 2030-01-01 00:00:00", time),
            ("GET /2020/01/02/post at 2023-11-14T23:13:20+01:00", time),
            (r#"::1 - - [14/Nov/2023:15:13:20 -0700] "GET /""#, time),
            ("id 12023-11-14 22:13:20", ""),
            ("\tat com.example.Main", ""),
        ],
    );
    assert_headers(
        "type = event_time;;timeZone = UTC;;pattern = MMM d HH:mm:ss",
        &[("<14>Jan  2 10:00:00 web1", "timestamp=1798884000000"), ("Jan 2 10:00:001", "")],
    );
}

#[test]
fn a_time_may_come_from_a_group_or_a_header() {
    assert_headers(
        r"type = event_time;;regex = t=(\d+)",
        &[("a t=1700000000", "timestamp=1700000000000")],
    );
    let settings = "type = event_time;;fromHeader = day;;pattern = yyyyMMdd;;timeZone = UTC;;onFailure = dead_letter";
    let (batch, dead) = apply(settings, with_headers(&["day=19700102", ""]));
    assert_eq!(
        (headers(batch.event(0)), dead.len()),
        ("day=19700102 timestamp=86400000".to_owned(), 1)
    );
    assert_refused("type = event_time;;field = a;;regex = b", "only one of");
}

#[test]
fn the_first_rule_that_applies_sets_the_header() {
    let settings = r#"type = classify;;headerName = topic;;rules = start errors
        rules.start.contains = "en":"start";;rules.errors.regex = \bE\d+;;rules.errors.value = alerts"#;
    assert_headers(
        settings,
        &[(r#"E1 "en":"start""#, "topic=start"), ("got E42", "topic=alerts"), ("other", "")],
    );
    assert_headers(&format!("{settings};;default = rest"), &[("other", "topic=rest")]);
    assert_refused("type = classify;;headerName = h;;rules = a", "either `contains` or `regex`");
}

#[test]
fn events_are_kept_by_a_condition_on_their_headers() {
    let events = [
        "level=INFO status=200",
        "level=WARN path=/health",
        "level=ERROR status=503.0",
        "status=n/a",
    ];
    for (condition, kept) in [
        ("level == WARN", &[1][..]),
        ("level != 'WARN'", &[0, 2, 3]),
        ("level in (WARN, \"ERROR\")", &[1, 2]),
        ("level NOT IN (INFO) && level", &[1, 2]),
        ("status>=503 or status < 300", &[0, 2]),
        ("not status <= 200 and status", &[2, 3]),
        (r"path =~ '^/h\w+$' or level = INFO and status > 200", &[1]),
        ("(path or level == INFO) and !(level !~ '^I')", &[0]),
    ] {
        let settings = format!("type = header_filter;;condition = {condition}");
        let found: Vec<_> =
            apply(&settings, with_headers(&events)).0.events().map(headers).collect();
        assert_eq!(
            found,
            kept.iter().map(|index| events[*index]).collect::<Vec<_>>(),
            "{condition}"
        );
    }
    let mut shared = Batch::from_bodies(["a", "b"]);
    shared.set_header("env", "test");
    for (exclude, kept) in [(false, 2), (true, 0)] {
        let settings =
            format!("type = header_filter;;condition = env == test;;excludeEvents = {exclude}");
        assert_eq!(apply(&settings, shared.clone()).0.len(), kept);
    }
}

#[test]
fn a_bad_condition_says_where_it_goes_wrong() {
    for (condition, problem) in [
        ("level ==", "a value is missing at the end"),
        ("level WARN", "is missing before `WARN`"),
        ("(a or b", "`)` is missing"),
        ("status > high", "needs a number, not `high`"),
        ("a == 'b", "not closed"),
        ("a =~ '('", "the regex is not valid"),
        (&"(".repeat(10_000), "nests deeper"),
    ] {
        assert_refused(&format!("type = header_filter;;condition = {condition}"), problem);
    }
}
