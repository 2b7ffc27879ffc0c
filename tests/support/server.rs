//! Real servers as child processes.
//!
//! A server that several tests share lives in a `static OnceLock`, with its files in a
//! [`shared_folder`]. It is never dropped, and ends with the test program.

use std::fs;
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

/// Becomes the command in its arguments, beside a watcher that kills their process group when
/// standard input closes. However the tests end, the system closes it.
const TETHER: &str = r#"exec 3<&0; (read -r _ <&3; kill -s KILL 0) & exec "$@" </dev/null 3<&-"#;

/// A server may take long to start on a busy machine.
const PATIENCE: Duration = Duration::from_secs(180);

/// A running server. It is killed when this is dropped or the tests end.
pub struct Server {
    child: Child,
    log: PathBuf,
}

/// Where `program` is: among those that `tests/run` fetched, in Debian's folders for servers, or on
/// the `PATH`. If it is nowhere, the calling test is to [`skip`](super::skip).
#[track_caller]
pub fn installed(program: &str) -> Option<PathBuf> {
    let below = |folder: &str| {
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path().join("bin"))
    };
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = below(concat!(env!("CARGO_MANIFEST_DIR"), "/target/servers"))
        .filter(|folder| folder.parent().is_some_and(|peer| program.starts_with(name_of(peer))))
        .chain(below("/usr/lib/postgresql"))
        .chain(["/usr/lib/rabbitmq/bin", "/usr/sbin"].map(PathBuf::from))
        .chain(std::env::split_paths(&path))
        .map(|folder| folder.join(program))
        .find(|file| file.exists());
    if found.is_none() {
        super::skip(&format!("{program} is not installed; see tests/run"));
    }
    found
}

fn name_of(folder: &Path) -> &str {
    folder.file_name().unwrap().to_str().unwrap()
}

/// Runs a program that must succeed, and returns its standard output.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = command.stdin(Stdio::null()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// An empty folder below `target/` that outlasts any one test. The next run empties it again.
pub fn shared_folder(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    folder
}

/// A process that removes `folder` when the tests end, for a server that is never dropped.
pub fn janitor(folder: &Path) -> Child {
    let mut command = Command::new("sh");
    command.args(["-c", r#"read -r _; sleep 1; rm -rf "$0""#]).arg(folder);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

impl Server {
    /// Starts a command. Its output goes to a log in its working folder, which must be set.
    pub fn start(command: &Command) -> Self {
        let folder = command.get_current_dir().unwrap();
        let log = folder.join(format!("server-{}.log", fastrand::u64(..)));
        let output = fs::File::create(&log).unwrap();
        let child = Command::new("sh")
            .args(["-c", TETHER, "sh"])
            .arg(command.get_program())
            .args(command.get_args())
            .envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))))
            .current_dir(folder)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(output.try_clone().unwrap())
            .stderr(output)
            .spawn()
            .unwrap();
        Self { child, log }
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_log(&mut self, text: &str) {
        self.wait_until(&format!("its log has {text:?}"), |server| server.log().contains(text));
    }

    /// Waits until a loopback port takes connections.
    #[track_caller]
    pub fn wait_for_port(&mut self, port: u16) {
        self.wait_until(&format!("it listens on port {port}"), |_| {
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
    }

    #[track_caller]
    pub fn wait_until(&mut self, what: &str, condition: impl Fn(&Self) -> bool) {
        let start = Instant::now();
        loop {
            let ended = self.child.try_wait().unwrap().is_some();
            if condition(self) {
                return;
            }
            assert!(!ended, "the server ended before {what}");
            assert!(start.elapsed() < PATIENCE, "waited in vain for the server until {what}");
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// Stops the server with SIGTERM, and waits for it to end.
    #[track_caller]
    pub fn stop(mut self) {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
        let start = Instant::now();
        while self.child.try_wait().unwrap().is_none() {
            assert!(start.elapsed() < PATIENCE, "the server does not stop");
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // This first closes standard input, upon which the tether kills the server.
        _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("the server's log:\n{}", lines[lines.len().saturating_sub(60)..].join("\n"));
        }
    }
}
