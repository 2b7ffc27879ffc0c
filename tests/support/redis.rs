//! A real Redis server, looked into through a client that shares no code with the agent's.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use flumen_engine::testkit::TempDir;
use redis::{Connection, FromRedisValue};

use super::server::{Server, installed, shared_folder};
use super::{certify, free_port};

/// A server with the password `secret`. What it has answered for survives a kill.
pub struct Redis {
    server: Option<Server>,
    pub port: u16,
    pub tls_port: u16,
    /// It has `cert.pem`, which the server shows on `tls_port`.
    pub folder: PathBuf,
    command: Command,
    _scratch: Option<TempDir>,
}

impl Redis {
    /// Starts a new server, or says that the test is skipped.
    #[track_caller]
    pub fn start() -> Option<Self> {
        let (program, scratch) = (installed("redis-server")?, TempDir::new().unwrap());
        Some(Self::start_in(&program, scratch.path().to_owned(), Some(scratch)))
    }

    /// The server for tests that leave it running, each with keys of its own.
    #[track_caller]
    pub fn shared() -> Option<&'static Self> {
        static SHARED: OnceLock<Redis> = OnceLock::new();
        let program = installed("redis-server")?;
        Some(SHARED.get_or_init(|| Self::start_in(&program, shared_folder("redis"), None)))
    }

    fn start_in(program: &Path, folder: PathBuf, scratch: Option<TempDir>) -> Self {
        let (port, tls_port) = (free_port(), free_port());
        certify(&folder);
        let options = format!(
            "--bind 127.0.0.1 --port {port} --requirepass secret --appendonly yes --appendfsync no \
             --tls-port {tls_port} --tls-cert-file cert.pem --tls-key-file key.pem \
             --tls-auth-clients no"
        );
        let mut command = Command::new(program);
        command.current_dir(&folder).args(options.split(' ')).args(["--save", ""]);
        let mut this = Self { server: None, port, tls_port, folder, command, _scratch: scratch };
        this.resume();
        this
    }

    /// Kills the server.
    pub fn kill(&mut self) {
        self.server = None;
    }

    /// Starts the server again, with its data and its ports.
    #[track_caller]
    pub fn resume(&mut self) {
        let mut server = Server::start(&self.command);
        server.wait_for_log("Ready to accept connections");
        self.server = Some(server);
    }

    pub fn url(&self) -> String {
        Self::url_at(self.port)
    }

    pub fn url_at(port: u16) -> String {
        format!("redis://:secret@127.0.0.1:{port}")
    }

    pub fn connect(&self) -> Connection {
        redis::Client::open(self.url()).unwrap().get_connection().unwrap()
    }

    /// The reply to a command that must succeed. Its words are parted by blanks.
    #[track_caller]
    pub fn ask<T: FromRedisValue>(&self, command: &str) -> T {
        let words: Vec<_> = command.split_whitespace().collect();
        redis::Cmd::new().arg(words).query(&mut self.connect()).unwrap()
    }

    #[track_caller]
    pub fn run(&self, command: &str) {
        self.ask::<redis::Value>(command);
    }

    /// Runs `command` once for each body, which is its last argument: `XADD views * body`.
    #[track_caller]
    pub fn feed(&self, command: &str, bodies: &[String]) {
        let (words, mut pipeline) = (command.split(' ').collect::<Vec<_>>(), redis::pipe());
        for body in bodies {
            pipeline.cmd(words[0]).arg(&words[1..]).arg(body).ignore();
        }
        pipeline.atomic().exec(&mut self.connect()).unwrap();
    }

    /// The names and values of each entry in a stream.
    pub fn entries(&self, stream: &str) -> Vec<Vec<String>> {
        let entries: Vec<redis::Value> = self.ask(&format!("XRANGE {stream} - +"));
        let fields = |entry| <(String, Vec<String>)>::from_redis_value(entry).unwrap().1;
        entries.into_iter().map(fields).collect()
    }

    /// How many entries the group `flumen` has been given and has not acknowledged.
    pub fn pending(&self, stream: &str) -> usize {
        let summary: Vec<redis::Value> = self.ask(&format!("XPENDING {stream} flumen"));
        usize::from_redis_value_ref(&summary[0]).unwrap()
    }
}
