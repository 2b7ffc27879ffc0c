//! Dead sinks, full disks and refused events.

use std::sync::atomic::Ordering;

use flumen_engine::testkit::{LossyDisk, eventually};

use super::plugins::State;
use super::{Rig, metrics};
use crate::support::numbered;

fn flow(channel: &str, sink: &str) -> String {
    format!(
        "sources.r1: {{type: feed, channels: c1}}, channels.c1: {{{channel}}},
        sinks.k1: {{type: probe, channel: c1, {sink}}}"
    )
}

const OTHER_FLOW: &str = "sources.r2: {type: feed, channels: c2}, channels.c2.type: memory,
    sinks.k2: {type: probe, channel: c2}";

#[tokio::test(flavor = "multi_thread")]
async fn a_dead_sink_stalls_only_its_own_flow_which_recovers_in_order() {
    for channel in ["type: memory", "type: file, capacity: 100", "type: SPILLABLEMEMORY"] {
        let rig = Rig::default();
        rig.receiver("k1").set(State::Down);
        let _agent = rig.start(&format!("{}, {OTHER_FLOW}", flow(channel, ""))).await;
        let feed = rig.feed("r1");
        let stalled = tokio::spawn(async move { feed.send_lines(0..1000, 50).await });
        rig.receiver("k1").wait_for_writes(2);
        rig.feed("r2").send_lines(0..5000, 1).await;
        assert_eq!(rig.receiver("k2").wait_for(5000), numbered(0..5000));
        rig.receiver("k1").set(State::Up);
        stalled.await.unwrap();
        assert_eq!(rig.receiver("k1").wait_for(1000), numbered(0..1000));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn once_finishes_the_flows_that_work() {
    let rig = Rig::default();
    rig.receiver("k1").set(State::Down);
    rig.receiver("k2").set(State::Slow);
    let summary = rig
        .sandbox
        .run_once(&Rig::expand(
            "sources.r1: {type: seq, totalEvents: 100000, channels: c1}, channels.c1.type: memory,
        sinks.k1: {type: probe, channel: c1},
        sources.r2: {type: seq, totalEvents: 13000, channels: c2}, channels.c2.type: memory,
        sinks.k2: {type: probe, channel: c2, limit: 5}",
        ))
        .await;
    assert_eq!(summary.delivered, 13_000);
    assert!(summary.undelivered > 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_receiver_that_keeps_breaking_off_or_throttling_still_gets_each_event_once() {
    for (state, count) in [(State::DropsAfter(100), 500), (State::Throttling, 12)] {
        let rig = Rig::default();
        rig.receiver("k1").set(state);
        let _agent = rig.start(&flow("type: memory", "limit: 10")).await;
        rig.feed("r1").send_lines(0..count, count).await;
        assert_eq!(rig.receiver("k1").wait_for(count), numbered(0..count));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_delay_does_not_hold_up_a_small_channel() {
    for channel in ["type: memory, byteCapacity: 4000", "type: file, capacity: 100"] {
        let rig = Rig::default();
        let _agent = rig.start(&flow(channel, "delay: 300")).await;
        rig.feed("r1").send_lines(0..1000, 100).await;
        assert_eq!(rig.receiver("k1").wait_for(1000), numbered(0..1000));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_event_is_a_dead_letter_once_however_often_its_batch_is_tried() {
    let rig = Rig::default();
    let receiver = rig.receiver("k1");
    receiver.set(State::Forgetful);
    let agent = rig.start(&flow("type: memory", "")).await;
    rig.feed("r1").send(["a", "bad 1", "b", "bad 2"]).await;
    receiver.wait_for_writes(3);
    receiver.set(State::Up);
    assert_eq!(receiver.wait_for(2), ["a", "b"]);

    receiver.is_lenient.store(true, Ordering::SeqCst);
    std::fs::write(rig.sandbox.path().join("state/dead-letters/resend"), "").unwrap();
    assert_eq!(receiver.wait_for(4), ["a", "b", "bad 1", "bad 2"]);
    let summary = agent.shutdown().await;
    assert_eq!((summary.delivered, summary.dead_letters), (4, 2));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_disk_stalls_the_flows_that_write_to_it_until_there_is_space() {
    let (mut rig, disk) = (Rig::default(), LossyDisk::new(1));
    rig.sandbox.set_storage(disk.boot());
    let agent = rig
        .start(&format!(
            "{}, {OTHER_FLOW},
        sources.r3: {{type: feed, channels: c3}}, channels.c3.type: memory,
        sinks.k3: {{type: file_roll, channel: c3, sink.directory: '${{dir}}/out'}},
        sources.r4: {{type: feed, channels: c4}}, channels.c4.type: memory,
        sinks.k4: {{type: probe, channel: c4}}",
            flow("type: file", "")
        ))
        .await;
    disk.set_free_space(300);
    let senders = ["r1", "r3"].map(|name| {
        let feed = rig.feed(name);
        tokio::spawn(async move { feed.send_lines(0..2000, 100).await })
    });
    eventually("the disk is found full", || {
        ["c1", "k3"].iter().all(|name| metrics(&agent, name).failures.get() >= 2)
    });
    disk.set_free_space(0);
    rig.feed("r4").send(["bad", "good"]).await;
    rig.feed("r2").send_lines(0..2000, 10).await;
    assert_eq!(rig.receiver("k2").wait_for(2000), numbered(0..2000));
    assert!(!senders[0].is_finished() && rig.receiver("k1").stored().is_empty());

    disk.set_free_space(u64::MAX);
    for sender in senders {
        sender.await.unwrap();
    }
    assert_eq!(rig.receiver("k1").wait_for(2000), numbered(0..2000));
    assert_eq!(rig.receiver("k4").wait_for(1), ["good"]);
    eventually("the files are written", || metrics(&agent, "k3").events.get() == 2000);
    assert_eq!(agent.shutdown().await.dead_letters, 1);
    let files = disk.files(&rig.sandbox.path().join("out"));
    let written: Vec<u8> = files.into_values().flatten().collect();
    assert_eq!(String::from_utf8(written).unwrap(), crate::support::text(&numbered(0..2000)));
}
