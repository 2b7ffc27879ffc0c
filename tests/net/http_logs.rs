//! The handlers for applications' logs, and keys.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::client::{Client, gzip};
use super::{MEMORY, Server, TO_FILES, events, problems};
use crate::support::Project;

fn start(handler: &str) -> Server {
    Server::start_for_events(&format!("type: http, port: PORT, handler: {handler}"))
}

fn event(headers: &Value, body: &str) -> Value {
    json!({"headers": headers, "body": body})
}

#[track_caller]
fn post(server: &Server, target: &str, body: impl AsRef<[u8]>) {
    let target = format!("POST {target}");
    let answer =
        Client::of(server).request(&target, "Content-Encoding: gzip\r\n", &gzip(body.as_ref()));
    assert_eq!(answer, (200, String::new()));
}

#[track_caller]
fn assert_refused(server: &Server, body: &str, status: u16, problem: &str) {
    let answer = Client::of(server).request("POST /", "", body.as_bytes());
    assert!(answer.0 == status && answer.1.contains(problem), "{answer:?}");
}

#[test]
fn lines_are_read_however_they_were_saved() {
    let server = start("lines, handler.multiline: java");
    post(&server, "/?systemName=shop", "\u{FEFF}café\r\n\r\nfailed\n\tat Cart.add\nlast");
    let in_gbk = b"\xD6\xD0\xCE\xC4\n";
    Client::of(&server).request("POST /", "Content-Type: text/plain; charset=GBK\r\n", in_gbk);
    let shop = json!({"systemName": "shop"});
    let expected = ["café", "failed\n\tat Cart.add", "last"].map(|body| event(&shop, body));
    assert_eq!(server.events(4), [&expected[..], &[event(&json!({}), "中文")]].concat());
}

#[test]
fn each_json_value_or_item_is_an_event_of_one_line() {
    let server = start("ndjson");
    post(&server, "/", "{\"a\": 1.50}\r\n\n\"two\\nlines\\n\"\n");
    post(&server, "/", "[\n  {\n    \"a\": [\n      \" b \"\n    ]\n  },\n  7\n]");
    post(&server, "/", r#"[{"a": [NaN, -Infinity, -1], "b": "\" NaN"}, Infinity]"#);
    post(&server, "/", "");
    assert_refused(&server, "{}\n{\"a\": b}\n", 400, "at line 2 column 7");
    assert_refused(&server, &["[".repeat(100_000), "]".repeat(100_000)].concat(), 400, "nested");
    let expected = [
        r#"{"a": 1.50}"#,
        "two\nlines",
        r#"{"a": [" b "]}"#,
        "7",
        r#"{"a": ["NaN", "-Infinity", -1], "b": "\" NaN"}"#,
        "Infinity",
    ];
    assert_eq!(events(&server.stop(), 0), expected.map(|body| event(&json!({}), body)));
}

#[test]
fn a_batch_is_split_and_its_other_fields_become_headers() {
    let server = start("ndjson, handler.split: data.logs");
    let batches = [
        json!({"systemName": "shop", "data": {"logs": ["a", {"b": 1}], "pid": 7}, "z": null}),
        json!({"data": {"logs": null}}),
        json!({"data": {"log": "misspelt"}}),
        json!({"data.logs": "c", "tags": ["x"], "id": 5}),
    ];
    post(&server, "/?systemName=other", json!(batches).to_string());
    let crowded = json!({"note": "x".repeat(1 << 20), "data": {"logs": vec![0; 1000]}});
    assert_refused(&server, &format!("{crowded}\n{{}}"), 413, "one batch in a request");

    let shop = json!({"systemName": "shop", "data.pid": "7"});
    let expected = [
        event(&shop, "a"),
        event(&shop, r#"{"b":1}"#),
        event(&json!({"systemName": "other"}), r#"{"data":{"log":"misspelt"}}"#),
        event(&json!({"systemName": "other", "tags": r#"["x"]"#, "batchId": "5"}), "c"),
    ];
    assert_eq!(events(&server.stop(), 0), expected);
}

#[test]
fn an_applications_timestamp_becomes_milliseconds() {
    let server = start("ndjson, handler.split: logs");
    for time in ["1700000000.25", "1700000000250000", r#""2023-11-14T23:13:20.25+01:00""#] {
        post(&server, "/", format!(r#"{{"timestamp": {time}, "logs": "up"}}"#));
    }
    post(&server, "/?timestamp=1700000000.25", r#""up""#);
    let expected = event(&json!({"timestamp": "1700000000250"}), "up");
    assert_eq!(events(&server.stop(), 0), vec![expected; 4]);
}

#[test]
fn an_upload_that_is_not_plain_text_is_not_cut_into_lines() {
    let server = start("lines");
    let multipart = "Content-Type: multipart/form-data; boundary=b\r\n";
    for (headers, body, cause) in
        [("", gzip(b"up"), "Content-Encoding"), (multipart, b"--b--".to_vec(), "multipart")]
    {
        let answer = Client::of(&server).request("POST /", headers, &body);
        assert!(answer.0 == 415 && answer.1.contains(cause), "{answer:?}");
    }
}

#[test]
fn a_form_field_holds_text_lines_or_a_batch() {
    let both = json!({"systemName": "shop", "host": "web 1"});
    for (settings, form, bodies) in [
        ("", "message=caf%C3%A9%0Ab&message=1%2B1", ["café\nb", "1+1"]),
        (", handler.field: log, handler.format: lines", "log=a%0D%0Ab=c", ["a", "b=c"]),
        (", handler.split: logs", r#"message={"logs":["a+%26",{}]}"#, ["a &", "{}"]),
    ] {
        let server = start(&format!("form{settings}"));
        post(&server, "/?systemName=shop", format!("{form}&host=web+1"));
        assert_refused(&server, "other=1", 400, "the `handler.field`");
        assert_eq!(events(&server.stop(), 0), bodies.map(|body| event(&both, body)));
    }
}

#[test]
fn a_key_is_taken_in_each_usual_way_and_never_kept() {
    let server = start("blob, handler.apiKeys: [open-sesame, other]");
    let basic = |pair| format!("Authorization: Basic {}\r\n", BASE64_STANDARD.encode(pair));
    for (query, headers, status) in [
        ("", "authorization: bearer open-sesame\r\n", 200),
        ("", "X-Api-Key: other\r\n", 200),
        ("", &basic("shop:open-sesame"), 200),
        ("", &basic("open-sesame:"), 200),
        ("?api_key=open%2Dsesame", "", 200),
        ("?apiKey=other", "X-Api-Key: other\r\n", 200),
        ("", "", 401),
        ("", &basic(":"), 401),
        ("?api_key=open-sesame2", "Authorization: Bearer open-sesam\r\n", 401),
    ] {
        let answer = Client::of(&server).request(&format!("POST /{query}"), headers, b"hi");
        assert_eq!(answer.0, status, "{query}{headers}");
    }
    assert_eq!(Client::of(&server).request("GET /health", "", b"").0, 200);
    let log = server.process.stop();
    assert!(log.contains("401") && !log.contains("sesam"), "{log}");
    assert_eq!(events(&server.project, 0), vec![event(&json!({}), "hi"); 6]);
}

#[test]
fn a_misspelt_setting_does_not_open_the_source() {
    let source = "type: http, port: PORT, handler.apiKey: open-sesame";
    let report = problems(&Project::new(), source, &[MEMORY, TO_FILES]);
    assert!(report.contains("anyone would be let in") && !report.contains("sesam"), "{report}");
}

#[test]
fn keys_from_an_empty_variable_do_not_open_the_source() {
    let source = "type: http, port: PORT, handler.apiKeys: '${FLUMEN_NO_SUCH_KEYS:-}'";
    let report = problems(&Project::new(), source, &[MEMORY, TO_FILES]);
    assert!(report.contains("would let anyone in"), "{report}");
}
