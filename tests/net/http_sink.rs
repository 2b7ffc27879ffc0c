use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Barrier};

use flumen_engine::testkit::eventually;
use serde_json::{Value, json};

use super::client::Client;
use super::receiver::Receiver;
use super::{MEMORY, Server};
use crate::support::{Project, numbered};

const SOURCE: &str = "type: http, port: PORT";

fn sink(port: u16, settings: &str) -> String {
    let endpoint = format!("http://127.0.0.1:{port}/in?key=hunter2");
    format!("sinks.k1: {{type: http, channel: c1, endpoint: '{endpoint}', {settings}}}")
}

/// An agent whose sink has been given events with these bodies.
fn send(port: u16, settings: &str, bodies: &[String]) -> Server {
    let agent = Server::start_in(Project::new(), SOURCE, &[MEMORY, &sink(port, settings)]);
    assert_eq!(Client::of(&agent).post(bodies), 200);
    agent
}

#[test]
fn each_event_is_one_request_and_any_2xx_is_success() {
    let receiver = Receiver::start(|request| 200 + request.body.len() as u16 % 3);
    let bodies = ["one", "", "two\nlines!", "three"].map(str::to_owned);
    let settings = "username: me, password: 'p w', headers.X-Tenant: shop, backoff.200: false";
    send(receiver.port, settings, &bodies).stop();
    assert_eq!(receiver.bodies(0), bodies);
    let first = &receiver.stored(1)[0];
    assert!(first.head.starts_with("POST /in?key=hunter2 HTTP/1.1"), "{}", first.head);
    assert_eq!(
        ["content-type", "accept", "authorization", "x-tenant"].map(|name| first.header(name)),
        ["text/plain", "text/plain", "Basic bWU6cCB3", "shop"].map(Some)
    );
}

#[test]
fn ndjson_has_one_object_on_each_line_whatever_the_body() {
    let receiver = Receiver::start(|_| 200);
    let bodies = ["{\r\n \"a\": 1\n}\n", "plain \"text\"\n", "{\"cut\":", "7"].map(str::to_owned);
    let _agent = send(receiver.port, "format: ndjson, batchSize: 3, token: abc", &bodies);
    assert_eq!(
        receiver.bodies(2),
        [
            "{   \"a\": 1 }\n{\"message\":\"plain \\\"text\\\"\\n\"}\n{\"message\":\"{\\\"cut\\\":\"}\n",
            "{\"message\":\"7\"}\n"
        ]
    );
    assert_eq!(receiver.stored(1)[0].header("authorization"), Some("Bearer abc"));
}

#[test]
fn events_cross_to_another_agent_with_their_headers() {
    let last = Server::start_for_events(SOURCE);
    let settings = "format: json, compression: gzip, batchBytes: 1KiB";
    let first = Server::start_in(Project::new(), SOURCE, &[MEMORY, &sink(last.port, settings)]);
    let event = |n| json!({"headers": {format!("h{}", n % 3): "é\""}, "body": format!("a\n{n}")});
    let events: Vec<_> = (0..3000).map(event).collect();
    Client::of(&first).request("POST /", "", json!(events).to_string().as_bytes());
    assert_eq!(last.events(3000), events);
}

#[test]
fn a_failure_sends_again_only_what_was_not_stored() {
    let requests = AtomicUsize::new(0);
    let receiver = Receiver::start(move |_| {
        let statuses = [200, 401, 200, 404, 429, 200, 0, 200, 302, 200, 502];
        statuses.get(requests.fetch_add(1, Ordering::Relaxed)).copied().unwrap_or(200)
    });
    let agent = send(receiver.port, "", &numbered(0..8));
    assert_eq!(receiver.bodies(8), numbered(0..8));
    let log = agent.process.stop();
    assert!(
        log.contains("502 Bad Gateway: why") && log.contains("no answer from http://127"),
        "{log}"
    );
    assert!(!log.contains("hunter2"), "{log}");
}

#[test]
fn a_refused_event_is_found_in_its_batch_and_becomes_a_dead_letter() {
    let receiver = Receiver::start(|request| match request.text() {
        text if text.lines().count() > 30 => 413,
        text if text.contains("line 17\"") => 400,
        _ => 200,
    });
    let project = send(receiver.port, "format: ndjson", &numbered(0..100)).stop();
    let message = |line| serde_json::from_str::<Value>(line).unwrap()["message"].clone();
    let stored: Vec<_> = receiver.bodies(0).concat().lines().map(message).collect();
    assert_eq!(stored, [numbered(0..17), numbered(18..100)].concat());
    let dead = project.succeed("queue dump -f a.yaml");
    assert!(dead.lines().count() == 1 && dead.contains("line 17"), "{dead}");
    assert!(dead.contains("400 Bad Request: why"), "{dead}");
}

#[test]
fn requests_are_under_way_together() {
    let together = Barrier::new(4);
    let receiver = Receiver::start(move |_| {
        together.wait();
        200
    });
    let _agent = send(receiver.port, "concurrency: 4", &numbered(10..50));
    let mut bodies = receiver.bodies(40);
    bodies.sort();
    assert_eq!(bodies, numbered(10..50));
}

#[test]
fn a_stop_while_the_server_hangs_keeps_the_events_for_the_next_start() {
    for channel in [MEMORY, "channels.c1: {type: file}"] {
        let was_asked = Arc::new(AtomicBool::new(false));
        let asked = was_asked.clone();
        let receiver = Receiver::start(move |_| {
            if !asked.swap(true, Ordering::Relaxed) {
                loop {
                    std::thread::park();
                }
            }
            200
        });
        let rest = [channel, &sink(receiver.port, "requestTimeout: 0")];
        let agent = Server::start_in(Project::new(), SOURCE, &rest);
        assert_eq!(Client::of(&agent).post(&numbered(0..5)), 200);
        eventually("a request hangs", || was_asked.load(Ordering::Relaxed));
        let log = agent.process.stop();
        assert!(log.contains("5 events are left"), "{log}");
        let _agent = Server::start_in(agent.project, SOURCE, &rest);
        assert_eq!(receiver.bodies(5), numbered(0..5));
    }
}
