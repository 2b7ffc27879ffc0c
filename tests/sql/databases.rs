//! An empty database on each kind of server. The servers are shared by all tests.

use std::path::Path;
use std::process::{Child, Command};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::support::mysql::{Flavour, MySql};
use crate::support::postgres::Postgres;
use crate::support::server::{janitor, run};
use crate::support::{Project, lacks};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Sqlite,
    MariaDb,
    MySql,
    Postgres,
}

pub const ALL: [Kind; 4] = [Kind::Sqlite, Kind::MariaDb, Kind::MySql, Kind::Postgres];
pub const SERVERS: [Kind; 3] = [Kind::MariaDb, Kind::MySql, Kind::Postgres];

/// A database, and a project whose agent writes to it.
pub struct Database {
    pub kind: Kind,
    pub name: String,
    pub project: Project,
}

/// A server that is never dropped, and a process that removes its folder when the tests end.
type Shared<T> = OnceLock<Option<(T, Child)>>;

/// A folder with `ca`, and the `server` and `client` that it signed.
pub fn certificates() -> &'static Project {
    static STORES: OnceLock<(Project, Child)> = OnceLock::new();
    let (project, _) = STORES.get_or_init(|| {
        let project = crate::net::tls::with_stores();
        let janitor = janitor(&project.path(""));
        (project, janitor)
    });
    project
}

pub fn mysql(kind: Kind) -> Option<&'static MySql> {
    static SERVERS: [OnceLock<Option<MySql>>; 2] = [const { OnceLock::new() }; 2];
    let shared = SERVERS[usize::from(kind == Kind::MySql)].get_or_init(|| {
        let tls = [("ca", "ca.pem"), ("cert", "server.pem"), ("key", "server.key")].map(
            |(option, file)| format!("--ssl-{option}={}", certificates().path(file).display()),
        );
        let options =
            ["--log-bin=bin", "--binlog-format=ROW", "--server-id=1", "--max-allowed-packet=2M"];
        let flavour = if kind == Kind::MySql { Flavour::MySql } else { Flavour::MariaDb };
        MySql::start(flavour, &[&options[..], &tls.each_ref().map(String::as_str)].concat())
    });
    shared.as_ref()
}

fn postgres() -> Option<&'static Postgres> {
    static SERVER: Shared<Postgres> = OnceLock::new();
    let shared = SERVER.get_or_init(|| {
        let server = Postgres::start()?;
        server.secure(&certificates().path("server.pem"), &certificates().path("server.key"));
        let janitor = janitor(server.folder());
        Some((server, janitor))
    });
    shared.as_ref().map(|(server, _)| server)
}

/// A new database of each of these kinds that is installed.
pub fn each(kinds: &[Kind]) -> impl Iterator<Item = Database> {
    kinds.iter().filter_map(|kind| Database::new(*kind))
}

impl Database {
    pub fn new(kind: Kind) -> Option<Self> {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("db{}", COUNT.fetch_add(1, Ordering::Relaxed));
        println!("with {kind:?}, in {name}");
        match kind {
            Kind::Sqlite => (!lacks(&["sqlite3"])).then(Vec::new)?,
            Kind::Postgres => postgres()?.query("postgres", &format!("CREATE DATABASE {name}")),
            _ => mysql(kind)?.query(&format!("CREATE DATABASE {name} CHARACTER SET utf8mb4")),
        };
        Some(Self { kind, name, project: Project::new() })
    }

    pub fn port(&self) -> u16 {
        mysql_or(self.kind, |server| server.port, |server| server.port)
    }

    pub fn url(&self) -> String {
        match self.kind {
            Kind::Sqlite => "sqlite:data.db".to_owned(),
            kind => {
                mysql_or(kind, |server| server.url(&self.name), |server| server.url(&self.name))
            }
        }
    }

    /// Runs statements that must succeed, and returns their rows, with tabs between the values.
    #[track_caller]
    pub fn query(&self, statements: &str) -> Vec<String> {
        match self.kind {
            Kind::Sqlite => sqlite(&self.project.path("data.db"), statements),
            Kind::Postgres => postgres().unwrap().query(&self.name, statements),
            kind => {
                let statements =
                    format!("USE {}; SET time_zone = '+00:00'; {statements}", self.name);
                mysql(kind).unwrap().query(&statements)
            }
        }
    }

    /// The type for bytes, and an expression that shows `column`'s in hex.
    pub fn binary(&self, column: &str) -> (&'static str, String) {
        match self.kind {
            Kind::Postgres => ("bytea", format!("encode({column}, 'hex')")),
            _ => ("blob", format!("lower(hex({column}))")),
        }
    }
}

fn mysql_or<T>(
    kind: Kind,
    of_mysql: impl Fn(&MySql) -> T,
    of_postgres: impl Fn(&Postgres) -> T,
) -> T {
    match kind {
        Kind::Postgres => of_postgres(postgres().unwrap()),
        _ => of_mysql(mysql(kind).unwrap()),
    }
}

#[track_caller]
pub fn sqlite(file: &Path, statements: &str) -> Vec<String> {
    let mut client = Command::new("sqlite3");
    client.args(["-cmd", ".timeout 30000", "-separator", "\t", "-nullvalue", "NULL"]);
    run(client.arg(file).arg(statements)).lines().map(str::to_owned).collect()
}
