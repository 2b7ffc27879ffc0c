use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use flate2::write::DeflateEncoder;
use serde_json::{Value, json};

use super::client::{Client, gzip};
use super::{MEMORY, Server, TO_FILES, events, problems, run};
use crate::support::{Project, skip};

const SOURCE: &str = "type: http, port: PORT, handler: exceptionless, \
                      handler.apiKeys: [first-key-0123, second-key-0123]";
const KEY: &str = "Authorization: Bearer second-key-0123\r\n";

fn body_of(event: &Value) -> Value {
    serde_json::from_str(event["body"].as_str().unwrap()).unwrap()
}

/// What the real client prints after reporting with `key`.
fn node_client(server: &Server, key: &str) -> Option<String> {
    let modules = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/servers/exceptionless");
    if !modules.join("node_modules").exists() {
        skip("exceptionless is absent; tests/run fetches it");
        return None;
    }
    let project = Project::new();
    std::os::unix::fs::symlink(modules.join("node_modules"), project.path("node_modules")).unwrap();
    project.write("report.mjs", include_str!("../servers/exceptionless/report.mjs"));
    let url = format!("http://127.0.0.1:{}/errors", server.port);
    let output =
        run(Command::new("node").args(["report.mjs", &url, key]).current_dir(project.path("")));
    assert!(output.status.success());
    Some(String::from_utf8(output.stdout).unwrap())
}

#[test]
fn the_node_client_is_served_and_understands_a_refusal() {
    let server = Server::start_for_events(SOURCE);
    let Some(printed) = node_client(&server, "first-key-0123") else { return };
    let expected = "posted 3 202\ndescription 202\nheartbeat 200\nsettings 304 null\nsettings 200 ";
    let settings = printed.strip_prefix(expected).unwrap_or_else(|| panic!("{printed}"));
    assert_eq!(settings.parse::<Value>().unwrap(), json!({"version": 0, "settings": {}}));
    let refused = node_client(&server, "a-wrong-key-0123").unwrap();
    assert!(refused.contains("posted 3 401"), "{refused}");

    let Server { process, project, .. } = server;
    assert!(!process.stop().contains("key-0123"));
    let events = events(&project, 0);
    let kinds: Vec<_> = events.iter().map(|event| &event["headers"]["type"]).collect();
    assert_eq!(kinds, ["error", "log", "usage", "user-description"]);
    assert_eq!(body_of(&events[0])["data"]["@error"]["message"], "café is closed");
    assert_eq!(body_of(&events[3])["reference_id"], "order-12345");
    assert_eq!(body_of(&events[3])["data"]["@user_description"]["description"], "I clicked");
}

#[test]
fn chunked_gzip_and_raw_deflate_give_events_with_ids_of_their_own() {
    let server = Server::start_for_events(SOURCE);
    let sent = json!({"date": "2020-01-01T08:00:00.1234567+08:00", "data": {"@simple_error": {}}});
    let batch = format!("{:#}", json!(vec![&sent; 50]));

    // As the .NET client sends it.
    let head = format!(
        "POST /api/v2/projects/shop/events HTTP/1.1\r\n{KEY}Connection: close\r\n\
         Content-Encoding: gzip\r\nTransfer-Encoding: chunked\r\n\r\n"
    );
    let mut request = head.into_bytes();
    for chunk in gzip(batch.as_bytes()).chunks(40).chain([&b""[..]]) {
        request.extend([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
    }
    let answer = server.exchange(request);
    assert!(answer.starts_with("HTTP/1.1 202"), "{answer}");
    let mut deflate = DeflateEncoder::new(Vec::new(), flate2::Compression::fast());
    deflate.write_all(batch.as_bytes()).unwrap();
    let (headers, body) =
        (format!("{KEY}Content-Encoding: deflate\r\n"), deflate.finish().unwrap());
    assert_eq!(Client::of(&server).request("POST /api/v2/events", &headers, &body).0, 202);

    let events = server.events(100);
    let ids: BTreeSet<_> = events.iter().map(|event| event["headers"]["id"].as_str()).collect();
    assert_eq!((ids.len(), &events[0]["headers"]["project"]), (100, &json!("shop")));
    for event in events {
        assert_eq!(event["body"].as_str().unwrap().lines().count(), 1);
        assert_eq!(body_of(&event), sent);
        assert_eq!(event["headers"]["type"], "error");
        assert_eq!(event["headers"]["timestamp"], "1577836800123");
    }
}

#[test]
fn what_is_not_an_event_in_json_is_kept_all_the_same() {
    let server = Server::start_for_events(SOURCE);
    let mut client = Client::of(&server);
    for body in ["one\r\n\r\ntwo", r#"[{"message":"cut"#, r#"[7, {"message":"whole"}]"#] {
        assert_eq!(client.request("POST /api/v2/events", KEY, body.as_bytes()).0, 202);
    }
    let query = "message=hi&count=2&tags=a,b&identity=ann&x=y&access_token=first-key-0123";
    assert_eq!(client.request(&format!("GET /api/v2/events/submit/usage?{query}"), "", b"").0, 200);

    let mut bodies: Vec<_> = server.events(6).iter().map(body_of).collect();
    let messages: Vec<_> = bodies.iter().map(|body| &body["message"]).collect();
    assert_eq!(messages, ["one", "two", r#"[{"message":"cut"#, "7", "whole", "hi"]);
    assert!(bodies[5].as_object_mut().unwrap().remove("date").is_some());
    let data = json!({"@user": {"identity": "ann"}, "x": "y"});
    let expected =
        json!({"type": "usage", "message": "hi", "count": 2, "tags": ["a", "b"], "data": data});
    assert_eq!(bodies[5], expected);
}

#[test]
fn overload_gives_503_in_json_and_the_other_endpoints_still_answer() {
    let channel = "channels.c1: {type: file, capacity: 1, keep-alive: 0}";
    let server = Server::start_in(Project::new(), SOURCE, &[channel]);
    let mut client = Client::of(&server);
    assert_eq!(client.request("POST /api/v2/events", KEY, b"{}").0, 202);
    let (status, text) = client.request("POST /api/v2/events", KEY, b"{}");
    assert!(status == 503 && text.parse::<Value>().unwrap()["message"].is_string(), "{text}");
    assert_eq!(client.request("GET /api/v2/projects/config?v=0", KEY, b"").0, 304);
    assert_eq!(client.request("GET /api/v2/projects/config?v=0", "", b"").0, 401);
    assert_eq!(client.request("GET /api/v2/stacks", KEY, b"").0, 404);
    let preflight = server.exchange("OPTIONS /api/v2/events HTTP/1.1\r\n\r\n");
    assert!(preflight.starts_with("HTTP/1.1 204") && preflight.contains("allow-origin: *"));
}

#[test]
fn a_key_that_clients_accept_is_required() {
    let source = "type: http, port: PORT, handler: exceptionless";
    let check = |keys| problems(&Project::new(), &format!("{source}{keys}"), &[MEMORY, TO_FILES]);
    assert!(check("").contains("`handler.apiKeys`: this setting is required"));
    let report = check(", handler.apiKeys: tiny");
    assert!(report.contains("under 10 characters") && !report.contains("tiny"), "{report}");
}
