//! Helpers for testing plugins, behind the `testkit` feature. They panic where a test should fail.
//!
//! Async tests need `#[tokio::test(flavor = "multi_thread")]`.

mod lossy_disk;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use lossy_disk::LossyDisk;
pub use tempfile::TempDir;

use crate::config::{Check, Config, Invalid, Plan};
use crate::flow::LiveStreams;
use crate::plugin::{Kind, Outcome, Writer};
use crate::runtime::{Agent, Options, Summary};
use crate::storage::Storage;
use crate::time::Clock;
use crate::{Batch, Context};

/// Builds a plugin from properties with no prefix, such as `type = text`. The error is the report
/// of its problems.
pub fn build<K: ?Sized + Kind>(settings: &str) -> Result<Box<K>, String> {
    checked(settings, |check| check.plugin::<K>("", None))
}

/// Like [`build`], for a selector with these channels or a sink processor with these sinks.
pub fn build_with_members<K: ?Sized + Kind>(
    settings: &str,
    members: &[&str],
) -> Result<Box<K>, String> {
    checked(settings, |check| {
        check
            .clone()
            .with_members(members.iter().map(|name| (*name).to_owned()).collect())
            .plugin::<K>("", None)
    })
}

/// Runs `build` on properties with no prefix. The error is the report of their problems.
pub fn checked<T>(
    settings: &str,
    build: impl FnOnce(&mut Check<'_>) -> Result<T, Invalid>,
) -> Result<T, String> {
    let text: String = settings
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .map(|line| format!("test.{line}\n"))
        .collect();
    let (built, report) =
        Config::default().with_text("test", &text).check_with("test", "test", build);
    built.ok_or_else(|| report.to_string())
}

/// The bodies of `batch`, as text.
pub fn bodies(batch: &Batch) -> Vec<String> {
    batch.events().map(|event| String::from_utf8_lossy(event.body()).into_owned()).collect()
}

/// Writes and commits `batch`, as the engine would.
pub async fn deliver(writer: &mut dyn Writer, batch: Batch) -> crate::Result<Outcome> {
    let mut outcome = writer.write(vec![batch]).await?;
    let Outcome { refused, retry } = writer.commit().await?;
    outcome.refused.append(refused);
    outcome.retry.extend(retry);
    Ok(outcome)
}

/// Waits up to a minute for `condition` to hold.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    let held = crate::blocking(|| {
        while start.elapsed() < Duration::from_secs(60) {
            if condition() {
                return true;
            }
            std::thread::sleep(
                (start.elapsed() / 10).clamp(Duration::from_millis(1), Duration::from_millis(100)),
            );
        }
        false
    });
    assert!(held, "waited in vain until {what}");
}

/// A path in the folder `shared` beside the workspace, which holds other people's test files.
/// Where it is absent, this says that the test is skipped.
pub fn shared_path(name: &str) -> Option<PathBuf> {
    let found = std::env::current_dir()
        .ok()?
        .ancestors()
        .map(|folder| folder.join("shared").join(name))
        .find(|path| path.exists());
    if found.is_none() {
        // Written to the stream itself, since the test harness hides what a passing test prints.
        let line = format!(
            "skipped {}: shared/{name} is absent\n",
            std::thread::current().name().unwrap_or("a test")
        );
        _ = std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes());
    }
    found
}

/// The text of a file at [`shared_path`].
pub fn shared_file(name: &str) -> Option<String> {
    shared_path(name).map(|path| std::fs::read_to_string(path).expect("a readable text file"))
}

/// A scratch folder, with the storage and clock that components in it run on.
pub struct Sandbox {
    folder: TempDir,
    /// What agents and contexts are made with.
    pub options: Options,
}

impl Default for Sandbox {
    fn default() -> Self {
        let folder = TempDir::new().expect("a temporary folder");
        Self { options: Options::new(folder.path().join("state")), folder }
    }
}

impl Sandbox {
    /// The same, with a clock that stands at `millis` until it is set.
    pub fn with_clock_at(mut self, millis: i64) -> Self {
        self.options.clock = Clock::manual(millis);
        self
    }

    /// Runs what is started from now on over `storage`, such as a boot of a [`LossyDisk`].
    pub fn set_storage(&mut self, storage: Arc<dyn Storage>) {
        self.options.storage = storage;
    }

    /// The scratch folder. Configs name it as `${dir}`.
    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// A context for opening a sink or channel by hand.
    pub fn context(&self, name: &str) -> Context {
        Context::new(&self.options, &LiveStreams::default(), "test", name)
    }

    /// The plan of the one agent in `yaml`, which must have no problem at all.
    #[track_caller]
    pub fn plan(&self, yaml: &str) -> Plan {
        let folder = ("dir".to_owned(), self.path().display().to_string());
        let (plan, report) = Config::new([folder]).with_text("test.yaml", yaml).check(None);
        plan.filter(|_| report.warnings == 0).unwrap_or_else(|| panic!("{report}"))
    }

    /// Starts the agent in `yaml`.
    pub async fn start(&self, yaml: &str) -> Agent {
        Agent::start(self.plan(yaml), self.options.clone()).await.expect("the agent starts")
    }

    /// Runs the agent in `yaml` as `--once` does.
    pub async fn run_once(&self, yaml: &str) -> Summary {
        let agent = Agent::start(self.plan(yaml), Options { once: true, ..self.options.clone() })
            .await
            .expect("the agent starts");
        agent.finished().await;
        agent.shutdown().await
    }
}
