//! The embedded agent and its layer, in the test's own process.

use std::time::Duration;

use flumen::embedded::{Agent, Batch, LayerBuilder, Rejected};
use serde_json::{Value, json};
use tracing::subscriber::{DefaultGuard, set_default};
use tracing::{Dispatch, Level, error, info, info_span, warn};
use tracing_subscriber::prelude::*;

use super::{AVRO, Collector};
use crate::support::{Project, numbered};

const TO_FILES: &str = "sinks.k1: {type: file_roll, channel: c1, sink.directory: '${dir}/out'}";
const NEVER: Duration = Duration::MAX;

#[track_caller]
fn start(project: &Project, channel: &str, sink: &str) -> Agent {
    let source = "sources.r1: {type: embedded, channels: c1}";
    let agent =
        Agent::from_yaml(format!("a1:\n  {source}\n  channels.c1: {{{channel}}}\n  {sink}"));
    agent.define("dir", project.path("").display()).start(project.path("state")).unwrap()
}

fn log_to(layer: LayerBuilder) -> DefaultGuard {
    set_default(tracing_subscriber::registry().with(layer.build()))
}

/// What follows the target of each line.
fn messages(lines: &[String]) -> Vec<&str> {
    lines.iter().map(|line| line.split_once(": ").unwrap().1).collect()
}

#[test]
fn events_are_sent_with_and_without_a_runtime() {
    let project = Project::new();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let agent = runtime.block_on(async {
        let agent = start(&project, "type: file", TO_FILES);
        agent.send_async(Batch::from_bodies(numbered(0..2))).await.unwrap();
        agent.send(Batch::from_bodies(numbered(2..3))).unwrap();
        agent.shutdown();
        start(&project, "type: file", TO_FILES)
    });
    drop(runtime);
    agent.send(Batch::from_bodies(numbered(3..5))).unwrap();
    assert_eq!((agent.warnings().len(), agent.shutdown().delivered), (0, 2));
    assert_eq!(project.lines("out"), numbered(0..5));
}

#[test]
fn a_config_that_cannot_serve_is_refused_with_its_cause() {
    let project = Project::new();
    let config = |source| {
        format!(
            "a.sources = r\na.channels = c\na.sources.r.channels = c\na.sources.r.type = {source}"
        )
    };
    let problem = |source| {
        let started = Agent::from_properties(config(source)).start(project.path("state"));
        format!("{:#}", started.err().unwrap())
    };
    assert!(problem("embeded").contains("config.properties:4: error:"));
    assert!(problem("seq\na.sources.r.totalEvents = 1").contains("`type = embedded`"));

    project.write("a.conf", config("embedded"));
    assert!(project.fail("agent -f a.conf").contains("only inside a program"));
    let from_file = || Agent::from_file(project.path("a.conf")).start(project.path("state"));
    let _first = from_file().unwrap();
    assert!(from_file().is_err());
}

#[test]
fn a_line_has_its_time_level_spans_and_fields() {
    let project = Project::new();
    let agent =
        start(&project, "type: memory", &TO_FILES.replace("c1,", "c1, sink.serializer: json,"));
    let _logging = log_to(agent.layer("shop").levels(Level::WARN, Level::WARN));
    let outer = info_span!("request", id = 7, user = tracing::field::Empty).entered();
    outer.record("user", "ann\n");
    let _inner = info_span!("pay").entered();
    info!("below the range");
    warn!(target: "shop::till", cents = -5, r#type = ?Some(1), "short by {}", "a bit");
    error!("above the range");
    drop(agent);

    let [line] = &project.lines("out")[..] else { panic!("{:?}", project.lines("out")) };
    let event: Value = line.parse().unwrap();
    let (time, rest) = event["body"].as_str().unwrap().split_once(' ').unwrap();
    let text =
        r#"WARN request{id=7 user="ann\n"}: pay: shop::till: short by a bit cents=-5 type=Some(1)"#;
    assert_eq!(rest, text);
    let millis = event["headers"]["timestamp"].as_str().unwrap();
    assert!(time.ends_with(&format!(".{}Z", &millis[millis.len() - 3..])), "{line}");
    assert_eq!(
        event["headers"],
        json!({"systemName": "shop", "level": "WARN", "timestamp": millis})
    );
}

#[test]
fn a_batch_goes_by_count_or_by_age_though_its_thread_stays_quiet() {
    let project = Project::new();
    let agent = start(&project, "type: memory", TO_FILES);
    let _by_count = log_to(agent.layer("shop").batch_size(3).max_age(NEVER));
    (0..3).for_each(|number| info!("line {number}"));
    project.wait_for_lines("out", 3);
    let _by_age = log_to(agent.layer("shop"));
    info!("line 3");
    assert_eq!(messages(&project.wait_for_lines("out", 4)), numbered(0..4));
}

#[test]
fn the_lines_of_many_threads_arrive_once_and_in_each_threads_order() {
    let project = Project::new();
    let agent = start(&project, "type: file", TO_FILES);
    let subscriber =
        Dispatch::new(tracing_subscriber::registry().with(agent.layer("shop").build()));
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let log = move || (0..5000).for_each(|number| info!("{thread} line {number}"));
            let subscriber = &subscriber;
            scope.spawn(move || tracing::dispatcher::with_default(subscriber, log));
        }
    });
    assert_eq!(agent.shutdown().delivered, 20_000);
    let lines = project.lines("out");
    for thread in ["0 ", "1 ", "2 ", "3 "] {
        let own = messages(&lines).into_iter().filter_map(|line| line.strip_prefix(thread));
        assert_eq!(own.collect::<Vec<_>>(), numbered(0..5000));
    }
}

#[test]
fn overflow_is_counted_and_told_in_the_log() {
    let project = Project::new();
    let agent = start(&project, "type: file, capacity: 10, keep-alive: 0", "");
    agent.send(Batch::from_bodies(["it: fills the channel"; 10])).unwrap();
    assert!(matches!(agent.send(Batch::from_bodies(["more"])), Err(Rejected::Full)));
    let _logging = log_to(agent.layer("shop").buffer_bytes(10_000));
    (0..5000).for_each(|number| info!("line {number}"));
    let dropped = agent.shutdown().dropped;

    start(&project, "type: file", TO_FILES).shutdown();
    let lines = project.lines("out");
    let kept = lines.iter().filter(|line| line.contains(" INFO ")).count() as u64;
    let notices = lines.iter().filter_map(|line| line.split_once(" WARN flumen: "));
    let told: u64 =
        notices.map(|(_, text)| text.split(' ').next().unwrap().parse::<u64>().unwrap()).sum();
    assert!(dropped > 0 && kept > 0);
    assert_eq!((kept + dropped, told), (5000, dropped));
}

/// The program logs 1,000 lines in each round, and restarts halfway, while its collector is down.
fn assert_an_outage_loses_nothing(rounds: usize, round: Duration) {
    let (project, collector) = (Project::new(), Collector::new());
    let start = || {
        let example = Agent::from_yaml(include_str!("../../examples/embedded/agent.yaml"));
        let example = example.shutdown_timeout(Duration::from_secs(2));
        example.define("COLLECTOR_PORT", collector.port(AVRO)).start(project.path("state")).unwrap()
    };
    let log = |agent: &Agent, first: usize| {
        let _logging = log_to(agent.layer("shop"));
        for round_number in first..first + rounds / 2 {
            numbered(round_number * 1000..(round_number + 1) * 1000)
                .iter()
                .for_each(|line| info!("{line}"));
            std::thread::sleep(round);
        }
    };
    let agent = start();
    log(&agent, 0);
    let summary = agent.shutdown();
    assert_eq!((summary.undelivered, summary.dropped), (rounds as u64 * 500, 0));
    let agent = start();
    log(&agent, rounds / 2);

    let _running = collector.start("INFO");
    let lines = collector.project.wait_for_lines("out/shop", rounds * 1000);
    assert!(messages(&lines) == numbered(0..rounds * 1000));
}

#[test]
fn an_outage_of_the_receiver_loses_nothing() {
    assert_an_outage_loses_nothing(10, Duration::from_millis(50));
}

#[test]
#[ignore = "it takes ten minutes"]
fn a_ten_minute_outage_of_the_receiver_loses_nothing() {
    assert_an_outage_loses_nothing(600, Duration::from_secs(1));
}
