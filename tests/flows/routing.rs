//! Selectors, several sinks on a channel, and sink groups.

use std::sync::atomic::Ordering;

use flumen_engine::BatchBuilder;
use flumen_engine::plugin::Rejected;
use flumen_engine::testkit::{eventually, shared_file};
use serde_json::Value;

use super::plugins::State;
use super::{Rig, metrics, sorted};
use crate::support::numbered;

const TWO_SINKS: &str = "sources.r1: {type: feed, channels: c1}, channels.c1.type: memory,
    sinks.k1: {type: probe, channel: c1, limit: 10}, sinks.k2: {type: probe, channel: c1, limit: 10}";

fn group(processor: &str) -> String {
    format!("{TWO_SINKS}, sinkgroups.g1: {{sinks: k1 k2, processor: {{{processor}}}}}")
}

fn fan_out(selector: &str) -> String {
    format!(
        "sources.r1: {{type: feed, channels: c1 c2, selector: {{type: replicating, {selector}}}}},
        channels.c1: {{type: memory, capacity: 1000}},
        channels.c2: {{type: memory, capacity: 20, keep-alive: 1}},
        sinks.k1: {{type: probe, channel: c1}}, sinks.k2: {{type: probe, channel: c2, limit: 10}}"
    )
}

#[tokio::test(flavor = "multi_thread")]
async fn selectors_route_as_recorded_from_flume() {
    let Some(cases) = shared_file("flume/golden/selectors.jsonl") else { return };
    for case in cases.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        let (rig, names) = (Rig::default(), ["x", "y", "z"]);
        let flows = names.map(|name| {
            format!("channels.{name}.type: memory, sinks.{name}: {{type: probe, channel: {name}}}")
        });
        let source = format!("{{type: feed, channels: x y z, selector: {}}}", case["selector"]);
        let agent = rig.start(&format!("sources.r1: {source}, {}", flows.join(", "))).await;
        let mut builder = BatchBuilder::default();
        for event in case["batch"].as_array().unwrap() {
            let mut new = builder.push(event["body"].as_str().unwrap().as_bytes());
            for (name, value) in event["headers"].as_object().unwrap() {
                new.header(name, value.as_str().unwrap());
            }
        }
        rig.feed("r1").intake().offer(builder.finish()).await.unwrap();
        agent.shutdown().await;
        for name in names {
            let stored = Value::from(rig.receiver(name).stored());
            assert_eq!(stored, case["delivered"][name], "{name} of {case}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_required_channel_piles_no_copies_into_its_neighbour() {
    let rig = Rig::default();
    rig.receiver("k2").set(State::Hung);
    let mut agent = rig.start(&fan_out("")).await;
    let feed = rig.feed("r1");
    feed.send_lines(0..30, 10).await;
    for _ in 0..2 {
        assert!(matches!(feed.offer(30..40).await, Err(Rejected::Full)));
    }
    assert_eq!(rig.receiver("k1").wait_for(30), numbered(0..30));

    let mended = fan_out("").replace("limit: 10", "to: new");
    let (_, reloaded) = tokio::join!(feed.send_lines(30..40, 10), rig.reload(&mut agent, &mended));
    reloaded.unwrap();
    agent.shutdown().await;
    assert_eq!(rig.receiver("k1").stored(), numbered(0..40));
    assert_eq!(rig.receiver("new").stored(), numbered(0..40));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_optional_channel_drops_and_counts_while_the_flow_goes_on() {
    let rig = Rig::default();
    rig.receiver("k2").set(State::Down);
    let agent = rig.start(&fan_out("optional: c2")).await;
    rig.feed("r1").send_lines(0..50_000, 10).await;
    assert_eq!(rig.receiver("k1").wait_for(50_000), numbered(0..50_000));
    let dropped = metrics(&agent, "c2").dropped.get() as usize;
    assert!(dropped > 49_000, "{dropped}");
    rig.receiver("k2").set(State::Up);
    agent.shutdown().await;
    assert_eq!(rig.receiver("k2").stored().len() + dropped, 50_000);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_optional_channel_with_a_working_sink_drops_nothing_in_a_burst() {
    let summary = Rig::default().sandbox.run_once(
        "a1: {sources.r1: {type: seq, totalEvents: 200000, channels: c1, selector.optional: c1},
        channels.c1.type: memory, sinks.k1: {type: 'null', channel: c1}}",
    ).await;
    assert_eq!((summary.delivered, summary.dropped), (200_000, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn sinks_on_one_channel_share_even_one_large_batch() {
    for channel in ["memory", "file"] {
        let rig = Rig::default();
        let receivers = ["k1", "k2"].map(|name| rig.receiver(name));
        receivers.iter().for_each(|receiver| receiver.set(State::Slow));
        let agent = rig.start(&TWO_SINKS.replace("memory", channel)).await;
        rig.feed("r1").send_lines(0..3000, 3000).await;
        eventually("all is stored", || {
            receivers.iter().map(|receiver| receiver.stored().len()).sum::<usize>() >= 3000
        });
        agent.shutdown().await;
        for receiver in &receivers {
            assert_eq!(receiver.largest_write.load(Ordering::SeqCst), 10);
        }
        assert_eq!(sorted(receivers.map(|receiver| receiver.stored())), numbered(0..3000));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn what_a_dead_sink_takes_goes_to_the_other_on_its_channel() {
    for config in [TWO_SINKS.to_owned(), group("type: load_balance, backoff: true")] {
        let rig = Rig::default();
        rig.receiver("k1").set(State::Forgetful);
        let _agent = rig.start(&config).await;
        rig.feed("r1").send_lines(0..1000, 7).await;
        assert_eq!(sorted([rig.receiver("k2").wait_for(1000)]), numbered(0..1000));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn failover_goes_to_the_standby_midway_and_back_again() {
    for fault in [State::Down, State::Forgetful] {
        let rig = Rig::default();
        let (standby, primary) = (rig.receiver("k1"), rig.receiver("k2"));
        let agent = rig.start(&group("type: failover, priority.k2: 9, maxpenalty: 100")).await;
        let feed = rig.feed("r1");
        feed.send_lines(0..100, 30).await;
        assert_eq!((primary.wait_for(100), standby.stored()), (numbered(0..100), vec![]));

        primary.set(fault);
        feed.send_lines(100..200, 30).await;
        assert_eq!(sorted([standby.wait_for(100)]), numbered(100..200));

        primary.set(State::Up);
        let mut sent = 200;
        while primary.stored().len() == 100 {
            feed.send_lines(sent..sent + 1, 1).await;
            sent += 1;
            eventually("it is stored", || primary.stored().len() + standby.stored().len() == sent);
        }
        let by_standby = standby.stored();
        feed.send_lines(sent..sent + 100, 5).await;
        agent.shutdown().await;
        assert_eq!(standby.stored(), by_standby);
        assert_eq!(sorted([primary.stored(), by_standby]), numbered(0..sent + 100));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn load_balance_takes_turns_and_passes_over_a_sink_that_hangs() {
    let rig = Rig::default();
    let (first, second) = (rig.receiver("k1"), rig.receiver("k2"));
    let agent = rig.start(&group("type: load_balance")).await;
    let feed = rig.feed("r1");
    for sent in 1..=20 {
        feed.send_lines(sent - 1..sent, 1).await;
        eventually("it is stored", || first.stored().len() + second.stored().len() == sent);
    }
    assert!(first.stored().len() >= 8 && second.stored().len() >= 8);

    first.set(State::Hung);
    let before = second.stored().len();
    feed.send_lines(20..1020, 10).await;
    second.wait_for(before + 990);
    drop(agent);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_small_batch_does_not_overtake_a_large_one_that_waits_for_room() {
    let rig = Rig::default();
    let config = "sources.r1: {type: feed, channels: c1}, sinks.k1: {type: probe, channel: c1},
        channels.c1: {type: memory, capacity: 10, keep-alive: 50ms}";
    rig.receiver("k1").set(State::Hung);
    let _agent = rig.start(config).await;
    let feed = rig.feed("r1");
    feed.send_lines(0..1, 1).await;
    rig.receiver("k1").wait_for_writes(1);
    feed.send_lines(1..5, 4).await;
    tokio::select! {
        biased;
        () = feed.send_lines(5..25, 20) => panic!("there is no room"),
        offered = feed.offer(25..26) => assert!(matches!(offered, Err(Rejected::Full))),
    }
    feed.offer(25..26).await.unwrap();
}
