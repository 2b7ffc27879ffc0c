//! `/metrics/prometheus`.

use std::collections::BTreeSet;
use std::fmt;

use flumen_engine::metrics::Histogram;
use flumen_engine::runtime::Observer;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use crate::health::State;
use crate::status::{Kind, Part, Status, Waiting};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

const ALL: &[Kind] = &[Kind::Source, Kind::Channel, Kind::Sink];

/// A series' name, its help, the kinds that have it, and its value.
type Series<T> = (&'static str, &'static str, &'static [Kind], fn(&Part) -> T);

const COUNTERS: &[Series<u64>] = &[
    ("events", "Events that a source or channel took in, or a sink stored.", ALL, |part| {
        part.counts.events
    }),
    ("bytes", "The bytes of those events' bodies.", ALL, |part| part.counts.bytes),
    ("filtered_events", "Events that interceptors removed.", &[Kind::Source], |part| {
        part.counts.filtered
    }),
    ("rejected_events", "Events turned away at a full channel.", &[Kind::Source], |part| {
        part.counts.rejected
    }),
    ("dropped_events", "Events that are lost.", ALL, |part| part.counts.dropped),
    ("dead_letters", "Events that became dead letters.", ALL, |part| part.counts.dead_letters),
    ("errors", "Problems that were reported.", ALL, |part| part.counts.errors),
    ("retries", "New tries after a failure.", &[Kind::Source, Kind::Sink], |part| {
        part.counts.retries
    }),
];

const GAUGES: &[Series<Option<f64>>] = &[
    ("stuck", "Whether a flow stands still because of it.", ALL, |part| {
        Some(f64::from(part.state == State::Stuck))
    }),
    ("backlog_events", "Events that no sink has stored yet.", ALL, |part| {
        part.backlog.map(|Waiting { events, .. }| events as f64)
    }),
    ("backlog_bytes", "The memory and disk that they take.", ALL, |part| {
        part.backlog.map(|Waiting { bytes, .. }| bytes as f64)
    }),
    ("backlog_age_seconds", "The age of the oldest of them.", ALL, |part| Some(part.backlog?.age)),
    ("capacity_events", "The most events that may wait.", ALL, |part| {
        Some(part.backlog?.capacity? as f64)
    }),
    ("fill_ratio", "How near a channel is to being full.", ALL, |part| Some(part.backlog?.fill)),
];

#[derive(Debug)]
struct Scrape {
    status: Status,
    /// In the order of the components.
    delivery_times: Vec<[u64; Histogram::BOUNDS.len()]>,
}

pub fn render(observer: &Observer) -> String {
    let components = observer.components();
    let delivery_times =
        components.iter().map(|component| component.metrics().delivery_time.counts()).collect();
    let (mut registry, mut out) = (Registry::with_prefix("flumen"), String::new());
    let status = Status::of(observer, &components);
    registry.register_collector(Box::new(Scrape { status, delivery_times }));
    text::encode(&mut out, &registry).expect("a string takes any text");
    out
}

impl Collector for Scrape {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        self.encode_agent(&mut out)?;
        for (name, help, kinds, value) in COUNTERS {
            let mut series = out.encode_descriptor(name, help, None, MetricType::Counter)?;
            for part in self.parts(kinds) {
                let labels = self.labels(part);
                let mut one = series.encode_family(&labels)?;
                one.encode_counter::<NoLabelSet, _, u64>(&value(part), None)?;
            }
        }
        for (name, help, kinds, value) in GAUGES {
            self.encode_gauge(&mut out, name, help, kinds, value)?;
        }
        let own = self.parts(ALL).flat_map(|part| part.gauges.keys());
        for name in own.filter(|name| is_free(name)).collect::<BTreeSet<_>>() {
            let value = |part: &Part| Some(*part.gauges.get(name)? as f64);
            self.encode_gauge(&mut out, name, "A gauge of the plugin's own.", ALL, value)?;
        }
        self.encode_delivery_times(&mut out)
    }
}

impl Scrape {
    fn parts(&self, kinds: &[Kind]) -> impl Iterator<Item = &Part> {
        self.status.components.iter().filter(|part| kinds.contains(&part.kind))
    }

    fn labels<'a>(&'a self, part: &'a Part) -> [(&'static str, &'a str); 4] {
        [
            ("agent", &self.status.agent),
            ("kind", part.kind.name()),
            ("component", &part.name),
            ("type", &part.plugin),
        ]
    }

    fn encode_agent(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let Status { agent, version, uptime, state, .. } = &self.status;
        let (own, versioned) = ([("agent", &**agent)], [("agent", &**agent), ("version", version)]);
        for (name, help, labels, value) in [
            ("build_info", "The agent's version.", &versioned[..], 1.0),
            ("uptime_seconds", "How long the agent has run.", &own, *uptime),
            ("healthy", "Whether no flow is stuck.", &own, f64::from(*state != State::Stuck)),
        ] {
            let mut series = out.encode_descriptor(name, help, None, MetricType::Gauge)?;
            series.encode_family(&labels)?.encode_gauge(&value)?;
        }
        Ok(())
    }

    fn encode_gauge(
        &self,
        out: &mut DescriptorEncoder,
        name: &str,
        help: &str,
        kinds: &[Kind],
        value: impl Fn(&Part) -> Option<f64>,
    ) -> fmt::Result {
        let mut series = out.encode_descriptor(name, help, None, MetricType::Gauge)?;
        for (part, value) in self.parts(kinds).filter_map(|part| Some((part, value(part)?))) {
            series.encode_family(&self.labels(part))?.encode_gauge(&value)?;
        }
        Ok(())
    }

    fn encode_delivery_times(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let help = "The time from an event's intake until a sink had stored it.";
        let mut series =
            out.encode_descriptor("delivery_seconds", help, None, MetricType::Histogram)?;
        let bounds = Histogram::BOUNDS
            .map(|millis| if millis == u64::MAX { f64::INFINITY } else { millis as f64 / 1000.0 });
        let all = self.status.components.iter().zip(&self.delivery_times);
        for (part, counts) in all.filter(|(part, _)| part.kind == Kind::Sink) {
            let buckets: Vec<_> = bounds.into_iter().zip(*counts).collect();
            series.encode_family(&self.labels(part))?.encode_histogram::<NoLabelSet>(
                part.counts.delivery_seconds,
                counts.iter().sum(),
                &buckets,
                None,
            )?;
        }
        Ok(())
    }
}

/// Whether a plugin's gauge can be a series. One bad name would have the whole scrape refused.
fn is_free(name: &str) -> bool {
    let counters = COUNTERS.iter().map(|series| series.0);
    let mut taken = counters.chain(GAUGES.iter().map(|series| series.0));
    name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
        && !taken.any(|own| own == name.trim_end_matches("_total"))
        && !["build_info", "uptime_seconds", "healthy"].contains(&name)
        && !name.starts_with("delivery_seconds")
}
