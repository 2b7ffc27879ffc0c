//! The monitoring port, the commands that use it, and the agent's log.

mod access;
mod commands;
mod health;
mod log;
mod metrics;
mod page;

use std::io::{Read, Write};
use std::net::TcpStream;

use flumen_engine::testkit::eventually;
use serde_json::Value;

use crate::support::{Process, Project, Signal, free_port, numbered, text};

const TO_FILES: &str = "type: file_roll, sink.directory: out";

/// A monitoring port on loopback, as a client sees it.
#[derive(Clone, Copy)]
pub struct Port(pub u16);

pub struct Answer {
    status: u16,
    head: String,
    body: String,
}

impl Port {
    pub fn free() -> Self {
        Self(free_port())
    }

    /// Each of `headers` ends in CRLF.
    fn send(self, target: &str, headers: &str, body: &str) -> Answer {
        let mut stream = TcpStream::connect(("127.0.0.1", self.0)).unwrap();
        let host = if headers.contains("Host:") { "" } else { "Host: localhost\r\n" };
        let rest = format!("Connection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        stream.write_all(format!("{target} HTTP/1.1\r\n{host}{headers}{rest}").as_bytes()).unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        let status = head["HTTP/1.1 ".len()..][..3].parse().unwrap();
        Answer { status, head: head.to_owned(), body: body.to_owned() }
    }

    fn get(self, path: &str) -> Answer {
        self.send(&format!("GET {path}"), "", "")
    }

    pub fn json(self, path: &str) -> Value {
        serde_json::from_str(&self.get(path).body).unwrap()
    }

    /// The value of a Prometheus series for one component.
    pub fn series(self, name: &str, component: &str) -> Option<f64> {
        let (start, label) = (format!("flumen_{name}{{"), format!("component=\"{component}\""));
        let scrape = self.get("/metrics/prometheus").body;
        let line = scrape.lines().find(|line| line.starts_with(&start) && line.contains(&label))?;
        line.rsplit(' ').next()?.parse().ok()
    }

    #[track_caller]
    pub fn wait_for(self, name: &str, component: &str, value: usize) {
        eventually(&format!("{name} of {component} is {value}"), || {
            self.series(name, component) == Some(value as f64)
        });
    }

    /// Waits until `/health` fails, and returns its first problem.
    #[track_caller]
    pub fn wait_until_stuck(self) -> Value {
        let mut answer = self.get("/health");
        eventually("a flow is stuck", || {
            answer = self.get("/health");
            answer.status == 503
        });
        serde_json::from_str::<Value>(&answer.body).unwrap()["problems"][0].take()
    }

    #[track_caller]
    fn wait_until_healthy(self) {
        eventually("no flow is stuck", || self.get("/health").status == 200);
    }
}

/// An agent that follows `in/*` through the channel `queue` to the sink `store`.
fn config(sink: &str) -> String {
    format!(
        "a:
  sources:
    logs: {{type: taildir, filegroups.all: in/.*, headers.all.app: shop, channels: [queue]}}
  channels:
    queue: {{type: memory, capacity: 10}}
  sinks:
    store: {{channel: queue, {sink}}}
"
    )
}

/// The settings of a sink whose server is down.
fn to_nowhere() -> String {
    format!("type: http, endpoint: 'http://user:hunter2@127.0.0.1:{}/'", free_port())
}

fn project(config: &str) -> Project {
    let project = Project::new();
    project.write("a.yaml", config);
    project
}

fn monitored(project: &Project) -> (Process, Port) {
    let port = Port::free();
    (project.start(&format!("-f a.yaml --no-reload-conf --monitor {}", port.0)), port)
}

fn reload(project: &Project, agent: &Process, config: &str) {
    project.write("a.yaml", config);
    agent.signal(Signal::HUP);
}
