use std::io::{Read, Write};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use flumen_engine::testkit::{eventually, shared_file};
use serde_json::{Value, json};

use super::client::{Client, array, gzip};
use super::{MEMORY, Server, TO_FILES, problems, run, write_config};
use crate::support::{Project, Signal, lacks, numbered};

const HTTP: &str = "type: http, port: PORT";
const GZIP: &str = "Content-Encoding: gzip\r\n";

/// The status and the events of a recorded case, mended where flumen differs on purpose.
fn expected(case: &Value) -> (u16, Vec<Value>) {
    let (kind, request) = (case["content_type"].as_str().unwrap_or_default(), &case["request"]);
    let cafe = |body: &str| (200, vec![json!({"headers": {"a": "b"}, "body": body})]);
    let (text, exact) = ("0123456789\u{FFFD}ab", &case["request_base64"]);
    let blob =
        |headers| (200, vec![json!({"headers": headers, "body": text, "body_base64": exact})]);
    let events = case["events"].as_array().unwrap().clone();
    match case["status"].as_u64().unwrap() as u16 {
        _ if kind.ends_with("bogus") => (415, vec![]),
        _ if kind.ends_with("8859-1") => cafe("cafÃ©"),
        _ if kind.ends_with("UTF-16") || case["request_headers"].is_object() => cafe("café"),
        200 if events.iter().any(|event| event["body"] == "cafÃ©") => cafe("café"),
        200 if request.to_string().contains(r#"n\":null"#) => {
            (200, vec![json!({"headers": {}, "body": "x"})])
        }
        200 if case["config"]["handler.maxBlobLength"].is_number() => (413, vec![]),
        200 if request == r#"[{"Body":"x"}]"# => (400, vec![]),
        200 if kind.ends_with("octet-stream") => blob(events[0]["headers"].clone()),
        500 if case["config"].as_object().is_some_and(|keys| keys.len() == 1) => {
            blob(if case["path"] == "/" { json!({}) } else { json!({"p": "1", "q": "x"}) })
        }
        500 => (400, vec![]),
        // Flume's `transactionCapacity` was 5.
        503 => (200, (0..6).map(|n| json!({"headers": {}, "body": n.to_string()})).collect()),
        status => (status, events),
    }
}

#[test]
fn requests_fare_as_in_the_recordings_of_flume() {
    let Some(cases) = shared_file("flume/golden/sources/http.jsonl") else { return };
    let cases = cases.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let cases: Vec<_> = cases.filter(|case| case["config"]["channel"].is_null()).collect();
    for cases in cases.chunk_by(|one, other| one["config"] == other["config"]) {
        let settings = cases[0]["config"].as_object().into_iter().flatten();
        let settings: String = settings.map(|(key, value)| format!(", {key}: {value}")).collect();
        let (server, mut events) = (Server::start_for_events(&format!("{HTTP}{settings}")), vec![]);
        for case in cases {
            let text = |key: &str| case[key].as_str();
            let encoded = text("request_base64").map(|text| BASE64_STANDARD.decode(text).unwrap());
            let body = encoded.unwrap_or_else(|| text("request").unwrap().into());
            let kind = text("content_type").map(|kind| format!("Content-Type: {kind}\r\n"));
            let coding = if case["request_headers"].is_object() { GZIP } else { "" };
            let target = format!("{} {}", text("method").unwrap(), text("path").unwrap());
            let headers = kind.unwrap_or_default() + coding;
            let (status, stored) = expected(case);
            assert_eq!(Client::of(&server).request(&target, &headers, &body).0, status, "{case}");
            events.extend(stored);
        }
        assert_eq!(super::events(&server.stop(), 0), events);
    }
}

#[test]
fn curl_may_send_in_chunks_compressed_and_after_asking() {
    if lacks(&["curl"]) {
        return;
    }
    let server = Server::start(HTTP);
    let lines = numbered(0..100_000);
    server.project.write("events.gz", gzip(array(&lines).as_bytes()));
    let mut curl = Command::new("curl");
    curl.args(["-sSf", "--noproxy", "*", "--data-binary", "@events.gz"]);
    for header in [GZIP.trim(), "Transfer-Encoding: chunked", "Expect: 100-continue"] {
        curl.args(["-H", header]);
    }
    curl.arg(format!("http://127.0.0.1:{}/", server.port)).current_dir(server.project.path(""));
    assert!(run(&mut curl).status.success());
    assert_eq!(server.lines(lines.len()), lines);
}

#[test]
fn a_morphline_blob_keeps_its_content_type() {
    let handler = "handler: org.apache.flume.sink.solr.morphline.BlobHandler";
    let server = Server::start_for_events(&format!("{HTTP}, {handler}"));
    Client::of(&server).request("POST /?a=%C3%A9+b", "Content-Type: text/csv\r\n", b"1,2");
    let headers = json!({"a": "é b", "Content-Type": "text/csv"});
    assert_eq!(server.events(1), [json!({"headers": headers, "body": "1,2"})]);
}

#[test]
fn a_full_channel_gives_503_and_takes_nothing_of_the_request() {
    let channel = "channels.c1: {type: file, capacity: 3, keep-alive: 0}";
    let server = Server::start_in(Project::new(), HTTP, &[channel]);
    let mut client = Client::of(&server);
    assert_eq!([0..2, 2..4, 4..5].map(|range| client.post(&numbered(range))), [200, 503, 200]);
    assert_eq!(client.request("GET /health", "", b"").0, 200);
    // What was confirmed is on disk.
    server.process.kill();
    let server = Server::start_in(server.project, HTTP, &[channel, TO_FILES]);
    assert_eq!(server.lines(3), ["line 0", "line 1", "line 4"]);
}

#[test]
fn a_request_that_is_cut_off_or_too_large_stores_nothing() {
    let server = Server::start(&format!("{HTTP}, maxRequestSize: 1MiB"));
    let (good, large) = (array(&numbered(0..1)), array(&["x".repeat(8 << 20)]));
    let cut_off = server.exchange(format!("POST / HTTP/1.1\r\nContent-Length: 999\r\n\r\n{good}"));
    assert!(cut_off.starts_with("HTTP/1.1 400"), "{cut_off}");
    let chunked = "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n";
    let chunked = server.exchange(format!("{chunked}{:x}\r\n{large}\r\n0\r\n\r\n", large.len()));
    assert!(chunked.starts_with("HTTP/1.1 413"), "{chunked}");

    let post = |headers, body: &[u8]| Client::of(&server).request("POST /", headers, body);
    let (status, reason) = post("", large.as_bytes());
    assert!(status == 413 && reason.contains("`maxRequestSize`, 1MiB"), "{status} {reason}");
    let of_100_mebibytes = gzip(&vec![b' '; 10 << 20]).repeat(10);
    assert!(of_100_mebibytes.len() < 1 << 20);
    assert_eq!(post(GZIP, &of_100_mebibytes).0, 413);
    let packed = gzip(good.as_bytes());
    assert_eq!(post(GZIP, &packed[..packed.len() - 2]).0, 400);
    assert_eq!(post("Content-Encoding: br\r\n", good.as_bytes()).0, 415);
    let long_header = format!("Cookie: {}\r\n", "x".repeat(1 << 20));
    assert_eq!(post(&long_header, good.as_bytes()).0, 431);
    assert_eq!(post("", br#"[{"body": "first"}, {"body": {}}]"#).0, 400);

    assert!(server.peak_mebibytes() < 64);
    assert_eq!(Client::of(&server).post(&numbered(7..8)), 200);
    assert_eq!(server.stop().lines("out"), ["line 7"]);
}

#[test]
fn many_large_requests_at_once_take_bounded_memory() {
    let source = format!("{HTTP}, handler: blob, maxBufferedBytes: 4MiB");
    let rest =
        ["channels.c1: {type: memory, keep-alive: 60}", "sinks.k1: {type: 'null', channel: c1}"];
    let server = Server::start_in(Project::new(), &source, &rest);
    let plain = vec![b'x'; 4 << 20];
    let packed = gzip(&plain);
    std::thread::scope(|scope| {
        for (headers, body) in [("", &plain), (GZIP, &packed)].repeat(40) {
            let mut client = Client::of(&server);
            scope.spawn(move || assert_eq!(client.request("POST /", headers, body).0, 200));
        }
    });
    assert!(server.peak_mebibytes() < 128, "{} MiB", server.peak_mebibytes());
}

#[test]
fn a_request_larger_than_the_whole_channel_is_taken() {
    for kind in ["memory", "file"] {
        let channel =
            format!("channels.c1: {{type: {kind}, capacity: 10, transactionCapacity: 5}}");
        let server = Server::start_in(Project::new(), HTTP, &[&channel, TO_FILES]);
        assert_eq!(Client::of(&server).post(&numbered(0..1000)), 200);
        assert_eq!(server.lines(1000), numbered(0..1000));
    }
}

#[test]
fn reloads_of_the_sink_disturb_no_request() {
    const FILE: &str = "channels.c1: {type: file}";
    let server = Server::start_in(Project::new(), HTTP, &[FILE, TO_FILES]);
    let descriptors =
        || std::fs::read_dir(format!("/proc/{}/fd", server.process.id())).unwrap().count();
    let (is_done, before) = (AtomicBool::new(false), descriptors());
    let sent = std::thread::scope(|scope| {
        let sender = scope.spawn(|| {
            let mut kept = Client::of(&server);
            let starts = (0..).step_by(20).take_while(|_| !is_done.load(Ordering::Relaxed));
            starts.fold(0, |_, start| {
                assert_eq!(kept.post(&numbered(start..start + 10)), 200);
                assert_eq!(Client::of(&server).post(&numbered(start + 10..start + 20)), 200);
                start + 20
            })
        });
        let reloads = scope.spawn(|| {
            for round in 1..=100 {
                let sink =
                    TO_FILES.replace('}', &format!(", sink.rollInterval: {}}}", round + 100));
                write_config(&server.project, server.port, HTTP, &[FILE, &sink]);
                server.process.signal(Signal::HUP);
                eventually("it has reloaded", || {
                    server.process.log().matches("changed: sink k1\n").count() == round
                });
            }
        });
        let reloaded = reloads.join();
        is_done.store(true, Ordering::Relaxed);
        reloaded.and(sender.join()).unwrap()
    });
    eventually("no descriptor is left over", || descriptors() < before + 10);
    assert_eq!(server.stop().lines("out"), numbered(0..sent));
}

#[test]
fn a_stop_waits_for_no_sender() {
    let server = Server::start(HTTP);
    let (_silent, mut kept, mut uploading) =
        (server.connect(), Client::of(&server), server.connect());
    assert_eq!(kept.post(&numbered(0..1)), 200);
    let head = "POST / HTTP/1.1\r\nContent-Length: 9\r\nExpect: 100-continue\r\n\r\n";
    uploading.write_all(head.as_bytes()).unwrap();
    uploading.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()]).unwrap();
    assert_eq!(server.stop().lines("out"), ["line 0"]);
    let mut answer = String::new();
    uploading.read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.1 503"), "{answer}");
}

#[test]
fn an_unknown_handler_is_named() {
    let report = problems(&Project::new(), &format!("{HTTP}, handler: jsno"), &[MEMORY, TO_FILES]);
    assert!(report.contains("no HTTP handler called `jsno`"), "{report}");
}
