//! Reloads and stops.

use std::sync::atomic::Ordering;
use std::time::Duration;

use flumen_engine::Batch;
use flumen_engine::testkit::eventually;

use super::plugins::State;
use super::{Rig, metrics};
use crate::support::{numbered, text, visible_files};

fn flow(source: &str, channel: &str, sink: &str) -> String {
    format!(
        "sources.r1: {{type: feed, channels: c1, {source}}}, channels.c1: {{{channel}}},
        sinks.k1: {{type: probe, channel: c1, {sink}}}"
    )
}

/// For tests that wait for the deadline to pass.
fn impatient_rig() -> Rig {
    let mut rig = Rig::default();
    rig.sandbox.options.shutdown_timeout = Duration::from_secs(2);
    rig
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reload_restarts_only_what_has_changed() {
    let rig = Rig::default();
    let mut agent = rig.start(&flow("", "type: memory", "")).await;
    for (config, expected) in [
        (flow("", "type: memory", ""), &[][..]),
        (flow("", "type: memory", "limit: 5"), &["sink k1"]),
        (flow("version: 2", "type: memory", "limit: 5"), &["source r1"]),
        (flow("version: 2", "type: file", "limit: 5"), &["channel c1", "sink k1", "source r1"]),
    ] {
        assert_eq!(rig.reload(&mut agent, &config).await.unwrap(), expected);
    }
    assert_eq!(rig.feed("r1").starts.load(Ordering::SeqCst), 3);
    assert_eq!(rig.receiver("k1").opens.load(Ordering::SeqCst), 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hundred_reloads_of_a_sink_under_load_lose_and_repeat_nothing() {
    for channel in ["type: memory", "type: file"] {
        let rig = Rig::default();
        rig.receiver("k1").set(State::Slow);
        let mut agent = rig.start(&flow("", channel, "limit: 7")).await;
        let feed = rig.feed("r1");
        let load = tokio::spawn(async move { feed.send_lines(0..3000, 100).await });
        for round in 0..100 {
            let config = flow("", channel, &format!("limit: {}", 8 + round % 2));
            assert_eq!(rig.reload(&mut agent, &config).await.unwrap(), ["sink k1"]);
            rig.receiver("k1").wait_for(round * 20);
        }
        load.await.unwrap();
        assert_eq!(rig.receiver("k1").wait_for(3000), numbered(0..3000));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reload_sends_the_backlog_of_a_broken_sink_to_its_new_address() {
    for fault in [State::Down, State::Hung, State::Blocked] {
        let rig = impatient_rig();
        rig.receiver("k1").set(fault);
        let mut agent = rig.start(&flow("", "type: file", "limit: 10")).await;
        rig.feed("r1").send_lines(0..100, 50).await;
        rig.receiver("k1").wait_for_writes(1);
        rig.reload(&mut agent, &flow("", "type: file", "to: new")).await.unwrap();
        assert_eq!(rig.receiver("new").wait_for(100), numbered(0..100));
        rig.receiver("k1").set(State::Up);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn neither_a_reload_nor_a_stop_waits_for_a_long_batch_timer() {
    let mut rig = Rig::default();
    rig.sandbox.options.shutdown_timeout = Duration::from_secs(3600);
    let mut agent = rig.start(&flow("", "type: memory", "delay: 3000")).await;
    let steps = async {
        rig.feed("r1").send(["a"]).await;
        rig.receiver("k1").wait_for_writes(1);
        rig.reload(&mut agent, &flow("", "type: memory", "delay: 3001")).await.unwrap();
        rig.feed("r1").send(["b"]).await;
        rig.receiver("k1").wait_for_writes(2);
        agent.shutdown().await;
    };
    tokio::time::timeout(Duration::from_secs(60), steps).await.unwrap();
    assert_eq!(rig.receiver("k1").stored(), ["a", "b"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reload_keeps_what_a_source_holds_before_a_full_channel_whatever_changes() {
    let rig = impatient_rig();
    rig.receiver("k1").set(State::Down);
    let mut agent = rig.start(&flow("", "type: memory, capacity: 10", "")).await;
    rig.feed("r1").send_lines(0..10, 10).await;
    for (round, channel) in ["memory", "file", "memory"].into_iter().enumerate() {
        *rig.feed("r1").last_words.lock().unwrap() = numbered(10 + round * 20..30 + round * 20);
        let config =
            flow(&format!("version: {round}"), &format!("type: {channel}, capacity: 10"), "");
        rig.reload(&mut agent, &config).await.unwrap();
    }
    rig.receiver("k1").set(State::Up);
    assert_eq!(rig.receiver("k1").wait_for(70), numbered(0..70));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reload_that_fails_moves_no_event_and_brings_the_old_flow_back_unaided() {
    let rig = impatient_rig();
    let (feed, receiver) = (rig.feed("r1"), rig.receiver("k1"));
    receiver.set(State::Down);
    let mut agent = rig.start(&flow("", "type: memory", "")).await;
    feed.send(["waiting"]).await;
    feed.cannot_start.store(true, Ordering::SeqCst);
    let error = rig.reload(&mut agent, &flow("version: 2", "type: memory", "to: new")).await;
    assert_eq!(format!("{:#}", error.unwrap_err()), "source r1: the port is taken");

    feed.cannot_start.store(false, Ordering::SeqCst);
    receiver.set(State::Up);
    eventually("the old source is back", || feed.starts.load(Ordering::SeqCst) == 2);
    feed.send(["later"]).await;
    assert_eq!(receiver.wait_for(2), ["waiting", "later"]);
    assert_eq!(rig.receiver("new").writes.load(Ordering::SeqCst), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sink_that_moves_to_another_channel_skips_none_of_its_events() {
    let config = |first: &str, second: &str| {
        format!(
            "sources.r1: {{type: feed, channels: c1 c2,
                selector: {{type: multiplexing, header: to, mapping.two: c2, default: c1}}}},
            channels.c1.type: memory, channels.c2.type: memory,
            sinks.k1: {{type: file_roll, channel: {first}, sink.directory: '${{dir}}/out'}},
            sinks.k2: {{type: probe, channel: {second}}}"
        )
    };
    let rig = Rig::default();
    rig.receiver("k2").set(State::Down);
    let mut agent = rig.start(&config("c1", "c2")).await;
    for (offset, to) in [(0, "two"), (1, "one")] {
        let mut batch = Batch::from_bodies([to]);
        batch.set_header("to", to);
        batch.set_origin(7, offset);
        rig.feed("r1").intake().offer(batch).await.unwrap();
    }
    eventually("the later event is stored", || metrics(&agent, "k1").events.get() == 1);
    rig.reload(&mut agent, &config("c2", "c1")).await.unwrap();
    agent.shutdown().await;
    let files = visible_files(&rig.sandbox.path().join("out"));
    let written: String = files.iter().map(|file| std::fs::read_to_string(file).unwrap()).collect();
    assert_eq!(written, text(&["one".to_owned(), "two".to_owned()]));
}

#[tokio::test(flavor = "multi_thread")]
async fn what_cannot_drain_by_the_deadline_is_delivered_at_the_next_start() {
    for (channel, fault) in [
        ("type: memory", State::Down),
        ("type: memory", State::Hung),
        ("type: memory", State::Blocked),
        ("type: file", State::Hung),
    ] {
        let (rig, config) = (impatient_rig(), flow("", channel, "limit: 10"));
        let (feed, receiver) = (rig.feed("r1"), rig.receiver("k1"));
        receiver.set(fault);
        for (run, undelivered) in [(0, 150), (1, 170)] {
            let writes = receiver.writes.load(Ordering::SeqCst);
            let agent = rig.start(&config).await;
            if run == 0 {
                feed.send_lines(0..90, 30).await;
            }
            receiver.wait_for_writes(writes + 1);
            *feed.last_words.lock().unwrap() = numbered([90, 150][run]..undelivered);
            let summary = agent.shutdown().await;
            assert_eq!((summary.undelivered, summary.has_failed), (undelivered as u64, false));
        }
        receiver.set(State::Up);
        for run in 0..2 {
            let agent = rig.start(&config).await;
            feed.send_lines(170 + run..171 + run, 1).await;
            assert_eq!(receiver.wait_for(171 + run), numbered(0..171 + run));
            agent.shutdown().await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn stops_in_the_middle_of_a_batch_repeat_nothing() {
    let lines = numbered(0..5000);
    let cat = "type: exec, command: 'cat ${dir}/in'";
    let tail = "type: taildir, filegroups.f1: '${dir}/in'";
    for (source, channel) in [(cat, "memory"), (tail, "memory"), (tail, "file")] {
        let (mut rig, mut source) = (Rig::default(), source);
        rig.sandbox.options.shutdown_timeout = Duration::from_secs(3);
        std::fs::write(rig.sandbox.path().join("in"), text(&lines)).unwrap();
        let receiver = rig.receiver("k1");
        for state in [State::Slow, State::Slow, State::Up] {
            receiver.set(state);
            let stored = receiver.stored().len();
            let config = format!(
                "sources.r1: {{{source}, channels: c1}}, channels.c1: {{type: {channel}, capacity: 9000}},
                sinks.k1: {{type: probe, channel: c1, limit: 2}}"
            );
            let agent = rig.start(&config).await;
            receiver.wait_for(if state == State::Up { lines.len() } else { stored + 1 });
            if stored == 0 {
                eventually("all is read", || metrics(&agent, "r1").events.get() == 5000);
            }
            assert_eq!(agent.shutdown().await.undelivered > 0, state == State::Slow);
            source = if source == cat { "type: feed" } else { source };
        }
        assert!(receiver.stored() == lines, "{source} and {channel}");
    }
}
