//! Listeners, and the sinks whose server is another agent's listener.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use super::flow::Connector;
use super::proxy::Proxy;
use crate::support::flow::{FILES, MEMORY, RUN, TAILDIR, project};
use crate::support::{Process, Project, free_port, text};

/// The settings of a sink and of the source that it sends to, with `PORT` for the port.
#[derive(Clone, Copy, PartialEq)]
pub struct Protocol {
    sink: &'static str,
    source: &'static str,
}

pub const AVRO: Protocol = Protocol {
    sink: "type = avro\nhostname = 127.0.0.1\nport = PORT",
    source: "type = avro\nbind = 127.0.0.1\nport = PORT",
};

pub const HTTP: Protocol = Protocol {
    sink: "type = http\nformat = json\nendpoint = http://127.0.0.1:PORT/",
    source: "type = http\nbind = 127.0.0.1\nport = PORT",
};

/// A second agent, and the settings of the one under test.
struct Peer {
    _process: Process,
    project: Project,
    proxy: Proxy,
    settings: String,
}

fn at(settings: &str, port: u16) -> String {
    settings.replace("PORT", &port.to_string())
}

/// The agent under test is sent to.
pub struct Sender(Peer, Protocol);

impl Sender {
    pub fn by(protocol: Protocol) -> Option<Self> {
        let port = free_port();
        let (proxy, settings) = (Proxy::to(port), at(protocol.source, port));
        let project = project(TAILDIR, MEMORY, &at(protocol.sink, proxy.port));
        Some(Self(Peer { _process: project.start(RUN), project, proxy, settings }, protocol))
    }
}

impl Connector for Sender {
    fn source(&self) -> String {
        self.0.settings.clone()
    }

    fn put(&self, _: &Project, lines: &[String]) {
        self.0.project.append("in/log", text(lines));
    }

    fn channel(&self) -> &str {
        "type = file"
    }

    fn proxy(&self) -> Option<&Proxy> {
        Some(&self.0.proxy)
    }

    fn repeats_after_a_stop(&self) -> bool {
        self.1 == HTTP
    }
}

/// The agent under test sends.
pub struct Collector(Peer);

impl Collector {
    pub fn by(protocol: Protocol) -> Option<Self> {
        let port = free_port();
        let (proxy, project) =
            (Proxy::to(port), project(&at(protocol.source, port), MEMORY, FILES));
        let settings = at(protocol.sink, proxy.port);
        Some(Self(Peer { _process: project.start(RUN), project, proxy, settings }))
    }
}

impl Connector for Collector {
    fn sink(&self) -> String {
        self.0.settings.clone()
    }

    fn stored(&self, _: &Project) -> Vec<String> {
        self.0.project.lines("out")
    }

    fn proxy(&self) -> Option<&Proxy> {
        Some(&self.0.proxy)
    }
}

/// A listener for lines over TCP.
pub struct Lines {
    kind: &'static str,
    port: u16,
}

impl Lines {
    pub fn to(kind: &'static str) -> Option<Self> {
        Some(Self { kind, port: free_port() })
    }
}

impl Connector for Lines {
    fn source(&self) -> String {
        let key = if self.kind.starts_with("multiport") { "ports" } else { "port" };
        format!("type = {}\n{key} = {}", self.kind, self.port)
    }

    fn put(&self, _: &Project, lines: &[String]) {
        let head = if self.kind == "netcat" { "" } else { "<13>Jan  2 03:04:05 host " };
        let lines: Vec<_> = lines.iter().map(|line| format!("{head}{line}")).collect();
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        stream.write_all(text(&lines).as_bytes()).unwrap();
        stream.shutdown(Shutdown::Write).unwrap();
        stream.read_to_end(&mut Vec::new()).unwrap();
    }
}
