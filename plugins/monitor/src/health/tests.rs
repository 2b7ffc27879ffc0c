use super::State::{Blocked, Finished, Flowing, Idle, Stuck, Warning};
use super::*;
use crate::status::{Counts, Waiting};

fn part(kind: Kind, name: &str, signs: Signs) -> Part {
    let is_channel = kind == Kind::Channel;
    Part {
        id: format!("{}:{name}", kind.name()),
        kind,
        name: name.to_owned(),
        channels: if is_channel { Vec::new() } else { vec!["c".to_owned()] },
        counts: Counts { events: 1, ..Counts::default() },
        backlog: is_channel.then(|| Waiting { events: 7, age: 30.0, ..Waiting::default() }),
        signs,
        ..Part::default()
    }
}

fn idle(idle: f64) -> Signs {
    Signs { idle, ..Signs::default() }
}

fn failed(age: f64, signs: Signs) -> Signs {
    Signs { problem: Some(LastError { age, text: Some("refused".to_owned()) }), ..signs }
}

fn occupied(occupied: f64) -> Signs {
    Signs { occupied, ..Signs::default() }
}

/// The states of a source, a channel and its sinks, and the findings.
fn flow<const N: usize>(
    source: Signs,
    channel: Signs,
    sinks: [Signs; N],
) -> (Vec<State>, Vec<Finding>) {
    let mut parts = vec![part(Kind::Source, "r", source), part(Kind::Channel, "c", channel)];
    parts.extend(sinks.map(|signs| part(Kind::Sink, "k", signs)));
    let findings = examine(&mut parts);
    (parts.iter().map(|part| part.state).collect(), findings)
}

#[test]
fn a_failing_sink_is_blamed_and_what_waits_for_it_is_not() {
    let full = failed(1.0, Signs { is_full: true, ..occupied(30.0) });
    let (states, findings) = flow(idle(20.0), full, [failed(2.0, idle(30.0))]);
    assert_eq!(states, [Blocked, Blocked, Stuck]);
    let [Finding { problem, cause, effect, .. }] = &findings[..] else { panic!("{findings:?}") };
    assert_eq!((&**problem, cause.as_deref()), ("sink k cannot deliver", Some("refused")));
    assert_eq!(
        effect.as_deref(),
        Some("Channel c holds 7 events, the oldest for 30 s. It is full, so source r waits.")
    );
}

#[test]
fn a_slow_sink_behind_a_full_channel_is_not_stuck() {
    let full = Signs { is_full: true, ..occupied(3600.0) };
    assert_eq!(flow(idle(1.0), full, [idle(1.0)]).0, [Flowing; 3]);
}

#[test]
fn the_first_event_after_a_quiet_night_is_not_a_stall() {
    let sink = failed(40_000.0, idle(50_000.0));
    assert_eq!(flow(idle(0.1), occupied(0.1), [sink]).0, [Flowing, Flowing, Idle]);
}

#[test]
fn a_brief_failure_is_only_a_warning() {
    let states = flow(idle(1.0), occupied(2.0), [failed(1.0, idle(500.0))]).0;
    assert_eq!(states, [Flowing, Flowing, Warning]);
}

#[test]
fn a_standby_that_works_keeps_the_flow_healthy() {
    let states = flow(idle(1.0), occupied(900.0), [failed(1.0, idle(900.0)), idle(1.0)]).0;
    assert_eq!(states, [Flowing, Flowing, Warning, Flowing]);
}

#[test]
fn a_silent_sink_is_stuck_once_its_own_timer_is_long_past() {
    let batching = || Signs { commit_delay: 300.0, ..idle(1000.0) };
    assert_eq!(flow(idle(1.0), occupied(290.0), [batching()]).0[2], Idle);
    let (states, findings) = flow(idle(1.0), occupied(400.0), [batching()]);
    assert_eq!(states, [Flowing, Blocked, Stuck]);
    assert_eq!(findings[0].problem, "sink k has stored nothing for 7 min, and reports no error");
}

#[test]
fn bad_requests_do_not_make_a_source_stuck_but_failing_does() {
    assert_eq!(flow(failed(1.0, idle(99.0)), idle(0.0), [idle(99.0)]).0[0], Warning);
    let failing = Signs { failing: Some(9.0), ..failed(1.0, idle(99.0)) };
    assert_eq!(flow(failing, idle(0.0), [idle(99.0)]).0, [Stuck, Idle, Idle]);
}

#[test]
fn a_source_that_has_ended_is_stuck_only_if_it_failed() {
    let ended = || Signs { has_ended: true, ..idle(99.0) };
    assert_eq!(flow(ended(), idle(0.0), [idle(99.0)]).0[0], Finished);
    assert_eq!(flow(failed(98.0, ended()), idle(0.0), [idle(99.0)]).0[0], Stuck);
}

#[test]
fn a_durable_channel_needs_no_sink_while_it_stores() {
    let durable = |unmoved| Signs { is_durable: true, unmoved, ..occupied(900.0) };
    assert_eq!(flow(idle(1.0), durable(0.1), []).0, [Flowing, Flowing]);
    assert_eq!(flow(idle(1.0), failed(1.0, durable(9.0)), []).0[1], Stuck);
    assert_eq!(flow(idle(9.0), Signs { is_full: true, ..durable(0.0) }, []).0, [Blocked, Stuck]);
    assert_eq!(flow(idle(1.0), Signs { unmoved: 9.0, ..occupied(9.0) }, []).0[1], Stuck);
}

#[test]
fn a_full_disk_is_the_channel_s_own_failure() {
    let paused = failed(1.0, Signs { is_paused: true, is_full: true, ..occupied(9.0) });
    let (_, findings) = flow(idle(9.0), paused, [idle(1.0)]);
    assert_eq!(findings[0].problem, "channel c cannot store events");
}
