//! An agent at one moment, as the page and `flumen status` get it. Times are in seconds.

use std::collections::BTreeMap;
use std::time::Instant;

use flumen_engine::metrics::{Activity, LAG_EVENTS, LAG_SECONDS, Lags, Problem, UNREAD_BYTES};
use flumen_engine::runtime::{Backlog, Component, Observer};
use serde::{Deserialize, Serialize};

use crate::health::{self, Finding, State};

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub agent: String,
    pub host: String,
    pub version: String,
    pub uptime: f64,
    /// The page's address, if the agent has a port.
    pub page: Option<String>,
    /// `Stuck`, `Flowing` or `Idle`.
    pub state: State,
    pub findings: Vec<Finding>,
    pub components: Vec<Part>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    #[default]
    Source,
    Channel,
    Sink,
}

/// One component.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Part {
    /// Its kind and name, as in `sink:k1`.
    pub id: String,
    pub kind: Kind,
    pub name: String,
    pub plugin: String,
    pub channels: Vec<String>,
    pub optional_channels: Vec<String>,
    pub group: Option<String>,
    pub state: State,
    pub counts: Counts,
    pub backlog: Option<Waiting>,
    pub gauges: BTreeMap<String, u64>,
    pub inputs: Option<Inputs>,
    pub last_error: Option<LastError>,
    #[serde(skip)]
    pub signs: Signs,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Counts {
    pub events: u64,
    pub bytes: u64,
    /// Events that a channel's sinks have stored.
    pub delivered: u64,
    pub filtered: u64,
    pub dropped: u64,
    pub dead_letters: u64,
    pub rejected: u64,
    pub errors: u64,
    pub retries: u64,
    /// The delivery times of all a sink's events together.
    pub delivery_seconds: f64,
}

/// A channel's backlog.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Waiting {
    pub events: u64,
    pub bytes: u64,
    pub capacity: Option<u64>,
    /// From 0 to 1: how near it is to the first of its limits.
    pub fill: f64,
    pub age: f64,
}

/// The lag of a source in each of its files or partitions.
#[derive(Debug, Serialize, Deserialize)]
pub struct Inputs {
    pub gauge: String,
    pub count: usize,
    pub worst: Vec<(String, u64)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LastError {
    pub age: f64,
    /// It may quote an event, and so is only for those who may see samples.
    pub text: Option<String>,
}

/// What [`health`] goes by.
#[derive(Debug, Default)]
pub struct Signs {
    pub is_down: bool,
    pub has_ended: bool,
    /// Since it last moved events, or its start.
    pub idle: f64,
    /// The last of each since its start.
    pub problem: Option<LastError>,
    pub refusal: Option<LastError>,
    /// For how long it has said that it cannot go on.
    pub failing: Option<f64>,
    pub commit_delay: f64,
    /// The rest is a channel's [`Occupancy`](flumen_engine::flow::Occupancy).
    pub waiting: u64,
    pub occupied: f64,
    pub unmoved: f64,
    pub is_full: bool,
    pub is_paused: bool,
    pub is_durable: bool,
}

impl Status {
    pub fn of(observer: &Observer, components: &[Component]) -> Self {
        let mut components: Vec<_> = components.iter().map(Part::of).collect();
        let mut findings = health::examine(&mut components);
        findings.extend(health::of_agent(
            observer.failed_reload().as_ref().map(LastError::of),
            observer.dead_letter_problem().as_ref().map(LastError::of),
        ));
        findings.sort_by_key(|finding| !finding.is_stuck);
        Self {
            agent: observer.name().to_owned(),
            host: host_name(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            uptime: observer.uptime().as_secs_f64(),
            page: None,
            state: health::overall(&components, &findings),
            findings,
            components,
        }
    }

    /// Leaves out the texts that may quote events.
    pub fn withhold_quotes(&mut self) {
        let errors = self.components.iter_mut().filter_map(|part| part.last_error.as_mut());
        errors.for_each(|error| error.text = None);
        let warnings = self.findings.iter_mut().filter(|finding| !finding.is_stuck);
        warnings.for_each(|warning| warning.cause = None);
    }
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Source => "source",
            Self::Channel => "channel",
            Self::Sink => "sink",
        }
    }
}

impl Part {
    fn of(component: &Component) -> Self {
        let metrics = component.metrics();
        let (activity, backlog) = (metrics.activity(), component.backlog());
        let Lags { gauge, inputs, worst } = metrics.lags();
        let latest = activity.problem.iter().chain(&activity.refusal).max_by_key(|last| last.time);
        Self {
            id: id_of(component),
            kind: match component.kind {
                "source" => Kind::Source,
                "channel" => Kind::Channel,
                _ => Kind::Sink,
            },
            name: component.name.clone(),
            plugin: component.description.plugin.to_owned(),
            channels: component.channels.clone(),
            optional_channels: component.optional_channels.clone(),
            group: component.group.clone(),
            state: State::default(),
            counts: Counts {
                events: metrics.events.get(),
                bytes: metrics.bytes.get(),
                delivered: metrics.delivered.get(),
                filtered: metrics.filtered.get(),
                dropped: metrics.dropped.get(),
                dead_letters: metrics.dead_letters.get(),
                rejected: metrics.rejected.get(),
                errors: metrics.failures.get(),
                retries: metrics.retries.get(),
                delivery_seconds: metrics.delivery_time.total().as_secs_f64(),
            },
            backlog: backlog.as_ref().map(Waiting::of),
            gauges: metrics
                .gauges()
                .into_iter()
                .map(|(name, value)| (name.into(), value))
                .collect(),
            inputs: (inputs > 0).then(|| Inputs { gauge: gauge.to_owned(), count: inputs, worst }),
            last_error: latest.map(LastError::of),
            signs: Signs::of(component, &activity, backlog),
        }
    }

    /// Its kind and name, as the log has them.
    pub fn label(&self) -> String {
        format!("{} {}", self.kind.name(), self.name)
    }

    /// Those gauges of a source's lag that it has.
    pub fn lags(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let names = [LAG_EVENTS, UNREAD_BYTES, LAG_SECONDS].into_iter();
        names.filter_map(|name| Some((name, *self.gauges.get(name)?)))
    }
}

impl Waiting {
    fn of(Backlog { occupancy, age, is_durable }: &Backlog) -> Self {
        let limits = occupancy.limits;
        let share = |used: u64, limit: u64| used as f64 / limit.max(1) as f64;
        // A durable channel's memory only holds what it is about to write.
        let memory = if *is_durable { 0.0 } else { share(occupancy.memory, limits.memory) };
        let fill =
            share(occupancy.waiting, limits.events).max(share(occupancy.bytes, limits.bytes));
        Self {
            events: occupancy.events,
            bytes: occupancy.bytes,
            capacity: (limits.events < u64::MAX).then_some(limits.events),
            fill: fill.max(memory).min(1.0),
            age: age.as_secs_f64(),
        }
    }
}

impl LastError {
    fn of(problem: &Problem) -> Self {
        Self { age: since(problem.time), text: Some(problem.text.clone()) }
    }
}

impl Signs {
    fn of(component: &Component, activity: &Activity, backlog: Option<Backlog>) -> Self {
        let uptime = activity.started.elapsed().unwrap_or_default().as_secs_f64();
        let own = |problem: &Option<Problem>| {
            problem.as_ref().map(LastError::of).filter(|problem| problem.age <= uptime)
        };
        let mut signs = Self {
            is_down: !component.is_started,
            has_ended: component.has_ended(),
            idle: since(activity.moved),
            problem: own(&activity.problem),
            refusal: own(&activity.refusal),
            failing: activity.failing.into_iter().chain(activity.disconnected).min().map(since),
            commit_delay: activity.commit_delay.as_secs_f64(),
            ..Self::default()
        };
        if let Some(Backlog { occupancy, is_durable, .. }) = backlog {
            signs.waiting = occupancy.waiting;
            signs.occupied = occupancy.occupied.as_secs_f64();
            signs.unmoved = occupancy.unmoved.as_secs_f64();
            (signs.is_full, signs.is_paused) = (occupancy.is_full, occupancy.is_paused);
            signs.is_durable = is_durable;
        }
        signs
    }
}

pub fn id_of(component: &Component) -> String {
    format!("{}:{}", component.kind, component.name)
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

fn since(time: Instant) -> f64 {
    time.elapsed().as_secs_f64()
}
