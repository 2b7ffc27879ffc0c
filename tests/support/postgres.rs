//! A real PostgreSQL server, driven through `psql`.

use std::fs;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};
use std::process::Command;

use flumen_engine::testkit::TempDir;

use super::free_port;
use super::server::{Server, installed, run};

/// PostgreSQL does not run as root.
const NOBODY: u32 = 65534;

/// A server with data of its own. `flumen`, with the password `secret`, may do everything.
pub struct Postgres {
    server: Option<Server>,
    pub port: u16,
    programs: PathBuf,
    folder: TempDir,
}

impl Postgres {
    /// Starts a new server, or says that the test is skipped.
    #[track_caller]
    pub fn start() -> Option<Self> {
        let programs = installed("initdb")?.parent().unwrap().to_owned();
        let mut this =
            Self { server: None, port: free_port(), programs, folder: TempDir::new().unwrap() };
        this.give(".");
        fs::write(this.folder().join("password"), "secret").unwrap();
        this.give("password");
        run(this.command("initdb").args(
            "-D data -U flumen --pwfile password -A scram-sha-256 -E UTF8 --no-locale --no-sync"
                .split(' '),
        ));
        this.resume();
        Some(this)
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Makes a file in the folder the server's own.
    fn give(&self, name: &str) {
        if rustix::process::geteuid().is_root() {
            chown(self.folder().join(name), Some(NOBODY), Some(NOBODY)).unwrap();
        }
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new("setpriv");
        if rustix::process::geteuid().is_root() {
            command.args([
                format!("--reuid={NOBODY}"),
                format!("--regid={NOBODY}"),
                "--clear-groups".into(),
            ]);
        }
        command.arg(self.programs.join(program)).current_dir(self.folder());
        command
    }

    /// Offers TLS from now on, with these PEM files.
    pub fn secure(&self, certificate: &Path, key: &Path) {
        for (file, name) in [(certificate, "data/server.crt"), (key, "data/server.key")] {
            fs::copy(file, self.folder().join(name)).unwrap();
            self.give(name);
        }
        self.query("postgres", "ALTER SYSTEM SET ssl = on");
        self.query("postgres", "SELECT pg_reload_conf()");
        flumen_engine::testkit::eventually("TLS is on", || {
            self.query("postgres", "SHOW ssl") == ["on"]
        });
    }

    /// Ends the server with no checkpoint, as a crash would.
    pub fn kill(&mut self) {
        run(self.command("pg_ctl").args(["stop", "-D", "data", "-m", "immediate"]));
        self.server = None;
    }

    /// Starts the server again, on the same port.
    #[track_caller]
    pub fn resume(&mut self) {
        let mut command = self.command("postgres");
        command.args([
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-k",
            "",
            "-F",
            "-p",
            &self.port.to_string(),
        ]);
        command.args(["-c", "shared_buffers=16MB", "-c", "dynamic_shared_memory_type=mmap"]);
        let mut server = Server::start(&command);
        server.wait_for_log("ready to accept connections");
        self.server = Some(server);
    }

    pub fn url(&self, database: &str) -> String {
        format!("postgres://flumen:secret@127.0.0.1:{}/{database}", self.port)
    }

    /// Runs statements that must succeed, and returns their rows, with tabs between the values.
    #[track_caller]
    pub fn query(&self, database: &str, statements: &str) -> Vec<String> {
        let mut psql = Command::new(self.programs.join("psql"));
        psql.env("PGCLIENTENCODING", "UTF8").env("PGTZ", "UTC");
        psql.args(["-XqAt", "-F\t", "-Pnull=NULL", "-c", statements, &self.url(database)]);
        run(&mut psql).lines().map(str::to_owned).collect()
    }
}
