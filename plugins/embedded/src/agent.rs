use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use flumen_engine::Batch;
use flumen_engine::config::Config;
use flumen_engine::plugin::Rejected;
use flumen_engine::runtime::{Options, Summary};
use tokio::sync::oneshot;

use crate::LayerBuilder;
use crate::source::Link;
use crate::threads::Threads;

/// An agent that runs inside this program, on threads of its own.
///
/// It works with or without an async runtime, and installs no signal handler, panic hook or
/// subscriber. Dropping it is a [`shutdown`](Self::shutdown), and so is the exit of the process.
#[must_use = "the agent stops when this is dropped"]
pub struct Agent {
    threads: Arc<Threads>,
    link: Link,
    warnings: String,
}

/// An [`Agent`] that has not started yet.
#[must_use]
pub struct Builder {
    input: Input,
    name: Option<String>,
    defines: Vec<(String, String)>,
    shutdown_timeout: Option<Duration>,
}

enum Input {
    File(PathBuf),
    Text { file_name: &'static str, text: String },
}

impl Agent {
    /// An agent from a file of properties, or of YAML if its name ends in `.yaml` or `.yml`.
    pub fn from_file(path: impl Into<PathBuf>) -> Builder {
        Builder::new(Input::File(path.into()))
    }

    /// An agent from a config in YAML.
    pub fn from_yaml(text: impl Into<String>) -> Builder {
        Builder::new(Input::Text { file_name: "config.yaml", text: text.into() })
    }

    /// An agent from a config in Flume's properties.
    pub fn from_properties(text: impl Into<String>) -> Builder {
        Builder::new(Input::Text { file_name: "config.properties", text: text.into() })
    }

    /// What `flumen check` warns of in the config. It is empty if all is well.
    pub fn warnings(&self) -> &str {
        &self.warnings
    }

    /// Waits until the channels have the events: on disk for a file channel. A channel that stays
    /// full for its `keep-alive` rejects them all.
    pub fn send(&self, batch: Batch) -> Result<(), Rejected> {
        let (reply, outcome) = mpsc::sync_channel(1);
        self.link.run(async move |intake| _ = reply.send(intake.offer(batch).await));
        outcome.recv().map_err(has_stopped)?
    }

    /// Like [`send`](Self::send), on any async runtime. Once it is polled, cancelling it does not
    /// call the events back.
    pub async fn send_async(&self, batch: Batch) -> Result<(), Rejected> {
        let (reply, outcome) = oneshot::channel();
        self.link.run(async move |intake| _ = reply.send(intake.offer(batch).await));
        outcome.await.map_err(has_stopped)?
    }

    /// A `tracing` layer that logs to this agent, with `system` in the header `systemName`.
    pub fn layer(&self, system: impl Into<String>) -> LayerBuilder {
        LayerBuilder::new(self.link.clone(), system.into())
    }

    /// Takes in the last log lines, delivers what it can within the shutdown timeout, and saves the
    /// rest for the next start. It blocks until then.
    pub fn shutdown(self) -> Summary {
        self.threads.stop().unwrap_or(Summary { has_failed: true, ..Summary::default() })
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.threads.stop();
    }
}

fn has_stopped<Cause>(_: Cause) -> Rejected {
    Rejected::Failed(anyhow!("the agent has stopped"))
}

impl Builder {
    fn new(input: Input) -> Self {
        Self { input, name: None, defines: Vec::new(), shutdown_timeout: None }
    }

    /// Chooses one of a config's several agents.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Gives `${key}` a value, as `-D` does.
    pub fn define(mut self, key: impl Into<String>, value: impl ToString) -> Self {
        self.defines.push((key.into(), value.to_string()));
        self
    }

    /// How long a shutdown may take. The default is 10 seconds.
    pub fn shutdown_timeout(self, timeout: Duration) -> Self {
        Self { shutdown_timeout: Some(timeout), ..self }
    }

    /// Checks the config and starts the agent, which waits for no receiver. Channels and dead
    /// letters go in `state_dir`, which one agent uses at a time.
    pub fn start(self, state_dir: impl Into<PathBuf>) -> Result<Agent> {
        let config = Config::new(self.defines);
        let config = match self.input {
            Input::File(path) => config.with_files(&[path])?,
            Input::Text { file_name, text } => {
                config.with_text(file_name, text.trim_start_matches('\u{FEFF}'))
            }
        };
        let (plan, report) = config.check(self.name.as_deref());
        let plan = plan.with_context(|| format!("the config has errors:\n{report}"))?;
        // The program may change its working folder later.
        let mut options = Options::new(std::path::absolute(state_dir.into())?);
        options.shutdown_timeout = self.shutdown_timeout.unwrap_or(options.shutdown_timeout);
        let (threads, link) = Threads::start(plan, options)?;
        Ok(Agent { threads, link, warnings: report.to_string() })
    }
}
