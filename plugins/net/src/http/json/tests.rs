use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use super::parse;

fn events(json: impl AsRef<[u8]>) -> Result<Value, String> {
    let batch = parse(json.as_ref()).map_err(|error| error.to_string())?;
    let events = batch.events().map(|event| {
        let headers: BTreeMap<_, _> = event.headers().collect();
        json!({"headers": headers, "body": String::from_utf8_lossy(event.body())})
    });
    Ok(events.collect())
}

fn random_events(random: &mut Rng) -> Value {
    const PIECES: [&str; 10] = ["a", "null", "\"", "\\", "\n", "\u{1}", "é", "😀", "/*", "}"];
    let mut text = |most| -> String {
        (0..random.usize(..most)).map(|_| PIECES[random.usize(..PIECES.len())]).collect()
    };
    let headers = [json!({}), json!({text(3): text(3)}), json!({"a": text(2), text(3): "b"})];
    let bodies = [(); 6].map(|()| text(8));
    let event = |body| json!({"headers": headers[random.usize(..3)], "body": body});
    bodies.map(event).into_iter().collect()
}

#[test]
fn whatever_a_json_library_writes_is_read_back() {
    for seed in 0..2000 {
        let sent = random_events(&mut Rng::with_seed(seed));
        let in_ascii = sent.to_string().replace('é', r"\u00E9").replace('😀', r"\ud83d\ude00");
        for json in [sent.to_string(), format!("{sent:#}"), in_ascii] {
            assert_eq!(events(&json).as_ref(), Ok(&sent), "{json}");
        }
    }
}

#[test]
fn json_that_is_cut_off_is_refused_and_damage_causes_no_panic() {
    for seed in 0..5000 {
        let mut random = Rng::with_seed(seed);
        let mut json = random_events(&mut random).to_string().into_bytes();
        assert!(parse(&json[..random.usize(..json.len())]).is_err(), "seed {seed}");
        for _ in 0..3 {
            let place = random.usize(..json.len());
            json[place] = *random.choice(b"\"'\\u{}[],:/*#\n\xFF").unwrap();
            assert!(parse(&json).map_or(0, |batch| batch.body_bytes()) < json.len());
        }
    }
}

#[test]
fn an_event_without_headers_does_not_inherit_any() {
    let read = events(r#"[{"headers":{"a":1}}, {"body":"\ud83d"}, {"headers":{"a":1}}]"#).unwrap();
    assert_eq!(read[1], json!({"headers": {}, "body": "\u{FFFD}"}));
    assert_eq!(read[2], json!({"headers": {"a": "1"}, "body": ""}));
}

#[test]
fn an_error_has_its_place_and_cause() {
    let many: Vec<_> = (0..1001).map(|number| format!("h{number}:1")).collect();
    for (json, problem) in [
        ("[\n {\"body\": {}}]".to_owned(), "line 2, column 11: expected a string"),
        (r#"[{"body":"\x"}]"#.to_owned(), "column 11: expected an escape"),
        (r#"[{"msg":"x"}]"#.to_owned(), "no `body`; for any other JSON, set `handler = ndjson`"),
        (r#"{"msg":"x"}"#.to_owned(), "events; for any other JSON, set `handler = ndjson`"),
        (String::new(), "expected an array of events, but it ends"),
        (format!("[{{x:{}", "[".repeat(100_000)), "nested more than 200 deep"),
        (format!("[{{headers:{{{}}}}}]", many.join(",")), "over 1000 headers"),
    ] {
        let error = events(json).unwrap_err();
        assert!(error.contains(problem), "{error}");
    }
}
