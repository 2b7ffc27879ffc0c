//! Real Java peers, each a folder in `tests/servers`, which `tests/run` fetches.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The libraries that one `pom.xml` names.
pub struct Peer {
    name: &'static str,
    class_path: String,
}

impl Peer {
    /// The peer in `tests/servers/<name>`. If it was not fetched, this says that the calling test is
    /// skipped, or under `CI=true` fails it.
    #[track_caller]
    pub fn find(name: &'static str) -> Option<Self> {
        let Ok(class_path) = fs::read_to_string(format!("{ROOT}/target/servers/{name}.classpath"))
        else {
            super::skip(&format!("{name} is absent; tests/run fetches it"));
            return None;
        };
        Some(Self { name, class_path })
    }

    /// A file beside the peer's `pom.xml`. A `.java` file can take the place of a main class.
    pub fn file(&self, name: &str) -> PathBuf {
        Path::new(ROOT).join("tests/servers").join(self.name).join(name)
    }

    /// `java` with the peer's libraries, working in `folder`. The caller adds options, a main
    /// class and its arguments, and passes it to `run` or `Server::start`.
    pub fn java(&self, folder: &Path) -> Command {
        let mut command = Command::new("java");
        command.current_dir(folder).env("CLASSPATH", self.class_path.trim());
        // A quick start counts for more here than top speed.
        command.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]);
        command.args(["-Dfile.encoding=UTF-8", "-Djava.net.preferIPv4Stack=true"]);
        command
    }
}
