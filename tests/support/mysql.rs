//! Real MySQL and MariaDB servers, driven through their own command-line clients.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use flumen_engine::testkit::TempDir;

use super::free_port;
use super::server::{Server, installed, janitor, run};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flavour {
    MySql,
    MariaDb,
}

/// A server with data of its own. `flumen`, with the password `secret`, may do everything.
pub struct MySql {
    server: Option<Server>,
    pub flavour: Flavour,
    pub port: u16,
    program: PathBuf,
    options: Vec<String>,
    folder: TempDir,
    _janitor: Child,
}

/// Small and unsynced, so that it starts quickly.
const LIGHT: [&str; 6] = [
    "--innodb-buffer-pool-size=64M",
    "--innodb-flush-log-at-trx-commit=0",
    "--innodb-doublewrite=0",
    "--innodb-use-native-aio=0",
    "--performance-schema=0",
    "--sync-binlog=0",
];

impl MySql {
    /// Starts a new server with these further options, or says that the test is skipped.
    #[track_caller]
    pub fn start(flavour: Flavour, options: &[&str]) -> Option<Self> {
        let program = installed(match flavour {
            Flavour::MySql => "mysqld",
            Flavour::MariaDb => "mariadbd",
        })?;
        if flavour == Flavour::MySql && program.canonicalize().unwrap().ends_with("mariadbd") {
            super::skip("MySQL is absent; tests/run fetches it");
            return None;
        }
        let options = options.iter().map(|option| option.to_string()).collect();
        let folder = TempDir::new().unwrap();
        let (port, _janitor) = (free_port(), janitor(folder.path()));
        let mut this = Self { server: None, flavour, port, program, options, folder, _janitor };
        run(&mut match flavour {
            Flavour::MySql => this.command(&this.program, &["--initialize-insecure"]),
            Flavour::MariaDb => this.command(
                Path::new("mariadb-install-db"),
                &["--auth-root-authentication-method=normal", "--skip-test-db"],
            ),
        });
        this.resume();
        this.query(
            "SET sql_log_bin = 0; CREATE USER flumen@'127.0.0.1' IDENTIFIED BY 'secret';
             GRANT ALL ON *.* TO flumen@'127.0.0.1' WITH GRANT OPTION",
        );
        Some(this)
    }

    fn command(&self, program: &Path, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder.path()).arg("--no-defaults").args(LIGHT).args(arguments);
        command.arg(format!("--datadir={}", self.data().display()));
        // A starting server clears its temporary folder, which crashes another that shares it.
        command.arg(format!("--tmpdir={}", self.folder.path().display()));
        if rustix::process::geteuid().is_root() {
            command.arg("--user=root");
        }
        command
    }

    /// The data folder, which holds the binlogs too.
    pub fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    /// Kills the server.
    pub fn kill(&mut self) {
        self.server = None;
    }

    /// Starts the server again, on the same port.
    #[track_caller]
    pub fn resume(&mut self) {
        let port = format!("--port={}", self.port);
        let fixed = ["--bind-address=127.0.0.1", "--socket=sock", "--skip-name-resolve", &port];
        let mut command = self.command(&self.program, &fixed);
        let mut server = Server::start(command.arg("--loose-mysqlx=0").args(&self.options));
        server.wait_for_log(&format!("port: {}", self.port));
        self.server = Some(server);
    }

    pub fn url(&self, database: &str) -> String {
        format!("mysql://flumen:secret@127.0.0.1:{}/{database}", self.port)
    }

    /// The client, logged in as root, which reads statements from its standard input.
    pub fn client(&self) -> Command {
        let mut command = Command::new(match self.flavour {
            Flavour::MySql => self.program.with_file_name("mysql"),
            Flavour::MariaDb => "mariadb".into(),
        });
        command.args(["--no-defaults", "--user=root", "--default-character-set=utf8mb4"]);
        command.args(["--batch", "--skip-column-names", "--max-allowed-packet=1G", "--comments"]);
        command.arg(format!("--socket={}", self.data().join("sock").display()));
        command
    }

    /// Runs statements that must succeed, and returns their rows, with tabs between the values.
    #[track_caller]
    pub fn query(&self, statements: &str) -> Vec<String> {
        let mut client = self.client();
        client.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = client.spawn().unwrap();
        let mut input = child.stdin.take().unwrap();
        let output = std::thread::scope(|scope| {
            scope.spawn(move || input.write_all(statements.as_bytes()));
            child.wait_with_output().unwrap()
        });
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).lines().map(str::to_owned).collect()
    }
}
