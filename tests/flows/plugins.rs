//! The source `feed`, which a test sends through, and the sink `probe`, whose receiver it controls.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use flumen_engine::anyhow::{bail, ensure};
use flumen_engine::config::{Check, Invalid};
use flumen_engine::plugin::{Commit, Intake, Outcome, Plugin, Sink, Source, Task, Writer};
use flumen_engine::testkit::{bodies, eventually};
use flumen_engine::{Batch, Context, Result, async_trait};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::Notify;

pub fn far_end<T: Any + Default + Send + Sync>(rig: &str, name: &str) -> Arc<T> {
    static ALL: Mutex<BTreeMap<String, Arc<dyn Any + Send + Sync>>> = Mutex::new(BTreeMap::new());
    let mut all = ALL.lock().unwrap();
    let end = all.entry(format!("{rig}/{name}")).or_insert_with(|| Arc::<T>::default());
    end.clone().downcast().unwrap()
}

#[derive(Default)]
pub struct Feed {
    intake: Mutex<Option<Intake>>,
    pub starts: AtomicUsize,
    pub cannot_start: AtomicBool,
    pub panic: Notify,
    /// What the source sends once it is told to stop.
    pub last_words: Mutex<Vec<String>>,
}

impl Feed {
    pub fn intake(&self) -> Intake {
        self.intake.lock().unwrap().clone().unwrap()
    }
}

#[derive(Deserialize, JsonSchema)]
struct FeedSettings {
    rig: String,
    /// Only there to be changed.
    #[serde(rename = "version")]
    _version: Option<u32>,
}

flumen_engine::register!(FeedSettings);

impl Plugin for FeedSettings {
    type Kind = dyn Source;
    const NAMES: &[&str] = &["feed"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Source>, Invalid> {
        Ok(Box::new(FeedSource(far_end(&self.rig, check.name()))))
    }
}

struct FeedSource(Arc<Feed>);

#[async_trait]
impl Source for FeedSource {
    async fn start(&self, intake: Intake) -> Result<Task> {
        let feed = self.0.clone();
        ensure!(!feed.cannot_start.load(Ordering::SeqCst), "the port is taken");
        *feed.intake.lock().unwrap() = Some(intake.clone());
        feed.starts.fetch_add(1, Ordering::SeqCst);
        Ok(Box::pin(async move {
            tokio::select! {
                () = intake.stopped() => {}
                () = feed.panic.notified() => panic!("the source is broken"),
            }
            let last_words = std::mem::take(&mut *feed.last_words.lock().unwrap());
            Ok(intake.send(Batch::from_bodies(last_words)).await?.await?)
        }))
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum State {
    #[default]
    Up,
    /// Writes fail.
    Down,
    /// Writes succeed and commits fail.
    Forgetful,
    /// A write waits for ever.
    Hung,
    /// A write blocks its thread, as on a dead disk, for as long as this state lasts.
    Blocked,
    /// A write stores its first event and asks for the rest again.
    Throttling,
    /// A write fails once this many events have been written on its connection.
    DropsAfter(usize),
    /// A write takes a few milliseconds.
    Slow,
}

/// It refuses bodies that begin with `bad`, and panics on `poison`, unless it is lenient.
#[derive(Default)]
pub struct Receiver {
    state: Mutex<State>,
    stored: Mutex<Vec<String>>,
    pub is_lenient: AtomicBool,
    pub opens: AtomicUsize,
    pub writes: AtomicUsize,
    pub largest_write: AtomicUsize,
}

impl Receiver {
    pub fn set(&self, state: State) {
        *self.state.lock().unwrap() = state;
    }

    fn state(&self) -> State {
        *self.state.lock().unwrap()
    }

    pub fn stored(&self) -> Vec<String> {
        self.stored.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Vec<String> {
        eventually(&format!("{count} are stored"), || self.stored.lock().unwrap().len() >= count);
        self.stored()
    }

    #[track_caller]
    pub fn wait_for_writes(&self, count: usize) {
        eventually(&format!("{count} writes"), || self.writes.load(Ordering::SeqCst) >= count);
    }
}

#[derive(Clone, Deserialize, JsonSchema)]
struct Probe {
    rig: String,
    /// The receiver's name, if it is not the sink's.
    to: Option<String>,
    limit: Option<usize>,
    /// The commit delay in seconds.
    #[serde(default)]
    delay: u64,
}

flumen_engine::register!(Probe);

impl Plugin for Probe {
    type Kind = dyn Sink;
    const NAMES: &[&str] = &["probe"];

    fn build(mut self, check: &mut Check<'_>) -> Result<Box<dyn Sink>, Invalid> {
        self.to.get_or_insert_with(|| check.name().to_owned());
        Ok(Box::new(self))
    }
}

#[async_trait]
impl Sink for Probe {
    async fn open(&self, _: Context) -> Result<Box<dyn Writer>> {
        let receiver: Arc<Receiver> = far_end(&self.rig, self.to.as_ref().unwrap());
        receiver.opens.fetch_add(1, Ordering::SeqCst);
        Ok(Box::new(Connection { probe: self.clone(), receiver, pending: Vec::new(), written: 0 }))
    }
}

struct Connection {
    probe: Probe,
    receiver: Arc<Receiver>,
    pending: Vec<String>,
    written: usize,
}

#[async_trait]
impl Writer for Connection {
    async fn write(&mut self, mut batches: Vec<Batch>) -> Result<Outcome> {
        let (receiver, mut outcome) = (&self.receiver, Outcome::stored());
        let (state, events) = (receiver.state(), batches.iter().map(Batch::len).sum());
        receiver.writes.fetch_add(1, Ordering::SeqCst);
        receiver.largest_write.fetch_max(events, Ordering::SeqCst);
        match state {
            State::Down => bail!("connection refused"),
            State::DropsAfter(count) if self.written >= count => bail!("connection reset"),
            State::Hung => std::future::pending().await,
            State::Blocked => {
                eventually("the disk returns", || receiver.state() != State::Blocked);
                bail!("the disk was gone");
            }
            State::Slow | State::DropsAfter(_) => {
                tokio::time::sleep(Duration::from_millis(2)).await
            }
            State::Throttling => {
                outcome.retry = std::mem::take(&mut batches);
                let first = &mut outcome.retry[0];
                batches.push(first.slice(0..1));
                *first = first.slice(1..first.len());
                outcome.retry.retain(|batch| !batch.is_empty());
            }
            State::Up | State::Forgetful => {}
        }
        let is_strict = !receiver.is_lenient.load(Ordering::SeqCst);
        for batch in &batches {
            for (index, body) in bodies(batch).into_iter().enumerate() {
                assert!(!is_strict || body != "poison", "the sink cannot stomach it");
                if is_strict && body.starts_with("bad") {
                    outcome.refused.push(batch.select([index]), "it is bad");
                } else {
                    self.pending.push(body);
                }
            }
        }
        self.written += events;
        Ok(outcome)
    }

    fn commit(&mut self) -> Commit {
        let (receiver, pending) = (self.receiver.clone(), std::mem::take(&mut self.pending));
        Box::pin(async move {
            ensure!(receiver.state() != State::Forgetful, "no confirmation");
            receiver.stored.lock().unwrap().extend(pending);
            Ok(Outcome::stored())
        })
    }

    fn batch_limit(&self) -> usize {
        self.probe.limit.unwrap_or(usize::MAX)
    }

    fn commit_delay(&self) -> Duration {
        Duration::from_secs(self.probe.delay)
    }
}
