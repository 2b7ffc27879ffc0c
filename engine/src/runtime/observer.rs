//! A view of a running agent from outside, which follows it through its reloads.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::agent::Agent;
use super::outlet::Outlet;
use super::tap::Tap;
use crate::Context;
use crate::config::Description;
use crate::flow::Occupancy;
use crate::metrics::{Metrics, Problem};

/// Watches an agent, from [`Agent::observer`]. It keeps nothing open, and holds nothing up.
#[derive(Clone)]
pub struct Observer(Arc<Shared>);

struct Shared {
    name: String,
    started: Instant,
    dead_letters: Context,
    components: Mutex<Arc<[Component]>>,
    failed_reload: Mutex<Option<Problem>>,
}

/// A source, channel or sink of the config that runs.
pub struct Component {
    /// `source`, `channel` or `sink`.
    pub kind: &'static str,
    /// Its name in the config.
    pub name: String,
    /// Its type and its settings.
    pub description: Description,
    /// The channels that a source puts in, or the one that a sink takes from.
    pub channels: Vec<String>,
    /// Those of a source's channels that drop events instead of making it wait.
    pub optional_channels: Vec<String>,
    /// A sink's group.
    pub group: Option<String>,
    /// Whether it could be started. Only a reload that could not be undone leaves it false.
    pub is_started: bool,
    context: Context,
    ended: Option<CancellationToken>,
    outlet: Weak<Outlet>,
}

/// What waits in a channel.
#[derive(Clone, Copy, Debug)]
pub struct Backlog {
    /// How much it is, and how much there may be.
    pub occupancy: Occupancy,
    /// The age of the oldest event. One from an earlier run that no sink has read yet counts from
    /// the channel's start.
    pub age: Duration,
    /// Whether it survives a crash.
    pub is_durable: bool,
}

impl Observer {
    pub(super) fn new(name: &str, dead_letters: Context) -> Self {
        Self(Arc::new(Shared {
            name: name.to_owned(),
            started: Instant::now(),
            dead_letters,
            components: Mutex::default(),
            failed_reload: Mutex::default(),
        }))
    }

    /// The agent's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// How long the agent has run.
    pub fn uptime(&self) -> Duration {
        self.0.started.elapsed()
    }

    /// The sources, the channels and the sinks, each in the order of their names.
    pub fn components(&self) -> Arc<[Component]> {
        self.0.components.lock().clone()
    }

    /// The last problem of the store of dead letters.
    pub fn dead_letter_problem(&self) -> Option<Problem> {
        self.0.dead_letters.metrics().activity().problem
    }

    /// Why the last reload failed, if it did.
    pub fn failed_reload(&self) -> Option<Problem> {
        self.0.failed_reload.lock().clone()
    }

    pub(crate) fn note_reload(&self, failure: Option<String>) {
        *self.0.failed_reload.lock() = failure.and_then(Problem::now);
    }
}

impl Component {
    /// Its counts, which go on across reloads.
    pub fn metrics(&self) -> &Metrics {
        self.context.metrics()
    }

    /// What waits in a channel that is open.
    pub fn backlog(&self) -> Option<Backlog> {
        self.outlet.upgrade().map(|outlet| outlet.backlog())
    }

    /// Whether a source has come to its end by itself, or a sink has given up.
    pub fn has_ended(&self) -> bool {
        self.ended.as_ref().is_some_and(CancellationToken::is_cancelled)
    }

    /// Watches the events as a source has read them, as they enter a channel, or as a sink has
    /// stored them.
    pub fn tap(&self) -> Tap {
        self.context.taps().watch()
    }
}

impl Agent {
    /// A view of the agent for monitoring.
    pub fn observer(&self) -> Observer {
        self.observer.clone()
    }

    /// Shows observers what runs now.
    pub(super) fn publish(&self) {
        let component = |kind: &'static str, name: &String| {
            let key = (kind, name.clone());
            Some(Component {
                kind,
                name: name.clone(),
                description: self.plan.descriptions.get(&key).cloned().unwrap_or_default(),
                channels: Vec::new(),
                optional_channels: Vec::new(),
                group: None,
                is_started: false,
                context: self.contexts.get(&key)?.clone(),
                ended: None,
                outlet: Weak::new(),
            })
        };
        let sources = self.plan.sources.iter().filter_map(|(name, plan)| {
            let running = self.components.sources.get(name);
            let channels = plan.channels.iter().enumerate();
            let optional = channels.filter(|(index, _)| plan.selector.is_optional(*index));
            Some(Component {
                channels: plan.channels.clone(),
                optional_channels: optional.map(|(_, channel)| channel.clone()).collect(),
                is_started: running.is_some(),
                ended: running.map(|source| source.task.ended.clone()),
                ..component("source", name)?
            })
        });
        let channels = self.plan.channels.keys().filter_map(|name| {
            let running = self.components.channels.get(name);
            Some(Component {
                is_started: running.is_some(),
                outlet: running.map(|channel| Arc::downgrade(&channel.outlet)).unwrap_or_default(),
                ..component("channel", name)?
            })
        });
        let sinks = self.plan.sinks.iter().filter_map(|(name, plan)| {
            let running = self.components.sinks.get(name);
            Some(Component {
                channels: vec![plan.channel.clone()],
                group: plan.group.as_ref().map(|group| group.name.clone()),
                is_started: running.is_some(),
                ended: running.map(|sink| sink.task.ended.clone()),
                ..component("sink", name)?
            })
        });
        *self.observer.0.components.lock() = sources.chain(channels).chain(sinks).collect();
    }
}
