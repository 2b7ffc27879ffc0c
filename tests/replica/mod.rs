//! The `mysql_binlog` source as a replica of real servers, and the mirror of their logs.

mod login;
mod mirror;
mod relay;
mod resume;
mod schemas;
mod snapshot;

use std::process::Child;
use std::sync::{Mutex, OnceLock, PoisonError};

use flumen_engine::testkit::eventually;
use serde_json::Value;

use crate::support::mysql::{Flavour, MySql};
use crate::support::server::janitor;
use crate::support::{Process, Project, lacks};

const FLAVOURS: [Flavour; 2] = [Flavour::MariaDb, Flavour::MySql];

/// The options of a server with GTIDs, whose log names no columns.
fn options(flavour: Flavour, own: [&str; 2]) -> Vec<&str> {
    let mut options = vec!["--binlog-format=ROW", "--max-allowed-packet=1G"];
    if flavour == Flavour::MySql {
        options.extend(["--gtid-mode=ON", "--enforce-gtid-consistency=ON"]);
    }
    options.extend(own);
    options
}

/// Runs `test` with each kind of server to itself. The log begins by creating `shop.item`.
fn on_each_server(test: impl Fn(&MySql)) {
    type Shared = (Mutex<MySql>, Project, Child);
    static SERVERS: [OnceLock<Option<Shared>>; 2] = [const { OnceLock::new() }; 2];
    if lacks(&["openssl"]) {
        return;
    }
    for (flavour, slot) in FLAVOURS.into_iter().zip(&SERVERS) {
        let start = || {
            let mut options = options(flavour, ["--log-bin=bin", "--server-id=1"]);
            // MySQL makes its own certificate.
            let keys = crate::net::tls::with_stores();
            let tls = [("cert", "own.pem"), ("key", "own.key")]
                .map(|(option, file)| format!("--ssl-{option}={}", keys.path(file).display()));
            options.extend(tls.iter().map(String::as_str).filter(|_| flavour == Flavour::MariaDb));
            let server = MySql::start(flavour, &options)?;
            let janitor = janitor(&keys.path(""));
            Some((Mutex::new(server), keys, janitor))
        };
        let Some((server, ..)) = slot.get_or_init(start) else { continue };
        let server = server.lock().unwrap_or_else(PoisonError::into_inner);
        println!("on {flavour:?}");
        server.query("DROP DATABASE IF EXISTS shop");
        reset(&server);
        server.query("CREATE DATABASE shop; CREATE TABLE shop.item (id INT PRIMARY KEY, qty INT)");
        test(&server);
    }
}

/// Ends the dumps of agents that are gone, which would keep logs from being removed.
fn end_dumps(server: &MySql) {
    eventually("no dump is left", || {
        let dumps = server.query(
            "SELECT id FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%'",
        );
        for id in &dumps {
            _ = server.client().arg(format!("--execute=KILL {id}")).output();
        }
        dumps.is_empty()
    });
}

fn reset(server: &MySql) {
    end_dumps(server);
    server.query(match server.flavour {
        Flavour::MySql => "RESET BINARY LOGS AND GTIDS",
        Flavour::MariaDb => "RESET MASTER",
    });
}

/// The name and length of each log.
fn logs(server: &MySql) -> Vec<(String, u64)> {
    let log = |row: String| {
        let mut fields = row.split('\t');
        (fields.next().unwrap().to_owned(), fields.next().unwrap().parse().unwrap())
    };
    server.query("SHOW BINARY LOGS").into_iter().map(log).collect()
}

/// Purges all logs but the newest.
fn purge(server: &MySql) {
    end_dumps(server);
    eventually("the old logs are purged", || {
        server.query(&format!("PURGE BINARY LOGS TO '{}'", logs(server).pop().unwrap().0));
        logs(server).len() == 1
    });
}

/// One transaction, with a statement for each row.
fn insert(server: &MySql, ids: impl IntoIterator<Item = u64>) {
    let rows: String =
        ids.into_iter().map(|id| format!("INSERT INTO shop.item VALUES ({id}, 0);")).collect();
    server.query(&format!("BEGIN; {rows} COMMIT"));
}

/// An agent that writes the changes of `shop` to files.
struct Follower(Project);

impl Follower {
    fn new(port: u16, settings: &str) -> Self {
        let this = Self(Project::new());
        this.point_at(port, settings);
        this
    }

    fn point_at(&self, port: u16, settings: &str) {
        self.configure(&format!("url: 'mysql://flumen:secret@127.0.0.1:{port}', {settings}"));
    }

    fn configure(&self, settings: &str) {
        let config = format!(
            "a:
               sources: {{db: {{type: mysql_binlog, channels: [c], tables: 'shop.*', {settings}}}}}
               channels: {{c: {{type: memory}}}}
               sinks: {{k: {{type: file_roll, channel: c, sink.directory: out}}}}"
        );
        self.0.write("agent.yaml", config);
    }

    fn start(&self) -> Process {
        self.0.start("-f agent.yaml")
    }

    #[track_caller]
    fn catch_up(&self) {
        self.0.succeed("agent -f agent.yaml --once");
    }

    /// The errors of a run that must fail.
    #[track_caller]
    fn fail(&self) -> String {
        self.0.fail("agent -f agent.yaml --once")
    }

    /// The changes of rows that are written whole.
    fn rows(&self) -> Vec<Value> {
        let events = self.0.lines("out").into_iter().flat_map(|line| serde_json::from_str(&line));
        events.filter(|event: &Value| event["type"] != "ddl").collect()
    }

    fn ids(&self) -> Vec<u64> {
        self.rows().iter().map(|row| row["data"]["id"].as_u64().unwrap()).collect()
    }

    #[track_caller]
    fn wait_for_id(&self, id: u64) {
        eventually(&format!("row {id} is written"), || self.ids().contains(&id));
    }
}
