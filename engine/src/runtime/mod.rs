//! A running agent: one task for each source and sink, with channels between them.

mod agent;
mod components;
mod dead_letters;
mod delivery;
mod group;
mod intake;
mod observer;
mod outlet;
mod resend;
mod resume;
mod running;
mod start;
mod stop;
mod tap;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use agent::Agent;
pub use delivery::requests;
pub use intake::{Intake, Rejected};
pub use observer::{Backlog, Component, Observer};
pub use stop::Summary;
pub use tap::{Sample, Tap};

pub(crate) use dead_letters::{COMPONENT_HEADER, DEAD_LETTER_FOLDER, DeadLetters, REASON_HEADER};
pub(crate) use resend::RESEND_FILE;
pub(crate) use tap::Taps;

use crate::storage::{Disk, Storage};
use crate::time::Clock;

/// What an agent runs with, apart from its config.
#[derive(Clone, Debug)]
pub struct Options {
    /// The folder for all state whose place the config does not name.
    pub state_dir: PathBuf,
    /// Whether sources end when they have read what is there now.
    pub once: bool,
    /// How long a stop may take.
    pub shutdown_timeout: Duration,
    /// The file system for state and output.
    pub storage: Arc<dyn Storage>,
    /// The wall clock.
    pub clock: Clock,
}

impl Options {
    /// The defaults, with state in `state_dir`.
    pub fn new(state_dir: impl Into<PathBuf>) -> Self {
        Self {
            state_dir: state_dir.into(),
            once: false,
            shutdown_timeout: Duration::from_secs(10),
            storage: Arc::new(Disk),
            clock: Clock::default(),
        }
    }
}
