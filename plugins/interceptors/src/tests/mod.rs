//! Each interceptor, built from its settings as a config gives them.

mod access_log;
mod built_in;
mod flume;
mod level_range;

use flumen_engine::plugin::Interceptor;
use flumen_engine::testkit::build;
use flumen_engine::{Batch, BatchBuilder, Event};

/// 2027-01-02T10:00:00Z.
const NOW: i64 = 1_798_884_000_000;

/// The settings are parted by `;;`.
fn try_build(settings: &str) -> Result<Box<dyn Interceptor>, String> {
    build(&settings.replace(";;", "\n"))
}

#[track_caller]
fn assert_refused(settings: &str, problem: &str) {
    let report = try_build(settings).err().unwrap_or_default();
    assert!(report.contains(problem), "{settings}: {report}");
}

/// The events that go on, and the reasons of those that become dead letters.
#[track_caller]
fn apply(settings: &str, mut batch: Batch) -> (Batch, Vec<String>) {
    batch.set_received(NOW);
    let refused =
        try_build(settings).unwrap_or_else(|report| panic!("{report}")).intercept(&mut batch);
    let reasons = refused.iter().flat_map(|(batch, reason)| vec![reason.to_owned(); batch.len()]);
    (batch, reasons.collect())
}

/// An event's headers, as `a=1 b=2`.
fn headers(event: Event<'_>) -> String {
    let mut pairs: Vec<_> =
        event.headers().map(|(name, value)| format!("{name}={value}")).collect();
    pairs.sort();
    pairs.join(" ")
}

/// Events with no body and these headers.
fn with_headers(events: &[&str]) -> Batch {
    let mut builder = BatchBuilder::default();
    for pairs in events {
        let mut event = builder.push(b"");
        for (name, value) in pairs.split(' ').filter_map(|pair| pair.split_once('=')) {
            event.header(name, value);
        }
    }
    builder.finish()
}

/// In one batch, each body must go on unchanged and get the headers beside it.
#[track_caller]
fn assert_headers(settings: &str, cases: &[(&str, &str)]) {
    let (batch, _) = apply(settings, Batch::from_bodies(cases.iter().map(|case| case.0)));
    assert_eq!(batch.len(), cases.len());
    for (event, (body, expected)) in batch.events().zip(cases) {
        assert_eq!((str::from_utf8(event.body()).unwrap(), &*headers(event)), (*body, *expected));
    }
}
