use std::collections::HashMap;
use std::fmt::Display;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context as _, Result};
use parking_lot::Mutex;

use crate::Refusals;
use crate::config::without_url_passwords;
use crate::flow::{LiveStream, LiveStreams, Receipt};
use crate::metrics::{Metrics, Problem};
use crate::runtime::{DeadLetters, Options, Taps};
use crate::storage::Storage;
use crate::time::Clock;

/// What the agent lends to one running component.
#[derive(Clone, Debug)]
pub struct Context(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    options: Options,
    live: LiveStreams,
    reporter: Reporter,
    state_dir: PathBuf,
    metrics: Metrics,
    taps: Taps,
    dead_letters: OnceLock<Weak<DeadLetters>>,
}

/// A number for a new stream, or a new epoch of one. See [`Origin`](crate::Origin).
pub fn new_stream() -> u64 {
    RandomState::new().hash_one(SystemTime::now())
}

impl Context {
    pub(crate) fn new(options: &Options, live: &LiveStreams, kind: &str, name: &str) -> Self {
        Self(Arc::new(Inner {
            options: options.clone(),
            live: live.clone(),
            reporter: Reporter::new(format!("{kind} {name}")),
            state_dir: component_dir(&options.state_dir, kind, name),
            metrics: Metrics::default(),
            taps: Taps::default(),
            dead_letters: OnceLock::new(),
        }))
    }

    /// The component's kind and name, such as `sink k1`.
    pub fn label(&self) -> &str {
        &self.0.reporter.label
    }

    /// The folder for the component's state. It is the component's to create and lock.
    pub fn state_dir(&self) -> &Path {
        &self.0.state_dir
    }

    /// The file system for state and output.
    pub fn storage(&self) -> &Arc<dyn Storage> {
        &self.0.options.storage
    }

    /// The wall clock.
    pub fn clock(&self) -> &Clock {
        &self.0.options.clock
    }

    /// The component's counts.
    pub fn metrics(&self) -> &Metrics {
        &self.0.metrics
    }

    /// Whether the agent runs with `--once`, so that a source should end when it has caught up.
    pub fn is_once(&self) -> bool {
        self.0.options.once
    }

    /// Counts a problem, logs it under the component's name and shows it as its last error.
    /// Repeats within a minute are folded.
    pub fn report(&self, problem: impl Display) {
        let problem = self.count_and_log(problem);
        self.metrics().edit_activity().problem = problem;
    }

    /// Like [`report`](Self::report), for dead letters, which never explain why a flow stands still.
    pub(crate) fn report_refusal(&self, refusal: impl Display) {
        let refusal = self.count_and_log(refusal);
        self.metrics().edit_activity().refusal = refusal;
    }

    fn count_and_log(&self, problem: impl Display) -> Option<Problem> {
        const LONGEST_KEPT: usize = 2000;
        let text = format!("{problem:#}");
        self.metrics().failures.add(1);
        self.0.reporter.report(&text);
        let kept = one_line(&text);
        Problem::now(kept[..kept.floor_char_boundary(LONGEST_KEPT)].to_owned())
    }

    /// Logs news that is no problem, with repeats folded in the same way.
    pub fn note(&self, news: impl Display) {
        if let Some(line) = self.0.reporter.repeats.fold(news.to_string()) {
            tracing::info!("{}: {line}", self.label());
        }
    }

    /// Says that `stream` may be read again for as long as the result is held. A source holds each
    /// of its streams from its start until a position past all of it is durable.
    pub fn hold_stream(&self, stream: u64) -> LiveStream {
        self.0.live.hold(stream)
    }

    /// Holds every stream, for as long as a component has yet to learn its own from a server.
    pub fn hold_all_streams(&self) -> LiveStream {
        self.0.live.hold_all()
    }

    /// Stores events that a channel cannot hold as dead letters.
    pub async fn refuse(&self, refused: &Refusals) -> Result<Receipt> {
        let store = self.0.dead_letters.get().and_then(Weak::upgrade);
        Ok(store.context("there is no store of dead letters")?.store(self, refused).await)
    }

    pub(crate) fn set_dead_letters(&self, store: &Arc<DeadLetters>) {
        self.0.dead_letters.get_or_init(|| Arc::downgrade(store));
    }

    pub(crate) fn taps(&self) -> &Taps {
        &self.0.taps
    }

    pub(crate) fn live_streams(&self) -> &LiveStreams {
        &self.0.live
    }
}

pub(crate) fn component_dir(state_dir: &Path, kind: &str, name: &str) -> PathBuf {
    state_dir.join(format!("{kind}s")).join(name.replace('%', "%25").replace('/', "%2F"))
}

/// The log of a plugin that has no [`Context`], from [`Check::reporter`](crate::config::Check::reporter).
#[derive(Debug)]
pub struct Reporter {
    label: String,
    repeats: Repeats,
}

impl Reporter {
    pub(crate) fn new(label: String) -> Self {
        Self { label, repeats: Repeats::default() }
    }

    /// Logs a problem under the plugin's name. Repeats within a minute are folded.
    pub fn report(&self, problem: impl Display) {
        if let Some(line) = self.repeats.fold(format!("{problem:#}")) {
            tracing::warn!("{}: {line}", self.label);
        }
    }
}

/// Keeps a log quiet: a line that differs from a recent one only in words with digits, such as
/// counts and generated file names, is counted instead.
#[derive(Debug, Default)]
pub(crate) struct Repeats(Mutex<HashMap<String, (Instant, u64)>>);

impl Repeats {
    pub fn fold(&self, line: String) -> Option<String> {
        const QUIET: Duration = Duration::from_secs(60);
        const MOST_CAUSES: usize = 100;
        let words = line.split(|letter: char| !letter.is_alphanumeric());
        let cause: String = words.filter(|word| !word.contains(char::is_numeric)).collect();
        let mut recent = self.0.lock();
        let folded = match recent.get_mut(&cause) {
            Some((logged, folded)) if logged.elapsed() < QUIET => {
                *folded += 1;
                return None;
            }
            Some((_, folded)) => *folded,
            None => 0,
        };
        if recent.len() >= MOST_CAUSES {
            recent.retain(|_, (logged, _)| logged.elapsed() < QUIET);
        }
        (recent.len() < MOST_CAUSES).then(|| {
            recent.insert(cause, (Instant::now(), 0));
            let line = one_line(&line);
            if folded == 0 { line } else { format!("{line} (and {folded} more like it)") }
        })
    }
}

/// Text from events and peers must not be able to forge a log line, nor a URL show its password.
fn one_line(text: &str) -> String {
    without_url_passwords(text).replace(char::is_control, " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_that_differ_only_in_numbers_and_generated_names_are_folded() {
        let repeats = Repeats::default();
        let lines = ["cannot write 12-9ea4f.seg", "cannot write 7-b563d.seg", "cannot read\n7.seg"];
        assert_eq!(
            lines.map(|line| repeats.fold(line.to_owned())),
            [Some(lines[0].to_owned()), None, Some("cannot read 7.seg".to_owned())]
        );
    }
}
