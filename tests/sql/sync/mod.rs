//! Copies of tables, kept by the changes in a real binlog.

mod stops;
mod types;
mod workload;

use flumen_engine::testkit::eventually;

use super::databases::{Database, Kind, mysql};

struct Pair {
    source: Database,
    /// Its project is the agent's.
    target: Database,
}

impl Pair {
    fn new(source: Kind, target: Kind) -> Option<Self> {
        Some(Self { source: Database::new(source)?, target: Database::new(target)? })
    }

    /// An agent that reads the source's folder of logs, with these keys below `sync`.
    fn configure(&self, sync: &str) {
        self.configure_with(&self.folder(), &self.target.url(), sync);
    }

    fn folder(&self) -> String {
        format!("directory: {}", mysql(self.source.kind).unwrap().data().display())
    }

    fn configure_with(&self, feed: &str, url: &str, sync: &str) {
        let name = &self.source.name;
        self.target.project.write(
            "agent.yaml",
            format!(
                "a1:
                  sources.r1: {{type: mysql_binlog, channels: [c1], tables: '{name}.*', requireRows: true, {feed}}}
                  channels.c1.type: memory
                  sinks.k1: {{type: sql, channel: c1, url: '{url}', sync: {{database: {name}, {sync}}}}}"
            ),
        );
    }

    #[track_caller]
    fn wait_for(&self, query: &str, rows: &[&str]) {
        eventually(&format!("{query} gives {rows:?}"), || self.target.query(query) == rows);
    }
}
