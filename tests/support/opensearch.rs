//! A real OpenSearch node.

use std::process::{Child, Command};
use std::sync::OnceLock;

use flumen_engine::testkit::TempDir;
use serde_json::Value;

use super::free_port;
use super::server::{Server, installed, janitor};
use crate::net::client::Client;

pub struct OpenSearch {
    server: Option<Server>,
    pub port: u16,
    /// Not below `target`, which the server's user may be unable to reach.
    folder: TempDir,
    _janitor: Child,
}

impl OpenSearch {
    /// The node that tests share, each with indexes of its own.
    #[track_caller]
    pub fn shared() -> Option<&'static Self> {
        static NODE: OnceLock<Option<OpenSearch>> = OnceLock::new();
        installed("opensearch")?;
        NODE.get_or_init(Self::start).as_ref()
    }

    #[track_caller]
    pub fn start() -> Option<Self> {
        installed("opensearch")?;
        let folder = TempDir::new().unwrap();
        let _janitor = janitor(folder.path());
        let mut node = Self { server: None, port: free_port(), folder, _janitor };
        node.resume();
        Some(node)
    }

    pub fn kill(&mut self) {
        self.server = None;
    }

    #[track_caller]
    pub fn resume(&mut self) {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/servers/opensearch/start");
        let mut command = Command::new(script);
        command.current_dir(self.folder.path()).arg(self.port.to_string());
        let mut server =
            Server::start(command.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]));
        server.wait_for_log("indices into cluster_state");
        server.wait_for_port(self.port);
        self.call("GET /_cluster/health?wait_for_status=yellow&timeout=120s", "");
        self.server = Some(server);
    }

    /// `target` is a method and a path.
    pub fn call(&self, target: &str, body: &str) -> Value {
        let headers = "Content-Type: application/json\r\n";
        let (_, answer) = Client::at(self.port).request(target, headers, body.as_bytes());
        serde_json::from_str(&answer).unwrap()
    }

    pub fn count(&self, index: &str) -> u64 {
        self.call(&format!("POST /{index}/_refresh"), "");
        self.call(&format!("GET /{index}/_count"), "")["count"].as_u64().unwrap_or(0)
    }

    /// The first 10,000 hits, each with `_index`, `_id` and `_source`.
    pub fn hits(&self, index: &str) -> Vec<Value> {
        self.count(index);
        let found = self.call(&format!("GET /{index}/_search?size=10000"), "");
        found["hits"]["hits"].as_array().cloned().unwrap_or_default()
    }
}
