//! The network sources and sinks.

pub mod client;
mod exceptionless;
mod http_logs;
mod http_sink;
mod http_source;
mod limits;
mod netcat;
pub mod receiver;
mod syslog;
pub mod tls;

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::process::{Command, Output};
use std::time::Duration;

use serde_json::Value;

use crate::support::flow::events;
use crate::support::{Process, Project, free_port};

const TO_FILES: &str = "sinks.k1: {type: file_roll, channel: c1, sink.directory: out}";
const MEMORY: &str = "channels.c1: {type: memory}";

/// An agent with one source on a port of its own.
struct Server {
    process: Process,
    project: Project,
    port: u16,
}

impl Server {
    /// `source` is the inside of a YAML map, with `PORT` for the port. Bodies go to `out`.
    #[track_caller]
    fn start(source: &str) -> Self {
        Self::start_in(Project::new(), source, &[MEMORY, TO_FILES])
    }

    /// Like [`start`](Self::start), for [`events`](Self::events).
    #[track_caller]
    fn start_for_events(source: &str) -> Self {
        let sink = TO_FILES.replace('}', ", sink.serializer: json}");
        Self::start_in(Project::new(), source, &[MEMORY, &sink])
    }

    #[track_caller]
    fn start_in(project: Project, source: &str, rest: &[&str]) -> Self {
        let port = free_port();
        write_config(&project, port, source, rest);
        Self { process: project.start("-f a.yaml --no-reload-conf"), project, port }
    }

    fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream
    }

    /// Sends `input` on a new connection, and returns all that comes back until the agent closes it.
    fn exchange(&self, input: impl AsRef<[u8]>) -> String {
        let mut stream = self.connect();
        stream.write_all(input.as_ref()).unwrap();
        stream.shutdown(Shutdown::Write).unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        reply
    }

    fn send_datagram(&self, datagram: impl AsRef<[u8]>) -> u16 {
        let socket = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.send_to(datagram.as_ref(), ("127.0.0.1", self.port)).unwrap();
        socket.local_addr().unwrap().port()
    }

    #[track_caller]
    fn lines(&self, count: usize) -> Vec<String> {
        self.project.wait_for_lines("out", count)
    }

    #[track_caller]
    fn events(&self, count: usize) -> Vec<Value> {
        events(&self.project, count)
    }

    fn peak_mebibytes(&self) -> u64 {
        self.process.peak_mebibytes()
    }

    #[track_caller]
    fn stop(self) -> Project {
        self.process.stop();
        self.project
    }
}

/// What `flumen check` says of a config that must fail it.
#[track_caller]
fn problems(project: &Project, source: &str, rest: &[&str]) -> String {
    write_config(project, 9, source, rest);
    let checked = project.run("check -f a.yaml");
    assert!(!checked.succeeded, "{source} passed");
    checked.stdout + &checked.stderr
}

#[track_caller]
fn run(client: &mut Command) -> Output {
    let output = client.output().unwrap_or_else(|error| panic!("cannot run {client:?}: {error}"));
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    output
}

fn write_config(project: &Project, port: u16, source: &str, rest: &[&str]) {
    let source = source.replace("PORT", &port.to_string());
    let rest = rest.join("\n  ");
    project.write("a.yaml", format!("a1:\n  sources.r1: {{channels: c1, {source}}}\n  {rest}\n"));
}
