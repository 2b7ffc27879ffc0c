//! Config files, through `flumen check` and `flumen agent`.

use std::io::ErrorKind;
use std::net::TcpListener;

use flumen_engine::testkit::shared_file;
use serde_json::Value;

use crate::support::Project;

const BASE: &str = "\
a1.sources = r1
a1.channels = c1
a1.sinks = k1
a1.sources.r1.type = seq
a1.sources.r1.totalEvents = 12
a1.sources.r1.channels = c1
a1.channels.c1.type = memory
a1.sinks.k1.type = file_roll
a1.sinks.k1.channel = c1
a1.sinks.k1.sink.directory = out
";

/// A project whose `a.conf` is [`BASE`] with `more` from line 11 on.
fn with_lines(more: &str) -> Project {
    let project = Project::new();
    project.write("a.conf", format!("{BASE}{more}"));
    project
}

/// The lines that the agent in `text` writes. It must pass the strict check.
#[track_caller]
fn output(name: &str, text: impl AsRef<[u8]>) -> Vec<String> {
    let project = Project::new();
    project.write(name, text);
    project.succeed(&format!("check --strict -f {name}"));
    project.succeed(&format!("agent --once -f {name}"));
    project.lines("out")
}

#[test]
fn every_problem_is_reported_at_once_with_its_line() {
    let project = Project::new();
    let text = BASE
        .replace("= seq", "= sqe")
        .replace("r1.channels = c1", "r1.channels = c2")
        .replace("k1.sink.directory", "k1.directory");
    project.write("a.conf", text + "a1.sinks.k1.sink.rollSize = lots\n");
    let expected = "\
a.conf:4: error: source r1, `type`: there is no source called `sqe`; did you mean `seq`?
     4 | a1.sources.r1.type = sqe
a.conf:6: error: source r1, `channels`: `c2` is not among the agent's channels (c1); did you mean `c1`?
     6 | a1.sources.r1.channels = c2
a.conf:8: error: sink k1, `sink.directory`: this setting is required.";
    let report = project.fail("check -f a.conf");
    assert!(report.starts_with(expected), "{report}");
    for more in [
        "a.conf:10: warning: sink k1 has no setting `directory`, so it is ignored; did you mean `sink.directory`?",
        "a.conf:11: error: sink k1, `sink.rollSize`: `lots` is not a size",
        "flumen: 4 errors and 1 warning",
    ] {
        assert!(report.contains(more), "{report}");
    }
    assert!(project.fail("agent --once -f a.conf").starts_with(expected));
    assert_eq!(project.files(""), [project.path("a.conf")]);
}

#[test]
fn what_has_no_effect_is_a_warning_and_fails_a_strict_check() {
    for (line, warning) in [
        ("a1.sinks.k1.sink.rolInterval = 5", "did you mean `sink.rollInterval`?"),
        ("a1.sink.k1.sink.rollCount = 1", "did you mean `a1.sinks.k1.sink.rollCount`?"),
        ("a1.sinks.k2.type = logger\na1.sinks.k2.channel = c1", "`k2` is not listed in `a1.sinks`"),
        (
            "a1.sources.r1.interceptors.i1.type = static\na1.sources.r1.interceptors.i1.key = k",
            "`i1` is not listed in `a1.sources.r1.interceptors`",
        ),
        ("a1.sources.r1.totalEvents = 3", "line 11 sets `a1.sources.r1.totalEvents` again"),
        ("    /logs/web.d", "end the line before with `\\`"),
        ("a1.sinks.k1.sink.rollCount = 5 # events", "the ` #` comment is left out"),
    ] {
        let project = with_lines(line);
        let checked = project.run("check -f a.conf");
        assert!(checked.succeeded && checked.stderr.contains(warning), "{line}: {checked:?}");
        assert!(project.fail("check --strict -f a.conf").ends_with("0 errors and 1 warning\n"));
    }
}

#[test]
fn a_java_class_is_told_how_to_go_on() {
    let project = Project::new();
    project.write("a.conf", BASE.replace("= file_roll", "= com.example.SizeRollingFileSink"));
    let report = project.fail("check -f a.conf");
    assert!(
        report.contains("A built-in may serve: `file_roll`. To write it as a plugin"),
        "{report}"
    );
}

#[test]
fn checking_creates_nothing_and_binds_and_calls_no_port() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let project = Project::new();
    project.write(
        "a.yaml",
        format!(
            "a1:
      sources:
        r1: {{type: netcat, bind: 127.0.0.1, port: {port}, channels: c1}}
        r2: {{type: exec, command: touch ran, channels: c2}}
        r3: {{type: taildir, filegroups.f1: in/.*log, positionFile: positions/p.json, channels: c2}}
      channels: {{c1: {{type: file, dataDirs: data}}, c2: {{}}}}
      sinks:
        k1: {{type: http, endpoint: 'http://127.0.0.1:{port}/', channel: c1}}
        k2: {{type: file_roll, sink.directory: out, channel: c2}}"
        ),
    );
    assert!(project.succeed("check --strict -f a.yaml").contains("r3 -> c2 -> k2: exactly once"));
    assert_eq!(std::fs::read_dir(project.path("")).unwrap().count(), 1);
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn secrets_are_masked() {
    let project =
        with_lines("a1.sinks.k1.pasword = hunter2\na1.sinks.k1.url = http://me:hunter2@db/");
    for command in ["check", "agent --once"] {
        let report = project.run(&format!("{command} -f a.conf")).stderr;
        assert!(report.matches("********").count() == 2 && !report.contains("hunter2"), "{report}");
    }
}

#[test]
fn yaml_and_properties_make_the_same_agent_however_they_are_saved() {
    let properties = format!(
        r"{BASE}
        a1.sinks.k1.sink.rollSize = 64MiB
        a1.sinks.k1.sink.rollInterval = 10m
        a1.sources.r1.interceptors = two mark
        a1.sources.r1.interceptors.two.type = REGEX_FILTER
        a1.sources.r1.interceptors.two.regex = ^\d\\d$
        a1.sources.r1.interceptors.mark.type = org.apache.flume.interceptor.SearchAndReplaceInterceptor$Builder
        a1.sources.r1.interceptors.mark.searchPattern = ^
        a1.sources.r1.interceptors.mark.replaceString = №
    "
    );
    let yaml = r"a1:
  sources:
    r1:
      type: Seq
      totalEvents: 12  # a comment
      interceptors:
        two: {type: regex_filter, regex: '^\d\d$'}
        mark: {type: search_replace, searchPattern: ^, replaceString: №}
      channels: [c1]
  channels.c1.type: org.apache.flume.channel.MemoryChannel
  sinks:
    k1: {type: file_roll, channel: c1, sink.directory: ./out, sink: {rollSize: 64MiB, rollInterval: 10m}}
";
    for (name, text) in [("a.conf", properties.as_str()), ("a.YML", yaml)] {
        let from_windows = format!("\u{FEFF}{}", text.replace('\n', " \r\n"));
        let wide: Vec<u8> = from_windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [text.as_bytes(), from_windows.as_bytes(), &wide] {
            assert_eq!(output(name, saved), ["№10", "№11"], "{name}");
        }
    }
}

#[test]
fn a_yaml_anchor_may_stand_outside_the_agent() {
    let yaml = "usual: &usual\n  type: file_roll\n  sink.directory: out\na1:
  sources.r1: {type: seq, totalEvents: 1, channels: c1}
  channels.c1:
  sinks.k1: {<<: *usual, channel: c1}";
    assert_eq!(output("a.yaml", yaml), ["0"]);
}

#[test]
fn values_come_from_the_environment_the_command_line_and_other_keys() {
    let project = Project::new();
    let folder = "= ${base}/${env:SITE}-${sys:tier}-${ZONE:-none}-${vars['SITE']}\nbase = out
        a1.configfilters = vars\na1.configfilters.vars.type = env";
    project.write("a.conf", BASE.replace("= out", folder));
    let mut command = project.command("agent --once -f a.conf -Dtier=web");
    assert!(command.env("SITE", "ny").env_remove("ZONE").output().unwrap().status.success());
    assert_eq!(project.lines("out/ny-web-none-ny").len(), 12);
    let report = project.command("check -f a.conf").env("SITE", "ny").output().unwrap().stderr;
    assert!(
        String::from_utf8_lossy(&report)
            .contains("a.conf:10: error: sink k1, `sink.directory`: `${sys:tier}` has no value")
    );
}

#[test]
fn a_later_file_overrides_an_earlier_one() {
    let project = with_lines("");
    project.write("site.yaml", "a1.sources.r1.totalEvents: 2");
    project.succeed("check --strict -f a.conf -f site.yaml");
    project.succeed("agent --once -f a.conf -f site.yaml");
    assert_eq!(project.lines("out"), ["0", "1"]);
}

#[test]
fn the_recorded_configs_run_or_are_refused_as_a_whole() {
    // Flume drops a component of each of these, or fails. Here they run as their writers meant.
    const MENDED: [&str; 16] = [
        "class name in lower case",
        "inline comment after type",
        "comma in list",
        "byte order mark",
        "sink batch over transactionCapacity",
        "source batch over transactionCapacity",
        "bad integer on sink",
        "capacity below default transactionCapacity",
        "bad unicode escape",
        "load_balance with one sink",
        "properties text named .json",
        "properties text named .xml",
        "selector load_balancing",
        "selector load_balancing by class name",
        "stress as an alias",
        "positionFile without a directory",
    ];
    // Flume runs these, though not as they are written, or in spite of the file's name.
    const REFUSED: [&str; 5] = [
        "source names one unknown channel",
        "listed but undefined sink",
        "bad integer on memory channel",
        "properties text named .yml",
        "properties text named .v1.yaml",
    ];
    let Some(cases) = shared_file("flume/golden/config/validation.jsonl") else { return };
    let project = Project::new();
    let mut wrong = Vec::new();
    for line in cases.lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let [name, file, text] = ["case", "file", "text"].map(|key| case[key].as_str().unwrap());
        project.write(file, text);
        let flume_runs =
            ["sources", "sinkRunners"].iter().all(|part| case["result"][part][0].is_string());
        let checked = project.run(&format!("check -n a -f {file}"));
        let is_valid = flume_runs && !REFUSED.contains(&name) || MENDED.contains(&name);
        if checked.succeeded != is_valid || !is_valid && !checked.stderr.starts_with(file) {
            wrong.push(format!("{name}: {checked:?}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn an_agent_of_500_components_is_checked_whole() {
    let flow = |n| {
        format!("
  sources.r{n}: {{type: seq, channels: c{n}, interceptors.i: {{type: regex_filter, regex: 'a{n}.*\\d$'}}}}
  channels.c{n}: {{type: memory, capasity: 1}}
  sinks.k{n}: {{type: file_roll, channel: c{n}, sink.directory: out{n}}}")
    };
    let project = Project::new();
    project.write("a.yaml", format!("a1:{}", (0..167).map(flow).collect::<String>()));
    let checked = project.run("check -f a.yaml");
    assert_eq!(checked.stdout.matches(" -> k").count(), 167);
    assert_eq!(checked.stderr.matches("did you mean `capacity`?").count(), 167);
}
