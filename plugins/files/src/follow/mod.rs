//! The one file follower, under both TAILDIR and spooldir.
//!
//! Each content is a stream whose offsets are its byte offsets. Four things are durable before an
//! event is sent: its bytes in the file, the stream's number, the digest of the file's start, and
//! any event end that the bytes alone do not decide. So a replay gives the same events at the same
//! offsets, and the position itself may be saved at leisure.

mod content;
mod file;
mod heirs;
mod listing;
mod position_file;
mod positions;
mod run;
mod scan;
mod tend;
mod tracker;
mod watch;
mod writers;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use flumen_engine::lines::Multiline;
use flumen_engine::plugin::{Intake, Replay, Source, Task};
use flumen_engine::{Result, async_trait, blocking, finished};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use file::Framing;
pub use listing::Group;
pub use position_file::PositionFiles;

/// How long a file that is put somewhere whole must be quiet to count as whole.
const SETTLE_TIME: Duration = Duration::from_secs(1);

/// Which files to read, and how.
pub struct Follower {
    pub groups: Vec<Group>,
    pub framing: Framing,
    pub order: Order,
    /// The header for a file's path.
    pub path_header: Option<String>,
    /// The header for a file's name without its folder.
    pub name_header: Option<String>,
    /// The header for the offset at which an event starts.
    pub offset_header: Option<&'static str>,
    pub position_files: PositionFiles,
    pub skip_to_end: bool,
    pub syncs_input: bool,
    /// How long a live file is quiet before it is closed and its unfinished line is sent.
    pub idle_timeout: Duration,
    pub poll_interval: Duration,
    pub max_open_files: usize,
    /// With this, files are read once and marked as done, rather than followed through rotation.
    pub completion: Option<Box<dyn Completion>>,
}

/// The order in which waiting files are read, by the time of their last change.
#[derive(Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    #[default]
    Oldest,
    Youngest,
    Random,
}

/// Marks files as done, such that their group no longer holds them.
pub trait Completion: Send + Sync {
    /// Marks one file, and adds the folders that this changes to `changed`.
    fn mark(&self, path: &Path, changed: &mut Vec<PathBuf>) -> std::io::Result<()>;
}

impl Follower {
    /// Whether files are live logs, and not put in their place whole.
    fn follows_rotation(&self) -> bool {
        self.completion.is_none()
    }

    pub fn into_source(mut self) -> Box<dyn Source> {
        let allowed = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
        self.max_open_files =
            self.max_open_files.min(allowed.map_or(usize::MAX, |most| most as usize / 4)).max(1);
        Box::new(Following(Arc::new(self)))
    }
}

struct Following(Arc<Follower>);

#[async_trait]
impl Source for Following {
    async fn start(&self, intake: Intake) -> Result<Task> {
        let tracker =
            blocking(|| tracker::Tracker::load(self.0.clone(), intake.context().clone()))?;
        Ok(Box::pin(async move {
            // Nearly every step reads a disk, so the follower has a thread of its own.
            let (_alive, dropped) = tokio::sync::oneshot::channel::<()>();
            let runtime = tokio::runtime::Handle::current();
            let work = async move {
                tokio::select! {
                    biased;
                    _ = dropped => Ok(()),
                    result = run::follow(tracker, intake) => result,
                }
            };
            finished(&mut Some(tokio::task::spawn_blocking(move || runtime.block_on(work)))).await
        }))
    }

    fn replay(&self) -> Replay {
        Replay::ByOffset
    }

    fn would_read(&self, path: &Path) -> bool {
        self.0.groups.iter().any(|group| group.holds(path))
    }

    fn sample_headers(&self) -> &[(String, String)] {
        self.0.groups.first().map_or(&[], |group| &group.headers)
    }

    fn multiline(&self) -> Option<Multiline> {
        let Framing::Lines(format) = &self.0.framing else { return None };
        format.multiline.clone()
    }

    fn can_end(&self) -> bool {
        true
    }
}
