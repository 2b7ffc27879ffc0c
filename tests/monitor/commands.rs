use std::io::{BufRead, BufReader};
use std::process::Stdio;

use super::*;

/// The output of a tap that ends by itself, if `bytes` are written while it watches.
fn tap(project: &Project, arguments: &str, bytes: &[u8]) -> String {
    let mut command = project.command(&format!("tap {arguments}"));
    let mut tap = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut note = String::new();
    BufReader::new(tap.stderr.as_mut().unwrap()).read_line(&mut note).unwrap();
    assert!(note.starts_with("watching"), "{note}");
    project.append("in/a.log", bytes);
    eventually("the tap ends", || tap.try_wait().unwrap().is_some());
    let output = tap.wait_with_output().unwrap();
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn status_and_tap_need_no_set_up() {
    let filter = "interceptors: {quiet: {type: regex_filter, regex: DEBUG, excludeEvents: true}}";
    let project =
        project(&config(TO_FILES).replace("channels: [", &format!("{filter}, channels: [")));
    let _agent = project.start("-f a.yaml");
    let bodies = |arguments: &str, line: &[u8]| {
        let shown = tap(&project, arguments, line);
        Vec::from_iter(shown.lines().map(|line| line.split_once(' ').unwrap().1.to_owned()))
    };
    assert_eq!(bodies("store -c 1", b"DEBUG a\n\x1b[2J\xff\n"), [r"{app=shop} \u{1b}[2J\xff"]);
    assert_eq!(bodies("channel:queue -c 1", b"DEBUG b\nkept\n"), ["{app=shop} kept"]);
    let event: Value =
        serde_json::from_str(&tap(&project, "logs -c 1 --json", b"DEBUG c\n")).unwrap();
    assert_eq!((&event["body"], &event["headers"]["app"]), (&"DEBUG c".into(), &"shop".into()));

    let status = project.succeed("status");
    assert!(status.starts_with("agent a is ") && status.contains("3 filtered out"), "{status}");
    assert!(project.fail("tap stor").contains("did you mean `store`?"));
}

#[test]
fn a_tap_skips_what_is_past_its_rate_and_the_flow_loses_nothing() {
    let project = project(&config(TO_FILES));
    let _agent = project.start("-f a.yaml");
    let shown = tap(&project, "logs --rate 3 -c 3", text(&numbered(0..50_000)).as_bytes());
    assert_eq!(shown.lines().count(), 3);
    assert_eq!(project.wait_for_lines("out", 50_000), numbered(0..50_000));
}

#[test]
fn several_agents_are_all_shown_and_a_killed_one_is_not() {
    let project = project(&config(TO_FILES));
    project.write("b.yaml", config("type: 'null'").replacen("a:", "b:", 1));
    let (first, _second) = (project.start("-f a.yaml"), project.start("-f b.yaml"));
    let names = || {
        let name = |line| serde_json::from_str::<Value>(line).unwrap()["agent"].to_string();
        String::from_iter(project.succeed("status --json").lines().map(name))
    };
    assert_eq!(names(), r#""a""b""#);
    assert_eq!(project.fail("tap store").matches("sink:store with --state-dir").count(), 2);
    assert!(tap(&project, "store -n b -c 1", b"line\n").ends_with(" line\n"));
    first.kill();
    assert_eq!(names(), r#""b""#);
}

#[test]
fn a_state_folder_with_a_long_path_serves_too() {
    let (project, folder) = (project(&config(TO_FILES)), "long".repeat(50));
    let status = format!("status --json --state-dir {folder}");
    project.start(&format!("-f a.yaml --state-dir {folder}")).kill();
    assert!(project.fail(&status).contains("no agent is running"));
    let agent = project.start(&format!("-f a.yaml --state-dir {folder}"));
    assert!(project.succeed(&status).contains(r#""state":"idle""#));
    agent.stop();
    assert!(!project.path(&folder).join("monitor.sock").exists());
}
