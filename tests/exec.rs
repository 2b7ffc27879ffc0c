//! The exec source, with the logger sink and the serializers.

use std::fs;

use flumen_engine::testkit::eventually;

use crate::support::{Project, Signal, numbered};

/// A project whose agent runs `script` into the folder `out`.
fn running(script: &str, settings: &str) -> Project {
    let project = Project::new();
    project.write("script", script);
    project.write(
        "a.yaml",
        format!(
            "a1: {{sources.r1: {{type: exec, command: sh script, channels: c1}},
            channels.c1.type: memory,
            sinks.k1: {{type: file_roll, channel: c1, sink.directory: out}}, {settings}}}"
        ),
    );
    project
}

fn is_alive(process: &str) -> bool {
    // One that has ended but was not yet waited for is a zombie.
    fs::read_to_string(format!("/proc/{process}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn every_line_arrives_through_a_small_channel_and_so_does_an_unfinished_one() {
    let project = running(r"seq -f 'line %.0f' 0 199999; printf 'a\r\nb\rc'", "");
    project.succeed("agent -f a.yaml --once");
    let expected = [numbered(0..200_000), vec!["a".to_owned(), "b\rc".to_owned()]].concat();
    assert!(project.lines("out") == expected);
}

#[test]
fn output_is_decoded_and_stack_traces_are_joined() {
    let project = running(
        r"printf '\326\320 failed\njava.io.IOException: x\n\tat A.b\nnext\n'",
        "sources.r1.charset: GBK, sources.r1.multiline: java, sinks.k1.sink.serializer: json",
    );
    project.succeed("agent -f a.yaml --once");
    assert_eq!(
        project.lines("out"),
        [
            r#"{"headers":{},"body":"中 failed\njava.io.IOException: x\n\tat A.b"}"#,
            r#"{"headers":{},"body":"next"}"#
        ]
    );
}

#[test]
fn a_command_that_fails_fails_the_run_and_keeps_its_lines() {
    let project = running("echo kept; echo why >&2; exit 3", "sources.r1.logStdErr: true");
    let errors = project.fail("agent -f a.yaml --once");
    assert!(errors.contains("stderr: why") && errors.contains("exit status: 3"), "{errors}");
    assert_eq!(project.lines("out"), ["kept"]);
}

#[test]
fn a_missing_program_stops_the_start() {
    let project = Project::new();
    project.write("a.yaml", "a1: {sources.r1: {type: exec, command: ./absent secret, channels: c1}, channels.c1.type: memory, sinks.k1: {type: logger, channel: c1}}");
    let errors = project.fail("agent -f a.yaml");
    assert!(errors.contains("cannot run `./absent`") && !errors.contains("secret"), "{errors}");
}

#[test]
fn restart_runs_a_failing_command_again_and_the_log_stays_quiet() {
    let project =
        running("echo again; exit 1", "sources.r1.restart: true, sources.r1.restartThrottle: 1");
    let agent = project.start("-f a.yaml");
    project.wait_for_lines("out", 20);
    let log = agent.stop();
    assert!((1..=2).contains(&log.matches("failed with").count()), "{log}");
}

#[test]
fn a_shell_command_reaches_the_log_through_the_logger() {
    let project = Project::new();
    project.write(
        "a.conf",
        "a1.sources = r1\na1.channels = c1\na1.sinks = k1
        a1.sources.r1.type = exec\na1.sources.r1.channels = c1\na1.sources.r1.shell = /bin/sh -c
        a1.sources.r1.command = echo 'HI' | tr A-Z a-z
        a1.channels.c1.type = memory\na1.sinks.k1.type = logger\na1.sinks.k1.channel = c1",
    );
    project.start("-f a.conf").wait_for_log("Event: { headers:{} body: 68 69 ");
}

#[test]
fn no_child_outlives_the_agent_however_that_ends() {
    for signal in [Signal::TERM, Signal::INT, Signal::KILL] {
        let project = running("trap '' TERM; sleep 600 & echo $!; echo $$; wait", "");
        let mut agent = project.start("-f a.yaml");
        let children = project.wait_for_lines("out", 2);
        assert!(children.iter().all(|child| is_alive(child)));
        agent.signal(signal);
        assert_eq!(agent.wait().success(), signal != Signal::KILL);
        eventually("the children are gone", || !children.iter().any(|child| is_alive(child)));
    }
}

#[test]
fn what_a_command_prints_as_it_is_stopped_arrives() {
    let project = running("trap 'echo last; exit' TERM; sleep 600 & echo first; wait", "");
    let agent = project.start("-f a.yaml");
    project.wait_for_lines("out", 1);
    agent.stop();
    assert_eq!(project.lines("out"), ["first", "last"]);
}

#[test]
fn the_stress_source_makes_as_many_events_as_it_is_told() {
    let project = Project::new();
    project.write("a.yaml", "a1: {sources.r1: {type: org.apache.flume.source.StressSource, size: 3, maxTotalEvents: 1234, maxEventsPerSecond: 10000, channels: c1}, channels.c1.type: memory, sinks.k1: {type: file_roll, channel: c1, sink.directory: out, sink.serializer: header_and_text}}");
    project.succeed("agent -f a.yaml --once");
    assert_eq!(project.lines("out"), vec!["{} \x7F\x7F\x7F"; 1234]);
}
