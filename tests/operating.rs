//! Signals, reloads, guarantees and `flumen queue`, through the real program.

use std::fs;

use flumen_engine::testkit::eventually;

use crate::support::{Process, Project, Signal, numbered, text};

const STATE: &str = "-f a.yaml --state-dir st";

/// A flow from the file `in` to a folder. `channel` and `extra` are settings.
fn config(channel: &str, folder: &str, extra: &str) -> String {
    format!(
        "a1: {{sources.r1: {{type: exec, command: tail -n +1 -f in, channels: c1}},
        channels.c1: {{{channel}}},
        sinks.k1: {{type: file_roll, channel: c1, sink.directory: '{folder}'}}, {extra}}}"
    )
}

fn wait_for_reloads(agent: &Process, count: usize) {
    eventually("it has reloaded", || agent.log().matches("reloaded the config").count() >= count);
}

#[test]
fn a_changed_file_is_reloaded_and_a_bad_one_leaves_the_old_config_running() {
    let project = Project::new();
    project.write("in", "one\n");
    project.write("a.yaml", config("type: memory", "first", ""));
    let agent = project.start("-f a.yaml -i 250ms");
    project.wait_for_lines("first", 1);
    for (bad, named) in [
        ("a1: {sources: [".to_owned(), "a.yaml:"),
        (config("type: memroy", "second", ""), "`type`: there is no channel called `memroy`"),
        (config("type: file, dataDirs: in/below", "second", ""), "channel c1"),
    ] {
        let refusals = || agent.log().matches("keeps running").count();
        let before = refusals();
        project.write("a.yaml", bad);
        eventually("it is refused", || refusals() > before);
        assert!(agent.log().contains(named), "{}", agent.log());
    }
    // Going back has run the command afresh.
    project.wait_for_lines("first", 2);
    project.write("a.yaml", config("type: memory", "second", ""));
    agent.wait_for_log("changed: sink k1\n");
    project.append("in", "two\n");
    assert_eq!(project.wait_for_lines("second", 1), ["two"]);
    agent.stop();
}

#[test]
fn with_no_reload_conf_only_sighup_reloads() {
    let project = Project::new();
    project.write("in", "");
    project.write("a.yaml", config("type: memory", "first", ""));
    let agent = project.start("-f a.yaml -i 250ms --no-reload-conf");
    // An agent that does watch its file shows that a change has had time to be noticed.
    project.write("b.yaml", config("type: memory", "other", ""));
    let witness = project.start("-f b.yaml -i 1s");
    project.write("a.yaml", config("type: memory", "second", ""));
    project.write("b.yaml", config("type: memory", "another", ""));
    wait_for_reloads(&witness, 1);
    project.append("in", "one\n");
    project.wait_for_lines("first", 1);
    agent.signal(Signal::HUP);
    wait_for_reloads(&agent, 1);
    project.append("in", "two\n");
    assert_eq!(project.wait_for_lines("second", 1), ["two"]);
}

#[test]
fn sigterm_and_ctrl_c_under_load_deliver_all_that_was_taken_in() {
    for (signal, channel) in [(Signal::TERM, "memory"), (Signal::INT, "file")] {
        let project = Project::new();
        project.write("a.yaml", format!("a1: {{sources.r1: {{type: seq, channels: c1}}, channels.c1: {{type: {channel}, capacity: 10000}}, sinks.k1: {{type: file_roll, channel: c1, sink.directory: out}}}}"));
        let mut agent = project.start("-f a.yaml --shutdown-timeout 50s");
        eventually("events flow", || !project.files("out").is_empty());
        agent.signal(signal);
        assert!(agent.wait().success());
        let lines = project.lines("out");
        assert!(lines.iter().enumerate().all(|(number, line)| line.parse() == Ok(number)));
        let (log, count) = (agent.log().replace(',', ""), lines.len());
        assert!(log.contains(&format!("Read {count} events")), "{log}");
        assert!(log.contains(&format!(": {count} delivered.")), "{log}");
    }
}

#[test]
fn a_backlog_can_be_inspected_and_is_delivered_at_the_next_start() {
    for channel in ["type: memory", "type: SPILLABLEMEMORY, memoryCapacity: 10", "capacity: 500"] {
        let project = Project::new();
        project.write("in", text(&numbered(0..90)));
        let source = "sources.r1: {type: exec, command: cat in, channels: c1}";
        project.write("a.yaml", format!("a1: {{{source}, channels.c1: {{{channel}}}}}"));
        let errors = project.fail(&format!("agent {STATE} --once"));
        assert!(errors.contains("c1: 90 events are left for the next start"), "{errors}");
        assert!(project.succeed(&format!("queue {STATE}")).starts_with("c1: 90 events"));
        assert_eq!(project.succeed(&format!("queue verify c1 {STATE}")), "c1: 90 events intact\n");
        let dump = project.succeed(&format!("queue dump c1 {STATE}"));
        assert_eq!(dump.lines().nth(89), Some(r#"{"headers":{},"body":"line 89"}"#));

        let sink = "type: file_roll, sink.directory: out";
        let drain = |name| {
            format!("a1: {{channels.{name}: {{{channel}}}, sinks.k1: {{{sink}, channel: {name}}}}}")
        };
        project.write("a.yaml", drain("renamed"));
        let warning = project.run(&format!("agent {STATE} --once")).stderr;
        assert!(warning.contains("st/channels/c1 may hold events, but no channel"), "{warning}");
        project.write("a.yaml", drain("c1"));
        for _ in 0..2 {
            let finished = project.run(&format!("agent {STATE} --once"));
            assert!(finished.succeeded && finished.stderr.is_empty(), "{finished:?}");
            assert_eq!(project.lines("out"), numbered(0..90));
        }
        assert!(project.succeed(&format!("queue show c1 {STATE}")).starts_with("c1: 0 events"));
    }
}

#[test]
fn verify_finds_a_flipped_byte() {
    let project = Project::new();
    project.write(
        "a.yaml",
        "a1: {sources.r1: {type: seq, totalEvents: 9000, channels: c1}, channels.c1.type: file}",
    );
    project.fail(&format!("agent {STATE} --once"));
    let files = project.files("st/channels/c1");
    let segment = files.iter().find(|file| file.extension().is_some_and(|end| end == "seg"));
    let mut bytes = fs::read(segment.unwrap()).unwrap();
    bytes[1000] ^= 1;
    fs::write(segment.unwrap(), bytes).unwrap();
    let finished = project.run(&format!("queue verify {STATE}"));
    assert!(!finished.succeeded && finished.stdout.contains("are damaged"), "{finished:?}");
    assert!(finished.stdout.contains("c1: 4,904 events intact"), "{finished:?}");
    assert!(project.fail(&format!("queue dump c9 {STATE}")).contains("only c1, dead-letters"));
}

#[test]
fn dead_letters_are_shown_dumped_and_sent_again() {
    let project = Project::new();
    let route = |mapping| {
        let selector =
            format!("sources.r1.selector: {{type: multiplexing, header: to, {mapping}}}");
        project.write("a.yaml", config("type: memory", "out", &selector).replace("+1", "0"));
    };
    project.write("in", b"one\n\xFF\n");
    let once =
        config("type: memory", "out", "sources.r1.selector: {type: multiplexing, mapping.x: c1}");
    project.write("a.yaml", once.replace("tail -n +1 -f", "cat"));
    assert!(project.succeed(&format!("agent {STATE} --once")).contains("2 dead-lettered"));
    let shown = project.succeed(&format!("queue {STATE}"));
    assert!(shown.contains("dead-letters: 2 events"), "{shown}");
    assert!(
        shown.contains("2  source r1: the header `flume.selector.header` matches no"),
        "{shown}"
    );
    let dump = project.succeed(&format!("queue dump {STATE}"));
    assert!(
        dump.contains(r#""body":"one"}"#) && dump.contains(r#""body_base64":"/w=="}"#),
        "{dump}"
    );

    // Asked of a stopped agent, and refused again.
    route("mapping.x: c1");
    assert!(project.succeed(&format!("queue resend {STATE}")).contains("2 dead letters"));
    let agent = project.start(&format!("{STATE} --no-reload-conf"));
    agent.wait_for_log("sent 2 dead letters again");
    route("default: c1");
    agent.signal(Signal::HUP);
    wait_for_reloads(&agent, 1);
    project.succeed(&format!("queue resend {STATE}"));
    assert_eq!(project.wait_for_lines("out", 2), ["one", "\u{FFFD}"]);
    agent.stop();
    assert_eq!(project.lines("out").len(), 2);
    assert_eq!(project.succeed(&format!("queue resend {STATE}")), "There are no dead letters.\n");
}
