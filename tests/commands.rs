//! The command line.

use std::process::Stdio;

use crate::support::{Project, Signal};

/// An agent that reads ten events and discards them. `source` holds more of the source's settings.
fn agent(name: &str, source: &str) -> String {
    format!(
        "{name}: {{sources.r1: {{type: seq, totalEvents: 10, channels: c1, {source}}},
          channels.c1.type: memory, sinks.k1: {{type: null, channel: c1}}}}\n"
    )
}

#[test]
fn once_delivers_what_there_is_and_sums_it_up() {
    let project = Project::new();
    for channel in ["memory", "file"] {
        project.write("a.yaml", format!("a1: {{sources.r1: {{type: seq, totalEvents: 50000, channels: c1}}, channels.c1.type: {channel}, sinks.k1: {{type: null, channel: c1}}}}"));
        let summary = project.succeed("agent -f a.yaml --once");
        assert!(
            summary.starts_with("Read 50,000 events") && summary.contains("50,000 delivered"),
            "{summary}"
        );
    }
}

#[test]
fn the_summary_accounts_for_every_event() {
    let project = Project::new();
    let interceptors = "interceptors: {few: {type: regex_filter, regex: '[0-6]'},
        spoil: {type: search_replace, searchPattern: '[56]', replaceString: x}, json: json_filter}";
    project.write("a.yaml", agent("a1", interceptors));
    let summary = project.succeed("agent -f a.yaml --once");
    assert!(summary.ends_with(": 5 delivered, 3 filtered out, 2 dead-lettered.\n"), "{summary}");
}

#[test]
fn an_interceptor_that_lets_unread_events_pass_says_so() {
    let project = Project::new();
    project.write("a.yaml", agent("a1", "interceptors.when: event_time"));
    let finished = project.run("agent -f a.yaml --once");
    assert!(finished.stdout.contains("10 delivered"));
    let warning = "source r1, `interceptors.when`: some events go on unchanged: no time";
    assert_eq!(finished.stderr.matches(warning).count(), 1, "{}", finished.stderr);
}

#[test]
fn flume_ng_command_lines_keep_working() {
    let project = Project::new();
    project.write("a.yaml", agent("a1", "") + &agent("a2", "interceptors.i: regex_filter"));
    for arguments in [
        "agent -n a1 -c conf -f a.yaml -Dflume.root.logger=INFO,console",
        "agent --conf conf/ --conf-file a.yaml --name a1 --no-reload-conf -Xmx2g -XX:+UseG1GC",
        "agent -conf conf -conf-file a.yaml -name a1 --classpath lib --plugins-path plugins.d",
        "node --c conf --f a.yaml --n a1 -i 30 -javaagent:jmx.jar=80:x -Dflag",
    ] {
        assert!(project.succeed(&format!("{arguments} --once")).contains("10 delivered"));
    }
}

#[test]
fn of_several_agents_one_is_run_and_all_are_checked() {
    let project = Project::new();
    project.write("a.yaml", agent("front", "") + &agent("back", "totalEvent: 1"));
    assert!(
        project.fail("agent -f a.yaml").contains("choose one of the agents back, front with -n")
    );
    assert!(project.fail("agent -f a.yaml -n frnt").contains("did you mean `front`?"));
    let checked = project.run("check -f a.yaml");
    assert_eq!(checked.stdout.matches(" is valid").count(), 2);
    assert_eq!(checked.stderr.matches("warning").count(), 1, "{}", checked.stderr);
    project.succeed("check --strict -f a.yaml -n front");
}

#[test]
fn failures_exit_with_a_status_and_a_cause() {
    let project = Project::new();
    project.write("empty.conf", "");
    project.write("bad.yaml", agent("a1", "selector: nope"));
    project.write(
        "stuck.yaml",
        agent("a1", "").replace("null", "file_roll, sink.directory: empty.conf/out"),
    );
    for (arguments, status, cause) in [
        ("agent -f absent.conf", 1, "cannot read absent.conf"),
        ("agent -f empty.conf", 1, "no agent is declared"),
        ("agent -f bad.yaml", 1, "the config has 1 error"),
        ("agent -f stuck.yaml", 1, "sink k1"),
        ("agent -f stuck.yaml --once", 1, "empty.conf/out"),
        ("components nope", 1, "there is no component called `nope`"),
        ("agent", 2, "--conf-file"),
        ("agnet", 2, "'agent'"),
    ] {
        let output = project.command(arguments).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(status) && said.contains(cause),
            "{arguments}: {said}"
        );
    }
}

#[test]
fn a_check_fails_even_if_nobody_reads_its_report() {
    let project = Project::new();
    project.write("a.yaml", agent("a1", "selector: nope"));
    let (_, closed) = std::io::pipe().map(|(reader, writer)| (drop(reader), writer)).unwrap();
    assert!(!project.command("check -f a.yaml").stderr(closed).status().unwrap().success());
}

#[test]
fn once_fails_if_it_is_stopped_before_the_end() {
    let project = Project::new();
    let config = agent("a1", "")
        .replace("seq, totalEvents: 10", "exec, shell: sh -c, command: 'touch up; sleep 600'");
    project.write("a.yaml", config);
    let mut command = project.command("agent -f a.yaml --once");
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    flumen_engine::testkit::eventually("the source runs", || project.path("up").exists());
    rustix::process::kill_process(rustix::process::Pid::from_child(&child), Signal::INT).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(!output.status.success() && output.stdout.starts_with(b"Read 0 events"));
    assert!(String::from_utf8_lossy(&output.stderr).contains("stopped before the end"));
}

#[test]
fn the_version_is_the_packages() {
    for arguments in ["version", "--version"] {
        assert_eq!(
            Project::new().succeed(arguments),
            concat!("flumen ", env!("CARGO_PKG_VERSION"), "\n")
        );
    }
}

#[test]
fn components_are_listed_and_described() {
    let project = Project::new();
    let list = project.succeed("components");
    for expected in
        ["Sources\n", "\n  seq ", "\nInterceptors\n", "\n  memory ", "\nPath managers\n"]
    {
        assert!(list.contains(expected), "{list}");
    }
    let text = project.succeed("components FILE_ROLL");
    assert_eq!(text, project.succeed("components org.apache.flume.sink.RollingFileSink"));
    for expected in ["sink.directory (required)\n      The folder", "sink.maxOpenFiles = 256\n"] {
        assert!(text.contains(expected), "{text}");
    }
    assert!(project.fail("components fileroll").contains("did you mean `file_roll`?"));
}

#[test]
fn the_reference_page_is_current_and_explains_everything() {
    let generated = Project::new().succeed("components --markdown");
    let bare: Vec<_> = generated.lines().filter(|line| line.ends_with("|  |")).collect();
    assert!(bare.is_empty() && !generated.contains("\n\n\n"), "these need doc comments: {bare:?}");
    // The page has the components of every default feature.
    if cfg!(feature = "default") {
        assert!(
            generated == include_str!("../docs/components.md"),
            "regenerate it: cargo run -q -- components --markdown > docs/components.md"
        );
    }
}
