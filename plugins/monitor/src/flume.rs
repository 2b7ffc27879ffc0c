//! `/metrics`: Flume's JSON, in which every value is a string. What has no counterpart here is 0.

use std::collections::BTreeMap;
use std::time::UNIX_EPOCH;

use flumen_engine::metrics::Metrics;
use flumen_engine::runtime::Component;

use crate::health::State;
use crate::status::{Kind, Part};

type Fields = BTreeMap<&'static str, String>;

pub fn metrics(components: &[Component], parts: &[Part]) -> BTreeMap<String, Fields> {
    let entries = components.iter().zip(parts).map(|(component, part)| {
        let (metrics, kind) = (component.metrics(), component.kind.to_uppercase());
        let mut fields = match part.kind {
            Kind::Source => source(metrics),
            Kind::Channel => channel(metrics, part),
            Kind::Sink => sink(metrics),
        };
        if part.plugin == "kafka" {
            fields.extend(kafka(metrics, part.kind));
        }
        let started = metrics.activity().started.duration_since(UNIX_EPOCH).unwrap_or_default();
        fields.extend(numbers([("StartTime", started.as_millis() as u64), ("StopTime", 0)]));
        fields.insert("Type", kind.clone());
        (format!("{kind}.{}", part.name), fields)
    });
    entries.collect()
}

fn numbers<const N: usize>(fields: [(&'static str, u64); N]) -> Fields {
    fields.into_iter().map(|(name, value)| (name, value.to_string())).collect()
}

fn source(metrics: &Metrics) -> Fields {
    let (events, batches) = (metrics.events.get(), metrics.batches.get());
    let (rejected, restarts) = (metrics.rejected_batches.get(), metrics.retries.get());
    numbers([
        ("EventReceivedCount", events + metrics.rejected.get()),
        ("EventAcceptedCount", events),
        ("AppendReceivedCount", 0),
        ("AppendAcceptedCount", 0),
        ("AppendBatchReceivedCount", batches + rejected),
        ("AppendBatchAcceptedCount", batches),
        ("OpenConnectionCount", metrics.gauge("open_connections")),
        ("EventReadFail", metrics.failures.get().saturating_sub(rejected + restarts)),
        ("ChannelWriteFail", rejected),
        ("GenericProcessingFail", restarts),
    ])
}

fn channel(metrics: &Metrics, part: &Part) -> Fields {
    let backlog = part.backlog.unwrap_or_default();
    // As in Flume, what a sink has taken counts again only if the sink fails.
    let is_still = matches!(part.state, State::Blocked | State::Stuck);
    let size = if is_still { backlog.events } else { part.signs.waiting };
    let capacity = backlog.capacity.unwrap_or(0);
    let fill = if capacity == 0 { 0.0 } else { size as f64 * 100.0 / capacity as f64 };
    let mut fields = numbers([
        ("ChannelSize", size),
        ("ChannelCapacity", capacity),
        ("EventPutAttemptCount", part.counts.events + part.counts.dropped),
        ("EventPutSuccessCount", part.counts.events),
        ("EventTakeAttemptCount", metrics.handed.get()),
        ("EventTakeSuccessCount", part.counts.delivered),
    ]);
    fields.insert("ChannelFillPercentage", format!("{:?}", fill.min(100.0)));
    if part.plugin == "file" {
        let is_open = part.backlog.is_some();
        fields.insert("Open", is_open.to_string());
        fields.extend(numbers([
            ("Closed", (!is_open).into()),
            ("Unhealthy", part.signs.is_paused.into()),
            ("EventPutErrorCount", part.counts.errors),
            ("EventTakeErrorCount", 0),
            ("CheckpointWriteErrorCount", 0),
            ("CheckpointBackupWriteErrorCount", 0),
        ]));
    }
    fields
}

fn sink(metrics: &Metrics) -> Fields {
    let (full, opens) = (metrics.full_batches.get(), metrics.opens.get());
    let failed_opens = metrics.failed_opens.get();
    numbers([
        ("EventDrainSuccessCount", metrics.events.get()),
        ("EventDrainAttemptCount", metrics.handed.get()),
        ("BatchCompleteCount", full),
        ("BatchUnderflowCount", metrics.batches.get().saturating_sub(full)),
        ("BatchEmptyCount", 0),
        ("ConnectionCreatedCount", opens),
        ("ConnectionClosedCount", opens.saturating_sub(1)),
        ("ConnectionFailedCount", failed_opens),
        ("EventWriteFail", metrics.retries.get().saturating_sub(failed_opens)),
        ("ChannelReadFail", 0),
    ])
}

fn kafka(metrics: &Metrics, kind: Kind) -> Fields {
    let (get, send, commit) =
        (("KafkaEventGetTimer", 0), ("KafkaEventSendTimer", 0), ("KafkaCommitTimer", 0));
    let rollbacks = ("RollbackCount", metrics.retries.get());
    match kind {
        Kind::Source => numbers([get, commit, ("KafkaEmptyCount", 0)]),
        Kind::Channel => numbers([get, send, commit, rollbacks]),
        Kind::Sink => numbers([send, rollbacks]),
    }
}
