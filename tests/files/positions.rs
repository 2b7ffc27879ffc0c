//! Where TAILDIR starts, and Flume's position file.

use std::os::unix::fs::MetadataExt;

use super::*;

fn with_position_file() -> Project {
    project(&format!("{}, positionFile: in/positions.json", tail(".*")))
}

fn entry(project: &Project, name: &str, offset: u64) -> serde_json::Value {
    let inode = project.path(name).metadata().unwrap().ino();
    serde_json::json!([{"inode": inode, "pos": offset, "file": project.path(name)}])
}

#[test]
fn flumes_position_file_is_taken_over_and_kept_current() {
    let project = with_position_file();
    project.write("in/app.log", "sent by Flume\nnew\n");
    project
        .write("in/positions.json", format!("\u{feff}{}\r\n", entry(&project, "in/app.log", 14)));
    project.succeed(ONCE);
    project.succeed(ONCE);
    assert_eq!(project.lines("out"), ["new"]);
    let kept: serde_json::Value =
        serde_json::from_slice(&fs::read(project.path("in/positions.json")).unwrap()).unwrap();
    assert_eq!(kept, entry(&project, "in/app.log", 18));
}

#[test]
fn flumes_default_position_file_is_only_read() {
    let project = project(&tail(r"app\.log"));
    project.write("in/app.log", "sent by Flume\nnew\n");
    let flumes = entry(&project, "in/app.log", 14).to_string();
    project.write(".flume/taildir_position.json", &flumes);
    rename(&project, "in/app.log", "in/rotated");
    project.succeed(ONCE);
    project.succeed(ONCE);
    assert_eq!(project.lines("out"), ["new"]);
    assert_eq!(fs::read_to_string(project.path(".flume/taildir_position.json")).unwrap(), flumes);
}

#[test]
fn rewinding_or_deleting_the_position_file_sends_lines_again() {
    let project =
        project(&format!("{}, positionFile: in/positions.json, skipToEnd: true", tail(".*")));
    project.succeed(ONCE);
    project.write("in/app.log", "a\nb\n");
    project.succeed(ONCE);
    project.write("in/positions.json", entry(&project, "in/app.log", 2).to_string());
    project.succeed(ONCE);
    fs::remove_file(project.path("in/positions.json")).unwrap();
    project.succeed(ONCE);
    assert_eq!(project.lines("out"), ["a", "b", "b", "a", "b"]);
}

#[test]
fn a_position_in_the_middle_of_a_line_is_not_trusted() {
    let project = with_position_file();
    project.write("in/app.log", "completely different\n");
    project.write("in/positions.json", entry(&project, "in/app.log", 10).to_string());
    assert!(project.run(ONCE).stderr.contains("no line ends at byte 10"));
    assert_eq!(project.lines("out"), ["completely different"]);
}

#[test]
fn a_torn_position_file_stops_the_start_and_says_where() {
    let project = with_position_file();
    project.write("in/positions.json", r#"[{"inode":1,"po"#);
    let error = project.fail(ONCE);
    assert!(
        error.contains("positions.json is not a position file") && error.contains("column 15"),
        "{error}"
    );
}

#[test]
fn two_sources_keep_their_own_positions() {
    for shared in ["", "positionFile: positions.json"] {
        let project = Project::new();
        let source =
            |name| format!("{{channels: [c1], {}, {shared}}}", tail(&format!("{name}.log")));
        project.write(
            "agent.yaml",
            format!(
                "a1: {{sources: {{a: {}, b: {}}}, channels.c1.type: memory, sinks.k1: {{type: file_roll, channel: c1, sink.directory: out}}}}",
                source("a"),
                source("b")
            ),
        );
        for round in 0..3 {
            project.append("in/a.log", format!("a{round}\n"));
            project.append("in/b.log", format!("b{round}\n"));
            project.succeed(ONCE);
        }
        assert_eq!(sorted(project.lines("out")), ["a0", "a1", "a2", "b0", "b1", "b2"]);
    }
}

#[test]
fn skip_to_end_keeps_the_line_that_is_being_written() {
    let project = project(&format!("{}, skipToEnd: true", tail(".*log")));
    let mut writer = File::create(project.path("in/app.log")).unwrap();
    writer.write_all(b"old\nha").unwrap();
    age(&project, "in/app.log", 600);
    project.succeed(ONCE);
    writer.write_all(b"lf\n").unwrap();
    project.succeed(ONCE);
    assert_eq!(project.lines("out"), ["half"]);
}

#[test]
fn a_missing_folder_fails_a_single_pass_but_is_waited_for_by_an_agent() {
    let project = project(&tail("later/.*log"));
    assert!(project.fail(ONCE).contains("cannot list"));
    let _agent = project.start(RUN);
    project.write("in/later/app.log", "here\n");
    assert_eq!(project.wait_for_lines("out", 1), ["here"]);
}
