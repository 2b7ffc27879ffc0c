//! The last hour, for the page's charts. It is kept only while there is a port.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use flumen_engine::metrics::LAG_SECONDS;
use serde::Serialize;

use crate::status::{Counts, Kind, Part, Status};

pub const STEP: Duration = Duration::from_secs(5);
const POINTS: usize = 720;
/// The points of the small chart that each component has in the graph.
const TREND_POINTS: usize = 24;

#[derive(Default)]
pub struct History {
    /// The agent's uptime at each point.
    times: VecDeque<f64>,
    whole: VecDeque<Point>,
    parts: BTreeMap<String, Track>,
}

/// One component's points, which end with those of the whole.
struct Track {
    last: Counts,
    points: VecDeque<Point>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Point {
    /// Events a second that came in.
    input: f32,
    /// Events a second that were stored.
    output: f32,
    /// A channel's backlog, or a source's lag in its own unit.
    waiting: f32,
    /// A sink's mean delivery time, the age of a channel's backlog, or a source's lag in time.
    seconds: f32,
}

#[derive(Serialize)]
pub struct Chart<'a> {
    times: Vec<f64>,
    points: &'a VecDeque<Point>,
}

impl History {
    pub fn record(&mut self, status: &Status) {
        let span = status.uptime - self.times.back().unwrap_or(&0.0);
        let (mut whole, mut former) = (Point::default(), std::mem::take(&mut self.parts));
        for part in &status.components {
            // A component that a reload brings back has its old counts, which are not of this step.
            let last = if self.times.is_empty() { Counts::default() } else { part.counts };
            let mut track =
                former.remove(&part.id).unwrap_or(Track { last, points: VecDeque::new() });
            let point = Point::of(part, &track.last, span);
            match part.kind {
                Kind::Source => whole.input += point.input,
                Kind::Channel => whole.waiting += point.waiting,
                Kind::Sink => {
                    whole.output += point.output;
                    whole.seconds += point.seconds * point.output;
                }
            }
            track.last = part.counts;
            push(&mut track.points, point);
            self.parts.insert(part.id.clone(), track);
        }
        whole.seconds = if whole.output > 0.0 { whole.seconds / whole.output } else { 0.0 };
        push(&mut self.whole, whole);
        push(&mut self.times, status.uptime);
    }

    /// The points of one component, or of the whole agent.
    pub fn chart(&self, id: Option<&str>) -> Chart<'_> {
        static NONE: VecDeque<Point> = VecDeque::new();
        let of_part = |id| self.parts.get(id).map_or(&NONE, |track| &track.points);
        let points = id.map_or(&self.whole, of_part);
        Chart {
            times: self.times.range(self.times.len() - points.len()..).copied().collect(),
            points,
        }
    }

    /// The latest rates of each component.
    pub fn trends(&self) -> BTreeMap<&str, Vec<f32>> {
        let trend = |points: &VecDeque<Point>| {
            let latest = points.range(points.len().saturating_sub(TREND_POINTS)..);
            latest.map(|point| point.input.max(point.output)).collect()
        };
        self.parts.iter().map(|(id, track)| (id.as_str(), trend(&track.points))).collect()
    }
}

impl Point {
    fn of(part: &Part, last: &Counts, span: f64) -> Self {
        let events = (part.counts.events - last.events) as f64;
        let (input, output, waiting, seconds) = match part.kind {
            Kind::Source => {
                let lag = part.lags().find(|(gauge, _)| *gauge != LAG_SECONDS).unwrap_or_default();
                (events, 0.0, lag.1, part.gauges.get(LAG_SECONDS).map_or(0.0, |lag| *lag as f64))
            }
            Kind::Channel => {
                let backlog = part.backlog.unwrap_or_default();
                let delivered = (part.counts.delivered - last.delivered) as f64;
                (events, delivered, backlog.events, backlog.age)
            }
            Kind::Sink => {
                let time = part.counts.delivery_seconds - last.delivery_seconds;
                (0.0, events, 0, time / events.max(1.0))
            }
        };
        let (input, output) = ((input / span) as f32, (output / span) as f32);
        Self { input, output, waiting: waiting as f32, seconds: seconds as f32 }
    }
}

fn push<T>(points: &mut VecDeque<T>, point: T) {
    if points.len() == POINTS {
        points.pop_front();
    }
    points.push_back(point);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::health::State;

    fn status(uptime: f64, ids: &[&str]) -> Status {
        let counts = Counts { events: uptime as u64 * 10, ..Counts::default() };
        let part = |id: &&str| Part { id: (*id).to_owned(), counts, ..Part::default() };
        let (agent, host, version, page, findings) = Default::default();
        let components = ids.iter().map(part).collect();
        Status { agent, host, version, uptime, page, state: State::Idle, findings, components }
    }

    #[test]
    fn an_hour_is_kept_of_each_component_that_runs() {
        let mut history = History::default();
        for step in 1..=1000 {
            let ids = if step < 999 { ["old", "kept"] } else { ["new", "kept"] };
            history.record(&status(f64::from(step) * 5.0, &ids));
        }
        let kept = history.chart(Some("kept"));
        assert_eq!((kept.times.len(), kept.times[0], kept.points[0].input), (720, 1405.0, 10.0));
        let new = history.chart(Some("new"));
        assert_eq!((new.times, new.points[0].input), (vec![4995.0, 5000.0], 0.0));
        assert!(history.chart(Some("old")).times.is_empty());
        assert_eq!(history.chart(None).points[719].input, 20.0);
    }
}
