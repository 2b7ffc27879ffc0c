use serde_json::{Value, json};

use super::*;

const COMMON: &str =
    r#"10.0.0.1 - frank [10/Oct/2000:13:55:36 -0700] "GET /a b?c=d HTTP/1.0" 200 2326"#;

#[track_caller]
fn parse(format: &str, line: &str) -> Value {
    let (batch, dead) =
        apply(&format!("type = access_log;;format = {format}"), Batch::from_bodies([line]));
    assert_eq!(dead, [""; 0]);
    serde_json::from_slice(batch.event(0).body()).unwrap()
}

#[test]
fn the_usual_formats_need_no_settings() {
    let mut expected = json!({
        "remote_addr": "10.0.0.1", "remote_user": "frank", "time": "2000-10-10T20:55:36Z",
        "method": "GET", "path": "/a b?c=d", "protocol": "HTTP/1.0", "status": 200, "body_bytes_sent": 2326,
    });
    let mut line = COMMON.to_owned();
    assert_eq!(parse("", &line), expected);
    for (more, name, value) in [
        (r#" "-" "a \"b\" \\""#, "http_user_agent", r#"a "b" \"#),
        (r#" "::1, ::2""#, "http_x_forwarded_for", "::1, ::2"),
        (" rt=0.1", "rest", "rt=0.1"),
    ] {
        line += more;
        expected[name] = value.into();
        assert_eq!(parse("", &line), expected);
    }
    let (batch, _) = apply("type = access_log", Batch::from_bodies([COMMON]));
    assert_eq!(headers(batch.event(0)), "timestamp=971211336000");
}

#[test]
fn odd_requests_lose_nothing() {
    let line =
        r#"::1 - a b [10/Oct/2000:13:55:36 +0000] "\x16\x03\xFC" 000 - "caf\xC3\xA9" "\x22""#;
    let expected = json!({
        "remote_addr": "::1", "remote_user": "a b", "time": "2000-10-10T13:55:36Z", "request": r"\x16\x03\xFC",
        "status": 0, "body_bytes_sent": 0, "http_referer": "café", "http_user_agent": "\"",
    });
    assert_eq!(parse("", line), expected);
}

#[test]
fn a_servers_own_format_is_read() {
    assert_eq!(
        parse(
            "$time_iso8601|${host}|$request_time|$upstream_addr",
            "2026-03-01T08:30:00+01:00|a.test|0.050|u:1, u:2"
        ),
        json!({"time": "2026-03-01T07:30:00Z", "host": "a.test", "request_time": 0.05, "upstream_addr": "u:1, u:2"})
    );
    assert_eq!(
        parse(
            r#"%v:%p %a %h %t %U%q %>s \"%{User-Agent}i\" %D"#,
            r#"a.test:443 ::1 ::2 [01/Mar/2026:08:30:00 +0000] /a?b 404 "curl" 17"#
        ),
        json!({
            "server_name": "a.test", "server_port": 443, "remote_addr": "::1", "remote_addr_2": "::2", "time": "2026-03-01T08:30:00Z",
            "request_uri": "/a?b", "status": 404, "http_user_agent": "curl", "request_time_us": 17,
        })
    );
    assert_eq!(parse("$time_local $status", "01/Mar/2026:08:30:00 +0100 200")["status"], 200);
    for (format, problem) in
        [("$a$b", "tell them apart"), ("%h %z", "`%z` is not"), ("main", "`log_format`")]
    {
        assert_refused(&format!("type = access_log;;format = {format}"), problem);
    }
}

#[test]
fn a_damaged_line_becomes_valid_json_or_a_dead_letter() {
    let whole = format!(r#"{COMMON} "http://a.test/" "curl/8""#);
    let mut random = fastrand::Rng::with_seed(1);
    let damaged = (0..5000).map(|_| {
        let mut line = whole.as_bytes()[..random.usize(whole.len() - 30..=whole.len())].to_vec();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..line.len());
            line[at] = random.choice(*b" \"\\[]-.0x\n\xFF").unwrap();
        }
        line
    });
    let (batch, dead) = apply("type = access_log", Batch::from_bodies(damaged));
    assert!(batch.len() > 500 && dead.len() > 500 && batch.len() + dead.len() == 5000);
    for event in batch.events() {
        assert!(serde_json::from_slice::<Value>(event.body()).is_ok(), "{event:?}");
    }
}
