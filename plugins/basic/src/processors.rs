//! The sink processors.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use flumen_engine::config::{Check, Invalid, Millis, did_you_mean};
use flumen_engine::plugin::{Plugin, SinkProcessor};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::members::Policy;

/// Runs the one sink of a group. This is the default.
#[derive(Deserialize, JsonSchema)]
struct Single {}

flumen_engine::register!(Single);

impl Plugin for Single {
    type Kind = dyn SinkProcessor;
    const NAMES: &[&str] = &["default", "org.apache.flume.sink.DefaultSinkProcessor"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn SinkProcessor>, Invalid> {
        if check.members().len() > 1 {
            let message = "a group of several sinks needs the type `failover` or `load_balance`";
            return Err(check.error("type", message));
        }
        Ok(Box::new(self))
    }
}

impl SinkProcessor for Single {
    fn choose(&self, available: &[usize]) -> usize {
        available[0]
    }
}

/// Gives all events to the working sink of the highest priority.
///
/// A sink that fails rests for 2 s, then 4 s and so on, and takes over again once it works.
#[derive(Deserialize, JsonSchema)]
struct Failover {
    /// Each sink's priority, as in `priority.k1 = 10`. Sinks without one get -1, -2 and so on.
    /// Among equals, the first in the group's list works.
    #[serde(default)]
    priority: BTreeMap<String, i64>,
    /// The longest rest.
    #[serde(default = "Millis::of::<30_000>")]
    maxpenalty: Millis,
}

flumen_engine::register!(Failover);

impl Plugin for Failover {
    type Kind = dyn SinkProcessor;
    const NAMES: &[&str] = &["failover", "org.apache.flume.sink.FailoverSinkProcessor"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn SinkProcessor>, Invalid> {
        let sinks = check.members().to_vec();
        for stranger in self.priority.keys().filter(|name| !sinks.contains(name)) {
            let hint = did_you_mean(stranger, sinks.iter().map(String::as_str));
            check.warn(
                &format!("priority.{stranger}"),
                format_args!("`{stranger}` is not in the group, so this is ignored{hint}"),
            );
        }
        let mut unstated = 0;
        let priority = |sink| {
            self.priority.get(sink).copied().unwrap_or_else(|| {
                unstated -= 1;
                unstated
            })
        };
        let priorities = sinks.iter().map(priority).collect();
        Ok(Box::new(Ranking { priorities, longest_rest: self.maxpenalty.0 }))
    }
}

struct Ranking {
    priorities: Vec<i64>,
    longest_rest: Duration,
}

impl SinkProcessor for Ranking {
    fn choose(&self, available: &[usize]) -> usize {
        let best = available.iter().min_by_key(|sink| Reverse(self.priorities[**sink]));
        best.copied().unwrap_or_default()
    }

    fn rest(&self, failures: u32) -> Option<Duration> {
        Some(doubling_rest(failures, self.longest_rest))
    }
}

/// Shares the batches out among the group's working sinks, which write side by side.
///
/// A sink that is still writing is passed over, so a slow one gets less.
#[derive(Deserialize, JsonSchema)]
struct LoadBalance {
    /// `round_robin` or `random`.
    #[serde(default)]
    selector: Policy,
    /// Whether a sink that fails rests for 2 s, then 4 s and so on, rather than for 0.1 s to 5 s.
    #[serde(default)]
    backoff: bool,
    /// The longest rest with `backoff`.
    #[serde(rename = "selector.maxTimeOut", default = "Millis::of::<30_000>")]
    max_time_out: Millis,
    /// The sink whose turn is next, if it works.
    #[serde(skip)]
    next: AtomicUsize,
}

flumen_engine::register!(LoadBalance);

impl Plugin for LoadBalance {
    type Kind = dyn SinkProcessor;
    const NAMES: &[&str] = &["load_balance", "org.apache.flume.sink.LoadBalancingSinkProcessor"];

    fn build(self, _: &mut Check<'_>) -> Result<Box<dyn SinkProcessor>, Invalid> {
        Ok(Box::new(self))
    }
}

impl SinkProcessor for LoadBalance {
    fn choose(&self, available: &[usize]) -> usize {
        let next = self.next.load(Ordering::Relaxed);
        let place = match self.selector {
            Policy::RoundRobin => available.iter().position(|sink| *sink >= next).unwrap_or(0),
            Policy::Random => fastrand::usize(..available.len()),
        };
        self.next.store(available[place] + 1, Ordering::Relaxed);
        available[place]
    }

    fn shares_load(&self) -> bool {
        true
    }

    fn rest(&self, failures: u32) -> Option<Duration> {
        self.backoff.then(|| doubling_rest(failures, self.max_time_out.0))
    }
}

fn doubling_rest(failures: u32, longest: Duration) -> Duration {
    /// With no rest at all, a dead sink would spin and leave the others no turn.
    const SHORTEST: Duration = Duration::from_millis(100);
    Duration::from_secs(1 << failures.min(16)).min(longest).max(SHORTEST)
}

#[cfg(test)]
mod tests {
    use flumen_engine::testkit::build_with_members;

    use super::*;

    fn processor(settings: &str) -> Result<Box<dyn SinkProcessor>, String> {
        build_with_members(settings, &["k0", "k1", "k2", "k3"])
    }

    #[test]
    fn failover_goes_by_priority_and_then_by_the_list() {
        let failover = processor("type = failover\npriority.k2 = 5\npriority.k3 = 5").unwrap();
        let cases: [&[usize]; 4] = [&[0, 1, 2, 3], &[0, 1, 3], &[0, 1], &[1]];
        assert_eq!(cases.map(|available| failover.choose(available)), [2, 3, 0, 1]);
        let rests = [1, 2, 5, u32::MAX].map(|failures| failover.rest(failures).unwrap().as_secs());
        assert_eq!(rests, [2, 4, 30, 30]);
    }

    #[test]
    fn round_robin_passes_over_sinks_that_rest() {
        let balance = processor("type = load_balance\nselector.maxTimeOut = 3000").unwrap();
        assert_eq!([(); 5].map(|()| balance.choose(&[0, 2, 3])), [0, 2, 3, 0, 2]);
        assert_eq!(balance.rest(1), None);
    }

    #[test]
    fn random_chooses_every_sink_that_works() {
        fastrand::seed(1);
        let settings =
            "type = load_balance\nselector = random\nbackoff = true\nselector.maxTimeOut = 3000";
        let balance = processor(settings).unwrap();
        let chosen: std::collections::BTreeSet<_> =
            (0..50).map(|_| balance.choose(&[1, 3])).collect();
        assert_eq!(chosen, [1, 3].into());
        assert_eq!(balance.rest(2), Some(Duration::from_secs(3)));
    }

    #[test]
    fn the_default_is_for_one_sink() {
        assert!(processor("type = default").err().unwrap().contains("`failover` or"));
        let single = build_with_members::<dyn SinkProcessor>("type = default", &["k0"]).unwrap();
        assert_eq!(single.choose(&[0]), 0);
    }
}
