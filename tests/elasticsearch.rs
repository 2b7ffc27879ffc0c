//! The `elasticsearch` sink, against OpenSearch. A receiver in between injects faults.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use flumen_engine::testkit::eventually;
use serde_json::{Value, json};

use crate::net::client::{Client, Message};
use crate::net::receiver::Receiver;
use crate::support::opensearch::OpenSearch;
use crate::support::{Project, free_port, numbered, text};

/// A project whose `in/a.log` goes to the sink. A JSON field `app` becomes a header.
fn project(lines: &[String], port: u16, settings: &str) -> Project {
    let project = Project::new();
    project.write("in/a.log", text(lines));
    project.write(
        "a.yaml",
        format!(
            "a1:
  sources.r1:
    {{type: taildir, filegroups.f: in/a.log, channels: c1,
      interceptors.app: {{type: json_headers, fields: app}}}}
  channels.c1: {{type: memory}}
  sinks.k1: {{type: elasticsearch, channel: c1, hosts: '127.0.0.1:{port}', {settings}}}"
        ),
    );
    project
}

pub fn messages(node: &OpenSearch, index: &str) -> Vec<String> {
    let message = |hit: &Value| hit["_source"]["message"].as_str().unwrap().to_owned();
    let mut messages: Vec<_> = node.hits(index).iter().map(message).collect();
    messages.sort_by_key(|message| (message.len(), message.clone()));
    messages
}

fn forward(node: &OpenSearch, request: &Message) -> (u16, String) {
    let target = request.head.split(" HTTP/").next().unwrap();
    let headers = "Content-Type: application/x-ndjson\r\n";
    Client::at(node.port).request(target, headers, &request.body)
}

#[test]
fn one_event_cannot_spoil_the_others() {
    let Some(node) = OpenSearch::shared() else { return };
    let lines = [
        json!({"app": "Shop", "n": 1}),
        json!({"app": "Shop", "n": "not a number"}),
        json!({"app": "a\"b\n<c{now/zz}>", "n": 2}),
        json!({"app": "Shop", "n": 3, "@timestamp": "2020-01-02T03:04:05Z"}),
    ];
    let mut lines = lines.map(|line| line.to_string()).to_vec();
    lines.push("not \"JSON\"".to_owned());
    let project = project(&lines, node.port, "index: 'mixed-%{app}', compression: gzip");
    let summary = project.succeed("agent -f a.yaml --once");
    assert!(summary.contains("4 delivered, 1 dead-lettered"), "{summary}");
    assert!(project.succeed("queue dump -f a.yaml").contains("mapper_parsing_exception"));
    let mut hits = node.hits("mixed-*");
    hits.sort_by_key(|hit| hit["_source"]["n"].as_u64());
    let indexes: Vec<_> = hits.iter().map(|hit| hit["_index"].as_str().unwrap()).collect();
    let odd = "mixed-a%22b%0a%3cc{now%2fzz}%3e";
    assert_eq!(indexes, ["mixed-", "mixed-shop", odd, "mixed-shop"]);
    assert_eq!(hits[0]["_source"]["message"], "not \"JSON\"");
    assert_eq!(hits[1]["_source"]["@headers"], json!({"app": "Shop"}));
    assert_eq!(hits[3]["_source"]["@timestamp"], "2020-01-02T03:04:05Z");
}

#[test]
fn a_data_stream_gets_each_line_once_across_kills() {
    let Some(node) = OpenSearch::shared() else { return };
    let template = r#"{"index_patterns": ["stream"], "data_stream": {}}"#;
    assert_eq!(node.call("PUT /_index_template/stream", template)["acknowledged"], true);
    let project = project(&[], node.port, "index: stream, batchSize: 100");
    for round in 0..3 {
        project.append("in/a.log", text(&numbered(round * 2000..(round + 1) * 2000)));
        let agent = project.start("-f a.yaml");
        eventually("some are stored", || node.count("stream") > round as u64 * 2000);
        agent.kill();
    }
    project.succeed("agent -f a.yaml --once");
    assert_eq!(messages(node, "stream"), numbered(0..6000));
    assert!(node.hits("stream")[0]["_index"].as_str().unwrap().starts_with(".ds-stream"));
}

#[test]
fn only_the_documents_that_may_succeed_later_are_sent_again() {
    let requests = AtomicUsize::new(0);
    let receiver = Receiver::answering(move |_| {
        let statuses: &[u16] = match requests.fetch_add(1, Ordering::SeqCst) {
            0 => &[201, 429, 400, 503],
            _ => &[201, 201],
        };
        let items: Value =
            statuses.iter().map(|code| json!({"create": {"status": code}})).collect();
        (200, json!({"errors": true, "items": items}).to_string())
    });
    let project = project(&numbered(0..4), receiver.port, "index: a, apiKey: c2VjcmV0");
    assert!(project.succeed("agent -f a.yaml --once").contains("3 delivered, 1 dead-lettered"));
    assert!(project.succeed("queue dump -f a.yaml").contains("line 2"));
    let bodies = receiver.bodies(2);
    let [first, second] = [0, 1].map(|index| bodies[index].lines().collect::<Vec<_>>());
    assert_eq!(second, [&first[2..4], &first[6..8]].concat());
    assert_eq!(receiver.stored(1)[0].header("authorization"), Some("ApiKey c2VjcmV0"));
}

#[test]
fn a_request_that_is_too_large_is_halved_until_it_fits() {
    let Some(node) = OpenSearch::shared() else { return };
    let mut lines = numbered(0..40);
    lines.insert(17, "x".repeat(3000));
    let limited = Receiver::answering(|request| match request.body.len() {
        ..2000 => forward(node, request),
        _ => (413, String::new()),
    });
    let project = project(&lines, limited.port, "index: halved");
    assert!(project.succeed("agent -f a.yaml --once").contains("40 delivered, 1 dead-lettered"));
    assert_eq!(messages(node, "halved"), numbered(0..40));
}

#[test]
fn no_failed_or_doubtful_answer_counts_as_delivery() {
    let Some(node) = OpenSearch::shared() else { return };
    let faults = [401, 403, 404, 429, 502, 400, 0].map(|status| (status, ""));
    let doubtful = ["<html>Welcome</html>", r#"{"items":[{"cre"#, r#"{"items":[]}"#];
    let runs = faults.into_iter().chain(doubtful.map(|text| (200, text))).enumerate();
    for (run, (status, answer)) in runs {
        let is_first = Mutex::new(true);
        // The first request is stored or not, by turns, and the agent cannot tell which.
        let receiver = Receiver::answering(move |request| {
            if !std::mem::take(&mut *is_first.lock().unwrap()) {
                return forward(node, request);
            }
            (run % 2 == 0).then(|| forward(node, request));
            (status, answer.to_owned())
        });
        let lines = numbered(run * 10..(run + 1) * 10);
        let finished =
            project(&lines, receiver.port, "index: doubts").run("agent -f a.yaml --once");
        assert!(finished.succeeded && finished.stderr.contains("trying again"), "{finished:?}");
        assert_eq!(messages(node, "doubts"), numbered(0..(run + 1) * 10));
    }
}

#[test]
fn a_blocked_index_is_waited_for_unless_it_holds_up_others() {
    let Some(node) = OpenSearch::shared() else { return };
    let block = |index: &str, is_on: bool| {
        node.call(&format!("PUT /{index}"), "");
        node.call(&format!("PUT /{index}/_settings"), &json!({"blocks.write": is_on}).to_string());
    };
    block("blocked-old", true);
    let lines = ["old", "new"].map(|app| json!({"app": app}).to_string());
    let many = project(&lines, node.port, "index: 'blocked-%{app}', blockedIndexTimeout: 100ms");
    assert!(many.succeed("agent -f a.yaml --once").contains("1 delivered, 1 dead-lettered"));

    let one = project(&lines, node.port, "index: blocked-old, blockedIndexTimeout: 0");
    let agent = one.start("-f a.yaml");
    agent.wait_for_log("cluster_block_exception");
    block("blocked-old", false);
    eventually("both are stored", || node.count("blocked-old") == 2);
}

#[test]
fn a_host_that_is_down_is_passed_over() {
    let Some(node) = OpenSearch::shared() else { return };
    let project = project(&numbered(0..50), node.port, "index: passed, batchSize: 5");
    let config = std::fs::read_to_string(project.path("a.yaml")).unwrap();
    let down = format!("hosts: 'http://me:hunter2@127.0.0.1:{}, ", free_port());
    project.write("a.yaml", config.replace("hosts: '", &down));
    let log = project.run("agent -f a.yaml --once").stderr;
    assert!(log.contains("trying another host") && !log.contains("hunter2"), "{log}");
    assert_eq!(messages(node, "passed"), numbered(0..50));
}
