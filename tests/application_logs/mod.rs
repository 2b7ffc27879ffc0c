//! `conf/application-logs.yaml`, and the clients that send to it.

mod embedded;
mod process;
mod recipes;

use std::io::{Read, Write};
use std::net::TcpStream;

use flumen_engine::testkit::eventually;

use crate::support::{Process, Project, free_port};

const SAMPLE: &str = include_str!("../../conf/application-logs.yaml");
const JSON: u16 = 8080;
const LINES: u16 = 8081;
const FORMS: u16 = 8082;
const AVRO: u16 = 4141;

/// The sample's agent, on ports of its own.
struct Collector {
    project: Project,
    /// Each of the sample's ports, and the one in its place.
    ports: [(u16, u16); 4],
}

impl Collector {
    fn new() -> Self {
        let ports = [JSON, LINES, FORMS, AVRO].map(|port| (port, free_port()));
        let collector = Self { project: Project::new(), ports };
        collector.project.write("logs.yaml", collector.with_own_ports(SAMPLE));
        collector
    }

    fn port(&self, sample: u16) -> u16 {
        self.ports.iter().find(|(known, _)| *known == sample).unwrap().1
    }

    fn with_own_ports(&self, text: &str) -> String {
        self.ports.iter().fold(text.to_owned(), |text, (sample, own)| {
            let text = text.replace(&format!(" {sample}\n"), &format!(" {own}\n"));
            text.replace(&format!("127.0.0.1:{sample}"), &format!("127.0.0.1:{own}"))
        })
    }

    #[track_caller]
    fn start(&self, level_min: &str) -> Process {
        let mut command = self.project.command("agent -f logs.yaml");
        command.env("LEVEL_MIN", level_min).env("TZ", "UTC").env_remove("LISTEN");
        self.project.start_command(command)
    }

    #[track_caller]
    fn post(&self, port: u16, query: &str, body: &str) {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port(port))).unwrap();
        let head = format!("POST /{query} HTTP/1.0\r\nContent-Length: {}", body.len());
        stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        assert!(answer.contains(" 200 OK"), "{answer}");
    }

    fn shops_log(&self) -> String {
        self.project.lines("out/shop").join("\n")
    }

    #[track_caller]
    fn wait_for(&self, text: &str) -> String {
        eventually(&format!("the shop's log has {text:?}"), || self.shops_log().contains(text));
        self.shops_log()
    }
}

#[test]
fn the_sample_files_a_range_of_levels_by_system_and_hour_across_a_kill() {
    const NINE_O_CLOCK: i64 = 1_577_869_200_000;
    let collector = Collector::new();
    let agent = collector.start("INFO");
    for (minute, line) in [(0, "INFO a"), (59, r#"{"level":"warn"}"#), (60, "no level")] {
        let logs = serde_json::json!(["DEBUG b", line, {"level": "trace"}]);
        let time = NINE_O_CLOCK + minute * 60_000;
        let batch = format!(r#"{{"systemName": "shop", "timestamp": {time}, "logs": {logs}}}"#);
        collector.post(JSON, "", &batch);
    }
    let lines = "DEBUG c\n\tat Its.trace\nERROR d\n\tat Cart.add\n";
    collector.post(LINES, "?systemName=web", lines);
    collector.post(FORMS, "", "systemName=../till&message=FATAL+e&message=TRACE+f");
    collector.post(JSON, "", r#"{"level": "INFO"}"#);
    agent.kill();
    collector.start("INFO").stop();

    let project = &collector.project;
    assert_eq!(project.lines("out/shop"), ["INFO a", r#"{"level":"warn"}"#, "no level"]);
    for file in project.files("out/shop") {
        let is_later = std::fs::read_to_string(&file).unwrap().contains("no level");
        let hour = if is_later { "/20200101100000-" } else { "/20200101090000-" };
        assert!(file.to_string_lossy().contains(hour), "{file:?}");
    }
    assert_eq!(project.lines("out/web"), ["ERROR d", "\tat Cart.add"]);
    assert_eq!(project.lines("out/%2E.%2Ftill"), ["FATAL e"]);
    assert_eq!(project.lines("out/unknown"), [r#"{"level": "INFO"}"#]);
}
