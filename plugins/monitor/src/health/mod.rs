//! Whether a flow is stuck, where, and why. Being slow or having nothing to do is not being stuck.

#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

use crate::status::{Kind, LastError, Part, Signs};
use crate::words::{events, time};

/// A failure that is over sooner than this has held nothing up.
const GRACE: f64 = 5.0;
/// How long a component that reports nothing may leave events waiting.
const SILENCE: f64 = 60.0;
/// For how long a problem or a move of events counts as present.
const RECENT_PROBLEM: f64 = 35.0;
const RECENT_MOVE: f64 = 10.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    #[default]
    Idle,
    Flowing,
    /// A source that has read all that it ever will.
    Finished,
    /// It has had a problem just now, but no flow stands still for it.
    Warning,
    /// It waits for another that is stuck.
    Blocked,
    Stuck,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Finding {
    /// The id of the component to look at.
    pub component: Option<String>,
    #[serde(rename = "stuck")]
    pub is_stuck: bool,
    pub problem: String,
    pub cause: Option<String>,
    pub effect: Option<String>,
}

/// What is wrong with one component, by its place among the parts.
struct Verdict {
    index: usize,
    state: State,
    /// What follows the component's name in a sentence.
    problem: String,
    cause: Option<LastError>,
    effect: Option<String>,
}

/// Sets each component's state, and says what is wrong.
pub fn examine(parts: &mut [Part]) -> Vec<Finding> {
    let (mut verdicts, mut blocked) = (Vec::new(), Vec::new());
    for (index, part) in parts.iter().enumerate() {
        verdicts.extend(own_failure(index, part));
        if part.kind == Kind::Channel {
            verdicts.extend(Flow::around(index, parts).examine(&mut blocked));
        }
    }
    verdicts.extend(parts.iter().enumerate().filter_map(|(index, part)| warning(index, part)));
    // The first verdict on a component is the gravest. A channel that is full says so itself.
    verdicts.sort_by_key(|verdict| verdict.index);
    verdicts.dedup_by_key(|verdict| verdict.index);
    verdicts.retain(|verdict| verdict.state == State::Stuck || !blocked.contains(&verdict.index));

    let states: Vec<_> = parts.iter().map(|part| usual_state(part, parts)).collect();
    parts.iter_mut().zip(states).for_each(|(part, state)| part.state = state);
    blocked.into_iter().for_each(|index| parts[index].state = State::Blocked);
    let findings = verdicts.into_iter().map(|Verdict { index, state, problem, cause, effect }| {
        let part = &mut parts[index];
        part.state = state;
        Finding {
            component: Some(part.id.clone()),
            is_stuck: state == State::Stuck,
            problem: format!("{} {problem}", part.label()),
            cause: cause.and_then(|cause| cause.text),
            effect,
        }
    });
    findings.collect()
}

/// What is wrong with the agent as a whole.
pub fn of_agent(
    failed_reload: Option<LastError>,
    dead_letter_problem: Option<LastError>,
) -> impl Iterator<Item = Finding> {
    let finding = |is_stuck, problem: &str, effect: &str, cause: LastError| Finding {
        component: None,
        is_stuck,
        problem: problem.to_owned(),
        cause: cause.text,
        effect: Some(effect.to_owned()),
    };
    let reload = failed_reload
        .map(|cause| finding(false, "the last reload failed", "The old config runs on.", cause));
    // The store tries again at least every five seconds.
    let store = dead_letter_problem.filter(|cause| cause.age < 2.0 * GRACE).map(|cause| {
        finding(true, "dead letters cannot be stored", "Flows that make more of them wait.", cause)
    });
    reload.into_iter().chain(store)
}

pub fn overall(parts: &[Part], findings: &[Finding]) -> State {
    if findings.iter().any(|finding| finding.is_stuck) {
        State::Stuck
    } else if parts.iter().any(has_just_moved) {
        State::Flowing
    } else {
        State::Idle
    }
}

fn has_just_moved(part: &Part) -> bool {
    part.kind != Kind::Channel && part.counts.events > 0 && part.signs.idle < RECENT_MOVE
}

fn usual_state(part: &Part, parts: &[Part]) -> State {
    let is_moving = match part.kind {
        Kind::Channel => {
            parts.iter().any(|other| other.channels.contains(&part.name) && has_just_moved(other))
        }
        _ => has_just_moved(part),
    };
    match part.kind {
        Kind::Source if part.signs.has_ended => State::Finished,
        _ if is_moving => State::Flowing,
        _ => State::Idle,
    }
}

/// A problem after which the component has moved no events.
fn open_problem(signs: &Signs) -> Option<&LastError> {
    signs.problem.as_ref().filter(|problem| problem.age <= signs.idle)
}

fn own_failure(index: usize, Part { kind, signs, .. }: &Part) -> Option<Verdict> {
    let lasting = signs.failing.filter(|failing| *failing >= GRACE);
    let problem = match (kind, lasting) {
        _ if signs.is_down => "is not running, since a reload failed".to_owned(),
        (Kind::Source, _) if signs.has_ended && open_problem(signs).is_some() => {
            "has ended with an error".to_owned()
        }
        (Kind::Source, Some(failing)) => format!("has been unable to read for {}", time(failing)),
        (Kind::Channel, Some(failing)) => format!("has been cut off for {}", time(failing)),
        (Kind::Channel, _) if signs.is_paused && signs.is_full => "cannot store events".to_owned(),
        _ => return None,
    };
    Some(Verdict {
        index,
        state: State::Stuck,
        problem,
        cause: signs.problem.clone(),
        effect: None,
    })
}

fn warning(index: usize, Part { signs, .. }: &Part) -> Option<Verdict> {
    let recent = |last: &Option<LastError>| last.clone().filter(|last| last.age < RECENT_PROBLEM);
    let (problem, cause) = match (recent(&signs.refusal), recent(&signs.problem)) {
        (Some(refusal), _) => ("made dead letters", refusal),
        (None, Some(problem)) => ("had a problem", problem),
        (None, None) => return None,
    };
    let problem = format!("{problem} {} ago", time(cause.age.max(1.0)));
    Some(Verdict { index, state: State::Warning, problem, cause: Some(cause), effect: None })
}

/// A channel, with what puts in it and what takes from it.
struct Flow<'a> {
    index: usize,
    channel: &'a Part,
    sources: Vec<(usize, &'a Part)>,
    sinks: Vec<(usize, &'a Part)>,
}

impl<'a> Flow<'a> {
    fn around(index: usize, parts: &'a [Part]) -> Self {
        let channel = &parts[index];
        let attached = parts.iter().enumerate();
        let (sources, sinks) = attached
            .filter(|(_, part)| part.channels.contains(&channel.name))
            .partition(|(_, part)| part.kind == Kind::Source);
        Self { index, channel, sources, sinks }
    }

    /// The verdicts on what is to blame if the channel stands still. `blocked` gets those that
    /// only wait for it.
    fn examine(&self, blocked: &mut Vec<usize>) -> Vec<Verdict> {
        let mut verdicts = match self.sinks.is_empty() {
            true => Vec::from_iter(self.blame_channel()),
            false => self.blame_sinks(),
        };
        if !verdicts.is_empty() {
            blocked.push(self.index);
            blocked.extend(self.waiting_sources().map(|(index, _)| *index));
        }
        verdicts.iter_mut().for_each(|verdict| verdict.effect = Some(self.effect()));
        verdicts
    }

    /// One sink that works, or has not yet failed, keeps the flow alive.
    fn blame_sinks(&self) -> Vec<Verdict> {
        let idle_times = self.sinks.iter().map(|(_, sink)| sink.signs.idle);
        let still = idle_times.fold(self.channel.signs.occupied, f64::min);
        let verdicts = self.sinks.iter().map(|&(index, Part { signs, .. })| {
            // A retry may have begun with events that another sink has stored since.
            let cause = open_problem(signs).filter(|problem| problem.age <= still + RECENT_PROBLEM);
            let problem = match cause {
                Some(_) if still >= GRACE => "cannot deliver".to_owned(),
                None if still >= SILENCE + signs.commit_delay => {
                    format!("has stored nothing for {}, and reports no error", time(still))
                }
                _ => return None,
            };
            Some(Verdict {
                index,
                state: State::Stuck,
                problem,
                cause: cause.cloned(),
                effect: None,
            })
        });
        verdicts.collect::<Option<_>>().unwrap_or_default()
    }

    /// A durable channel needs no sink while it has room: another agent may take from it.
    fn blame_channel(&self) -> Option<Verdict> {
        let signs = &self.channel.signs;
        let has_failed = signs.problem.as_ref().is_some_and(|problem| problem.age <= signs.unmoved);
        let (problem, cause) = match signs.is_durable {
            true if signs.unmoved >= if has_failed { GRACE } else { SILENCE } => {
                ("cannot store events", signs.problem.clone())
            }
            true if signs.is_full
                && self.sources.iter().all(|(_, own)| own.signs.idle >= GRACE) =>
            {
                ("has no sink", None)
            }
            false if signs.unmoved >= GRACE => ("has no sink", None),
            _ => return None,
        };
        let (index, problem) = (self.index, problem.to_owned());
        Some(Verdict { index, state: State::Stuck, problem, cause, effect: None })
    }

    fn waiting_sources(&self) -> impl Iterator<Item = &(usize, &Part)> {
        let Part { name, signs, .. } = self.channel;
        self.sources.iter().filter(move |(_, source)| {
            signs.is_full && !source.signs.has_ended && !source.optional_channels.contains(name)
        })
    }

    fn effect(&self) -> String {
        let backlog = self.channel.backlog.unwrap_or_default();
        let held = format!(
            "Channel {} holds {}, the oldest for {}.",
            self.channel.name,
            events(backlog.events),
            time(backlog.age)
        );
        let waiting: Vec<_> = self.waiting_sources().map(|(_, source)| &*source.name).collect();
        let drops = self.channel.signs.is_full && self.channel.counts.dropped > 0;
        match waiting[..] {
            [] if drops => format!("{held} It is full and optional, so events are dropped."),
            [] => held,
            [source] => format!("{held} It is full, so source {source} waits."),
            _ => format!("{held} It is full, so sources {} wait.", waiting.join(", ")),
        }
    }
}
