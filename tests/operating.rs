//! Signals, reloads, guarantees and `flumen queue`, through the real program.

use std::fs;
use std::io::Write;
use std::net::{TcpListener, TcpStream};

use flumen_engine::testkit::eventually;

use crate::support::{Process, Project, Signal, free_port, numbered, text};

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
fn a_single_run_ends_at_a_full_channel_that_has_no_sink() {
    let project = Project::new();
    let source = "sources.r1: {type: seq, totalEvents: 900000, channels: c1}";
    project.write("a.yaml", format!("a1: {{{source}, channels.c1: {{type: file, capacity: 10}}}}"));
    let errors = project.fail(&format!("agent {STATE} --once"));
    assert!(errors.contains("not everything was delivered"), "{errors}");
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

/// Two copies of the file `in`, through a memory and a file channel. Each number is a setting of no effect.
fn copying([source, channel, sink]: [usize; 3]) -> String {
    let sink = format!("type: file_roll, sink.maxOpenFiles: {}", 10 + sink);
    format!(
        "a1: {{sources.r1: {{type: taildir, filegroups.f1: ./in, headers.f1.v: {source}, channels: c1 c2}},
        channels.c1: {{type: memory, capacity: {0}}}, channels.c2: {{type: file, capacity: {0}}},
        sinks.k1: {{{sink}, channel: c1, sink.directory: out1}},
        sinks.k2: {{{sink}, channel: c2, sink.directory: out2}}}}",
        5000 + channel
    )
}

#[test]
fn reloads_and_stops_under_load_leave_each_line_of_a_file_once() {
    const ROUND: usize = 30_000;
    let (project, mut versions) = (Project::new(), [0; 3]);
    let mut lines = 0;
    let mut add_lines = || {
        project.append("in", text(&numbered(lines..lines + ROUND)));
        lines += ROUND;
    };
    project.write("a.yaml", copying(versions));
    for _ in 0..2 {
        add_lines();
        let agent = project.start("-f a.yaml --no-reload-conf");
        for reload in 0..6 {
            versions[reload % 3] += 1;
            project.write("a.yaml", copying(versions));
            add_lines();
            agent.signal(Signal::HUP);
            wait_for_reloads(&agent, reload + 1);
        }
        add_lines();
        agent.stop();
    }
    project.succeed("agent -f a.yaml --once");
    assert!(project.lines("out1") == numbered(0..lines));
    assert!(project.lines("out2") == numbered(0..lines));
}

#[test]
fn a_stop_does_not_wait_for_the_end_of_a_huge_file() {
    let project = Project::new();
    project.write("in", "first\n");
    fs::File::options().write(true).open(project.path("in")).unwrap().set_len(1 << 40).unwrap();
    project.write("a.yaml", "a1: {sources.r1: {type: taildir, filegroups.f1: ./in, channels: c1}, channels.c1.type: memory, sinks.k1: {type: logger, channel: c1}}");
    let agent = project.start("-f a.yaml");
    agent.wait_for_log("first }");
    agent.stop();
    let agent = project.start("-f a.yaml");
    assert!(!agent.stop().contains("first }"));
}

#[test]
fn check_tells_the_weakest_link_of_each_route() {
    let tail = "type: taildir, filegroups.f1: ./in";
    let (files, exec) = ("type: file_roll, sink.directory: out", "type: exec, command: date");
    let optional = format!("{tail}, selector.optional: c1");
    let dealt = format!("{tail}, selector.type: load_balancing");
    let shared = format!("{files}}}, sinks.k2: {{type: logger, channel: c1");
    for (source, channel, sink, expected) in [
        (tail, "memory", files, "exactly once"),
        (tail, "file", files, "exactly once"),
        (tail, "file", "type: logger", "at least once: nothing is lost, but the receiver"),
        (tail, "file", &shared, "at least once: nothing is lost, but after a failure another"),
        (&dealt, "file", files, "at least once: nothing is lost, but an event that is read again"),
        (&optional, "file", files, "best effort"),
        (exec, "memory", files, "a crash loses the events that are in memory"),
        (exec, "file", files, "at least once from the channel on"),
    ] {
        let project = Project::new();
        project.write("a.yaml", format!("a1: {{sources.r1: {{{source}, channels: c1}}, channels.c1.type: {channel}, sinks.k1: {{channel: c1, {sink}}}}}"));
        let report = project.succeed("check --strict -f a.yaml");
        assert!(report.contains(&format!("r1 -> c1 -> k1: {expected}")), "{report}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn an_idle_agent_gives_back_the_memory_of_a_burst() {
    let project = Project::new();
    project.write("in", format!("{}\n", "x".repeat(999)).repeat(60_000));
    project.write("a.yaml", config("type: file", "out", ""));
    let agent = project.start("-f a.yaml");
    let size = |file: &std::path::PathBuf| fs::metadata(file).map_or(0, |file| file.len());
    eventually("all is written", || {
        project.files("out").iter().map(size).sum::<u64>() == 60_000_000
    });
    eventually("the heap is small again", || {
        let status = fs::read_to_string(format!("/proc/{}/status", agent.id())).unwrap();
        let heap = status.split("RssAnon:").nth(1).unwrap().split_whitespace().next().unwrap();
        heap.parse::<u32>().unwrap() < 6 << 10
    });
}

#[test]
fn a_sink_that_keeps_failing_is_logged_once_and_so_is_its_recovery() {
    let project = Project::new();
    project.write("in", "");
    project.write("a.yaml", config("type: memory", "out", ""));
    let agent = project.start("-f a.yaml");
    _ = fs::remove_dir_all(project.path("out"));
    project.write("out", "a file in the way");
    project.append("in", "one\n");
    agent.wait_for_log("trying again");
    // Time for several more failures, though the test holds however few there are.
    std::thread::sleep(std::time::Duration::from_secs(1));
    fs::remove_file(project.path("out")).unwrap();
    agent.wait_for_log("sink k1: working again");
    assert_eq!(project.lines("out"), ["one"]);
    let log = agent.stop();
    assert!(log.matches("trying again").count() <= 2, "{log}");
}

#[test]
fn a_reload_onto_a_port_that_is_taken_keeps_the_old_listener() {
    let (project, port) = (Project::new(), free_port());
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let listen_on = |port| {
        let netcat =
            format!("sources.r2: {{type: netcat, bind: 127.0.0.1, port: {port}, channels: c1}}");
        project.write("a.yaml", config("type: memory", "out", &netcat));
    };
    project.write("in", "");
    listen_on(port);
    let agent = project.start("-f a.yaml --no-reload-conf");
    listen_on(taken.local_addr().unwrap().port());
    agent.signal(Signal::HUP);
    agent.wait_for_log("the old config keeps running: source r2");
    assert!(agent.log().contains("`port`"), "{}", agent.log());
    let mut client = TcpStream::connect(("127.0.0.1", port)).unwrap();
    client.write_all(b"still here\n").unwrap();
    assert_eq!(project.wait_for_lines("out", 1), ["still here"]);
}
