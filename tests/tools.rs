//! `flumen try`, `convert`, `completions` and `man`.

use std::fs::File;
use std::process::Command;

use flumen_engine::testkit::{shared_file, shared_path};
use serde_json::{Value, json};

use crate::support::Project;
use crate::support::server::run;

const ROUTED: &str = r"# Sorts lines by their level.
a1.sources = r1
a1.channels = errors rest
a1.sinks = k1 k2

a1.sources.r1.type = TAILDIR
a1.sources.r1.filegroups = f1
a1.sources.r1.filegroups.f1 = in/.*\.log   # the logs
a1.sources.r1.headers.f1.app = shop
a1.sources.r1.channels = errors rest
a1.sources.r1.interceptors = quiet level
a1.sources.r1.interceptors.level.type = regex_extractor
a1.sources.r1.interceptors.level.regex = ^(\w+)\\s
a1.sources.r1.interceptors.level.serializers = s
a1.sources.r1.interceptors.level.serializers.s.name = level
# Nobody reads these.
a1.sources.r1.interceptors.quiet.type = regex_filter
a1.sources.r1.interceptors.quiet.regex = ^DEBUG
a1.sources.r1.interceptors.quiet.excludeEvents = true
a1.sources.r1.interceptors.unlisted.type = regex_filter
a1.sources.r1.interceptors.unlisted.regex = ^never
a1.sources.r1.selector.type = multiplexing
a1.sources.r1.selector.header = level
a1.sources.r1.selector.mapping.ERROR = errors
a1.sources.r1.selector.default = rest

a1.channels.errors.type = memory
a1.channels.rest.type = memory

a1.sinks.k1.type = file_roll
a1.sinks.k1.channel = errors
a1.sinks.k1.sink.directory = ${OUT:-out}/%{app}/%{level}
a1.sinks.k1.sink.pathManager = DAILY
a1.sinks.k1.sink.pathManager.extension = txt
a1.sinks.k2.type = null
a1.sinks.k2.channel = rest
# a1.sinks.k2.batchSize = 5
";

fn tried(project: &Project, arguments: &str) -> String {
    project.write("lines", "\u{feff}ERROR no \x1b[2Jdisk\r\nDEBUG noise\r\nINFO up");
    let mut command = project.command(&format!("try -H timestamp=1700000000000 {arguments}"));
    let output = command.stdin(File::open(project.path("lines")).unwrap()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn try_shows_the_file_that_the_agent_then_writes_and_touches_nothing() {
    let project = Project::new();
    project.write("a.conf", ROUTED);
    let lines = tried(&project, "-f a.conf --json");
    let fates: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let headers = json!({"app": "shop", "level": "ERROR", "timestamp": "1700000000000"});
    assert_eq!(fates[0]["headers"], headers);
    assert_eq!(fates[1]["filtered_by"], "interceptor quiet");
    assert_eq!(fates[2]["routes"][0]["sink"], "k2");
    let shown = tried(&project, "-f a.conf");
    assert!(shown.starts_with("1: ERROR no \\u{1b}[2Jdisk\n    app = shop\n"), "{shown}");
    assert!(shown.ends_with("    -> rest -> k2\n"), "{shown}");
    assert_eq!(project.files(""), ["a.conf", "lines"].map(|name| project.path(name)));

    project.write("in/a.log", "ERROR no disk\n");
    project.append("a.conf", "a1.sources.r1.headers.f1.timestamp = 1700000000000");
    project.succeed("agent -f a.conf --once");
    assert_eq!(fates[0]["routes"][0]["destination"], project.files("out")[0].to_str().unwrap());
    assert!(project.fail("try -f a.conf -s r2").contains("no source `r2`, only r1"));
}

#[test]
fn try_joins_lines_as_the_source_would() {
    let project = Project::new();
    project.write("a.conf", format!("{ROUTED}a1.sources.r1.multiline = java"));
    project.write("lines", "DEBUG failed\n\tat Cart.add\nINFO up\n");
    let input = File::open(project.path("lines")).unwrap();
    let output = project.command("try -f a.conf").stdin(input).output().unwrap();
    let shown = String::from_utf8(output.stdout).unwrap();
    let events: Vec<_> = shown.lines().filter(|line| !line.starts_with(' ')).collect();
    assert_eq!(events, [r"1: DEBUG failed\n\tat Cart.add", "3: INFO up"]);
}

#[test]
fn converted_properties_treat_events_alike() {
    let project = Project::new();
    project.write("a.conf", ROUTED);
    let yaml = project.succeed("convert -f a.conf");
    project.write("a.yaml", &yaml);
    project.succeed("check --strict -f a.yaml");
    assert_eq!(tried(&project, "-f a.yaml"), tried(&project, "-f a.conf"));
    for part in [
        "# Sorts lines by their level.\na1:\n  sources:\n    r1:\n      type: TAILDIR\n",
        "      interceptors:\n        # Nobody reads these.\n        quiet:\n",
        "f1: in/.*\\.log\n",
        "directory: ${OUT:-out}/%{app}/%{level}\n",
        "# a1.sources.r1.interceptors.unlisted.regex: ^never\n",
        "# a1.sinks.k2.batchSize = 5\n",
    ] {
        assert!(yaml.contains(part), "{part} is not in\n{yaml}");
    }
    project.write("again.yaml", project.succeed("convert -f a.yaml"));
    assert_eq!(tried(&project, "-f again.yaml"), tried(&project, "-f a.conf"));
}

#[test]
fn other_peoples_configs_keep_their_routes_when_converted() {
    let Some(index) = shared_file("configs/index.tsv") else { return };
    let (project, mut compared) = (Project::new(), 0);
    for name in index.lines().skip(1).filter_map(|row| row.split('\t').next()) {
        std::fs::copy(shared_path(&format!("configs/{name}")).unwrap(), project.path("a.conf"))
            .unwrap();
        project.write("a.yaml", project.run("convert -f a.conf").stdout);
        let [before, after] = ["conf", "yaml"].map(|end| project.run(&format!("check -f a.{end}")));
        assert!(!after.stderr.contains("not valid YAML"), "{name}: {}", after.stderr);
        if before.succeeded {
            assert_eq!(before.stdout, after.stdout, "{name}: {}", after.stderr);
            compared += 1;
        }
    }
    assert!(compared > 0);
}

#[test]
fn bash_completes_commands_and_their_options() {
    let project = Project::new();
    project.write("script", project.succeed("completions bash"));
    let complete = "source ./script; COMP_WORDS=(flumen agent --on); COMP_CWORD=2
                    _flumen flumen --on agent; echo $COMPREPLY";
    let mut bash = Command::new("bash");
    assert_eq!(run(bash.args(["-c", complete]).current_dir(project.path(""))), "--once\n");
    assert!(project.succeed("man").contains("flumen\\-agent(1)"));
}
