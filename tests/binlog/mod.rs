//! The `mysql_binlog` source on a folder, and `flumen binlog`, with the logs of real servers.

mod command;
mod formats;
mod pointer;
mod schemas;
mod transactions;
mod values;

use std::sync::{Mutex, PoisonError};

use serde_json::Value;

use crate::support::Project;
use crate::support::mysql::{Flavour, MySql};

/// A server that one test has to itself, with an empty log and an empty database `shop`.
struct Server<'a> {
    mysql: &'a mut MySql,
    project: Project,
}

/// Makes a test of a function for each server that is named.
macro_rules! on_servers {
    ($test:ident) => {
        crate::binlog::on_servers!($test: mariadb MariaDb, mysql MySql);
    };
    ($test:ident: $($name:ident $flavour:ident),+) => {
        mod $test {
            $(#[test]
            fn $name() {
                crate::binlog::with_server(crate::support::mysql::Flavour::$flavour, super::$test);
            })+
        }
    };
}
use on_servers;

fn with_server(flavour: Flavour, test: fn(&mut Server<'_>)) {
    static SERVERS: [Mutex<Option<MySql>>; 2] = [const { Mutex::new(None) }; 2];
    let mut slot = SERVERS[flavour as usize].lock().unwrap_or_else(PoisonError::into_inner);
    let options = [
        "--log-bin=bin",
        "--server-id=1",
        "--binlog-format=ROW",
        "--default-time-zone=+05:30",
        "--sql-mode=",
        "--max-allowed-packet=64M",
        "--loose-gtid-mode=ON",
        "--loose-enforce-gtid-consistency=ON",
    ];
    // A test that fails takes its server with it.
    let Some(mut mysql) = slot.take().or_else(|| MySql::start(flavour, &options)) else { return };
    let reset = match flavour {
        Flavour::MySql => "SET GLOBAL binlog_row_metadata = MINIMAL; RESET BINARY LOGS AND GTIDS",
        Flavour::MariaDb => {
            "SET GLOBAL binlog_row_metadata = NO_LOG, log_bin_compress = 0; RESET MASTER"
        }
    };
    mysql.query(&format!(
        "DROP DATABASE IF EXISTS shop; {reset}; CREATE DATABASE shop CHARSET utf8mb4"
    ));
    test(&mut Server { mysql: &mut mysql, project: Project::new() });
    *slot = Some(mysql);
}

impl Server<'_> {
    fn is_mysql(&self) -> bool {
        self.mysql.flavour == Flavour::MySql
    }

    #[track_caller]
    fn run(&self, statements: &str) -> Vec<String> {
        self.mysql.query(&format!("USE shop; {statements}"))
    }

    /// The end of the log, as `file:position`.
    fn position(&self) -> String {
        let status =
            self.run(if self.is_mysql() { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" });
        status[0].split('\t').take(2).collect::<Vec<_>>().join(":")
    }

    /// Removes all logs but a new one.
    fn purge(&self) {
        self.run("FLUSH BINARY LOGS");
        let position = self.position();
        // MariaDB keeps a log until it has written a checkpoint in the next.
        flumen_engine::testkit::eventually("the logs are purged", || {
            self.run(&format!("PURGE BINARY LOGS TO '{}'; SHOW BINARY LOGS", &position[..10])).len()
                == 1
        });
    }

    /// What `flumen binlog` prints for the whole log.
    #[track_caller]
    fn print(&self, options: &str) -> Vec<Value> {
        parsed(
            self.project
                .succeed(&format!("binlog {} {options}", self.mysql.data().display()))
                .lines(),
        )
    }

    /// Writes `a.conf`, with these further settings of the source.
    fn configure(&self, settings: &str) {
        configure(
            &self.project,
            &format!("directory = {}\n{settings}", self.mysql.data().display()),
        );
    }

    /// Runs the agent until it has caught up, and returns all that it has ever written.
    #[track_caller]
    fn catch_up(&self) -> Vec<Value> {
        self.project.succeed(ONCE);
        parsed(self.project.lines("out"))
    }
}

const ONCE: &str = "agent -f a.conf --once";

fn configure(project: &Project, settings: &str) {
    let source = settings.lines().map(|line| match line.trim() {
        line if line.is_empty() || line.starts_with("a.") => format!("{line}\n"),
        line => format!("a.sources.log.{line}\n"),
    });
    let rest = "a.sources = log\na.channels = c\na.sinks = k\na.sources.log.type = mysql_binlog
        a.sources.log.channels = c\na.channels.c.type = memory\na.channels.c.capacity = 100000
        a.sinks.k.type = file_roll\na.sinks.k.channel = c\na.sinks.k.sink.directory = out\n";
    project.write("a.conf", source.collect::<String>() + rest);
}

fn parsed(lines: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<Value> {
    lines.into_iter().map(|line| serde_json::from_str(line.as_ref()).unwrap()).collect()
}

/// The `data` of the events that are not DDL.
fn rows(events: &[Value]) -> Value {
    events.iter().filter_map(|event| event.get("data").cloned()).collect()
}

/// The `id` of each of those.
fn ids(events: &[Value]) -> Vec<u64> {
    events.iter().filter_map(|event| event["data"]["id"].as_u64()).collect()
}

/// A query whose column `n` counts from 1 to `count`, which is at most ten million.
fn numbers(count: u64) -> String {
    let digits =
        (0..10).map(|digit| format!("SELECT {digit} d")).collect::<Vec<_>>().join(" UNION ");
    let places = 0..=(count - 1).max(1).ilog10();
    let sum: String =
        places.clone().map(|place| format!(" + {} * t{place}.d", 10_u64.pow(place))).collect();
    let tables = places.map(|place| format!("({digits}) t{place}")).collect::<Vec<_>>().join(", ");
    format!("(SELECT 1{sum} n FROM {tables} HAVING n <= {count}) numbers")
}
