//! Running the program in a scratch folder.

pub mod flow;
#[cfg(feature = "hdfs")]
pub mod hadoop;
pub mod java;
#[cfg(any(feature = "mysql", feature = "sql"))]
pub mod mysql;
#[cfg(feature = "elasticsearch")]
pub mod opensearch;
#[cfg(feature = "sql")]
pub mod postgres;
#[cfg(feature = "rabbitmq")]
pub mod rabbitmq;
#[cfg(feature = "redis")]
pub mod redis;
pub mod server;

use std::fs;
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use flumen_engine::testkit::{TempDir, eventually};
pub use rustix::process::Signal;

/// A scratch folder that is the program's working folder and holds its state.
pub struct Project(TempDir);

/// A finished command.
#[derive(Debug)]
pub struct Finished {
    pub succeeded: bool,
    pub stdout: String,
    pub stderr: String,
}

/// A running agent. It is killed when this is dropped.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Project {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Replaces a file's content, and creates its folder.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn append(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::File::options()
            .create(true)
            .append(true)
            .open(self.path(name))
            .unwrap()
            .write_all(content.as_ref())
            .unwrap();
    }

    /// `flumen` with these space-separated arguments.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_flumen"));
        command.args(arguments.split_whitespace()).current_dir(self.0.path()).stdin(Stdio::null());
        command.env("HOME", self.0.path()).env("XDG_STATE_HOME", self.path("state"));
        command
    }

    pub fn run(&self, arguments: &str) -> Finished {
        let output = self.command(arguments).output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Finished {
            succeeded: output.status.success(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    /// Runs a command that must succeed, and returns its output.
    #[track_caller]
    pub fn succeed(&self, arguments: &str) -> String {
        let finished = self.run(arguments);
        assert!(finished.succeeded, "flumen {arguments}: {}", finished.stderr);
        finished.stdout
    }

    /// Runs a command that must fail, and returns its errors.
    #[track_caller]
    pub fn fail(&self, arguments: &str) -> String {
        let finished = self.run(arguments);
        assert!(!finished.succeeded, "flumen {arguments} succeeded: {}", finished.stdout);
        finished.stderr
    }

    /// Starts `flumen agent` with these arguments, and waits until it runs.
    #[track_caller]
    pub fn start(&self, arguments: &str) -> Process {
        self.start_command(self.command(&format!("agent {arguments}")))
    }

    #[track_caller]
    pub fn start_command(&self, mut command: Command) -> Process {
        let log = self.path(&format!("agent-{}.stderr", fastrand::u64(..)));
        let child =
            command.stdout(Stdio::null()).stderr(fs::File::create(&log).unwrap()).spawn().unwrap();
        let mut process = Process { child, log };
        eventually("the agent runs", || {
            process.log().contains(" is running") || process.child.try_wait().unwrap().is_some()
        });
        assert!(process.log().contains(" is running"), "{}", process.log());
        process
    }

    /// The files below a folder but for hidden ones, in the order of the numbers in their names.
    pub fn files(&self, folder: &str) -> Vec<PathBuf> {
        visible_files(&self.path(folder))
    }

    /// The lines of [`files`](Self::files).
    pub fn lines(&self, folder: &str) -> Vec<String> {
        let bytes: Vec<u8> =
            self.files(folder).iter().flat_map(|file| fs::read(file).unwrap_or_default()).collect();
        String::from_utf8_lossy(&bytes).split_terminator('\n').map(str::to_owned).collect()
    }

    /// Waits for at least `count` lines below a folder, and returns all that are there.
    #[track_caller]
    pub fn wait_for_lines(&self, folder: &str, count: usize) -> Vec<String> {
        eventually(&format!("{folder} has {count} lines"), || self.lines(folder).len() >= count);
        self.lines(folder)
    }
}

impl Process {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        eventually(&format!("the log has {text:?}"), || self.log().contains(text));
    }

    pub fn peak_mebibytes(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let mut words = status.split_whitespace().skip_while(|word| *word != "VmHWM:");
        words.nth(1).unwrap().parse::<u64>().unwrap() >> 10
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.child), signal)
            .unwrap();
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually("the agent exits", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }

    /// Stops the agent with SIGTERM, which must succeed, and returns its log.
    #[track_caller]
    pub fn stop(mut self) -> String {
        self.signal(Signal::TERM);
        assert!(self.wait().success(), "{}", self.log());
        self.log()
    }

    /// Kills the agent as `kill -9` does.
    pub fn kill(self) {}
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("the agent's log:\n{}", self.log());
        }
    }
}

pub fn visible_files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries
        .filter(|entry| !entry.file_name().to_string_lossy().starts_with('.'))
        .map(|entry| entry.path())
        .collect();
    let numbers = |path: &Path| {
        path.to_string_lossy()
            .split(|letter: char| !letter.is_ascii_digit())
            .filter_map(|digits| digits.parse::<u64>().ok())
            .collect::<Vec<_>>()
    };
    paths.sort_by_cached_key(|path| (numbers(path), path.clone()));
    paths
        .into_iter()
        .flat_map(|path| if path.is_dir() { visible_files(&path) } else { vec![path] })
        .collect()
}

/// A loopback port that nothing listens on. It lies below the range that the system hands out, and
/// is given out once, so that no other test or connection takes it meanwhile.
pub fn free_port() -> u16 {
    static NEXT: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
    let candidates = std::iter::repeat_with(|| {
        10_000
            + ((std::process::id() * 499 + NEXT.fetch_add(1, std::sync::atomic::Ordering::Relaxed))
                % 20_000) as u16
    });
    candidates
        .take(1000)
        .find(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

/// Says that the calling test is skipped, or under `CI=true` fails it.
#[track_caller]
pub fn skip(reason: &str) {
    assert!(!std::env::var("CI").is_ok_and(|value| value == "true"), "{reason}");
    let line = format!("skipped {}: {reason}\n", std::thread::current().name().unwrap_or("a test"));
    // Written to the stream itself, since the test harness hides what a passing test prints.
    _ = std::io::stderr().write_all(line.as_bytes());
}

/// Whether one of `programs` is not installed, in which case the test is to [`skip`].
#[track_caller]
pub fn lacks(programs: &[&str]) -> bool {
    let absent = programs.iter().find(|name| Command::new(name).arg("--version").output().is_err());
    absent.inspect(|name| skip(&format!("{name} is not installed"))).is_some()
}

/// Makes `cert.pem` for a server on loopback, signed by its own `key.pem`.
pub fn certify(folder: &Path) {
    let arguments = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
                     -subj /CN=127.0.0.1 -keyout key.pem -out cert.pem";
    server::run(Command::new("openssl").args(arguments.split(' ')).current_dir(folder));
}

/// The bodies `line 0`, `line 1` and so on.
pub fn numbered(numbers: Range<usize>) -> Vec<String> {
    numbers.map(|number| format!("line {number}")).collect()
}

/// `lines` as the content of a file.
pub fn text(lines: &[String]) -> String {
    lines.iter().flat_map(|line| [line, "\n"]).collect()
}
