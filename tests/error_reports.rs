//! `conf/error-reports.yaml`, with the broker and the index each killed midway.

use std::ops::Range;

use serde_json::{Value, json};

use crate::net::client::Client;
use crate::support::opensearch::OpenSearch;
use crate::support::rabbitmq::RabbitMq;
use crate::support::{Project, free_port};

const KEY: &str = "a-long-random-key";
const INDEX: &str = "error-reports-*";

fn submit(port: u16, numbers: Range<u64>) {
    let mut client = Client::at(port);
    for start in numbers.clone().step_by(500) {
        // The same key with different types is what a dynamic mapping would refuse.
        let report = |number| {
            let extra = if number % 2 == 0 { json!("text") } else { json!({"nested": 1}) };
            json!({"type": "error", "reference_id": format!("{number}"), "data": {"extra": extra}})
        };
        let reports: Value = (start..numbers.end.min(start + 500)).map(report).collect();
        let key = format!("Authorization: Bearer {KEY}\r\n");
        let answer = client.request("POST /api/v2/events", &key, reports.to_string().as_bytes());
        assert_eq!(answer.0, 202, "{}", answer.1);
    }
}

/// Waits for as long as the count keeps rising.
#[track_caller]
fn wait_for_documents(index: &OpenSearch, count: u64) {
    let mut seen = index.count(INDEX);
    while seen < count {
        flumen_engine::testkit::eventually(&format!("more than {seen} are indexed"), || {
            std::thread::sleep(std::time::Duration::from_millis(200));
            index.count(INDEX) > seen
        });
        seen = index.count(INDEX);
    }
}

fn a_burst_arrives_complete(events: u64) {
    let servers = std::thread::scope(|scope| {
        let broker = scope.spawn(RabbitMq::start);
        OpenSearch::start().zip(broker.join().unwrap())
    });
    let Some((mut index, mut broker)) = servers else { return };
    let (project, port) = (Project::new(), free_port());
    project.write("a.yaml", include_str!("../conf/error-reports.yaml"));
    let agents = ["intake", "indexer"].map(|name| {
        project.start(&format!(
            "-f a.yaml -n {name} -DEXCEPTIONLESS_KEY={KEY} -DPORT={port} -DRABBITMQ_URL={} \
             -DELASTICSEARCH_HOSTS=127.0.0.1:{}",
            broker.url(),
            index.port
        ))
    });
    let quarter = |which: u64| events * which / 4..events * (which + 1) / 4;
    submit(port, quarter(0));
    wait_for_documents(&index, 1);
    submit(port, quarter(1));
    broker.kill();
    submit(port, quarter(2));
    broker.resume();
    wait_for_documents(&index, events / 2 + 1);
    submit(port, quarter(3));
    index.kill();
    index.resume();
    wait_for_documents(&index, events);
    let logs = agents.map(|agent| agent.stop());
    assert!(logs.iter().all(|log| !log.contains("dead letter")), "{logs:?}");

    let repeats = json!({"size": 0, "aggs": {"repeated": {
        "terms": {"field": "reference_id", "min_doc_count": 2, "size": 3}}}});
    let found = index.call(&format!("POST /{INDEX}/_search"), &repeats.to_string());
    assert_eq!(found["aggregations"]["repeated"]["buckets"], json!([]));
    assert_eq!(index.count(INDEX), events);
}

#[test]
fn a_burst_outlasts_a_restart_of_the_broker_and_of_the_index() {
    a_burst_arrives_complete(20_000);
}

#[test]
#[ignore = "it takes minutes; run it with --release"]
fn a_burst_of_a_million_does_too() {
    a_burst_arrives_complete(1_000_000);
}
