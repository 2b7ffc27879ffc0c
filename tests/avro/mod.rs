//! Avro RPC and Avro files.

mod client;
mod files;
mod flume;
mod sink;
mod source;
mod wire;

use flumen_engine::testkit::eventually;
use serde_json::Value;

use crate::support::{Process, Project, free_port};

const MEMORY: &str = "type: memory";

/// An agent whose avro source feeds a folder of JSON lines.
struct Collector {
    process: Process,
    project: Project,
    port: u16,
}

impl Collector {
    /// `source` and `channel` are the insides of YAML maps.
    #[track_caller]
    fn start(source: &str, channel: &str) -> Self {
        Self::start_with(Project::new(), free_port(), source, channel, true)
    }

    /// With no sink, the channel fills up.
    #[track_caller]
    fn start_with(
        project: Project,
        port: u16,
        source: &str,
        channel: &str,
        has_sink: bool,
    ) -> Self {
        let sink =
            "sinks.k: {type: file_roll, channel: c, sink: {directory: out, serializer: json}}";
        let config = format!(
            "a:
              sources.r: {{type: avro, bind: 127.0.0.1, port: {port}, channels: c, {source}}}
              channels.c: {{{channel}}}
              {}",
            if has_sink { sink } else { "" }
        );
        project.write("a.yaml", config);
        Self { process: project.start("-f a.yaml --no-reload-conf"), project, port }
    }

    /// Waits for `count` events, and gives all that are there once the agent has stopped.
    #[track_caller]
    fn finish(self, count: usize) -> Vec<Value> {
        self.project.wait_for_lines("out", count);
        self.process.stop();
        events(&self.project, "out")
    }

    #[track_caller]
    fn wait_for_body(&self, body: &str) {
        let quoted = format!("\"{body}\"");
        let is_there = || self.project.lines("out").iter().any(|line| line.contains(&quoted));
        eventually(&format!("{body} has arrived"), is_there);
    }
}

fn events(project: &Project, folder: &str) -> Vec<Value> {
    project.lines(folder).iter().map(|line| line.parse().unwrap()).collect()
}

fn bodies(events: &[Value]) -> Vec<String> {
    events.iter().map(|event| event["body"].as_str().unwrap().to_owned()).collect()
}

/// The bodies that a `seq` source gives.
fn sequence(count: usize) -> Vec<String> {
    (0..count).map(|number| number.to_string()).collect()
}

/// A folder whose `a.yaml` sends `count` events of a sequence to a loopback port.
fn sender(count: usize, port: u16, sink: &str) -> Project {
    let project = Project::new();
    let config = format!(
        "a:
          sources.r: {{type: seq, totalEvents: {count}, channels: c}}
          channels.c: {{type: memory}}
          sinks.k: {{type: avro, hostname: 127.0.0.1, port: {port}, channel: c, {sink}}}"
    );
    project.write("a.yaml", config);
    project
}
