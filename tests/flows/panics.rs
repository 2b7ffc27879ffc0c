//! A plugin of each kind that panics.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use flumen_engine::config::{Check, Invalid};
use flumen_engine::flow::{Parcel, Room};
use flumen_engine::plugin::{
    Buffer, Channel, Durability, Interceptor, NewFile, PathManager, Plugin, Route, Routing,
    Selector, Serializer, SinkProcessor,
};
use flumen_engine::testkit::{build, eventually};
use flumen_engine::{Batch, Context, Refusals, Result, async_trait};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Rig, metrics};
use crate::support::{numbered, text};

/// Defines the plugin `frail` of one kind.
macro_rules! frail {
    ($name:ident, $kind:ty) => {
        #[derive(Deserialize, JsonSchema)]
        struct $name {}

        flumen_engine::register!($name);

        impl Plugin for $name {
            type Kind = $kind;
            const NAMES: &[&str] = &["frail"];

            fn build(self, _: &mut Check<'_>) -> Result<Box<$kind>, Invalid> {
                Ok(Box::new(self))
            }
        }
    };
}

frail!(FrailInterceptor, dyn Interceptor);
frail!(FrailSelector, dyn Selector);
frail!(FrailSerializer, dyn Serializer);
frail!(FrailProcessor, dyn SinkProcessor);
frail!(FrailPathManager, dyn PathManager);
frail!(FrailChannel, dyn Channel);

fn taste(batch: &Batch) {
    assert!(batch.events().all(|event| event.body() != b"poison"), "it cannot stomach it");
}

impl Interceptor for FrailInterceptor {
    fn intercept(&self, batch: &mut Batch) -> Refusals {
        taste(batch);
        Refusals::none()
    }
}

impl Selector for FrailSelector {
    fn select(&self, batch: Batch) -> Routing {
        taste(&batch);
        Routing { routes: vec![Route { channel: 0, optional: false, batch }], ..Routing::default() }
    }
}

impl Serializer for FrailSerializer {
    fn serialize(&self, batch: &Batch, out: &mut Vec<u8>) -> Result<()> {
        batch.write_lines(out);
        taste(batch);
        Ok(())
    }
}

impl SinkProcessor for FrailProcessor {
    fn choose(&self, _: &[usize]) -> usize {
        panic!("it cannot decide")
    }

    fn rest(&self, _: u32) -> Option<Duration> {
        panic!("it cannot rest")
    }
}

impl PathManager for FrailPathManager {
    fn name(&self, file: &NewFile) -> String {
        static CALLS: AtomicUsize = AtomicUsize::new(0);
        assert!(CALLS.fetch_add(1, Ordering::SeqCst) >= 3, "it is not ready");
        file.number.to_string()
    }
}

/// A memory channel whose first takes panic.
struct FrailBuffer(Box<dyn Buffer>, AtomicUsize);

#[async_trait]
impl Channel for FrailChannel {
    async fn open(&self, context: Context) -> Result<Box<dyn Buffer>> {
        let memory = build::<dyn Channel>("type = memory").unwrap().open(context).await?;
        Ok(Box::new(FrailBuffer(memory, AtomicUsize::new(0))))
    }

    fn durability(&self) -> Durability {
        Durability::Memory
    }
}

#[async_trait]
impl Buffer for FrailBuffer {
    fn room(&self) -> &Room {
        self.0.room()
    }

    fn put(&self, parcel: Parcel) {
        self.0.put(parcel);
    }

    async fn take(&self) -> Result<Vec<Parcel>> {
        assert!(self.1.fetch_add(1, Ordering::SeqCst) >= 2, "it lost its place");
        self.0.take().await
    }

    async fn close(&self, undelivered: Vec<Parcel>) -> Result<()> {
        self.0.close(undelivered).await
    }
}

const PROBE: &str = "sinks.k1: {type: probe, channel: c1}";
const FILES: &str = "sinks.k1: {type: file_roll, channel: c1, sink.directory: '${dir}/out'}";
const LINES: usize = 3000;

/// Sends numbered lines with poison at these places, and expects the lines, and only those, stored.
async fn survives(settings: &str, poisoned: &[usize]) {
    let rig = Rig::default();
    let agent = rig.start(&format!("sources.r1: {{type: feed, channels: c1}}, {settings}")).await;
    let mut lines = numbered(0..LINES);
    poisoned.iter().for_each(|place| lines.insert(*place, "poison".to_owned()));
    for lines in lines.chunks(700) {
        rig.feed("r1").send(lines).await;
    }
    eventually("all is stored", || metrics(&agent, "k1").events.get() >= LINES as u64);
    let summary = agent.shutdown().await;
    assert_eq!((summary.delivered, summary.dead_letters), (LINES as u64, poisoned.len() as u64));
    let files = crate::support::visible_files(&rig.sandbox.path().join("out"));
    let written: String = files.iter().map(|file| std::fs::read_to_string(file).unwrap()).collect();
    assert!(written + &text(&rig.receiver("k1").stored()) == text(&numbered(0..LINES)));
}

const PLACES: &[usize] = &[0, 900, 901, 2500];

#[tokio::test(flavor = "multi_thread")]
async fn an_event_that_makes_an_interceptor_or_a_selector_panic_becomes_a_dead_letter() {
    for key in ["interceptors.i1", "selector"] {
        let frail = format!("sources.r1.{key}.type: frail");
        survives(&format!("channels.c1.type: memory, {PROBE}, {frail}"), PLACES).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_event_that_makes_a_sink_or_a_serializer_panic_becomes_a_dead_letter() {
    for channel in ["memory", "file"] {
        survives(&format!("channels.c1.type: {channel}, {PROBE}"), PLACES).await;
        let frail = "sinks.k1.sink.serializer: frail";
        survives(&format!("channels.c1.type: {channel}, {FILES}, {frail}"), &[900]).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_panic_that_no_event_causes_costs_no_event() {
    survives(&format!("channels.c1.type: frail, {PROBE}"), &[]).await;
    let frail = "sinks.k1.sink.pathManager: frail";
    survives(&format!("channels.c1.type: memory, {FILES}, {frail}"), &[]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_group_whose_processor_panics_goes_on() {
    let group = "sinkgroups.g1: {sinks: k1, processor.type: frail}";
    survives(&format!("channels.c1.type: memory, {PROBE}, {group}"), &[5]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_source_that_panics_is_started_again() {
    let rig = Rig::default();
    let config =
        format!("sources.r1: {{type: feed, channels: c1}}, channels.c1.type: memory, {PROBE}");
    let agent = rig.start(&config).await;
    let feed = rig.feed("r1");
    for starts in 2..4 {
        feed.panic.notify_one();
        eventually("it has started again", || feed.starts.load(Ordering::SeqCst) == starts);
    }
    feed.send(["still here"]).await;
    assert!(!agent.shutdown().await.has_failed);
    assert_eq!(rig.receiver("k1").stored(), ["still here"]);
    assert_eq!(rig.receiver("k1").opens.load(Ordering::SeqCst), 1);
}
